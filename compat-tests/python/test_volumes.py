"""Volumes: their routes, their content, and their mounts in sandboxes."""

import hashlib
import io
import os
import signal
import uuid

import pytest
from e2b import AsyncVolume, CommandExitException, NotFoundException, Sandbox, SandboxException, Volume, VolumeException

from tests.harness import Server, resident_bytes, wait_for

MIB = 2**20

# Works in the volume with a file open there. For each client it adds a line to that, and tells what it sees. In a
# VM, it has to drop what it has cached of a file that it keeps open for writing.
HOLDER = """
import os, socket
os.chdir("/data/work")
file = open("held", "r+b", buffering=0)
listener = socket.create_server(("127.0.0.1", 7001))
while True:
    with listener.accept()[0] as client:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        file.seek(0, os.SEEK_END)
        file.write(b"+")
        os.fsync(file.fileno())
        client.sendall(os.pread(file.fileno(), 100, 0) + b" " + open("beside", "rb").read())
"""


def run(sandbox, command, **options):
    return sandbox.commands.run(command, **options).stdout.strip()


def ask_holder(sandbox):
    return run(sandbox, "cat </dev/tcp/127.0.0.1/7001 || true")


def start_holder(sandbox, volume):
    volume.write_file("/work/held", "", force=True)
    volume.write_file("/work/beside", "old")
    sandbox.commands.run(f"exec python -c '{HOLDER}'", background=True, timeout=0).disconnect()
    assert wait_for(lambda: ask_holder(sandbox), "the holder to listen") == "+ old"


def content(server, volume, method, target, body=None):
    headers = {"Authorization": f"Bearer {volume.token}"}
    return server.request(method, f"/volumecontent/{volume.volume_id}/{target}", body, headers)


def volume_on(server, monkeypatch):
    monkeypatch.setenv("E2B_VOLUME_API_URL", server.url)
    return Volume.create("data", api_key=server.key, api_url=server.url)


@pytest.fixture
def volume(server):
    """Name it ahead of `create`, so that it outlasts the sandboxes."""
    made = Volume.create(uuid.uuid4().hex)
    yield made
    Volume.destroy(made.volume_id)


def test_a_volume_is_made_found_and_destroyed(server, volume):
    assert (volume.volume_id, volume.name) in [(one.volume_id, one.name) for one in Volume.list()]
    assert all("token" not in one for one in server.api("GET", "/volumes").json)
    assert volume.list("/") == []
    volume.write_file("a", "text")
    assert Volume.connect(volume.volume_id).read_file("/a") == "text"
    for name, message in ((volume.name, "exists already"), ("a/b", "letters"), ("", "letters"), ("x" * 129, "letters")):
        with pytest.raises(VolumeException, match=f"400.*{message}"):
            Volume.create(name)

    assert Volume.destroy(volume.volume_id) is True
    assert Volume.destroy(volume.volume_id) is False
    for gone in (lambda: Volume.connect(volume.volume_id), lambda: volume.read_file("/a")):
        with pytest.raises(NotFoundException):
            gone()
    assert not any((each.data_dir / "pool/volumes" / volume.volume_id).exists() for each in server.servers)
    wait_for(
        lambda: not any(volume.volume_id in file for each in server.servers for file in each.loop_devices()),
        "its loop device to go",
    )


def test_files_and_directories(volume):
    with pytest.raises(NotFoundException):
        volume.write_file("/a/b/ü +&.txt", "one")
    made = volume.write_file("/a/b/ü +&.txt", "one", force=True, uid=7, gid=8, mode=0o640)
    assert (made.name, made.type.value, made.size, made.uid, made.gid, made.mode) == (
        "ü +&.txt",
        "file",
        3,
        7,
        8,
        0o640,
    )
    assert volume.get_info(made.path) == made
    with pytest.raises(VolumeException, match=r"409.*exists"):
        volume.write_file(made.path, "two", force=False)
    volume.write_file(made.path, b"")
    assert volume.read_file(made.path, format="bytes") == b""

    changed = volume.update_metadata("/a/b", gid=9, mode=0o750)
    assert (changed.type.value, changed.uid, changed.gid, changed.mode) == ("directory", 7, 9, 0o750)
    assert volume.make_dir("/a/c/d", force=True).mode == 0o777
    assert volume.make_dir("/a/b", force=True).mode == 0o750
    with pytest.raises(VolumeException, match="409"):
        volume.make_dir("/a/b")
    assert [one.path for one in volume.list("/a")] == ["/a/b", "/a/c"]
    assert [one.path for one in volume.list("a/", depth=2)] == ["/a/b", made.path, "/a/c", "/a/c/d"]

    volume.remove("/a")
    assert not volume.exists("/a")
    for missing in (volume.remove, volume.list, volume.read_file, volume.update_metadata):
        with pytest.raises(NotFoundException):
            missing("/a")


async def test_the_async_client(volume):
    other = await AsyncVolume.connect(volume.volume_id)
    await other.write_file("/a", io.BytesIO(b"bytes"))
    assert await other.read_file("/a") == "bytes"
    assert [one.name for one in await other.list("/")] == ["a"]


@pytest.mark.parametrize(
    ("method", "target", "body", "status"),
    [
        ("GET", "path", None, 400),
        ("GET", "path?path=%00", None, 400),
        ("GET", "path?path=/&follow=true", None, 400),
        ("GET", f"path?path={'x' * 300}", None, 400),
        ("GET", "file?path=/", None, 400),
        ("GET", "dir?path=/&depth=101", None, 400),
        ("PUT", "file?path=/&force=true", b"x", 400),
        ("PUT", "file?path=/a&mode=65536", b"x", 400),
        ("POST", "dir?path=/a&uid=-1", None, 400),
        ("PATCH", "path?path=/", {"mode": "rwx"}, 400),
        ("DELETE", "path?path=/a/..", None, 400),
        ("PUT", "dir?path=/a", None, 405),
        ("GET", "other?path=/", None, 404),
    ],
)
def test_bad_requests(server, volume, method, target, body, status):
    reply = content(server, volume, method, target, body)
    assert reply.status == status
    assert isinstance(reply.json["code"], str) and reply.json["message"]
    assert volume.list("/") == []


def test_a_token_opens_only_its_volume(server, volume):
    other = Volume.create(uuid.uuid4().hex)
    path = f"/volumecontent/{volume.volume_id}/dir?path=/"
    for token in (other.token, server.key, ""):
        assert server.api("GET", path, headers={"Authorization": f"Bearer {token}"}).status == 401
    assert server.request("GET", "/volumes", headers={"X-API-Key": volume.token}).status == 401
    Volume.destroy(other.volume_id)


def test_an_upload_that_is_cut_off_leaves_the_old_file(server, volume):
    volume.write_file("/a", "old")
    connection = server.connection()
    headers = {"Authorization": f"Bearer {volume.token}", "Content-Length": str(64 * MIB)}
    connection.request("PUT", f"/volumecontent/{volume.volume_id}/file?path=/a&force=true", bytes(16 * MIB), headers)
    assert volume.read_file("/a") == "old"
    connection.close()
    assert [(one.name, one.size) for one in volume.list("/")] == [("a", 3)]


def test_sandboxes_and_clients_share_it_live(volume, create):
    one, two = create(volume_mounts={"/data": volume}), create(volume_mounts={"/home/user/a b/c": volume.name})
    assert one.get_info().volume_mounts == [{"name": volume.name, "path": "/data"}]
    volume.write_file("/dir/file", "client", force=True)
    run(one, "echo ' one' >>/data/dir/file; cp /bin/id /data/id")
    assert two.files.read("a b/c/dir/file") == volume.read_file("/dir/file") == "client one\n"
    assert volume.get_info("/id").uid == int(run(one, "id -u"))

    volume.update_metadata("/id", uid=0, gid=5, mode=0o4755)
    assert run(one, "stat -c '%u %g %a' /data/id; /data/id -un").split() == ["0", "5", "4755", "user"]
    run(one, "mkdir /data/many; cd /data/many; seq 2000 | xargs touch")
    assert len(volume.list("/many")) == 2000

    two.kill()
    one.pause()
    with pytest.raises(VolumeException, match=f"409.*{one.sandbox_id}"):
        Volume.destroy(volume.volume_id)
    one.kill()
    assert volume.read_file("/dir/file") == "client one\n"


def test_links_and_special_files_lead_nowhere_else(volume, create, tmp_path):
    outside = tmp_path / "outside"
    outside.write_text("host")
    volume.write_file("/inside", "volume")
    links = f"ln -s {tmp_path} dir; ln -s ../../../../..{outside} file; ln -s /inside near; ln -s loop loop"
    run(create(volume_mounts={"/data": volume}), f"cd /data; {links}; mkfifo fifo")

    assert volume.read_file("/near") == volume.read_file("../../inside") == "volume"
    assert (volume.get_info("/dir").type.value, volume.get_info("/dir").target) == ("symlink", str(tmp_path))
    assert len(volume.list("/", depth=5)) == 6
    for path in ("/dir/outside", "/file", f"/../../..{outside}"):
        for call in (volume.read_file, lambda path: volume.update_metadata(path, mode=0)):
            with pytest.raises(NotFoundException):
                call(path)
    for call in (volume.remove, lambda path: volume.write_file(path, "changed", force=True)):
        with pytest.raises(NotFoundException):
            call("/dir/outside")
    for path in ("/fifo", "/loop"):
        with pytest.raises(VolumeException, match="400"):
            volume.read_file(path)
    for path in ("/file", "/fifo"):
        assert volume.write_file(path, "changed", force=True).type.value == "file"
    volume.remove("/dir")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("outside", "host")]


@pytest.mark.parametrize(
    "paths",
    [["data"], ["/"], ["/a/"], ["/a/../b"], ["/proc/a"], ["/a", "/a"], ["/a/b", "/a"], [f"/{n}" for n in range(17)]],
)
def test_bad_mounts(server, volume, paths):
    mounts = [{"name": volume.name, "path": path} for path in paths]
    assert server.api("POST", "/v2/sandboxes", {"templateID": "base", "volumeMounts": mounts}).status == 400


def test_mounts_that_cannot_be_made(volume, create):
    with pytest.raises(SandboxException, match=r"400.*'missing' not found"):
        create(volume_mounts={"/data": "missing"})
    with pytest.raises(SandboxException, match="/etc/passwd"):
        create(volume_mounts={"/etc/passwd": volume})


def test_forks_share_it(criu, volume, create):
    parent = create(volume_mounts={"/data": volume, "/var/run/again": volume})
    start_holder(parent, volume)
    [child] = parent.fork()
    try:
        assert [ask_holder(one) for one in (child, parent)] == ["++ old", "+++ old"]
        assert volume.read_file("/work/held") == "+++"
        run(parent, "echo new >/data/work/beside")
        assert run(child, "cat /run/again/work/beside") == "new"
    finally:
        child.kill()


@pytest.mark.container_only("a VM's locks are its own")
def test_a_fork_that_would_need_its_parents_lock_fails(criu, volume, create):
    parent = create(volume_mounts={"/data": volume})
    parent.commands.run("flock /data/lock sh -c 'touch /data/locked; sleep 600'", background=True)
    wait_for(lambda: volume.exists("/locked"), "the lock")
    [failure] = parent.fork()
    assert "lock" in str(failure)


def test_a_templates_memory_goes_with_its_volumes(criu, volume, create, keeper):
    plain = create()
    kept = keeper(plain)
    without = plain.create_snapshot().snapshot_id
    mounted = create(template=without, volume_mounts={"/data": volume})
    assert kept.lives_in(mounted)
    start_holder(mounted, volume)

    held = mounted.create_snapshot().snapshot_id
    same, bare = create(template=held, volume_mounts={"/data": volume, "/more": volume}), create(template=held)
    assert ask_holder(same) == "++ old"
    assert run(same, "cat /more/work/held") == "++"
    assert not kept.lives_in(bare)
    assert run(bare, "ls -A /data") == ""
    for sandbox in (mounted, same, bare):
        sandbox.kill()
    assert Sandbox.delete_snapshot(held) and Sandbox.delete_snapshot(without)


@pytest.mark.one_host("it starts a server of its own")
def test_it_is_kept_across_restarts_and_suspends(suspending_server, monkeypatch):
    with suspending_server() as server:
        volume = volume_on(server, monkeypatch)
        sandbox = server.create(volume_mounts={"/data": volume})
        start_holder(sandbox, volume)
        for count, how in enumerate((signal.SIGTERM, signal.SIGKILL), 2):
            server.stop(how)
            server.start()
            assert ask_holder(sandbox) == f"{'+' * count} old"
            assert volume.read_file("/work/held") == "+" * count

        server.suspend(sandbox)
        volume.write_file("/work/held", "another", force=True, mode=0o606)
        volume.write_file("/work/beside", "new", force=True)
        server.stop()
        wait_for(lambda: not server.loop_devices(), "the server to let go of the pool")
        server.start()
        sandbox.connect()
        expected = "another+ new" if server.runtime == "container" else ""  # A VM finds the file stale.
        assert ask_holder(sandbox) == expected

        sandbox.pause(keep_memory=False)
        assert run(sandbox.connect(), "cat /data/work/beside") == "new"


@pytest.mark.heavy
@pytest.mark.one_host("it starts a server of its own")
def test_transfers_stream_and_a_full_volume_says_so(monkeypatch, tmp_path):
    with Server("volumes:\n  size_mib: 192\n") as server, (tmp_path / "big").open("w+b") as big:
        volume = volume_on(server, monkeypatch)
        block, sent, received = os.urandom(MIB), hashlib.sha256(), hashlib.sha256()
        for _ in range(128):
            sent.update(block)
            big.write(block)
        before = resident_bytes(server.process.pid, "VmHWM")
        big.seek(0)
        volume.write_file("/big", big)
        for piece in volume.read_file("/big", format="stream"):
            received.update(piece)
        assert received.digest() == sent.digest()
        assert resident_bytes(server.process.pid, "VmHWM") - before < 32 * MIB

        big.seek(0)
        with pytest.raises(VolumeException, match=r"507.*the volume is full"):
            volume.write_file("/again", big)
        sandbox = Sandbox.create(volume_mounts={"/data": volume}, **server.sdk_options)
        with pytest.raises(CommandExitException, match="No space left"):
            run(sandbox, "head -c 64M /dev/zero >/data/filler", user="root")
        volume.remove("/big")
        assert volume.write_file("/small", block).size == MIB
