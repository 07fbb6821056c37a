"""What sandboxes get of the host's package settings, and the profile "packages"."""

import json
import os
import shutil
import subprocess

import pytest

from tests.blackbox.state import restart
from tests.blackbox.wire import Box
from tests.lab import Query, Request

SECRET = "hunter2"
PACKAGES = {"alcove.egress": "packages"}

SITES = {
    "python.example.org": {"/simple/greet/": b'<a href="greet-1.2.tar.gz">greet-1.2.tar.gz</a>'},
    "extra.example.org": {"/simple/other/": b'<a href="other-3.4.tar.gz">other-3.4.tar.gz</a>'},
    "node.example.org": {
        "/npm/greet": json.dumps(
            {"name": "greet", "dist-tags": {"latest": "5.6.7"}, "versions": {"5.6.7": {"version": "5.6.7"}}}
        ).encode()
    },
    "debian.example.org": {
        "/debian/dists/own/Release": b"Label: Debian\nSuite: own\nDate: Sat, 01 Jan 2000 00:00:00 UTC\n",
        "/debian/dists/own/main/binary-amd64/Packages": b"Package: greet\nVersion: 1\nArchitecture: all\n",
    },
}
FILES = {
    ".config/pip/pip.conf": f"""[global]
        index-url = https://me:{SECRET}@python.example.org/simple/
        extra-index-url =
            http://extra.example.org:8080/simple/
            https://hosted.example.org/{SECRET}0123456789/simple/
    """,
    ".npmrc": f"registry=https://node.example.org/npm/\n//node.example.org/:_authToken={SECRET}\n",
    ".config/go/env": f"GOPROXY=https://{SECRET}@go.example.org|http://localhost:3000,direct\n",
    "apt/sources.list": "deb [trusted=yes arch=amd64] http://debian.example.org/debian own main\n",
    "apt/apt.conf.d/50own": f'Acquire {{ Check-Date "no"; http::Proxy::other.test "http://me:{SECRET}@proxy.test"; }};',
    "apt/status": "",
    "apt/lists/partial/.keep": "",
}


@pytest.fixture(scope="module")
def host(lab, tmp_path_factory):
    """The environment of a host that has a mirror for everything."""
    lab.web.sites.update(SITES)
    home = tmp_path_factory.mktemp("home")
    apt = "".join(f'Dir::{name} "{home}/apt";\n' for name in ("Etc", "State", "Cache"))
    for name, text in {**FILES, "apt.conf": f'{apt}Dir::State::status "{home}/apt/status";'}.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    others = [name for name in os.environ if name.upper().startswith(("PIP_", "UV_", "NPM_", "YARN_", "GO", "XDG_"))]
    return {**dict.fromkeys(others, ""), "HOME": str(home), "APT_CONFIG": str(home / "apt.conf")}


def sharing(lab, host, what, more=""):
    return lab.server(f"network:\n  share_host_settings: {what}\n  {more}", environment=host)


@pytest.fixture(scope="module")
def box(lab, host):
    """With everything shared, and only the registries allowed."""
    if shutil.which("apt-get"):
        subprocess.run(["apt-get", "update", "-o", "APT::Sandbox::User=root"], env={**os.environ, **host}, check=True)
    more = "profiles: {packages: {allow: ['added.example.com:443']}}"
    with sharing(lab, host, "all", more) as server, Box(server, metadata=PACKAGES) as created:
        yield created


def reaches(box, url):
    return box.run(f"curl -fsS {url}").end["status"] == "exit status 0"


def given(box):
    """All that a start puts into a sandbox."""
    return box.output("env; find /etc -type f -newer /etc/apt/sources.list -exec cat {} +")


@pytest.mark.parametrize("what", ["none", "trust"])
def test_less_than_all_names_no_mirror(lab, host, what):
    with sharing(lab, host, what) as server, Box(server) as box, Box(server, metadata=PACKAGES) as confined:
        assert "example.org" not in given(box) and SECRET not in given(box)
        assert not reaches(confined, "http://python.example.org/simple/greet/")
        assert reaches(box, "http://example.org/")
        assert reaches(box, "https://example.org/") == (what == "trust")
        assert box.output("apt-config shell OFF Acquire::Check-Date") == ("OFF='false'" if what == "trust" else "")


@pytest.mark.parametrize(
    ("command", "answer"),
    [
        ("pip index versions greet", "greet (1.2)"),
        ("sudo pip index versions other", "other (3.4)"),
        ("sudo npm view --no-update-notifier greet version", "5.6.7"),
        ("sudo yarn config get npmRegistryServer", "https://node.example.org/npm"),
        ("sudo printenv GOPROXY", "https://go.example.org|direct"),
    ],
)
def test_clients_use_the_mirrors(box, command, answer):
    assert box.output(command, "user").splitlines()[0] == answer


@pytest.mark.skipif(not shutil.which("apt-get"), reason="the host has no apt")
def test_apt_asks_the_mirror(lab, box):
    mark = lab.mark()
    box.run("apt-get update -o Acquire::Retries=0")  # It fails: only Debian can sign what this apt would accept.
    asked = {(request.host, request.target) for request in lab.since(mark, Request)}
    assert ("debian.example.org", "/debian/dists/trixie/InRelease") in asked


def test_credentials_stay_out_with_a_warning(box):
    log = box.server.log.read_text()
    assert "python.example.org" in given(box)
    assert SECRET not in given(box) + log
    assert "mirror for pip and uv, python.example.org, without its credentials" in log
    assert "mirror for pip and uv: its path may hold a credential" in log


def test_packages_allows_the_registries_and_nothing_else(lab, box):
    assert reaches(box, "https://added.example.com/") and reaches(box, "http://extra.example.org:8080/simple/other/")
    assert not reaches(box, "http://extra.example.org/simple/other/")
    assert not reaches(box, "http://python.example.org:8080/simple/greet/")
    mark = lab.mark()
    assert not reaches(box, "https://example.com/") and not reaches(box, "https://hosted.example.org/")
    assert lab.since(mark, Query) == []


def test_uv_and_yarn_stand_in_for_pip_and_npm_until_sharing_ends(lab, host, tmp_path):
    (tmp_path / "uv.toml").write_text('[[index]]\nurl = "https://python.example.org/simple/"\ndefault = true\n')
    (tmp_path / ".yarnrc.yml").write_text('npmRegistryServer: "https://node.example.org/npm"\n')
    if subprocess.run(["grep", "-qsE", "^(index.url|registry)", "/etc/pip.conf", "/etc/npmrc"]).returncode == 0:
        pytest.skip("this host has mirrors of its own for pip or npm")
    own = {**host, "HOME": str(tmp_path), "UV_CONFIG_FILE": str(tmp_path / "uv.toml")}
    with sharing(lab, own, "all") as server, Box(server) as box:
        assert box.output("pip config list") == "global.index-url='https://python.example.org/simple/'"
        assert box.output("npm config get registry") == "https://node.example.org/npm"
        assert box.python("import tomllib; print(tomllib.load(open('/etc/uv/uv.toml', 'rb')))") == str(
            {"index": [{"url": "https://python.example.org/simple/", "default": True}]}
        )
        assert box.post("pause", memory=False).status == 204
        restart(server)
        assert box.post("connect", timeout=300).status == 201
        assert "example.org" not in given(box)
