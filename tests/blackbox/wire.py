"""Clients that say exactly what a test tells them to: HTTP on a bare socket, Connect frames, and a sandbox."""

import base64
import hashlib
import http.client
import json
import os
import socket
import struct
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import urlencode

from tests.harness import ALCOVE, PATIENCE, Client, Reply, Server, read_or_empty, wait_for

MIB = 1 << 20
GIB = 1 << 30
OCTETS = {"Content-Type": "application/octet-stream"}
CHUNKED = {"Transfer-Encoding": "chunked"}
FRAMES = {"Content-Type": "application/connect+json"}
LAST_FRAME = 2


def alcove(*arguments, prefix=(), **options) -> subprocess.CompletedProcess:
    """Without the variables of the shared server, which would make a command its client."""
    options.setdefault("env", {name: value for name, value in os.environ.items() if not name.startswith("E2B_")})
    return subprocess.run(
        [*prefix, ALCOVE, *arguments], capture_output=True, text=True, timeout=60 * PATIENCE, **options
    )


def refusal(reply: Reply) -> tuple[int, str]:
    """The status and message of an error, which must have the shape that the SDKs read."""
    assert reply.headers.get_content_type() == "application/json"
    assert reply.json["code"] == reply.status
    return reply.status, reply.json["message"]


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def head(method: str, path: str, headers=None, body: bytes | None = None) -> bytes:
    """A request. Without `body`, the headers alone say what follows."""
    length = {} if body is None else {"Content-Length": len(body)}
    lines = "".join(
        f"{name}: {value}\r\n" for name, value in {"Host": "localhost", **length, **(headers or {})}.items()
    )
    return f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode() + (body or b"")


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def frame(message) -> bytes:
    text = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(text)) + text


def encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


def shell(script: str, **more) -> dict:
    """The message that starts a script."""
    return {"process": {"cmd": "/bin/bash", "args": ["-c", script]}, **more}


class Connection:
    """One TCP connection to the server. Replies share a buffer, so pipelined ones are not lost."""

    def __init__(self, server: Server, first: bytes = b"") -> None:
        self.socket = socket.create_connection(("127.0.0.1", server.port), timeout=60 * PATIENCE)
        self.input = self.socket.makefile("rb")
        self.send(first)

    def __enter__(self):
        return self

    def __exit__(self, *_) -> None:
        self.close()

    def close(self, reset: bool = False) -> None:
        if reset:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.input.close()
        self.socket.close()

    def send(self, data: bytes) -> None:
        self.socket.sendall(data)

    def read_head(self) -> Reply:
        status = int(self.input.readline().split()[1])
        return Reply(status, http.client.parse_headers(self.input), b"")

    def chunks(self) -> Iterator[bytes]:
        while (line := self.input.readline()) != b"0\r\n":
            size = int(line or b"0", 16)
            data = self.input.read(size + 2)
            if len(data) < size + 2:
                raise EOFError("the reply broke off")
            yield data[:size]
        self.input.readline()

    def reply(self) -> Reply:
        reply = self.read_head()
        if reply.headers["Transfer-Encoding"] == "chunked":
            reply.body = b"".join(self.chunks())
        else:
            reply.body = self.input.read(int(reply.headers.get("Content-Length", 0)))
        return reply

    def frames(self) -> Iterator[tuple[int, dict]]:
        """The flags and the message of each frame of a Connect stream."""
        reply = self.read_head()
        assert (reply.status, reply.headers["Content-Type"]) == (200, FRAMES["Content-Type"])
        pending = b""
        for data in self.chunks():
            pending += data
            while len(pending) >= (end := 5 + int.from_bytes(pending[1:5])):
                yield pending[0], json.loads(pending[5:end])
                pending = pending[end:]
        assert pending == b""

    def closed_by_server(self) -> bool:
        return self.input.read() == b""


class Result(NamedTuple):
    stdout: str
    stderr: str
    end: dict


def collect(frames) -> Result:
    """Reads a process's stream to its proper end."""
    *events, last = frames
    assert last == (LAST_FRAME, {})
    data = [message["event"].get("data", {}) for _, message in events]
    out, err = (b"".join(base64.b64decode(one.get(name, "")) for one in data).decode() for name in ("stdout", "stderr"))
    return Result(out, err, events[-1][1]["event"]["end"])


class Box:
    """A sandbox, made with these fields. Leaving the context kills it."""

    def __init__(self, server: Client, route: str = "/v2/sandboxes", **fields) -> None:
        reply = server.api("POST", route, {"templateID": "base", **fields})
        assert reply.status == 201, reply.body
        self.attach(server, reply.json)

    @classmethod
    def existing(cls, server: Client, created: dict) -> Self:
        """The sandbox that a create, a connect or a fork has answered with."""
        box = cls.__new__(cls)
        box.attach(server, created)
        return box

    def attach(self, server: Client, created: dict) -> None:
        self.server = server
        self.created = created
        self.id = self.created["sandboxID"]
        self.token = self.created["envdAccessToken"]
        self.path = f"/sandboxes/{self.id}"
        self.routing = {"E2b-Sandbox-Id": self.id, "E2b-Sandbox-Port": "49983"}
        self.headers = {**self.routing, "X-Access-Token": self.token}

    def __enter__(self):
        return self

    def __exit__(self, *_) -> None:
        assert self.kill() in (204, 404)

    def kill(self) -> int:
        return self.server.api("DELETE", self.path).status

    def exists(self) -> bool:
        return self.server.api("GET", self.path).status != 404

    def info(self) -> dict:
        return self.server.api("GET", self.path).json

    def post(self, action: str, **fields) -> Reply:
        return self.server.api("POST", f"{self.path}/{action}", fields)

    def log(self, level: str = "info") -> list[str]:
        return [entry["message"] for entry in self.server.api("GET", f"/v2{self.path}/logs?level={level}").json["logs"]]

    def request(self, method: str, path: str, body=None, headers=None) -> Reply:
        return self.server.request(method, path, body, {**self.headers, **(headers or {})})

    def upload(self, path: str, content: bytes) -> Reply:
        return self.request("POST", f"/files?path={path}", content, OCTETS)

    def download(self, path: str, headers=None) -> Reply:
        return self.request("GET", f"/files?path={path}", headers=headers)

    def signed_url(self, operation: str, path: str, expiration: int | None = None) -> str:
        query = {"path": path} | ({} if expiration is None else {"signature_expiration": expiration})
        text = f"{path}:{operation}::{self.token}" + ("" if expiration is None else f":{expiration}")
        signature = encode(hashlib.sha256(text.encode()).digest()).rstrip("=")
        return "/files?" + urlencode({**query, "signature": f"v1_{signature}"})

    def call(self, method: str, message: dict) -> Reply:
        return self.request("POST", f"/process.Process/{method}", message)

    def stream(self, method: str, message, headers=None, service: str = "process.Process") -> Connection:
        body = message if isinstance(message, bytes) else frame(message)
        all_headers = {**self.headers, **FRAMES, **(headers or {})}
        return Connection(self.server, head("POST", f"/{service}/{method}", all_headers, body))

    def run(self, script: str, user: str = "root") -> Result:
        authorization = {"Authorization": f"Basic {encode(f'{user}:'.encode())}"}
        with self.stream("Start", shell(script, stdin=False), authorization) as connection:
            return collect(connection.frames())

    def output(self, script: str, user: str = "root") -> str:
        """What a script that must succeed prints."""
        result = self.run(script, user)
        assert result.end["status"] == "exit status 0", result
        return result.stdout.strip()

    def python(self, program: str) -> str:
        return self.output(f"python3 - <<'END'\n{program}\nEND")

    def start(self, script: str, **more) -> int:
        """Leaves a script running, with no client attached, and returns its pid."""
        with self.stream("Start", shell(script, **more)) as connection:
            return next(connection.frames())[1]["event"]["start"]["pid"]

    def pids(self) -> list[int]:
        return [process["pid"] for process in self.call("List", {}).json["processes"]]


def listed(server: Server, query: str = "") -> list[str]:
    return [entry["sandboxID"] for entry in server.api("GET", f"/v2/sandboxes?{query}").json]


def create_request(server: Server, headers=None) -> bytes:
    return head("POST", "/v2/sandboxes", {"X-API-Key": server.key, **(headers or {})}, b'{"templateID": "base"}')


def guest_pids(server: Server, slot: str = "*") -> set[int]:
    """The host's pids of all that runs in this server's sandboxes, without the threads that KVM puts beside a VM."""
    files = (file for parent in server.cgroups() for file in parent.glob(f"{slot}/cgroup.procs"))
    pids = {int(pid) for file in files for pid in read_or_empty(file).split()}
    return {pid for pid in pids if not read_or_empty(Path(f"/proc/{pid}/comm")).startswith("kvm-")}


def spawner(server: Server) -> int:
    return int(subprocess.check_output(["pgrep", "-P", str(server.process.pid), "-x", "alcove-spawner"]))


def alive(pid: int) -> bool:
    return read_or_empty(Path(f"/proc/{pid}/stat")).rpartition(") ")[2][:1] not in ("", "Z")


def descriptors(server: Server) -> int:
    return len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))


def usage(server: Server) -> dict:
    return {"descriptors": descriptors(server), "slots": server.slots(), "loops": sorted(server.loop_devices())}


def idle_usage(server: Server) -> dict:
    """What a server with no sandbox holds, once it has opened all that it opens only once."""
    Box(server).kill()
    wait_for(lambda: not server.slots() and len(server.loop_devices()) <= 1, "the first sandbox to go")
    with Connection(server, head("GET", "/health")) as connection:
        connection.reply()
        held = usage(server)
    return {**held, "descriptors": held["descriptors"] - 1}


def settles(measure, expected) -> None:
    """Waits for a value, and shows the difference if it never comes."""
    with suppress(TimeoutError):
        wait_for(lambda: measure() == expected, "a value")
        return
    assert measure() == expected
