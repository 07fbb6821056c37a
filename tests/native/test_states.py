"""What each verb, command and other use does to a sandbox in each state."""

import itertools
import os
import signal
from contextlib import contextmanager
from datetime import datetime

import pytest

from tests.blackbox.state import SUSPEND_AT_ONCE, kill_guests, need_criu, query
from tests.blackbox.wire import spawner
from tests.harness import BALANCED, Reply, Server, read_or_empty, wait_for
from tests.native.client import Client, Events, Sandbox, expect, refusal
from tests.native.commands import Session, command, output, run

STATES = ("running", "paused", "suspended", "stopped", "failed")
SAME, NO = "nothing to do", "conflict"
# fmt: off
TABLE = {
    #           running       paused        suspended   stopped     failed
    "pause":   ("paused",     SAME,         NO,         NO,         NO),
    "suspend": ("suspended",  "suspended",  SAME,       NO,         NO),
    "wake":    (SAME,         "running",    "running",  NO,         NO),
    "resume":  (SAME,         "running",    NO,         NO,         NO),
    "restore": (SAME,         NO,           "running",  NO,         NO),
    "start":   (SAME,         NO,           "running",  "running",  "running"),
    "stop":    ("stopped",    "stopped",    "stopped",  SAME,       NO),
    "kill":    ("stopped",    "stopped",    "stopped",  SAME,       NO),
}
# fmt: on
VERB_TO = {"paused": "pause", "suspended": "suspend", "stopped": "stop"}
REMEDY = {"pausing": "wake", "paused": "wake", "suspending": "wake", "suspended": "wake"}
REMEDY |= {"stopping": "start", "stopped": "start"}
HELLO = {"command": ["echo", "hello"]}

UNPOOLED_SIZES = itertools.count(601)  # Each is asked for once, so no warm guest has it.
holds_up = pytest.mark.container_only("it stops envd or the spawner by its pid")


def sh(box: Sandbox, script: str) -> str:
    code, out, err = run(box, "bash", "-c", script)
    assert code == 0, err
    return out.decode()


def assert_says_hello(box: Sandbox, created: Reply) -> None:
    attach = expect(created, 201)["attach"]
    with Events(box.client.server, attach["events_url"], {"Authorization": f"Bearer {attach['token']}"}) as events:
        assert output(events) == b"hello\n"


def slot_of(box: Sandbox) -> str:
    if BALANCED:
        return box.client.server.postgres.sql(f"SELECT slot FROM sandboxes WHERE id = '{box.e2b_id}'")[0][0]
    return query(box.client.server, "SELECT slot FROM sandboxes WHERE id = ?", box.e2b_id)[0]


def bring(box: Sandbox, state: str) -> None:
    """From running."""
    if state == "suspended":
        need_criu(box.client.server)
    if state == "failed":
        slot = slot_of(box)
        for server in box.client.server.servers:
            kill_guests(server, slot)
        wait_for(lambda: box.state == "failed", "the server to notice")
    elif state != "running":
        box.do(VERB_TO[state])
    assert box.state == state


def not_running(box: Sandbox, state: str) -> dict[str, str]:
    remedy = {"wake": f"POST {box.path}:{REMEDY[state]}"} if state in REMEDY else {}
    return {"reason": "sandbox_not_running", "state": state, **remedy}


def assert_refused(reply, box: Sandbox, state: str) -> None:
    status, code, details = refusal(reply)
    assert (status, code, list(details.items())) == (409, "conflict", list(not_running(box, state).items()))
    assert not reply.json["retryable"]


@contextmanager
def stopped(pid: int):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def envd_of(box: Sandbox) -> int:
    files = [parent / slot_of(box) / "cgroup.procs" for parent in box.client.server.cgroups()]
    (pid,) = {int(pid) for file in files for pid in read_or_empty(file).split()}
    return pid


@contextmanager
def under_way(box: Sandbox, verb: str, state: str):
    """Keeps an operation in its in-between state, by stopping the process whose answer it waits for."""
    with stopped(envd_of(box) if slot_of(box) else spawner(box.client.server)):
        accepted = box.call("POST", f":{verb}")
        wait_for(lambda: box.state == state, f"it to be {state}")
        yield accepted
    box.client.result(accepted)


@contextmanager
def being_created(client: Client):
    with stopped(spawner(client.server)):
        body = {"template": "base", "resources": {"memory_mib": next(UNPOOLED_SIZES)}}
        accepted = expect(client.call("POST", "/v1/sandboxes", body), 202)
        box = Sandbox(client, accepted["sandbox_id"])
        assert (box.state, "operation" in accepted) == ("creating", False)
        yield box


@pytest.mark.parametrize("before", STATES)
@pytest.mark.parametrize("verb", TABLE)
def test_verb(client, box, verb, before):
    cell = TABLE[verb][STATES.index(before)]
    after = before if cell in (SAME, NO) else cell
    if after == "suspended":
        need_criu(client.server)
    sh(box, "echo kept >note; sync note .; sleep 1d &>/dev/null & until pgrep -x sleep; do :; done")
    bring(box, before)

    operation = client.outcome(box.call("POST", f":{verb}"))
    assert (operation["kind"], operation["target_id"]) == (f"{verb}_sandbox", box.id)
    if cell == NO:
        assert (operation["state"], operation["terminal_error_code"]) == ("failed", "conflict")
        assert operation["terminal_error"].items() >= not_running(box, before).items()
    else:
        response = {"ok": True, "action": verb, "sandbox_id": box.id} | (
            {"already_completed": True} if cell == SAME else {}
        )
        result = {"type": "sandbox", "sandbox_id": box.id, "state": after, "action": verb}
        assert (operation["state"], operation["result"]) == ("succeeded", result | {"controller_response": response})

    shown = box.get()
    ready = next(condition for condition in shown["conditions"] if condition["condition_type"] == "ready")
    assert (shown["state"], ready["reason"], ready["status"]) == (after, after, str(after == "running").lower())
    assert shown["failure_code"] == ("runtime_failure" if after == "failed" else None)
    assert bool(slot_of(box)) == (after in ("running", "paused")) or after == "failed"

    box.do("start" if after in ("stopped", "failed") else "wake")
    lost_memory = {before, after} & {"stopped", "failed"}
    assert sh(box, "cat note; pgrep -cx sleep; true").split() == ["kept", "0" if lost_memory else "1"]


@pytest.mark.parametrize("state", STATES)
def test_delete(client, box, state):
    slot = slot_of(box)
    bring(box, state)
    assert client.result(box.call("DELETE"))["state"] == "deleted"
    for method, suffix in [("GET", ""), ("DELETE", ""), *(("POST", f":{verb}") for verb in TABLE)]:
        assert refusal(box.call(method, suffix))[:2] == (404, "not_found")
    wait_for(lambda: not any(slot in server.slots() for server in client.server.servers), "its slot to go")


def test_a_native_pause_does_not_go_on_to_a_suspend():
    with Server(SUSPEND_AT_ONCE) as server:
        need_criu(server)
        client = Client(server)
        native, other = client.create(), client.create()
        native.do("pause")
        expect(server.api("POST", f"/sandboxes/{other.e2b_id}/pause"), 204)
        wait_for(lambda: other.state == "suspended", "the later pause, which was E2B's, to go on")
        assert native.state == "paused"


@holds_up
@pytest.mark.one_host("it stops a process of the server's")
def test_operations_wait_their_turn_and_meet_the_state_that_they_find(client, box):
    need_criu(client.server)
    turns = [("pause", "paused"), ("wake", "running"), ("suspend", "suspended"), ("pause", NO), ("wake", "running")]
    turns += [("stop", "stopped"), ("pause", NO), ("wake", NO), ("start", "running")]
    with under_way(box, "pause", "pausing") as first:
        replies = [first, *(box.call("POST", f":{verb}") for verb, _ in turns)]
        waiting = [client.get(f"/v1/operations/{expect(reply, 202)['operation_id']}") for reply in replies]
        assert [operation["state"] for operation in waiting] == ["running"] + ["queued"] * len(turns)
    ended = [client.outcome(reply) for reply in replies]
    assert [one["terminal_error_code"] or one["result"]["state"] for one in ended[1:]] == [end for _, end in turns]
    times = [datetime.fromisoformat(one[name]) for one in ended for name in ("started_at", "completed_at")]
    assert times == sorted(times)


@holds_up
@pytest.mark.one_host("it stops a process of the server's")
def test_a_wake_joins_only_one_that_is_last_in_line(client, box):
    with under_way(box, "pause", "pausing"):
        replies = [box.call("POST", f":{verb}") for verb in ("wake", "wake", "pause", "wake")]
    ids = [expect(reply, 202)["operation_id"] for reply in replies]
    assert ids[0] == ids[1] and len(set(ids)) == 3
    assert [client.result(reply)["state"] for reply in replies] == ["running", "running", "paused", "running"]


@holds_up
@pytest.mark.one_host("it stops a process of the server's")
def test_what_waits_behind_a_delete(client, box):
    with under_way(box, "pause", "pausing"):
        delete, again = box.call("DELETE"), box.call("DELETE")
        late = [box.call("POST", f":{verb}") for verb in ("pause", "wake")]
    assert "already_completed" not in client.result(delete)["controller_response"]
    assert client.result(again)["controller_response"]["already_completed"]
    assert [client.outcome(reply)["terminal_error_code"] for reply in late] == ["conflict", "conflict"]


@holds_up
@pytest.mark.one_host("it stops a process of the server's")
def test_a_delete_waits_for_a_create(client):
    with being_created(client) as box:
        delete = box.call("DELETE")
    assert client.result(delete)["state"] == "deleted"
    assert box.call("GET").status == 404


def test_a_delete_waits_for_a_fork(client, box):
    fork, delete = box.call("POST", ":fork"), box.call("DELETE")
    assert client.result(delete)["state"] == "deleted"
    with Sandbox(client, client.result(fork)["results"][0]["sandbox_id"]) as child:
        assert sh(child, "echo hello") == "hello\n"


@holds_up
@pytest.mark.one_host("it stops a process of the server's")
def test_command_while_creating(client):
    with being_created(client) as box:
        reply = box.call("POST", "/commands", HELLO)
    with box:
        assert_says_hello(box, reply)


@pytest.mark.parametrize("wakes", [False, True], ids=["default", "wakes"])
@pytest.mark.parametrize("state", STATES)
def test_command_at_rest(client, state, wakes):
    with client.create(**({"auto_lifecycle": {"wake": {"on": ["command"]}}} if wakes else {})) as box:
        bring(box, state)
        reply = box.call("POST", "/commands", HELLO)
        if state == "running" or (wakes and state in ("paused", "suspended")):
            wait_for(lambda: box.state == "running", "it to wake without an attach")
            assert_says_hello(box, reply)
        else:
            assert_refused(reply, box, state)
            assert box.state == state


@holds_up
@pytest.mark.one_host("it stops a process of the server's")
@pytest.mark.parametrize(
    ("before", "verb", "state", "wake_on", "admitted"),
    [
        ("running", "pause", "pausing", [], False),
        ("running", "pause", "pausing", ["command"], True),
        ("running", "suspend", "suspending", [], False),
        ("running", "suspend", "suspending", ["command"], True),
        ("running", "checkpoint", "suspending", [], True),
        ("running", "stop", "stopping", ["access"], False),
        ("suspended", "restore", "restoring", [], True),
        ("stopped", "start", "starting", [], True),
    ],
)
def test_command_in_between(client, before, verb, state, wake_on, admitted):
    need_criu(client.server)
    with client.create(auto_lifecycle={"wake": {"on": wake_on}}) as box:
        bring(box, before)
        with under_way(box, verb, state):
            reply = box.call("POST", "/commands", HELLO)
        if admitted:
            assert_says_hello(box, reply)
        else:
            assert_refused(reply, box, state)


@pytest.mark.parametrize(("state", "verb"), [("paused", "resume"), ("suspended", "restore"), ("stopped", "start")])
def test_command_right_behind_the_verb_that_makes_it_sh(box, state, verb):
    bring(box, state)
    expect(box.call("POST", f":{verb}"), 202)
    assert sh(box, "echo hello") == "hello\n"


def start_command(box: Sandbox):
    return lambda: box.call("POST", "/commands", HELLO).status


def stat_file(box: Sandbox):
    return lambda: box.call("POST", "/files:stat", {"path": "/tmp"}).status


def status_of_attach(session: Session) -> int:
    with session.events() as events:
        return events.status


def reattach(box: Sandbox):
    session = command(box, "true")
    session.read()
    return lambda: status_of_attach(session)


def watch_files(box: Sandbox):
    session = Session(box, "/file-watch-sessions", {"path": "/tmp"})
    return lambda: status_of_attach(session)


def visit_port(box: Sandbox):
    sh(box, "python3 -m http.server 8000 &>/dev/null & until : </dev/tcp/127.0.0.1/8000; do sleep 0.02; done")
    session = Session(box, "/port-sessions", {"port": 8000, "protocol": "http"})
    return lambda: box.client.server.request("GET", session.url, None, session.authorization).status


USES = {start_command: 201, stat_file: 200, reattach: 200, watch_files: 200, visit_port: 200}


@pytest.mark.parametrize("state", ["paused", "suspended"])
@pytest.mark.parametrize(
    ("fields", "wakes_for"),
    [
        pytest.param({}, [], id="default"),
        pytest.param({"auto_lifecycle": {"wake": {"on": ["command"]}}}, [start_command], id="command"),
        pytest.param({"auto_lifecycle": {"wake": {"on": ["access"]}}}, USES, id="access"),
        pytest.param({"idle_timeout": "1h"}, USES, id="idle suspend"),
        pytest.param({"idle_timeout": "1h", "idle_action": "delete"}, [], id="idle delete"),
    ],
)
def test_wake_on_use(client, fields, wakes_for, state):
    with client.create(**fields) as box:
        for kind, use in [(kind, kind(box)) for kind in USES]:
            bring(box, state)
            status, after = (USES[kind], "running") if kind in wakes_for else (409, state)
            assert use() == status, kind.__name__
            wait_for(lambda after=after: box.state == after, f"it to be {after} after {kind.__name__}")
