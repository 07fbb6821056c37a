"""`alcove shell`, with pipes and on a terminal."""

import os
import signal

import pytest

from tests.blackbox.cli.support import Terminal
from tests.harness import ALCOVE, wait_for


def await_end(cli, sandbox, pattern):
    wait_for(lambda: cli.run("shell", sandbox, "--", "pgrep", "-xf", pattern).returncode == 1, f"the end of {pattern}")


def test_streams_and_status_pass_unchanged(cli, web):
    data = os.urandom(4 << 20)
    result = cli.run("shell", web, "--", "sh", "-c", r"cat; printf 'a\n\0' >&2; exit 7", input=data)
    assert (result.returncode, result.stderr) == (7, b"a\n\0")
    assert result.stdout == data


def test_a_script_on_standard_input(cli, web):
    assert cli("shell", web, input=b"tty; echo $0\n") == "not a tty\n/bin/bash"


def test_a_closed_input_is_an_empty_one(cli, web):
    assert cli("shell", web, "--", "wc", "-c", preexec_fn=lambda: os.close(0)) == "0"


def test_user_directory_and_variables(cli, web):
    assert cli.sh(web, "echo $(whoami) $PWD $A", "--user", "root", "--cwd", "/tmp", "--env", "A=1") == "root /tmp 1"


def test_a_command_that_wants_no_more_input(cli, web):
    with open("/dev/zero") as endless, cli.start("shell", web, "--", "head", "-c", "3", stdin=endless) as shell:
        assert (shell.stdout.read(), shell.wait()) == (b"\0\0\0", 0)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--", "absent"], 127, "cannot run 'absent'"),
        (["--user", "absent"], 125, "no such user"),
        (["--", "echo", b"\xff"], 125, "not UTF-8"),
        (["--", "sh", "-c", "kill -TERM $$"], 143, ""),
    ],
    ids=str,
)
def test_status_says_what_failed(cli, web, words, status, message):
    assert message in cli.refusal("shell", web, *words, status=status)


def test_a_reader_that_leaves_ends_the_command(cli, web):
    with cli.start("shell", web, "--", "yes", "left") as shell:
        assert shell.stdout.readline() == b"left\n"
        shell.stdout.close()
        assert (shell.wait(), shell.stderr.read()) == (128 + signal.SIGPIPE, b"")
    await_end(cli, web, "yes left")


def test_one_signal_is_passed_on_and_the_second_kills(cli, web):
    script = "trap 'echo heard' TERM; sleep 301 & echo ready; wait; wait"
    with cli.start("shell", web, "--", "sh", "-c", script) as shell:
        assert shell.stdout.readline() == b"ready\n"
        shell.terminate()
        assert shell.stdout.readline() == b"heard\n"
        shell.terminate()
        assert shell.wait() == 128 + signal.SIGTERM
    await_end(cli, web, "sleep 301")


def test_a_terminal(cli, web):
    with Terminal([ALCOVE, "shell", web], cli.env) as terminal:
        terminal.expect("$ ")
        terminal.type("stty size\r")
        terminal.expect("30 100\r\n")
        terminal.type("while [ \"$(stty size)\" != '41 123' ]; do sleep 0.05; done; echo re$''sized\r")
        terminal.resize(123, 41)
        terminal.expect("resized")
        terminal.type("yes flood\r")
        terminal.expect("flood\r\nflood")
        terminal.type("\x03")
        terminal.expect("$ ")
        terminal.type("exit 9\r")
        assert terminal.status() == 9


def test_a_terminal_is_put_back_after_a_signal(cli, web):
    with Terminal([ALCOVE, "shell", web, "--", "sh", "-c", "tty; exec sleep 302"], cli.env) as terminal:
        terminal.expect("/dev/pts/")
        terminal.process.terminate()
        assert terminal.status() == 128 + signal.SIGTERM
    await_end(cli, web, "sleep 302")


def test_a_terminal_is_put_back_when_its_sandbox_ends(cli):
    created = cli("sandbox", "create")
    with Terminal([ALCOVE, "shell", created], cli.env) as terminal:
        terminal.expect("$ ")
        cli("sandbox", "kill", created)
        assert terminal.status() == 125
        terminal.expect("alcove: error: ")
