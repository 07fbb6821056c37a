"""The test VM is killed while it pauses, saves snapshots and writes to a volume, all at once.

That loses all that its kernel had not sent to the disk. The disk itself loses and reorders nothing. The data directory
is on ext4, so the pool is an image, and a sync has three filesystems to pass.
"""

import json
import subprocess
import sys
from collections import Counter

import pytest

from tests.harness import ROOT

KINDS = ("pause", "snapshot", "volume")


def run_until(directory, enough):
    """Cuts the power the moment that the promises of this boot are enough, and returns them."""
    machine = [sys.executable, "-m", "tests.vm", "--limit=1200", "--share", directory, "--disk", directory / "disk"]
    command = [*machine, "--", "python", "-m", "tests.power.writer", directory / "ledger"]
    counts = Counter()
    with (
        subprocess.Popen(command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as vm,
        (directory / "ledger").open("a") as ledger,
    ):
        try:
            for line in vm.stdout:
                ledger.write(line)
                counts[kind := json.loads(line)["kind"]] += 1
                if enough(counts, kind):
                    return counts
        finally:
            vm.terminate()  # It kills QEMU.
    pytest.fail(f"the VM ended by itself, after {counts}")


@pytest.mark.timeout(3600)
def test_all_that_was_acknowledged_is_there_after_a_power_cut(tmp_path):
    subprocess.run(["mkfs.ext4", "-q", tmp_path / "disk", "8G"], check=True, stdout=subprocess.DEVNULL)
    try:
        for last in KINDS:
            counts = run_until(
                tmp_path, lambda counts, kind, last=last: kind == last and min(map(counts.__getitem__, KINDS)) >= 2
            )
            print(f"cut right after a {last}: {dict(counts)}")
        run_until(tmp_path, lambda counts, kind: kind == "checked")
    finally:
        (tmp_path / "disk").unlink()
