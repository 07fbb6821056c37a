"""The exporter of a VM's volume, by itself: on a directory, with a client that can say what no kernel would."""

import itertools
import os
import random
import socket
import stat
import struct
import subprocess
from pathlib import Path

import pytest

from tests.harness import ALCOVE

KEY = "0123456789abcdef" * 4
NFS, MOUNT = 100003, 100005
WHOLE = 1 << 31
GETATTR, SETATTR, LOOKUP, ACCESS, READLINK, READ, WRITE, CREATE, MKDIR, SYMLINK, MKNOD, REMOVE = range(1, 13)
RMDIR, RENAME, LINK, READDIR, READDIRPLUS, FSSTAT, FSINFO, PATHCONF, COMMIT = range(13, 22)
OK, PERM, NOENT, ACCES, EXIST, NOTDIR, INVAL, NAMETOOLONG, NOTEMPTY, STALE = 0, 1, 2, 13, 17, 20, 22, 63, 66, 70
GARBAGE = "garbage"
UNCHECKED, GUARDED = 0, 1
ATTRIBUTES_SIZE = 84

call_ids = itertools.count(1)


def xdr(*values):
    """A number is one word. Text and bytes have their length in front."""
    packed = b""
    for value in values:
        if isinstance(value, int):
            packed += struct.pack(">I", value)
        else:
            data = value.encode() if isinstance(value, str) else value
            packed += struct.pack(">I", len(data)) + data + bytes(-len(data) % 4)
    return packed


def wide(number):
    return divmod(number, 2**32)


def settings(mode=None, uid=None, size=None, mtime=(0,)):
    given = [(0,) if value is None else (1, *value) for value in (mode and [mode], uid and [uid], None, size)]
    return *itertools.chain(*given), 0, *mtime


class Result:
    def __init__(self, data):
        self.data = data
        self.status = self.word() if self.word() == 0 else GARBAGE

    def take(self, size):
        assert len(self.data) >= size
        taken, self.data = self.data[:size], self.data[size + -size % 4 :]
        return taken

    def word(self):
        return int.from_bytes(self.take(4))

    def opaque(self):
        return self.take(self.word())

    def attributes(self):
        return self.word() and self.take(ATTRIBUTES_SIZE)


class Exporter:
    def __init__(self, directory, secret="secret"):
        self.directory, self.address = directory, f"\0alcove-test-{os.urandom(8).hex()}"
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self.address)
            listener.listen()
            self.process = subprocess.Popen(
                ["sh", "-c", 'exec "$0" 3<"$1" 4<&0', ALCOVE.with_name("alcove-nfs"), directory],
                stdin=listener,
                stderr=subprocess.PIPE,
                env={"KEY": KEY, "SECRET": secret},
            )
        assert self.process.stderr.read() == b"\0"
        self.socket = self.dial()
        self.root = self.call(1, "/", program=MOUNT).opaque()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()
        assert self.process.poll() is None
        self.process.kill()
        self.process.wait()
        self.process.stderr.close()

    def dial(self, key=KEY):
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(self.address)
        connection.sendall(key.encode())
        return connection

    def send(self, procedure, arguments, uid=0, groups=(), program=NFS, call_id=None):
        call_id = call_id or next(call_ids)
        credential = xdr(0, "guest", uid, uid, len(groups), *groups)
        message = xdr(call_id, 0, 2, program, 3, procedure, 1, credential, 0, b"") + arguments
        self.socket.sendall(xdr(WHOLE | len(message)) + message)
        size = int.from_bytes(self.socket.recv(4, socket.MSG_WAITALL)) ^ WHOLE
        reply = self.socket.recv(size, socket.MSG_WAITALL)
        assert reply[:20] == xdr(call_id, 1, 0, 0, 0)
        return Result(reply[20:])

    def call(self, procedure, *arguments, **options):
        return self.send(procedure, xdr(*arguments), **options)

    def status(self, *arguments, **options):
        return self.call(*arguments, **options).status

    def find(self, name):
        result = self.call(LOOKUP, self.root, name)
        assert result.status == OK
        return result.opaque()

    def read(self, handle, offset=0, size=2**32 - 1):
        result = self.call(READ, handle, *wide(offset), size)
        assert result.status == OK and result.attributes()
        _, at_end = result.word(), result.word()
        return result.opaque(), at_end


@pytest.fixture
def volume(tmp_path):
    (tmp_path / "volume").mkdir()
    (tmp_path / "volume").chmod(0o777)
    return tmp_path / "volume"


@pytest.fixture
def nfs(volume):
    with Exporter(volume) as exporter:
        yield exporter


def test_files_are_made_written_and_read(nfs, volume):
    data = os.urandom(256 * 1024)
    assert nfs.status(CREATE, nfs.root, "a", GUARDED, *settings(0o666), uid=7) == OK
    assert nfs.status(CREATE, nfs.root, "a", GUARDED, *settings(0o666), uid=7) == EXIST
    file = nfs.find("a")
    assert nfs.status(WRITE, file, *wide(3), len(data), 0, data, uid=7) == OK
    assert nfs.status(COMMIT, file, *wide(0), 0) == OK
    assert (volume / "a").read_bytes() == bytes(3) + data
    assert nfs.read(file) == (bytes(3) + data[:-3], False)
    assert nfs.read(file, len(data)) == (data[-3:], True)

    assert nfs.status(SETATTR, file, *settings(size=wide(1), mtime=(1,)), 0, uid=8) == OK
    assert nfs.status(SETATTR, file, *settings(0o640, mtime=(2, 1000, 0)), 0, uid=7) == OK
    info = (volume / "a").stat()
    assert (info.st_uid, info.st_gid, stat.S_IMODE(info.st_mode), info.st_size, info.st_mtime) == (7, 7, 0o640, 1, 1000)


def test_names_are_changed(nfs, volume):
    (volume / "a").write_text("a")
    file = nfs.find("a")
    assert nfs.status(MKDIR, nfs.root, "dir", *settings(0o755)) == OK
    assert nfs.status(LINK, file, nfs.root, "b") == OK
    assert nfs.status(RENAME, nfs.root, "a", nfs.find("dir"), "c") == OK
    assert nfs.status(SYMLINK, nfs.root, "soft", *settings(0o777), "dir/c") == OK
    assert (volume / "soft").samefile(volume / "b")
    assert nfs.status(RMDIR, nfs.root, "dir") == NOTEMPTY
    assert nfs.status(REMOVE, nfs.root, "b") == OK
    assert nfs.read(file) == (b"a", True)
    (volume / "dir/c").unlink()
    assert nfs.status(GETATTR, file) == STALE


@pytest.mark.parametrize("procedure", [READDIR, READDIRPLUS])
def test_a_long_directory_comes_in_pieces_while_it_is_emptied(nfs, volume, procedure):
    names, seen, cookie, at_end = [f"{n:0{n % 40}}-{n}" for n in range(500)], [], (0, 0), False
    for name in names:
        (volume / name).touch()
    while not at_end:
        result = nfs.call(procedure, nfs.root, *cookie, 0, 0, *[4096] * (1 + (procedure == READDIRPLUS)))
        assert result.status == OK and len(result.data) <= 4096 and result.attributes() and result.take(8)
        while result.word():
            _, name, cookie = result.take(8), result.opaque().decode(), (result.word(), result.word())
            handle = procedure == READDIRPLUS and (result.attributes(), result.word() and result.opaque())[1]
            if name in (".", ".."):
                assert not handle
                continue
            assert procedure == READDIR or handle == nfs.find(name)
            seen.append(name)
            (volume / name).unlink()
        at_end = result.word()
    assert sorted(seen) == sorted(names)


def test_the_guests_users_have_their_own_rights(nfs, volume):
    (volume / "dir").mkdir(0o770)
    (volume / "dir").chmod(0o770)
    os.chown(volume / "dir", 0, 9)
    (volume / "file").write_text("root's")
    (volume / "file").chmod(0o644)
    directory, file = nfs.find("dir"), nfs.find("file")
    assert nfs.status(MKDIR, directory, "a", *settings(), uid=7) == ACCES
    assert nfs.status(LINK, file, directory, "a", uid=7) == ACCES
    assert nfs.status(MKDIR, directory, "a", *settings(), uid=7, groups=[9]) == OK
    assert nfs.status(SETATTR, file, *settings(0o666), 0, uid=7) == PERM
    assert nfs.status(SETATTR, file, *settings(uid=7), 0, uid=7) == PERM
    assert nfs.status(CREATE, nfs.root, "file", UNCHECKED, *settings(size=wide(0)), uid=7) == ACCES
    assert [nfs.call(ACCESS, file, 0x25, uid=uid).data[-4:] for uid in (0, 7)] == [xdr(0x05), xdr(0x01)]
    assert nfs.status(MKNOD, nfs.root, "device", 4, *settings(), 1, 3) == PERM
    assert nfs.status(CREATE, nfs.root, "file", UNCHECKED, *settings(0o600, size=wide(0))) == OK
    assert ((volume / "file").read_text(), stat.S_IMODE((volume / "file").stat().st_mode)) == ("", 0o644)


def test_no_name_or_link_leads_outside(nfs, volume, tmp_path):
    outside = tmp_path / "outside"
    outside.write_text("host")
    before = outside.stat()
    (volume / "file").symlink_to(outside)
    (volume / "dir").symlink_to(tmp_path)
    os.mkfifo(volume / "fifo")
    for name in ("..", ".", "", "../outside", str(outside), "dir/outside"):
        assert nfs.status(LOOKUP, nfs.root, name) == nfs.status(REMOVE, nfs.root, name) == ACCES
        assert nfs.status(RENAME, nfs.root, "file", nfs.root, name) == ACCES
    assert [nfs.status(LOOKUP, nfs.root, name) for name in ("a\0b", "x" * 256)] == [INVAL, NAMETOOLONG]
    assert nfs.status(LOOKUP, nfs.find("dir"), "outside") == NOTDIR
    assert nfs.status(CREATE, nfs.root, "file", UNCHECKED, *settings(size=wide(0))) == EXIST
    for handle in (nfs.find("file"), nfs.find("fifo")):
        assert nfs.status(READ, handle, 0, 0, 10) == nfs.status(WRITE, handle, 0, 0, 1, 0, "x") == INVAL
    assert nfs.status(SETATTR, nfs.find("file"), *settings(0o777), 0) != OK
    assert nfs.status(SETATTR, nfs.find("file"), *settings(uid=7, mtime=(1,)), 0) == OK
    assert outside.stat() == before


def test_a_handle_outlives_its_exporter_and_cannot_be_made_up(nfs, volume, tmp_path):
    (volume / "a").write_text("a")
    handle = nfs.find("a")
    with Exporter(volume) as successor, Exporter(tmp_path, "another") as other:
        assert successor.read(handle) == (b"a", True)
        assert nfs.status(GETATTR, other.root) == STALE
    for at in range(len(handle)):
        assert nfs.status(GETATTR, handle[:at] + bytes([handle[at] ^ 1]) + handle[at + 1 :]) == STALE
        assert nfs.status(GETATTR, handle[:at]) == STALE


def test_a_call_that_is_repeated_is_carried_out_once(nfs, volume):
    (volume / "a").touch()
    call_id = next(call_ids)
    assert nfs.status(REMOVE, nfs.root, "a", call_id=call_id) == OK
    with nfs.socket as old:
        old.sendall(xdr(WHOLE | 100))  # It was cut off in the middle of a call.
        nfs.socket = nfs.dial()
        assert nfs.status(REMOVE, nfs.root, "a", call_id=call_id) == OK
    assert nfs.status(REMOVE, nfs.root, "a") == NOENT


def test_a_connection_needs_the_key_and_records_of_a_fit_size(nfs):
    with nfs.dial("f" * len(KEY)) as stranger:
        assert stranger.recv(1) == b""
    assert nfs.status(GETATTR, nfs.root) == OK
    for record in (xdr(WHOLE | 2**20), xdr(40), xdr(WHOLE), xdr(WHOLE | 4, 1)):
        with nfs.dial() as connection:
            connection.sendall(record)
            assert connection.recv(1) == b""


def test_malformed_arguments_get_an_answer(nfs, volume):
    arguments = xdr(nfs.root, "dir", *settings(0o755))
    assert {nfs.send(MKDIR, arguments[:size]).status for size in range(len(arguments))} == {GARBAGE}
    assert not any(volume.iterdir())

    (volume / "a").touch()
    handles, dice = [nfs.root, nfs.find("a")], random.Random(1)
    for _ in range(3000):
        values = dice.choices([0, 0, 1, 1, 2, 7, 4096, 2**31, 2**32 - 1, "b", "c", *handles], k=dice.randrange(12))
        nfs.call(dice.randrange(1, 24), dice.choice(handles), *values)
    assert nfs.status(GETATTR, nfs.root) == OK


def test_it_is_confined(nfs, volume):
    process = Path(f"/proc/{nfs.process.pid}")
    status = dict(line.split(":\t", 1) for line in (process / "status").read_text().splitlines())
    assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapPrm"], 16)) == ("2", "1", 0b11011111)
    assert (process / "root").samefile(volume)
    assert [fd.readlink().name[:7] for fd in (process / "fd").iterdir()] == ["socket:"] * 2
