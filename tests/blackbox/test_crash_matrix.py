"""The server is killed at every step of every operation. Nothing that it acknowledged is lost, and nothing leaks.

Each case is a generator. It prepares a sandbox, and yields the action to crash in. It goes on after the restart, and is
told whether the action was acknowledged."""

import itertools
import os
import signal
from collections.abc import Callable
from typing import NamedTuple

import pytest

from tests.blackbox.state import (
    EVICT_AT_ONCE,
    SUSPEND_AT_ONCE,
    Keeper,
    assert_empties,
    assert_tidy,
    criu_runs,
    kill_guests,
    need_criu,
    query,
    restart,
)
from tests.blackbox.wire import Box, Connection, head, listed, seconds, settles
from tests.harness import Reply, wait_for


class Action(NamedTuple):
    operation: str
    run: Callable
    config: str = ""


def unasked(server, condition):
    """For what the server does by itself."""
    return lambda: wait_for(lambda: server.process.poll() is not None or condition(), "the server to act")


def others(box):
    return [box.server.api("GET", f"/sandboxes/{name}").json for name in listed(box.server) if name != box.id]


def assert_state(box, done, before, after):
    assert box.stored() in ({after} if done else {before, after})
    assert box.info()["state"] == ("running" if box.stored() == "running" else "paused")


def assert_copies(box, count, done):
    """One that was made but not acknowledged may stay until its timeout. If it does, it is whole."""
    copies = others(box)
    assert len(copies) in ({count} if done else range(count + 1))
    for created in copies:
        box.copy_at(created).assert_whole()


def suspended(box):
    need_criu(box.server)
    box.pause()
    restart(box.server, SUSPEND_AT_ONCE)
    settles(box.stored, "suspended")
    box.await_storage()


def create(box):
    done = yield Action("create", lambda: Box(box.server))
    assert [box.copy_at(created).output("echo here") for created in others(box)] in (["here"], ["here"] * done)
    box.assert_whole()


def create_from_snapshot(box):
    need_criu(box.server)
    template = box.snapshot()["snapshotID"]
    done = yield Action("create", lambda: box.copy_from(template))
    assert_copies(box, 1, done)
    box.copy_from(template).assert_whole()


def fork(box, operation="create"):
    need_criu(box.server)
    done = yield Action(operation, lambda: box.post("fork", count=2, timeout=300))
    assert_copies(box, 2, done)
    box.assert_whole()


def fork_checkpoint(box):
    return fork(box, "checkpoint")


def update(box):
    before = seconds(box.info()["endAt"])
    done = yield Action("update", lambda: box.post("timeout", timeout=3600))
    gain = seconds(box.info()["endAt"]) - before
    assert gain >= 3300 or (gain == 0 and not done)
    box.assert_whole()


def delete(box):
    yield Action("delete", lambda: box.server.api("DELETE", box.path))
    settles(box.exists, False)


def delete_paused(box):
    box.pause()
    return delete(box)


def pause(box):
    done = yield Action("pause", box.pause)
    assert_state(box, done, "running", "paused")
    box.assert_wakes()


def resume(box):
    box.pause()
    done = yield Action("resume", lambda: box.post("connect", timeout=300))
    assert_state(box, done, "paused", "running")
    box.assert_wakes()


def resume_and_then_suspend(box):
    need_criu(box.server)
    box.pause()
    yield Action("resume", lambda: box.post("connect", timeout=300))
    if box.stored() == "paused":
        restart(box.server, SUSPEND_AT_ONCE)
        settles(box.stored, "suspended")
    box.assert_wakes()


def suspend(box):
    need_criu(box.server)
    box.pause()
    done = yield Action("suspend", unasked(box.server, lambda: box.stored() == "suspended"), SUSPEND_AT_ONCE)
    assert_state(box, done, "paused", "suspended")
    box.assert_wakes()


def restore(box):
    suspended(box)
    done = yield Action("restore", lambda: box.post("connect", timeout=300))
    assert_state(box, done, "suspended", "running")
    box.assert_wakes()


def stop(box):
    done = yield Action("stop", lambda: box.pause(memory=False))
    assert_state(box, done, "running", "stopped")
    box.assert_wakes(memory=box.stored() == "running")


def start(box):
    box.pause(memory=False)
    done = yield Action("start", lambda: box.post("connect", timeout=300))
    assert_state(box, done, "stopped", "running")
    box.assert_wakes(memory=False)


def start_paused(box):
    box.pause()
    done = yield Action("start", lambda: box.post("connect", timeout=300, memory=False))
    assert_state(box, done, "paused", "running")
    box.assert_wakes(memory=box.stored() == "paused")


def start_dead(box):
    kill_guests(box.server)
    settles(box.stored, "failed")
    done = yield Action("start", lambda: box.post("connect", timeout=300))
    assert_state(box, done, "failed", "running")
    box.assert_wakes(memory=False)


def snapshot(box, operation="snapshot", memory=False):
    """It replaces an acknowledged one of the same name."""
    first, old = box.snapshot(name="work", memory=memory), box.text
    box.write()
    done = yield Action(operation, lambda: box.snapshot(name="work", memory=memory))
    assert box.server.api("GET", "/snapshots").json == [first]
    text, *value = box.copy_from("work").holds()
    assert text in ({box.text} if done else {old, box.text})
    assert value == [box.value] * memory
    box.assert_whole()


def checkpoint(box):
    need_criu(box.server)
    return snapshot(box, "checkpoint", memory=True)


def recover(box):
    def die():
        kill_guests(box.server)
        unasked(box.server, lambda: box.stored() == "failed")()

    yield Action("recover", die)
    settles(box.stored, "failed")
    box.assert_wakes(memory=False)


def upload(box, operation="upload"):
    def evicted():
        return query(box.server, "SELECT id FROM snapshots WHERE manifest IS NULL")

    need_criu(box.server)
    box.pause()
    yield Action(operation, unasked(box.server, evicted), EVICT_AT_ONCE)
    restart(box.server, EVICT_AT_ONCE)
    box.await_storage(evicted=True)
    box.assert_wakes()


def evict(box):
    return upload(box, "evict")


def collect(box):
    def drop():
        assert box.server.api("DELETE", "/templates/dropped").status == 204
        unasked(box.server, lambda: len(os.listdir(box.server.data_dir / "pool/snapshots")) == 1)()

    kept = box.snapshot(name="kept", memory=False)
    box.snapshot(name="dropped", memory=False)
    yield Action("collect", drop)
    assert box.server.api("GET", "/snapshots").json == [kept]
    box.copy_from("kept").assert_whole(memory=False)


CASES = [
    *(create, create_from_snapshot, fork, fork_checkpoint, update, delete, delete_paused),
    *(pause, resume, resume_and_then_suspend, suspend, restore, stop, start, start_paused, start_dead),
    *(snapshot, checkpoint, recover, upload, evict, collect),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_kill_at_every_step(own_server, case):
    for point in itertools.count():
        steps = case(Keeper(own_server))
        action = next(steps)
        print(f"crash point {action.operation}:{point}")
        restart(own_server, action.config, ALCOVE_CRASH_AT=f"{action.operation}:{point}")
        try:
            reply = action.run()
            assert not isinstance(reply, Reply) or reply.status < 300, reply.body
        except ConnectionError:
            assert own_server.process.wait(60) == -signal.SIGKILL
        done = own_server.stop() == 0
        restart(own_server)
        assert_tidy(own_server)
        with pytest.raises(StopIteration):
            steps.send(done)
        assert_empties(own_server)
        if done:
            break
    assert point > 0, "the operation has no crash point"


@pytest.mark.parametrize("operation", ["checkpoint", "suspend", "restore"])
@pytest.mark.container_only("a VM needs no CRIU")
def test_kill_while_criu_works(own_server, operation):
    """CRIU outlives the server, and may still be at work when the next one starts."""
    need_criu(own_server)
    box = Keeper(own_server)
    box.start("""python3 -c 'import signal; b = b"x" * (400 << 20); open("full", "w").close(); signal.pause()'""")
    wait_for(lambda: box.download("full").status == 200, "memory to fill")
    request = b""
    if operation == "suspend":
        box.pause()
        restart(own_server, SUSPEND_AT_ONCE)
    else:
        if operation == "restore":
            suspended(box)
        route = "connect" if operation == "restore" else "snapshots"
        body = b'{"timeout": 300}' if operation == "restore" else b"{}"
        request = head("POST", f"{box.path}/{route}", {"X-API-Key": own_server.key}, body)

    def in_the_middle():
        if operation == "restore":
            return len(criu_runs(own_server, "restore")) > 1
        return any(own_server.data_dir.glob("pool/snapshots/*/pages-*"))

    with Connection(own_server, request):
        wait_for(in_the_middle, "CRIU to be well under way")
        own_server.stop(signal.SIGKILL)
    restart(own_server)
    assert box.stored() == {"checkpoint": "running", "suspend": "paused", "restore": "suspended"}[operation]
    assert_tidy(own_server)
    box.assert_wakes()
    box.fork().assert_whole()
    assert_empties(own_server)
