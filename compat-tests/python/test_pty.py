"""Terminals. A terminal echoes what is typed, so each awaited text is one that only the shell's answer holds."""

import pytest
from e2b import CommandExitException, NotFoundException, PtySize

from tests.harness import wait_for

SIZE = PtySize(rows=24, cols=80)


@pytest.fixture
def ask(read_until):
    """Types a command and returns what it printed."""

    def type_and_read(sandbox, terminal, command):
        sandbox.pty.send_stdin(terminal.pid, f'printf "\\133[%s]\\135" "$({command})"\n'.encode())
        return read_until(terminal, "]]").rpartition("[[")[2].partition("]]")[0]

    return type_and_read


def test_surroundings(create, ask):
    sandbox = create(envs={"A": "1", "B": "1"})
    terminal = sandbox.pty.create(SIZE, user="root", cwd="/etc", envs={"B": "2"})
    assert ask(sandbox, terminal, "echo $A $B $TERM $PWD $(whoami)") == "1 2 xterm-256color /etc root"


def test_the_terminal_is_the_users_own(sandbox, ask):
    terminal = sandbox.pty.create(SIZE)
    assert ask(sandbox, terminal, "stat -c %U $(tty)") == "user"
    assert ask(sandbox, terminal, "stty size </dev/tty") == "24 80"
    assert ask(sandbox, terminal, "sudo whoami") == "root"


def test_resize_reaches_the_running_program(sandbox, read_until):
    terminal = sandbox.pty.create(SIZE)
    program = "trap 'stty size; exit' WINCH; echo armed$?; while sleep 0.02; do :; done"
    sandbox.files.write("program", program)
    sandbox.pty.send_stdin(terminal.pid, b"sh program\n")
    read_until(terminal, "armed0")
    sandbox.pty.resize(terminal.pid, PtySize(rows=50, cols=132))
    read_until(terminal, "50 132\r\n")


def test_ctrl_c_ends_the_job_and_not_the_shell(sandbox, sh, ask):
    terminal = sandbox.pty.create(SIZE)
    sandbox.pty.send_stdin(terminal.pid, b"sleep 100\n")
    job = wait_for(lambda: sh("pgrep -x sleep || true").strip(), "the job")
    assert sh(f"grep -E '^Sig(Blk|Ign)' /proc/{job}/status").split() == ["SigBlk:", "0" * 16, "SigIgn:", "0" * 16]
    sandbox.pty.send_stdin(terminal.pid, b"\x03")
    wait_for(lambda: not sandbox.files.exists(f"/proc/{job}"), "the job to end")
    assert ask(sandbox, terminal, "echo $? $$") == f"130 {terminal.pid}"


def test_reconnecting_finds_the_same_shell(sandbox, ask):
    terminal = sandbox.pty.create(SIZE)
    sandbox.pty.stream_input(terminal.pid, [b"kept=", b"42\n"])
    terminal.disconnect()
    assert ask(sandbox, sandbox.pty.connect(terminal.pid), "echo $kept") == "42"


def test_exit_gives_all_output_and_the_code_although_a_job_remains(sandbox):
    terminal = sandbox.pty.create(SIZE)
    sandbox.pty.send_stdin(terminal.pid, b"sleep 600 & seq 50000; exit 7\n")
    output = bytearray()
    with pytest.raises(CommandExitException) as raised:
        terminal.wait(on_pty=output.extend)
    assert raised.value.exit_code == 7
    assert b"".join(b"%d\r\n" % n for n in range(1, 50001)) in output


def test_kill_ends_the_shell_and_its_jobs(sandbox, sh):
    terminal = sandbox.pty.create(SIZE)
    sandbox.pty.send_stdin(terminal.pid, b"nohup sleep 600 & sleep 600\n")
    wait_for(lambda: sh("pgrep -cx sleep || true") == "2\n", "both jobs")
    assert sandbox.pty.kill(terminal.pid) is True
    wait_for(lambda: sh("pgrep -cx sleep || true") == "0\n", "the jobs to go")
    assert sandbox.pty.kill(terminal.pid) is False
    with pytest.raises(NotFoundException):
        sandbox.pty.resize(terminal.pid, SIZE)
