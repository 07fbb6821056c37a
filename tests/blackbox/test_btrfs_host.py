"""A data directory on btrfs is the pool itself."""

import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.blackbox.state import Keeper, assert_empties
from tests.harness import Server, wait_for


@pytest.fixture
def btrfs():
    with tempfile.TemporaryDirectory(prefix="alcove-btrfs-", dir="/var/tmp") as scratch:
        image, mount = Path(scratch, "image"), Path(scratch, "mount")
        mount.mkdir()
        subprocess.run(["truncate", "--size=8G", image], check=True)
        subprocess.run(["mkfs.btrfs", "--quiet", image], check=True, capture_output=True)
        subprocess.run(["mount", "-o", "loop", image, mount], check=True)
        yield mount
        wait_for(lambda: subprocess.run(["umount", mount], capture_output=True).returncode == 0, "the unmount")


def test_sandboxes_run_pause_and_are_adopted_without_an_image(btrfs):
    with Server(parent=btrfs) as server:
        box = Keeper(server)
        assert not (server.data_dir / "pool.img").exists()
        box.pause()
        server.stop(signal.SIGKILL)
        server.start()
        box.assert_wakes()
        assert_empties(server)
