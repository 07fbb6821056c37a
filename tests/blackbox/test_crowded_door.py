"""Clients that stall cannot shut others out. The server gets few descriptors, so that few connections fill it."""

from contextlib import ExitStack

import pytest

from tests import harness
from tests.blackbox.wire import CHUNKED, OCTETS, Box, Connection, chunk, collect, head, refusal, settles, shell
from tests.harness import wait_for

CONNECTIONS = 128  # A quarter of the descriptors. A sandbox may have a quarter of those.


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    program = tmp_path_factory.mktemp("door") / "alcove"
    program.write_text(f'#!/bin/sh\nexec prlimit --nofile={CONNECTIONS * 4} {harness.ALCOVE} "$@"\n')
    program.chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(harness, "ALCOVE", program)
        with harness.Server() as server:
            patch.undo()
            yield server


@pytest.mark.parametrize(
    "stall",
    [
        pytest.param(b"", id="silent"),
        pytest.param(b"GET /health HTTP/1.1\r\nX-Slow: ", id="half-a-head"),
        pytest.param(head("GET", "/health"), id="idle"),
        pytest.param(head("POST", "/auth/v1/sessions", {"Content-Length": 100}), id="half-a-body"),
        pytest.param(head("GET", "/openapi.json") * 8, id="never-reads"),
        pytest.param(head("POST", "/sandboxes", {"Content-Length": 100}), id="refused-and-stays"),
    ],
)
def test_a_connection_that_waits_for_its_client_gives_way(small, stall):
    with Box(small) as box, ExitStack() as stack:
        command = stack.enter_context(box.stream("Start", shell("until [ -e /tmp/go ]; do sleep 0.05; done; echo end")))
        frames = command.frames()
        first = next(frames)
        for _ in range(CONNECTIONS + 20):
            stack.enter_context(Connection(small, stall))
        assert box.exists()
        assert box.upload("/tmp/go", b"").status == 200
        assert collect([first, *frames]).stdout == "end\n"


def test_requests_to_sandboxes_leave_room_for_the_api(small):
    def stalled_upload(box, number):
        headers = {**box.headers, **OCTETS, **CHUNKED, "Expect": "100-continue"}
        connection = stack.enter_context(Connection(small, head("POST", f"/files?path=/tmp/{number}", headers)))
        return connection, connection.reply()

    with ExitStack() as stack:
        boxes = [stack.enter_context(Box(small)) for _ in range(4)]
        most = CONNECTIONS // 4 * 3
        uploads = [stalled_upload(boxes[number % 4], number) for number in range(most + 1)]
        assert [reply.status for _, reply in uploads[:most]] == [100] * most
        assert refusal(uploads[most][1]) == (503, "the server is overloaded: too many streams are open")
        for path in ("/volumecontent/a/file", "/build-files/a", "/v1/sessions/a/events", "/v1/operations/a/events"):
            assert small.request("GET", path).status == 503
        assert Box(small).kill() == 204

        uploads[0][0].send(chunk(b"whole") + chunk(b""))
        assert uploads[0][0].reply().status == 200
        assert boxes[0].download("/tmp/0").body == b"whole"


def test_visitors_to_ports_leave_room_for_commands(small):
    accept = "import socket; s = socket.create_server(('', 8000), backlog=999); open('/tmp/up', 'w'); input()"
    with ExitStack() as stack:
        boxes = [stack.enter_context(Box(small)) for _ in range(3)]
        for box in boxes:
            box.start(f'python3 -c "{accept}"')
            wait_for(lambda box=box: box.download("/tmp/up").status == 200, "the port to open")

        def visit(box):
            return stack.enter_context(Connection(small, head("GET", "/", {**box.routing, "E2b-Sandbox-Port": 8000})))

        for number in range(CONNECTIONS // 2):
            visit(boxes[number % 3])
        settles(lambda: sum(int(box.output("ss -Htn sport = 8000 | wc -l")) for box in boxes), CONNECTIONS // 2)
        assert refusal(visit(boxes[2]).reply())[0] == 503
        assert boxes[2].output("echo fine") == "fine"
