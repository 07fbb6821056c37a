"""Commands, their events, and the process list."""

import re
import uuid
from concurrent.futures import ThreadPoolExecutor

import e2b
import pytest

from tests.harness import wait_for
from tests.native.client import Client, Events, expect, refusal
from tests.native.commands import Session, command, exit_of, output, problem, run, shell, start, until


@pytest.fixture(scope="module")
def box(server):
    with Client(server).create(env={"INHERITED": "yes", "BOTH": "sandbox"}) as created:
        yield created


def one_call(box, body, key=None) -> Events:
    headers = box.client.authorization | {"Idempotency-Key": key or uuid.uuid4().hex}
    return Events(box.client.server, box.path + "/commands", headers, "POST", body)


def is_alive(box, pattern: str) -> bool:
    return run(box, "sh", "-c", f"cat /proc/[0-9]*/cmdline | tr '\\0' ' ' | grep -q '{pattern}'")[0] == 0


def test_a_command_runs_at_its_first_attach_and_its_frames_come_in_order(box):
    session = shell(box, "echo out; sleep 0.05; echo err >&2; exit 3")
    created = session.created
    assert re.fullmatch(r"proc_[0-9a-f-]{36}", session.id) and re.fullmatch(r"dpt_[0-9a-f]{64}", session.token)
    assert (created["process_id"], created["sandbox_id"], created["state"]) == (session.id, box.id, "pending")
    assert created["attach"]["events_url"] == f"/v1/sessions/{session.id}/events"
    assert box.call("GET", f"/processes/{session.id}").status == 404

    events = session.read()
    assert [(event.type, event.id) for event in events] == [
        ("attached", None),
        ("process_started", None),
        ("stdout", 1),
        ("stderr", 2),
        ("process_exited", None),
        ("closed", None),
    ]
    assert all(event.data["type"] == event.type for event in events)
    assert (output(events), output(events, "stderr"), events[3].data["seq"]) == (b"out\n", b"err\n", 2)
    assert exit_of(events) == {
        "type": "process_exited",
        "process_id": session.id,
        "exit_code": 3,
        "status": "exited",
        "output_truncated": False,
    }
    assert events[-1].data["reason"] == "backend_closed"
    assert session.read() == events

    process = box.get(f"/processes/{session.id}")
    assert process.pop("ended_at") and process.pop("pid") == events[1].data["pid"]
    assert process == {
        "process_id": session.id,
        "command": ["sh", "-c", "echo out; sleep 0.05; echo err >&2; exit 3"],
        "cwd": "/home/user",
        "user": "user",
        "tag": None,
        "state": "exited",
        "exit_code": 3,
        "exit_status": "exited",
    }


def test_user_directory_and_variables(box):
    script = "id -un; pwd; echo $INHERITED $BOTH"
    assert run(box, "sh", "-c", script) == (0, b"user\n/home/user\nyes sandbox\n", b"")
    assert run(box, "sh", "-c", script, user="root", cwd="/tmp", env={"BOTH": "own"})[1] == b"root\n/tmp\nyes own\n"
    assert run(box, "echo", "$HOME", "*", "")[1] == b"$HOME * \n"


def test_events_carry_no_input(box):
    assert run(box, "cat", stdin=True) == (0, b"", b"")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"command": ["no-such-program"]}, (404, "not_found", False)),
        ({"command": ["true"], "cwd": "/no/such"}, (404, "not_found", False)),
        ({"command": ["/etc/passwd"]}, (400, "invalid_request", False)),
        ({"command": ["true"], "user": "nobody-at-all"}, (400, "invalid_request", False)),
    ],
)
def test_a_command_that_cannot_start_is_an_error_and_stays_one(box, fields, expected):
    session = Session(box, "/commands", fields)
    assert session.refusal() == session.refusal() == expected
    assert session.get()["state"] == "failed"


def test_a_timeout_ends_the_whole_group(box):
    ending = exit_of(shell(box, "sleep 4321 & sleep 4321", timeout="0.2s").read())
    assert (ending["exit_code"], ending["status"]) == (124, "timed_out")
    wait_for(lambda: not is_alive(box, "sleep 432[1]"), "the children to end")


def test_a_child_left_behind_runs_on_and_does_not_hold_the_stream(box):
    assert run(box, "sh", "-c", "sleep 5432 & echo left") == (0, b"left\n", b"")
    assert is_alive(box, "sleep 543[2]")


@pytest.mark.parametrize(("verb", "number"), [("kill", 9), ("signal", 1), ("signal", 15), ("signal", 64)])
def test_signals(box, verb, number):
    session = start(box, "exec sleep 100")
    assert expect(box.call("POST", f"/processes/{session.id}:{verb}", {"signal": number}), 200) == {"ok": True}
    ending = exit_of(session.read())
    assert (ending["exit_code"], ending["status"]) == (128 + number, "signaled")
    assert box.get(f"/processes/{session.id}")["signal"] == number


def test_bad_signals_and_unknown_processes(box):
    for number in (0, 65):
        assert box.call("POST", "/processes/any:signal", {"signal": number}).status == 400
    assert box.call("POST", "/processes/any:kill").status == 404
    assert box.call("GET", "/processes/" + "x" * 128).status == 404
    assert box.call("GET", "/processes/" + "x" * 129).status == 400


def test_both_apis_see_each_others_processes(client, server):
    with client.create() as box:
        own = [start(box, "exec sleep 100", env={"HIDDEN": "value"}).id for _ in range(3)]
        sandbox = e2b.Sandbox.connect(box.e2b_id)
        theirs = sandbox.commands.run("sleep 200", background=True)
        listed = sandbox.commands.list()
        assert len(listed) == 4 and not any(process.envs for process in listed)

        first = box.get("/processes?limit=3")
        second = box.get(f"/processes?limit=3&cursor={first['next_cursor']}")
        processes = first["data"] + second["data"]
        assert second["next_cursor"] is None and "value" not in str(processes)
        assert [process["process_id"] for process in processes] == sorted([*own, f"pid_{theirs.pid}"])

        expect(box.call("POST", f"/processes/pid_{theirs.pid}:kill"), 200)
        assert sandbox.commands.kill(box.get(f"/processes/{own[0]}")["pid"])
        wait_for(lambda: len(box.get("/processes")["data"]) == 2, "two processes to end")


def test_a_list_of_long_commands_comes_in_short_pages(client):
    with client.create() as box:
        sessions = [command(box, "sh", "-c", "sleep 100; :", *["x" * 49] * 4000) for _ in range(3)]
        for session in sessions:
            with session.events() as events:
                assert next(events).type == "attached"
        first = box.get("/processes")
        second = box.get(f"/processes?cursor={first['next_cursor']}")
        assert (len(first["data"]), second["next_cursor"]) == (2, None)
        assert [each["process_id"] for each in first["data"] + second["data"]] == sorted(each.id for each in sessions)


def test_one_call_gives_the_command_and_then_its_events(box):
    with one_call(box, {"command": ["echo", "hi"]}) as stream:
        events = list(stream)
    assert stream.status == 201 and output(events) == b"hi\n"
    assert [(event.type, event.id) for event in events[:2]] == [("command", None), ("attached", None)]
    assert events[0].data["command"]["process_id"] == exit_of(events)["process_id"]

    with one_call(box, {"command": ["sh"], "pty": {"cols": 1, "rows": 1}}) as stream:
        assert refusal(stream.refused()) == (400, "invalid_request", {"field": "pty"})
    with one_call(box, {"command": ["no-such-program"]}) as stream:
        assert refusal(stream.refused()) == (404, "not_found", {"resource": "path"})


def test_racing_retries_run_a_command_once(box):
    key, body = uuid.uuid4().hex, {"command": ["sh", "-c", "echo ran >> /tmp/once; cat /tmp/once"]}

    def attempt(_):
        with one_call(box, body, key) as stream:
            events = list(stream)
        return exit_of(events)["process_id"], output(events)

    with ThreadPoolExecutor(8) as pool:
        ((_, text),) = set(pool.map(attempt, range(16)))
    assert text == run(box, "cat", "/tmp/once")[1] == b"ran\n"


def test_a_replay_replaces_the_token(box):
    key = uuid.uuid4().hex
    first, second = command(box, "true", key=key), command(box, "true", key=key)
    assert first.id == second.id and first.refusal() == (401, "unauthorized", False)
    assert exit_of(second.read())["exit_code"] == 0
    assert refusal(box.call("POST", "/commands", {"command": ["false"]}, key=key))[:2] == (409, "idempotency_conflict")
    second.revoke()
    ended = (409, "conflict", {"reason": "session_ended"})
    assert refusal(box.call("POST", "/commands", {"command": ["true"]}, key=key)) == ended


@pytest.mark.one_host("it opens the server's database")
def test_a_token_opens_its_own_session_and_nothing_else(box, server):
    session, other = command(box, "true"), command(box, "true")
    path = f"/v1/sessions/{session.id}/events"

    def refused(path, headers):
        return problem(server.request("GET", path, headers=headers))[0]

    assert refused(path, {}) == refused(path, other.authorization) == 401
    assert refused(path, box.client.authorization) == 400
    for name in ("token", "access_token", "data_plane_token"):
        assert refused(f"{path}?{name}=x", session.authorization) == 400
    assert refused("/v1/sessions/proc_1/events", session.authorization) == 400
    assert refused(f"/v1/sessions/proc_{uuid.uuid4()}/events", session.authorization) == 404
    assert refused(f"/v1/sessions/{session.id}/proxy", session.authorization) == 400
    assert refused(f"/v1/sessions/{session.id.replace('proc', 'port')}/proxy", session.authorization) == 404
    assert server.request("GET", box.path, headers=session.authorization).status == 401
    for cursor in ("-1", "x", 2**63):
        assert session.refusal(cursor)[0] == 400
    assert session.get()["state"] == "pending"
    assert not any(session.token.encode() in file.read_bytes() for file in server.data_dir.glob("*.db*"))


def variables(count: int, size: int) -> dict[str, str]:
    """That many, with names of 4 bytes, and that many bytes in all."""
    each, extra = divmod(size - 4 * count, count)
    return {f"V{i:03}": "x" * (each + (i < extra)) for i in range(count)}


LIMITS = {
    "arguments": (4096, lambda n: {"command": ["true"] + ["a"] * (n - 1)}),
    "argument bytes": (262144, lambda n: {"command": ["true", *["a" * 99999] * 2, "a" * (n - 200006)]}),
    "variables": (256, lambda n: {"env": variables(n, 8 * n)}),
    "name": (128, lambda n: {"env": {"N" * n: ""}}),
    "value": (8192, lambda n: {"env": {"N": "é" * (n // 2) + "x" * (n % 2)}}),
    "variable bytes": (65536, lambda n: {"env": variables(16, n)}),
}


@pytest.mark.parametrize("name", LIMITS)
def test_each_limit_is_exact(box, name):
    limit, fields = LIMITS[name]
    assert exit_of(Session(box, "/commands", {"command": ["true"]} | fields(limit)).read())["exit_code"] == 0
    beyond = fields(limit + 1)
    reply = box.call("POST", "/commands", {"command": ["true"]} | beyond)
    assert refusal(reply) == (400, "invalid_request", {"field": next(iter(beyond))})


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"command": []}, 400),
        ({"command": [""]}, 400),
        ({"command": ["a\0b"]}, 400),
        ({"command": "true"}, 422),
        ({"command": None}, 422),
        ({"env": {"1A": ""}}, 400),
        ({"env": {"A": "a\0b"}}, 400),
        ({"timeout": "0s"}, 400),
        ({"timeout": "5"}, 400),
        ({"timeout": "1000000000s"}, 400),
        ({"pty": {"cols": 0, "rows": 1}}, 400),
        ({"pty": {"cols": 1, "rows": 65536}}, 400),
    ],
)
def test_bad_commands(box, fields, status):
    assert refusal(box.call("POST", "/commands", {"command": ["true"]} | fields))[:2] == (status, "invalid_request")


def test_a_reader_that_is_late_holds_the_process_back_and_loses_nothing(box):
    session = command(box, "seq", "4000000")
    with session.events() as stream:
        events = until(stream, b"1\n")
        assert "state" not in box.get(f"/processes/{session.id}")
        events += stream
    assert output(events) == b"".join(b"%d\n" % n for n in range(1, 4000001))
    assert not exit_of(events)["output_truncated"]

    late = session.read()
    assert (late[2].type, late[2].data["reason"]) == ("resync_required", "cursor_out_of_window")
    assert late[3].id == late[2].id + 1 and exit_of(late)["output_truncated"]
    assert len(output(late)) > 7 << 20 and output(events).endswith(output(late))


def test_the_locale_is_utf8_unless_it_is_set(box):
    assert run(box, "locale", "charmap")[1] == b"UTF-8\n"
    assert run(box, "printenv", "LANG", env={"LANG": "C"})[1] == b"C\n"
