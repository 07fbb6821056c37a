"""Runs in the VM, as a service: starts the host's commands and sends back what they write."""

import contextlib
import json
import os
import queue
import select
import signal
import subprocess
import threading
import time
from pathlib import Path

from tests.vm import mounts
from tests.vm.wire import CHUNK, Kind, Wire


class Command:
    def __init__(self, wire: Wire, number: int, request: bytes) -> None:
        self.wire, self.number = wire, number
        self.input: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        command, directory, environment = json.loads(request)
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, cwd=directory, env=environment, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
        threading.Thread(target=self.feed, daemon=True).start()
        threading.Thread(target=self.report, daemon=True).start()

    def feed(self) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError), self.process.stdin as stdin:
            while data := self.input.get():
                stdin.write(data)
                stdin.flush()

    def report(self) -> None:
        """What the command leaves running may hold its pipes. That is read on, but does not delay the status."""
        assert self.process.stdout and self.process.stderr
        ended = os.pidfd_open(self.process.pid)
        pipes = {self.process.stdout.fileno(): Kind.STDOUT, self.process.stderr.fileno(): Kind.STDERR}
        while pipes or self.process.returncode is None:
            ready = select.select([*pipes, ended] if self.process.returncode is None else [*pipes], [], [])[0]
            for pipe in pipes.keys() & ready:
                if data := os.read(pipe, CHUNK):
                    self.wire.send(self.number, pipes[pipe], data)
                else:
                    del pipes[pipe]
            if ready == [ended]:
                status = self.process.wait()
                self.input.put(b"")
                self.wire.send(self.number, Kind.EXIT, b"%d" % (status if status >= 0 else 128 - status))
        os.close(ended)
        self.process.stdout.close()
        self.process.stderr.close()

    def kill(self) -> None:
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)


def open_port() -> int:
    while not (ports := list(Path("/dev").glob("vport*p1"))):
        time.sleep(0.05)
    return os.open(ports[0], os.O_RDWR)


def main() -> None:
    wire = Wire(open_port())
    commands: dict[int, Command] = {}
    copied: list[str] = []
    all_images = False
    for number, kind, body in wire:
        if kind is Kind.SET_UP:
            shared, copied, venv, all_images = json.loads(body)
            mounts.set_up(shared, copied, venv)
            wire.send(number, Kind.READY)
        elif kind is Kind.RUN:
            try:
                mounts.refresh(copied, all_images)
                commands[number] = Command(wire, number, body)
            except OSError as error:
                wire.send(number, Kind.STDERR, f"in the VM: {error}\n".encode())
                wire.send(number, Kind.EXIT, b"127")
        elif kind is Kind.STDIN and number in commands:
            commands[number].input.put(body)
        elif kind is Kind.KILL and number in commands:
            commands.pop(number).kill()


if __name__ == "__main__":
    main()
