"""Object storage that takes requests and does not answer them. No call here may outlast its client's patience."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.blackbox.state import EVICT_AT_ONCE, Keeper, need_criu, query
from tests.blackbox.wire import Box, refusal, settles
from tests.harness import Server, wait_for
from tests.stalling_s3 import StallingS3

SNAPSHOTS = 40


@pytest.fixture
def s3():
    with StallingS3() as running:
        yield running


@pytest.fixture
def storing(s3):
    with Server(s3.settings + EVICT_AT_ONCE) as server:
        need_criu(server)
        yield server


def once_served(box, action, **fields):
    """For a moment after a stall, the server does not ask the storage again."""
    reply = wait_for(lambda: (reply := box.post(action, **fields)).status != 503 and reply, f"{action} to be served")
    assert reply.status == 201, reply.body
    return reply.json


def test_silence_fails_only_the_calls_that_need_storage(s3, storing):
    evicted, running, paused, stopped = (Keeper(storing) for _ in range(4))
    evicted.pause()
    evicted.await_storage(evicted=True)

    s3.stall()
    with ThreadPoolExecutor(1 + SNAPSHOTS) as pool:
        wake = pool.submit(evicted.post, "connect", timeout=300)
        snapshots = [pool.submit(running.post, "snapshots") for _ in range(SNAPSHOTS)]  # They queue for their turn.
        wait_for(lambda: {"GET", "PUT"} <= {method for method, _ in s3.stalled}, "both to reach the storage")

        paused.pause()
        stopped.pause(memory=False)
        with Box(storing) as neighbour:
            assert neighbour.output("echo fine") == "fine"
            assert Box.existing(storing, neighbour.post("fork").json[0]["sandbox"]).kill() == 204
        assert not wake.done()

        for call in (wake, *snapshots):
            status, message = refusal(call.result())
            assert status == 503 and s3.host in message
    assert (evicted.stored(), paused.stored(), stopped.stored()) == ("suspended", "paused", "stopped")
    assert query(storing, "SELECT id FROM snapshots WHERE kind = 'template'") == []
    running.assert_whole()

    s3.recover()
    once_served(evicted, "connect", timeout=300)
    evicted.assert_whole()
    running.copy_from(once_served(running, "snapshots")["snapshotID"]).assert_whole()
    paused.assert_wakes()
    wait_for(lambda: "Snapshot stored" in stopped.log(), "the upload that was kept waiting")
    stopped.assert_wakes(memory=False)


def test_a_stop_does_not_wait_for_a_trickle(s3, storing):
    """It is too fast to count as a stall, and the fetch would take minutes."""
    evicted, stopped = Keeper(storing), Keeper(storing)
    digest = evicted.output("head -c 2M /dev/urandom | tee /noise | sha256sum")
    evicted.pause()
    evicted.await_storage(evicted=True)

    s3.stall(bytes_per_second=8192)
    with ThreadPoolExecutor() as pool:
        wake = pool.submit(evicted.post, "connect", timeout=300)
        wait_for(lambda: any(method == "GET" and "pack" in path for method, path in s3.stalled), "the fetch")
        s3.stall()
        stopped.pause(memory=False)
        wait_for(lambda: any(method == "PUT" for method, _ in s3.stalled), "the upload")
        assert storing.stop() == 0
        assert refusal(wake.result()) == (503, "make the disk: the server is stopping")

    s3.recover()
    storing.start()
    evicted.assert_wakes()
    assert evicted.output("sha256sum </noise") == digest
    stopped.await_storage(evicted=True)
    stopped.assert_wakes(memory=False)
    settles(lambda: list(storing.data_dir.glob("pool/snapshots/*.new")), [])
