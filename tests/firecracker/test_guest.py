"""What a guest has because its kernel is its own."""

from pathlib import Path

import pytest

from tests.blackbox.wire import MIB
from tests.firecracker.support import vm_pid
from tests.harness import resident_bytes, wait_for

pytestmark = pytest.mark.firecracker_only

# The least that FUSE needs: it answers INIT, and then gives the root directory this inode's size.
FUSE_SERVER = """
import ctypes, os, struct, subprocess, threading
device = os.open("/dev/fuse", os.O_RDWR)
options = f"fd={device},rootmode=40000,user_id=0,group_id=0".encode()
assert ctypes.CDLL(None).mount(b"test", b"/mnt", b"fuse", 0, options) == 0
REPLIES = {26: struct.pack("II56x", 7, 31), 3: struct.pack("16xQQ44xII20x", 1, 4242, 0o40755, 2)}
def serve():
    while True:
        _, opcode, number = struct.unpack_from("IIQ", os.read(device, 1 << 20))
        body = REPLIES.get(opcode, b"")
        os.write(device, struct.pack("IiQ", 16 + len(body), 0 if body else -38, number) + body)
threading.Thread(target=serve, daemon=True).start()
subprocess.run(["stat", "-c", "%s", "/mnt"])
"""


def test_the_sdk_gets_a_kernel_that_is_not_the_hosts(server, sandbox):
    """The two may be one release, so the proof is that a setting of the guest's kernel leaves the host's alone."""
    setting = Path("/proc/sys/vm/swappiness")
    ours = setting.read_text()
    changed = int(ours) ^ 1
    result = sandbox.commands.run(f"echo {changed} >{setting}; cat {setting} /proc/cmdline", user="root")
    value, arguments = result.stdout.splitlines()
    assert (int(value), setting.read_text()) == (changed, ours)
    assert arguments != Path("/proc/cmdline").read_text().strip()
    assert sandbox.files.read("/proc/2/comm") == "kthreadd\n"
    assert server.api("GET", f"/sandboxes/{sandbox.sandbox_id}").json["runtime"] == "firecracker"


def test_it_has_the_size_that_is_reported(box):
    info = box.info()
    cpus, memory_kib, disk_mib = map(
        int, box.output("nproc; awk '/^MemTotal/ { print $2 }' /proc/meminfo; df -m --output=size / | tail -1").split()
    )
    assert cpus == info["cpuCount"]
    assert 0.85 < memory_kib / 1024 / info["memoryMB"] <= 1
    assert 0.9 < disk_mib / info["diskSizeMB"] <= 1


def test_fuse(box):
    try:
        assert box.python(FUSE_SERVER) == "4242"
    finally:
        box.run("umount -l /mnt")


def test_overlayfs(box):
    script = """
        set -e; mkdir /o; cd /o; mkdir lower upper work merged; echo old >lower/file
        mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work test merged
        echo new >>merged/file; cat lower/file upper/file
    """
    assert box.output(script).split() == ["old", "old", "new"]


def test_nftables_translates_addresses(box):
    script = """
        set -e
        nft 'table ip test { chain out { type nat hook output priority -100; tcp dport 9 redirect to 49983; }; }'
        curl -s -o /dev/null -w '%{http_code}' http://127.0.0.1:9/health
        nft delete table ip test
    """
    assert box.output(script) == "204"


def test_bridges_and_network_namespaces(box):
    script = """
        set -e; ip netns add inner; ip link add bridge0 type bridge
        ip link add outer0 master bridge0 type veth peer inner0 netns inner
        ip netns exec inner ls /sys/class/net
    """
    assert box.output(script).split() == ["inner0", "lo"]


def test_cgroup_v2_enforces_a_limit(box):
    script = """
        set -e; cd /sys/fs/cgroup; echo +cpu +memory +pids >cgroup.subtree_control
        mkdir test; echo 8M >test/memory.max
        (echo 0 >test/cgroup.procs; exec dd if=/dev/zero of=/dev/null bs=32M count=1) ||
            grep '^oom_kill ' test/memory.events
    """
    assert box.output(script) == "oom_kill 1"


def test_freed_memory_returns_to_the_host(box):
    def held():
        return resident_bytes(vm, "RssAnon")

    vm = vm_pid(box)
    before = held()
    pid = box.start("dd if=/dev/zero bs=300M count=1 | sleep 3600")
    wait_for(lambda: held() > before + 250 * MIB, "the guest to take the memory", 60)
    assert box.call("SendSignal", {"process": {"pid": pid}, "signal": "SIGNAL_SIGKILL"}).status == 200
    wait_for(lambda: held() < before + 100 * MIB, "the host to get it back", 60)
