"""Real clients in a sandbox trust the gateway, so a rule's header reaches the host whichever of them asks."""

import hashlib
import os
import subprocess
import sys

import pytest
from e2b import Sandbox

from tests.harness import ALCOVE, ROOT
from tests.lab import Request

URL = "https://api.example.com/trusted"
NETWORK = {"rules": {"api.example.com": [{"transform": {"headers": {"X-Injected": "yes"}}}]}}

FETCH = f'fetch("{URL}").then(reply => process.exit(+!reply.ok))'
CLIENTS = {
    "curl": f"curl -fsS {URL}",
    "wget": f"wget -qO- {URL}",
    "git": f"git ls-remote {URL} || true",  # What answers is no repository.
    "apt": f"/usr/lib/apt/apt-helper download-file {URL} $(mktemp -u)",
    "urllib": f"python -c 'import urllib.request as r; r.urlopen(\"{URL}\")'",
    "pip": f"pip index versions --index-url {URL} greet || true",
    "node": f"node -e '{FETCH}'",
    "node with its own roots": f"node --use-bundled-ca -e '{FETCH}'",  # As in the official builds.
}
INSTALLED_CLIENTS = {
    "requests": f"python -c 'import requests; requests.get(\"{URL}\")'",
    "httpx": f"python -c 'import httpx; httpx.get(\"{URL}\")'",
    "chromium": f"chromium --headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom {URL}",
}

INSTALL = """
    touch /mark
    apt-get update && apt-get install -y --no-install-recommends chromium && pip install requests httpx &&
    find /usr /etc -cnewer /mark ! -type d ! -path '/etc/ssl/*' | tar -cf /clients.tar -T -
"""
PACK = f"""
import sys
from e2b import Sandbox
sandbox = Sandbox.create(timeout=900, metadata={{"alcove.egress": "packages"}})
sandbox.commands.run({INSTALL!r}, user="root", timeout=0)
sys.stdout.buffer.writelines(sandbox.files.read("/clients.tar", format="stream"))
"""
# Tests are collected before the lab begins. The lab has no registry, so this is the way back to one.
OUTSIDE = {kind: os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for kind, name in [("net", "net"), ("mount", "mnt")]}
OUTSIDE_VARIABLES = dict(os.environ)


@pytest.fixture(scope="module")
def clients():
    """An archive of what installing the other clients adds to "base". It is made once, in a sandbox outside the lab."""
    recipe = hashlib.sha256((ROOT / "templates/base/build.sh").read_bytes() + INSTALL.encode()).hexdigest()
    archive = ROOT / f"build/clients-{recipe[:12]}.tar"
    if not archive.exists():
        archive.parent.mkdir(exist_ok=True)
        partial = archive.with_name("clients.partial")
        leave = ["nsenter", *(f"--{kind}=/proc/{os.getpid()}/fd/{fd}" for kind, fd in OUTSIDE.items())]
        with partial.open("wb") as output:
            command = [*leave, ALCOVE, "run", "--", sys.executable, "-c", PACK]
            packed = subprocess.run(command, env=OUTSIDE_VARIABLES, stdout=output, stderr=subprocess.PIPE, text=True)
        if packed.returncode != 0:
            pytest.skip(f"cannot install Chromium, requests and httpx: {packed.stderr[-500:]}")
        for stale in archive.parent.glob("clients-*.tar"):
            stale.unlink()
        partial.rename(archive)
    return archive


@pytest.fixture(scope="module")
def create(lab):
    """Its sandboxes have no authority of the lab's, so only the gateway's can satisfy them."""
    with lab.server("network: {share_host_settings: none}") as server:
        yield lambda: Sandbox.create(network=NETWORK, timeout=900, **server.sdk_options)


@pytest.fixture(scope="module", params=["fresh", "after update-ca-certificates"])
def sandbox(request, create):
    with create() as created:
        if request.param != "fresh":
            created.commands.run("sudo update-ca-certificates --fresh")
        yield created


@pytest.fixture(scope="module")
def equipped(create, clients):
    with create() as created, clients.open("rb") as archive:
        created.files.write("/tmp/clients.tar", archive, request_timeout=0)
        created.commands.run("sudo tar -C / -xf /tmp/clients.tar && rm /tmp/clients.tar", timeout=0)
        yield created


def assert_injected(lab, sandbox, command):
    for prefix in ("", "sudo "):
        mark = lab.mark()
        result = sandbox.commands.run(prefix + command)
        seen = [request for request in lab.since(mark, Request) if request.target.startswith("/trusted")]
        assert {request.headers.get("x-injected") for request in seen} == {"yes"}, prefix + result.stderr


@pytest.mark.parametrize("client", CLIENTS)
def test_clients_of_base(lab, sandbox, client):
    assert_injected(lab, sandbox, CLIENTS[client])


@pytest.mark.timeout(900)
@pytest.mark.parametrize("client", INSTALLED_CLIENTS)
def test_clients_installed_later(lab, equipped, client):
    assert_injected(lab, equipped, INSTALLED_CLIENTS[client])
