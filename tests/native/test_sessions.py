"""Sessions: their list, their end, file watches, and what each state of a sandbox makes of them."""

import contextlib
import uuid

import pytest

from tests.harness import resident_bytes, wait_for
from tests.native.client import refusal
from tests.native.commands import Session, command, exit_of, output, run, shell, start, until
from tests.native.files_support import Files

ENDED = (409, "conflict", {"reason": "session_ended"})
KINDS = {
    "process": ("/process-sessions", {"command": ["true"]}, "proc_"),
    "terminal": ("/terminal-sessions", {}, "term_"),
    "file_watch": ("/file-watch-sessions", {"path": "/tmp"}, "watch_"),
    "port": ("/port-sessions", {"port": 80, "protocol": "http"}, "port_"),
    "protocol": ("/protocol-sessions", {"port": 9222, "protocol": "cdp"}, "proto_"),
}


def test_every_kind_is_made_and_listed(box, client):
    made = []
    for kind, (route, body, prefix) in KINDS.items():
        session = Session(box, route, body)
        created, attach = session.created, session.created["attach"]
        assert session.id.startswith(prefix) and session.get() == created | {"attach": None}
        assert (created["kind"], created["state"], created["scopes"]) == (kind, "pending", [f"{kind}:connect"])
        assert [created[f"target_{key}"] for key in ("port", "protocol", "path")] == [
            body.get(key) for key in ("port", "protocol", "path")
        ]
        assert attach["url"] == f"/v1/sessions/{session.id}/{'proxy' if 'port' in body else 'attach'}"
        assert bool(attach["events_url"]) == (kind in ("process", "file_watch"))
        assert box.get(f"/sessions?kind={kind}")["data"] == [session.get()]
        made.insert(0, session.id)

    first = box.get("/sessions?limit=3")
    second = box.get(f"/sessions?limit=3&cursor={first['next_cursor']}")
    assert [session["id"] for session in first["data"] + second["data"]] == made and second["next_cursor"] is None
    assert box.call("GET", "/sessions?kind=other").status == box.call("GET", "/sessions/x").status == 400
    with client.create() as other:
        assert other.call("GET", f"/sessions/{made[0]}").status == 404
        assert other.call("DELETE", f"/sessions/{made[0]}").status == 404
    assert box.get(f"/sessions/{made[0]}")["state"] == "pending"


def test_bad_targets(box):
    for port in (0, 65536, 49983):
        assert box.call("POST", "/port-sessions", {"port": port, "protocol": "tcp"}).status == 400
    assert box.call("POST", "/port-sessions", {"port": 80, "protocol": "cdp"}).status == 422
    for path in ("", "a\nb", "a" * 4097):
        assert box.call("POST", "/file-watch-sessions", {"path": path}).status == 400
    assert Session(box, "/file-watch-sessions", {"path": "/no/such"}).refusal()[0] == 404
    assert Session(box, "/terminal-sessions", {}).refusal()[0] == 400


def test_revoking_closes_streams_and_spares_the_process(box):
    session = start(box, "echo up; exec sleep 100")
    wait_for(lambda: session.get()["state"] == "reconnecting", "the first stream to be gone")
    with session.events() as events:
        until(events, b"up")
        assert (session.get()["state"], session.get()["reconnect_count"]) == ("open", 1)
        assert session.revoke()["state"] == "revoked"
        assert [event.data for event in events] == [{"type": "closed", "reason": "revoked"}]
    assert session.refusal() == (401, "unauthorized", False)
    assert "state" not in box.get(f"/processes/{session.id}")


def test_a_file_watch_numbers_its_frames_and_replays_nothing(box):
    run(box, "mkdir", "-p", "/tmp/w/deep")
    session = Session(box, "/file-watch-sessions", {"path": "/tmp/w", "recursive": True})
    with session.events() as events:
        assert next(events)[:2] == ("attached", None)
        run(box, "sh", "-c", "cd /tmp/w; echo >deep/a; chmod 600 deep/a; mv deep/a b; rm b")
        seen = [next(events) for _ in range(6)]
    assert [(event.id, event.data["seq"], event.data["kind"], event.data["path"]) for event in seen] == [
        (1, 1, "created", "/tmp/w/deep/a"),
        (2, 2, "modified", "/tmp/w/deep/a"),
        (3, 3, "chmod", "/tmp/w/deep/a"),
        (4, 4, "renamed", "/tmp/w/deep/a"),
        (5, 5, "created", "/tmp/w/b"),
        (6, 6, "removed", "/tmp/w/b"),
    ]
    with session.events(6) as events:
        next(events)
        assert next(events)[1:] == (7, {"type": "resync_required", "reason": "cursor_replay_unavailable"})
        run(box, "mkdir", "/tmp/w/c")
        assert next(events)[:2] == ("file_event", 8)


def test_a_file_watch_shows_each_write_of_the_api_once(box):
    files = Files(box).enter_new_directory()
    with Session(box, "/file-watch-sessions", {"path": files.directory, "recursive": True}).events() as events:
        next(events)
        changes = (event.data for event in events if event.data["kind"] != "chmod")
        files.do("mkdir", path=files / "a/b", parents=True)
        seen = [next(changes), next(changes)]
        for data in (b"new", b"over"):
            files.do("write", path=files / "a/b/f", data=data)
        files.do("mkdir", path=files / "end")
        seen += [next(changes) for _ in range(3)]
    assert [(change["kind"], change["path"].removeprefix(files / "")) for change in seen] == [
        ("created", "a"),
        ("created", "a/b"),
        ("created", "a/b/f"),
        ("modified", "a/b/f"),
        ("created", "end"),
    ]


def test_a_sandbox_at_rest_refuses_new_commands_but_not_replays(box):
    key, body = uuid.uuid4().hex, {"command": ["echo", "late"]}
    Session(box, "/commands", body, key)
    box.do("pause")
    details = {"reason": "sandbox_not_running", "state": "paused", "wake": f"POST {box.path}:wake"}
    assert refusal(box.call("POST", "/commands", body)) == (409, "conflict", details)
    session = Session(box, "/commands", body, key)
    assert session.refusal() == (409, "conflict", False)
    box.do("wake")
    assert output(session.read()) == b"late\n"

    box.client.result(box.call("DELETE"))
    assert box.call("POST", "/commands", body).status == session.refusal()[0] == 404
    assert refusal(box.call("POST", "/commands", body, key=key)) == ENDED


@pytest.mark.one_host("it opens the server's database")
def test_tokens_and_sessions_expire(box):
    key = uuid.uuid4().hex
    session = command(box, "true", key=key)
    session.forge(token_expires_at=1)
    assert session.refusal() == (401, "unauthorized", False)
    assert exit_of(command(box, "true", key=key).read())["exit_code"] == 0
    session.forge(expires_at=1)
    assert refusal(box.call("POST", "/commands", {"command": ["true"]}, key=key)) == ENDED


@pytest.mark.parametrize("use", ["command", "access"])
def test_what_wakes_a_sandbox(client, use):
    with client.create(auto_lifecycle={"wake": {"on": [use]}}) as box:
        box.do("pause")
        session = command(box, "echo", "awake")
        wait_for(lambda: box.state == "running", "the create to wake it")
        box.do("pause")
        assert output(session.read()) == b"awake\n"
        box.do("pause")
        with session.events() as events:
            assert events.status == (200 if use == "access" else 409)


def test_sessions_that_nobody_attaches_to_are_bounded(box):
    sessions = [command(box, "true") for _ in range(1024)]
    assert refusal(box.call("POST", "/commands", {"command": ["true"]}))[:2] == (429, "rate_limited")
    sessions[0].revoke()
    assert run(box, "true")[0] == 0


@pytest.mark.heavy
@pytest.mark.one_host("it measures the server's process")
def test_idle_streams_are_small_and_bounded(box, server):
    session = shell(box, "head -c 40000 /dev/zero; echo up; exec sleep 100")
    before = resident_bytes(server.process.pid)
    with contextlib.ExitStack() as stack:
        streams = []
        while (events := stack.enter_context(session.events())).status == 200:
            until(events, b"up")
            streams.append(events)
            assert len(streams) <= 1024
        assert events.status == 429
        assert resident_bytes(server.process.pid) - before < len(streams) * (32 << 20) // 1000
        streams.pop().close()
        wait_for(lambda: box.call("POST", f"/processes/{session.id}:kill").status == 200, "room for a call")
        assert all(exit_of(stream)["exit_code"] == 137 for stream in streams)
