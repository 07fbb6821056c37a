"""E2B's lifecycle events and webhooks. Every URL here leads to a listener of the test's own."""

import base64
import json
import signal
import sqlite3
import ssl
import subprocess
import uuid
from contextlib import closing

import pytest

from tests.blackbox.wire import refusal, seconds, settles
from tests.harness import Server, wait_for
from tests.native.client import Client, expect
from tests.native.receiver import Receiver
from tests.native.tenants import TENANTS, add_key, add_tenant

WEBHOOKS, PREFIX, SECRET = "/events/webhooks", "sandbox.lifecycle.", "a secret to sign with, \N{SNOWMAN}"
KINDS = ["created", "updated", "paused", "resumed", "checkpointed", "killed"]


@pytest.fixture(scope="module")
def listeners():
    with Receiver() as opened, Receiver() as closed, Receiver() as denied, Receiver() as secure:
        yield opened, closed, denied, secure
        assert closed.posts == denied.posts == []


@pytest.fixture
def receiver(listeners):
    listeners[0].posts.clear()
    listeners[0].statuses.clear()
    return listeners[0]


def settings(listeners, more="", **network) -> str:
    opened, _, denied, secure = listeners
    lists = {"open": [opened.host, denied.host, secure.host], "deny": [denied.host]}
    return f"network: {json.dumps(lists | network)}\n{more}"


@pytest.fixture(scope="module")
def hub(listeners):
    with Server(settings(listeners)) as running:
        yield running


def restart(server, config):
    server.stop()
    server.configure(config)
    server.start()


class Team:
    def __init__(self, server: Server) -> None:
        self.server, self.name = server, uuid.uuid4().hex
        self.key = add_tenant(server, self.name)

    def api(self, method, path, body=None):
        return self.server.request(method, path, body, {"X-API-Key": self.key})

    def register(self, url, kinds=KINDS, **fields):
        body = {"name": "mine", "url": url, "events": [PREFIX + kind for kind in kinds], "signatureSecret": SECRET}
        return self.api("POST", WEBHOOKS, body | fields)

    def hook(self, url, kinds=KINDS, **fields) -> str:
        return f"{WEBHOOKS}/{expect(self.register(url, kinds, **fields), 201)['id']}"

    def failure(self, hook) -> str:
        return wait_for(lambda: self.api("GET", hook).json.get("failure"), "a failure")["message"]

    def create(self, **fields) -> str:
        return expect(self.api("POST", "/v2/sandboxes", {"templateID": "base", **fields}), 201)["sandboxID"]

    def create_and_kill(self, **fields) -> str:
        expect(self.api("DELETE", f"/sandboxes/{(box := self.create(**fields))}"), 204)
        return box

    def events(self, query="") -> list[dict]:
        return expect(self.api("GET", f"/events/sandboxes{query}"), 200)


@pytest.fixture
def team(hub):
    made = Team(hub)
    yield made
    for hook in made.api("GET", WEBHOOKS).json:
        expect(made.api("DELETE", f"{WEBHOOKS}/{hook['id']}"), 200)


def kinds(events) -> list[str]:
    return [event["type"].removeprefix(PREFIX) for event in events]


def test_a_sandboxs_life_is_listed_and_delivered_signed_and_in_order(team, receiver):
    hook = team.hook(f"http://{receiver.host}/all")
    team.hook(f"http://localhost:{receiver.server_port}/ends", ["killed"])
    team.hook(f"http://{receiver.host}/off", enabled=False)
    box = team.create(metadata={"owner": 'a "b" \N{SNOWMAN}'})
    expect(team.api("POST", f"/sandboxes/{box}/timeout", {"timeout": 900}), 204)
    end = team.api("GET", f"/sandboxes/{box}").json["endAt"]
    expect(team.api("POST", f"/sandboxes/{box}/pause", {}), 204)
    expect(team.api("POST", f"/sandboxes/{box}/connect", {"timeout": 600}), 201)
    snapshot = expect(team.api("POST", f"/sandboxes/{box}/snapshots", {"name": "kept", "memory": False}), 201)
    expect(team.api("DELETE", f"/sandboxes/{box}"), 204)

    events = team.events(f"/{box}?orderAsc=true")
    assert kinds(events) == KINDS and team.events() == events[::-1]
    created, updated, paused, resumed, _, killed = (event["eventData"] for event in events)
    assert created == resumed == {"sandbox_metadata": {"owner": 'a "b" \N{SNOWMAN}'}}
    assert updated["set_timeout"] == end and killed["kill_reason"] == "request"
    assert paused["execution"].keys() == {"started_at", "vcpu_count", "memory_mb", "execution_time"}
    runs = [uuid.UUID(event["sandboxExecutionId"]) for event in events]
    assert runs == [runs[0]] * 3 + [runs[3]] * 3 and runs[0] != runs[3]
    assert {(event["sandboxId"], event["sandboxTemplateId"]) for event in events} == {(box, "base")}
    assert events[0]["sandboxTeamId"] == team.api("GET", hook).json["teamId"]
    assert sorted(events, key=lambda event: seconds(event["timestamp"])) == events

    assert kinds(team.events("?offset=1&limit=2")) == ["checkpointed", "resumed"]
    assert kinds(team.events(f"?types={PREFIX}paused&types={PREFIX}killed")) == ["killed", "paused"]
    assert team.events(f"/{box}?offset=6") == []

    settles(lambda: (len(receiver.at("/all")), len(receiver.at("/ends"))), (6, 1))
    for post, event in zip(receiver.at("/all"), events, strict=True):
        assert post.event.items() >= event.items() and post.is_signed_with(SECRET)
        assert (post.event["sandbox_id"], post.event["event_data"]) == (box, event["eventData"])
        assert hook.endswith(post.headers["e2b-webhook-id"])
        assert (post.headers["e2b-signature-version"], post.headers["Content-Type"]) == ("v1", "application/json")
    assert len({post.headers["e2b-delivery-id"] for post in receiver.posts}) == len(receiver.posts) == 7

    team.create_and_kill(templateID=snapshot["snapshotID"])
    [tag] = team.api("GET", "/templates/kept/tags").json
    assert team.events()[0]["sandboxBuildId"] == tag["buildID"]


def test_the_native_api_and_timeouts_cause_events_too(team):
    with Client(team.server, team.key).create(metadata={"number": 7}) as box:
        box.patch(metadata={"number": 8})
    assert kinds(team.events()) == ["killed", "updated", "created"]
    assert team.events()[2]["eventData"]["sandbox_metadata"] == {"number": "7"}
    brief = team.create(timeout=1, metadata={"large": "a" * 32768})
    killed = wait_for(lambda: team.events(f"/{brief}?types={PREFIX}killed"), "its timeout")
    assert killed[0]["eventData"]["kill_reason"] == "timeout" and "sandbox_metadata" not in killed[0]["eventData"]


def test_a_webhook_can_be_read_changed_and_deleted_and_never_shows_its_secret(hub, team, receiver):
    made = expect(team.register(f"http://{receiver.host}/old", ["created"]), 201)
    hook = f"{WEBHOOKS}/{made['id']}"
    assert made.keys() == {"id", "teamId", "name", "url", "enabled", "events", "createdAt", "pendingEvents"}
    assert team.api("GET", WEBHOOKS).json == [made] == [team.api("GET", hook).json]
    change = {"url": f"http://{receiver.host}/new", "events": [PREFIX + "killed"]}
    assert expect(team.api("PATCH", hook, change | {"signatureSecret": "the second secret"}), 200) == made | change
    team.create_and_kill()
    [post] = wait_for(lambda: receiver.at("/new"), "the delivery")
    assert post.is_signed_with("the second secret") and kinds([post.event]) == ["killed"]

    stored = b"".join(path.read_bytes() for path in hub.data_dir.glob("alcove.db*"))
    assert b"/new" in stored and b"the second secret" not in stored and SECRET.encode() not in stored
    assert hub.request("GET", hook, headers={"X-API-Key": add_key(hub, team.name)["key"]}).status == 403
    assert "webhooks" in Client(hub).call("DELETE", f"{TENANTS}/{team.name}").json["message"]
    assert team.api("GET", f"{hook}/deliveries").status == 501
    assert [team.api("DELETE", hook).status for _ in range(2)] == [200, 404]


def test_bad_input_is_refused_and_changes_nothing(team, receiver):
    good = f"http://{receiver.host}/"
    hook = team.hook(good)
    before = team.api("GET", WEBHOOKS).json
    for fields, words in [
        ({"url": f"ftp://{receiver.host}/"}, "http://"),
        ({"url": f"{good}a\r\nX-Forged: 1"}, "without spaces"),
        ({"url": f"http://me:hidden@{receiver.host}/"}, "password"),
        ({"url": good + "a" * 2048}, "2048 bytes"),
        ({"name": ""}, "'name'"),
        ({"name": "a" * 257}, "256 bytes"),
        ({"events": []}, "at least one"),
        ({"events": ["sandbox.exploded"]}, PREFIX + "killed"),
        ({"enabled": "yes"}, "enabled"),
        ({"signatureSecret": "a" * 513}, "512 bytes"),
        ({"retries": 3}, "retries"),
    ]:
        for reply in (team.register(**{"url": good} | fields), team.api("PATCH", hook, fields)):
            assert refusal(reply)[0] == 400 and words in reply.json["message"], fields
    assert team.register(good, signatureSecret=None).status == 400
    for query in ("limit=0", "limit=101", "offset=-1", "orderAsc=up", "types=created"):
        assert team.api("GET", f"/events/sandboxes?{query}").status == 400, query
    assert team.api("GET", WEBHOOKS).json == before
    assert [team.register(good).status for _ in range(10)] == [201] * 9 + [429]


def test_nothing_goes_where_the_operator_does_not_allow(team, listeners, receiver):
    _, closed, denied, _ = listeners
    for host, words in [
        (closed.host, "network.open"),
        (f"2130706433:{closed.server_port}", "network.open"),
        (f"0.0.0.0:{closed.server_port}", ""),
        (f"[::ffff:127.0.0.1]:{closed.server_port}", "IPv4"),
        (denied.host, "network.deny"),
    ]:
        status, message = refusal(team.register(f"http://{host}/"))
        assert status == 400 and words in message, host

    receiver.statuses["/moved"] = 307
    urls = [*(f"localhost:{each.server_port}/" for each in (closed, denied)), f"{receiver.host}/moved"]
    hooks = [team.hook(f"http://{url}") for url in urls]
    team.create_and_kill()
    for hook, words in zip(hooks, ("network.open", "network.deny", "status 307"), strict=True):
        assert words in team.failure(hook)
    assert closed.posts == denied.posts == receiver.at("/elsewhere") == []


def test_silent_receivers_hold_up_no_other_tenant(hub, team, receiver):
    for number in range(10):
        hook = team.hook(f"http://{receiver.host}/silent/{number}")
    team.create_and_kill()
    settles(lambda: len({post.path for post in receiver.posts}), 10)
    other = Team(hub)
    others = other.hook(f"http://{receiver.host}/other")
    box = other.create_and_kill()
    settles(lambda: [post.event["sandbox_id"] for post in receiver.at("/other")], [box, box])
    assert team.api("GET", hook).json["pendingEvents"] == 2
    assert expect(team.api("PATCH", hook, {"enabled": False}), 200)["pendingEvents"] == 0
    expect(other.api("DELETE", others), 200)


def test_failed_deliveries_are_retried_also_after_a_crash(hub, team, receiver):
    receiver.statuses["/down"] = 503
    hook = team.hook(f"http://{receiver.host}/down")
    team.create_and_kill()
    events = team.events()
    wait_for(lambda: len(receiver.at("/down", 503)) > 2, "a second attempt")
    assert team.failure(hook) == "it answered with status 503"

    hub.stop(signal.SIGKILL)
    receiver.statuses.clear()
    hub.start()
    settles(lambda: {post.event["id"] for post in receiver.at("/down")}, {event["id"] for event in events})
    assert team.events() == events and all(post.is_signed_with(SECRET) for post in receiver.posts)
    settles(lambda: team.api("GET", hook).json["pendingEvents"], 0)


def test_tls_is_verified_and_the_operators_proxy_is_used(hub, team, listeners, receiver, tmp_path):
    secure, pem = listeners[3], tmp_path / "localhost.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run([*request.split(), "-keyout", tmp_path / "key", "-out", pem], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem, tmp_path / "key")
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    hook = team.hook(f"https://localhost:{secure.server_port}/secure", ["killed"])
    team.create_and_kill()
    assert "certificate" in team.failure(hook) and secure.posts == []

    team.hook(f"http://localhost:{receiver.server_port}/proxied", ["created"])
    with Receiver() as proxy:
        network = {"proxy": f"http://me:hidden@{proxy.host}", "ca_file": str(pem)}
        restart(hub, settings(listeners, **network, no_proxy=[secure.host]))
        team.create_and_kill()
        settles(lambda: (len(secure.at("/secure")), len(proxy.at("/proxied"))), (2, 1))
        expect(team.api("DELETE", hook), 200)
        restart(hub, settings(listeners, **network, proxy_resolves=True))
        team.create_and_kill()
        settles(lambda: len(proxy.at("/proxied")), 2)
        login = f"Basic {base64.b64encode(b'me:hidden').decode()}"
        assert proxy.tunnels == [(receiver.host, login), (f"localhost:{receiver.server_port}", login)]
        assert receiver.posts == []
        restart(hub, settings(listeners))


def test_old_events_and_a_backlog_beyond_its_limit_are_dropped(hub, team, listeners, receiver):
    hook = team.hook(f"http://{receiver.host}/late", ["resumed"])
    first, second = team.create_and_kill(), team.create_and_kill()
    quiet = Team(hub)
    old = quiet.create_and_kill()
    hub.stop()
    with closing(sqlite3.connect(hub.data_dir / "alcove.db")) as database, database:
        database.execute("UPDATE lifecycle_events SET id = '00' || substr(id, 3) WHERE sandbox = ?", [old])
        owed = [(uuid.UUID(hook.rpartition("/")[2]).hex, f"{number:032x}", 0, 1) for number in range(10_005)]
        database.executemany("INSERT INTO deliveries (webhook, event, attempts, due_at) VALUES (?, ?, ?, ?)", owed)
    hub.configure(settings(listeners, "events: {max_records: 3}"))
    hub.start()
    settles(lambda: ([event["sandboxId"] for event in team.events()], quiet.events()), ([second, second, first], []))
    assert quiet.api("GET", f"/events/sandboxes/{old}").status == 404
    dropped = b"alcove_webhook_dropped_events_total 10005\n"
    wait_for(lambda: dropped in Client(hub).call("GET", "/admin/metrics").body, "the backlog to go")
    assert receiver.posts == []
