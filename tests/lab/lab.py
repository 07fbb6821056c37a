"""Builds the lab, moves this process into it, and takes it down."""

import asyncio
import os
import re
import resource
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TypeVar
from unittest.mock import patch

from tests.harness import ROOT, RUNTIME, Server
from tests.lab import plan
from tests.lab.authority import Authority
from tests.lab.dns import Dns
from tests.lab.echo import serve_banner, serve_echo
from tests.lab.namespace import Machine, private_mounts
from tests.lab.proxies import Proxies
from tests.lab.record import Event
from tests.lab.services import Services
from tests.lab.web import Web

ETC = {
    "resolv.conf": f"nameserver {plan.RESOLVER}\n",
    "hosts": "127.0.0.1 localhost\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",  # No daemon outside the lab is asked.
}
OUTSIDE_VARIABLES = re.compile(r"^E2B_|_PROXY$|CERT|_CA_|CAINFO", re.IGNORECASE)

E = TypeVar("E", bound=Event)


class Lab:
    def __enter__(self) -> "Lab":
        if len(os.listdir("/proc/self/task")) > 1:
            raise RuntimeError("this process has threads, which would stay outside the lab: give the lab its own")
        with ExitStack() as stack:
            self.build_network(stack)
            self.move_in(stack)
            self.start_services(stack)
            self.stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.stack.close()

    def build_network(self, stack: ExitStack) -> None:
        self.host, self.internet, self.client = (stack.enter_context(closing(Machine())) for _ in range(3))
        self.internet.attach(self.host, "host", plan.HOST_ROUTER, plan.HOST)
        self.internet.attach(self.client, "client", plan.CLIENT_ROUTER, plan.CLIENT)
        self.internet.ip(*(f"address add {address} dev lo" for address in plan.INTERNET))
        self.host.ip(f"address add {plan.HOST_PRIVATE}/32 dev eth0")
        with self.internet.entered():
            Path("/proc/sys/net/ipv4/ip_forward").write_text("1")

    def move_in(self, stack: ExitStack) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="alcove-lab-", dir="/var/tmp"))
        self.directory.chmod(0o755)
        for name, text in ETC.items():
            (self.directory / name).write_text(text)
        stack.enter_context(private_mounts({f"/etc/{name}": self.directory / name for name in ETC}))
        stack.enter_context(self.host.entered())

        with open("/proc/thread-self/ns/mnt") as mounts:
            held = [mounts.fileno(), self.host.fd, self.internet.fd, self.client.fd]
            command = [sys.executable, "-m", "tests.lab.keeper", *map(str, [self.directory, os.getpid(), *held])]
            keeper = subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, pass_fds=held, start_new_session=True)
        stack.enter_context(keeper)

        self.ca = Authority(self.directory)
        variables = {name: value for name, value in os.environ.items() if not OUTSIDE_VARIABLES.search(name)}
        stack.enter_context(patch.dict(os.environ, variables, clear=True, SSL_CERT_FILE=str(self.ca.file)))

    def start_services(self, stack: ExitStack) -> None:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        with self.internet.entered():
            self.services = stack.enter_context(closing(Services(self.ca)))
            self.dns = Dns(self.services)
            self.web = Web(self.services)
            Proxies(self.services, self.dns)
            serve_echo(self.services)
            serve_banner(self.services)
        serve_echo(self.services)

    def server(
        self,
        config: str = "",
        arguments: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
        listen: bool = True,
        warm: bool = False,
        runtime: str = RUNTIME,
    ) -> Server:
        """A server for the host. It trusts the lab's CA, and is cleared away even if this process is killed."""
        return Server(config, self.directory, arguments, environment, listen, runtime, warm=warm)

    def mark(self) -> int:
        """The present point in the record of what has reached the lab's hosts."""
        self.services.call(asyncio.sleep(0))
        return len(self.services.events)

    def since(self, mark: int, kind: type[E]) -> list[E]:
        return [event for event in self.services.events[mark : self.mark()] if isinstance(event, kind)]
