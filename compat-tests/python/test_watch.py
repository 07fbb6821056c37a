"""Watching a directory: the sync SDK polls, and the async one holds a stream."""

import asyncio

import pytest
from e2b import SandboxException, TimeoutException

SCRIPT = "mkdir a; chmod 700 a; mv a b; rmdir b; echo x >f"
EVENTS = ["create a", "chmod a", "rename a", "create b", "remove b", "create f", "write f"]


def describe(events):
    return [f"{event.type.value} {event.name}" for event in events]


def test_polling_gives_each_event_once(sandbox, sh):
    watch = sandbox.files.watch_dir("/code")
    sh(SCRIPT, cwd="/code")
    assert describe(watch.get_new_events()) == EVENTS
    assert watch.get_new_events() == []
    watch.stop()
    with pytest.raises(SandboxException):
        watch.get_new_events()


async def test_streaming_gives_the_same_events(async_sandbox):
    events = asyncio.Queue()
    watch = await async_sandbox.files.watch_dir("/code", events.put_nowait)
    await async_sandbox.commands.run(SCRIPT, cwd="/code")
    assert describe([await events.get() for _ in EVENTS]) == EVENTS
    await watch.stop()


async def test_a_stream_ends_at_its_timeout(async_sandbox):
    ended = asyncio.Queue()
    await async_sandbox.files.watch_dir("/code", print, on_exit=ended.put_nowait, timeout=1)
    assert isinstance(await ended.get(), TimeoutException)


def test_an_upload_is_written_in_place(sandbox):
    watch = sandbox.files.watch_dir("/code", include_entry=True)
    sandbox.files.write("/code/f", "12345")
    events = watch.get_new_events()
    assert describe(events) == ["create f", "chmod f", "write f"]
    assert (events[-1].entry.path, events[-1].entry.size, events[-1].entry.owner) == ("/code/f", 5, "user")


@pytest.mark.parametrize("recursive", [False, True])
def test_only_a_recursive_watch_sees_into_old_new_and_moved_directories(sandbox, sh, recursive):
    sh("mkdir -p old/deep before", cwd="/code")
    watch = sandbox.files.watch_dir("/code", recursive=recursive)
    sh("mkdir new; mv before after", cwd="/code")
    assert describe(watch.get_new_events()) == ["create new", "rename before", "create after"]
    paths = ["old/deep/x", "new/x", "after/x"]
    sh(f"mkdir {' '.join(paths)}", cwd="/code")
    assert describe(watch.get_new_events()) == [f"create {path}" for path in paths if recursive]
