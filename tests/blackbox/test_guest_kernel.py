"""The guests' kernel, with envd as its pid 1, on QEMU's emulation of a machine like Firecracker's. Needs no KVM."""

import hashlib
import io
import itertools
import json
import os
import shutil
import struct
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.blackbox import vsock, wire
from tests.blackbox.wire import MIB
from tests.harness import ALCOVE, ROOT, SANITIZED, read_or_empty, wait_for

pytestmark = pytest.mark.skipif(not shutil.which("qemu-system-x86_64"), reason="QEMU is not installed")

CACHE = Path("/var/cache/alcove")
MEMORY_MIB = 256
ENVD_VSOCK_PORT, CONTROL, HTTP, EPOCH = 1024, 1, 2, 1

# The server prepares a kernel only where KVM works, so this calls the same code.
PREPARE = r"""
#include "firecracker/kernel.h"
int main(int argc, char **argv)
{
    struct kernel kernel;
    struct error err;
    if (kernel_open(argv[1], NULL, NULL, &kernel, &err) < 0 || kernel_write_initrd(&kernel, argv[2], argv[3], &err) < 0)
        return fprintf(stderr, "%s\n", err.message), 1;
    printf("%s\n%s\n", kernel.image, KERNEL_ARGUMENTS);
    kernel_done(&kernel);
}
"""


class Kernel(NamedTuple):
    image: str
    arguments: str
    initrd: Path


@pytest.fixture(scope="module")
def kernel(tmp_path_factory) -> Kernel:
    directory, build = tmp_path_factory.mktemp("kernel"), ALCOVE.parent
    libraries = [f"-L{build}", "-lfirecracker", "-lcommon", "-lcrypto"]
    libraries += ["-fsanitize=address,undefined", "-static-libasan"] if SANITIZED else []
    compiler = ["cc", "-D_GNU_SOURCE", f"-I{ROOT}", "-o", directory / "prepare", "-xc", "-", *libraries]
    subprocess.run(compiler, input=PREPARE, text=True, check=True)
    printed = subprocess.check_output([directory / "prepare", CACHE, build / "envd", directory / "initrd"], text=True)
    return Kernel(*printed.splitlines(), directory / "initrd")


def base_image() -> Path:
    recipe = CACHE / "recipes" / hashlib.sha256((ROOT / "templates/base/build.sh").read_bytes()).hexdigest()
    if not recipe.exists():
        subprocess.run([ALCOVE, "run", "--", "true"], check=True)
    return CACHE / "images" / f"{recipe.read_text()}.ext4"


def hello(kind: int, name: int = 0) -> bytes:
    return struct.pack(">4sHHII", b"ALCV", 1, kind, EPOCH, name)


class LinkReader(io.RawIOBase):
    """The payloads of a link's frames. It reports none as consumed, so it is good for one window."""

    def __init__(self, stream: vsock.Stream) -> None:
        self.frames = io.BufferedReader(stream)
        self.left = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer) -> int:
        while not self.left and (header := self.frames.read(12)):
            self.left = int.from_bytes(header[1:4])
        size = self.frames.readinto(memoryview(buffer)[: self.left])
        self.left -= size
        return size


class Exchange(wire.Connection):
    def __init__(self, stream: vsock.Stream, name: int, request: bytes) -> None:
        stream.write(hello(HTTP, name) + struct.pack(">III", len(request), 0, 0) + request)
        self.input = io.BufferedReader(LinkReader(stream))


class Machine:
    def __init__(self, qemu: subprocess.Popen, device: vsock.Device, console: Path) -> None:
        self.qemu, self.device, self.console = qemu, device, console
        self.names = itertools.count(1)

    def dial(self, cid: int = vsock.HOST_CID) -> vsock.Stream:
        return vsock.Stream(self.device, ENVD_VSOCK_PORT, cid)

    def listens(self) -> bool:
        assert self.qemu.poll() is None, read_or_empty(self.console)
        with suppress(ConnectionRefusedError):
            return self.device.ready() and self.control("ping") == {}
        return False

    def control(self, op: str, **fields) -> dict:
        with self.dial() as stream:
            stream.write(hello(CONTROL) + json.dumps({"op": op, **fields}).encode() + b"\n")
            return json.loads(stream.readline())

    def claim(self, hostname: str = "guest") -> None:
        assert self.control("claim", hostname=hostname, variables={}, user="root", workdir="") == {}

    def metrics(self) -> dict:
        with self.dial() as stream:
            return Exchange(stream, next(self.names), wire.head("GET", "/metrics")).reply().json

    def run(self, script: str) -> wire.Result:
        message = wire.frame(wire.shell(f"set -e; PATH=/usr/sbin:/usr/bin\n{script}", stdin=False))
        with self.dial() as stream:
            request = wire.head("POST", "/process.Process/Start", wire.FRAMES, message)
            return wire.collect(Exchange(stream, next(self.names), request).frames())

    def output(self, script: str) -> str:
        result = self.run(script)
        assert result.end["status"] == "exit status 0", result
        return result.stdout.strip()


@contextmanager
def started(kernel: Kernel, directory: Path, *devices: str, arguments: str = "", memory_mib: int = MEMORY_MIB):
    device, console = vsock.Device(directory / "vsock"), directory / "console"
    # An emulated CPU is too unsteady for the kernel to measure, and without a rate it hangs. The TSC is the host's.
    megahertz = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if "MHz" in line).split()[-1]
    # With ERMS the kernel clears memory byte by byte, which is fast only on a real CPU.
    options = f"""
        -M microvm,acpi=on,memory-backend=memory -accel tcg -cpu max,-erms -nodefaults -display none -no-reboot
        -m {memory_mib} -object memory-backend-memfd,id=memory,size={memory_mib}M,share=on
        -global virtio-mmio.force-legacy=false -serial file:{console} -kernel {kernel.image} -initrd {kernel.initrd}
        -chardev socket,id=vsock,path={directory}/vsock -device vhost-user-vsock-device,chardev=vsock"""
    append = f"{kernel.arguments} tsc_early_khz={int(float(megahertz) * 1000)} {arguments}"
    with subprocess.Popen(["qemu-system-x86_64", *" ".join([options, *devices]).split(), "-append", append]) as qemu:
        try:
            yield Machine(qemu, device, console)
        finally:
            qemu.kill()


# A hub with no other port: a link that leads nowhere.
NETWORK = "-netdev hubport,id=link,hubid=0 -device virtio-net-device,netdev=link"


@pytest.fixture(scope="module")
def machine(kernel, tmp_path_factory):
    disk = f"-drive id=disk,if=none,format=raw,snapshot=on,file={base_image()} -device virtio-blk-device,drive=disk"
    others = "-device virtio-balloon-device,free-page-reporting=on -device virtio-rng-device"
    with started(kernel, tmp_path_factory.mktemp("vm"), disk, NETWORK, others) as running:
        wait_for(running.listens, "envd", 120)
        running.claim()
        assert running.control("open", epoch=EPOCH, fresh=True) == {}
        yield running


def test_envd_is_pid_1_of_a_furnished_system(machine):
    assert machine.output("cat /proc/1/comm; hostname; ulimit -n; ulimit -c").split() == ["envd", "guest", "65536", "0"]
    mounts = dict(line.split()[1:3] for line in machine.output("cat /proc/mounts").splitlines())
    usual = {"/": "ext4", "/dev/pts": "devpts", "/dev/shm": "tmpfs", "/run": "tmpfs", "/sys/fs/cgroup": "cgroup2"}
    assert usual.items() <= mounts.items()
    assert set(machine.output("stat -c %a /dev/{null,tty,ptmx,urandom,fuse,net/tun}").split()) == {"666"}
    assert machine.output("stat -c %a /run/lock /dev/shm").split() == ["1777", "1777"]
    drivers = machine.output("readlink /sys/bus/virtio/devices/*/driver").split()
    assert len(drivers) == 5, drivers
    assert "envd" not in machine.console.read_text()


def test_the_link_is_set_up_as_the_hub_expects(machine):
    link, route, neighbour = (json.loads(machine.output(f"ip -j {what} show dev eth0"))[0] for what in "arn")
    assert link["mtu"] == 65520
    assert [(one["local"], one["prefixlen"]) for one in link["addr_info"]] == [("169.254.0.21", 30)]
    assert (route["dst"], route["gateway"]) == ("default", "169.254.0.22")
    assert neighbour == {"dst": "169.254.0.22", "lladdr": "02:61:6c:63:00:16", "state": ["PERMANENT"]}


# Answers INIT and STATFS, and whatever else with ENOSYS.
FUSE_SERVER = """
import ctypes, os, struct
fd = os.open("/dev/fuse", os.O_RDWR)
assert ctypes.CDLL(None).mount(b"test", b"/mnt", b"fuse", 0, b"fd=%d,rootmode=40000,user_id=0,group_id=0" % fd) == 0
if os.fork() == 0:
    os.execlp("stat", "stat", "--file-system", "--format=%b", "/mnt")
replies = {26: struct.pack("<II56x", 7, 31), 17: struct.pack("<Q72x", 4242)}
while replies:
    _, operation, unique = struct.unpack_from("<IIQ", os.read(fd, 1 << 20))
    body = replies.pop(operation, b"")
    os.write(fd, struct.pack("<IiQ", 16 + len(body), 0 if body else -38, unique) + body)
os.wait()
"""


def test_fuse_reaches_a_server(machine):
    assert machine.output(f"unshare --mount timeout 60 python3 -IS - <<'END'{FUSE_SERVER}END") == "4242"


def test_overlayfs_and_loop_devices_work(machine):
    script = """
        mkdir -p /tmp/overlay/{lower,upper,work,merged}; cd /tmp/overlay; echo one >lower/file
        mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay merged
        echo two >>merged/file; cat upper/file
        truncate -s 1M image; losetup --find --show image"""
    assert machine.output(script).split() == ["one", "two", "/dev/loop0"]


def test_cgroups_enforce_a_limit(machine):
    result = machine.run("""
        cd /sys/fs/cgroup; echo +memory +pids +cpu +cpuset +io >cgroup.subtree_control
        mkdir small; echo 8M >small/memory.max; echo $$ >small/cgroup.procs
        exec dd if=/dev/zero of=/dev/null bs=32M count=1""")
    assert result.end["status"] == "signal: killed", result


def test_the_network_of_a_container_engine_can_be_built(machine):
    machine.output("""
        ip link add bridge0 type bridge; ip link add veth0 master bridge0 type veth peer name veth1
        ip tuntap add tap0 mode tap
        iptables -t nat -A POSTROUTING -o bridge0 -m addrtype --src-type LOCAL -j MASQUERADE
        iptables -A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT
        test -s /lib/modules/$(uname -r)/modules.dep.bin""")
    health = "exec 3<>/dev/tcp/127.0.0.1/49983"
    rules = "table inet test { chain out { type filter hook output priority 0; tcp dport 49983 reject; }; }"
    assert "refused" in machine.run(f"({health}); nft '{rules}'; {health}").stderr
    machine.output(f"nft delete table inet test; {health}")


def test_a_user_can_make_namespaces(machine):
    as_user = "setpriv --reuid=1000 --regid=1000 --clear-groups"
    assert machine.output(f"{as_user} unshare --map-root-user --pid --fork --mount-proc readlink /proc/self") == "1"


def test_a_claim_renews_the_boot_id(machine):
    before = machine.output("cat /proc/sys/kernel/random/boot_id")
    machine.claim()
    after = machine.output("cat /proc/sys/kernel/random/boot_id")
    assert before != after and len(before) == len(after) == 36


def test_open_sets_the_clock_and_takes_entropy(machine):
    tomorrow = int(time.time()) + 86400
    assert machine.control("open", epoch=EPOCH, time=tomorrow * 1000, entropy=os.urandom(32).hex()) == {}
    assert 0 <= int(machine.output("date +%s")) - tomorrow < 60
    for bad in ({"entropy": "abc"}, {"entropy": "zz"}, {"entropy": "00" * 513}, {"time": -1}, {"time": "now"}):
        assert "error" in machine.control("open", epoch=EPOCH, **bad)


def test_sync_writes_dirty_data(machine):
    sectors = "read -a fields </sys/block/vda/stat; echo ${fields[6]}"
    before = int(machine.output(f"{sectors}; head -c 2M /dev/zero >/dirty"))
    assert machine.control("sync") == {}
    assert (int(machine.output(sectors)) - before) * 512 >= 2 * MIB


def test_a_restrained_disk_is_full(machine):
    write = "head -c 1M /dev/zero >/restrained"
    assert machine.control("restrain", on=True) == {}
    assert "No space left on device" in machine.run(write).stderr
    assert machine.control("restrain", on=False) == {}
    machine.output(write)


def test_metrics_follow_the_whole_machine(machine):
    before = machine.metrics()
    machine.output("head -c 48M /dev/zero >/dev/shm/held; timeout 1 sh -c 'while :; do :; done' || true")
    after = machine.metrics()
    machine.output("rm /dev/shm/held")
    assert MEMORY_MIB * MIB * 0.7 < after["mem_total"] < MEMORY_MIB * MIB
    assert 32 * MIB < after["mem_used"] - before["mem_used"] < 64 * MIB
    assert after["cpu_count"] == 1 and after["cpu_used_pct"] > 30
    assert 0 < after["disk_used"] < after["disk_total"]


def test_envd_outlives_a_workload_that_takes_all_memory(machine):
    assert "No space left" in machine.run("cat /dev/zero >/dev/shm/full").stderr
    result = machine.run(f"exec dd if=/dev/zero of=/dev/null bs={MEMORY_MIB * 2 // 3}M count=1")
    assert result.end["status"] == "signal: killed", result
    machine.output("rm /dev/shm/full")


def test_powering_off_is_refused(machine):
    program = "import ctypes; c = ctypes.CDLL(None, use_errno=True); print(c.reboot(0x4321FEDC), ctypes.get_errno())"
    assert machine.output(f"python3 -IS -c '{program}'") == "-1 1"


def test_only_the_host_is_served(machine):
    with machine.dial(cid=7) as stranger:
        stranger.write(hello(CONTROL) + b'{"op": "ping"}\n')
        assert stranger.read() == b""


def test_a_probe_needs_no_devices_and_only_answers_ping(kernel, tmp_path):
    with started(kernel, tmp_path, arguments="alcove.probe", memory_mib=128) as probe:
        wait_for(probe.listens, "envd", 120)
        assert probe.control("sync") == {"error": "this guest is only a probe"}


def test_a_failed_boot_says_why_and_ends_the_machine(kernel, tmp_path):
    with started(kernel, tmp_path, NETWORK) as diskless:
        assert diskless.qemu.wait(120) == 0
        assert diskless.console.read_text().splitlines()[-2].startswith("envd: error: cannot boot: mount /dev/vda: ")
