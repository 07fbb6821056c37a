"""Where Firecracker cannot run, `auto` uses containers and says why, and `firecracker` does not start."""

import os
import re
from pathlib import Path

import pytest

from tests.blackbox.wire import Box, alcove
from tests.harness import Server

HAS_KVM = os.access("/dev/kvm", os.W_OK) and re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())
REASON = "/nonexistent" if HAS_KVM else "/dev/kvm"


def without_firecracker(runtime):
    return Server(runtime=runtime, firecracker={"directory": "/nonexistent"})


def test_auto_falls_back_and_says_why():
    with without_firecracker("auto") as server, Box(server) as box:
        assert box.info()["runtime"] == "container"
        [warning] = [line for line in server.log.read_text().splitlines() if "weaker boundary" in line]
        assert REASON in warning


def test_doctor_says_why():
    server = without_firecracker("auto")
    with server.scratch:
        result = alcove("doctor", "--config", server.config)
    assert result.returncode == 0
    assert re.search(f"^warn  Firecracker: .*{REASON}", result.stdout, re.MULTILINE)
    assert "This host can run the 'container' runtime" in result.stdout


def test_firecracker_by_name_does_not_fall_back():
    with (
        pytest.raises(RuntimeError, match=f"Firecracker cannot run here: .*{REASON}"),
        without_firecracker("firecracker"),
    ):
        pass
