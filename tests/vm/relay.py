"""Lets any number of clients share one VM, through a Unix socket. A command is killed when its client leaves."""

import contextlib
import itertools
import os
import socket
import sys
import threading
from pathlib import Path

from tests.vm.machine import LostError
from tests.vm.wire import Kind, Wire


class Relay:
    def __init__(self, agent: Wire) -> None:
        self.agent = agent
        self.clients: dict[int, Wire] = {}
        self.lock = threading.Lock()  # A client's descriptor is not closed during a write to it.

    def accept(self, listener: socket.socket) -> None:
        for number in itertools.count(1):
            threading.Thread(target=self.forward, args=[number, listener.accept()[0]], daemon=True).start()

    def forward(self, number: int, connection: socket.socket) -> None:
        with connection:
            self.clients[number] = Wire(connection.fileno())
            for _, kind, body in self.clients[number]:
                self.agent.send(number, kind, body)
            self.agent.send(number, Kind.KILL)
            with self.lock:
                del self.clients[number]

    def answer(self) -> None:
        for number, kind, body in self.agent:
            with self.lock, contextlib.suppress(KeyError, ConnectionError):
                self.clients[number].send(0, kind, body)


def serve(agent: Wire, path: Path) -> None:
    """The socket appears when the VM is ready."""
    relay = Relay(agent)
    if path.is_socket():
        path.unlink()
    os.umask(0o077)
    listener = socket.create_server(str(path), family=socket.AF_UNIX)
    try:
        threading.Thread(target=relay.accept, args=[listener], daemon=True).start()
        print(f"The VM is up: python -m tests.vm --in {path} -- COMMAND", file=sys.stderr)
        relay.answer()
    finally:
        path.unlink(missing_ok=True)
    raise LostError("the VM ended")
