"""Namespaces without names: only descriptors and processes hold them, so they cannot be left behind."""

import ctypes
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

CLONE_FS = 0x200
CLONE_NEWNS = 0x20000
CLONE_NEWNET = 0x40000000


def call(function: str, *arguments: int) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


@contextmanager
def coming_back(kind: str) -> Iterator[None]:
    """Returns this thread to its present namespace of that kind."""
    with open(f"/proc/thread-self/ns/{kind}") as home:
        try:
            yield
        finally:
            call("setns", home.fileno(), 0)


class Machine:
    """A network namespace. It starts with nothing but its loopback."""

    def __init__(self) -> None:
        with coming_back("net"):
            call("unshare", CLONE_NEWNET)
            self.fd = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        self.path = f"/proc/{os.getpid()}/fd/{self.fd}"
        self.ip("link set lo up")

    def close(self) -> None:
        os.close(self.fd)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """The sockets, threads and programs that this thread makes meanwhile belong to this machine for good."""
        with coming_back("net"):
            call("setns", self.fd, CLONE_NEWNET)
            yield

    def run(
        self,
        command: Sequence[str | Path],
        env: Mapping[str, str] | None = None,
        input: str = "",
        cwd: Path | None = None,
        timeout: float = 120,
    ) -> str:
        """What a program that must succeed prints. Its environment is `env`, PATH and nothing else."""
        variables = {"PATH": os.environ["PATH"], **(env or {})}
        with self.entered():
            result = subprocess.run(
                command, env=variables, input=input, cwd=cwd, timeout=timeout, capture_output=True, text=True
            )
        if result.returncode != 0:
            raise RuntimeError(f"{command[0]} ended with status {result.returncode}:\n{result.stdout}{result.stderr}")
        return result.stdout

    def ip(self, *commands: str) -> None:
        self.run(["ip", "-batch", "-"], input="".join(f"{command}\n" for command in commands))

    def attach(self, other: "Machine", link: str, router: str, address: str) -> None:
        """Gives the other machine that address, and this one as its router."""
        self.ip(
            f"link add {link} type veth peer name eth0 netns {other.path}",
            f"address add {router}/28 dev {link}",
            f"link set {link} up",
        )
        # Without IPv6 addresses, no route appears later by itself.
        other.ip(
            "link set eth0 addrgenmode none",
            f"address add {address}/28 dev eth0",
            "link set eth0 up",
            f"route add default via {router}",
        )


@contextmanager
def private_mounts(replacements: Mapping[str, Path]) -> Iterator[None]:
    """Moves this thread to a mount namespace in which those files are replaced."""
    directory = os.getcwd()
    with coming_back("mnt"):
        call("unshare", CLONE_NEWNS)
        try:
            subprocess.run(["mount", "--make-rprivate", "/"], check=True)
            # The copies of other servers' mounts would keep their loop devices busy.
            for line in reversed(Path("/proc/thread-self/mounts").read_text().splitlines()):
                if (target := line.split()[1]).startswith("/var/tmp/alcove-"):
                    subprocess.run(["umount", "--no-mtab", "--lazy", target], stderr=subprocess.DEVNULL)
            for target, source in replacements.items():
                subprocess.run(["mount", "--no-mtab", "--bind", source, target], check=True)
            yield
        finally:
            call("unshare", CLONE_FS)  # A thread that shares its root with others may not change namespaces.
    os.chdir(directory)
