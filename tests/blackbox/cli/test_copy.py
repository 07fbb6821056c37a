"""`alcove copy`. The hostile guest is one whose `tar` sends an archive of the test's."""

import io
import os
import stat
import tarfile
from pathlib import Path

import pytest

from tests.blackbox.cli.support import Terminal
from tests.harness import ALCOVE


def describe(root: Path):
    def one(path):
        status = path.lstat()
        if path.is_symlink():
            return os.readlink(path)
        return (stat.S_IMODE(status.st_mode), int(status.st_mtime), path.read_bytes()) if path.is_file() else None

    return {str(path.relative_to(root)): one(path) for path in root.rglob("*")}


def test_a_tree_comes_back_as_it_went(cli, web, tmp_path):
    tree = tmp_path / "tree"
    (tree / "empty").mkdir(parents=True)
    (tree / ("deep" * 40) / ("er" * 60)).mkdir(parents=True)
    (tree / ("deep" * 40) / "up").symlink_to("../run")
    for name in ["-rf", "a b\\n", "new\nline", "日本", os.fsdecode(b"\xff"), "run"]:
        (tree / name).write_bytes(os.fsencode(name))
    (tree / "large").write_bytes(os.urandom(3 << 20))
    (tree / "nothing").touch(0o600)
    (tree / "run").chmod(0o755)
    os.utime(tree / "run", (0, 1_000_000_000))

    cli("copy", tree, f"{web}:")
    assert cli.sh(web, "stat -c '%U %a' tree/run; ln tree/run tree/twin") == "user 755"
    os.link(tree / "run", tree / "twin")
    for source in ("~/tree", "tree/."):  # The second time, over what is there.
        cli("copy", f"{web}:{source}", tmp_path / "back", umask=0)
        assert describe(tmp_path / "back") == describe(tree)
    assert (tmp_path / "back/twin").samefile(tmp_path / "back/run")


def test_destinations_are_read_as_cp_does(cli, web, tmp_path):
    for name in ("a", "b:c"):
        (tmp_path / name).write_text(name)
    cli.sh(web, "mkdir -p -- -d; ln -s -- -d/a link")
    cli("copy", "a", "./b:c", f"{web}:-d", cwd=tmp_path)
    cli("copy", "a", f"{web}:-d/re\\named", cwd=tmp_path)
    cli("copy", ".", f"{web}:/root/all", "--user", "root", cwd=tmp_path)
    assert cli.sh(web, "ls ./-d; ls /root/all", "--user", "root", "--cwd", "/home/user").split() == [
        *("a", "b:c", "re\\named"),
        *("a", "b:c"),
    ]
    (tmp_path / "out").mkdir()
    cli("copy", f"{web}:-d/re\\named", f"{web}:link", "out", cwd=tmp_path)
    cli("copy", f"{web}:-d/b:c", "a", cwd=tmp_path)
    assert {path.name: path.read_text() for path in (tmp_path / "out").iterdir()} == {"re\\named": "a", "link": "a"}
    assert (tmp_path / "a").read_text() == "b:c"


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["a", "b"], 2, "one side must be on this machine"),
        (["web:a", "web:b"], 2, "one side must be on this machine"),
        (["absent", "web:"], 1, "read absent: No such file"),
        (["web:absent", "a"], 1, "there is no file or directory ./absent"),
        (["web:/etc/shadow", "a"], 1, "Permission denied"),
        (["a", "web:/etc"], 1, "Permission denied"),
        (["a", "web:absent/a"], 1, "cannot enter ./absent"),
        (["a", "a", "web:absent"], 1, "no directory './absent'"),
        (["web:/etc/passwd", "absent/"], 1, "no directory 'absent/'"),
        (["web:/etc/passwd", "pipe"], 1, "neither a file nor a directory"),
        (["web:/etc/skel", "a"], 1, "Not a directory"),
    ],
    ids=str,
)
def test_a_failure_loses_nothing(cli, web, tmp_path, words, status, message):
    (tmp_path / "a").write_text("mine")
    os.mkfifo(tmp_path / "pipe")
    before = describe(tmp_path)
    assert message in cli.refusal("copy", *words, status=status, cwd=tmp_path)
    assert describe(tmp_path) == before


def entry(name, kind=tarfile.REGTYPE, target="", mode=0o644, size=0):
    info = tarfile.TarInfo(name)
    info.type, info.linkname, info.mode, info.size = kind, target, mode, size
    return info


@pytest.fixture(scope="module")
def hostile(cli):
    """Returns a function that makes the guest send these entries, and then do that, for any directory or file."""
    created = cli("sandbox", "create")

    def arm(entries, cut=None, then=""):
        stream = io.BytesIO()
        with tarfile.open(fileobj=stream, mode="w") as archive:
            for info in entries:
                archive.addfile(info, io.BytesIO(b"x" * info.size))
        script = f"cat >/archive; cd /usr/local/bin; printf '#!/bin/sh\\ncat /archive; {then}\\n' >tar; chmod +x tar"
        cli("shell", created, "--user", "root", "--", "sh", "-c", script, input=stream.getvalue()[:cut])
        return f"{created}:/tmp"

    return arm


ROOT = entry(".", tarfile.DIRTYPE)
LINK, HARD, DIRECTORY = tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.DIRTYPE
ATTACKS = {
    "dots": lambda outside: [entry("../precious")],
    "inner dots": lambda outside: [entry("d", DIRECTORY), entry("d/../../precious")],
    "absolute": lambda outside: [entry(f"{outside}/precious")],
    "through a link": lambda outside: [entry("l", LINK, str(outside)), entry("l/precious")],
    "through a planted link": lambda outside: [entry("planted/precious")],
    "a directory over a planted link": lambda outside: [entry("planted", DIRECTORY), entry("planted/new")],
    "hard link": lambda outside: [entry("h", HARD, "../precious"), entry("h")],
    "hard link through a planted link": lambda outside: [entry("h", HARD, "planted/precious")],
    "hard link to a link": lambda outside: [entry("d", DIRECTORY), entry("d/l", LINK, ".."), entry("h", HARD, "d/l")],
}


@pytest.mark.parametrize("attack", ATTACKS)
def test_a_guests_names_never_lead_outside(cli, hostile, tmp_path, attack):
    (tmp_path / "precious").write_text("mine")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/planted").symlink_to(tmp_path)
    cli.refusal("copy", hostile([ROOT, *ATTACKS[attack](tmp_path)]) + "/.", tmp_path / "out")
    assert sorted(os.listdir(tmp_path)) == ["out", "precious"]
    assert ((tmp_path / "precious").read_text(), (tmp_path / "precious").stat().st_nlink) == ("mine", 1)
    assert not os.path.lexists(tmp_path / "out/h")


def test_what_could_do_harm_later_is_left_out(cli, hostile, tmp_path):
    (tmp_path / "precious").write_text("mine")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/planted").symlink_to(tmp_path / "precious")
    harmful = [
        entry("a", LINK, "/etc"),
        entry("b", LINK, ".."),
        entry("c", LINK, "d/up/.."),
        entry("\x1b[2J", tarfile.CHRTYPE),
    ]
    harmless = [entry("d", DIRECTORY), entry("d/up", LINK, ".."), entry("planted", mode=0o6755, size=1)]
    result = cli.run("copy", hostile([ROOT, *harmless, *harmful]) + "/.", tmp_path / "out", umask=0o022)
    assert (result.returncode, result.stderr.count(b"warning: left out"), b"\x1b" in result.stderr) == (0, 4, False)
    assert describe(tmp_path / "out") == {"d": None, "d/up": "..", "planted": (0o755, 0, b"x")}
    assert (tmp_path / "precious").read_text() == "mine"


def test_the_guest_does_not_choose_the_copys_name(cli, hostile, tmp_path):
    cli("copy", hostile([entry(".bashrc"), entry(".profile")]), tmp_path)
    assert os.listdir(tmp_path) == ["tmp"]


def test_a_copy_that_is_cut_short_keeps_the_old_file(cli, hostile, tmp_path):
    (tmp_path / "a").write_text("mine")
    assert "broken archive" in cli.refusal("copy", hostile([entry("a", size=100_000)], cut=50_000), tmp_path / "a")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "mine"}


def test_a_few_bytes_cannot_stand_for_a_huge_file(cli, hostile, tmp_path):
    sparse = entry("a", size=1)
    sparse.pax_headers = {"GNU.sparse.size": str(1 << 26), "GNU.sparse.map": f"{(1 << 26) - 1},1"}
    assert "holes" in cli.refusal("copy", hostile([sparse]), tmp_path)
    assert os.listdir(tmp_path) == []


def test_progress_on_a_terminal_and_ctrl_c(cli, hostile, tmp_path):
    source = hostile([entry("a", size=1 << 20)], cut=1 << 19, then="while sleep 0.1; do printf x; done")
    with Terminal([ALCOVE, "copy", source, tmp_path / "a"], cli.env) as terminal:
        terminal.expect(" KiB of 1 MiB (")
        terminal.type("\x03")
        terminal.expect("\r\x1b[Kalcove: error: interrupted")
        assert terminal.status() == 1
    assert os.listdir(tmp_path) == []
