"""Calls that tell a failure, for which a fault may be to blame, from a wrong answer, for which none can."""

import http.client
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from uuid import UUID, uuid4

from tests.blackbox.wire import Connection, collect, frame, head, shell
from tests.chaos.weather import Weather
from tests.harness import Reply, Server, wait_for
from tests.native.client import TERMINAL, Client

T = TypeVar("T")


class CallError(Exception):
    """A refusal or a broken connection. A timeout is neither: nothing may hang."""


@contextmanager
def on_the_wire() -> Iterator[None]:
    try:
        yield
    except (ConnectionError, EOFError, http.client.HTTPException) as error:
        raise CallError(repr(error)) from None


def native_path(sandbox: str) -> str:
    return f"/v1/sandboxes/sbx_{UUID(sandbox)}"


def short_id(native: str) -> str:
    return UUID(native.removeprefix("sbx_")).hex


class Api:
    def __init__(self, server: Server, weather: Weather) -> None:
        self.server, self.weather = server, weather
        self.bearer = Client(server).authorization

    def request(self, method: str, path: str, body: Any, headers: dict[str, str], also: int = 0) -> Reply:
        with on_the_wire():
            reply = self.server.request(method, path, body, headers)
        if reply.status >= 300 and reply.status != also:
            raise CallError(f"{method} {path}: {reply.status} {reply.body.decode(errors='replace')}")
        return reply

    def e2b(self, method: str, path: str, body: Any = None, key: str = "", also: int = 0) -> Reply:
        headers = {"X-API-Key": self.server.key} | ({"Idempotency-Key": key} if key else {})
        return self.request(method, path, body, headers, also)

    def native(self, method: str, path: str, body: Any = None, key: str = "", also: int = 0) -> Reply:
        return self.request(method, path, body, self.bearer | {"Idempotency-Key": key or uuid4().hex}, also)

    def insist(self, call: Callable[[], T]) -> T:
        """For a call that can be repeated. It must succeed when no fault is in its way."""
        changes = self.weather.changes
        while True:
            try:
                return call()
            except CallError as error:
                assert not self.weather.calm_since(changes), f"with no fault: {error}"
                changes = self.weather.await_calm()

    def order(self, method: str, path: str, body: Any = None) -> dict[str, Any]:
        """A native operation's result. Its key makes the outcome certain, whatever becomes of the server."""
        key = uuid4().hex
        accepted = self.insist(lambda: self.native(method, path, body, key)).json

        def ended() -> Any:
            found = self.insist(lambda: self.native("GET", f"/v1/operations/{accepted['operation_id']}")).json
            return found["state"] in TERMINAL and found

        operation = wait_for(ended, f"{method} {path} to end", 240)
        if operation["state"] != "succeeded":
            raise CallError(f"{method} {path}: {operation['terminal_error']}")
        return dict(operation["result"])

    def run(self, sandbox: str, token: str, script: str) -> str:
        """What a script prints, through E2B's envd."""
        headers = {"E2b-Sandbox-Id": sandbox, "X-Access-Token": token, "Content-Type": "application/connect+json"}
        request = head("POST", "/process.Process/Start", headers, frame(shell(script, stdin=False)))
        with on_the_wire(), Connection(self.server, request) as connection:
            try:
                result = collect(connection.frames())
            except (AssertionError, IndexError) as error:  # No stream, or one that ends in an error.
                raise CallError(f"a command in {sandbox}: {error!r}") from None
        if result.end["status"] != "exit status 0":
            raise CallError(f"a command in {sandbox}: {result}")
        return result.stdout
