"""The test VM is killed while it pauses, while it saves snapshots, and while it writes to a volume.

That loses all that its kernel had not sent to the disk. The disk itself loses and reorders nothing. The data directory
is on ext4, so the pool is an image, and a sync has three filesystems to pass. Each kind of work has a boot to itself,
so that another's sync cannot hide one that it lacks.
"""

import json
import subprocess
import sys

import pytest

from tests.harness import ROOT


def work_until_cut(directory, kind, promises):
    """Checks the ledger, and cuts the power the moment that so many promises have been added to it."""
    machine = [sys.executable, "-m", "tests.vm", "--limit=1200", "--share", directory, "--disk", directory / "disk"]
    command = [*machine, "--", "python", "-m", "tests.power.writer", directory / "ledger", kind]
    with (
        (directory / "ledger").open("a") as ledger,
        subprocess.Popen(command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as vm,
    ):
        lines = [vm.stdout.readline() for _ in range(1 + promises)]
        vm.terminate()  # It kills QEMU.
        ledger.writelines(lines)
    assert [line and json.loads(line)["kind"] for line in lines] == ["checked", *[kind] * promises]


@pytest.mark.timeout(3600)
def test_all_that_was_acknowledged_is_there_after_a_power_cut(tmp_path):
    subprocess.run(["mkfs.ext4", "-q", tmp_path / "disk", "8G"], check=True, stdout=subprocess.DEVNULL)
    try:
        for kind, promises in (("pause", 5), ("snapshot", 3), ("volume", 20), ("volume", 0)):
            work_until_cut(tmp_path, kind, promises)
    finally:
        (tmp_path / "disk").unlink()
