"""Running a command: its result, its surroundings and its input."""

import hashlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import (
    AuthenticationException,
    CommandExitException,
    InvalidArgumentException,
    NotFoundException,
    SandboxException,
)

from tests.harness import wait_for


@pytest.mark.parametrize(
    ("command", "code", "error", "stdout", "stderr"),
    [
        ("echo out; echo err >&2; exit 3", 3, "exit status 3", "out\n", "err\n"),
        ("exit 255", 255, "exit status 255", "", ""),
        ("absent", 127, "exit status 127", "", "/bin/bash: line 1: absent: command not found\n"),
        ("kill -KILL $$", -1, "signal: killed", "", ""),
        ("kill -TERM $$", -1, "signal: terminated", "", ""),
    ],
)
def test_failure(sh, command, code, error, stdout, stderr):
    with pytest.raises(CommandExitException) as raised:
        sh(command)
    result = raised.value
    assert (result.exit_code, result.error, result.stdout, result.stderr) == (code, error, stdout, stderr)


@pytest.mark.parametrize(
    ("command", "stdout"),
    [
        ("true", ""),
        (r"printf 'a\n\n\r\nb'", "a\n\n\r\nb"),
        (r"printf 'a\0b\xff'", "a\0b\ufffd"),
        ("python -c 'print(\"é😀\" * 200000)'", "é😀" * 200000 + "\n"),
        ("seq 1000000", "".join(f"{n}\n" for n in range(1, 1000001))),
        ("(sleep 0.2; echo late) & echo early", "early\nlate\n"),
        ("echo a >/dev/stdout", "a\n"),
        ("cat; cat /dev/stdin", ""),
        (f"echo {'x' * 100000}", "x" * 100000 + "\n"),
    ],
    ids=["none", "blank", "binary", "unicode", "large", "child", "by-path", "no-stdin", "long-command"],
)
def test_output_is_exact(sandbox, command, stdout):
    result = sandbox.commands.run(command)
    assert (result.exit_code, result.error, result.stderr) == (0, None, "")
    assert result.stdout == stdout


def test_output_arrives_while_the_command_runs(sandbox, read_until):
    command = sandbox.commands.run("echo a; read; echo b", background=True, stdin=True)
    assert read_until(command, "\n") == "a\n"
    command.send_stdin("\n")
    assert command.wait().stdout == "a\nb\n"


def test_a_variable_of_a_command_wins_for_that_command_only(create):
    odd = "two\nlines, 'quoted' \"$HOME\" = é"
    run = create(envs={"A": "1", "ODD": odd}).commands.run
    assert run("echo $A $B", envs={"A": "2", "B": "3"}).stdout == "2 3\n"
    assert run("echo $A $B").stdout == "1\n"
    assert run('printf %s "$ODD"', user="root").stdout == odd


@pytest.mark.parametrize(("user", "name", "home"), [(None, "user", "/home/user"), ("root", "root", "/root")])
def test_user(sh, user, name, home):
    assert sh("whoami; echo $USER $LOGNAME $HOME; pwd; umask", user=user).split() == [*[name] * 3, home, home, "0022"]


def test_a_user_made_in_the_sandbox_has_its_groups(sh):
    sh("useradd --create-home --groups audio,video ada", user="root")
    assert sh("id -Gn; pwd", user="ada") == "ada audio video\n/home/ada\n"


@pytest.mark.parametrize(("cwd", "path"), [("/etc", "/etc"), ("a b", "/home/user/a b"), ("~/a b", "/home/user/a b")])
def test_cwd(sh, cwd, path):
    sh("mkdir 'a b'")
    assert sh("pwd", cwd=cwd) == f"{path}\n"


@pytest.mark.parametrize(
    ("options", "exception", "message"),
    [
        ({"user": "absent"}, AuthenticationException, "invalid username: 'absent'"),
        ({"cwd": "/absent"}, InvalidArgumentException, "cwd '/absent'"),
        ({"cwd": "/root"}, InvalidArgumentException, "cwd '/root' cannot be entered by user"),
        ({"cwd": "/etc/passwd"}, InvalidArgumentException, "cwd '/etc/passwd'"),
    ],
)
def test_a_command_that_cannot_start(sandbox, options, exception, message):
    with pytest.raises(exception, match=message):
        sandbox.commands.run("true", **options)
    assert sandbox.commands.list() == []


def test_a_command_inherits_no_signal_state_and_no_descriptors(sh):
    assert sh("grep -E '^Sig(Blk|Ign)' /proc/self/status").split() == ["SigBlk:", "0" * 16, "SigIgn:", "0" * 16]
    assert sh("ls /proc/$$/fd; true").split() == ["0", "1", "2"]


@pytest.mark.heavy
def test_orphans_are_reaped_and_no_exit_status_is_lost(sh):
    with pytest.raises(CommandExitException) as raised:
        sh("for i in $(seq 500); do (sleep 0.1 &); done; exit 3")
    assert raised.value.exit_code == 3
    wait_for(
        lambda: sh("ps -p 1 --ppid 1,$$ -o comm=; true").split() == ["envd", "bash", "ps"], "every orphan to be reaped"
    )


def test_a_command_that_exhausts_memory_dies_alone(create):
    run = create(memory_mb=256).commands.run
    with pytest.raises(CommandExitException) as raised:
        run("python -c 'b\"x\" * (1 << 30)'")
    assert raised.value.error == "signal: killed"
    assert run("echo alive").stdout == "alive\n"


@pytest.mark.heavy
def test_concurrent_commands_keep_their_own_results(sandbox):
    def run(number):
        with pytest.raises(CommandExitException) as raised:
            sandbox.commands.run(f"echo {number}; exit {number}")
        return raised.value.exit_code, raised.value.stdout

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(run, range(1, 65))) == [(number, f"{number}\n") for number in range(1, 65)]


@pytest.mark.parametrize("streamed", [False, True], ids=["send_stdin", "stream_input"])
def test_stdin_takes_bytes_in_order(sandbox, streamed):
    pieces = [b"\0\xff\n", b"", random.randbytes(2**20), *(b"%d" % n for n in range(20))]
    command = sandbox.commands.run("sha256sum", background=True, stdin=True)
    if streamed:
        sandbox.commands.stream_input(command.pid, pieces)
    else:
        for piece in pieces:
            command.send_stdin(piece)
    command.send_stdin("still open")
    command.close_stdin()
    assert command.wait().stdout == hashlib.sha256(b"".join(pieces) + b"still open").hexdigest() + "  -\n"


def test_streamed_input_arrives_before_the_stream_ends(sandbox, read_until):
    command = sandbox.commands.run("cat", background=True, stdin=True)

    def dialogue():
        for line in ("one\n", "two\n"):
            yield line
            assert read_until(command, "\n") == line

    sandbox.commands.stream_input(command.pid, dialogue())


@pytest.mark.parametrize("opened", [False, True], ids=["never-opened", "closed"])
def test_input_without_a_stdin_is_refused(sandbox, opened):
    command = sandbox.commands.run("sleep 600", background=True, stdin=opened)
    command.close_stdin()
    with pytest.raises(SandboxException, match="closed or was not enabled"):
        command.send_stdin("x")


def test_an_unknown_pid(sandbox):
    commands = sandbox.commands
    assert commands.kill(99999) is False
    assert commands.kill(1) is False
    for call in (
        lambda: commands.connect(99999),
        lambda: commands.send_stdin(99999, "x"),
        lambda: commands.stream_input(99999, ["x"]),
        lambda: commands.close_stdin(99999),
    ):
        with pytest.raises(NotFoundException):
            call()


@pytest.mark.parametrize("size", [(128 << 10) - 1, 128 << 10, 1 << 20])
def test_a_command_may_be_longer_than_an_argument_of_linuxs(sandbox, size):
    head, tail = "cat <<'END'\n", "\nEND\necho $0 $#"
    room, line = size - len(head + tail), "'$1' \"`é`\" \\ 🙂 *\n"
    text = line * (room // len(line.encode())) + "x" * (room % len(line.encode()))
    assert sandbox.commands.run(head + text + tail, envs={"LC_ALL": "C.UTF-8"}).stdout == f"{text}\n/bin/bash 0\n"


def test_a_command_beyond_all_arguments_together_fails_with_the_reason(sandbox):
    with pytest.raises(CommandExitException, match="Argument list too long"):
        sandbox.commands.run(": " + "x" * (8 << 20))
