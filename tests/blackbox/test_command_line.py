"""Each subcommand, as a user or a script calls it."""

import hashlib
import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from tests.blackbox.wire import Box, alcove, alive, guest_pids, settles
from tests.harness import ALCOVE, CGROUP_ROOT

NOBODY = 65534
NO_FIRECRACKER = "firecracker: {directory: /nonexistent}"  # So that `auto` means containers on a host with KVM too.


def as_nobody(*arguments):
    """Runs the program through a descriptor, since the checkout may be closed to other users."""
    with ALCOVE.open("rb") as program:
        return subprocess.run(
            ["alcove", *arguments],
            executable=f"/proc/self/fd/{program.fileno()}",
            pass_fds=[program.fileno()],
            user=NOBODY,
            group=NOBODY,
            extra_groups=[],
            capture_output=True,
            text=True,
        )


def serve_again(server):
    return alcove("serve", "--config", server.config, "--data-dir", server.data_dir, "--listen", "127.0.0.1:0")


@pytest.mark.parametrize("arguments", [["--help"], ["-h"], ["help"]], ids=" ".join)
def test_help_names_every_command(arguments):
    result = alcove(*arguments)
    assert (result.returncode, result.stderr) == (0, "")
    named = re.findall(r"^  alcove (\w+)", result.stdout, re.M)
    assert set(named) >= {"serve", "env", "run", "template", "doctor", "reset", "bench"}


@pytest.mark.parametrize("arguments", [["run", "--help"], ["run", "-h"], ["help", "run"]], ids=" ".join)
def test_help_of_one_command(arguments):
    result = alcove(*arguments)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("Usage: alcove run [OPTION...] -- COMMAND...\n")
    assert re.findall(r"^  --([\w-]+)", result.stdout, re.M) == ["public-url", "config", "help"]


def test_version():
    result = alcove("--version")
    assert (result.returncode, result.stderr) == (0, "")
    assert re.fullmatch(r"alcove \d+\.\d+\.\d+\n", result.stdout)


def test_no_arguments_give_the_help_as_an_error():
    result = alcove()
    assert (result.returncode, result.stdout, result.stderr) == (2, "", alcove("--help").stdout)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["launch"], "unknown command 'launch'"),
        (["docter"], "unknown command 'docter' (did you mean 'doctor'?)"),
        (["doctor", "--cnofig=f"], "unknown option '--cnofig' (did you mean '--config'?)"),
        (["template"], "'template' needs a command"),
        (["template", "lsit"], "unknown command 'template lsit' (did you mean 'template list'?)"),
        (["doctor", "--fast"], "unknown option '--fast'"),
        (["doctor", "-x"], "unknown option '-x'"),
        (["doctor", "--config", "f", "-xy"], "unknown option '-x'"),
        (["doctor", "--config"], "--config needs a value"),
        (["doctor", "--config="], "--config needs a value"),
        (["doctor", "--help=me"], "--help takes no value"),
        (["doctor", "--yes"], "'doctor' takes no --yes"),
        (["doctor", "now"], "unexpected argument 'now'"),
        (["run"], "'run' needs a command"),
        (["run", "--"], "'run' needs a command"),
    ],
    ids=str,
)
def test_usage_error(arguments, message):
    result = alcove(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    command = f"{arguments[0]} " if arguments[1:] or "unknown" not in message else ""
    assert result.stderr == f"alcove: error: {message}; see 'alcove {command}--help'\n"


def test_env_prints_eight_variables(server):
    url = f"http://127.0.0.1:{server.port}"
    key = (server.data_dir / "api-key").read_text().strip()
    assert re.fullmatch("e2b_[0-9a-f]{40}", key)
    assert alcove("env", "--data-dir", server.data_dir).stdout.splitlines() == [
        f"export E2B_API_URL={url}",
        f"export E2B_SANDBOX_URL={url}",
        f"export E2B_VOLUME_API_URL={url}",
        f"export E2B_DOMAIN=localhost:{server.port}",
        f"export E2B_API_KEY={key}",
        f"export SPACE_API_URL={url}",
        f"export SPACE_DATA_PLANE_URL={url}",
        f"export SPACE_API_TOKEN={key}",
    ]


def test_env_without_a_server(tmp_path):
    result = alcove("env", "--data-dir", tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"no server has started in {tmp_path}" in result.stderr


def test_only_root_reads_the_key(server):
    for name in ("api-key", "alcove.db"):
        stat = (server.data_dir / name).stat()
        assert (stat.st_uid, stat.st_mode & 0o777) == (0, 0o600)
    result = as_nobody("env", "--data-dir", server.data_dir)
    assert (result.returncode, result.stdout) == (1, "")
    assert "run this with sudo" in result.stderr


def test_database_holds_only_the_hash_of_the_key(server):
    with closing(sqlite3.connect(server.data_dir / "alcove.db")) as database:
        digests = database.execute("SELECT digest FROM api_keys").fetchall()
    assert digests == [(hashlib.sha256(server.key.encode()).hexdigest(),)]
    for file in [*server.data_dir.glob("alcove.db*"), server.log]:
        assert server.key.removeprefix("e2b_").encode() not in file.read_bytes()


@pytest.mark.parametrize(
    ("command", "status", "stdout"),
    [
        (["sh", "-c", "echo $SPACE_API_TOKEN | cut -c1-4; cat"], 0, "e2b_\ntyped"),
        (["sh", "-c", "exit 7"], 7, ""),
        (["sh", "-c", "kill -TERM $$"], 128 + signal.SIGTERM, ""),
        (["/no/such/program"], 127, ""),
        (["/dev/null"], 126, ""),
    ],
    ids=["streams", "status", "signal", "missing", "not-executable"],
)
def test_run_ends_as_its_command_did(command, status, stdout):
    result = alcove("run", "--", *command, input="typed")
    assert (result.returncode, result.stdout) == (status, stdout)


def test_run_has_a_status_for_its_own_failure(tmp_path):
    result = alcove("run", "--config", tmp_path / "absent.yaml", "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (125, "")


LEAVES_A_SANDBOX = """
import os, signal, sys
from e2b import Sandbox
signal.signal(signal.SIGINT, signal.SIG_DFL)
Sandbox.create().commands.run("sleep 300", background=True)
print(os.getpid(), flush=True)
sys.stdin.read()
"""


def children(pid):
    return [int(child) for child in subprocess.check_output(["pgrep", "-P", str(pid)]).split()]


@contextmanager
def busy_run():
    """Yields `alcove run`, its server's pid, and a function that lists what is left of all that it made."""
    command = [ALCOVE, "run", "--", sys.executable, "-c", LEAVES_A_SANDBOX]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        client = int(run.stdout.readline())
        (server,) = set(children(run.pid)) - {client}
        files = (Path(os.path.realpath(fd)) for fd in Path(f"/proc/{server}/fd").iterdir())
        directory = next(file.parent for file in files if file.name == "alcove.db")
        name = f"alcove-{directory.stat().st_dev:x}-{directory.stat().st_ino:x}"
        groups = [*CGROUP_ROOT.glob(name), *CGROUP_ROOT.glob(f"*/{name}")]
        guests = [int(pid) for file in groups[0].glob("*/cgroup.procs") for pid in file.read_text().split()]
        assert len(guests) >= 2
        pids = [client, server, *children(server), *guests]

        def leftovers():
            loops = subprocess.check_output(["losetup"], text=True)
            held = [line for line in (Path("/proc/mounts").read_text() + loops).splitlines() if str(directory) in line]
            return [*filter(alive, pids), *filter(Path.exists, [directory, *groups]), *held]

        yield run, server, leftovers


@pytest.mark.parametrize(
    ("number", "status"),
    [(None, 0), (signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -signal.SIGKILL)],
    ids=["exit", "SIGINT", "SIGTERM", "SIGKILL"],
)
def test_run_leaves_nothing(number, status):
    with busy_run() as (run, _, leftovers):
        if number:
            run.send_signal(number)
        else:
            run.stdin.close()
        assert run.wait(60) == status
        settles(leftovers, [])
        assert run.stdout.read() == b""


def test_run_leaves_nothing_when_its_server_is_killed():
    with busy_run() as (run, server, leftovers):
        os.kill(server, signal.SIGKILL)
        run.stdin.close()
        assert run.wait(60) == 0
        settles(leftovers, [])


def test_doctor_passes_this_host():
    result = alcove("doctor")
    assert (result.returncode, result.stderr) == (0, "")
    assert "FAIL" not in result.stdout
    assert re.search("This host can run the '(container|firecracker)' runtime", result.stdout)


def test_doctor_tells_a_user_to_use_sudo():
    result = as_nobody("doctor")
    assert result.returncode == 1
    assert re.findall(r"FAIL +(\w+):.*\n +Remedy: (.*)", result.stdout) == [("root", "run it with sudo")]


def test_missing_tool_is_named_with_its_remedy(tmp_path):
    """The tool is hidden in a mount namespace that lasts for one command."""
    hide = f'mount --bind /dev/null {os.path.realpath(shutil.which("mkfs.btrfs"))} && exec "$@"'
    prefix = ["unshare", "--mount", "--propagation=private", "sh", "-c", hide, "sh"]
    for arguments in (["doctor"], ["serve", "--data-dir", tmp_path / "data", "--listen", "127.0.0.1:0"]):
        result = alcove(*arguments, prefix=prefix)
        assert result.returncode == 1
        assert re.search(
            r"mkfs.btrfs is not installed\W+Remedy: apt-get install btrfs-progs", result.stdout + result.stderr
        )
    assert not (tmp_path / "data").exists()


def test_reset_ends_sandboxes_only_when_told_to_and_stopped(own_server):
    Box(own_server).start("sleep 300")
    pids = guest_pids(own_server)
    directory = own_server.data_dir

    running = alcove("reset", "--yes", "--data-dir", directory)
    assert (running.returncode, running.stderr) == (1, f"alcove: error: {directory} is in use by a running server\n")
    own_server.stop()
    unconfirmed = alcove("reset", "--data-dir", directory)
    assert unconfirmed.returncode == 1
    assert "add --yes" in unconfirmed.stderr
    assert [alive(pid) for pid in pids] == [True, True]

    assert alcove("reset", "--yes", "--data-dir", directory).returncode == 0
    assert [alive(pid) for pid in pids] == [False, False]
    settles(own_server.holdings, [])
    assert not directory.exists()
    assert alcove("reset", "--yes", "--data-dir", directory).returncode == 0


def test_reset_keeps_files_that_are_not_alcoves(own_server):
    own_server.stop()
    notes = own_server.data_dir / "notes.txt"
    notes.write_text("mine")
    assert alcove("reset", "--yes", "--data-dir", own_server.data_dir).returncode == 0
    assert list(own_server.data_dir.iterdir()) == [notes]
    notes.unlink()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["reset", "--yes"], "is no data directory of alcove's"),
        (["serve", "--listen", "127.0.0.1:0"], "holds a 'pool' that alcove did not make"),
    ],
    ids=["reset", "serve"],
)
def test_foreign_directory_is_left_alone(tmp_path, arguments, message):
    (tmp_path / "pool").write_text("mine")
    result = alcove(*arguments, "--data-dir", tmp_path)
    assert result.returncode == 1
    assert message in result.stderr
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"pool": "mine"}


def test_data_directory_is_locked(server, box):
    result = serve_again(server)
    assert (result.returncode, result.stderr) == (
        1,
        f"alcove: error: {server.data_dir} is in use by a running server\n",
    )
    assert f"={server.url}\n" in alcove("env", "--data-dir", server.data_dir).stdout
    assert box.output("echo unharmed") == "unharmed"


def test_port_in_use(server, tmp_path):
    result = alcove("serve", "--data-dir", tmp_path / "data", "--listen", f"127.0.0.1:{server.port}")
    assert result.returncode == 1
    assert f"cannot listen on port {server.port}: Address already in use" in result.stderr
    assert not (tmp_path / "data").exists()


def test_newer_layout_is_refused(tmp_path):
    (tmp_path / "layout.json").write_text(json.dumps({"alcove_layout": 99, "node": "0" * 32}))
    for arguments in (["serve", "--listen", "127.0.0.1:0"], ["reset", "--yes"]):
        result = alcove(*arguments, "--data-dir", tmp_path)
        assert result.returncode == 1
        assert "was written by a newer alcove (layout 99)" in result.stderr
    assert [file.name for file in tmp_path.iterdir()] == ["layout.json"]


def test_newer_schema_is_refused(own_server):
    own_server.stop()
    with closing(sqlite3.connect(own_server.data_dir / "alcove.db")) as database, database:
        database.execute("INSERT INTO schema_versions VALUES (99, 0)")
    result = serve_again(own_server)
    (own_server.data_dir / "alcove.db").unlink()  # Else not even a reset would touch the directory.
    assert result.returncode == 1
    assert "newer alcove" in result.stderr


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0", "192.0.2.1:4780"])
def test_automatic_runtime_refuses_a_public_listener(tmp_path, address):
    """In an empty network namespace, so that nothing is exposed even if it does listen."""
    (tmp_path / "config.yaml").write_text(NO_FIRECRACKER)
    arguments = ["--config", tmp_path / "config.yaml", "--data-dir", tmp_path / "data", "--listen", address]
    result = alcove("serve", *arguments, prefix=["unshare", "--net"])
    assert result.returncode == 1
    assert f"will not listen on {address}" in result.stderr
    assert "'runtime: container'" in result.stderr
    assert not (tmp_path / "data").exists()


def test_automatic_runtime_warns_on_loopback(own_server):
    own_server.stop()
    assert "warning" not in own_server.log.read_text()
    own_server.config.write_text(NO_FIRECRACKER)
    own_server.start()
    assert "a weaker boundary than a virtual machine" in own_server.log.read_text()
