"""Draining: every sandbox comes to rest with its memory, and those that were running go on afterwards."""

import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.blackbox.state import Keeper
from tests.blackbox.test_faults import make_undumpable
from tests.blackbox.wire import Box, alcove, refusal, seconds
from tests.harness import Server, wait_for


def command(server, *arguments, status=0):
    result = alcove(*arguments, "--data-dir", server.data_dir, "--json")
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


def wait_for_states(server, **counts):
    wait_for(lambda: command(server, "status")["sandboxes"] == counts, f"the sandboxes to be {counts}")


def test_drain_undo_and_a_stop_that_suspends():
    with Server("host: {on_stop: suspend}", warm=True) as server:
        running, paused = Keeper(server, timeout=1000), Keeper(server)
        paused.pause()
        end = seconds(running.info()["endAt"])
        began = time.time()
        drained = command(server, "drain")
        rested = time.time()
        assert (drained["sandboxes"], drained["warm_guests"]) == ({"suspended": 2}, 0)
        assert server.slots() == set()
        assert "Draining:       yes" in alcove("status", "--data-dir", server.data_dir).stdout

        draining = (503, "the server is draining: try again later")
        assert refusal(server.api("POST", "/v2/sandboxes", {"templateID": "base"})) == draining
        assert refusal(paused.post("connect", timeout=60)) == draining
        headers = {"Authorization": f"Bearer {server.key}", "Idempotency-Key": "1"}
        assert server.request("POST", "/v1/sandboxes", {"template": "base"}, headers).status == 503

        assert command(server, "drain", "--undo")["sandboxes"] == {"running": 1, "suspended": 1}
        info = running.info()
        assert end - rested <= seconds(info["endAt"]) - seconds(info["startedAt"]) <= end - began
        running.assert_whole()

        assert server.stop() == 0
        assert server.holdings() == []
        server.start()
        running.assert_whole()  # A request waits for the wake.
        wait_for_states(server, running=1, suspended=1)
        paused.assert_wakes()


def test_busy_clients_hold_up_no_drain_and_a_wake_waits_for_room(own_server):
    def pester(box):
        while not done.is_set():
            box.post("timeout", timeout=1000)
            box.post("connect", timeout=1000)

    boxes, done = [Box(own_server, timeout=1000) for _ in range(2)], threading.Event()
    with ThreadPoolExecutor() as threads:
        try:
            for box in boxes * 2:
                threads.submit(pester, box)
            assert command(own_server, "drain")["drain"]["failures"] == []
            assert own_server.slots() == set()
        finally:
            done.set()

    own_server.configure("host: {max_sandboxes: 1, queue_seconds: 0}")
    command(own_server, "config", "reload")
    assert command(own_server, "drain", "--undo", status=1)["sandboxes"] == {"running": 1, "suspended": 1}
    next(box for box in boxes if box.info()["state"] == "running").kill()
    wait_for_states(own_server, running=1)


def test_a_crash_in_a_drain_or_in_its_undoing_loses_nothing(own_server):
    keeper = Keeper(own_server, timeout=1000)
    own_server.stop()
    own_server.start(ALCOVE_CRASH_AT="suspend:3")
    assert alcove("drain", "--data-dir", own_server.data_dir).returncode == 1
    assert own_server.process.wait(60) == -signal.SIGKILL

    own_server.start(ALCOVE_CRASH_AT="restore:4")
    wait_for_states(own_server, running=1)
    command(own_server, "drain")
    alcove("drain", "--undo", "--data-dir", own_server.data_dir)
    assert own_server.process.wait(60) == -signal.SIGKILL

    own_server.start()
    wait_for_states(own_server, running=1)
    keeper.assert_whole()


@pytest.mark.container_only("a VM's memory can always be saved")
def test_where_memory_cannot_be_saved_the_disk_is(own_server):
    keeper = Keeper(own_server)
    make_undumpable(keeper)
    failed = command(own_server, "drain", status=1)
    assert failed["sandboxes"] == {"paused": 1}
    assert [failure["message"][:18] for failure in failed["drain"]["failures"]] == ["save memory: CRIU:"]
    assert command(own_server, "drain", "--undo")["sandboxes"] == {"running": 1}
    keeper.assert_whole()

    own_server.stop()
    own_server.configure("snapshots: {criu: none}")
    own_server.start()
    headers = {"Authorization": f"Bearer {own_server.key}"}
    assert len(own_server.request("POST", "/admin/api/v1/backups", None, headers).json["disk_only"]) == 1
    assert command(own_server, "drain")["sandboxes"] == {"stopped": 1}
    assert command(own_server, "drain", "--undo")["sandboxes"] == {"running": 1}
    keeper.assert_whole(memory=False)
