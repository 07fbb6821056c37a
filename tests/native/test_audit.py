"""The audit log: what it records, who sees it, its export and its retention."""

import json
import time
import uuid

import pytest
from e2b import Sandbox, Secret, Volume

from tests.blackbox.state import query
from tests.harness import Server, wait_for
from tests.native.client import Client, expect, refusal
from tests.native.tenants import AUDIT, KEYS, TENANTS, add_key, add_tenant
from tests.native.test_tenants import ADMINS, KEYED, fill

SPACES_FIELDS = {"id", "actor_user_id", "actor_org_id", "actor_email", "method", "path", "status_code", "success"}
READS = (":stat", ":list", ":read", ":modified")


def events(client, parameters=""):
    """Oldest first. A node writes what it has gathered before it reads, so in a cluster each is asked."""
    for node in client.server.servers:
        Client(node).get(f"{AUDIT}?limit=1")
    reply = client.call("GET", f"{AUDIT}/export?{parameters}")
    assert (reply.status, reply.headers["Content-Type"]) == (200, "application/x-ndjson")
    return [json.loads(line) for line in reply.body.splitlines()]


@pytest.fixture
def team(server):
    made = Client(server, add_tenant(server, name := uuid.uuid4().hex))
    made.name = name
    return made


def test_it_says_who_did_what_and_holds_nothing_that_they_sent(server, team):
    key = add_key(server, team.name, name="ci")
    options = {"api_key": key["key"]}
    with Sandbox.create(envs={"A": "planted"}, headers={"X-Request-Id": "mine"}, **options) as sandbox:
        sandbox.commands.run("echo planted")
        sandbox.files.write("/tmp/planted", "planted")
        sandbox.files.read("/tmp/planted")
    volume = Volume.create("data", **options)
    volume.write_file("/planted", "planted")
    Secret.create("token", "planted", **options)

    who, box = f"{team.name}/ci", sandbox.sandbox_id
    logged = events(team)
    assert [(each["kind"], each["actor_email"], each["action"], each["target_id"]) for each in logged[2:-1]] == [
        ("change", "default/initial", f"POST {KEYS}", key["id"]),
        ("change", who, "POST /v2/sandboxes", box),
        ("use", "sandbox token", "POST /process.Process/Start", box),
        ("use", "sandbox token", "POST /files", box),
        ("change", who, "DELETE /sandboxes/{id}", box),
        ("change", who, "POST /volumes", volume.volume_id),
        ("use", "volume token", "PUT /volumecontent/{id}/*", volume.volume_id),
    ]
    create = logged[3]
    assert create.keys() >= SPACES_FIELDS and logged[-1]["target_type"] == "secret"
    assert (create["actor_user_id"], create["status_code"], create["success"]) == (key["id"], 201, True)
    assert (create["request_id"], create["address"], create["tenant"]) == ("mine", "127.0.0.1", team.name)
    assert "planted" not in str(logged) and key["key"] not in str(logged)
    assert len(events(team, f"target={box}")) == 4 and len(events(team, "kind=use")) == 3


def test_every_route_that_changes_something_is_recorded_even_when_it_is_refused(server, team):
    routes = [route for route in KEYED + ADMINS if route[0] != "GET" and not route[1].endswith(READS)]
    routes.remove(("POST", "/auth/v1/sessions"))
    key, nobody = add_key(server, team.name, "read")["key"], uuid.uuid4()
    for method, pattern in routes:
        path = fill(pattern, [f"sbx_{nobody}" if pattern.startswith("/v1/sandboxes") else str(nobody), "1"])
        Client(server, key).call(method, path, {}, headers={"X-API-Key": key})
    logged = events(team)[3:]
    assert [each["action"] for each in logged] == [" ".join(route) for route in routes]
    assert {(each["kind"], each["status_code"], each["success"]) for each in logged} == {("denied", 403, False)}


def test_an_attempt_to_act_for_another_tenant_is_in_the_keys_own_log(server, team):
    headers = {"X-API-Key": add_key(server, team.name)["key"], "X-Alcove-Tenant": "default"}
    for path in ("/sandboxes", "/v1/sandboxes"):
        assert team.call("POST", path, {}, headers=headers).status == 403
    assert [each["action"] for each in events(team, "kind=denied")] == ["POST /sandboxes", "POST /v1/sandboxes"]


def test_native_changes_and_what_happens_unasked_name_the_same_sandbox(server, team):
    box = team.create()
    acting = {"X-Alcove-Tenant": team.name}
    expect(server.api("POST", f"/sandboxes/{box.e2b_id}/timeout", {"timeout": 1}, acting), 204)
    wait_for(lambda: events(team, "kind=system"), "its timeout")
    create, change, end = events(team, f"target={box.id}")[:3]
    assert create["action"] == "POST /v1/sandboxes" and create["detail"].startswith("op_")
    assert (change["actor_email"], change["tenant"]) == ("default/initial", team.name)
    assert (end["actor_email"], end["detail"], end["target_id"]) == ("server", "timeout", box.e2b_id)
    box.__exit__()


def test_pages_filters_and_the_export_agree(server, client, team):
    for _ in range(300):
        team.call("DELETE", f"{KEYS}/{uuid.uuid4()}")
    logged, paged, cursor = events(team), [], ""
    while cursor is not None:
        page = team.get(f"{AUDIT}?limit=120{cursor and '&cursor='}{cursor}")
        paged, cursor = paged + page["events"], page["next_cursor"]
    assert paged == logged[::-1] and len(logged) == 302 and len(team.get(AUDIT)["events"]) == 100
    assert {each["tenant"] for each in logged} == {team.name}
    assert client.get(AUDIT)["events"][0] == logged[-1]

    middle = logged[150]["created_at"]
    assert events(team, f"until={middle}") + events(team, f"since={middle}") == logged
    for bad in ("limit=0", "limit=251", "kind=x", "since=today", "cursor=x", "tenant=default"):
        assert refusal(team.call("GET", f"{AUDIT}?{bad}"))[0] == 400


@pytest.mark.one_host("a load balancer adds headers")
def test_the_clients_address_is_not_its_own_claim(server, team):
    claim = {"X-Alcove-Tenant": team.name, "X-Forwarded-For": "192.0.2.1"}
    server.api("DELETE", "/sandboxes/none", headers=claim)
    crowded = claim | {f"X-{number}": "" for number in range(95)}
    assert server.api("DELETE", "/sandboxes/none", headers=crowded).status == 404
    assert [each["address"] for each in events(team)[2:]] == ["127.0.0.1"] * 2


def test_a_refusal_has_its_reason_and_an_operation_that_fails_later_has_a_record(server, client, team):
    with team.create() as box:
        failed = team.outcome(box.call("POST", ":rollback", {"snapshot_name": "none"}))
    accepted, ended = events(team)[3:5]
    assert (accepted["status_code"], ended["success"], ended["action"]) == (202, False, "rollback")
    assert ended["target_id"] == accepted["target_id"] and ended["detail"].startswith(failed["id"])

    expect(client.call("PUT", f"{TENANTS}/{team.name}/quotas", {"sandboxes": 0}), 200)
    server.api("POST", "/sandboxes", {"templateID": "base"}, {"X-Alcove-Tenant": team.name})
    team.call("POST", "/v1/sandboxes", {"template": "seed:latest"})
    assert ["sandboxes is 0" in each["detail"] for each in events(team)[-2:]] == [True, True]


def test_retention_by_age_and_by_count_of_each_kind():
    with Server("audit: {retention_days: 2, max_records: 5}") as server:
        client = Client(server)
        for _ in range(3):
            server.request("POST", "/auth/v1/sessions", {"password": server.key})
        oldest = events(client)[0]["id"].replace("-", "")
        server.stop()
        long_ago = f"{int((time.time() - 3 * 86400) * 1000) << 16:016x}{'0' * 16}"
        query(server, "UPDATE audit_records SET id = ? WHERE id = ?", long_ago, oldest)
        server.configure("audit: {retention_days: 4}")
        server.start()
        for number in range(8):
            server.api("DELETE", f"/volumes/{number}")
        server.stop()

        server.configure("audit: {retention_days: 2, max_records: 5}")
        server.start()
        wait_for(lambda: len(events(client)) == 7, "the old records to go")
        assert [each["target_id"] for each in events(client, "kind=change")] == list("34567")

        server.stop()
        server.configure("audit: {retention_days: 0}")
        server.start()
        server.api("DELETE", "/volumes/unseen")
        assert len(events(client)) == 7
