"""After a reboot of the host, and after a guest's death, each sandbox comes back from the best that is left of it."""

import signal
import subprocess

import pytest

from tests.blackbox.state import (
    SUSPEND_AT_ONCE,
    Keeper,
    assert_empties,
    assert_tidy,
    kill_guests,
    need_criu,
    query,
    restart,
)
from tests.blackbox.wire import guest_pids, settles
from tests.harness import Server, wait_for

REBOOTED = "The host rebooted: its processes are lost, and it will start again from "


def leave_mounted(disk):
    """Sets the flag with which ext4 marks a filesystem that is in use."""
    with disk.open("r+b") as image:
        image.seek(1024 + 0x60)
        flags = image.read(1)[0]
        image.seek(-1, 1)
        image.write(bytes([flags | 0x4]))


def reboot(server, power_cut=False):
    """Takes from this server what a reboot would: its processes, its cgroups and its mount."""
    server.stop(signal.SIGKILL)
    kill_guests(server)
    wait_for(lambda: not guest_pids(server), "the cgroups to empty")
    for parent in server.cgroups():
        for group in sorted((path for path in parent.glob("**/") if path.is_dir()), reverse=True):
            group.rmdir()
    wait_for(lambda: not any("/disks/" in file for file in server.loop_devices()), "the disks to be let go")
    for disk in server.data_dir.glob("pool/disks/*") if power_cut else []:
        leave_mounted(disk)
    if (server.data_dir / "pool.img").exists():
        unmount = ["umount", server.data_dir / "pool"]
        wait_for(lambda: subprocess.run(unmount, capture_output=True).returncode == 0, "the pool to unmount")
    wait_for(lambda: not server.loop_devices(), "the loop devices to go")
    query(server, "UPDATE sandboxes SET host_boot = 'an earlier one'")
    server.start()


def described(box):
    info = box.info()
    return info["state"], info.get("memoryLost", False), info.get("pauseMode")


def test_paused_comes_back_from_its_disk_and_says_so(own_server):
    box = Keeper(own_server)
    box.pause()
    reboot(own_server)
    settles(lambda: described(box), ("paused", True, "filesystem"))
    assert box.log("error") == [REBOOTED + "its latest snapshot"]
    assert_tidy(own_server)
    assert box.post("connect", timeout=300).json["memoryLost"] is True
    box.assert_whole(memory=False)
    box.pause()
    assert described(box) == ("paused", False, "full")
    assert_empties(own_server)


def test_suspended_and_snapshots_come_back_with_memory():
    with Server(SUSPEND_AT_ONCE) as server:
        need_criu(server)
        box = Keeper(server)
        template = box.snapshot()["snapshotID"]
        box.pause()
        settles(box.stored, "suspended")
        reboot(server)
        assert (described(box), box.log("error")) == (("paused", False, "full"), [])
        box.assert_wakes()
        box.copy_from(template).assert_whole()
        assert_empties(server)


@pytest.mark.parametrize("memory", [False, True], ids=["disk", "full"])
def test_running_comes_back_from_its_latest_automatic_snapshot(own_server, memory):
    if memory:
        need_criu(own_server)
    box = Keeper(own_server)
    restart(own_server, f"snapshots: {{{'full' if memory else 'disk'}_interval_seconds: 1}}")
    wait_for(lambda: box.stored("snapshot"), "an automatic snapshot")
    restart(own_server)
    box.output("echo too late >/kept; sync /kept")
    reboot(own_server, power_cut=True)
    settles(lambda: described(box)[:2], ("paused", True))
    assert box.log("error") == [REBOOTED + "its latest snapshot"]
    assert_tidy(own_server)
    box.assert_wakes(memory)
    assert_empties(own_server)


@pytest.mark.container_only("a VM that dies loses what it has not synced")
def test_running_keeps_its_disk_over_an_orderly_reboot(own_server):
    box = Keeper(own_server)
    box.pause()
    box.assert_wakes()
    box.output("echo newer than any snapshot >/late")
    reboot(own_server)
    settles(lambda: box.log("error"), [REBOOTED + "its disk"])
    box.assert_wakes(memory=False)
    assert box.output("cat /late").strip() == "newer than any snapshot"
    assert_empties(own_server)


def test_a_disk_that_a_reboot_left_as_the_only_copy_goes_to_storage(own_server):
    box = Keeper(own_server)
    box.pause()
    reboot(own_server)
    wait_for(lambda: "Snapshot stored" in box.log("info"), "the upload")


def test_running_with_no_snapshot_comes_back_from_its_disk(own_server):
    box = Keeper(own_server)
    box.output("sync /kept")
    reboot(own_server)
    settles(lambda: described(box), ("paused", True, "filesystem"))
    assert box.log("error") == [REBOOTED + "its disk"]
    box.assert_wakes(memory=False)
    assert_empties(own_server)


def test_paused_guest_that_dies_keeps_its_files(own_server):
    box = Keeper(own_server)
    box.pause()
    kill_guests(own_server)
    settles(lambda: described(box), ("paused", True, "filesystem"))
    assert_tidy(own_server)
    box.assert_wakes(memory=False)
    assert_empties(own_server)
