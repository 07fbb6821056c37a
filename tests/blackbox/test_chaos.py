"""A short run of tests/chaos. The lab takes a process of its own."""

import subprocess
import sys

from tests.blackbox.state import need_criu
from tests.harness import ROOT, Server


def test_random_calls_lose_nothing_to_faults(server: Server):
    need_criu(server)
    command = [
        sys.executable,
        "-m",
        "tests.chaos",
        "--seconds=20",
        "--sandboxes=40",
        "--faults=8",
        "--clients=4",
        "--brief=0.1",
    ]
    run = subprocess.run([*command, "--seed=1"], cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert run.returncode == 0, run.stdout
    assert run.stdout.endswith(" sandboxes and 8 faults: nothing was lost or left behind\n")
