"""The native API's file verbs, apart from the monitoring of changes."""

import json
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import wait_for
from tests.native.client import Client, Sandbox, refusal
from tests.native.files_support import INVALID, MIB, Files, encode

MISSING = (404, "not_found", {"resource": "path"})
FORBIDDEN = (403, "forbidden", {})
CONFLICT = (409, "conflict", {})
KEY_REUSED = (409, "idempotency_conflict", {})
OK = {"ok": True}


@pytest.fixture(scope="module")
def shared(server):
    with Client(server).create(resources={"memory_mib": 512}) as box:
        yield Files(box)


@pytest.fixture
def files(shared):
    return shared.enter_new_directory()


@pytest.fixture(scope="module")
def paused(server):
    """A request that passes every check gets the not-running conflict from this one."""
    with Client(server).create() as box:
        box.do("pause")
        yield Files(box)


def test_both_apis_see_the_same_files(files):
    data = bytes(range(256))
    assert files.do("write", path=files / "native", data=data) == {"bytes_written": 256}
    assert files.sdk.files.read(files / "native", format="bytes") == data
    assert files.sdk.files.get_info(files / "native").owner == "user"
    files.sdk.files.write(files / "e2b", data[::-1])
    assert files.read(files / "e2b") == data[::-1]


def test_stat(files):
    files.sh("printf abc >f; chmod 2750 f; touch -d @1000000000.25 f; ln f g; ln -s nowhere link; mkfifo pipe")
    uid, gid = map(int, files.sh("id -u; id -g").split())
    assert files.stat(files / "x/..//f") == {
        "path": files / "f",
        "name": "f",
        "file_type": "file",
        "size_bytes": 3,
        "mode": 0o2750,
        "modified_at": "2001-09-09T01:46:40.250Z",
        "owner_uid": uid,
        "owner_gid": gid,
        "symlink_target": None,
        "link_count": 2,
    }
    assert files.stat(files / "link").items() >= {"file_type": "symlink", "symlink_target": "nowhere"}.items()
    assert files.stat(files / "pipe")["file_type"] == "other"
    assert files.stat("/").items() >= {"name": "/", "file_type": "directory"}.items()
    assert files.stat(".")["path"] == files.stat("~")["path"] == "/home/user"
    assert files.refused("stat", path=files / "none") == files.refused("stat", path=files / "f/below") == MISSING


def test_list(files):
    def names(path=files.directory, **fields):
        return [e["path"].removeprefix(files / "") for e in files.do("list", path=path, **fields)["entries"]]

    files.sh(r"mkdir -p a/b/c shut/in; chmod 0 shut; ln -s . self; touch a/f $'z\xff\n'")
    assert names() == ["a", "self", "shut", "z\ufffd\n"]
    assert names(depth=2**40) == ["a", "a/b", "a/b/c", "a/f", "self", "shut", "z\ufffd\n"]
    assert names(files / "self/a", depth=1) == ["self/a/b", "self/a/f"]
    assert names(files / "a/b/c") == []
    assert files.refused("list", path=files / "none") == MISSING
    assert files.refused("list", path=files / "shut") == FORBIDDEN
    assert files.refused("list", path=files / "a/f")[:2] == INVALID


def test_list_of_the_most_entries(files):
    files.sh("seq 10000 | xargs touch")
    assert len(files.do("list", path=files.directory)["entries"]) == 10000
    files.sh("touch more")
    assert files.refused("list", path=files.directory)[:2] == INVALID


def test_read(files):
    files.do("write", path=files / "f", data=b"0123456789")
    assert files.read(files / "f", 3, offset=2) == b"234"
    assert files.read(files / "f", offset=8) == b"89"
    assert files.read(files / "f", offset=10) == files.read(files / "f", offset=2**63 - 1) == b""
    assert files.read("/proc/version").startswith(b"Linux")
    assert files.refused("read", path=files / "none", length=1) == MISSING


def test_write_makes_parents_only_when_asked(files):
    assert files.refused("write", path=files / "a/b/f", data=b"") == MISSING
    assert files.refused("write", path=files / "a/b/f", data=b"", append=True) == MISSING
    assert files.do("write", path=files / "a/b/f", data=b"", parents=True) == {"bytes_written": 0}
    assert files.do("write", path=files / "c/f", data=b"ab", parents=True, append=True) == {"bytes_written": 2}
    assert files.sh("stat -c '%U:%G %a' a a/b a/b/f c/f").split("\n") == 2 * ["user:user 755"] + 2 * ["user:user 644"]
    assert files.refused("write", path=files / "c/f/below", data=b"", parents=True)[:2] == INVALID


def test_own_file_is_replaced_whole_and_keeps_its_mode(files):
    inode = files.sh("echo old >f; chmod 750 f; stat -c %i f")
    files.do("write", path=files / "f", data=b"new")
    assert files.sh("stat -c %i f") != inode
    assert files.sh("stat -c %a f; ls -A; cat f").split() == ["750", "f", "new"]


@pytest.mark.parametrize(
    "scene", ["ln f other", "mv f real; ln -s real f", "chown root f; chmod 666 f", "chown root .", "chgrp root f"]
)
def test_any_other_file_is_written_in_place(files, scene):
    files.sh("echo the old text >f")
    before = files.sh(f"{scene}; stat -Lc '%i %U %G %a' f", "root")
    files.do("write", path=files / "f", data=b"new")
    files.do("write", path=files / "f", data=b"er", append=True)
    assert files.sh("stat -Lc '%i %U %G %a' f; cat f; find . -name '.alcove*'") == f"{before}\nnewer"


def test_write_batch(files):
    def entry(name, data, **fields):
        return {"path": files / name, "data_base64": encode(data), **fields}

    assert files.do("write_batch", entries=[entry("d/a", b"1"), entry("b", b"2")], parents=True) == {"files_written": 2}
    assert files.do("write_batch", entries=[]) == {"files_written": 0}
    entries = [entry("b", b"3", append=True), entry("none/c", b"4"), entry("e", b"5")]
    assert files.refused("write_batch", entries=entries) == MISSING
    assert files.sh("ls; cat d/a b").split() == ["b", "d", "123"]

    entries = [entry(f"{i:03}", bytes(3 * MIB // 256 - len(files / "000"))) for i in range(256)]
    assert files.do("write_batch", entries=entries) == {"files_written": 256}


def test_mkdir(files):
    assert files.refused("mkdir", path=files / "a/b", parents=False) == MISSING
    assert files.do("mkdir", path=files / "a/b") == files.do("mkdir", path=files / "a/b", parents=False) == OK
    assert files.sh("touch f; stat -c %U a a/b").split() == ["user", "user"]
    assert files.refused("mkdir", path=files / "f") == CONFLICT


def test_remove(files):
    files.sh("mkdir -p empty full/in kept; touch f kept/f; ln -s ../kept full/link; ln -s kept link")
    assert files.refused("remove", path=files / "full") == CONFLICT
    for name in ("f/below", "f", "empty", "none"):
        assert files.do("remove", path=files / name) == OK
    for name in ("full", "link", "none"):
        assert files.do("remove", path=files / name, recursive=True) == OK
    assert files.sh("find . -mindepth 1").split() == ["./kept", "./kept/f"]


def test_rename(files):
    def refused(old, new):
        return files.refused("rename", old_path=files / old, new_path=files / new)

    files.sh("mkdir -p d full/in; echo 1 >a; echo 2 >b")
    assert files.do("rename", old_path=files / "a", new_path=files / "b") == OK
    assert files.read(files / "b") == b"1\n"
    assert refused("a", "c") == refused("b", "none/c") == MISSING
    assert refused("b", "d") == refused("d", "b") == refused("d", "full") == CONFLICT
    assert refused("d", "d/in")[:2] == INVALID


def test_a_path_that_names_a_directory_is_not_written(files):
    for path in ("d/", "d/.", "d/.."):
        assert files.refused("write", path=files / path, data=b"", parents=True) == (*INVALID, {"field": "path"})
    assert files.sh("ls") == ""


def test_calls_have_the_rights_of_their_user(files):
    files.do("write", path=files / "root/f", data=b"secret", parents=True, user="root")
    assert files.sh("chmod 640 root/f; stat -c %U root root/f", "root").split() == ["root", "root"]
    assert files.read(files / "root/f", user="root") == b"secret"
    assert files.refused("read", path=files / "root/f", length=1) == FORBIDDEN
    assert files.refused("write", path=files / "root/f", data=b"") == FORBIDDEN
    assert files.refused("mkdir", path=files / "root/d") == FORBIDDEN
    assert files.refused("remove", path=files / "root", recursive=True) == FORBIDDEN
    assert files.refused("rename", old_path=files / "root/f", new_path=files / "f") == FORBIDDEN
    assert files.refused("stat", path="/", user="stranger") == (*INVALID, {"field": "user"})

    files.sh("echo club:x:4242:user >>/etc/group; chgrp club root/f", "root")
    assert files.read(files / "root/f") == b"secret"
    files.sdk.files.write(files / "root/f", "E2B's calls are still root's")


@pytest.mark.parametrize("name", ["pipe", "zero", "loop", "."])
def test_what_is_no_regular_file_is_refused_at_once(files, name):
    files.sh("mkfifo pipe; ln -s /dev/zero zero; ln -s loop loop")
    assert files.refused("read", path=files / name, length=1)[:2] == INVALID
    assert files.refused("write", path=files / name, data=b"a")[:2] == INVALID
    assert files.refused("write", path=files / name, data=b"a", append=True)[:2] == INVALID


def test_longest_path_that_linux_takes(files):
    path = (files.directory + ("/" + "d" * 199) * 21)[:4093] + "/f"
    files.do("write", path=path, data=b"far", parents=True)
    assert files.read(path) == b"far"
    assert files.refused("stat", path=path + "f")[:2] == INVALID


def batch(*sizes, **fields):
    return {"entries": [{"path": "f", "data_base64": encode(bytes(size)), **fields} for size in sizes]}


@pytest.mark.parametrize(
    ("verb", "most", "beyond"),
    [
        ("stat", {"path": "é" * 2048}, {"path": "é" * 2048 + "a"}),
        ("list", {"path": "d", "depth": 1}, {"path": "d", "depth": 0}),
        ("read", {"path": "f", "length": 1}, {"path": "f", "length": 0}),
        ("read", {"path": "f", "length": 16 * MIB}, {"path": "f", "length": 16 * MIB + 1}),
        ("write", {"path": "f", "data": bytes(16 * MIB)}, {"path": "f", "data": bytes(16 * MIB + 1)}),
        ("write_batch", batch(*[0] * 256), batch(*[0] * 257)),
        ("write_batch", batch(MIB, 2 * MIB - 2), batch(MIB, 2 * MIB - 1)),
        ("write_batch", batch(1, append=True), batch(1, append=True) | {"parents": True}),
    ],
)
def test_limits(paused, verb, most, beyond):
    assert paused.refused(verb, **most)[:2] == (409, "conflict")
    assert paused.refused(verb, **beyond)[:2] == INVALID


@pytest.mark.parametrize(("verb", "size"), [("write", 23134210), ("write_batch", 6553600), ("mkdir", 2 * MIB)])
def test_largest_body(paused, verb, size):
    body = json.dumps({"path": "f", "data_base64": "", "entries": []}).encode()
    headers = {"Content-Type": "application/json"}
    assert paused.box.call("POST", f"/files:{verb}", body.ljust(size), headers=headers).status == 409
    reply = paused.box.call("POST", f"/files:{verb}", body, headers=headers | {"Content-Length": str(size + 1)})
    assert refusal(reply)[:2] == (413, "invalid_request")


@pytest.mark.parametrize("path", ["", "a\0", "a\n", "a\x7f", "a\x85", "C:\\a", "c:/a", "//host/a", "\\\\host\\a"])
def test_bad_path(paused, path):
    for verb in ("stat", "list", "read", "write", "mkdir", "remove"):
        assert paused.refused(verb, path=path, length=1, data=b"") == (*INVALID, {"field": "path"})
    assert paused.refused("rename", old_path=path, new_path="a") == (*INVALID, {"field": "old_path"})
    assert paused.refused("rename", old_path="a", new_path=path) == (*INVALID, {"field": "new_path"})
    assert paused.refused("write_batch", **batch(1, path=path))[:2] == INVALID
    assert paused.refused("changes_enable", roots=[path])[:2] == INVALID


def test_bad_request(paused):
    for text in ("YQ", "YQ=", "Y===", "YQ==YQ==", "-_-_", "YQ\n="):
        assert paused.refused("write", path="f", data_base64=text) == (*INVALID, {"field": "data_base64"})
    for fields in ({"path": "f"}, {"path": 1, "length": 1}, {"path": "f", "length": 1, "offset": -1}):
        assert paused.refused("read", **fields)[:2] == (422, "invalid_request")
    assert paused.refused("shred", path="f")[:2] == INVALID

    client = paused.box.client
    for verb in ("write", "write_batch", "mkdir", "remove", "rename", "changes_enable", "changes_disable"):
        body = {"path": "f", "data_base64": "", "entries": [], "old_path": "a", "new_path": "b"}
        keyless = client.server.request("POST", f"{paused.box.path}/files:{verb}", body, client.authorization)
        assert refusal(keyless)[:2] == INVALID


def test_largest_writes_at_once_leave_no_memory_in_envd(files):
    def envd_bytes():
        return 1024 * int(files.sh("awk '/RssAnon/ {print $2}' /proc/1/status"))

    def round_trip(i):
        assert files.do("write", path=files / str(i), data=data) == {"bytes_written": 16 * MIB}
        return files.read(files / str(i)) == data

    data = random.Random(1).randbytes(16 * MIB)
    before = envd_bytes()
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(round_trip, range(3)))
    wait_for(lambda: envd_bytes() < before + 12 * MIB, "envd to give its memory back")


def test_full_disk_costs_no_old_content(client):
    with client.create(resources={"disk_mib": 64}) as box:
        files = Files(box).enter_new_directory()
        files.sh("echo old >f; head -c 1M /dev/zero >room; head -c 128M /dev/zero >fill; sync; rm room; sync")
        for fields in ({"path": files / "new"}, {"path": files / "f"}, {"path": files / "f", "append": True}):
            assert files.refused("write", data=bytes(8 * MIB), **fields) == (412, "failed_precondition", {})
        assert files.sh("ls -A; cat f").split() == ["f", "fill", "old"]


def test_one_key_appends_once(files):
    def append(key):
        return files.do("write", path=files / "log", data=bytes(100000), append=True, key=key)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(append, ["first"] * 8 + ["second"] * 8)) == [{"bytes_written": 100000}] * 16
    assert files.stat(files / "log")["size_bytes"] == 200000
    assert files.refused("write", path=files / "log", data=b"other", append=True, key="first") == KEY_REUSED


def test_batch_and_rename_replay_their_outcome(files):
    move = {"old_path": files / "a", "new_path": files / "b"}
    entries = batch(1, path=files / "a")
    assert files.refused("rename", key="early", **move) == MISSING
    for _ in range(2):
        assert files.do("write_batch", key="k", **entries) == {"files_written": 1}
        assert files.refused("rename", key="early", **move) == MISSING
        assert files.do("rename", key="k", **move) == OK
    assert files.sh("ls") == "b"
    assert files.refused("write_batch", key="k", entries=[]) == KEY_REUSED
    assert files.refused("rename", key="k", old_path="a", new_path="b") == KEY_REUSED


def test_mkdir_and_remove_run_again_but_keep_their_key(files):
    for _ in range(2):
        files.do("mkdir", path=files / "d", key="k")
        assert files.sh("ls") == "d"
        files.do("remove", path=files / "d", key="k")
        assert files.sh("ls") == ""
    assert files.refused("mkdir", path="other", key="k") == files.refused("remove", path="other", key="k") == KEY_REUSED


def test_keys_outlast_a_suspend_and_are_not_a_forks(client, box):
    append = {"path": "log", "data": b"x", "append": True, "key": "k"}
    files = Files(box)
    files.do("write", **append)
    with Sandbox(client, box.do("fork")["results"][0]["sandbox_id"]) as child:
        Files(child).do("write", **append)
        assert Files(child).read("log") == b"xx"
    box.do("suspend")
    box.do("wake")
    files.do("write", **append)
    assert files.read("log") == b"x"
    assert files.sh("cat log") == "x"


def test_keys_outlast_the_server(own_client):
    files = Files(own_client.create())
    append = {"path": "log", "data": b"x", "append": True, "key": "k"}
    files.do("write", **append)
    own_client.server.stop(signal.SIGKILL)
    own_client.server.start()
    assert files.do("write", **append) == {"bytes_written": 1}
    assert files.refused("write", **append | {"data": b"y"}) == KEY_REUSED
    assert files.read("log") == b"x"


def test_paused_sandbox_stays_paused(paused):
    details = {"reason": "sandbox_not_running", "state": "paused", "wake": f"POST {paused.box.path}:wake"}
    assert paused.refused("stat", path="/") == paused.refused("modified") == (409, "conflict", details)
    assert paused.box.state == "paused"


@pytest.mark.parametrize(("use", "status", "state"), [("access", 200, "running"), ("command", 409, "paused")])
def test_a_call_counts_as_access(client, use, status, state):
    with client.create(auto_lifecycle={"wake": {"on": [use]}}) as box:
        box.do("pause")
        assert Files(box).call("write", path="f", data=b"a").status == status
        assert box.state == state
