"""Streams that are cut and continued, and commands that must not run again."""

import itertools
import json
import signal

import pytest

from tests.harness import wait_for
from tests.native.commands import command, exit_of, output, run, shell, start, until

LINES = 3_000_000  # 22 MB: far more than is retained.


@pytest.fixture(scope="module")
def counted():
    return b"".join(b"%d\n" % n for n in range(1, LINES + 1))


def last_id(events) -> int:
    return max(event.id for event in events if event.id is not None)


def finish(session, events, counted):
    events = events + session.read(last_id(events))
    ids = [event.id for event in events if event.id is not None]
    assert ids == list(range(1, len(ids) + 1)) and not any(event.type == "resync_required" for event in events)
    assert len(output(events)) == len(counted) and output(events) == counted
    assert (exit_of(events)["exit_code"], exit_of(events)["output_truncated"]) == (0, False)


def unconfirm(session, script: str) -> None:
    """As if the server had died after it sent the command, and before it heard of its start."""
    wait_for(lambda: session.get()["state"] in ("closed", "reconnecting"), "the start to be stored")
    session.forge(state="pending", command=json.dumps({"argv": ["sh", "-c", script]}))


def test_every_cursor(box):
    session = shell(box, "for i in 1 2 3; do echo $i; sleep 0.05; done")
    pieces = [event for event in session.read() if event.id]
    for after in range(len(pieces) + 1):
        assert [event for event in session.read(after) if event.id is not None] == pieces[after:]
    for after in (len(pieces) + 1, 2**63 - 1):
        events = session.read(after)
        assert events[2].data == {"type": "resync_required", "reason": "cursor_out_of_window"}
        assert events[3:-2] == pieces and not exit_of(events)["output_truncated"]


@pytest.mark.heavy
def test_a_client_that_drops_what_was_in_flight(box, counted):
    session, events = command(box, "seq", str(LINES)), []
    for _ in range(5):
        with session.events(last_id(events) if events else None) as stream:
            events += itertools.islice(stream, 40)
    finish(session, events, counted)


@pytest.mark.heavy
@pytest.mark.parametrize("verb", ["pause", "suspend"])
def test_across_a_rest(box, counted, verb):
    session = command(box, "seq", str(LINES))
    with session.events() as stream:
        events = until(stream, b"1\n")
        box.do(verb)
        *more, last = stream
    assert (last.type, last.data["code"], last.data["retryable"]) == ("error", "backend_stream_error", True)
    assert session.refusal(1) == (409, "conflict", False)
    box.do("wake")
    finish(session, events + more, counted)


@pytest.mark.heavy
def test_a_checkpoint_and_a_fork_are_only_a_delay(box, client, counted):
    session = command(box, "seq", str(LINES))
    with session.events() as stream:
        events = until(stream, b"1\n")
        box.do("checkpoint")
        (child,) = box.do("fork")["results"]
        client.result(client.call("DELETE", f"/v1/sandboxes/{child['sandbox_id']}"))
        events += stream
    assert output(events) == counted and exit_of(events)["exit_code"] == 0


@pytest.mark.heavy
def test_across_restarts_of_the_server(own_client, counted):
    server = own_client.server
    with own_client.create() as box:
        waiting = shell(box, "echo ran >> /tmp/log; cat /tmp/log", key="kept")
        session = command(box, "seq", str(LINES))
        with session.events() as stream:
            events = until(stream, b"1\n")
            server.stop(signal.SIGKILL)
        server.start()

        quiet = start(box, "exec sleep 100")
        with session.events(last_id(events)) as stream, quiet.events() as idle, quiet.attach() as socket:
            events += itertools.islice(stream, 40)
            server.stop()
            assert list(idle)[-1].data["retryable"]
            assert list(socket) and socket.connection.close_code == 1012
        server.start()
        finish(session, events, counted)

        assert output(waiting.read()) == b"ran\n"
        again = shell(box, "echo ran >> /tmp/log; cat /tmp/log", key="kept")
        assert again.id == waiting.id and output(again.read()) == b"ran\n"


@pytest.mark.one_host("it opens the server's database")
def test_a_cold_boot_does_not_run_a_command_again(box):
    session = shell(box, "echo ran >> ~/log; echo up; exec sleep 100")
    with session.events() as stream:
        until(stream, b"up")
        box.do("stop")
        (last,) = stream
    assert (last.type, last.data["retryable"]) == ("error", False)
    box.do("start")
    unconfirm(session, "echo again >> ~/log")
    assert session.refusal() == (404, "not_found", False)
    assert run(box, "cat", "log")[1] == b"ran\n"


@pytest.mark.one_host("it opens the server's database")
def test_a_rollback_to_before_its_start_does_not_run_it_again(box):
    session = shell(box, "echo ran >> ~/log")
    name = box.do("checkpoint")["controller_response"]["snapshot_name"]
    assert exit_of(session.read())["exit_code"] == 0
    box.do("rollback", {"snapshot_name": name, "auto_restart": True})
    unconfirm(session, "echo ran >> ~/log")
    assert session.refusal() == (404, "not_found", False)
    assert run(box, "test", "-e", "log")[0] == 1


@pytest.mark.heavy
@pytest.mark.one_host("it opens the server's database")
def test_a_process_that_was_forgotten_does_not_run_again(box):
    session = shell(box, "echo ran >> ~/log")
    session.read()
    unconfirm(session, "echo again >> ~/log")
    assert exit_of(session.read())["exit_code"] == 0
    for _ in range(5):
        assert run(box, "head", "-c", "8000000", "/dev/zero")[0] == 0
    assert session.refusal() == (404, "not_found", False)
    unconfirm(session, "echo again >> ~/log")
    assert session.refusal() == (404, "not_found", False)
    assert box.call("GET", f"/processes/{session.id}").status == 404
    assert run(box, "cat", "log")[1] == b"ran\n"


def test_a_cursor_from_before_a_rollback_starts_over(box):
    session = start(box, "mkfifo ~/say; while :; do cat ~/say; done")

    def say(word: bytes, after=None):
        with session.events(after) as stream:
            run(box, "sh", "-c", f"echo {word.decode()} >~/say")
            return until(stream, word)

    wait_for(lambda: run(box, "test", "-p", "say")[0] == 0, "the pipe")
    kept = last_id(say(b"kept"))
    name = box.do("checkpoint")["controller_response"]["snapshot_name"]
    undone = last_id(say(b"undone", kept))
    box.do("rollback", {"snapshot_name": name, "auto_restart": True})
    events = say(b"instead", undone)
    assert "resync_required" in [event.type for event in events] and output(events) == b"kept\ninstead\n"
    assert output(say(b"next", last_id(events))) == b"next\n"
