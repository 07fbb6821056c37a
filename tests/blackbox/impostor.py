"""Answers in envd's place, as a guest's root could: it holds envd still, and takes over its listening socket.

A container's can be taken from the host. In a VM, usurper.py takes it, and passes every connection on to this process.
"""

import ctypes
import os
import select
import signal
import socket
import struct
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from tests.blackbox.state import Keeper
from tests.blackbox.wire import shell
from tests.harness import PATIENCE, read_or_empty, wait_for

PIDFD_GETFD = 438
LISTENER = 3
USURPER = Path(__file__).with_name("usurper.py")
USURPER_PORT = 2000
CONTROL, HTTP, EVENTS, TUNNEL = 1, 2, 3, 4
WINDOW = 128 << 10  # Less than a link may have unreported.
PIECE = 16 << 10


class Peer:
    """One connection from the host, after its hello."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket, self.input = connection, connection.makefile("rb")
        _, _, self.kind, _, _ = struct.unpack(">IHHII", self.input.read(16))
        self.sent = self.reported = 0

    def send_raw(self, pieces: Iterable[bytes]) -> None:
        for piece in pieces:
            self.socket.sendall(piece)

    def send(self, pieces: Iterable[bytes]) -> None:
        """Keeps to the rules of a link, so that what it says is heard."""
        if self.kind == CONTROL:
            return self.send_raw(pieces)
        for piece in (whole[at : at + PIECE] for whole in pieces for at in range(0, len(whole), PIECE)):
            while self.sent - self.reported > WINDOW:
                size, _, self.reported = struct.unpack(">III", self.input.read(12))
                self.input.read(size & 0xFFFFFF)
            self.socket.sendall(struct.pack(">III", len(piece), self.sent, 0) + piece)
            self.sent += len(piece)

    def stall(self) -> None:
        self.input.read()


def envd_pid(box: Keeper) -> int:
    def is_first(pid: int) -> bool:
        lines = read_or_empty(Path(f"/proc/{pid}/status")).splitlines()
        return any(line.startswith("NSpid:") and line.endswith("\t1") for line in lines)

    (pid,) = filter(is_first, box.host_pids())
    return pid


def take_from_container(box: Keeper) -> socket.socket:
    pid = envd_pid(box)
    with open(os.pidfd_open(pid)) as process:
        signal.pidfd_send_signal(process.fileno(), signal.SIGSTOP)
        wait_for(lambda: ") T " in read_or_empty(Path(f"/proc/{pid}/stat")), "envd to stop")
        return socket.socket(fileno=ctypes.CDLL(None).syscall(PIDFD_GETFD, process.fileno(), LISTENER, 0))


def take_from_vm(box: Keeper, manner: str = "") -> socket.socket:
    """Firecracker takes a guest's connections to a port to the socket in its jail whose name ends with that number."""
    (jail,) = (jail for jail in box.server.jails() if jail.name == box.stored("slot"))
    root = os.open(jail / "root", os.O_PATH)
    path = f"/proc/self/fd/{root}/vsock.sock_{USURPER_PORT}"  # Its own is too long for a socket.
    listener = socket.create_server(path, family=socket.AF_UNIX)
    os.chmod(path, 0o666)
    os.close(root)

    box.output(f"setsid python3 -IS - {USURPER_PORT} {manner} >/dev/console 2>&1 <<'END' &\n{USURPER.read_text()}END")
    listener.settimeout(60 * PATIENCE)
    with listener.accept()[0] as usurper:
        usurper.send(b"!")
        assert usurper.recv(1), "the usurper failed"
    return listener


def deafen(box: Keeper) -> None:
    """From now on the VM's kernel refuses every connection to envd."""
    take_from_vm(box, "deaf").close()
    # The queue has one place, and nobody empties it.
    with box.stream("Start", shell("true")) as first, box.stream("Start", shell("true")) as second:
        assert select.select([first.socket, second.socket], [], [], 60 * PATIENCE)[0], "neither was refused"


class Impostor:
    def __init__(self, box: Keeper, behaviour: Callable[[Peer], None]) -> None:
        self.behaviour = behaviour
        self.kinds: list[int] = []  # Of the connections so far.
        self.finished: list[Peer] = []
        self.listener = take_from_container(box) if box.server.runtime == "container" else take_from_vm(box)
        self.listener.setblocking(True)
        threading.Thread(target=self.accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_) -> None:
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self.serve, args=[self.listener.accept()[0]], daemon=True).start()

    def serve(self, connection: socket.socket) -> None:
        with connection, suppress(struct.error):
            peer = Peer(connection)
            self.kinds.append(peer.kind)
            with peer.input, suppress(OSError, struct.error):
                self.behaviour(peer)
            self.finished.append(peer)
