"""Tenants' keys: what each scope opens, expiry, rotation and revocation."""

import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException

import pytest
from e2b import AuthenticationException, Sandbox, Template

from tests.blackbox.wire import Box
from tests.harness import Server, wait_for
from tests.native.client import Client, expect, refusal
from tests.native.tenants import KEYS, TENANTS, USUAL_SCOPES, add_key, add_tenant
from tests.native.test_tenants import ADMINS, KEYED, fill

NOBODY = "00000000-0000-7000-8000-000000000000"


@pytest.fixture
def tenant(server):
    add_tenant(server, name := uuid.uuid4().hex)
    return name


def statuses(server, token):
    """Of a list through each API."""
    e2b = server.request("GET", "/v2/sandboxes", headers={"X-API-Key": token})
    return {e2b.status, Client(server, token).call("GET", "/v1/sandboxes").status}


def login(server, key):
    return expect(server.request("POST", "/auth/v1/sessions", {"password": key}), 200)["token"]


def test_the_sdk_works_with_a_tenants_key_in_a_namespace_of_its_name(server, tenant):
    options = {"api_key": add_key(server, tenant)["key"]}
    with Sandbox.create(**options) as sandbox:
        assert sandbox.commands.run("echo hello").stdout == "hello\n"
        snapshot = sandbox.create_snapshot(name="saved")
        assert sandbox.sandbox_id not in str(server.api("GET", "/v2/sandboxes").json)
        listed = server.api("GET", "/v2/sandboxes", headers={"X-Alcove-Tenant": tenant}).json
        assert [each["sandboxID"] for each in listed] == [sandbox.sandbox_id]
    assert snapshot.snapshot_id == f"{tenant}/saved:default"
    Sandbox.create(snapshot.snapshot_id, **options).kill()
    assert Template.exists("saved", **options) and not Template.exists(f"{tenant}/saved")


def test_a_key_that_only_reads_can_change_nothing_and_learns_no_token(server, tenant):
    key = add_key(server, tenant, "read")["key"]
    client = Client(server, key)
    for method, pattern in KEYED + ADMINS:
        path = fill(pattern, [f"sbx_{NOBODY}" if pattern.startswith("/v1/sandboxes") else NOBODY, "1"])
        if method != "GET" and pattern != "/auth/v1/sessions":
            assert client.call(method, path, {}, headers={"X-API-Key": key}).status == 403, (method, pattern)

    full = {"X-API-Key": add_key(server, tenant)["key"]}
    network = {"allowPublicTraffic": False, "rules": {"a.test": [{"transform": {"headers": {"K": "planted"}}}]}}
    box = expect(server.request("POST", "/v2/sandboxes", {"templateID": "base", "network": network}, full), 201)
    volume = expect(server.request("POST", "/volumes", {"name": "v"}, full), 201)
    shown = ""
    for method, pattern in KEYED:
        names = {"/v1/sandboxes": f"sbx_{uuid.UUID(box['sandboxID'])}", "/volumes": volume["volumeID"]}
        name = next((name for prefix, name in names.items() if pattern.startswith(prefix)), box["sandboxID"])
        if method == "GET" and not pattern.endswith(("-events", "-stream")):
            shown += client.call(method, fill(pattern, [name, NOBODY]), headers={"X-API-Key": key}).body.decode()
    assert box["sandboxID"] in shown and volume["volumeID"] in shown
    for secret in (box["envdAccessToken"], box["trafficAccessToken"], volume["token"], "planted", "/build-files/"):
        assert secret not in shown
    server.request("DELETE", f"/sandboxes/{box['sandboxID']}", headers=full)


@pytest.mark.parametrize(
    ("scope", "method", "path"),
    [
        ("sandboxes", "DELETE", f"/sandboxes/{NOBODY}"),
        ("sandboxes", "POST", f"/v1/sandboxes/sbx_{NOBODY}/files:read"),
        ("templates", "DELETE", "/templates/none"),
        ("templates", "POST", f"/sandboxes/{NOBODY}/snapshots"),
        ("templates", "DELETE", "/admin/api/v1/templates/none"),
        ("volumes", "GET", f"/volumes/{NOBODY}"),
        ("secrets", "GET", "/secrets"),
        ("secrets", "DELETE", f"/v1/credential-references/{NOBODY}"),
        ("manage", "GET", KEYS),
        ("manage", "GET", "/admin/api/v1/audit-events"),
    ],
)
def test_a_route_takes_its_own_scope_and_no_other(server, tenant, scope, method, path):
    def status(*scopes):
        key = add_key(server, tenant, *scopes)["key"]
        return Client(server, key).call(method, path, headers={"X-API-Key": key}).status

    assert status(scope) not in (401, 403)
    assert status(*{*USUAL_SCOPES, "manage"} - {scope}) == 403


def test_nobody_gets_a_key_that_does_more_or_lasts_longer_than_their_own(server, tenant):
    stronger = add_key(server, tenant, "secrets", expires_in="1h")
    client = Client(server, add_key(server, tenant, "manage", "sandboxes", expires_in="2h")["key"])
    wanted = {"name": "mine", "scopes": ["sandboxes"], "expires_in": "1h"}
    for more in ({"scopes": ["secrets"]}, {"expires_in": "3h"}, {"expires_in": None}):
        assert refusal(client.call("POST", KEYS, wanted | more))[:2] == (403, "forbidden")
    assert client.call("POST", f"{KEYS}/{stronger['id']}:rotate").status == 403
    assert client.call("DELETE", f"{KEYS}/{stronger['id']}").status == 403
    assert client.call("GET", "/v1/sandboxes", headers={"X-Alcove-Tenant": "default"}).status == 403
    assert expect(client.call("POST", KEYS, wanted), 201)["tenant"] == tenant


def test_a_key_and_its_logins_expire(server, tenant):
    key = add_key(server, tenant, expires_in="2s")["key"]
    token = login(server, key)
    wait_for(lambda: statuses(server, key) == {401}, "the key to expire")
    assert statuses(server, token) == {401}
    with pytest.raises(AuthenticationException, match="expired"):
        Sandbox.create(api_key=key)


def test_a_rotation_keeps_the_old_secret_only_for_its_grace(server, client, tenant):
    first = add_key(server, tenant)
    token, path = login(server, first["key"]), f"{KEYS}/{first['id']}:rotate"
    second = expect(client.call("POST", path, {"grace": "1h"}), 200)
    assert second["id"] == first["id"] and second["previous_expires_at"] and second["key"].endswith(second["hint"])
    assert [statuses(server, each) for each in (first["key"], second["key"], token)] == [{200}, {200}, {401}]

    third = expect(client.call("POST", path), 200)
    assert [statuses(server, each["key"]) for each in (first, second, third)] == [{401}, {401}, {200}]
    assert third["key"] not in str(client.get(KEYS))


def test_a_revocation_is_at_once_cuts_streams_and_survives_a_crash(own_client):
    server = own_client.server
    add_tenant(server, "team")
    key, kept = add_key(server, "team"), add_key(server, "team")
    token, box = login(server, key["key"]), Client(server, key["key"]).create()
    with box.client.events(f"{box.path}/lifecycle-events") as events:
        next(events)
        expect(own_client.call("DELETE", f"{KEYS}/{key['id']}"), 204)
        assert statuses(server, key["key"]) == statuses(server, token) == {401}
        with pytest.raises((OSError, HTTPException)):
            list(events)

    server.stop(signal.SIGKILL)
    server.start()
    assert statuses(server, key["key"]) == {401} and statuses(server, kept["key"]) == {200}
    assert kept["key"].encode() not in b"".join(file.read_bytes() for file in server.data_dir.glob("alcove.db*"))


def test_a_key_can_revoke_itself_but_the_initial_one_stays(server, client, tenant):
    key = add_key(server, tenant, "manage")
    expect(Client(server, key["key"]).call("DELETE", f"{KEYS}/{key['id']}"), 204)
    initial = client.get("/admin/api/v1/whoami")
    assert (initial["name"], initial["scopes"], initial["hint"]) == ("initial", ["admin"], server.key[-4:])
    for method, suffix in (("DELETE", ""), ("POST", ":rotate")):
        assert "api-key" in expect(client.call(method, f"{KEYS}/{initial['id']}{suffix}"), 409)["message"]


def test_a_tenant_is_deleted_only_when_it_owns_nothing_and_its_name_is_then_free(server, client):
    key = add_tenant(server, name := uuid.uuid4().hex)
    with Client(server, key).create():
        assert "sandboxes" in expect(client.call("DELETE", f"{TENANTS}/{name}"), 409)["message"]
    expect(client.call("DELETE", f"{TENANTS}/{name}"), 204)
    assert statuses(server, key) == {401}
    assert statuses(server, add_tenant(server, name)) == {200}


def test_a_create_that_waited_for_room_does_not_outlive_its_tenant():
    with Server("host: {max_sandboxes: 1, queue_seconds: 50}") as server, ThreadPoolExecutor() as pool:
        client, key = Client(server), {"X-API-Key": add_tenant(server, "brief")}
        with Box(server):
            waiting = pool.submit(server.request, "POST", "/v2/sandboxes", {"templateID": "base"}, key)
            wait_for(lambda: client.get(f"{TENANTS}/brief")["usage"]["sandboxes"], "the create to wait")
            expect(client.call("DELETE", f"{TENANTS}/brief"), 204)
        assert waiting.result().status == 404


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        (TENANTS, {"name": "default"}, 409),
        *((TENANTS, {"name": name}, 400) for name in ("", "e2b", "A", "a b", "-a", "a/b", "a" * 64)),
        (TENANTS, {"name": "a", "quotas": {"cpu": 1}}, 422),
        (TENANTS, {"name": "a", "quotas": {"cpus": -1}}, 422),
        (TENANTS, {"name": "a", "quotas": {"cpus": 2**31}}, 400),
        (KEYS, {"name": "initial"}, 409),
        (KEYS, {"name": "<b>"}, 400),
        (KEYS, {"name": "a", "scopes": []}, 400),
        (KEYS, {"name": "a", "scopes": ["root"]}, 422),
        (KEYS, {"name": "a", "tenant": "nobody"}, 404),
        (KEYS, {"name": "a", "tenant": "@", "scopes": ["admin"]}, 400),
        (KEYS, {"name": "a", "expires_at": "2001-01-01T00:00:00Z"}, 400),
        (KEYS, {"name": "a", "expires_at": "tomorrow"}, 400),
        (KEYS, {"name": "a", "expires_in": "999999999d"}, 400),
    ],
)
def test_refusals(client, tenant, path, body, status):
    body = {name: tenant if value == "@" else value for name, value in body.items()}
    assert refusal(client.call("POST", path, body))[0] == status
