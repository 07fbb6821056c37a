"""Runs one command over a wire, with this process's standard streams."""

import contextlib
import json
import os
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from tests.vm.machine import LostError
from tests.vm.wire import CHUNK, Kind, Wire

PATH_VARIABLES = ("ALCOVE", "ALCOVE_FIRECRACKER")


def environment() -> dict[str, str]:
    ours = {
        "PATH": f"{sys.prefix}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "HOME": "/root",
        "LANG": "C.UTF-8",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUNBUFFERED": "1",
        "ALCOVE_TEST_EMULATED": "1",
    }
    passed = {name: value for name, value in os.environ.items() if name.startswith(("ALCOVE", "PYTEST"))}
    return ours | passed | {name: os.path.realpath(passed[name]) for name in PATH_VARIABLES if passed.get(name)}


def send_input(wire: Wire) -> None:
    with contextlib.suppress(OSError):
        while not os.isatty(0) and (data := os.read(0, CHUNK)):
            wire.send(0, Kind.STDIN, data)
        wire.send(0, Kind.STDIN)


def run(wire: Wire, command: Sequence[str], directory: Path) -> int:
    wire.send(0, Kind.RUN, json.dumps([command, str(directory), environment()]).encode())
    threading.Thread(target=send_input, args=[wire], daemon=True).start()
    for _, kind, body in wire:
        if kind is Kind.EXIT:
            return int(body)
        stream = sys.stdout.buffer if kind is Kind.STDOUT else sys.stderr.buffer
        stream.write(body)
        stream.flush()
    raise LostError("the VM ended before the command did")
