"""HAProxy in front of a cluster. It sends each request, even of one connection, to the next node that is ready."""

import csv
import shutil
import socket
import subprocess
from collections.abc import Mapping
from pathlib import Path

from tests.harness import ROOT, wait_for
from tests.lab.namespace import Machine

ANSWERED_BY = "X-Balanced-To"  # In each reply: the node that the request was sent to.
SETTINGS = f"""
defaults
    mode http
    option abortonclose
    option forwardfor
    option http-no-delay
    option http-server-close
    option redispatch 1
    retries 3
    timeout connect 2s
    timeout check 5s
    timeout client 1d
    timeout server 1d
backend nodes
    balance roundrobin
    option httpchk GET /ready
    http-response set-header {ANSWERED_BY} %s
    default-server check inter 250ms rise 1 fall 1
"""


def find_haproxy() -> str | None:
    return shutil.which(ROOT / "build" / "haproxy" / "usr" / "sbin" / "haproxy") or shutil.which("haproxy")


class Balancer:
    """Runs on `machine`, and takes its clients from sockets of any namespace.

    `nodes` has each node's address, and `doors` a further socket for each, which leads to that node alone.
    """

    def __init__(
        self,
        machine: Machine,
        directory: Path,
        listener: socket.socket,
        nodes: Mapping[str, str],
        doors: Mapping[str, socket.socket],
        tls: tuple[Path, Path] | None,
    ) -> None:
        self.control = directory / "haproxy.sock"
        lines = ["global", "maxconn 4000", f"stats socket {self.control}", SETTINGS]
        lines += [f"server {name} {address}" for name, address in nodes.items()]
        lines += ["frontend all", "default_backend nodes", f"bind fd@{listener.fileno()}"]
        if tls:
            (directory / "haproxy.pem").write_text("".join(path.read_text() for path in tls))
            lines[-1] += f" ssl crt {directory / 'haproxy.pem'}"
        for name, door in doors.items():
            lines += [f"listen {name}", f"bind fd@{door.fileno()}", "retries 0", f"server {name} {nodes[name]}"]
        config, log = directory / "haproxy.cfg", directory / "haproxy.log"
        config.write_text("\n".join([*lines, ""]))

        sockets = [each.fileno() for each in (listener, *doors.values())]
        with log.open("w") as output, machine.entered():
            command = [str(find_haproxy()), "-db", "-f", str(config)]
            self.process = subprocess.Popen(command, stdout=output, stderr=output, pass_fds=sockets)
        wait_for(lambda: self.control.exists() or self.process.poll() is not None, "HAProxy to start")
        if self.process.poll() is not None:
            raise RuntimeError(f"HAProxy did not start:\n{log.read_text()}")

    def close(self) -> None:
        self.process.kill()
        self.process.wait()

    def rotation(self) -> set[str]:
        """The nodes that get requests now."""
        with socket.socket(socket.AF_UNIX) as control:
            control.connect(str(self.control))
            control.sendall(b"show stat\n")
            with control.makefile() as table:
                return {row["svname"] for row in csv.DictReader(table) if row["check_status"].endswith("L7OK")}
