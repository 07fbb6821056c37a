"""Choosing the runtime where KVM works. tests/blackbox/test_fallback.py has the hosts where it does not."""

import struct
import subprocess

import pytest

from tests.blackbox.wire import Box, alcove
from tests.harness import CGROUP_ROOT, FIRECRACKER, Server

pytestmark = pytest.mark.firecracker_only

LAST_WORDS = "this kernel is no good"


def hanging_kernel() -> bytes:
    """An ELF that writes a line to the serial port, and halts."""
    code = b"\x66\xba\xf8\x03"  # mov dx, 0x3f8
    code += b"".join(b"\xb0%c\xee" % byte for byte in f"{LAST_WORDS}\n".encode())  # mov al, byte; out dx, al
    code += b"\xf4\xeb\xfd"  # hlt, for ever
    address = 16 << 20
    header = (
        b"\x7fELF\2\1\1" + bytes(9) + struct.pack("<HHIQQQIHHHHHH", 2, 62, 1, address, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    )
    return header + struct.pack("<IIQQQQQQ", 1, 5, 120, address, address, len(code), len(code), 1) + code


def leftovers():
    vms = subprocess.run(["pgrep", "-x", "firecracker"], capture_output=True).stdout.split()
    return {*vms, *CGROUP_ROOT.glob("alcove-*"), *CGROUP_ROOT.glob("*/alcove-*")}


def test_auto_chooses_firecracker_without_a_warning():
    with Server(runtime="auto") as server, Box(server) as box:
        assert box.info()["runtime"] == "firecracker"
        assert "weaker boundary" not in server.log.read_text()


def test_doctor_boots_a_vm(tmp_path):
    server = Server(f"data_dir: {tmp_path}", runtime="auto")
    with server.scratch:
        before = leftovers()
        result = alcove("doctor", "--config", server.config)
    assert result.returncode == 0, result
    assert "ok    Firecracker" in result.stdout
    assert "This host can run the 'firecracker' runtime" in result.stdout
    assert leftovers() <= before


@pytest.fixture
def hanging(tmp_path):
    """Runs alcove with a kernel that hangs, and a cache of its own for the verdict."""
    (tmp_path / "vmlinux").write_bytes(hanging_kernel())
    settings = f"""
        cache_dir: {tmp_path}/cache
        data_dir: {tmp_path}/data
        firecracker: {{directory: {FIRECRACKER}, kernel: {tmp_path}/vmlinux, boot_timeout_seconds: 5}}
    """

    def run(command, runtime):
        (tmp_path / "config.yaml").write_text(f"{settings.rstrip()}\n        runtime: {runtime}\n")
        return alcove(command, "--config", tmp_path / "config.yaml")

    before = leftovers()
    yield run
    assert leftovers() <= before
    assert not list(tmp_path.glob("cache/alcove-*"))


def test_a_boot_that_hangs_times_out_and_shows_the_console(hanging):
    for _ in range(2):  # A timeout is no verdict to keep.
        result = hanging("serve", "firecracker")
        assert result.returncode == 1 and "booting a VM" in result.stderr
        assert "within 5 seconds" in result.stderr and LAST_WORDS in result.stderr


def test_auto_falls_back_when_the_boot_hangs(hanging):
    report = hanging("doctor", "auto").stdout
    assert report.startswith("warn  Firecracker") and LAST_WORDS in report
    assert "ok    user namespaces" in report  # Only containers need them.
