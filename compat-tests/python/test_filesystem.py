"""Looking at, making, moving and removing entries."""

from datetime import UTC, datetime

import pytest
from e2b import FileNotFoundException, FileType, InvalidArgumentException, SandboxException


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (
            "printf 12345 >x; chmod 640 x; touch -d @1700000000.25 x",
            {
                "type": FileType.FILE,
                "size": 5,
                "mode": 0o640,
                "permissions": "-rw-r-----",
                "owner": "user",
                "group": "user",
                "modified_time": datetime.fromtimestamp(1700000000.25, UTC),
                "symlink_target": None,
            },
        ),
        ("mkdir -m 1777 x", {"type": FileType.DIR, "mode": 0o777, "permissions": "dtrwxrwxrwx"}),
        ("truncate -s 5G x; sudo chown 4321:4322 x", {"size": 5 * 2**30, "owner": "4321", "group": "4322"}),
        (
            "touch f; ln -s f hop; ln -s hop x",
            {
                "type": FileType.SYMLINK,
                "symlink_target": "/home/user/f",
                "symlink_target_type": FileType.FILE,
                "permissions": "Lrwxrwxrwx",
                "mode": 0o644,
            },
        ),
        ("ln -s /etc x", {"type": FileType.SYMLINK, "symlink_target": "/etc", "symlink_target_type": FileType.DIR}),
        ("ln -s absent x", {"type": FileType.SYMLINK, "symlink_target": "/home/user/x", "symlink_target_type": None}),
        ("""touch x; python -c 'import os; os.setxattr("x", "user.e2b.k", b"v")'""", {"metadata": {"k": "v"}}),
    ],
    ids=["file", "directory", "large-and-unowned", "link-to-file", "link-to-directory", "dangling-link", "xattr"],
)
def test_an_entry(sandbox, sh, script, expected):
    sh(script)
    info = sandbox.files.get_info("x")
    assert (info.name, info.path) == ("x", "/home/user/x")
    assert {field: getattr(info, field) for field in expected} == expected
    dangling = info.type == FileType.SYMLINK and not info.symlink_target_type
    assert dangling or info in sandbox.files.list("~")  # The SDK leaves entries without a type out of a listing.
    assert sandbox.files.exists("x")


@pytest.mark.parametrize(
    ("root", "depth", "expected"),
    [
        ("top", 1, ".dot a link z"),
        ("top", 2, ".dot a a/b link z"),
        ("top", 9, ".dot a a/b a/b/c link z"),
        ("top/link", 9, "b b/c"),
    ],
)
def test_list_is_sorted_and_follows_a_link_only_at_its_root(sandbox, sh, root, depth, expected):
    sh("mkdir -p top/a/b; cd top; touch z .dot a/b/c; ln -s a link")
    paths = [entry.path for entry in sandbox.files.list(root, depth=depth)]
    assert paths == [f"/home/user/{root}/{name}" for name in expected.split()]


def test_list_of_a_large_directory_with_a_name_that_is_not_utf8(sandbox, sh):
    sh(r"mkdir d; cd d; touch $(seq -w 5000) $'z\xff'")
    assert [entry.name for entry in sandbox.files.list("d")] == [*(f"{n:04}" for n in range(1, 5001)), "z\ufffd"]


def test_make_dir(sandbox, sh):
    assert sandbox.files.make_dir("a/b") is True
    assert sandbox.files.make_dir("a/b") is False
    assert sh("stat -c '%U %a' a a/b") == "user 755\n" * 2


def test_rename_makes_parents_and_replaces_a_file(sandbox, sh):
    sh("mkdir d; echo new >d/f; echo old >d/g")
    moved = sandbox.files.rename("d", "p/q")
    assert (moved.name, moved.path, moved.type) == ("q", "/home/user/p/q", FileType.DIR)
    sandbox.files.rename("p/q/f", "p/q/g")
    assert sh("ls . p/q; cat p/q/g; stat -c %U p").split() == [".:", "p", "p/q:", "g", "new", "user"]


def test_rename_moves_a_directory_that_came_with_the_template(sandbox):
    names = [entry.name for entry in sandbox.files.list("/etc/skel")]
    sandbox.files.rename("/etc/skel", "skel")
    assert [entry.name for entry in sandbox.files.list("skel")] == names
    assert not sandbox.files.exists("/etc/skel")


def test_remove_is_recursive_and_follows_no_link(sandbox, sh):
    sh("mkdir -p kept d/e; touch kept/f d/e/f; ln -s ../kept d/link; ln -s kept link")
    for path in ("d", "link", "absent"):
        sandbox.files.remove(path)
    assert sh("find *") == "kept\nkept/f\n"


def test_refusals(sandbox, sh):
    files = sandbox.files
    sh("touch f; ln -s loop loop")
    assert not files.exists("absent")
    assert not files.exists("f/below")
    for exception, call in (
        (FileNotFoundException, lambda: files.get_info("absent")),
        (FileNotFoundException, lambda: files.list("absent")),
        (FileNotFoundException, lambda: files.rename("absent", "g")),
        (FileNotFoundException, lambda: files.watch_dir("absent")),
        (InvalidArgumentException, lambda: files.list("f")),
        (InvalidArgumentException, lambda: files.make_dir("f")),
        (InvalidArgumentException, lambda: files.watch_dir("f")),
        (SandboxException, lambda: files.list("loop")),
    ):
        with pytest.raises(exception) as raised:
            call()
        assert raised.type is exception
