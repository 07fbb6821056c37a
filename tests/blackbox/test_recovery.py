"""Sandboxes outlive the server, and whatever dies or fails leaves nothing behind."""

import os
import signal
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from e2b import Sandbox

from tests.blackbox.state import Keeper, assert_tidy, query, restart
from tests.blackbox.wire import (
    Box,
    Connection,
    alive,
    create_request,
    guest_pids,
    head,
    idle_usage,
    listed,
    refusal,
    seconds,
    settles,
    spawner,
    usage,
)
from tests.harness import wait_for

either_stop = pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)


def assert_emptied(server):
    for name in listed(server):
        assert server.api("DELETE", f"/sandboxes/{name}").status == 204
    settles(lambda: (server.slots(), len(server.loop_devices()) <= 1), (set(), True))


@either_stop
@pytest.mark.container_only("it watches the spawner")
def test_sandbox_is_adopted(own_server, how):
    box = Box(own_server, envVars={"A": "1"}, metadata={"b": "2"})
    box.upload("kept", b"a file")
    pid = box.start('read line; echo "$line $A"')
    info, key, helper = box.info(), own_server.key, spawner(own_server)

    assert own_server.stop(how) == (0 if how == signal.SIGTERM else -how)
    wait_for(lambda: not alive(helper), "the spawner to end")
    own_server.start()

    assert (own_server.key, box.info(), box.pids()) == (key, info, [pid])
    sandbox = Sandbox.connect(box.id, **own_server.sdk_options)
    assert sandbox.files.read("kept") == "a file"
    command = sandbox.commands.connect(pid)
    sandbox.commands.send_stdin(pid, "hello\n")
    assert command.wait().stdout == "hello 1\n"
    assert Box(own_server).output("echo new") == "new"
    assert_emptied(own_server)


@either_stop
@pytest.mark.heavy
def test_timeouts_fire_after_a_restart(own_server, how):
    lasting, later, meanwhile = Box(own_server), Box(own_server, timeout=4), Box(own_server)
    own_server.api("POST", f"{meanwhile.path}/timeout", {"timeout": 1})
    ends = [seconds(box.info()["endAt"]) for box in (meanwhile, later)]
    own_server.stop(how)
    wait_for(lambda: time.time() > ends[0], "the first timeout to pass")
    own_server.start()
    settles(lambda: listed(own_server), [lasting.id])
    assert time.time() >= ends[1]
    settles(lambda: len(own_server.slots()), 1)


@either_stop
@pytest.mark.parametrize("begun", [2, 12])
@pytest.mark.heavy
def test_stop_during_a_burst_of_creates_leaves_no_orphan(own_server, how, begun):
    with ExitStack() as stack:
        connections = [stack.enter_context(Connection(own_server, create_request(own_server))) for _ in range(24)]
        acknowledged = {connection.reply().json["sandboxID"] for connection in connections[:begun]}
        own_server.stop(how)
    own_server.start()
    running = listed(own_server)
    assert acknowledged <= set(running)
    settles(lambda: (len(own_server.slots()), len(guest_pids(own_server))), (len(running), len(running)))
    for name in running:
        assert own_server.request("GET", "/health", headers={"E2b-Sandbox-Id": name}).status == 204
    assert_emptied(own_server)


@pytest.mark.heavy
def test_sigkill_during_a_burst_of_kills_leaves_no_orphan(own_server):
    boxes = [Box(own_server) for _ in range(12)]
    with ExitStack() as stack:
        kills = [head("DELETE", box.path, {"X-API-Key": own_server.key}) for box in boxes]
        connections = [stack.enter_context(Connection(own_server, kill)) for kill in kills]
        assert connections[0].reply().status == 204
        own_server.stop(signal.SIGKILL)
    own_server.start()
    assert not boxes[0].exists()
    settles(lambda: len(own_server.slots()) - len(listed(own_server)), 0)
    assert_emptied(own_server)


@pytest.mark.parametrize("server_runs", [True, False], ids=["watched", "while-stopped"])
@pytest.mark.container_only("a VM that dies loses what it has not synced")
def test_guest_whose_first_process_dies_is_noticed(own_server, server_runs):
    box = Box(own_server)
    (init,) = guest_pids(own_server)
    box.upload("/kept", b"never synced")
    neighbour = Box(own_server)
    if not server_runs:
        own_server.stop()
    os.kill(init, signal.SIGKILL)
    wait_for(lambda: not alive(init), "it to die")
    if not server_runs:
        own_server.start()
    settles(lambda: listed(own_server, "state=paused"), [box.id])
    assert listed(own_server, "state=running") == [neighbour.id]
    assert box.request("GET", "/health").status == 502
    assert box.log("error") == [
        "The sandbox's guest died: its processes are lost, and it will start again from its disk"
    ]
    assert (box.info()["memoryLost"], box.info()["pauseMode"]) == (True, "filesystem")
    assert Sandbox.connect(box.id, **own_server.sdk_options).files.read("/kept") == "never synced"
    assert_emptied(own_server)


@pytest.mark.container_only("VMs have no spawner")
def test_killed_spawner_is_replaced(own_server):
    earlier, helper = Box(own_server), spawner(own_server)
    os.kill(helper, signal.SIGKILL)
    wait_for(lambda: not alive(helper), "it to die")
    assert [box.output("echo here") for box in (Box(own_server), earlier)] == ["here", "here"]
    assert spawner(own_server) != helper
    assert_emptied(own_server)


def test_kill_works_while_the_database_cannot_be_written(own_server):
    box = Box(own_server)
    with closing(sqlite3.connect(own_server.data_dir / "alcove.db", isolation_level=None)) as database:
        database.execute("BEGIN IMMEDIATE")
        status, message = refusal(own_server.api("POST", "/v2/sandboxes", {"templateID": "base"}))
        assert (status, message) == (500, "database: database is locked")
        assert box.output("echo here") == "here"
        assert box.kill() == 204
        assert (listed(own_server), own_server.slots()) == ([], set())
    own_server.stop()
    own_server.start()
    assert listed(own_server) == []
    assert Box(own_server).output("echo new") == "new"


@pytest.mark.parametrize("memory", [True, False], ids=["paused", "stopped"])
def test_kill_at_rest_lasts_though_the_database_missed_it(own_server, memory):
    box = Keeper(own_server)
    box.pause(memory=memory)
    if not memory:
        box.await_storage()
    with closing(sqlite3.connect(own_server.data_dir / "alcove.db", isolation_level=None)) as database:
        database.execute("BEGIN IMMEDIATE")
        assert box.kill() == 204
    settles(lambda: query(own_server, "SELECT id FROM snapshots"), [])
    restart(own_server)
    assert listed(own_server) == []
    assert_tidy(own_server)


@pytest.mark.container_only("it watches the spawner")
def test_many_creates_and_kills_return_to_the_baseline(own_server):
    def live(turn):
        with Box(own_server) as box:
            assert box.output(f"echo {turn} | tee /file") == str(turn)

    idle = idle_usage(own_server)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(live, range(200)))
    settles(lambda: usage(own_server), idle)
    assert subprocess.run(["pgrep", "-P", str(spawner(own_server))], capture_output=True).stdout == b""
    assert "error" not in own_server.log.read_text()
