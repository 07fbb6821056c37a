"""Restores a server's base snapshot with Firecracker alone: no jailer, cgroup, link or record."""

import json
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.harness import PATIENCE

ENVD_VSOCK_PORT = 1024


def exchange(path: Path, request: bytes, success: bytes) -> None:
    """Tries until something listens there, and answers."""
    deadline = time.monotonic() + 30 * PATIENCE
    while time.monotonic() < deadline:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(30 * PATIENCE)
            if connection.connect_ex(str(path)) == 0:
                connection.sendall(request)
                if (reply := connection.recv(4096)).startswith(success):
                    return
                if reply:
                    raise RuntimeError(f"Firecracker answered {reply!r}")
        time.sleep(0.001)
    raise TimeoutError(f"nothing answers at {path}")


class BareVm:
    def __init__(self, base: Path, directory: Path) -> None:
        self.base, self.directory = base, directory
        self.process: subprocess.Popen[bytes] | None = None

    def restore(self) -> None:
        """Returns when Firecracker says that the VM runs. It makes its own tap, in an empty network namespace."""
        command = ["unshare", "--net", str(self.base.parent.parent / "firecracker"), "--api-sock", "api.sock"]
        quiet = subprocess.DEVNULL
        self.process = subprocess.Popen(command, cwd=self.directory, stdin=quiet, stdout=quiet, stderr=quiet)
        load = {
            "snapshot_path": str(self.base / "state.bin"),
            "mem_backend": {"backend_type": "File", "backend_path": str(self.base / "memory.img")},
            "track_dirty_pages": True,
            "resume_vm": True,
        }
        body = json.dumps(load)
        request = f"PUT /snapshot/load HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        exchange(self.directory / "api.sock", request.encode(), b"HTTP/1.1 204")

    def await_guest(self) -> None:
        exchange(self.directory / "vsock.sock", b"CONNECT %d\n" % ENVD_VSOCK_PORT, b"OK ")


@contextmanager
def bare_vm(base: Path, directory: Path) -> Iterator[BareVm]:
    """One that has its disk, and is yet to be restored."""
    directory.mkdir()
    vm = BareVm(base, directory)
    try:
        subprocess.run(["cp", "--reflink=always", base / "disk.img", directory], check=True)
        yield vm
    finally:
        if vm.process:
            vm.process.kill()
            vm.process.wait()
        shutil.rmtree(directory)
