"""What layers unpack to, and what hostile ones cannot do."""

import gzip
import struct
import subprocess
import tarfile

import pytest

from tests.harness import Server
from tests.templates.oci import entry, hard_link, image, layer, symlink, tar, tiny_root, zstd
from tests.templates.pulling import allowing, failure, pull, run_in

MIB = 1 << 20


def test_layers_stack_in_any_compression(puller, registry):
    lower = [entry(f"t/{name}", b"old") for name in ("stays", "gone", "tree/a/b", "opaque/old", "opaque/sub/old")]
    lower += [entry("t/was-file"), entry("t/was-tree/a"), entry("t/real/"), symlink("t/link", "/t/real")]
    upper = [entry(f"t/{name}") for name in (".wh.gone", ".wh.tree", ".wh.never", "opaque/sub/early")]
    upper += [entry(f"t/{name}") for name in ("opaque/.wh..wh..opq", "opaque/late", "own", ".wh.own")]
    last = [
        entry("t/was-file/"),
        entry("t/was-tree"),
        entry("./t//link/through"),
        entry("t/é ü"),
        symlink("t/ö", "é ü"),
    ]
    half = len(halved := tar(*last)) // 2
    layers = [tar(*lower), zstd(tar(*upper)), gzip.compress(halved[:half]) + gzip.compress(halved[half:])]
    built = pull(puller, registry.push(image(tiny_root(), *layers, layer(), gzip.compress(b""), layers[1])))
    assert run_in(puller, built, r"cd /t; find . -type d -exec echo {}/ \; -o -print | sort; cat ö").split("\n") == [
        *("./", "./link", "./opaque/", "./opaque/late", "./opaque/sub/", "./opaque/sub/early", "./own", "./real/"),
        *("./real/through", "./stays", "./was-file/", "./was-tree", "./é ü", "./ö"),
    ]


def test_owners_modes_times_and_links_are_kept(puller, registry):
    lower = layer(
        entry("t/", mode=0o3775, gid=50, mtime=1000),
        entry("t/file", b"first", mode=0o4755, uid=70000, gid=7, mtime=2000),
        hard_link("t/same", "t/file"),
        entry("t/fifo", type=tarfile.FIFOTYPE, mode=0o640, mtime=3000),
        entry("t/device", type=tarfile.CHRTYPE, devmajor=1, devminor=3),
        entry("t/implied/file"),
    )
    upper = layer(hard_link("t/later", "/t/same"), entry("t/file", b"second", mtime=4000))
    built = pull(puller, registry.push(image(tiny_root(), lower, upper)))
    script = "cd /t; stat -c '%A %u:%g %Y' . fifo file; stat -c '%A %u:%g %Y %h' same; stat -c '%A %u:%g' implied"
    assert run_in(puller, built, f"{script}; [ same -ef later ] && cat later file; echo; echo *").split("\n") == [
        "drwxrwsr-t 0:50 1000",
        "prw-r----- 0:0 3000",
        "-rw-r--r-- 0:0 4000",
        "-rwsr-xr-x 70000:7 2000 2",
        "drwxr-xr-x 0:0",
        "firstsecond",
        "fifo file implied later same",
    ]


def test_capabilities_and_users_attributes_are_kept(puller, registry):
    net_raw = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0).decode()
    names = {"security.capability": net_raw, "user.note": "kept", "trusted.overlay.opaque": "y", "user.overlay.x": "y"}
    attributes = {f"SCHILY.xattr.{name}": value for name, value in names.items()}
    with open("/bin/cat", "rb") as program:
        capable = layer(entry("capable", program.read(), mode=0o755, uid=5, pax_headers=attributes))
    before = set(puller.data_dir.glob("images/made/*.ext4"))
    built = pull(puller, registry.push(image(tiny_root(), capable)))
    assert run_in(puller, built, "/capable /proc/self/status | grep CapEff").split() == ["CapEff:", f"{1 << 13:016x}"]
    (made,) = set(puller.data_dir.glob("images/made/*.ext4")) - before
    listed = subprocess.run(["debugfs", "-R", "ea_list /capable", made], capture_output=True, text=True).stdout
    assert 'user.note (4) = "kept"' in listed and "overlay" not in listed


@pytest.fixture
def outside(tmp_path):
    """A directory of the host's, which must stay as it is."""
    (tmp_path / "file").write_text("the host's")

    def look():
        return [(path, path.stat().st_ctime_ns) for path in (tmp_path, *tmp_path.iterdir())]

    before = look()
    yield tmp_path
    assert look() == before


def test_links_that_lead_out_stay_in(puller, registry, outside):
    climbing = "../" * 20 + str(outside)
    links = [symlink("absolute", outside), symlink("relative", climbing), symlink("to-file", outside / "file")]
    links += [symlink("to-directory", outside), symlink("lost+found", outside)]
    through = [entry("absolute/.wh.file"), entry("relative/.wh..wh..opq"), entry("absolute/a"), entry("relative/b")]
    through += [hard_link("hard", "to-file"), entry("to-file", b"own"), entry("to-directory/", mode=0o777, uid=1)]
    built = pull(puller, registry.push(image(tiny_root(), layer(entry(f"{outside}/"), *links), layer(*through))))
    assert run_in(puller, built, f"ls {outside}; readlink /hard; cat /to-file").split() == [
        *("a", "b", str(outside / "file"), "own")
    ]


HOSTILE = {
    "dots": (lambda out: layer(entry(f"{'../' * 20}{out}/new")), "may not have '..'"),
    "through a link": (lambda out: layer(symlink("link", out), entry("link/new")), "a link to nothing"),
    "whiteout through a link": (lambda out: layer(symlink("link", out), entry("link/.wh.file")), "a link to nothing"),
    "hard link": (lambda out: layer(hard_link("hard", out / "file")), "link it to"),
    "hard link with dots": (lambda out: layer(hard_link("hard", f"{'../' * 20}{out}/file")), "may not have '..'"),
    "hard link through a link": (lambda out: layer(symlink("link", out), hard_link("hard", "link/file")), "link it to"),
    "whiteout of the parent": (lambda _: layer(entry(".wh...")), "whiteout of no file"),
    "loop": (lambda _: layer(symlink("loop", "loop"), entry("loop/new")), "levels of symbolic links"),
    "depth": (lambda _: layer(entry("a/" * 5000 + "new")), "too long"),
    "depth by links": (lambda _: layer(entry("a/" * 90), symlink("b", "a/" * 90), entry("b/" + "a/" * 90)), "deeper"),
    "owner": (lambda _: layer(entry("new", uid=1 << 32)), "owner is out of range"),
    "name that is no text": (lambda _: layer(entry("\udcff/../new")), "may not have '..'"),
    "no tar": (lambda _: gzip.compress(b"text" * 500), "no sound tar"),
    "cut tar": (lambda _: tar(entry("new", bytes(9000)))[:5000], "no sound tar"),
    "gzip cut early": (lambda _: tiny_root()[:5000], "no sound tar"),
    "gzip cut late": (lambda _: tiny_root()[:-5000], "no sound tar"),
    "cut zstd": (lambda _: zstd(tar(entry("new")))[:-9], "no sound tar"),
    "gzip in gzip": (lambda _: gzip.compress(layer(entry("new"))), "no sound tar"),
}


@pytest.mark.parametrize(("make", "words"), HOSTILE.values(), ids=HOSTILE)
def test_a_hostile_layer_is_refused(puller, mock, outside, make, words):
    message = failure(puller, mock.offer(image(make(outside))))
    assert "layer 1: " in message and words in message


def endless(head: bytes, repeated: bytes = bytes(16 * MIB)) -> bytes:
    """With the default, 256 GiB in a few MiB."""
    return zstd(head) + zstd(repeated) * 16384


HOLE = {"GNU.sparse.size": str(1 << 40), "GNU.sparse.numblocks": "1", "GNU.sparse.map": "0,0"}


def test_bombs_are_stopped(mock):
    with Server(allowing(mock.host, max_mib=16, max_entries=500)) as server:
        for limit, layers in [
            ("max_mib", [endless(entry("zeros", size=1 << 38))]),
            ("max_mib", [endless(entry(".wh.skipped", size=1 << 38))]),
            ("max_mib", [layer(entry("sparse", pax_headers=HOLE))]),
            ("max_mib", [endless(b"", entry("same", pax_headers={"comment": "x" * 500_000}))]),
            ("max_mib", [layer(entry("same", bytes(6 * MIB)))] * 3),
            ("max_entries", [endless(b"", entry("same") * 1000)]),
            ("max_entries", [layer(*(entry(f"{number}/{'a/' * 90}") for number in range(9)))]),
        ]:
            assert f"images.{limit}" in failure(server, mock.offer(image(*layers)))


def test_a_pull_leaves_the_disk_room(mock):
    with Server(allowing(mock.host)) as server:
        work = server.data_dir / "images/work"
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1100m", "small", work.parent], check=True)
        try:
            for name in ("work", "blobs", "made", "spent"):
                (work.parent / name).mkdir()
            assert "no room" in failure(server, mock.offer(image(endless(entry("zeros", size=1 << 38)))))
        finally:
            subprocess.run(["umount", work.parent], check=True)
