"""Other people's clients, from the registries. They are installed under build/, and then run in the lab.

That takes a pytest of its own: see tests/lab/__init__.py.
"""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster.rig import Cluster, missing
from tests.harness import BALANCED, ROOT, wait_for
from tests.lab import Lab, plan, stand_ins

HOME = ROOT / "build" / "clients"
JS = {"1.13": "~1.13.2", "2.0": "~2.0.1", "2.45": "~2.45.0", "newest": "latest"}
PYTHON = {"1": "e2b==1.*", "2.0": "e2b==2.0.*", "2.45": "e2b==2.45.*"}  # The newest is that of this environment.
# Pinned, since each release adds checks that the provider has yet to meet.
INSPECT, PROVIDER = "inspect-ai==0.3.298", "inspect-sandboxes==0.6.1"


def call(*command):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def environment(name, python, *installs):
    """The interpreter of a virtual environment. Each of `installs` is the arguments of one `pip install`."""
    own, stamp = HOME / name / "bin" / "python", HOME / name / "installed"
    if not (own.exists() and stamp.exists() and stamp.read_text() == repr(installs)):
        call(python, "-m", "venv", "--clear", "--without-pip", HOME / name)
        for arguments in installs:
            call(python, "-m", "pip", "--python", own, "install", "--no-compile", *arguments)
        stamp.write_text(repr(installs))
    return own


def recent_python():
    """Inspect's provider needs 3.12, which Debian 12 lacks."""
    conda = HOME / "python-conda"
    for python in (sys.executable, conda / "bin" / "python", *(f"python3.{minor}" for minor in (12, 13, 14))):
        probe = [python, "-c", "import pip, sys; exit(sys.version_info < (3, 12))"]
        if shutil.which(python) and subprocess.run(probe, capture_output=True).returncode == 0:
            return python
    if not shutil.which("micromamba"):
        return None
    channel = ["--override-channels", "--channel", "conda-forge"]
    call("micromamba", "create", "--yes", "--always-copy", "--prefix", conda, *channel, "python=3.13", "pip")
    return conda / "bin" / "python"


def install_inspect():
    if python := recent_python():
        # The package also has providers for two other clouds, whose SDKs are large.
        return environment("inspect", python, [INSPECT, "e2b"], ["--no-deps", PROVIDER])
    return None


def install_js():
    packages = [f"e2b-{name}@npm:e2b@{release}" for name, release in JS.items()]
    call("npm", "--prefix", HOME / "js", "install", "--no-audit", "--no-fund", "--ignore-scripts", *packages)
    return HOME / "js"


def balanced_cloud(lab):
    domain = stand_ins.DOMAIN
    return Cluster(public_url=f"https://{domain}", listen=(plan.HOST, 443), tls=lab.ca.issue(domain, f"*.{domain}"))


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.timeout(900))  # Whichever comes first waits for the installs.


def pytest_generate_tests(metafunc):
    for name, releases in {"js_release": [*JS], "python_release": [*PYTHON, "newest"]}.items():
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, releases)


@pytest.fixture(scope="session")
def installed():
    """Each client's interpreter, or its directory."""
    (HOME / "js").mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(3) as pool:
        jobs = {"inspect": pool.submit(install_inspect), "js": pool.submit(install_js)}
        for release, requirement in PYTHON.items():
            jobs[release] = pool.submit(environment, f"python-{release}", sys.executable, [requirement])
    wait_for(lambda: len(os.listdir("/proc/self/task")) == 1, "the installers' threads to end")
    return {name: job.result() for name, job in jobs.items()} | {"newest": sys.executable}


@pytest.fixture(scope="session")
def cloud(installed):
    if BALANCED and (why := missing()):
        pytest.skip(why)
    with Lab() as lab, balanced_cloud(lab) if BALANCED else stand_ins.cloud(lab) as server:
        yield lab, server


@pytest.fixture
def client(cloud):
    """Runs a program on another machine, with a key and a domain, and returns what it prints."""
    lab, server = cloud
    variables = stand_ins.client_variables(lab, server) | {"HOME": str(lab.directory), "PYTHONDONTWRITEBYTECODE": "1"}
    yield lambda *command, **options: lab.client.run(command, variables, timeout=240, **options)
    left = server.api("GET", "/v2/sandboxes").json
    for sandbox in left:
        server.api("DELETE", f"/sandboxes/{sandbox['sandboxID']}")
    assert left == []
