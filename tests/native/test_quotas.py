"""Each quota, with the error that each API's clients expect."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import RateLimitException, Sandbox

from tests.harness import wait_for
from tests.native.client import Client, expect, refusal
from tests.native.tenants import TENANTS, add_tenant

SMALL = {"templateID": "base", "cpuCount": 1, "memoryMB": 512}


class Team:
    def __init__(self, server) -> None:
        self.server, self.name = server, uuid.uuid4().hex
        self.key = add_tenant(server, self.name)
        self.client = Client(server, self.key)

    def limit(self, **quotas):
        expect(Client(self.server).call("PUT", f"{TENANTS}/{self.name}/quotas", quotas), 200)

    def api(self, method, path, body=None):
        return self.server.request(method, path, body, {"X-API-Key": self.key})

    def create(self):
        return f"/sandboxes/{expect(self.api('POST', '/sandboxes', SMALL | {'timeout': 600}), 201)['sandboxID']}"

    def usage(self):
        return self.client.get(f"{TENANTS}/{self.name}")["usage"]

    def clear(self):
        self.limit()
        for sandbox in self.api("GET", "/v2/sandboxes").json:
            self.api("DELETE", f"/sandboxes/{sandbox['sandboxID']}")


@pytest.fixture
def team(server):
    yield (made := Team(server))
    made.clear()


@pytest.mark.parametrize(("quota", "each"), [("sandboxes", 1), ("cpus", 1), ("memory_mib", 512), ("disk_mib", 10240)])
def test_a_burst_gets_exactly_what_the_quota_allows(server, team, quota, each):
    team.limit(**{quota: 3 * each})
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: team.api("POST", "/v2/sandboxes", SMALL), range(8)))
    assert sorted(reply.status for reply in replies) == [201] * 3 + [429] * 5
    assert all(f"{quota} is {3 * each}" in reply.json["message"] for reply in replies if reply.status == 429)
    assert team.usage()[quota] == 3 * each

    native = team.client.call("POST", "/v1/sandboxes", {"template": "seed:latest"})
    assert refusal(native)[:2] == (429, "quota_exceeded") and "Retry-After" not in native.headers
    Sandbox.create().kill()  # Another tenant's.
    team.api("DELETE", f"/sandboxes/{next(reply for reply in replies if reply.status == 201).json['sandboxID']}")
    team.create()


def test_the_sdk_sees_a_rate_limit(team):
    team.limit(sandboxes=0)
    with pytest.raises(RateLimitException, match="sandboxes is 0"):
        Sandbox.create(api_key=team.key)


@pytest.mark.parametrize("memory", [True, False])
def test_a_paused_sandbox_does_not_count_until_it_wakes(team, memory):
    team.limit(sandboxes=1)
    first = team.create()
    expect(team.api("POST", f"{first}/pause", {"memory": memory}), 204)
    second = team.create()
    assert team.api("POST", f"{first}/connect", {"timeout": 60}).status == 429
    assert team.api("GET", first).json["state"] == "paused"
    team.api("DELETE", second)
    expect(team.api("POST", f"{first}/connect", {"timeout": 60}), 201)


def test_forks_and_resizes_count_and_a_lower_quota_ends_nothing(team):
    team.limit(sandboxes=2, memory_mib=1536)
    box = team.client.create(resources={"vcpu": 1, "memory_mib": 512})
    children = expect(team.api("POST", f"/sandboxes/{box.e2b_id}/fork", {"count": 2, "timeout": 600}), 201)
    assert [child.get("error", {}).get("code") for child in children] == [None, 429]
    failed = team.client.outcome(box.call("PATCH", "", {"resources": {"memory_mib": 2048}}))
    assert failed["state"] == "failed" and "memory_mib is 1536" in failed["terminal_error"]["message"]

    team.limit(sandboxes=0, memory_mib=0)
    name = box.do("checkpoint", {"memory": False})["controller_response"]["snapshot_name"]
    box.do("rollback", {"snapshot_name": name, "auto_restart": True})
    assert box.state == "running" and team.usage()["sandboxes"] == 2


def test_the_memory_that_a_sandbox_gets_counts_and_not_what_it_asked_for(team):
    box = team.client.create(resources={"vcpu": 1, "memory_mib": 1024})
    box.do("suspend")
    box.patch(resources={"memory_mib": 512})
    team.limit(memory_mib=512)
    assert team.api("POST", f"/sandboxes/{box.e2b_id}/connect", {"timeout": 60}).status == 429
    team.limit(memory_mib=1024)
    box.do("wake")
    assert team.usage()["memory_mib"] == 1024

    box.do("stop")
    team.limit(memory_mib=512)
    box.do("start")
    assert team.usage()["memory_mib"] == 512


def test_snapshots_checkpoints_and_builds_share_a_quota(team):
    team.limit(snapshots=2)
    box = team.client.create()
    box.do("checkpoint", {"memory": False})
    snapshots = f"/sandboxes/{box.e2b_id}/snapshots"
    expect(team.api("POST", snapshots, {"name": "one", "memory": False}), 201)
    assert team.usage()["snapshots"] == 2
    assert team.api("POST", snapshots, {"memory": False}).status == 429
    assert team.api("POST", "/v3/templates", {"name": "built"}).status == 429
    assert refusal(box.call("POST", ":checkpoint"))[:2] == (429, "quota_exceeded")
    box.do("suspend")  # Which needs a snapshot too, but not one that counts.
    expect(team.api("DELETE", "/templates/one"), 204)
    expect(team.api("POST", "/v3/templates", {"name": "built"}), 202)
    assert team.usage()["snapshots"] == 2 and team.api("POST", "/v3/templates", {"name": "more"}).status == 429
    assert refusal(box.call("POST", ":checkpoint"))[:2] == (429, "quota_exceeded")


def test_volumes_count_as_disk(team):
    team.limit(disk_mib=10240)
    volume = expect(team.api("POST", "/volumes", {"name": "a"}), 201)
    assert team.api("POST", "/volumes", {"name": "b"}).status == team.api("POST", "/sandboxes", SMALL).status == 429
    expect(team.api("DELETE", f"/volumes/{volume['volumeID']}"), 204)
    team.create()


def test_the_rate_is_shared_by_both_apis_and_spares_the_admin(server, team):
    team.limit(requests_per_second=2)
    e2b = wait_for(lambda: (reply := team.api("GET", "/sandboxes")).status == 429 and reply, "a refusal")
    assert (e2b.json["code"], e2b.headers["Retry-After"]) == (429, "1")
    wait_for(lambda: team.api("GET", "/sandboxes").status == 200, "the rate to allow another")

    team.limit(requests_per_second=0)
    native = team.client.call("GET", "/v1/sandboxes")
    assert refusal(native)[:2] == (429, "rate_limited") and native.json["retryable"] and native.headers["Retry-After"]
    assert server.api("GET", "/sandboxes", headers={"X-Alcove-Tenant": team.name}).status == 200
