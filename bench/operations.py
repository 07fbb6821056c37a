"""What an operator's pages cost as a server fills, and what the audit log adds to a create."""

import http.client
import json
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing

from bench.creates import SETTINGS, settle, timed_create
from bench.report import Report
from tests.blackbox.state import query
from tests.blackbox.wire import Box
from tests.harness import ROOT, Server, wait_for

FACTOR = 10
RECORDS_EACH = 100  # For each sandbox.
ADMIN = "/admin/api/v1"
LISTS = {
    "E2B's list of all": "/sandboxes",
    "E2B's list, a page": "/v2/sandboxes",
    "the native list": "/v1/sandboxes",
    "events": "/events/sandboxes",
    "audit log": f"{ADMIN}/audit-events",
    "audit log, a rare kind": f"{ADMIN}/audit-events?kind=secret",
    "tenants with their usage": f"{ADMIN}/tenants",
    "keys": f"{ADMIN}/keys",
    "metrics": "/admin/metrics",
}
FILES = ["", *(path.name for path in (ROOT / "dashboard").iterdir() if path.suffix in (".js", ".css"))]


class Crowd:
    """A server with that many sandboxes, and audit records that real requests have left."""

    def __init__(self, stack: ExitStack, size: int) -> None:
        self.size = size
        self.server = stack.enter_context(Server(SETTINGS))
        for _ in range(size):
            Box(self.server, timeout=3600)
        self.connection: http.client.HTTPConnection = stack.enter_context(closing(self.server.connection()))
        for _ in range(size * (RECORDS_EACH - 1)):
            self.call("DELETE", f"{ADMIN}/keys/{uuid.uuid4()}", 404)
        count = "SELECT COUNT(*) FROM audit_records"
        wait_for(lambda: query(self.server, count) == [size * RECORDS_EACH], "the audit log to have every record")

    def call(self, method: str, path: str, status: int = 200) -> bytes:
        key = self.server.key
        self.connection.request(method, path, headers={"X-API-Key": key, "Authorization": f"Bearer {key}"})
        reply = self.connection.getresponse()
        body = reply.read()
        if reply.status != status:
            raise RuntimeError(f"{path} answered {reply.status}: {body!r}")
        return body

    def first_view(self) -> None:
        """The requests that a browser makes for it."""
        for path in (*(f"/dashboard/{name}" for name in FILES), f"{ADMIN}/whoami", f"{ADMIN}/tenants"):
            self.call("GET", path)
        page = json.loads(self.call("GET", "/v1/sandboxes?limit=50"))["data"]
        self.call("GET", f"/sandboxes/metrics?sandbox_ids={','.join(uuid.UUID(box['id'][4:]).hex for box in page)}")


def lister(path: str) -> Callable[[Crowd], object]:
    return lambda crowd: crowd.call("GET", path)


def measure_pages(report: Report, rounds: int, size: int) -> None:
    pages = {name: lister(path) for name, path in LISTS.items()} | {"dashboard": Crowd.first_view}
    with ExitStack() as stack:
        small, large = Crowd(stack, size // FACTOR), Crowd(stack, size)
        if len(json.loads(large.call("GET", "/sandboxes"))) != size:
            raise RuntimeError("the list is not whole")
        for name, load in pages.items():
            for counted in report.rounds(rounds):
                for crowd in small, large:
                    with counted.time(f"{name}, {crowd.size}"):
                        load(crowd)
            report.require_ratio(f"{name}, {large.size}", f"{name}, {small.size}", FACTOR)


def measure_auditing(report: Report, rounds: int) -> None:
    """From a pool, where it would show most."""
    on, off = "create, audited", "create, not audited"
    with (
        Server(SETTINGS, warm=True) as audited,
        Server(f"{SETTINGS}\naudit: {{retention_days: 0}}", warm=True) as plain,
    ):
        for counted in report.rounds(rounds):
            for name, server in (on, audited), (off, plain):
                timed_create(server, counted, name)
                settle(server)
    report.require_ratio(on, off, 1.1)


def measure(report: Report, rounds: int, quick: bool) -> None:
    measure_auditing(report, rounds)
    measure_pages(report, rounds, 20 if quick else 1000)
