"""One sandbox for all sides of a comparison, so that they have the same root, disk and limits. It has no internet."""

import socket
from contextlib import ExitStack, closing, nullcontext, suppress
from pathlib import Path
from urllib.parse import urlencode

from bench.envd_client import Envd, connect
from bench.report import expect
from tests.harness import Server, wait_for
from tests.lab.namespace import CLONE_NEWNET, call, coming_back

MEMORY_MIB = 3072  # The files stay in the page cache. Were the disk to bound them, every side would look alike.


class Stage:
    def __init__(self, server: Server, stack: ExitStack) -> None:
        self.server, self.stack = server, stack
        wanted = {"templateID": "base", "memoryMB": MEMORY_MIB, "timeout": 3600, "allow_internet_access": False}
        created = expect(server.api("POST", "/v2/sandboxes", wanted), 201).json
        self.headers = {"E2b-Sandbox-Id": created["sandboxID"], "X-Access-Token": created["envdAccessToken"]}
        self.envd = stack.enter_context(closing(Envd(connect(server.port), self.headers)))
        # Warm pools keep other guests beside it, so it is told by its network namespace.
        self.network = self.shell("readlink /proc/self/ns/net").strip()
        self.envd_pid = self.pid_of("envd")

    def shell(self, script: str) -> str:
        return self.envd.run(["/bin/sh", "-c", script], nullcontext).decode()

    def pid_of(self, name: str) -> int:
        """The host's pid of its one process of that name."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (
                    str((process / "ns/net").readlink()) == self.network
                    and (process / "comm").read_text() == f"{name}\n"
                ):
                    found.append(int(process.name))
        if len(found) != 1:
            raise RuntimeError(f"the sandbox has {len(found)} processes named {name}")
        return found[0]

    def install(self, source: Path, path: str) -> None:
        headers = self.headers | {"Content-Type": "application/octet-stream"}
        expect(self.server.request("POST", f"/files?{urlencode({'path': path})}", source.read_bytes(), headers), 200)

    def dial(self, port: int) -> socket.socket | None:
        """Straight to the sandbox's loopback, with nothing of alcove's in between."""
        with coming_back("net"), open(f"/proc/{self.envd_pid}/ns/net") as network, suppress(ConnectionRefusedError):
            call("setns", network.fileno(), CLONE_NEWNET)
            return connect(port)
        return None

    def serve(self, command: str, port: int) -> socket.socket:
        """Leaves a command running, and connects to the port that it opens."""
        self.shell(f"{command} >/tmp/{port}.log 2>&1 &")
        connection = wait_for(lambda: self.dial(port), f"{command} to listen")
        assert connection
        return self.stack.enter_context(connection)
