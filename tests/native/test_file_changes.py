"""files:changes_enable, files:changes_disable and files:modified."""

from datetime import datetime, timedelta

import pytest

from tests.harness import wait_for
from tests.native.client import Client, expect
from tests.native.files_support import INVALID, Files

OFF = {"monitoring_enabled": False, "observed_since": None}


@pytest.fixture(scope="module")
def shared(server):
    with Client(server).create() as box:
        yield Files(box)


@pytest.fixture
def files(shared):
    yield shared.enter_new_directory()
    assert shared.do("changes_disable") == OFF


def enable(files: Files, **fields) -> dict:
    return files.do("changes_enable", roots=[files.directory], **fields)


def changes(files: Files, **fields) -> dict[str, list[str]]:
    report = files.do("modified", **fields)
    assert not report["overflowed"]
    return {file["path"]: file["kinds"] for file in report["files"]}


def test_nothing_is_reported_while_it_is_off(files):
    enable(files)
    files.sh("touch f")
    assert expect(files.box.call("POST", "/files:changes_disable"), 200) == OFF
    assert files.do("modified") == OFF | {"files": [], "retained_since": None, "cursor": None, "overflowed": False}


def test_default_roots(files):
    status = expect(files.box.call("POST", "/files:changes_enable"), 200)
    files.sh("echo >~/in-home; echo >in-tmp; echo >/var/tmp/outside")
    report = files.do("modified")
    assert [(file["root"], file["path"]) for file in report["files"]] == [
        ("/home/user", "in-home"),
        ("/tmp", (files / "in-tmp").removeprefix("/tmp/")),
    ]
    assert report["monitoring_enabled"] is status["monitoring_enabled"] is True
    assert report["observed_since"] == report["retained_since"] == status["observed_since"]
    assert all(file["last_modified_at"] >= status["observed_since"] for file in report["files"])


def test_kinds(files):
    files.sh("mkdir d; touch d/written moved removed chmod untouched")
    enable(files)
    files.sh("echo >>d/written; mv moved arrived; rm removed; chmod 600 chmod; echo >new; mkdir -p x/y; : >x/y/z")
    assert changes(files) == {
        "d/written": ["modified"],
        "moved": ["renamed"],
        "arrived": ["created"],
        "removed": ["removed"],
        "chmod": ["chmod"],
        "new": ["created", "modified"],
        "x": ["created"],
        "x/y": ["created"],
        "x/y/z": ["created"],
    }


def test_native_writes_show_no_temporary_file(files):
    files.sh("touch old")
    enable(files)
    for name in ("old", "new"):
        files.do("write", path=files / name, data=b"a")
    assert changes(files) == {"old": ["modified"], "new": ["created"]}


def test_cursor_gives_only_what_came_after(files):
    enable(files)
    files.sh("echo >a; echo >b")
    cursor = files.do("modified")["cursor"]
    assert changes(files, cursor=cursor) == {}
    files.sh("rm a")
    assert changes(files, cursor=cursor) == changes(files, cursor=cursor) == {"a": ["removed"]}
    assert list(changes(files).items()) == [("b", ["created", "modified"]), ("a", ["created", "modified", "removed"])]


def test_since_and_window(files):
    enable(files)
    files.sh(": >f")
    when = datetime.fromisoformat(files.do("modified")["files"][0]["last_modified_at"])
    assert changes(files, since=when.isoformat()) == changes(files, window_seconds=2**62) == {"f": ["created"]}
    assert changes(files, since=(when + timedelta(seconds=1)).isoformat()) == {}
    assert changes(files, window_seconds=600) == {"f": ["created"]}
    wait_for(lambda: changes(files, window_seconds=1) == {}, "the change to leave the window")


@pytest.mark.parametrize(
    ("settings", "paths"),
    [
        ({}, {"a.py", "b.txt", "src/c.py", "src/gen/d.py"}),
        ({"include_globs": ["*.py"], "exclude_globs": ["src/gen"]}, {"a.py", "src/c.py"}),
        ({"include_globs": ["/*.{py,txt}", "**/gen/*"]}, {"a.py", "b.txt", "src/gen/d.py"}),
        ({"include_globs": ["e.*"], "use_default_excludes": False}, {"src/node_modules/e.py"}),
    ],
)
def test_globs(files, settings, paths):
    files.sh("mkdir -p src/gen src/node_modules")
    enable(files, **settings)
    files.sh("touch a.py b.txt src/c.py src/gen/d.py src/node_modules/e.py; mkdir .git; touch .git/HEAD")
    assert changes(files).keys() == paths


def test_enabling_again_keeps_the_journal_unless_the_settings_differ(files):
    status = enable(files, key="ignored")
    files.sh(": >f")
    assert enable(files) == status
    report = files.do("modified")
    assert len(report["files"]) == 1

    enable(files, key="ignored", exclude_globs=["*.o"])
    assert changes(files) == {}
    assert files.do("modified", cursor=report["cursor"])["overflowed"]


def test_journal_keeps_the_latest_paths(files):
    enable(files)
    files.sh("for i in $(seq 10000); do : >$i; done")
    full = files.do("modified")
    assert (len(full["files"]), full["overflowed"]) == (10000, False)
    files.sh(": >more")
    report = files.do("modified")
    assert (len(report["files"]), report["overflowed"]) == (10000, True)
    assert report["files"][-1]["path"] == "more" and report["retained_since"] > report["observed_since"]
    assert changes(files, cursor=full["cursor"]) == {"more": ["created"]}


def test_removed_root_is_a_lasting_gap(files):
    enable(files)
    files.sh(f"rmdir {files.directory}; mkdir {files.directory}")
    assert files.do("modified", cursor=files.do("modified")["cursor"])["overflowed"]
    enable(files)
    files.sh(": >f")
    assert changes(files) == {"f": ["created"]}


def test_journal_outlasts_a_suspend(box):
    files = Files(box).enter_new_directory()
    enable(files)
    files.sh("mkdir d")
    cursor = files.do("modified")["cursor"]
    box.do("suspend")
    box.do("wake")
    files.sh(": >d/f")
    assert changes(files).keys() == {"d", "d/f"}
    assert changes(files, cursor=cursor) == {"d/f": ["created"]}


def test_refusals_leave_the_monitor_as_it_was(files):
    files.sh("touch f")
    status = enable(files)
    assert files.refused("changes_enable", roots=[files / "none"]) == (404, "not_found", {"resource": "path"})
    for fields in (
        {"enabled": False},
        {"roots": [files / "f"]},
        {"roots": ["/tmp"] * 17},
        {"include_globs": [""]},
        {"include_globs": ["a"] * 65},
        {"exclude_globs": ["a" * 1025]},
        {"exclude_globs": ["{a"]},
        {"exclude_globs": ["{a,b}" * 100]},
        {"user": "stranger"},
    ):
        assert files.refused("changes_enable", **fields)[:2] == INVALID, fields
    cursor = files.do("modified")["cursor"]
    for fields in ({"cursor": "?"}, {"cursor": "a-1"}, {"since": "today"}, {"cursor": cursor, "window_seconds": 1}):
        assert files.refused("modified", **fields)[:2] == INVALID, fields
    assert files.do("modified")["observed_since"] == status["observed_since"]
    files.do("changes_enable", roots=[files.directory] * 16, include_globs=["a" * 1024] * 64)
