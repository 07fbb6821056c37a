"""What holds for every route: tokens, tenants, errors, request ids and bodies."""

import json
import re
import uuid

import pytest

from tests.blackbox.wire import MIB, Connection, head
from tests.harness import Server
from tests.native.client import Client, expect, refusal
from tests.native.tenants import add_tenant

NOBODY = f"sbx_{uuid.UUID(int=1)}"
JSON = {"Content-Type": "application/json"}


def login(server, password, email="root@local"):
    return server.request("POST", "/auth/v1/sessions", {"email": email, "password": password})


@pytest.mark.parametrize("path", ["/v1/sandboxes", "/api/v1/sandboxes", "/v1/nowhere", "/admin/api/v1/nowhere"])
def test_only_a_bearer_token_opens_anything(server, path):
    key = server.key
    for headers in ({}, {"X-API-Key": key}, *({"Authorization": text} for text in (key, f"bearer {key}", "Bearer x"))):
        assert refusal(server.request("GET", path, headers=headers)) == (401, "unauthorized", {})
    assert Client(server).call("GET", path).status == (200 if "sandboxes" in path else 404)


def test_login_with_the_api_key(server):
    token = expect(login(server, server.key), 200)["token"]
    assert server.key not in token
    assert Client(server, token).get("/v1/templates")["data"]
    key, expiry, mac = token[:36], *token[36:].split("_")
    for forged in (f"{key}{int(expiry, 16) + 1:x}_{mac}", token[:-1], f"{key}0{expiry}_{mac}", key, "spt_"):
        assert Client(server, forged).call("GET", "/v1/templates").status == 401
    for wrong in (login(server, "password"), login(server, ""), login(server, server.key, "other@local")):
        assert refusal(wrong)[0] == 401


def test_login_with_the_operators_password():
    with Server("native: {login_email: me@example.test, login_password: first}") as server:
        client = Client(server, expect(login(server, "first", "me@example.test"), 200)["token"])
        server.stop()
        server.start()
        assert client.call("GET", "/v1/sandboxes").status == 200

        assert [login(server, "guess").status for _ in range(11)] == [401] * 10 + [429]
        assert login(server, "first", "me@example.test").status == 429
        assert login(server, server.key, "me@example.test").status == 200

        server.stop()
        server.configure("native: {login_password: second}")
        server.start()
        assert client.call("GET", "/v1/sandboxes").status == 401
        assert "first" not in server.log.read_text()


def test_another_tenants_ids_look_like_missing_ones(own_client):
    server = own_client.server
    box = own_client.create()
    operation = own_client.outcome(box.call("POST", ":checkpoint", {"memory": False}, key="shared"))
    snapshot = operation["result"]["controller_response"]["snapshot_id"]
    stranger = Client(server, add_tenant(server, "other"))

    def same_as_missing(method, path, real, body=None):
        missing = real.split("_")[0] + NOBODY[3:]
        texts = []
        for id in (real, missing):
            text = json.loads(json.dumps(body).replace("@", id))
            reply = stranger.call(method, path.replace("@", id), text, key="shared", headers={"X-Request-Id": "r"})
            texts.append((reply.status, reply.body.decode().replace(id, "@")))
        assert texts[0] == texts[1] and texts[0][0] == 404, (path, texts)

    for suffix in (
        "",
        "/snapshots",
        "/stats",
        "/processes",
        "/sessions",
        "/ports",
        "/network-policy",
        "/lifecycle-events",
    ):
        same_as_missing("GET", f"/v1/sandboxes/@{suffix}", box.id)
    same_as_missing("DELETE", "/v1/sandboxes/@", box.id)
    same_as_missing("PATCH", "/v1/sandboxes/@", box.id, {})
    same_as_missing("POST", "/v1/sandboxes/@:checkpoint", box.id, {"memory": False})
    same_as_missing("POST", "/v1/sandboxes/@/commands", box.id, {"command": ["true"]})
    same_as_missing("POST", "/v1/sandboxes/@/files:stat", box.id, {"path": "/"})
    same_as_missing("GET", "/v1/operations/@", operation["id"])
    same_as_missing("GET", "/v1/operations/@/events", operation["id"])
    same_as_missing("POST", "/v1/sandboxes", snapshot, {"snapshot_id": "@"})
    assert stranger.get("/v1/sandboxes")["data"] == []

    with stranger.create() as theirs:
        failed = stranger.outcome(theirs.call("POST", ":rollback", {"snapshot_name": snapshot}))
        assert failed["terminal_error_code"] == "invalid_request"
    assert box.state == "running"


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"X-Request-Id": "a.b_c:d-1"}, "a.b_c:d-1"),
        ({"X-Request-Id": "", "X-Correlation-Id": "second"}, "second"),
        ({"X-Request-Id": "x" * 128}, "x" * 128),
        ({"X-Request-Id": "x" * 129, "X-Correlation-Id": "second"}, None),
        ({"X-Request-Id": "a b"}, None),
        ({}, None),
    ],
    ids=lambda value: str(value)[:40],
)
def test_request_ids(client, headers, expected):
    for path in ("/v1/sandboxes", "/v1/nowhere"):
        given = client.call("GET", path, headers=headers).headers["x-request-id"]
        assert given == expected if expected else re.fullmatch(r"req_[0-9a-f-]{36}", given)


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/v1/sandboxes/{nobody}", 404),
        ("POST", "/v1/sandboxes/{nobody}:pause", 404),
        ("GET", "/v1/sandboxes/{box.e2b_id}", 400),
        ("GET", "/v1/sandboxes/{box.id}0", 400),
        ("GET", "/v1/sandboxes/{box.id}:pause", 400),
        ("POST", "/v1/sandboxes/{box.id}", 400),
        ("POST", "/v1/sandboxes/{box.id}:delete", 400),
        ("POST", "/v1/sandboxes/{box.id}:x:wake", 400),
        ("POST", "/v1/sandboxes/{box.id}/files:chmod", 400),
        ("PUT", "/v1/sandboxes", 405),
        ("GET", "/v1/sandboxes?limit=%zz", 400),
        ("GET", "/v1/operations/{box.id}", 400),
        ("GET", "/v1/operations/op_{box.id[4]}", 400),
        ("GET", "/v1/templates/%00", 400),
        ("GET", "/v1/volumes", 404),
        ("POST", "/v1/volumes", 404),
        ("GET", "/v1/sandboxes/{box.id}/process-execution", 404),
        ("POST", "/v1/sandboxes/{box.id}/recovery-commands", 404),
    ],
)
def test_paths_that_lead_nowhere(client, box, method, path, status):
    code = "not_found" if status == 404 else "invalid_request"
    assert refusal(client.call(method, path.format(box=box, nobody=NOBODY)))[:2] == (status, code)


def test_an_escaped_colon_and_the_second_mount(client, box):
    assert client.result(client.call("POST", f"/api{box.path}%3Apause"))["state"] == "paused"


def test_head_is_get_without_the_body(client, box):
    for suffix in ("", "/lifecycle-events"):
        reply = box.call("HEAD", suffix)
        assert (reply.status, reply.body) == (200, b"")


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b'{"template": "base"}', {}, 415),
        (b'{"template": "base"}', {"Content-Type": "text/plain"}, 415),
        (b'{"template": ', JSON, 400),
        (b"", JSON, 400),
        (b'{"template": "\xff"}', JSON, 400),
        (b"[" * 100000, JSON, 400),
        (b'{"template": "missing", "more": [%b{}]}' % (b"{}," * 100000), JSON, 400),
        (b"[]", JSON, 422),
        (b"null", JSON, 422),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_bodies(client, body, headers, status):
    assert refusal(client.call("POST", "/v1/sandboxes", body, headers=headers))[:2] == (status, "invalid_request")


def test_broken_json_is_not_quoted(server):
    reply = server.request("POST", "/auth/v1/sessions", b'{"email": "root@local", "password" "hunter2"}', JSON)
    assert refusal(reply)[0] == 400 and b"hunter2" not in reply.body


def test_the_body_cap_is_exact_and_needs_no_body_to_refuse(client, server):
    body = b'{"template": "missing"}'.ljust(2 * MIB)
    expect(client.call("POST", "/v1/sandboxes", body, headers=JSON), 202)
    headers = client.authorization | JSON | {"Idempotency-Key": "k", "Content-Length": 2 * MIB + 1}
    with Connection(server, head("POST", "/v1/sandboxes", headers)) as connection:
        assert refusal(connection.reply())[:2] == (413, "invalid_request")


def test_idempotency_keys_must_be_well_formed(client, server, box):
    assert refusal(server.request("POST", f"{box.path}:wake", headers=client.authorization))[0] == 400
    for key in ("k" * 1025, "caf\xe9"):
        assert refusal(box.call("POST", ":wake", key=key))[0] == 400
    for key in ("k" * 1024, "a b\t~"):
        expect(box.call("POST", ":wake", key=key), 202)


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"resources": {"vcpu": "two"}}, "resources.vcpu"),
        ({"idle_timeout": "soon"}, "idle_timeout"),
        ({"template": "no spaces"}, "template"),
    ],
)
def test_a_refusal_names_its_field(client, fields, field):
    assert refusal(client.call("POST", "/v1/sandboxes", {"template": "base"} | fields))[2]["field"] == field
