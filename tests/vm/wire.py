"""The frames that pass between the host and the agent. Each belongs to one numbered command."""

import enum
import io
import struct
import threading
from collections.abc import Iterator
from typing import NamedTuple

HEADER = struct.Struct("!IBI")
CHUNK = 32 << 10


class Kind(enum.IntEnum):
    SET_UP = enum.auto()  # JSON: what to mount. It comes first.
    READY = enum.auto()
    RUN = enum.auto()  # JSON: command, directory and environment.
    STDIN = enum.auto()  # An empty one is the end.
    KILL = enum.auto()
    STDOUT = enum.auto()
    STDERR = enum.auto()
    EXIT = enum.auto()  # The status, in decimal.


class Frame(NamedTuple):
    number: int
    kind: Kind
    body: bytes


class Wire:
    """Any thread may send, and one may receive."""

    def __init__(self, descriptor: int) -> None:
        self.reader = io.BufferedReader(io.FileIO(descriptor, "r", closefd=False))
        self.writer = io.FileIO(descriptor, "w", closefd=False)
        self.lock = threading.Lock()

    def send(self, number: int, kind: Kind, body: bytes = b"") -> None:
        rest = HEADER.pack(number, kind, len(body)) + body
        with self.lock:
            while rest:
                rest = rest[self.writer.write(rest) :]

    def __iter__(self) -> Iterator[Frame]:
        try:
            while len(header := self.reader.read(HEADER.size)) == HEADER.size:
                number, kind, size = HEADER.unpack(header)
                yield Frame(number, Kind(kind), self.reader.read(size))
        except ConnectionResetError:
            return
