"""WebSockets to processes, terminals and file watches."""

import contextlib
import hashlib
import random
import threading

import pytest
from websockets.exceptions import InvalidStatus

from tests.harness import wait_for
from tests.native.client import Client
from tests.native.commands import Session, command, exit_of, output, problem, run, shell, until


@pytest.fixture(scope="module")
def box(server):
    with Client(server).create() as created:
        yield created


@pytest.mark.parametrize("carrier", ["header", "protocol", "frame"])
def test_input_with_each_carrier_of_the_token(box, carrier):
    session = command(box, "cat", stdin=True)
    protocols = [session.token] if carrier == "protocol" else None
    with session.attach(authorized=carrier == "header", subprotocols=protocols) as socket:
        if carrier == "frame":
            socket.send("attach", token=session.token)
        socket.type(b"\0\xffhello", seq=7)
        socket.send("close_stdin", seq=8)
        events = list(socket)
    assert [event.type for event in events[:2]] == ["attached", "process_started"]
    answers = [(event.type, event.data["seq"]) for event in events if event.type.endswith("accepted")]
    assert answers == [("input_accepted", 7), ("control_accepted", 8)]
    assert output(events) == b"\0\xffhello" and exit_of(events)["exit_code"] == 0
    assert events[-1].data["reason"] == "backend_closed" and socket.connection.close_code == 1000


def test_a_terminal_is_a_shell_that_can_be_resized_left_and_joined(box):
    session = Session(box, "/terminal-sessions", {"size": {"cols": 100, "rows": 30}})
    with session.attach() as socket:
        socket.type(b"stty size; KEPT=$TERM\n")
        until(socket, b"30 100")
        socket.send("resize", cols=50, rows=10)
        socket.type(b"stty size\n")
        until(socket, b"10 50")
        socket.send("close_stdin", seq=1)
        assert socket.next("error")["code"] == "input_not_supported"
        socket.send("close")
        assert list(socket)[-1].data == {"type": "closed", "reason": "client_closed"}
    with session.attach() as socket:
        socket.type(b"echo is-$KEPT; exit 5\n")
        events = list(socket)
    assert b"30 100" in output(events) and b"is-xterm-256color" in output(events) and exit_of(events)["exit_code"] == 5


def test_events_may_read_a_pty_but_not_start_it(box):
    session = shell(box, "test -t 0 && echo terminal", pty={"cols": 80, "rows": 24})
    assert session.refusal() == (400, "invalid_request", False)
    with session.attach() as socket:
        assert output(socket) == b"terminal\r\n"
    assert output(session.read()) == b"terminal\r\n"


def test_one_writer_at_a_time(box):
    session = command(box, "sleep", "100")
    with session.attach():
        with pytest.raises(InvalidStatus, match="409"), session.attach():
            pass
        with session.attach(authorized=False) as second:
            second.send("attach", token=session.token)
            assert [(e.data["code"], e.data["retryable"]) for e in second] == [("session_already_attached", True)]
    wait_for(lambda: session.get()["state"] == "reconnecting", "the writer to be gone")
    with session.attach() as socket:
        socket.next("process_started")
        session.revoke()
        assert [event.data for event in socket] == [{"type": "closed", "reason": "revoked"}]


def test_bad_frames_are_answered_and_end_nothing(box):
    with command(box, "sleep", "100").attach() as socket:
        for frame, code in [
            (b"bytes", "binary_client_frames_not_supported"),
            ("{", "attach_frame_invalid"),
            ('{"type": "other"}', "attach_frame_invalid"),
            ('{"type": "attach"}', "already_attached"),
            ('{"type": "input", "data_base64": ""}', "attach_frame_invalid"),
            ('{"type": "input", "seq": 1, "data_base64": "!"}', "attach_frame_invalid"),
            ('{"type": "input", "seq": 1, "data_base64": "eA=="}', "input_not_supported"),
            ('{"type": "signal", "seq": 1, "signal": 65}', "attach_frame_invalid"),
            ('{"type": "resize", "cols": 0, "rows": 1}', "invalid_resize"),
            ('{"type": "resize", "cols": 1, "rows": 1}', "resize_not_supported"),
        ]:
            socket.connection.send(frame)
            assert socket.next("error")["code"] == code, frame
        socket.send("heartbeat", seq=4)
        assert socket.next("control_accepted")["seq"] == 4
        socket.send("signal", seq=5, signal=2)
        assert socket.next("control_accepted")["seq"] == 5 and exit_of(socket)["exit_code"] == 130


@pytest.mark.parametrize(
    ("frame", "code"),
    [
        ("[", "attach_frame_invalid"),
        ('{"type": "heartbeat", "seq": 1}', "attach_required"),
        ('{"type": "attach", "token": "short"}', "invalid_token"),
        (f'{{"type": "attach", "token": "dpt_{"0" * 64}"}}', "unauthenticated"),
        (b"bytes", "binary_client_frames_not_supported"),
    ],
)
def test_a_socket_without_the_token_gets_nothing(box, frame, code):
    session = command(box, "true")
    with session.attach(authorized=False) as socket:
        socket.connection.send(frame)
        assert [event.data["code"] for event in socket] == [code] and socket.connection.close_code == 1008
    assert session.get()["state"] == "pending"


def test_sockets_that_owe_their_token_are_few_and_do_not_last(box):
    session = command(box, "true")
    with contextlib.ExitStack() as stack:
        *waiting, refused = (stack.enter_context(session.attach(authorized=False)) for _ in range(129))
        assert refused.next("error")["code"] == "too_many_unauthenticated_sockets"
        with session.attach() as socket:
            assert exit_of(socket)["exit_code"] == 0
        assert {socket.next("error")["code"] for socket in waiting} == {"attach_deadline_exceeded"}


@pytest.mark.one_host("HAProxy resets a client that is still sending")
def test_a_request_that_is_no_handshake_and_a_frame_that_is_too_large(box, server):
    session = command(box, "cat", stdin=True)
    assert problem(server.request("GET", session.url, headers=session.authorization))[0] == 400
    with session.attach() as socket:
        socket.type(bytes(800_000))
        assert not output(socket) and socket.connection.close_code == 1009


@pytest.mark.one_host("HAProxy ends a tunnel both ways once the server has finished")
def test_a_client_that_is_still_sending_hears_why_it_is_closed(box):
    with command(box, "cat", stdin=True).attach() as socket:
        socket.type(bytes(24 << 20))  # More than the sockets on its way hold.
        assert not output(socket) and socket.connection.close_code == 1009


def test_much_input_arrives_whole_at_the_pace_of_the_process(box):
    data = random.Random(1).randbytes(6 << 20)
    with shell(box, "sleep 0.3; sha256sum", stdin=True).attach() as socket:

        def send():
            for start in range(0, len(data), 100_000):
                socket.type(data[start : start + 100_000])
            socket.send("close_stdin", seq=2)

        threading.Thread(target=send, daemon=True).start()
        assert output(socket).split()[0].decode() == hashlib.sha256(data).hexdigest()


def test_a_signal_passes_input_that_is_not_read(box):
    with command(box, "sleep", "100", stdin=True).attach() as socket:
        socket.type(bytes(500_000))
        socket.send("signal", seq=2, signal=15)
        assert exit_of(socket)["exit_code"] == 143


def test_a_file_watch_on_a_socket(box):
    run(box, "mkdir", "/tmp/seen")
    with Session(box, "/file-watch-sessions", {"path": "/tmp/seen/"}).attach() as socket:
        socket.type(b"x")
        assert socket.next("error")["code"] == "input_not_supported"
        run(box, "touch", "/tmp/seen/a")
        assert socket.next("file_event") == {"type": "file_event", "seq": 1, "path": "/tmp/seen/a", "kind": "created"}
        socket.send("close")
        assert socket.next("closed")["reason"] == "client_closed"
