"""No route, token or signed URL of one tenant's reaches another's things.

The routes come from the route tables, so a new one fails here until this file knows what to send it."""

import json
import re
from contextlib import nullcontext

import pytest

from tests.blackbox.wire import OCTETS, Connection, head
from tests.harness import BALANCED, ROOT, Server
from tests.native.building import SEED
from tests.native.network_support import injecting, rule
from tests.native.tenants import UPLOAD_HASH, Tenant, add_tenant

E2B_ROUTE = re.compile(r'^    \{"([A-Z]+)", "(/[^"]*)",', re.MULTILINE)
E2B = E2B_ROUTE.findall((ROOT / "e2b-compat/routes.c").read_text())
VOLUME = E2B_ROUTE.findall((ROOT / "e2b-compat/volume_content.c").read_text())
DOCUMENT = json.loads((ROOT / "native-api/openapi.json").read_text())  # A unit test holds it to the tables.
METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
NATIVE = [(method, path) for path, item in DOCUMENT["paths"].items() for method in METHODS if method.lower() in item]
DATA_PLANE = [route for route in NATIVE if route[1].startswith("/v1/sessions/")]
# These take the scope "admin", which no tenant but the default one can have.
TENANTS_OWN = re.compile(
    r"(?!\w+ /admin/)|\w+ /admin/api/v1/(templates|builds|keys|audit|whoami)|GET /admin/api/v1/(tenants|warm)"
)
ADMINS = [route for route in NATIVE if not TENANTS_OWN.match(" ".join(route))]
KEYED = [route for route in E2B + NATIVE if route not in DATA_PLANE + ADMINS]

EVENTS = {"Accept": "text/event-stream"}
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": 13,
    "Sec-WebSocket-Key": "A" * 22 + "==",
}

# What a parameter can name, by the segment before it. Those with none name nothing of a tenant's.
KINDS = {
    "sandboxes": ["e2b sandbox"],
    "v1/sandboxes": ["sandbox"],
    "operations": ["operation"],
    "snapshots": ["checkpoint"],
    "sessions": ["session"],
    "processes": ["process"],
    "templates": ["template", "snapshot", "name"],
    "v1/templates": ["entry"],
    "aliases": ["name", "entry"],
    "builds": ["build"],
    "{name}/builds": ["job"],
    "secrets": ["secret", "name"],
    "credential-references": ["reference"],
    "volumes": ["volume"],
    "webhooks": ["webhook"],
    "tenants": ["tenant"],
    "keys": ["key"],
    "ports": "8000",
}
PATH, COMMAND = {"path": "/tmp/mine"}, {"command": ["true"]}
BODIES = {
    "/timeout": {"timeout": 1},
    ":set_timeout": {"timeout": "1s"},
    ":rollback": {"snapshot_name": "any"},
    ":signal": {"signal": 9},
    "{name}/builds": {"recipe": {"metadata": {}, "origin": SEED, "steps": []}},
    "/builds/{}": {"fromTemplate": "base"},
    "/secrets/{id}": {"value": "other"},
    "/commands": COMMAND,
    "/process-sessions": COMMAND,
    "/file-watch-sessions": PATH,
    "/port-sessions": {"port": 8000, "protocol": "http"},
    "/protocol-sessions": {"port": 8000, "protocol": "cdp"},
    **dict.fromkeys((":stat", ":list", ":mkdir", ":remove"), PATH),
    ":read": {**PATH, "length": 1},
    ":write": {**PATH, "data_base64": ""},
    ":write_batch": {"entries": [{**PATH, "data_base64": ""}]},
    ":rename": {"old_path": "/tmp/mine", "new_path": "/tmp/theirs"},
}

# The other way to name something is in a body or a query. "@" stands for it.
BASE = {"templateID": "base"}
MENTIONS = {
    ("POST", "/admin/api/v1/keys"): [("tenant", {"name": "mine", "tenant": "@"})],
    ("POST", "/sandboxes"): [("snapshot", {"templateID": "@"}), ("entry", {"templateID": "@"})],
    ("POST", "/v2/sandboxes"): [
        ("name", {"templateID": "ours-0/@"}),
        ("name", {**BASE, "volumeMounts": [{"name": "@", "path": "/data"}]}),
    ],
    ("POST", "/templates/tags"): [("entry", {"target": "@", "tags": ["taken"]})],
    ("DELETE", "/templates/tags"): [("entry", {"name": "@", "tags": ["default"]})],
    ("GET", "/sandboxes/metrics?sandbox_ids=@"): [("e2b sandbox", None)],
    ("GET", "/snapshots?sandboxID=@"): [("e2b sandbox", None)],
    ("GET", "/snapshots?name=@"): [("name", None)],
    ("GET", "/v2/sandboxes?metadata=owner%3D@"): [("name", None)],
    ("POST", "/v1/sandboxes"): [
        ("checkpoint", {"snapshot_id": "@"}),
        ("entry", {"template": "@"}),
        ("reference", {"template": "seed", "network_policy": injecting(rule({"X": "@"}))}),
    ],
}
MAKERS = {  # These only make things, under names that are the tenant's own.
    ("POST", "/v2/templates"): {"name": "@"},
    ("POST", "/v3/templates"): {"name": "@"},
    ("POST", "/secrets"): {"name": "@", "value": "other"},
    ("POST", "/volumes"): {"name": "@"},
    ("POST", "/admin/api/v1/templates"): {"name": "@"},
}
IMPERSONAL = {
    ("POST", "/auth/v1/sessions"),
    ("POST", "/v1/credential-references"),
    ("POST", "/events/webhooks"),
    ("POST", "/builtin-templates/{id}/builds"),
    ("GET", "/templates/{id}/files/{}"),  # The link is the tenant's, whatever the template. See the signed URLs.
}


@pytest.fixture(scope="module")
def tenants(request):
    with nullcontext(request.getfixturevalue("server")) if BALANCED else Server() as server:
        owner, stranger = (Tenant(server, add_tenant(server, name)) for name in ("ours-0", "theirs"))
        before = everything_of(owner)
        yield owner, stranger
        assert everything_of(owner) == before


def everything_of(tenant):
    lists = ("/v2/sandboxes", "/snapshots", "/templates", "/secrets", "/volumes", f"{tenant.native.path}/processes")
    return [tenant.call("GET", path).json for path in lists], tenant.box.download("/tmp/mine").body


def missing_like(real):
    """An id of the same shape that names nothing."""
    return real[:-1] + ("1" if real[-1] == "0" else "0")


def assert_same_as_missing(stranger, method, path, body, real):
    answers = []
    for name in (real, missing_like(real)):
        reply = stranger.call(method, path.replace("@", name), json.loads(json.dumps(body).replace("@", name)))
        status, text = reply.status, reply.body.decode()
        if status == 202:
            failure = stranger.client.outcome(reply)["terminal_error"]
            status, text = 400, failure["message"]
        answers.append((status, text.replace(name, "@")))
    assert answers[0] == answers[1], path
    return answers[0]


def kinds_in(pattern):
    segments = pattern.split("/")
    places = [at for at, segment in enumerate(segments) if segment.startswith("{")]
    return [KINDS.get("/".join(segments[at - 2 : at])) or KINDS[segments[at - 1]] for at in places]


def fill(pattern, values):
    values = iter(values)
    return re.sub(r"\{\w*\}", lambda _: next(values), pattern)


@pytest.mark.parametrize(
    ("method", "pattern"), [route for route in KEYED if "{" in route[1] and route not in IMPERSONAL]
)
def test_a_path_that_names_anothers_thing_is_like_one_that_names_nothing(tenants, method, pattern):
    """Each parameter in turn is the owner's, while the others are the stranger's own."""
    owner, stranger = tenants
    fields = next((body for ending, body in BODIES.items() if pattern.endswith(ending)), {})
    body = None if method in ("GET", "DELETE") else fields
    parameters = kinds_in(pattern)
    own = [kinds if isinstance(kinds, str) else stranger.ids[kinds[0]] for kinds in parameters]
    for at, kinds in enumerate(parameters):
        for kind in [] if isinstance(kinds, str) else kinds:
            path = fill(pattern, [*own[:at], "@", *own[at + 1 :]])
            status, text = assert_same_as_missing(stranger, method, path, body, owner.ids[kind])
            assert status == 404, (path, kind, text)


@pytest.mark.parametrize(("method", "pattern"), ADMINS)
def test_the_servers_own_routes_are_closed_to_a_tenant(tenants, method, pattern):
    _, stranger = tenants
    reply = stranger.call(method, fill(pattern, [stranger.ids["tenant"]]), None if method in ("GET", "DELETE") else {})
    assert reply.status == 403 and "'admin'" in reply.json["message"]


def test_lists_show_nothing_of_anothers(tenants):
    owner, stranger = tenants
    shown = {tenant: "" for tenant in tenants}
    for method, path in KEYED:
        if "audit-events" in path:  # The stranger's has the ids that it tried. See test_audit.py.
            continue
        for tenant in tenants if method == "GET" and "{" not in path and "metrics" not in path else ():
            reply = tenant.call(method, path)
            assert reply.status == 200, path
            shown[tenant] += reply.body.decode()
    assert [kind for kind, name in owner.ids.items() if name in shown[stranger]] == []
    listed = {kind for kind, name in owner.ids.items() if name in shown[owner]}
    assert listed >= {"e2b sandbox", "sandbox", "name", "entry", "secret", "volume", "pool", "webhook"}


def test_a_body_or_query_that_names_anothers_thing_is_like_one_that_names_nothing(tenants):
    owner, stranger = tenants
    changes = {route for route in KEYED if route[0] != "GET" and "{" not in route[1]}
    assert changes <= MENTIONS.keys() | MAKERS.keys() | IMPERSONAL
    for (method, path), mentions in MENTIONS.items():
        for kind, body in mentions:
            status, text = assert_same_as_missing(stranger, method, path, body, owner.ids[kind])
            assert status in (400, 404) or json.loads(text) in ([], {"sandboxes": {}}), (path, body, text)

    rollback = stranger.native.call("POST", ":rollback", {"snapshot_name": owner.ids["checkpoint"]})
    assert stranger.client.outcome(rollback)["state"] == "failed"


def test_a_token_opens_only_what_it_was_made_for(tenants):
    owner, stranger = tenants
    server = owner.server
    attach_tokens = (stranger.session.token, stranger.proxy.token)
    bearers = (*attach_tokens, stranger.key, stranger.box.token, stranger.volume["token"], stranger.port_token)

    def status(method, path, headers):
        with Connection(server, head(method, path, headers, b"")) as connection:
            return connection.read_head().status

    for token in bearers:
        everywhere = {"X-API-Key": token, "X-Access-Token": token, "Authorization": f"Bearer {token}"}
        everywhere["E2b-Traffic-Access-Token"] = token
        for method, subject in VOLUME:
            assert status(method, f"/volumecontent/{owner.ids['volume']}{subject}?path=/a", everywhere) == 401
        for method, pattern in DATA_PLANE:
            path = fill(pattern, [(owner.proxy if "/proxy" in pattern else owner.session).id, "a"])
            refused = status(method, path, everywhere | (UPGRADE if path.endswith("/attach") else EVENTS))
            assert refused == (401 if token in attach_tokens else 400), path
        for method, path in (("GET", "/files?path=/tmp/mine"), ("POST", "/process.Process/List"), ("GET", "/envs")):
            assert status(method, path, owner.box.routing | everywhere) == 401
        assert status("GET", "/", {**owner.box.routing, "E2b-Sandbox-Port": 8000, **everywhere}) == 403
        for path in ("/v2/sandboxes", "/v1/sandboxes") if token != stranger.key else ():
            assert status("GET", path, everywhere) == 401
    assert len(VOLUME) >= 7 and len(DATA_PLANE) >= 4 and len(E2B) >= 45


def test_a_signed_url_opens_only_what_it_was_made_for(tenants):
    owner, stranger = tenants
    server, url = owner.server, stranger.box.signed_url("read", "/tmp/mine")
    assert server.request("GET", url).body == stranger.name.encode()
    assert server.request("GET", url, headers=owner.box.routing).status == 401
    write = stranger.box.signed_url("write", "/tmp/mine")
    assert server.request("POST", write, b"changed", owner.box.routing | OCTETS).status == 401

    def present(tenant):
        return tenant.api("GET", f"/templates/{tenant.ids['template']}/files/{UPLOAD_HASH}").json["present"]

    theirs = stranger.upload_link.replace(stranger.upload_link.split("/")[2], owner.upload_link.split("/")[2])
    assert stranger.upload_build_file(theirs).status == 403
    assert stranger.upload_build_file(stranger.upload_link).status == 200
    assert (present(owner), present(stranger)) == (False, True)


@pytest.mark.parametrize(("method", "path"), MAKERS)
def test_a_name_can_be_both_tenants(tenants, method, path):
    owner, stranger = tenants
    name = owner.ids["entry" if "admin" in path else "name"]
    reply = stranger.call(method, path, json.loads(json.dumps(MAKERS[method, path]).replace("@", name)))
    assert reply.status in (201, 202), reply.body
    assert not any(owner.ids[kind] in reply.body.decode() for kind in ("snapshot", "secret", "volume"))
