"""Runs the real server for tests and benchmarks, and checks that it leaves nothing behind."""

import http.client
import json
import os
import shlex
import signal
import ssl
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

ROOT = Path(__file__).resolve().parent.parent
ALCOVE = Path(os.environ.get("ALCOVE", ROOT / "build" / "alcove"))
CGROUP_ROOT = Path("/sys/fs/cgroup")
RUNTIME = os.environ.get("ALCOVE_TEST_RUNTIME", "container")
FIRECRACKER = os.environ.get("ALCOVE_FIRECRACKER")
EMULATED = bool(os.environ.get("ALCOVE_TEST_EMULATED"))  # Set by tests.vm.
SANITIZED = bool(os.environ.get("ALCOVE_TEST_SANITIZED"))  # Set by scripts/sanitize.
BALANCED = bool(os.environ.get("ALCOVE_TEST_BALANCED"))  # The shared server is then a cluster.
PATIENCE = 4 if EMULATED else 1  # Multiplies every wait.

T = TypeVar("T")


def wait_for(condition: Callable[[], T], what: str, timeout: float = 30) -> T:
    """Returns the condition's first true value."""
    timeout *= PATIENCE
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting for {what} after {timeout} s")
        time.sleep(0.2 if EMULATED else 0.02)
    return value


def read_or_empty(path: Path) -> str:
    """For files of the kernel's, which can vanish at any moment."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def resident_bytes(pid: int, field: str = "VmRSS") -> int:
    """A size from /proc/PID/status. VmHWM is the peak."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(f"{field}:"))


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)


class Client(ABC):
    """Calls the APIs that `env` describes."""

    env: dict[str, str]
    url: str
    key: str

    @property
    @abstractmethod
    def servers(self) -> Sequence["Installation"]:
        """Those that may answer."""

    def connection(self) -> http.client.HTTPConnection:
        """To the API. Over TLS it trusts what this process does, and the CA that the server exports."""
        url = urlsplit(self.url)
        if url.scheme == "http":
            return http.client.HTTPConnection(url.netloc, timeout=60 * PATIENCE)
        context = ssl.create_default_context()
        for name in self.env.keys() & {"SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"}:
            context.load_verify_locations(self.env[name])
        return http.client.HTTPSConnection(url.netloc, timeout=60 * PATIENCE, context=context)

    def request(self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None) -> Reply:
        """One request with just these headers. A body that is not bytes goes as JSON."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
            headers = {"Content-Type": "application/json", **(headers or {})}
        connection = self.connection()
        try:
            connection.request(method, path, body, dict(headers or {}))
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read())
        finally:
            connection.close()

    def api(self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None) -> Reply:
        """A request with the API key."""
        return self.request(method, path, body, {"X-API-Key": self.key, **(headers or {})})

    @property
    def sdk_options(self) -> dict[str, str]:
        """Keyword arguments that point a call of the Python SDK at this server."""
        names = ("api_key", "api_url", "sandbox_url", "domain")
        return {name: value for name in names if (value := self.env.get(f"E2B_{name.upper()}"))}


class Installation(Client):
    """A data directory in a scratch one, and what its server holds of this host."""

    process: subprocess.Popen[str]

    def __init__(self, parent: Path, data: str = "data") -> None:
        self.scratch = tempfile.TemporaryDirectory(prefix="alcove-test-", dir=parent)
        self.directory = Path(self.scratch.name)
        self.log = self.directory / "server.log"
        self.data_dir = self.directory / data
        self.data_dir.mkdir(mode=0o700, parents=True)
        stat = self.data_dir.stat()
        self.cgroup_name = f"alcove-{stat.st_dev:x}-{stat.st_ino:x}"

    @property
    def servers(self) -> Sequence["Installation"]:
        return [self]

    def cgroups(self) -> list[Path]:
        """The server's parent group in each hierarchy."""
        return [*CGROUP_ROOT.glob(self.cgroup_name), *CGROUP_ROOT.glob(f"*/{self.cgroup_name}")]

    def guests(self) -> set[str]:
        """The slots that have a cgroup."""
        return {group.name for parent in self.cgroups() for group in parent.glob("*/") if group.is_dir()}

    def slots(self) -> set[str]:
        """Those, and the ones that have only a disk or a jail."""
        return self.guests() | {path.name for path in (*self.data_dir.glob("pool/disks/*"), *self.jails())}

    def jails(self) -> list[Path]:
        return list(self.data_dir.glob("pool/runtime/jails/firecracker/*"))

    def loop_devices(self) -> list[str]:
        """The files behind the loop devices of the pool and of sandboxes' disks.

        Not a template's: it is a link to the cache's, so other servers share the device, whichever name that has.
        """
        files = (read_or_empty(path).strip() for path in Path("/sys/block").glob("loop*/loop/backing_file"))
        return [file for file in files if file.startswith(str(self.directory)) and "/templates/" not in file]

    def holdings(self) -> list[str]:
        """All that the server holds of the host. Its guests' processes and namespaces end before their cgroups."""
        mounts = [line for line in Path("/proc/mounts").read_text().splitlines() if str(self.directory) in line]
        return [*mounts, *self.loop_devices(), *map(str, self.cgroups())]


class Server(Installation):
    """A server on a free port with a data directory of its own. Leaving the context removes both.

    Without `listen`, the settings or the `arguments` say where it listens. `firecracker` adds to that section.
    It has no warm pools, so that its slots can be counted, unless it is `warm` or the settings have that section.
    """

    def __init__(
        self,
        config: str = "",
        parent: Path = Path("/var/tmp"),
        arguments: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
        listen: bool = True,
        runtime: str = RUNTIME,
        firecracker: Mapping[str, object] | None = None,
        warm: bool = False,
    ) -> None:
        super().__init__(parent)
        self.warm = warm
        self.runtime = runtime
        self.firecracker = dict(firecracker or {})
        self.arguments = list(arguments)
        self.environment = dict(environment or {})
        self.listen = listen
        self.config = self.directory / "config.yaml"
        self.configure(config)
        self.port = 0
        self.env = {}

    def __enter__(self) -> "Server":
        try:
            self.start()
        except BaseException:
            self.destroy()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.destroy()

    def configure(self, config: str = "") -> None:
        """Replaces the settings for its next start. It keeps its runtime."""
        text = f"runtime: {self.runtime}\n"
        if not self.warm and "warm:" not in config:
            text += "warm: {max: 0}\n"
        if self.runtime != "container":
            section = {"boot_timeout_seconds": 60 * PATIENCE} | ({"directory": FIRECRACKER} if FIRECRACKER else {})
            text += f"firecracker: {json.dumps(section | self.firecracker)}\n"
            if EMULATED and "sandbox:" not in config:
                text += "sandbox: {cpus: 1}\n"  # A nested guest with two is three times as slow, and may hang.
        self.config.write_text(text + config)

    def start(self, **variables: str) -> None:
        """Starts it, with these added to its environment. If it has run before, it keeps its port."""
        command = [str(ALCOVE), "serve", "--print-env", "--config", str(self.config)]
        command += ["--data-dir", str(self.data_dir), *self.arguments]
        if self.listen:
            command += ["--listen", f"127.0.0.1:{self.port}"]
        variables = {**os.environ, **self.environment, **variables}
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, env=variables)
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                name, _, value = line.removeprefix("export ").strip().partition("=")
                self.env[name] = " ".join(shlex.split(value))
                if name == "SPACE_API_TOKEN":
                    break
            else:
                raise RuntimeError(f"the server did not start:\n{self.log.read_text()}")
        self.url = self.env["E2B_API_URL"]
        self.key = self.env["E2B_API_KEY"]
        self.port = urlsplit(self.url).port or (443 if self.url.startswith("https:") else 80)
        if EMULATED:
            self.vouch_for_templates()

    def vouch_for_templates(self) -> None:
        """Leaves the note that the archive would, once it had hashed a VM's template. Emulated, that takes minutes."""
        for image in self.data_dir.glob("pool/runtime/templates/*/image"):
            stat = image.stat()
            stamp = f"{stat.st_ino} {stat.st_size} {stat.st_ctime_ns // 10**9}.{stat.st_ctime_ns % 10**9:09}"
            image.with_suffix(".digest").write_text(f"{stamp} {image.parent.stem}\n")

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self.process.send_signal(how)
        return self.process.wait(60 * PATIENCE)

    def destroy(self) -> None:
        status = self.process.poll()
        if status is None:
            status = self.stop()
        log = self.log.read_text()
        if any(self.data_dir.glob("*")):
            subprocess.run([ALCOVE, "reset", "--yes", "--data-dir", self.data_dir], check=True)
        wait_for(lambda: not self.holdings(), f"the server to leave nothing but {self.holdings()}")
        self.scratch.cleanup()
        if status not in (0, 1, -signal.SIGKILL):
            raise RuntimeError(f"the server crashed with status {status}:\n{log}")
