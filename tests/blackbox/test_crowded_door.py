"""Clients that stall cannot shut others out. The server gets few descriptors, so that few connections fill it."""

from contextlib import ExitStack

import pytest

from tests import harness
from tests.blackbox.wire import CHUNKED, OCTETS, Box, Connection, chunk, collect, head, refusal, shell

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
        assert refusal(uploads[most][1]) == (503, "the server is overloaded: too many requests to sandboxes are open")
        assert Box(small).kill() == 204

        uploads[0][0].send(chunk(b"whole") + chunk(b""))
        assert uploads[0][0].reply().status == 200
        assert boxes[0].download("/tmp/0").body == b"whole"
