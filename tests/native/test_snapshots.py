"""Checkpoints, rollbacks, forks, and templates."""

import pytest
from e2b import Sandbox as E2BSandbox

from tests.harness import wait_for
from tests.native.client import Sandbox, expect, refusal


def shell(box, script):
    return E2BSandbox.connect(box.e2b_id).commands.run(script).stdout.strip()


def mark(box, text):
    """In a file, and in a process's memory."""
    shell(box, f"echo {text} > mark; pkill -f '^held-'; (exec -a held-{text} sleep 600) >/dev/null 2>&1 &")
    wait_for(lambda: marks(box) == (text, text), "the mark")


def marks(box):
    file, _, process = shell(box, "cat mark; pgrep -af '^held-' | sed 's/.*held-//; s/ .*//'").partition("\n")
    return file, process or None


def checkpoint(box, **body):
    return box.do("checkpoint", body)["controller_response"]["snapshot_name"]


def listed(box, tier="checkpoint"):
    return [each for each in box.get("/snapshots")["data"] if each["retention_tier"] == tier]


def test_checkpoints_are_listed_with_the_name_that_rollback_takes(box):
    mark(box, "one")
    checkpoint(box, label="first")
    mark(box, "two")
    checkpoint(box, memory=False)
    mark(box, "three")
    disk, full = listed(box)
    assert (full["label"], full["snapshot_type"], disk["label"], disk["snapshot_type"]) == (
        "first",
        "full",
        None,
        "disk",
    )
    assert box.get(f"/snapshots/{full['id']}") == full

    assert box.do("rollback", {"snapshot_name": full["name"], "auto_restart": True})["state"] == "running"
    assert marks(box) == ("one", "one")
    box.do("rollback", {"snapshot_name": disk["name"], "auto_restart": True})
    assert marks(box) == ("two", None)


@pytest.mark.parametrize("verb", [None, "pause", "suspend", "stop"])
def test_a_rollback_leaves_it_stopped(box, verb):
    mark(box, "one")
    name = checkpoint(box)
    mark(box, "two")
    if verb:
        box.do(verb)
    assert box.do("rollback", {"snapshot_name": name})["state"] == box.state == "stopped"
    assert refusal(box.call("DELETE", f"/snapshots/{name}"))[:2] == (409, "conflict")
    box.do("start")
    assert marks(box) == ("one", None)


def test_a_bad_rollback_loses_nothing(client, box):
    mark(box, "kept")
    with client.create() as other:
        for name in ("", "f-manual-20260410T140000Z", checkpoint(other)):
            for restart in (False, True):
                failed = client.outcome(box.call("POST", ":rollback", {"snapshot_name": name, "auto_restart": restart}))
                assert failed["terminal_error_code"] == "invalid_request"
    assert refusal(box.call("POST", ":rollback"))[0] == 400
    assert marks(box) == ("kept", "kept")


def test_a_paused_sandbox_is_saved_and_forked_and_stays_paused(client, box):
    mark(box, "one")
    box.do("pause")
    name = checkpoint(box)
    [child] = box.do("fork")["results"]
    assert box.state == "paused"
    with Sandbox(client, child["sandbox_id"]) as fork:
        assert marks(fork) == ("one", "one")
    box.do("resume")
    mark(box, "two")
    box.do("rollback", {"snapshot_name": name, "auto_restart": True})
    assert marks(box) == ("one", "one")


def test_forks_have_its_memory_and_settings_and_their_own_fate(client):
    with client.create(metadata={"a": 1}, idle_timeout="1h", resources={"vcpu": 1}) as box:
        mark(box, "one")
        result = box.do("fork", {"count": 2})
        parent = box.get()
        for count in (0, 101):
            assert refusal(box.call("POST", ":fork", {"count": count}))[0] == 400
    assert result["type"] == "fork" and [each["ok"] for each in result["results"]] == [True, True]
    with (
        Sandbox(client, result["results"][0]["sandbox_id"]) as a,
        Sandbox(client, result["results"][1]["sandbox_id"]) as b,
    ):
        mark(a, "two")
        assert marks(b) == ("one", "one")
        assert all(b.get()[key] == parent[key] for key in ("metadata", "idle_timeout", "resources", "template"))


def test_a_sandbox_from_a_snapshot_outlives_it(client, box):
    mark(box, "one")
    name = checkpoint(box)
    with client.create(template=None, snapshot_id=name, name="copy") as copy:
        expect(box.call("DELETE", f"/snapshots/{name}"), 204)
        assert listed(box) == [] and box.call("GET", f"/snapshots/{name}").status == 404
        assert refusal(client.call("POST", "/v1/sandboxes", {"snapshot_id": name}))[0] == 404
        assert client.outcome(box.call("POST", ":rollback", {"snapshot_name": name}))["state"] == "failed"

        box.do("suspend")
        [resting] = listed(box, "resting")
        wait_for(lambda: listed(box, "resting")[0]["in_object_storage"], "the upload")
        assert refusal(box.call("DELETE", f"/snapshots/{resting['id']}"))[0] == 409
        with client.create(template=None, snapshot_id=resting["id"]) as second:
            client.result(box.call("DELETE"))
            assert marks(copy) == marks(second) == ("one", "one")
            assert second.get()["template"] == "base"


def test_checkpoints_last_until_they_are_deleted(own_client):
    server = own_client.server
    box = own_client.create()
    names = [checkpoint(box, memory=False) for _ in range(100)]
    assert own_client.outcome(box.call("POST", ":checkpoint"))["terminal_error_code"] == "failed_precondition"
    expect(box.call("DELETE", f"/snapshots/{names[0]}"), 204)
    server.stop()
    server.start()
    assert {each["name"] for each in listed(box)} == set(names[1:])
    wait_for(lambda: len(list(server.data_dir.glob("pool/snapshots/*"))) == 99, "one snapshot's files to go")
    own_client.result(box.call("DELETE"))
    wait_for(lambda: not list(server.data_dir.glob("pool/snapshots/*")), "all snapshots' files to go")


def test_templates(client, box):
    mark(box, "one")
    sandbox = E2BSandbox.connect(box.e2b_id)
    sandbox.create_snapshot(name="native-template")
    mark(box, "two")
    sandbox.create_snapshot(name="native-template:v2")

    template = client.get("/v1/templates/native-template")
    assert {"base", "native-template", "seed"} <= {each["name"] for each in client.get("/v1/templates")["data"]}
    newer, older = template["variants"]
    assert (newer["reference"], older["reference"]) == ("native-template:v2", "native-template:latest")
    seed = client.get("/v1/templates/seed")["variants"][0]["content_hash"]
    for text, digest, script, output in [
        ("native-template", older["content_hash"], "cat mark", "one"),
        (newer["reference"], newer["content_hash"], "cat mark", "two"),
        (f"native-template@{newer['content_hash'][:19]}", newer["content_hash"], "cat mark", "two"),
        (f"seed@{seed}", seed, "ls mark 2>/dev/null || echo none", "none"),
    ]:
        with client.create(template=text) as made:
            assert (made.get()["template_digest"], shell(made, script)) == (digest, output)

    for snapshot in listed(box, "template"):
        expect(box.call("DELETE", f"/snapshots/{snapshot['id']}"), 204)
    assert refusal(client.call("GET", "/v1/templates/native-template"))[0] == 404


def test_a_rollback_takes_a_label_that_one_checkpoint_has(box):
    mark(box, "one")
    for label in ("once", "twice", "twice"):
        checkpoint(box, label=label, memory=False)
    mark(box, "two")
    failed = box.client.outcome(box.call("POST", ":rollback", {"snapshot_name": "twice"}))
    assert "several checkpoints" in failed["terminal_error"]["message"] and marks(box) == ("two", "two")
    box.do("rollback", {"snapshot_name": "once", "auto_restart": True})
    assert marks(box) == ("one", None)
