"""Uploading and downloading files."""

import gzip
import hashlib
import io
import random

import httpx
import pytest
from e2b import (
    AuthenticationException,
    FileNotFoundException,
    FileType,
    InvalidArgumentException,
    NotEnoughSpaceException,
    Sandbox,
    WriteInfo,
)

from tests.harness import Server

MIB = 2**20
FORMS = {"multipart": {"use_octet_stream": False}, "octet-stream": {"use_octet_stream": True}, "gzip": {"gzip": True}}
ODD_NAMES = ["a b", " edge ", "é😀", "a+b&c=d?e#f", "100%", "%41", "it's;$x", "-rf", ".hidden", "a~", "x" * 255]


@pytest.fixture(params=FORMS)
def form(request):
    return FORMS[request.param]


def test_bytes_come_back_the_same(sandbox, sh, form):
    for data in (random.randbytes(3 * MIB + 1), b"\r\n--\r\n\r\n--x--\r\n" * 9999, bytes(20 * MIB), b"\r", b""):
        assert sandbox.files.write("f", data, **form) == WriteInfo("f", FileType.FILE, "/home/user/f")
        assert sh("sha256sum <f").split()[0] == hashlib.sha256(data).hexdigest()
        assert sandbox.files.read("f", format="bytes", gzip="gzip" in form) == data


def test_text_and_file_objects(sandbox, form):
    for data in ("é\r\n", io.StringIO("é\r\n"), io.BytesIO("é\r\n".encode())):
        sandbox.files.write("f", data, **form)
        assert sandbox.files.read("f") == "é\r\n"


def test_many_files_in_one_call(sandbox, sh, form):
    files = {f"/home/user/d{n % 7}/f{n}": f"{n}\n" for n in range(300)}
    written = sandbox.files.write_files([{"path": path, "data": data} for path, data in files.items()], **form)
    assert [info.path for info in written] == list(files)
    assert sorted(sh("grep -r . $PWD/d?").splitlines(True)) == sorted(f"{path}:{data}" for path, data in files.items())


def test_odd_names(sandbox, sh, form):
    names = [*ODD_NAMES, 'a"b', "a\\b"]
    sandbox.files.write_files([{"path": f"odd/{name}", "data": name} for name in names], **form)
    assert sorted(sh("find odd -type f -printf '%f/'").split("/")[:-1]) == sorted(names)
    assert [entry.name for entry in sandbox.files.list("odd")] == sorted(names)
    assert [sandbox.files.read(f"odd/{name}") for name in names] == names


def test_new_parents_belong_to_the_user_and_old_ones_stay_as_they_are(sandbox, sh, form):
    sh("install -d -m 1777 /srv/shared", user="root")
    sandbox.files.write("/srv/shared/a/b/c.txt", "x", **form)
    assert sh("stat -c '%U:%G %a' . a a/b a/b/c.txt && rm -r a", cwd="/srv/shared").splitlines() == [
        "root:root 1777",
        "user:user 755",
        "user:user 755",
        "user:user 644",
    ]


def test_an_upload_writes_in_place_and_through_links(sandbox, sh, form):
    inode = sh("echo a long old text >f; chmod 700 f; ln -s f link; stat -c %i f").strip()
    sandbox.files.write("/home/user/link", "new", user="root", **form)
    assert sh("stat -c '%i %U %a' f; cat f", user="root", cwd="/home/user") == f"{inode} root 700\nnew"


def test_a_users_file_in_a_sticky_directory_can_be_overwritten(sandbox, sh):
    sh("sudo mkdir -m 1777 sticky")
    for text in ("old", "new"):
        sandbox.files.write("sticky/f", text)
    assert sandbox.files.read("sticky/f") == "new"


def test_each_upload_replaces_the_metadata(sandbox, form):
    for sent, kept in (({"Author": "A b", "n": "1"}, {"author": "A b", "n": "1"}), ({"n": "2"},) * 2, (None, None)):
        assert sandbox.files.write("d/f", "x", metadata=sent, **form).metadata == kept
        assert sandbox.files.get_info("d/f").metadata == kept
        assert sandbox.files.list("d")[0].metadata == kept


@pytest.mark.parametrize(
    ("path", "user", "resolved"),
    [("f", "root", "/root/f"), ("~/f", None, "/home/user/f"), ("./a/..//f", None, "/home/user/f")],
)
def test_paths_start_at_home(sandbox, path, user, resolved):
    assert sandbox.files.write(path, "x", user=user).path == resolved
    assert sandbox.files.read(path, user=user) == sandbox.files.read(resolved) == "x"


def test_a_file_that_claims_to_be_empty_is_read_to_its_end(sandbox, sh):
    assert sandbox.files.read("/proc/version") == sh("cat /proc/version")


def test_refusals(sandbox, sh):
    files = sandbox.files
    sh("mkfifo fifo")
    for exception, call in (
        (FileNotFoundException, lambda: files.read("absent")),
        (InvalidArgumentException, lambda: files.read("/etc")),
        (InvalidArgumentException, lambda: files.read("fifo")),
        (InvalidArgumentException, lambda: files.read("~root/f")),
        (InvalidArgumentException, lambda: files.write("/etc", bytes(8 * MIB))),
        (InvalidArgumentException, lambda: files.write("fifo", "x")),
        (InvalidArgumentException, lambda: files.write("/etc/passwd/f", "x")),
        (InvalidArgumentException, lambda: files.write("x" * 256, "x")),
        (AuthenticationException, lambda: files.write("f", "x", user="absent")),
    ):
        with pytest.raises(exception):
            call()


@pytest.mark.parametrize("options", [{}, {"user": "root", "use_signature_expiration": 600}], ids=["plain", "expiring"])
def test_signed_urls_need_no_headers(sandbox, create, options):
    create()  # The URL names no sandbox, so the server must tell which one signed it.
    path, text = "a b/é+.txt", "text " * 1000
    assert httpx.post(sandbox.upload_url(path, **options), files={"file": text.encode()}).status_code == 200
    assert sandbox.files.read(path, user=options.get("user")) == text

    url = sandbox.download_url(path, **options)
    assert httpx.get(url).text == text
    part = httpx.get(url, headers={"Range": "bytes=1-3"})
    assert (part.status_code, part.text) == (206, "ext")
    with httpx.stream("GET", url, headers={"Accept-Encoding": "gzip"}) as packed:
        assert gzip.decompress(b"".join(packed.iter_raw())).decode() == text


def test_a_signature_covers_its_path_its_operation_and_its_time(sandbox):
    sandbox.files.write_files([{"path": "f", "data": "f"}, {"path": "g", "data": "g"}])
    for reply, message in (
        (httpx.get(sandbox.download_url("f").replace("path=f", "path=g")), "invalid signature"),
        (httpx.post(sandbox.download_url("f"), files={"file": b"x"}), "invalid signature"),
        (httpx.get(sandbox.download_url("f", use_signature_expiration=-10)), "signature is already expired"),
    ):
        assert (reply.status_code, reply.json()) == (401, {"code": 401, "message": message})
    assert sandbox.files.read("f") == "f"


@pytest.mark.heavy
def test_a_file_larger_than_memory_is_streamed(create, peak_memory):
    sandbox = create(memory_mb=512)
    small = random.randbytes(20_000)
    sandbox.files.write("small", small)
    before = peak_memory(sandbox)
    noise = random.randbytes(MIB - 8)

    def block(number):
        return number.to_bytes(8) + noise

    sandbox.files.write("large", map(block, range(2048)), request_timeout=0)
    assert sandbox.files.get_info("large").size == 2048 * MIB
    pending, count = bytearray(), 0
    for piece in sandbox.files.read("large", format="stream", request_timeout=0):
        pending += piece
        while len(pending) >= MIB:
            assert pending.startswith(block(count)), f"block {count} differs"
            del pending[:MIB]
            count += 1
    assert (count, len(pending)) == (2048, 0)
    assert sandbox.files.read("small", format="bytes") == small
    for earlier, later in zip(before, peak_memory(sandbox), strict=True):
        assert later - earlier < 32


@pytest.mark.container_only("a VM's disk holds its template too, and cannot be this small")
@pytest.mark.one_host("it starts a server of its own")
def test_a_full_disk_refuses_uploads_until_there_is_room():
    data = random.randbytes(8 * MIB)
    with Server("sandbox: {disk_mib: 128}") as server:
        full, neighbour = (Sandbox.create(**server.sdk_options) for _ in range(2))
        assert "No space left on device" in full.commands.run("cat /dev/zero >filler; true").stderr
        for form in FORMS.values():
            with pytest.raises(NotEnoughSpaceException):
                full.files.write("f", data, **form)
        neighbour.files.write("f", data)
        full.files.remove("filler")
        full.files.write("f", data)
        assert full.files.read("f", format="bytes") == neighbour.files.read("f", format="bytes") == data
