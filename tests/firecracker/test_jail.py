"""What confines Firecracker itself, seen from the host."""

import os
from pathlib import Path

import pytest

from tests.blackbox.wire import MIB, Box
from tests.firecracker.support import slot_of, status_of, vm_pid
from tests.harness import read_or_empty

pytestmark = pytest.mark.firecracker_only


@pytest.fixture(scope="module")
def processes(server, box):
    """Where /proc has the VMs of `box` and of a neighbour."""
    with Box(server, timeout=3600) as neighbour:
        yield [Path(f"/proc/{vm_pid(one)}") for one in (box, neighbour)]


def test_each_has_ids_of_its_own_and_no_privilege(processes):
    ours, theirs = map(status_of, processes)
    for kind in ("Uid", "Gid"):
        [own_id] = set(ours[kind].split())
        assert int(own_id) > 65535 and own_id not in theirs[kind].split()
    assert ours["Groups"] == ""
    assert int(ours["CapEff"], 16) == int(ours["CapPrm"], 16) == int(ours["CapAmb"], 16) == 0


@pytest.mark.parametrize("kind", ["mnt", "net", "pid"])
def test_each_has_its_own_namespace(processes, kind):
    assert len({os.readlink(process / "ns" / kind) for process in (*processes, Path("/proc/self"))}) == 3


def test_its_root_is_its_jail(server, box, processes):
    [jail] = [jail for jail in server.jails() if jail.name == slot_of(box)]
    assert (processes[0] / "root").samefile(jail / "root")
    assert len((processes[0] / "mountinfo").read_text().splitlines()) == 1
    assert not {"etc", "proc", "sys", "usr", "var"} & set(os.listdir(jail / "root"))


def test_it_holds_no_directory_and_none_of_the_servers_files(server, processes):
    held = list((processes[0] / "fd").iterdir())
    assert not [descriptor for descriptor in held if descriptor.is_dir()]
    for private in (server.log, server.data_dir / "alcove.db"):
        assert not [descriptor for descriptor in held if descriptor.exists() and descriptor.samefile(private)]
    assert (processes[0] / "environ").read_bytes() == b""


def test_what_two_vms_share_neither_can_write(processes):
    ours, theirs = ({(stat := path.stat()).st_ino: stat for path in (one / "root").iterdir()} for one in processes)
    shared = [ours[inode] for inode in ours.keys() & theirs.keys()]
    assert shared, "the two do not map one memory file"
    assert {(stat.st_uid, stat.st_mode & 0o022) for stat in shared} == {(0, 0)}


def test_its_network_has_the_tap_and_the_link(processes):
    devices = [line.split(":")[0].strip() for line in (processes[0] / "net/dev").read_text().splitlines()[2:]]
    assert {"eth0", "tap0"} <= set(devices)


def test_its_cgroup_limits_its_memory(server, box):
    files = [
        parent / slot_of(box) / name for parent in server.cgroups() for name in ("memory.max", "memory.limit_in_bytes")
    ]
    [limit] = [int(text) for text in map(read_or_empty, files) if text]
    assert 1 < limit / (box.info()["memoryMB"] * MIB) < 1.25


def test_every_thread_has_a_seccomp_filter(processes):
    if b"GLIBC_TUNABLES" in (processes[0] / "exe").read_bytes():
        pytest.skip("this Firecracker is built with glibc, and such a build has an empty seccomp filter")
    threads = [status_of(task) for task in (processes[0] / "task").iterdir()]
    assert {thread["Seccomp"] for thread in threads if not thread["Name"].startswith("kvm-")} == {"2"}
