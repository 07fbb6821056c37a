"""A virtio-vsock device for QEMU that needs nothing of the host's kernel: a vhost-user back end.

QEMU shares the guest's memory and says where the queues are. The queues are then polled, by whoever waits on a stream.
"""

import io
import itertools
import mmap
import os
import socket
import struct
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tests.harness import wait_for

HOST_CID, GUEST_CID = 2, 3

GET_FEATURES, SET_MEM_TABLE, SET_VRING_NUM, SET_VRING_ADDR = 1, 5, 8, 9
GET_VRING_BASE, SET_VRING_CALL, GET_PROTOCOL_FEATURES, GET_CONFIG = 11, 13, 15, 24
FEATURES = 1 << 32 | 1 << 30  # Virtio 1.0, and there are protocol features,
PROTOCOL_FEATURES = 1 << 9  # of which we have the configuration space.
REPLY = 0b101

TO_GUEST, FROM_GUEST = 0, 1
HAS_NEXT = 1

# Source and destination CID, their ports, size, type, operation, flags, and the receiver's room and progress.
PACKET = struct.Struct("<QQIIIHHIII")
REQUEST, RESPONSE, RESET, SHUTDOWN, DATA = 1, 2, 3, 4, 5
PAYLOAD_MAX = 2048  # The guest's buffers hold more.
ROOM = 1 << 24  # More than any test receives, so credit is never an issue.


@dataclass
class Queue:
    size: int = 0
    descriptors: memoryview | None = None
    used: memoryview | None = None
    available: memoryview | None = None
    interrupt: int = -1
    position: int = 0

    def pending(self) -> bool:
        return self.available is not None and struct.unpack_from("<H", self.available, 2)[0] != self.position

    def head(self) -> int:
        return struct.unpack_from("<H", self.available, 4 + 2 * (self.position % self.size))[0]

    def finish(self, written: int) -> None:
        struct.pack_into("<II", self.used, 4 + 8 * (self.position % self.size), self.head(), written)
        self.position = (self.position + 1) % 65536
        # In one store: pack_into() clears its target first, and the guest could see that.
        self.used[2:4].cast("H")[0] = self.position
        os.eventfd_write(self.interrupt, 1)


class Device:
    """Listens at `path` for QEMU's vhost-user-vsock-device."""

    def __init__(self, path: Path) -> None:
        self.regions: list[tuple[int, int, memoryview]] = []  # Its address in the guest, in QEMU, and its bytes.
        self.queues: dict[int, Queue] = defaultdict(Queue)
        self.streams: dict[int, Stream] = {}
        self.ports = itertools.count(1 << 16)
        self.listener = socket.create_server(str(path), family=socket.AF_UNIX)
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self) -> None:
        with self.listener, self.listener.accept()[0] as qemu, suppress(ConnectionError):
            while (message := socket.recv_fds(qemu, 12, 8))[0]:
                request, _, size = struct.unpack("<III", message[0])
                reply = self.configure(request, qemu.recv(size, socket.MSG_WAITALL) if size else b"", message[1])
                for fd in message[1]:
                    os.close(fd)
                if reply is not None:
                    qemu.sendall(struct.pack("<III", request, REPLY, len(reply)) + reply)

    def configure(self, request: int, body: bytes, fds: list[int]) -> bytes | None:
        if request in (GET_FEATURES, GET_PROTOCOL_FEATURES):
            return struct.pack("<Q", FEATURES if request == GET_FEATURES else PROTOCOL_FEATURES)
        if request == GET_CONFIG:
            return body[:12] + struct.pack("<Q", GUEST_CID)
        if request == GET_VRING_BASE:
            return body
        if request == SET_MEM_TABLE:
            layout = (struct.unpack_from("<4Q", body, 8 + 32 * i) for i in range(len(fds)))
            self.regions = [
                (in_guest, in_qemu, memoryview(mmap.mmap(fd, offset + size))[offset:])
                for fd, (in_guest, size, in_qemu, offset) in zip(fds, layout, strict=True)
            ]
        elif request == SET_VRING_NUM:
            self.queues[body[0]].size = struct.unpack_from("<I", body, 4)[0]
        elif request == SET_VRING_ADDR:
            queue = self.queues[body[0]]
            rings = (self.memory(address, in_qemu=True) for address in struct.unpack_from("<3Q", body, 8))
            queue.descriptors, queue.used, queue.available = rings
        elif request == SET_VRING_CALL and fds:
            self.queues[body[0]].interrupt = os.dup(fds[0])
        return None

    def memory(self, address: int, in_qemu: bool = False) -> memoryview:
        offsets = ((address - region[in_qemu], region[2]) for region in self.regions)
        return next(content[offset:] for offset, content in offsets if 0 <= offset < len(content))

    def buffers(self, queue: Queue) -> list[memoryview]:
        """The pieces of the queue's next element."""
        pieces, index, flags = [], queue.head(), HAS_NEXT
        while flags & HAS_NEXT:
            address, size, flags, index = struct.unpack_from("<QIHH", queue.descriptors, 16 * index)
            pieces.append(self.memory(address)[:size])
        return pieces

    def ready(self) -> bool:
        return self.queues[TO_GUEST].pending()

    def send(self, packet: bytes) -> None:
        wait_for(self.ready, "the guest to offer a buffer")
        source = io.BytesIO(packet)
        for piece in self.buffers(self.queues[TO_GUEST]):
            source.readinto(piece)
        self.queues[TO_GUEST].finish(len(packet))

    def poll(self) -> None:
        queue = self.queues[FROM_GUEST]
        while queue.pending():
            packet = b"".join(self.buffers(queue))
            queue.finish(0)
            _, _, _, port, size, _, operation, *_ = PACKET.unpack_from(packet)
            self.streams[port].take(operation, packet[PACKET.size :][:size])


class Stream(io.RawIOBase):
    """A connection to a port of the guest."""

    def __init__(self, device: Device, port: int, cid: int = HOST_CID) -> None:
        self.device = device
        self.ends = (cid, GUEST_CID, next(device.ports), port)
        self.received = bytearray()
        self.accepted = self.ended = False
        device.streams[self.ends[2]] = self
        self.send(REQUEST)
        self.wait(lambda: self.accepted)
        if not self.accepted:
            raise ConnectionRefusedError

    def send(self, operation: int, payload: bytes = b"") -> None:
        self.device.send(PACKET.pack(*self.ends, len(payload), socket.SOCK_STREAM, operation, 0, ROOM, 0) + payload)

    def take(self, operation: int, payload: bytes) -> None:
        self.accepted |= operation == RESPONSE
        self.ended |= operation in (RESET, SHUTDOWN)
        self.received += payload

    def wait(self, condition) -> None:
        wait_for(lambda: self.device.poll() or self.ended or condition(), "the guest to answer", 120)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer) -> int:
        self.wait(lambda: self.received)
        size = min(len(buffer), len(self.received))
        buffer[:size] = self.received[:size]
        del self.received[:size]
        return size

    def write(self, data: bytes) -> int:
        for start in range(0, len(data), PAYLOAD_MAX):
            self.send(DATA, data[start : start + PAYLOAD_MAX])
        return len(data)

    def __exit__(self, *_) -> None:
        self.send(RESET)
