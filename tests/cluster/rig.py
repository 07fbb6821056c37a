"""A real cluster on this host: PostgreSQL, S3, a load balancer, and nodes that start from what the chart renders.

    this process ── loopback ── HAProxy ── bridge ── node-1, node-2, node-3, api-1
                                PostgreSQL ──┤
                                SeaweedFS ───┘

The bridge and each node have a network namespace, with no link to the host's network: HAProxy is handed sockets that
listen on the caller's loopback. So sandboxes reach no package registry.

    with Cluster({"host": {"max_sandboxes": 2}}) as cluster:
        sandbox = Sandbox.create(**cluster.sdk_options)     # each request goes to the next node, as do api()'s
        node = cluster.owner(sandbox.sandbox_id)            # see node.py
        node.api("GET", "/v2/sandboxes")                    # this one alone
        node.cut_off("database"); node.heal(); node.stop(signal.SIGKILL); node.kill(); node.start()
        cluster.postgres.crash(); cluster.postgres.start(); cluster.postgres.sql("SELECT 1"); cluster.s3.stop()
        cluster.mend()                                      # undoes all of those, and drains

A start takes a while, so tests share one: the fixture `cluster` mends it and ends its sandboxes after each.
"""

import os
import secrets
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from http.client import HTTPException
from pathlib import Path
from typing import Any, Self

from tests import postgres, s3
from tests.cluster import chart
from tests.cluster.balancer import Balancer, find_haproxy
from tests.cluster.node import PORT, Node
from tests.harness import ALCOVE, ROOT, Client, Reply, wait_for
from tests.lab.namespace import Machine

LEASE_SECONDS = 8
SERVICES = "10.77.0.1"  # The bridge's own address.
DEFAULTS = {"cluster": {"lease_seconds": LEASE_SECONDS, "volume_backup_seconds": 2}, "warm": {"max": 2}}


def missing() -> str | None:
    """Why no cluster can start here."""
    parts = {
        "SeaweedFS": s3.available(),
        "Helm": chart.available(),
        "PostgreSQL": postgres.available(),
        "HAProxy": find_haproxy(),
    }
    absent = [name for name, found in parts.items() if not found]
    return f"a cluster needs {' and '.join(absent)}, which 'scripts/test cluster' installs" if absent else None


def merged(base: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    nested = {key: merged(base[key], more[key]) for key in base.keys() & more.keys() if isinstance(base[key], Mapping)}
    return {**base, **more, **nested}


class Cluster(Client):
    """`config` adds to every node's settings. The nodes in `cold` have a cache_dir of their own, with no template.

    The balancer listens on a free port of the loopback, unless `public_url`, `listen` and `tls` (a certificate and
    its key) say otherwise.
    """

    def __init__(
        self,
        config: Mapping[str, Any] | None = None,
        nodes: int = 3,
        api_nodes: int = 1,
        cold: tuple[str, ...] = (),
        public_url: str = "",
        listen: tuple[str, int] = ("127.0.0.1", 0),
        tls: tuple[Path, Path] | None = None,
    ) -> None:
        self._config = merged(DEFAULTS, config or {})
        self._counts = {"node": nodes, "api": api_nodes}
        self._cold = cold
        self._listen = listen
        self._tls = tls
        self.url = public_url
        self.key = f"e2b_{secrets.token_hex(20)}"
        self.nodes: list[Node] = []  # Those that run sandboxes.
        self.api_nodes: list[Node] = []

    @property
    def servers(self) -> list[Node]:
        return [*self.nodes, *self.api_nodes]

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._build(stack)
            self._start_nodes()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        crashed = [node for node in self.servers if node.process.poll() not in (None, 0, 1, -signal.SIGKILL)]
        reports = [f"{node} ended with status {node.process.poll()}:\n{node.log.read_text()}" for node in crashed]
        self._stack.close()
        if reports:
            raise RuntimeError("\n".join(reports))

    def _build(self, stack: ExitStack) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="alcove-cluster-", dir="/var/tmp"))
        self.directory.chmod(0o755)
        names = {f"{role}-{i + 1}": role for role, count in self._counts.items() for i in range(count)}
        self.switch, *machines = (stack.enter_context(closing(Machine())) for _ in range(len(names) + 1))
        held = [machine.fd for machine in (self.switch, *machines)]
        command = [sys.executable, "-m", "tests.lab.keeper", *map(str, [self.directory, os.getpid(), *held])]
        keeper = subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, pass_fds=held, start_new_session=True)
        stack.enter_context(keeper)

        self.switch.ip("link add bridge type bridge", f"address add {SERVICES}/24 dev bridge", "link set bridge up")
        self.postgres = stack.enter_context(postgres.Postgres(SERVICES, self.switch.entered, self.directory))
        self.s3 = stack.enter_context(s3.S3Server(SERVICES, self.switch.entered, self.directory))

        listener = stack.enter_context(socket.create_server(self._listen, backlog=1024))
        self.port = listener.getsockname()[1]
        self.url = self.url or f"http://localhost:{self.port}"
        pods = chart.render(chart.values(self.postgres.url, self.s3, self.url, self.key, config=self._config))
        ports = {"database": self.postgres.port, "s3": int(self.s3.endpoint.rpartition(":")[2])}
        doors = {}
        for number, ((name, role), machine) in enumerate(zip(names.items(), machines, strict=True), 11):
            cache = Path(chart.CACHE_MOUNT) if role == "node" and name not in self._cold else None
            node = Node(name, machine, f"10.77.0.{number}", pods[role], self.directory, cache, ports)
            stack.callback(node.destroy)
            (self.nodes if role == "node" else self.api_nodes).append(node)
            self._plug_in(node)
            doors[name] = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=1024))
            node.port = doors[name].getsockname()[1]
            node.url, node.key = f"http://localhost:{node.port}", self.key

        addresses = {node.name: f"{node.ip}:{PORT}" for node in self.servers}
        self.balancer = Balancer(self.switch, self.directory, listener, addresses, doors, self._tls)
        stack.callback(self.balancer.close)

    def _plug_in(self, node: Node) -> None:
        self.switch.ip(
            f"link add {node.name} type veth peer name eth0 netns {node.machine.path}",
            f"link set {node.name} master bridge up",
        )
        node.machine.ip(f"address add {node.ip}/24 dev eth0", "link set eth0 up")

    def _start_nodes(self) -> None:
        first, *others = self.servers
        first.start(wait=False)  # Alone, so that the template is uploaded once.
        self.s3.warm_up()
        first.await_ready()
        for node in others:
            node.start(wait=False)
        self.await_ready()

        printed = subprocess.check_output([ALCOVE, "env", "--data-dir", first.data_dir], text=True)
        self.env = dict(word.split("=", 1) for word in shlex.split(printed, comments=True) if "=" in word)
        for node in self.servers:
            node.env = {name: value.replace(self.url, node.url) for name, value in self.env.items()}

    def await_ready(self) -> None:
        """Until every node is ready, and the balancer knows it."""
        for node in self.servers:
            node.await_ready()
        wait_for(lambda: len(self.balancer.rotation()) == len(self.servers), "the balancer to use every node")

    def mend(self) -> None:
        """Starts what is down, heals what is cut off, and undoes drains."""
        self.postgres.start()
        self.s3.start()
        for node in self.servers:
            node.heal()

        def is_well(node: Node) -> bool:
            if not node.is_running():  # One that was declared lost ends only once it hears of that.
                node.start(wait=False)
            with suppress(OSError, HTTPException):
                if b"draining" in node.request("GET", "/ready").body:
                    self.admin(node, "DELETE", "/drain", through=node)
            return node.is_ready()

        wait_for(lambda: all([is_well(node) for node in self.servers]), "every node to be ready", timeout=120)
        self.await_ready()

    def admin(self, node: Node | None, method: str, path: str, body: Any = None, through: Node | None = None) -> Reply:
        """A request about one node, or about none, by default through the balancer. The path is below /admin/api/v1."""
        headers = {"Authorization": f"Bearer {self.key}"} | ({"X-Alcove-Node": node.name} if node else {})
        return (through or self).request(method, f"/admin/api/v1{path}", body, headers)

    def drain(self, node: Node) -> None:
        """Until all that it has is on other nodes."""
        reply = self.admin(node, "POST", "/drain")
        assert reply.status in (200, 202), reply.body

        def progress() -> Any:
            return self.admin(node, "GET", "/status").json["drain"]

        wait_for(lambda: progress()["pending"] == 0, f"{node} to be drained", timeout=120)
        assert progress()["failures"] == []

    def owner(self, sandbox_id: str, key: str = "") -> Node:
        """The node that has the sandbox, by E2B's id. Another tenant's needs its key."""
        reply = self.api("GET", f"/sandboxes/{sandbox_id}", headers={"X-API-Key": key or self.key})
        assert reply.status == 200, reply.body
        listed = self.admin(None, "GET", "/nodes").json["nodes"]
        [name] = [each["name"] for each in listed if each["id"].endswith(reply.json["clientID"])]
        return next(node for node in self.nodes if node.name == name)
