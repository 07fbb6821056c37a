"""Commands and sessions, as the tests of the native API use them."""

import base64
import contextlib
import json
import sqlite3
from collections.abc import Iterable

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.harness import PATIENCE, Reply
from tests.native.client import Event, Events, Sandbox, expect


def output(events: Iterable[Event], stream: str = "stdout") -> bytes:
    return b"".join(base64.b64decode(e.data["data_base64"], validate=True) for e in events if e.type == stream)


def exit_of(events: Iterable[Event]) -> dict:
    (ending,) = (event.data for event in events if event.type == "process_exited")
    return ending


def until(events: Iterable[Event], text: bytes) -> list[Event]:
    """The events up to the one that completes this text on stdout."""
    seen = []
    for event in events:
        seen.append(event)
        if text in output(seen):
            return seen
    raise AssertionError(f"no {text!r} in {seen}")


def problem(reply: Reply) -> tuple[int, str, bool]:
    """The status, code and retryability of an error of the data plane."""
    (error,) = reply.json.values()
    assert error["message"] and error.keys() - {"details"} == {"code", "message", "retryable"}, error
    return reply.status, error["code"], error["retryable"]


class Session:
    """What a create of any kind has answered."""

    def __init__(self, box: Sandbox, route: str, body: dict, key: str | None = None) -> None:
        self.box, self.server = box, box.client.server
        self.created = expect(box.call("POST", route, body, key=key), 201)
        self.id = self.created.get("session_id") or self.created["id"]
        self.token = self.created["attach"]["token"]
        self.url = self.created["attach"]["url"]
        self.authorization = {"Authorization": f"Bearer {self.token}"}

    def events(self, after: int | str | None = None) -> Events:
        resume = {} if after is None else {"Last-Event-ID": str(after)}
        return Events(self.server, f"/v1/sessions/{self.id}/events", self.authorization | resume)

    def read(self, after: int | None = None) -> list[Event]:
        with self.events(after) as events:
            return list(events)

    def refusal(self, after: int | str | None = None) -> tuple[int, str, bool]:
        with self.events(after) as events:
            assert events.status != 200
            return problem(events.refused())

    def connect(self, suffix: str = "", authorized: bool = True, **options):
        options.setdefault("additional_headers", self.authorization if authorized else {})
        url = "ws" + self.server.url.removeprefix("http") + self.url + suffix
        return connect(url, proxy=None, max_size=None, open_timeout=60 * PATIENCE, **options)

    def attach(self, **options) -> "Socket":
        return Socket(self.connect(**options))

    def get(self) -> dict:
        return self.box.get(f"/sessions/{self.id}")

    def revoke(self) -> dict:
        return expect(self.box.call("DELETE", f"/sessions/{self.id}"), 200)

    def forge(self, **columns: str | int) -> None:
        """Changes its row, to stand for what takes hours or a crash at one exact moment."""
        changes = ", ".join(f"{name} = ?" for name in columns)
        with contextlib.closing(sqlite3.connect(self.server.data_dir / "alcove.db", 30)) as database, database:
            row = self.id.partition("_")[2].replace("-", "")
            assert database.execute(f"UPDATE sessions SET {changes} WHERE id = ?", [*columns.values(), row]).rowcount


class Socket:
    """An attached WebSocket, which yields its frames as events until it is closed."""

    def __init__(self, opening) -> None:
        self.opening = opening

    def __enter__(self):
        self.connection = self.opening.__enter__()
        return self

    def __exit__(self, *failure) -> None:
        self.opening.__exit__(*failure)

    def __iter__(self):
        try:
            while True:
                frame = json.loads(self.connection.recv(60 * PATIENCE))
                yield Event(frame["type"], None, frame)
        except ConnectionClosed:
            return

    def send(self, type: str, **fields) -> None:
        self.connection.send(json.dumps({"type": type, **fields}))

    def type(self, data: bytes, seq: int = 1) -> None:
        self.send("input", seq=seq, data_base64=base64.b64encode(data).decode())

    def next(self, type: str) -> dict:
        """Skips to a frame of that type."""
        return next(event.data for event in self if event.type == type)


def command(box: Sandbox, *argv: str, key: str | None = None, **fields) -> Session:
    return Session(box, "/commands", {"command": argv, **fields}, key)


def shell(box: Sandbox, script: str, **fields) -> Session:
    return command(box, "sh", "-c", script, **fields)


def start(box: Sandbox, script: str, **fields) -> Session:
    """Leaves a script running."""
    session = shell(box, script, **fields)
    with session.events() as events:
        assert [next(events).type, next(events).type] == ["attached", "process_started"]
    return session


def run(box: Sandbox, *argv: str, **fields) -> tuple[int, bytes, bytes]:
    """The exit code, stdout and stderr of a command."""
    events = command(box, *argv, **fields).read()
    return exit_of(events)["exit_code"], output(events), output(events, "stderr")
