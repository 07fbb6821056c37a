"""Creates a sandbox through SPACE's API, runs one command in it, and offers to delete it.

It makes the calls of SPACE's own first example and is as strict about the replies, so it retries nothing and follows no
redirect. It reads SPACE_API_TOKEN, SPACE_API_URL, SPACE_DATA_PLANE_URL and SPACE_TEMPLATE.
"""

import argparse
import base64
import http.client
import json
import os
import re
import sys
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

Object = dict[str, Any]

LOOPBACK = ("127.0.0.1", "localhost", "::1")
DEAD_ENDS = ("failed", "canceled", "expired", "deleted", "deleting", "stopped", "paused", "suspended")
CALL_SECONDS, STREAM_SECONDS, READY_SECONDS, POLL_SECONDS = 30, 45, 180, 300


class Failure(Exception):
    pass


FAULTS = (Failure, OSError, ValueError, http.client.HTTPException)


def parse_object(text: bytes, what: str) -> Object:
    value = json.loads(text)
    if not isinstance(value, dict):
        raise Failure(f"{what} is not a JSON object")
    return value


def read_id(reply: Object, name: str, prefix: str) -> str:
    value = reply.get(name)
    if not isinstance(value, str) or not re.fullmatch(f"{prefix}_[A-Za-z0-9_-]+", value):
        raise Failure(f"{name} is {value!r}, not an id that begins with {prefix}_")
    return value


def new_key(purpose: str) -> str:
    return f"first-sandbox-{purpose}-{uuid.uuid4().hex}"


class Origin:
    def __init__(self, variable: str, default: str) -> None:
        self.url = os.environ.get(variable, default).removesuffix("/")
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or self.url != f"{parts.scheme}://{parts.netloc}" or "@" in self.url:
            raise Failure(f"{variable} must be a bare origin, such as {default}")
        if parts.scheme == "http" and parts.hostname not in LOOPBACK:
            raise Failure(f"{variable} must use https, unless it is on loopback")
        self.address = parts.netloc
        self.connect = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection

    @contextmanager
    def request(
        self, method: str, path: str, headers: dict[str, str], body: str | None, timeout: float
    ) -> Iterator[http.client.HTTPResponse]:
        connection = self.connect(self.address, timeout=timeout)
        try:
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            if reply.status // 100 != 2:
                raise Failure(f"{method} {path} answered {reply.status}: {reply.read().decode(errors='replace')}")
            yield reply
        finally:
            connection.close()


def read_frames(lines: Iterable[bytes]) -> Iterator[Object]:
    deadline = time.monotonic() + STREAM_SECONDS
    data: list[bytes] = []
    for line in lines:
        if time.monotonic() > deadline:
            raise Failure(f"the stream did not end within {STREAM_SECONDS} s")
        if line.startswith(b"data:"):
            data.append(line.removeprefix(b"data:"))
        elif line in (b"\n", b"\r\n") and data:
            yield parse_object(b"".join(data), "a frame")
            data.clear()
    if data:
        raise Failure("the stream ended inside a frame")


class Api:
    def __init__(self) -> None:
        self.token = os.environ.get("SPACE_API_TOKEN")
        if not self.token:
            raise Failure("SPACE_API_TOKEN is not set")
        self.management = Origin("SPACE_API_URL", "http://127.0.0.1:8080")
        self.data_plane = Origin("SPACE_DATA_PLANE_URL", "http://127.0.0.1:8090")

    def call(
        self, method: str, path: str, body: Object | None = None, key: str = "", timeout: float = CALL_SECONDS
    ) -> Object:
        headers = {"Authorization": f"Bearer {self.token}", "Accept": "application/json"}
        if key:
            headers["Idempotency-Key"] = key
        if body is not None:
            headers["Content-Type"] = "application/json"
        text = None if body is None else json.dumps(body)
        with self.management.request(method, path, headers, text, timeout) as reply:
            return parse_object(reply.read(), f"the reply to {method} {path}")

    def poll(self, path: str, wanted: str) -> None:
        deadline = time.monotonic() + POLL_SECONDS
        while (state := (reply := self.call("GET", path)).get("state")) != wanted:
            if state is None or state in DEAD_ENDS or time.monotonic() > deadline:
                raise Failure(f"{path} did not reach {wanted}: {json.dumps(reply)}")
            time.sleep(1)

    def frames(self, session: str, attach: object) -> Iterator[Object]:
        path = f"/v1/sessions/{session}/events"
        if not isinstance(attach, dict) or not isinstance(token := attach.get("token"), str) or not token:
            raise Failure("the command has no attach token")
        if attach.get("events_url") not in (path, self.data_plane.url + path):
            raise Failure(f"the command's events are at {attach.get('events_url')!r}, not at {path}")
        headers = {"Authorization": f"Bearer {token}", "Accept": "text/event-stream"}
        with self.data_plane.request("GET", path, headers, None, STREAM_SECONDS) as reply:
            yield from read_frames(reply)


@dataclass
class Run:
    """What `inspect` and `delete` need of an earlier run."""

    sandbox: str
    operations: list[str]
    delete_key: str

    @property
    def path(self) -> str:
        return f"/v1/sandboxes/{self.sandbox}"

    def save(self, directory: Path) -> None:
        (directory / "run.json").write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, directory: Path) -> "Run":
        return cls(**json.loads((directory / "run.json").read_text()))


def create(api: Api) -> Run:
    body = {"template": os.environ.get("SPACE_TEMPLATE", "seed:latest"), "runtime": "fc"}
    accepted = api.call("POST", "/v1/sandboxes", body, new_key("create"))
    return Run(read_id(accepted, "sandbox_id", "sbx"), [read_id(accepted, "operation_id", "op")], new_key("delete"))


def await_ready(api: Api, run: Run) -> None:
    api.poll(f"/v1/operations/{run.operations[0]}", "succeeded")
    api.poll(run.path, "running")
    if not isinstance(api.call("GET", f"{run.path}/processes?limit=1", timeout=READY_SECONDS).get("data"), list):
        raise Failure("the list of processes has no data")


def say_hello(api: Api, run: Run) -> None:
    body = {"command": ["sh", "-c", r"printf 'Hello from SPACE\n'"], "timeout": "30s"}
    command = api.call("POST", f"{run.path}/commands", body, new_key("command"))
    process = read_id(command, "process_id", "proc")
    end: Object = {}
    for frame in api.frames(read_id(command, "session_id", "proc"), command.get("attach")):
        match frame:
            case {"type": "stdout" | "stderr" as name}:
                output = base64.b64decode(str(frame.get("data_base64", "?")), validate=True)
                print(output.decode(errors="replace"), end="", file=sys.stdout if name == "stdout" else sys.stderr)
            case {"type": "process_exited"}:
                end = frame
            case {"type": "error" | "resync_required"}:
                raise Failure(f"the stream failed: {json.dumps(frame)}")
    if type(end.get("exit_code")) is not int or end["exit_code"] != 0 or end.get("output_truncated") is True:
        raise Failure(f"the command did not end well: {json.dumps(end)}")
    print(f"Command completed successfully: {process}")


def inspect(api: Api, run: Run) -> None:
    operations = [f"/v1/operations/{operation}" for operation in run.operations]
    for path in ("/v1/sandboxes?limit=10", *operations, run.path, f"{run.path}/processes?limit=10"):
        try:
            print(f"GET {path}\n{json.dumps(api.call('GET', path), indent=2)}")
        except FAULTS as fault:
            print(f"warning: {fault}", file=sys.stderr)


def offer_deletion(api: Api, run: Run, directory: Path) -> None:
    try:
        answer = input(f"Delete {run.sandbox}? [y/N] ")
    except EOFError:
        raise Failure("the question got no answer") from None
    if answer.strip().lower() != "y":
        print(f"Kept {run.sandbox}")
        return
    operation = read_id(api.call("DELETE", run.path, key=run.delete_key), "operation_id", "op")
    run.operations[1:] = [operation]
    run.save(directory)
    api.poll(f"/v1/operations/{operation}", "succeeded")
    print(f"Deleted {run.sandbox}")


def walk_through(api: Api) -> None:
    run = create(api)
    directory = Path(tempfile.mkdtemp(prefix="first-sandbox-"))
    run.save(directory)
    print(f"This run is recorded in {directory}")
    await_ready(api, run)
    say_hello(api, run)
    inspect(api, run)
    offer_deletion(api, run, directory)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    actions = parser.add_subparsers(dest="action")
    for name in ("inspect", "delete"):
        actions.add_parser(name, help=f"{name} the sandbox of an earlier run").add_argument("directory", type=Path)
    arguments = parser.parse_args()
    try:
        if arguments.action == "inspect":
            inspect(Api(), Run.load(arguments.directory))
        elif arguments.action == "delete":
            offer_deletion(Api(), Run.load(arguments.directory), arguments.directory)
        else:
            walk_through(Api())
    except FAULTS as fault:
        print(f"error: {fault}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
