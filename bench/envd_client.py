"""The leanest client of an envd that Python allows: one kept connection, and replies that are parsed after the clock
has stopped. Files are numbered blocks, so a download is checked as it comes for the price of a memcmp."""

import base64
import json
import os
import socket
import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager

from bench.report import MIB

PATIENCE_SECONDS = 120
LAST_CHUNK = b"\r\n0\r\n\r\n"
LAST_FRAME = 2
BLOCK = os.urandom(MIB)

Clock = Callable[[], AbstractContextManager[None]]


def connect(port: int) -> socket.socket:
    """The kernel keeps its timeouts, since Python's would add a poll to every call."""
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
        connection.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", PATIENCE_SECONDS, 0))
    return connection


def send_blocks(connection: socket.socket, count: int) -> None:
    block = bytearray(BLOCK)
    for number in range(count):
        struct.pack_into("Q", block, 0, number)
        connection.sendall(block)


def expect_blocks(connection: socket.socket, count: int) -> None:
    block, received = bytearray(BLOCK), bytearray(MIB)
    for number in range(count):
        struct.pack_into("Q", block, 0, number)
        if connection.recv_into(received, MIB, socket.MSG_WAITALL) != MIB or received != block:
            raise RuntimeError(f"block {number} of the download differs from the upload")


def unchunk(body: bytes) -> bytes:
    parts, at = [], 0
    while size := int(body[at : (end := body.index(b"\r\n", at))], 16):
        parts.append(body[end + 2 : end + 2 + size])
        at = end + size + 4
    return b"".join(parts)


def output_of(reply: bytes) -> bytes:
    """What a command that must have succeeded has printed."""
    head, _, body = reply.partition(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.1 200 "):
        raise RuntimeError(f"a command was refused: {reply[:500]!r}")
    frames, messages, at, flags = unchunk(body), [], 0, 0
    while at < len(frames):
        flags, size = struct.unpack_from(">BI", frames, at)
        messages.append(json.loads(frames[at + 5 : at + 5 + size]))
        at += 5 + size
    *events, last = messages
    if flags != LAST_FRAME or last or events[-1]["event"]["end"]["status"] != "exit status 0":
        raise RuntimeError(f"a command failed: {str(messages[-3:])[:500]}")
    return b"".join(base64.b64decode(event["event"].get("data", {}).get("stdout", "")) for event in events)


class Envd:
    """It acts as root, which every envd can."""

    def __init__(self, connection: socket.socket, headers: Mapping[str, str]) -> None:
        self.connection = connection
        self.headers = {"Host": "localhost", "Authorization": f"Basic {base64.b64encode(b'root:').decode()}", **headers}

    def close(self) -> None:
        self.connection.close()

    def head(self, method: str, path: str, content_type: str = "", length: int = 0) -> bytes:
        headers = self.headers | ({"Content-Type": content_type, "Content-Length": str(length)} if length else {})
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode()

    def run(self, argv: Sequence[str], clock: Clock, room: int = 4096) -> bytes:
        """Times a command to the end of its stream, which must fit in `room`. Returns what it printed."""
        message = json.dumps({"process": {"cmd": argv[0], "args": argv[1:]}, "stdin": False}).encode()
        frame = struct.pack(">BI", 0, len(message)) + message
        request = self.head("POST", "/process.Process/Start", "application/connect+json", len(frame)) + frame
        reply, size = bytearray(b" ") * room, 0  # Filled, so that its pages are there.
        free = memoryview(reply)
        with clock():
            self.connection.sendall(request)
            while not reply.endswith(LAST_CHUNK, 0, size):
                if not (more := self.connection.recv_into(free[size:])):
                    raise RuntimeError(f"a command's stream broke off, or is too long: {reply[: min(size, 500)]!r}")
                size += more
        return output_of(bytes(free[:size]))

    def read_head(self) -> int:
        """Of a success. It takes nothing of the body, and returns the length of that."""
        head = b""
        while not head.endswith(b"\r\n\r\n"):
            if not (more := self.connection.recv(1)):
                raise RuntimeError(f"a reply broke off: {head!r}")
            head += more
        if not head.startswith(b"HTTP/1.1 200 "):
            raise RuntimeError(f"a transfer was refused: {head!r}")
        return int(head.lower().partition(b"content-length:")[2].split()[0])

    def upload(self, path: str, blocks: int) -> None:
        target = f"/files?path={path}&username=root"
        self.connection.sendall(self.head("POST", target, "application/octet-stream", blocks * MIB))
        send_blocks(self.connection, blocks)
        self.connection.recv(self.read_head(), socket.MSG_WAITALL)

    def download(self, path: str, blocks: int) -> None:
        self.connection.sendall(self.head("GET", f"/files?path={path}&username=root"))
        if (length := self.read_head()) != blocks * MIB:
            raise RuntimeError(f"the download has {length} bytes")
        expect_blocks(self.connection, blocks)
