"""The lab itself. A host that sees nothing proves something only if it sees what does come."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.blackbox.wire import alive
from tests.harness import ROOT, wait_for
from tests.lab import Contact, Handshake, Query, Request, Tunnel, plan

LOGIN = f"{plan.PROXY_USER}:{plan.PROXY_PASSWORD}"


def curl(lab, *arguments):
    return json.loads(lab.client.run(["curl", "-sS", "--cacert", lab.ca.file, *arguments]))


def test_the_lab_has_no_way_out(lab):
    links = json.loads(lab.internet.run(["ip", "-json", "link", "show", "up"]))
    assert {link["ifname"] for link in links} == {"lo", "host", "client"}
    assert lab.internet.run(["ip", "route", "show", "default"]) == ""


def test_the_lab_notes_what_reaches_it(lab):
    mark = lab.mark()
    assert curl(lab, "https://alias.test/a?b", "-d", "text")["source"] == plan.CLIENT
    assert Query(plan.CLIENT, plan.RESOLVER, 53, "udp", "alias.test", "A") in lab.since(mark, Query)
    assert Contact(plan.CLIENT, plan.ORG, 443, "tcp") in lab.since(mark, Contact)
    assert lab.since(mark, Handshake) == [Handshake(plan.CLIENT, plan.ORG, 443, "alias.test")]
    assert [(one.target, one.secure, one.body) for one in lab.since(mark, Request)] == [("/a?b", True, b"text")]


@pytest.mark.parametrize("name", ["untrusted.test", "misnamed.test", "expired.test"])
def test_the_labs_bad_certificates_are_bad(lab, name):
    with pytest.raises(RuntimeError, match="status 60"):
        curl(lab, f"https://{name}/")


@pytest.mark.parametrize("proxy", [f"socks5h://{LOGIN}@proxy.test:1081", f"https://{LOGIN}@proxy.test:3443"])
def test_the_labs_proxies_serve_curl(lab, proxy):
    mark = lab.mark()
    assert curl(lab, "--proxy", proxy, "--proxy-cacert", lab.ca.file, "https://example.com/")["source"] == plan.PROXY
    assert [(one.target, one.user) for one in lab.since(mark, Tunnel)] == [("example.com:443", plan.PROXY_USER)]


def test_a_lab_that_is_killed_leaves_nothing():
    program = """if True:
        from e2b import Sandbox
        from tests.lab import Lab
        with Lab() as lab, lab.server() as server:
            Sandbox.create(**server.sdk_options).commands.run("true")
            print(server.process.pid, lab.directory, *server.cgroups(), flush=True)
            input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], cwd=ROOT, text=True, **pipes) as owner:
        pid, *paths = owner.stdout.readline().split()
        owner.send_signal(signal.SIGKILL)
    wait_for(lambda: not alive(int(pid)) and not any(Path(path).exists() for path in paths), "the lab to go")
