"""Creating, showing, listing and changing sandboxes, also across the two APIs."""

import pytest
from e2b import Sandbox as E2BSandbox
from e2b import SandboxQuery

from tests.blackbox.wire import seconds
from tests.harness import RUNTIME, Server
from tests.native.client import Client, Sandbox, expect, refusal


def create(client, **fields):
    return client.call("POST", "/v1/sandboxes", {"template": "seed:latest", **fields})


def shell(box, script):
    """Through the other API."""
    return E2BSandbox.connect(box.e2b_id).commands.run(script).stdout.strip()


def native(client, sandbox):
    id = sandbox.sandbox_id
    return Sandbox(client, f"sbx_{id[:8]}-{id[8:12]}-{id[12:16]}-{id[16:20]}-{id[20:]}")


def test_a_default_sandbox(client):
    operation = client.outcome(create(client, runtime="fc", unknown_key=1))
    assert operation["kind"] == "create_sandbox" and operation["state"] == "succeeded"
    assert operation["result"]["action"] is None and operation["result"]["controller_response"] is None
    with Sandbox(client, operation["target_id"]) as box:
        info = box.get()
        assert (info["state"], info["runtime"], info["template"], info["name"]) == (
            "running",
            RUNTIME,
            "seed:latest",
            None,
        )
        assert info["resources"] == {"vcpu": None, "memory_mib": None, "disk_mib": None}
        assert info["effective_resources"]["memory_mib"] == 1024
        assert info["template_digest"] == client.get("/v1/templates/seed")["variants"][0]["content_hash"]
        assert [(each["condition_type"], each["status"], each["reason"]) for each in info["conditions"]] == [
            ("ready", "true", "running"),
            ("network_ready", "true", "on_node"),
        ]
        assert (info["idle_timeout"], info["idle_action"]) == ("21600s", "suspend")
        assert 21600 <= seconds(info["expires_at"]) - seconds(info["created_at"]) < 22600
    assert refusal(box.call("GET"))[:2] == (404, "not_found")


def test_e2b_lists_uses_and_ends_a_native_sandbox(client):
    metadata = {"owner": "both", "count": 3, "flag": True}
    box = client.create(name="shared", env={"A": "1"}, metadata=metadata)
    assert box.get()["metadata"] == metadata and "env" not in box.get()
    [listed] = E2BSandbox.list(SandboxQuery(metadata={"owner": "both", "count": "3"})).next_items()
    assert (listed.sandbox_id, listed.metadata) == (box.e2b_id, {"owner": "both", "count": "3", "flag": "true"})
    assert shell(box, "echo $A") == "1"

    box.do("pause")
    assert shell(box, "echo woken") == "woken"
    assert seconds(box.get()["expires_at"]) - seconds(box.get()["updated_at"]) > 21000  # No E2B timeout came with it.
    assert E2BSandbox.kill(box.e2b_id)
    assert box.call("GET").status == 404


def test_the_native_api_lists_pauses_and_ends_an_e2b_sandbox(client):
    sandbox = E2BSandbox.create(timeout=600, metadata={"from": "e2b"})
    box = native(client, sandbox)
    [info] = client.get("/v1/sandboxes?metadata.from=e2b")["data"]
    assert (info["id"], info["template"], info["idle_timeout"]) == (box.id, "base", None)
    assert seconds(info["expires_at"]) == pytest.approx(sandbox.get_info().end_at.timestamp(), abs=0.01)
    box.do("suspend")
    assert sandbox.get_info().state == "paused"
    box.do("wake")
    assert sandbox.commands.run("echo hi").stdout == "hi\n"
    assert client.result(box.call("DELETE"))["state"] == "deleted"
    assert not sandbox.is_running()


def test_the_size_is_chosen_at_create(client):
    resources = {"vcpu": 1, "memory_mib": 512, "disk_mib": 2048}
    with client.create(resources=resources) as box:
        assert box.get()["resources"] == box.get()["effective_resources"] == resources
        assert shell(box, "nproc") == "1"
        assert 1700 < int(shell(box, "df -m --output=size / | tail -1")) <= 2048
        info = E2BSandbox.get_info(box.e2b_id)
        assert (info.cpu_count, info.memory_mb) == (1, 512)


@pytest.mark.container_only("a VM's disk holds its template")
def test_the_smallest_disk(client):
    with client.create(resources={"disk_mib": 1}) as box:
        assert (box.get()["resources"]["disk_mib"], box.get()["effective_resources"]["disk_mib"]) == (1, 64)
        assert shell(box, "echo kept > f; cat f") == "kept"


def test_a_size_that_the_host_lacks_fails_the_operation():
    with Server(f"host: {{memory_reserve_mib: {total_mib() - 2048}}}") as server:
        client = Client(server)
        failed = client.outcome(create(client, resources={"memory_mib": 8192}))
        assert failed["terminal_error_code"] == "capacity_unavailable"
        assert failed["terminal_error"]["reason"] == "node_memory_capacity"
        assert client.get("/v1/sandboxes")["data"] == []


def total_mib():
    with open("/proc/meminfo") as lines:
        return int(lines.readline().split()[1]) >> 10


def entries(count, size=1, key="K"):
    return {f"{key}{number:03}": "v" * size for number in range(count)}


LIMITS = {
    "name": [("n" * 256, "n" * 257), ("é" * 128, "é" * 129), ("a", "a\0b")],
    "env": [
        (entries(256), entries(257)),
        ({"K" * 128: ""}, {"K" * 129: ""}),
        ({"K": "v" * 8192}, {"K": "v" * 8193}),
        (entries(8, 8188), entries(8, 8188) | {"Z": ""}),
        ({"_a1": ""}, {"1a": ""}),
        ({"A": "="}, {"A=": ""}),
        ({"A": "b"}, {"A": "\0"}),
    ],
    "metadata": [
        (entries(64), entries(65)),
        ({"k" * 128: 1}, {"k" * 129: 1}),
        ({"k": "v" * 1024}, {"k": "v" * 1025}),
        (entries(16, 1020), entries(16, 1020) | {"z": ""}),
        ({"k": "v"}, {"k": "\0"}),
    ],
}


@pytest.mark.parametrize(
    ("field", "most", "too_much"),
    [(f, *pair) for f, pairs in LIMITS.items() for pair in pairs],
    ids=lambda v: v if v in list(LIMITS) else "",
)
def test_limits(client, field, most, too_much):
    assert refusal(create(client, **{field: too_much})) == (400, "invalid_request", {"field": field})
    with client.create(**{field: most}) as box:
        assert box.get().get(field, most) == most


@pytest.mark.parametrize(("name", "low", "high"), [("vcpu", 1, 32), ("memory_mib", 512, 8192), ("disk_mib", 1, 131072)])
def test_limits_of_resources(client, name, low, high):
    for value in (low - 1, high + 1):
        assert refusal(create(client, resources={name: value})) == (
            400,
            "invalid_request",
            {"field": f"resources.{name}"},
        )
    for value in (low, high):
        expect(create(client, template="missing", resources={name: value}), 202)


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"template": None}, 422),
        ({"template": 1}, 422),
        *(({"template": text}, 400) for text in ("", "..", "a b", "a:", "a:.b", "a@sha256:abc", "a" * 256, "a/b")),
        ({"snapshot_id": "snap_0"}, 400),
        ({"runtime": "docker"}, 422),
        ({"runtime": "gvisor"}, 400),
        ({"runtime": "ch"}, 400),
        ({"env": {"A": 1}}, 422),
        *(({"metadata": {"k": value}}, 422) for value in (1.5, None, [], {}, 2**63)),
        ({"resources": {"vcpu": -1}}, 422),
        ({"resources": {"vcpu": "1"}}, 422),
        ({"idle_action": "delete"}, 400),
        ({"idle_timeout": "1m", "idle_action": "pause"}, 422),
        ({"idle_timeout": "1m", "auto_lifecycle": {}}, 400),
        *(({"idle_timeout": text}, 400) for text in ("0s", "1.5s", "1", "-1s", "1 s", "1w", ".5m", "1.m", "1e3s")),
        ({"volume_mounts": [{"volume_id": "v"}]}, 404),
    ],
    ids=str,
)
def test_a_bad_create_makes_nothing(client, fields, status):
    before = client.get("/v1/sandboxes")["data"]
    assert refusal(create(client, **fields))[0] == status
    assert len(client.get("/v1/sandboxes")["data"]) <= len(before)


def test_other_runtimes_are_refused_by_name(client):
    assert "'gvisor'" in create(client, runtime="gvisor").json["message"]


def test_strict_runtime_and_the_quota():
    other = "container" if RUNTIME == "firecracker" else "fc"
    with Server("native: {strict_runtime: True}\nhost: {max_sandboxes: 1}") as server:
        client = Client(server)
        assert refusal(create(client, runtime=other)) == (400, "invalid_request", {"field": "runtime"})
        body = {"template": "base", "runtime": RUNTIME}
        first = client.result(client.call("POST", "/v1/sandboxes", body, key="one"))
        refused = create(client)
        assert refusal(refused)[:2] == (429, "quota_exceeded") and "Retry-After" not in refused.headers
        assert client.result(client.call("POST", "/v1/sandboxes", body, key="one")) == first


def test_listing_pages_and_filters(client):
    boxes = [client.create(name=f"n{number % 2}", metadata={"group": "pages", "n": number}) for number in range(5)]
    boxes[1].do("pause")

    def ids(query):
        return [each["id"] for each in client.get(f"/v1/sandboxes?metadata.group=pages&{query}")["data"]]

    seen, cursor = [], ""
    while cursor is not None:
        page = client.get(f"/v1/sandboxes?metadata.group=pages&limit=2{cursor and '&cursor=' + cursor}")
        seen.append([each["id"] for each in page["data"]])
        cursor = page["next_cursor"]
    newest_first = [box.id for box in reversed(boxes)]
    assert seen == [newest_first[:2], newest_first[2:4], newest_first[4:]]
    assert ids("limit=0") == ids("limit=65535") == ids("template=base") == ids("state=running,paused") == newest_first
    assert ids("state=paused") == ids("metadata.n=1") == [boxes[1].id]
    assert ids("name=n1") == [boxes[3].id, boxes[1].id]
    assert ids("template=other") == []

    cursor = client.get("/v1/sandboxes?limit=1")["next_cursor"]
    for query in (
        "limit=65536",
        "limit=-1",
        "limit=x",
        "state=asleep",
        "cursor=",
        f"cursor={cursor}0",
        "cursor=pc1_00.00",
    ):
        assert refusal(client.call("GET", f"/v1/sandboxes?{query}"))[0] == 400
    assert refusal(client.call("GET", f"/v1/templates?cursor={cursor}"))[0] == 400
    for box in boxes:
        client.result(box.call("DELETE"))


def test_patch_replaces_metadata_in_any_state(client):
    with client.create(metadata={"a": 1}) as box:
        for verb in ("pause", "suspend", "stop"):
            box.do(verb)
            assert box.patch(metadata={verb: True})["action"] == "update"
            assert box.get()["metadata"] == {verb: True}
        box.patch()
        assert box.get()["metadata"] == {"stop": True}


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"resources": {"disk_mib": 4096}}, 400),
        ({"resources": {"vcpu": 0}}, 400),
        ({"metadata": entries(65)}, 400),
        ({"auto_lifecycle": {}}, 422),
        ({"auto_lifecycle": {"mode": "set"}}, 422),
        ({"network_policy": {"mode": "merge"}}, 422),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_patch(box, body, status):
    assert refusal(box.call("PATCH", "", body))[0] == status


@pytest.mark.container_only("a VM keeps its size until it boots")
def test_patch_resizes_a_container_live(client):
    fill = "python3 -c 'print(len(b\"x\" * (700 << 20)) >> 20)' || echo killed"
    with client.create(resources={"vcpu": 1, "memory_mib": 512}) as box:
        assert shell(box, fill) == "killed"
        box.patch(resources={"vcpu": 2, "memory_mib": 1024})
        assert (shell(box, "nproc"), shell(box, fill)) == ("2", "700")
        box.do("suspend")
        box.do("wake")
        assert (shell(box, "nproc"), shell(box, fill)) == ("2", "700")


def test_a_size_takes_effect_at_the_next_cold_start(client):
    with client.create(resources={"vcpu": 1, "memory_mib": 512}) as box:
        box.do("stop")
        box.patch(resources={"vcpu": 2, "memory_mib": 768})
        assert (box.get()["resources"]["memory_mib"], box.get()["effective_resources"]["memory_mib"]) == (768, 512)
        box.do("start")
        assert box.get()["effective_resources"]["memory_mib"] == 768
        assert shell(box, "nproc; python3 -c 'print(len(b\"x\" * (560 << 20)) >> 20)'") == "2\n560"


@pytest.mark.firecracker_only
def test_a_vm_grows_only_at_a_cold_start_and_old_snapshots_still_fit(client):
    total = "awk '/MemTotal/ {print int($2 / 1024)}' /proc/meminfo"
    with client.create(resources={"vcpu": 1, "memory_mib": 512}) as box:
        name = box.do("checkpoint")["controller_response"]["snapshot_name"]
        box.patch(resources={"memory_mib": 768})
        assert int(shell(box, total)) <= box.get()["effective_resources"]["memory_mib"] == 512
        box.do("stop")
        box.do("start")
        assert int(shell(box, total)) > 512
        box.do("rollback", {"snapshot_name": name, "auto_restart": True})
        assert int(shell(box, total)) <= box.get()["effective_resources"]["memory_mib"] == 512
