"""The native API beside E2B's, with one bare HTTP client for both; and what idle event streams cost the server."""

import argparse
import base64
import http.client
import json
import resource
import struct
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from bench.basics import WARM_UP_ROUNDS
from bench.report import MIB, Report, expect
from tests.harness import Reply, Server, resident_bytes

ARGV = ["/bin/echo", "ready"]
OUTPUT = base64.b64encode(b"ready\n")
EVENTS = {"Accept": "text/event-stream"}
STREAMS, STREAMS_PER_SANDBOX = 1000, 100

Stream = http.client.HTTPResponse


@contextmanager
def stream(server: Server, path: str, headers: dict[str, str], body: bytes | None = None) -> Iterator[Stream]:
    with closing(server.connection()) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        reply = connection.getresponse()
        if reply.status not in (200, 201):
            expect(Reply(reply.status, reply.headers, reply.read()), 200)
        yield reply


def await_output(reply: Stream) -> None:
    """Both APIs send it in base64, so the client does the same work for each."""
    received = b""
    while OUTPUT not in received:
        if not (more := reply.read1()):
            raise RuntimeError(f"the stream ended without the output: {received!r}")
        received += more


class E2bBox:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.created = expect(server.api("POST", "/v2/sandboxes", {"templateID": "base"}), 201).json

    def start(self, stack: ExitStack) -> Stream:
        message = json.dumps({"process": {"cmd": ARGV[0], "args": ARGV[1:]}, "stdin": False}).encode()
        headers = {
            "E2b-Sandbox-Id": self.created["sandboxID"],
            "X-Access-Token": self.created["envdAccessToken"],
            "Content-Type": "application/connect+json",
        }
        frame = struct.pack(">BI", 0, len(message)) + message
        return stack.enter_context(stream(self.server, "/process.Process/Start", headers, frame))

    def delete(self) -> None:
        expect(self.server.api("DELETE", f"/sandboxes/{self.created['sandboxID']}"), 204)


class NativeBox:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.path = f"/v1/sandboxes/{self.operate('POST', '/v1/sandboxes', {'template': 'base'})}"

    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.server.key}", "Idempotency-Key": uuid.uuid4().hex}

    def operate(self, method: str, path: str, body: Any = None) -> Any:
        """Returns the sandbox's id once the operation has succeeded."""
        accepted = expect(self.server.request(method, path, body, self.headers()), 202).json
        operation = accepted.get("operation")
        if not operation:
            path = f"/v1/operations/{accepted['operation_id']}"
            with stream(self.server, f"{path}/events", self.headers() | EVENTS) as events:
                events.read()
            operation = expect(self.server.request("GET", path, None, self.headers()), 200).json
        if operation["state"] != "succeeded":
            raise RuntimeError(f"an operation failed: {operation}")
        return accepted["sandbox_id"]

    def start(self, stack: ExitStack, argv: list[str] = ARGV) -> Stream:
        headers = self.headers() | EVENTS | {"Content-Type": "application/json"}
        body = json.dumps({"command": argv}).encode()
        return stack.enter_context(stream(self.server, f"{self.path}/commands", headers, body))

    def create_and_attach(self, stack: ExitStack) -> Stream:
        reply = self.server.request("POST", f"{self.path}/commands", {"command": ARGV}, self.headers())
        attach = expect(reply, 201).json["attach"]
        headers = {"Authorization": f"Bearer {attach['token']}"} | EVENTS
        return stack.enter_context(stream(self.server, attach["events_url"], headers))

    def delete(self) -> None:
        self.operate("DELETE", self.path)


def measure_command(report: Report, name: str, start: Callable[[ExitStack], Stream]) -> None:
    with ExitStack() as stack:
        with report.time(name):
            await_output(reply := start(stack))
        reply.read()


def measure_round(server: Server, report: Report, name: str, create: type[E2bBox | NativeBox]) -> None:
    with report.time(f"create, {name}"):
        box = create(server)
    measure_command(report, f"first byte, {name}", box.start)
    if isinstance(box, NativeBox):
        measure_command(report, "first byte, native in two calls", box.create_and_attach)
    else:
        measure_command(report, "first byte again, E2B", box.start)
    box.delete()


def measure_idle_streams(server: Server, report: Report) -> None:
    """Each follows a process of its own, which has said one line and sleeps."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    boxes = [NativeBox(server) for _ in range(STREAMS // STREAMS_PER_SANDBOX)]
    before = resident_bytes(server.process.pid)
    with ExitStack() as stack:
        for box in boxes * STREAMS_PER_SANDBOX:
            await_output(box.start(stack, ["/bin/sh", "-c", "echo ready; exec sleep 3600"]))
        growth = resident_bytes(server.process.pid) - before
    report.require(f"MiB that {STREAMS:,} idle event streams add to the server", growth / MIB, 32)


def measure(report: Report, rounds: int) -> None:
    sides: list[tuple[str, type[E2bBox | NativeBox]]] = [("E2B", E2bBox), ("native", NativeBox)]
    with Server() as server:
        for number in range(WARM_UP_ROUNDS + rounds):
            for name, create in sides:
                measure_round(server, report if number >= WARM_UP_ROUNDS else Report(), name, create)
    report.require_ratio("create, native", "create, E2B", 1.2)
    report.require_ratio("first byte, native", "first byte, E2B", 1.2)
    with Server() as server:  # A new one, which has no freed memory to use again.
        measure_idle_streams(server, report)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.native", description=__doc__)
    parser.add_argument("--rounds", type=int, default=100, help="sandboxes for each API (default: %(default)s)")
    alone = Report("create, E2B", "create")
    measure(alone, max(parser.parse_args().rounds, 1))
    sys.exit(0 if alone.show() else 1)
