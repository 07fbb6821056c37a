"""The package clients in "base" against their real registries, which are all that these tests reach."""

import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.one_host("the nodes' network has no registries")

# For each client: how this host's own would fetch the package, and how a sandbox installs and uses it.
CLIENTS = {
    "pip": (
        [sys.executable, "-m", "pip", "download", "--no-cache-dir", "--retries=0", "six"],
        "pip install --disable-pip-version-check six && python -c 'import six'",
    ),
    "npm": (
        ["npm", "view", "--prefer-online", "--fetch-retries=0", "--no-update-notifier", "is-number", "version"],
        "npm install --no-audit --no-update-notifier is-number && node -e 'require(\"is-number\")'",
    ),
    "apt": (
        ["apt-get", "download", "hostname"],
        "sudo apt-get update --error-on=any && sudo apt-get install -y hello && hello",
    ),
}


@pytest.fixture(scope="module", params=CLIENTS)
def install(request, tmp_path_factory):
    fetch, command = CLIENTS[request.param]
    directory = tmp_path_factory.mktemp(request.param)
    if not shutil.which(fetch[0]) or subprocess.run(fetch, cwd=directory, capture_output=True).returncode != 0:
        pytest.skip(f"this host itself cannot reach the registry of {request.param}")
    return command


@pytest.mark.parametrize("metadata", [{}, {"alcove.egress": "packages"}], ids=["default", "packages"])
def test_install(server, create, install, metadata):
    sandbox = create(metadata=metadata)
    sandbox.commands.run(install, timeout=200)
    entries = server.api("GET", f"/v2/sandboxes/{sandbox.sandbox_id}/logs").json["logs"]
    assert [entry["message"] for entry in entries if entry["fields"].get("event") == "egress_denied"] == []
