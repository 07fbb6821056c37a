"""The load balancer really spreads requests, and the clients that are not pytest's pass through it."""

import os
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from tests.blackbox.wire import FRAMES, Box, frame, shell
from tests.cluster.balancer import ANSWERED_BY
from tests.harness import ROOT

JS = ROOT / "compat-tests" / "js"


def test_each_request_of_a_connection_goes_to_another_node(cluster):
    box = Box(cluster)
    assert box.upload("/note", b"same").status == 200
    asked = []
    with closing(cluster.connection()) as connection:
        for _ in cluster.servers:
            connection.request("GET", "/files?path=/note", headers=box.headers)
            reply = connection.getresponse()
            assert (reply.status, reply.read()) == (200, b"same")
            asked.append(reply.headers[ANSWERED_BY])
    assert sorted(asked) == sorted(node.name for node in cluster.servers)


def test_a_relayed_stream_of_a_killed_sandbox_ends_in_a_reset(cluster):
    """Older SDKs need that, and the balancer would hide it."""
    box = Box(cluster)
    with closing(cluster.api_nodes[0].connection()) as connection:
        connection.request("POST", "/process.Process/Start", frame(shell("sleep 600")), box.headers | FRAMES)
        reply = connection.getresponse()
        assert reply.status == 200
        assert box.kill() == 204
        with pytest.raises(ConnectionResetError):
            reply.read()


def test_the_first_example_of_space(cluster, tmp_path):
    command = [sys.executable, "-I", "-S", ROOT / "compat-tests" / "space" / "first_sandbox.py"]
    variables = cluster.env | {"TMPDIR": str(tmp_path)}
    done = subprocess.run(command, input="y\n", env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "\nHello from SPACE\n" in done.stdout and "Deleted sbx_" in done.stdout


@pytest.mark.skipif(
    not (shutil.which("node") and (JS / "node_modules").exists()), reason="'scripts/test cluster' installs the SDK"
)
@pytest.mark.parametrize("file", sorted(path.name for path in JS.glob("*.test.mjs")))
def test_the_javascript_sdk(cluster, file):
    variables = {name: value for name, value in os.environ.items() if not name.startswith("E2B_")} | cluster.env
    command = ["node", "--test", "--test-timeout=120000", "--test-reporter=spec", JS / file]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
