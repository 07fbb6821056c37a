"""The async client, which has a transport and stream handling of its own."""

import asyncio
import random
import uuid

import pytest
from e2b import (
    AsyncSandbox,
    AuthenticationException,
    CommandExitException,
    FileNotFoundException,
    PtySize,
    SandboxQuery,
    TimeoutException,
)


async def test_lifecycle(server):
    group = {"group": str(uuid.uuid4())}
    sandboxes = await asyncio.gather(*(AsyncSandbox.create(metadata=group, envs={"N": str(n)}) for n in range(6)))
    paginator = AsyncSandbox.list(SandboxQuery(metadata=group), limit=4)
    listed = await paginator.next_items() + await paginator.next_items()
    assert not paginator.has_next
    assert sorted(info.sandbox_id for info in listed) == sorted(sandbox.sandbox_id for sandbox in sandboxes)

    for number, created in enumerate(sandboxes):
        sandbox = await AsyncSandbox.connect(created.sandbox_id)
        assert (await sandbox.commands.run("echo $N")).stdout == f"{number}\n"
        assert (await sandbox.get_info()).metadata == group
        assert [await sandbox.is_running(), await sandbox.kill()] == [True, True]
        assert [await sandbox.is_running(), await sandbox.kill()] == [False, False]


async def test_a_wrong_key(server):
    with pytest.raises(AuthenticationException):
        await AsyncSandbox.create(api_key="e2b_" + "0" * 40)


async def test_a_command_fails_when_its_sandbox_expires(async_sandbox):
    command = await async_sandbox.commands.run("sleep 600", background=True)
    await async_sandbox.set_timeout(1)
    with pytest.raises(TimeoutException, match="killed or reached its end of life"):
        await command.wait()


async def test_a_dialogue_over_streamed_input_and_a_reconnect(async_sandbox):
    commands, lines = async_sandbox.commands, asyncio.Queue()
    command = await commands.run("cat; echo end >&2; exit 3", background=True, stdin=True, on_stdout=lines.put_nowait)
    async with commands.stream_input(command.pid) as stdin:
        for line in ("one\n", "two\n"):
            await stdin.send(line)
            assert await lines.get() == line
    await command.disconnect()

    again = await commands.connect(command.pid)
    await again.send_stdin("three\n")
    await again.close_stdin()
    with pytest.raises(CommandExitException) as raised:
        await again.wait()
    assert (raised.value.exit_code, raised.value.stdout, raised.value.stderr) == (3, "three\n", "end\n")


async def test_a_terminal(async_sandbox):
    output = bytearray()
    terminal = await async_sandbox.pty.create(PtySize(rows=24, cols=80), output.extend)
    await async_sandbox.pty.resize(terminal.pid, PtySize(rows=50, cols=132))
    await async_sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    assert (await terminal.wait()).exit_code == 0
    assert b"50 132\r\n" in output


async def test_concurrent_transfers(async_sandbox):
    files, data = async_sandbox.files, random.randbytes(2**21)

    async def pieces():
        yield data[:1000]
        yield data[1000:]

    await asyncio.gather(
        files.write("d/multipart", data), files.write("d/gzip", data, gzip=True), files.write("d/stream", pieces())
    )
    paths = [entry.path for entry in await files.list("d")]
    assert await asyncio.gather(*(files.read(path, format="bytes") for path in paths)) == [data] * 3
    assert b"".join([piece async for piece in await files.read("d/gzip", format="stream", gzip=True)]) == data
    with pytest.raises(FileNotFoundException):
        await files.read("absent")


@pytest.mark.usefixtures("criu")
async def test_pause_fork_and_snapshot(async_sandbox):
    await async_sandbox.files.write("/dev/shm/note", "in memory")
    assert sorted(await asyncio.gather(async_sandbox.pause(), async_sandbox.pause())) == [False, True]
    await asyncio.gather(async_sandbox.connect(), async_sandbox.connect())
    [child], snapshot = await asyncio.gather(async_sandbox.fork(timeout=300), async_sandbox.create_snapshot())
    async with child, await AsyncSandbox.create(snapshot.snapshot_id) as copy:
        for sandbox in (async_sandbox, child, copy):
            assert await sandbox.files.read("/dev/shm/note") == "in memory"
    assert await async_sandbox.list_snapshots().next_items() == [snapshot]
    assert await AsyncSandbox.delete_snapshot(snapshot.snapshot_id) is True
