"""Pausing and resuming: when asked, at the timeout, on traffic, and across a restart of the server."""

import signal
import time
import uuid
from datetime import timedelta
from functools import partial

import pytest
from e2b import (
    PtySize,
    Sandbox,
    SandboxException,
    SandboxNotFoundException,
    SandboxQuery,
    SandboxState,
    TimeoutException,
)

from tests.harness import BALANCED, Server, wait_for

BOOT_ID = "cat /proc/sys/kernel/random/boot_id"
DAY = 24 * 3600


def is_paused(sandbox):
    return sandbox.get_info().state == SandboxState.PAUSED


def time_out(sandbox):
    sandbox.set_timeout(1)
    wait_for(lambda: is_paused(sandbox), "the timeout to pause the sandbox")


def lifetime(sandbox):
    info = sandbox.get_info()
    return (info.end_at - info.started_at).total_seconds()


def move_away(cluster, sandbox):
    """Leaves it suspended, on a node that has only object storage to wake it from."""
    node = cluster.owner(sandbox.sandbox_id)
    assert sandbox.pause() is True
    cluster.drain(node)
    assert cluster.owner(sandbox.sandbox_id) is not node
    cluster.mend()


@pytest.fixture(scope="module")
def suspending(suspending_server):
    with suspending_server() as running:
        yield running


@pytest.fixture(params=["in_ram", "suspended"])
def resting(request):
    """A way to create a sandbox, and a way to bring it to rest with its memory."""
    if request.param == "in_ram":
        yield request.getfixturevalue("create"), lambda sandbox: sandbox.pause()
        return
    if BALANCED:
        yield request.getfixturevalue("create"), partial(move_away, request.getfixturevalue("server"))
        return
    server, created = request.getfixturevalue("suspending"), []
    yield lambda **options: created.append(server.create(**options)) or created[-1], server.suspend
    for sandbox in created:
        sandbox.kill()


def test_processes_pids_listeners_and_variables_carry_over(resting, keeper):
    create, rest = resting
    sandbox = create(envs={"GIVEN": "at create"})
    kept = keeper(sandbox)
    describe = f"echo $GIVEN; hostname; {BOOT_ID}"
    before = sandbox.commands.run(describe).stdout, sandbox.commands.list()
    for _ in range(2):
        rest(sandbox)
        assert is_paused(sandbox) and not sandbox.is_running()
        sandbox.connect()
        assert kept.lives_in(sandbox)
        assert (sandbox.commands.run(describe).stdout, sandbox.commands.list()) == before


def test_terminals_watchers_input_and_undelivered_output_carry_over(resting, read_until):
    create, rest = resting
    sandbox = create()
    terminal = sandbox.pty.create(PtySize(rows=31, cols=97), timeout=0)
    sandbox.pty.send_stdin(terminal.pid, b"kept=$((6 * 7)); echo set $kept\n")
    read_until(terminal, "set 42")
    watch = sandbox.files.watch_dir("/code")
    command = sandbox.commands.run("read; seq 5000; mkdir /code/before; head -1", background=True, stdin=True)
    command.disconnect()
    sandbox.commands.send_stdin(command.pid, "\n")
    wait_for(lambda: sandbox.files.exists("/code/before"), "the output")

    rest(sandbox)
    sandbox.connect()

    command = sandbox.commands.connect(command.pid)
    sandbox.commands.send_stdin(command.pid, "after\n")
    assert command.wait().stdout == "".join(f"{n}\n" for n in range(1, 5001)) + "after\n"
    sandbox.commands.run("mkdir /code/after")
    assert [(event.type.value, event.name) for event in watch.get_new_events()] == [
        ("create", "before"),
        ("create", "after"),
    ]
    terminal = sandbox.pty.connect(terminal.pid)
    sandbox.pty.send_stdin(terminal.pid, b"echo $kept $(stty size)\n")
    read_until(terminal, "42 31 97")


def test_a_commands_timeout_stands_still_and_the_date_does_not(resting):
    create, rest = resting
    sandbox = create()
    command = sandbox.commands.run("sleep 600", background=True, timeout=5)
    overdue = time.time() + 5.5
    rest(sandbox)
    wait_for(lambda: time.time() > overdue, "the command's deadline to pass")
    before = time.time()
    sandbox.connect()
    assert before <= float(sandbox.commands.run("date +%s.%N").stdout) <= time.time()
    assert [process.pid for process in sandbox.commands.list()] == [command.pid]
    wait_for(lambda: not sandbox.commands.list(), "the rest of the timeout to run out")


def test_traffic_resumes_a_sandbox_that_asked_for_it(resting, keeper):
    create, rest = resting
    sandbox = create(timeout=100, lifecycle={"on_timeout": "pause", "auto_resume": True})
    kept = keeper(sandbox)
    rest(sandbox)
    assert is_paused(sandbox)
    assert kept.lives_in(sandbox)
    assert not is_paused(sandbox)
    assert lifetime(sandbox) == 300


def test_a_paused_sandbox_is_listed_and_serves_nothing(create):
    group = {"group": str(uuid.uuid4())}
    sandbox = create(metadata=group, cpu_count=1, memory_mb=512)
    template = sandbox.get_info().template_id
    attached = sandbox.commands.run("sleep 600", background=True)
    assert (sandbox.pause(), sandbox.pause()) == (True, False)

    def listed(*state):
        return Sandbox.list(SandboxQuery(metadata=group, state=list(state) or None)).next_items()

    assert listed(SandboxState.RUNNING) == []
    [by_state], [by_metadata] = listed(SandboxState.PAUSED), listed()
    for info in (sandbox.get_info(), by_state, by_metadata):
        assert (info.sandbox_id, info.state, info.metadata) == (sandbox.sandbox_id, SandboxState.PAUSED, group)
        assert (info.template_id, info.name, info.cpu_count, info.memory_mb) == (template, "base", 1, 512)
    for call in (attached.wait, lambda: sandbox.commands.run("true")):
        with pytest.raises(TimeoutException):
            call()
    with pytest.raises(SandboxNotFoundException):
        sandbox.set_timeout(60)
    for call in (sandbox.fork, sandbox.create_snapshot):
        with pytest.raises(SandboxException, match=r"409.*paused"):
            call()
    assert is_paused(sandbox)

    assert sandbox.kill() is True
    for call in (sandbox.connect, sandbox.pause):
        with pytest.raises(SandboxNotFoundException):
            call()


@pytest.mark.parametrize(
    ("options", "rest", "on_resume"),
    [
        ({}, lambda sandbox: sandbox.pause(mode="filesystem"), "restore"),
        ({}, lambda sandbox: sandbox.pause(), "reboot"),
        ({"lifecycle": {"on_timeout": {"action": "pause", "mode": "filesystem"}}}, time_out, "restore"),
    ],
    ids=["at_pause", "at_resume", "at_timeout"],
)
def test_keeping_only_the_disk(create, keeper, options, rest, on_resume):
    sandbox = create(envs={"GIVEN": "kept"}, **options)
    kept = keeper(sandbox)
    boot = sandbox.commands.run(BOOT_ID).stdout
    sandbox.commands.run("seq 500000 >unsynced")
    rest(sandbox)
    sandbox.connect(on_resume=on_resume)
    assert sandbox.commands.run("seq 500000 | cmp - unsynced && echo $GIVEN").stdout == "kept\n"
    assert not kept.lives_in(sandbox)
    assert sandbox.commands.list() == []
    assert sandbox.commands.run(BOOT_ID).stdout != boot


def test_auto_pause_keeps_everything_and_outlives_a_resume(create, keeper):
    sandbox = create(lifecycle={"on_timeout": "pause"})
    kept = keeper(sandbox)
    sandbox.commands.run("seq 500000 >unsynced")
    time_out(sandbox)
    sandbox.connect(timeout=1)
    wait_for(lambda: is_paused(sandbox), "the second timeout")
    sandbox.connect()
    sandbox.commands.run("seq 500000 | cmp - unsynced")
    assert kept.lives_in(sandbox)
    assert sandbox.get_info().lifecycle["on_timeout"] == "pause"


def test_a_resume_with_another_size_is_refused_by_name(sandbox):
    sandbox.pause()
    with pytest.raises(SandboxException, match="'memoryMB'"):
        sandbox.connect(on_resume={"action": "reboot", "memory_mb": 2048})
    assert is_paused(sandbox)


def test_a_lifetime_of_days_starts_anew_at_each_resume(create):
    sandbox = create(timeout=2 * DAY)
    assert lifetime(sandbox) == 2 * DAY
    sandbox.pause()
    sandbox.connect(timeout=7 * DAY)
    assert lifetime(sandbox) == 7 * DAY


def test_retention_counts_from_the_pause(create):
    sandbox = create(lifecycle={"paused_retention": DAY})
    assert (sandbox.get_info().lifecycle["paused_retention"], sandbox.get_info().paused_expires_at) == (DAY, None)
    sandbox.pause()
    paused_at = sandbox.get_info().end_at
    assert sandbox.get_info().paused_expires_at == paused_at + timedelta(days=1)
    sandbox.set_paused_retention(3 * DAY)
    assert sandbox.get_info().paused_expires_at == paused_at + timedelta(days=3)
    sandbox.set_paused_retention(None)
    assert (sandbox.get_info().lifecycle["paused_retention"], sandbox.get_info().paused_expires_at) == (None, None)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
@pytest.mark.one_host("it starts a server of its own")
def test_running_and_paused_sandboxes_outlive_the_server(keeper, how):
    with Server() as server:
        sandboxes = running, paused = [Sandbox.create(**server.sdk_options) for _ in range(2)]
        keepers = [keeper(sandbox) for sandbox in sandboxes]
        paused.pause()
        server.stop(how)
        server.start()

        assert {info.sandbox_id: info.state for info in Sandbox.list(**server.sdk_options).next_items()} == {
            running.sandbox_id: SandboxState.RUNNING,
            paused.sandbox_id: SandboxState.PAUSED,
        }
        paused.connect()
        for kept, sandbox in zip(keepers, sandboxes, strict=True):
            assert kept.lives_in(sandbox)
            assert sandbox.kill() is True
        wait_for(lambda: not server.slots(), "the slots to be cleared")
