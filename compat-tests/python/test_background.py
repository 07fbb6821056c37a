"""Commands that outlive a call: listing, killing, deadlines and reconnecting."""

import pytest
from e2b import CommandExitException, ProcessInfo, Sandbox, TimeoutException

from tests.harness import wait_for

AWAIT_GO = "until [ -e go ]; do sleep 0.02; done"


def pids(sandbox):
    return [process.pid for process in sandbox.commands.list()]


def sleepers(sandbox):
    return int(sandbox.commands.run("pgrep -cx sleep || true").stdout)


def leave(sandbox, command):
    """Disconnects, and returns once envd has let go of the stream: until then it still sends output there."""

    def connections():
        return int(sandbox.commands.run("ls -l /proc/1/fd | grep -c socket:", user="root").stdout)

    before = connections()
    command.disconnect()
    wait_for(lambda: connections() < before, "envd to notice the disconnect")


def test_list_shows_live_commands_as_they_were_asked_for(sandbox):
    sandbox.commands.run("true")
    command = sandbox.commands.run("sleep 600", background=True, envs={"A": "1"}, cwd="/etc")
    assert sandbox.commands.list() == [
        ProcessInfo(command.pid, None, "/bin/bash", ["-l", "-c", "sleep 600"], {"A": "1"}, "/etc")
    ]


@pytest.mark.parametrize(
    "script",
    ["sleep 300 & sleep 300 & wait", "setsid sleep 300 & sudo sleep 300 & wait", "(sleep 300 &); set -m; sleep 300; :"],
    ids=["children", "other-session-and-user", "orphan-and-other-group"],
)
def test_kill_ends_the_whole_tree_and_no_more(sandbox, script):
    bystander = sandbox.commands.run("cat", background=True, stdin=True)
    command = sandbox.commands.run(script, background=True)
    wait_for(lambda: sleepers(sandbox) == 2, "both children")
    assert command.kill() is True
    assert pids(sandbox) == [bystander.pid]
    with pytest.raises(CommandExitException) as raised:
        command.wait()
    assert (raised.value.exit_code, raised.value.error) == (-1, "signal: killed")
    wait_for(lambda: sleepers(sandbox) == 0, "the children to go")
    assert command.kill() is False


def test_a_deadline_ends_the_command_but_not_its_children(sandbox):
    with pytest.raises(TimeoutException):
        sandbox.commands.run("sleep 600 & wait", timeout=2)
    wait_for(lambda: pids(sandbox) == [], "the shell to go")
    assert sleepers(sandbox) == 1


def test_a_deadline_holds_without_a_client_and_timeout_0_sets_none(sandbox):
    endless = sandbox.commands.run("cat", background=True, stdin=True, timeout=0)
    endless.disconnect()
    sandbox.commands.run("sleep 600", background=True, timeout=2).disconnect()
    wait_for(lambda: pids(sandbox) == [endless.pid], "the deadline")

    with pytest.raises(TimeoutException):  # The timeout of a connect ends only its stream.
        sandbox.commands.connect(endless.pid, timeout=0.5).wait()
    again = sandbox.commands.connect(endless.pid)
    again.close_stdin()
    assert again.wait().exit_code == 0


def test_reconnecting_gives_the_missed_output_once_and_then_live_output(sandbox, read_until):
    command = sandbox.commands.run(f"echo seen; {AWAIT_GO}; seq 3; touch done; cat", background=True, stdin=True)
    assert read_until(command, "\n") == "seen\n"
    leave(sandbox, command)
    sandbox.files.write("go", "")
    wait_for(lambda: sandbox.files.exists("done"), "the missed output")

    again = Sandbox.connect(sandbox.sandbox_id).commands.connect(command.pid)
    assert read_until(again, "3\n") == "1\n2\n3\n"
    third = sandbox.commands.connect(command.pid)
    again.send_stdin("live\n")
    again.close_stdin()
    assert again.wait().stdout == "1\n2\n3\nlive\n"
    assert third.wait().stdout == "live\n"


def test_a_command_that_ended_unwatched_keeps_its_result_and_its_newest_output(sandbox):
    command = sandbox.commands.run(f"{AWAIT_GO}; seq 2000000; exit 4", background=True)
    leave(sandbox, command)
    sandbox.files.write("go", "")
    wait_for(lambda: pids(sandbox) == [], "the command to end")
    with pytest.raises(CommandExitException) as raised:
        sandbox.commands.connect(command.pid).wait()
    assert raised.value.exit_code == 4
    assert 2**19 < len(raised.value.stdout) <= 2**20
    assert "".join(f"{n}\n" for n in range(1800000, 2000001)).endswith(raised.value.stdout)


def test_a_client_that_stops_reading_holds_up_no_other(sandbox, peak_memory):
    size = 128 * 2**20
    before = peak_memory(sandbox)
    stuck = sandbox.commands.run(f"read; yes | head -c {size}; cat", background=True, stdin=True)
    reader = iter(sandbox.commands.connect(stuck.pid, retain_output=False))
    stuck.send_stdin("\n")
    received = 0
    while received < size:
        received += len(next(reader)[0])
    assert received == size

    newcomer = sandbox.commands.connect(stuck.pid)
    newcomer.send_stdin("end")
    newcomer.close_stdin()
    assert newcomer.wait().stdout == "end"
    for earlier, later in zip(before, peak_memory(sandbox), strict=True):
        assert later - earlier < 32
