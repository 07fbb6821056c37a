"""One member of a test cluster: a network namespace, and in it the server of one of the chart's pods."""

import http.client
import os
import shutil
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tests.cluster import chart
from tests.harness import ALCOVE, PATIENCE, Installation, read_or_empty, wait_for
from tests.lab.keeper import end_members
from tests.lab.lab import OUTSIDE_VARIABLES
from tests.lab.namespace import Machine

PORT, PEER_PORT = 4780, 4781
START_TIMEOUT = 240  # The first node uploads a template, and the others wait for it.


class Node(Installation):
    """`api()` and `request()` go to its loopback, so they work while it is cut off, and raise OSError while it is down.

    `env`, `url`, `port` and `sdk_options` lead to it over the network, through a door of the balancer's.
    From Installation it has `data_dir`, `log`, `process`, `guests()`, `slots()` and `cgroups()`.
    """

    port: int

    def __init__(
        self,
        name: str,
        machine: Machine,
        ip: str,
        pod: chart.Pod,
        parent: Path,
        cache_dir: Path | None,
        ports: Mapping[str, int],
    ) -> None:
        super().__init__(parent, chart.DATA_DIR)
        self.name = name
        self.ip = ip
        self.pod = pod
        self.cache_dir = cache_dir
        self.ports = {"peers": PEER_PORT, "balancer": PORT, **ports}
        self.machine = machine
        self.started = False
        criu = Path(chart.CACHE_MOUNT, "criu")
        if cache_dir is None and "securityContext" not in pod.spec and criu.exists():  # It could fetch none.
            shutil.copytree(criu, self.directory / criu.relative_to("/"), symlinks=True)

    def __repr__(self) -> str:
        return self.name

    def start(self, wait: bool = True, **variables: str) -> None:
        """Starts its server, with these added to its environment, and waits until it is ready."""
        assert not self.is_running()
        arguments, own = self.pod.materialise(self.directory, self.name, self.ip, self.cache_dir)
        inherited = {name: value for name, value in os.environ.items() if not OUTSIDE_VARIABLES.search(name)}
        identity = {}
        if context := self.pod.spec.get("securityContext"):
            identity = {"user": context["runAsUser"], "group": context["runAsGroup"], "extra_groups": []}
            for path in (self.directory, *self.directory.rglob("*")):
                os.lchown(path, identity["user"], identity["group"])
        with self.log.open("a") as log, ALCOVE.open("rb") as program, self.machine.entered():
            self.process = subprocess.Popen(
                [ALCOVE, *arguments],
                executable=f"/proc/self/fd/{program.fileno()}" if identity else None,  # The checkout may be private.
                pass_fds=[program.fileno()] if identity else [],
                env=inherited | own | variables,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                text=True,
                **identity,
            )
        self.started = True
        if wait:
            self.await_ready()

    def is_running(self) -> bool:
        return self.started and self.process.poll() is None

    def is_ready(self) -> bool:
        try:
            return self.request("GET", "/ready").status == 200
        except (OSError, http.client.HTTPException):
            return False

    def await_ready(self) -> None:
        wait_for(lambda: self.is_ready() or not self.is_running(), f"{self} to be ready", START_TIMEOUT)
        if not self.is_running():
            raise RuntimeError(f"{self} ended with status {self.process.returncode}:\n{self.log.read_text()[-4000:]}")

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        """Signals the server alone, and returns its status. SIGTERM drains it; SIGKILL leaves its guests running."""
        self.process.send_signal(how)
        return self.process.wait(120 * PATIENCE)

    def kill(self) -> None:
        """Ends the server, its helpers and its guests at once, as the loss of the machine would. Its disk stays."""
        if self.is_running():
            self.stop(signal.SIGKILL)
        while end_members({os.readlink(self.machine.path)}, {os.getpid()}):
            pass
        wait_for(self._kill_guests, f"the guests of {self} to end")

    def destroy(self) -> None:
        self.kill()
        if self.data_dir.stat().st_uid == 0 and any(self.data_dir.iterdir()):
            subprocess.run([ALCOVE, "reset", "--yes", "--data-dir", self.data_dir], check=True)
        # Every server on the host shares a template's loop device, which bears the path that the first one opened.
        wait_for(lambda: all("/templates/" in each for each in self.holdings()), f"{self} to free {self.holdings()}")
        self.scratch.cleanup()

    def _kill_guests(self) -> bool:
        pids = self.guest_pids()
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for state in self._knobs("freezer.state"):  # Under cgroup v1, a frozen process dies only once it thaws.
            with suppress(OSError):
                state.write_text("THAWED")
        return not pids

    def _knobs(self, name: str) -> list[Path]:
        return [Path(path, name) for parent in self.cgroups() for path, _, names in os.walk(parent) if name in names]

    def guest_pids(self) -> set[int]:
        """Every process of its guests, by the host's numbers."""
        return {int(pid) for members in self._knobs("cgroup.procs") for pid in read_or_empty(members).split()}

    def cut_off(self, *whom: str) -> None:
        """Drops its packets to and from "database", "s3", "peers" or "balancer"; by default, from all."""
        ports = ", ".join(str(self.ports[name]) for name in whom or self.ports)
        rules = "".join(f"tcp {end} {{ {ports} }} drop; " for end in ("sport", "dport"))
        chains = "".join(
            f"chain {hook} {{ type filter hook {hook} priority 0; {side} lo accept; {rules} }}\n"
            for hook, side in (("input", "iif"), ("output", "oif"))
        )
        self.machine.run(["nft", "-f", "-"], input=f"table ip fault {{\n{chains}}}\n")

    def heal(self) -> None:
        self.machine.run(["nft", "-f", "-"], input="add table ip fault\ndelete table ip fault\n")

    def connection(self) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection("127.0.0.1", PORT, timeout=120 * PATIENCE)
        connection.auto_open = 0  # Outside the namespace, that address is somebody else's.
        with self.machine.entered():
            connection.connect()
        return connection
