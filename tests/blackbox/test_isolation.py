"""What a sandbox's root can see and do. All that it looks for is planted by the test."""

import json
import os
import platform
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

from tests.blackbox.state import query
from tests.blackbox.wire import OCTETS, Box, guest_pids
from tests.harness import wait_for

ERRNO_OF = """
import ctypes, errno, os, socket
libc = ctypes.CDLL(None, use_errno=True)
def c(name, *arguments):
    if getattr(libc, name)(*arguments) < 0:
        raise OSError(ctypes.get_errno(), name)
try:
    {}
    print("allowed")
except OSError as error:
    print(errno.errorcode[error.errno])
"""
CLONE = {"x86_64": 56, "aarch64": 220}[platform.machine()]
NAMESPACES = {
    "mnt": 0x20000,
    "cgroup": 0x2000000,
    "uts": 0x4000000,
    "ipc": 0x8000000,
    "user": 0x10000000,
    "pid": 0x20000000,
    "net": 0x40000000,
}


@pytest.fixture(scope="module")
def guest(server):
    with Box(server) as box:
        yield box


@pytest.fixture
def marker():
    return f"marker-{uuid.uuid4().hex}"


def errno_of(box, statement):
    return box.python(ERRNO_OF.format(statement))


def test_files_of_host_and_neighbour_are_invisible(guest, box, marker):
    box.output(f"touch /{marker} /tmp/{marker} /dev/shm/{marker}; echo {marker} >>/etc/hosts")
    search = f"find / -maxdepth 4 -path /proc -prune -o -name '{marker}*' -print"
    assert sorted(box.output(search).split()) == [f"/dev/shm/{marker}", f"/{marker}", f"/tmp/{marker}"]
    with (
        tempfile.NamedTemporaryFile(prefix=marker, dir="/var/tmp") as on_disk,
        tempfile.NamedTemporaryFile(prefix=marker, dir="/dev/shm"),
    ):
        assert guest.run(search).stdout == ""
        guest.output(f"ln -s {on_disk.name} /link")
        for path in (on_disk.name, f"/../..{on_disk.name}", f"/proc/1/root{on_disk.name}", "/link"):
            assert guest.download(path).status == 404
    assert marker not in guest.output("cat /etc/hosts")


def test_processes_of_host_and_neighbour_are_invisible(guest, box):
    box.start("sleep 300")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE):
        assert guest.output("exec ps -eo comm=").split() == ["envd", "ps"]


def test_only_harmless_devices(guest):
    devices = guest.output("find /dev ! -type l ! -type d -exec stat -c '%F:%n' {} + | grep special | cut -d: -f2")
    assert set(devices.split()) == {
        f"/dev/{name}" for name in ["null", "zero", "full", "random", "urandom", "tty", "pts/ptmx"]
    }
    assert guest.output("cat /proc/{partitions,diskstats,swaps,cmdline}; ls /sys /sys/devices").split() == [
        *("/sys:", "devices", "fs"),
        *("/sys/devices:", "system"),
    ]


def test_every_namespace_is_its_own(guest, box):
    script = "readlink " + " ".join(f"/proc/self/ns/{name}" for name in NAMESPACES)
    views = [guest.output(script), box.output(script), subprocess.check_output(script, shell=True, text=True)]
    assert len({line for view in views for line in view.split()}) == 3 * len(NAMESPACES)


def test_root_is_unprivileged_on_the_host(guest):
    assert guest.output("id -u") == "0"
    for kind in ("uid", "gid"):
        assert guest.output(f"cat /proc/self/{kind}_map").split() == ["0", str(0x70000000), str(0x0F000000)]


def test_names_are_its_own(guest, box):
    script = "hostname; cat /proc/sys/kernel/random/boot_id"
    host = [socket.gethostname(), Path("/proc/sys/kernel/random/boot_id").read_text().strip()]
    assert len({*guest.output(script).split(), *box.output(script).split(), *host}) == 6


def test_its_loopback_is_its_own(guest, box):
    assert [link["ifname"] for link in json.loads(guest.output("ip -j link show up"))] == ["lo", "eth0"]
    assert guest.output("ip -6 route show default; ip -6 address show eth0") == ""
    box.start("python3 -m http.server 8000")
    connect = "socket.create_connection(('127.0.0.1', {}))".format
    wait_for(lambda: errno_of(box, connect(8000)) == "allowed", "the neighbour's listener")
    with socket.create_server(("127.0.0.1", 0)) as on_host:
        for port in (8000, on_host.getsockname()[1]):
            assert errno_of(guest, connect(port)) == "ECONNREFUSED"


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        pytest.param("c('mount', b'none', b'/mnt', b'tmpfs', 0, None)", "EPERM", id="mount"),
        pytest.param("c('umount2', b'/dev/shm', 2)", "EPERM", id="umount"),
        pytest.param("c('syscall', 430, b'tmpfs', 0)", "ENOSYS", id="fsopen"),
        pytest.param("c('syscall', 425, 1, ctypes.create_string_buffer(120))", "ENOSYS", id="io_uring"),
        pytest.param("c('syscall', 435, None, 0)", "ENOSYS", id="clone3"),
        pytest.param(f"c('syscall', {CLONE}, {NAMESPACES['user']}, 0, 0, 0, 0)", "EPERM", id="clone"),
        *(pytest.param(f"os.unshare({flag})", "EPERM", id=f"unshare-{name}") for name, flag in NAMESPACES.items()),
        pytest.param("os.setns(os.open('/proc/self/ns/uts', 0))", "EPERM", id="setns"),
        pytest.param("os.mknod('/null', 0o20666, os.makedev(1, 3))", "EPERM", id="mknod"),
        pytest.param("socket.socket(socket.AF_VSOCK)", "EAFNOSUPPORT", id="vsock"),
        pytest.param("socket.socket(socket.AF_PACKET, socket.SOCK_RAW)", "EAFNOSUPPORT", id="packet"),
    ],
)
def test_refused_call(guest, statement, error):
    assert errno_of(guest, statement) == error


def test_limits_and_envd_are_not_writable(guest):
    assert guest.output("find /sys /dev/.alcove/envd -type f -writable 2>/dev/null; true") == ""


def test_envds_socket_refuses_guest_processes(guest):
    """It sends the ping that the host would be answered for."""
    program = """
import socket, struct
channel = socket.socket(socket.AF_UNIX)
channel.connect(b"\\0alcove-envd")
try:
    channel.sendall(struct.pack(">4sHHII", b"ALCV", 1, 1, 0, 0) + b'{"op": "ping"}\\n')
    print(channel.recv(100))
except ConnectionError:
    print(b"")
"""
    assert guest.python(program) == "b''"


def test_no_key_or_token_enters_the_guest(server, marker):
    """envd's memory is searched from the host, so that the search itself carries nothing in."""
    with Box(server, envVars={"MARKER": marker}) as box:
        (envd,) = guest_pids(server, *query(server, "SELECT slot FROM sandboxes WHERE id = ?", box.id))
        signed = box.signed_url("write", "a")
        assert server.request("POST", signed, b"a", OCTETS).status == 200
        assert box.request("GET", "/envs", headers={"X-API-Key": server.key}).status == 200
        seen = box.output("env; cat /proc/1/environ /proc/1/cmdline /proc/mounts").encode()
        with open(f"/proc/{envd}/mem", "rb", buffering=0) as memory:
            for line in Path(f"/proc/{envd}/maps").read_text().splitlines():
                start, end = (int(address, 16) for address in line.split()[0].split("-"))
                seen += os.pread(memory.fileno(), end - start, start) if " rw" in line else b""
    assert seen.count(marker.encode()) >= 2
    secrets = {"key": server.key, "token": box.token, "signature": signed.rpartition("=")[2]}
    assert [name for name, secret in secrets.items() if secret.encode() in seen] == []
