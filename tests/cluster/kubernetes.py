"""Runs a real kube-apiserver and etcd on loopback. There are no controllers and no kubelet, so no pod ever starts."""

import http.client
import json
import secrets
import ssl
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import trustme

from tests.cluster.chart import find
from tests.harness import wait_for
from tests.s3 import HOST, free_ports


def available() -> bool:
    return all(map(find, ("kube-apiserver", "etcd")))


@dataclass
class Kubernetes:
    port: int
    token: str
    trust: ssl.SSLContext
    kubeconfig: Path

    def request(self, method: str, path: str, body: Any = None) -> tuple[int, Any]:
        connection = http.client.HTTPSConnection(HOST, self.port, timeout=30, context=self.trust)
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        try:
            connection.request(method, path, body and json.dumps(body), headers)
            reply = connection.getresponse()
            return reply.status, json.load(reply) if reply.headers.get_content_type() == "application/json" else None
        finally:
            connection.close()

    def get(self, path: str) -> Any:
        status, body = self.request("GET", path)
        assert status == 200, body
        return body

    def create(self, path: str, manifest: Any) -> None:
        status, body = self.request("POST", path, manifest)
        assert status == 201, body


@contextmanager
def kubernetes(directory: Path) -> Iterator[Kubernetes]:
    port, etcd_port, peer_port = free_ports(3)
    etcd, peer = f"http://{HOST}:{etcd_port}", f"http://{HOST}:{peer_port}"
    authority = trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca.pem")
    identity = authority.issue_cert(HOST)
    identity.cert_chain_pems[0].write_to_path(directory / "cert.pem")
    identity.private_key_pem.write_to_path(directory / "key.pem")
    trust = ssl.create_default_context(cafile=directory / "ca.pem")
    api = Kubernetes(port, secrets.token_hex(16), trust, directory / "kubeconfig")
    (directory / "tokens").write_text(f"{api.token},admin,admin,system:masters\n")
    cluster = {"server": f"https://{HOST}:{port}", "certificate-authority": "ca.pem"}
    kubeconfig = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": api.token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    api.kubeconfig.touch(0o600)
    api.kubeconfig.write_text(json.dumps(kubeconfig))

    programs = {
        "etcd": {
            "data-dir": "etcd",
            "listen-client-urls": etcd,
            "advertise-client-urls": etcd,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            "unsafe-no-fsync": "true",
        },
        "kube-apiserver": {
            "etcd-servers": etcd,
            "bind-address": HOST,
            "advertise-address": HOST,
            "endpoint-reconciler-type": "none",  # It would refuse loopback.
            "secure-port": port,
            "tls-cert-file": "cert.pem",
            "tls-private-key-file": "key.pem",
            "token-auth-file": "tokens",
            "authorization-mode": "RBAC",
            "service-account-issuer": "test",
            "service-account-key-file": "key.pem",
            "service-account-signing-key-file": "key.pem",
            "service-cluster-ip-range": "10.96.0.0/24",
            "allow-privileged": "true",
            "disable-admission-plugins": "ServiceAccount",  # No controller makes the default one.
        },
    }
    log = directory / "log"
    with ExitStack() as stack:
        output = stack.enter_context(log.open("wb"))
        processes = []
        for name, options in programs.items():
            command = [find(name) or name, *(f"--{option}={value}" for option, value in options.items())]
            process = subprocess.Popen(command, cwd=directory, env={}, stdout=output, stderr=output)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)

        def ready() -> bool:
            assert all(process.poll() is None for process in processes), log.read_text()[-4000:]
            try:
                return api.request("GET", "/readyz")[0] == 200
            except OSError:
                return False

        wait_for(ready, "kube-apiserver", timeout=120)
        yield api
