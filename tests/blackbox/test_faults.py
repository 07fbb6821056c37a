"""An operation that fails says why, and leaves the sandbox as it was."""

import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import Sandbox

from tests.blackbox.state import (
    EVICT_AT_ONCE,
    SUSPEND_AT_ONCE,
    Keeper,
    assert_empties,
    assert_tidy,
    need_criu,
    query,
    restart,
)
from tests.blackbox.wire import Connection, alcove, head, listed, refusal, settles
from tests.harness import Server, wait_for

# CRIU cannot save an open POSIX message queue.
UNDUMPABLE = """exec python3 -c '
import ctypes, os, signal
assert ctypes.CDLL(None).mq_open(b"/queue", os.O_CREAT | os.O_RDWR, 0o600, None) >= 0
open("opened", "w").close()
signal.pause()'"""


def await_log(server, text):
    wait_for(lambda: text in server.log.read_text(), f"the server to log {text!r}")


def make_undumpable(box):
    need_criu(box.server)
    box.start(UNDUMPABLE)
    wait_for(lambda: box.download("opened").status == 200, "the queue to open")


@pytest.mark.parametrize("action", ["fork", "snapshots"])
def test_failed_dump_leaves_the_sandbox_and_its_client_running(own_server, action):
    box = Keeper(own_server)
    make_undumpable(box)
    commands = Sandbox.connect(box.id, **own_server.sdk_options).commands
    attached = commands.run('echo before; read line; echo "$line"', background=True, stdin=True)

    status, message = refusal(box.post(action))
    assert status == 500
    assert message.startswith("save memory: CRIU: ") and message.endswith(
        "path=/queue. End the program that holds this, or save only the disk"
    )
    assert box.log("error") == [f"Cannot checkpoint: {message}"]
    commands.send_stdin(attached.pid, "after\n")
    assert attached.wait().stdout == "before\nafter\n"
    assert (listed(own_server, "state=running"), query(own_server, "SELECT id FROM snapshots")) == ([box.id], [])
    assert_tidy(own_server)
    box.assert_whole()

    box.output("pkill -KILL python3; while pgrep python3; do sleep 0.01; done")
    box.fork().assert_whole()


def test_failed_dump_leaves_a_paused_sandbox_paused():
    with Server(SUSPEND_AT_ONCE) as server:
        box = Keeper(server)
        make_undumpable(box)
        box.pause()
        await_log(server, f"sandbox {box.id} stays paused, and will be tried again: save memory: CRIU: ")
        assert (box.stored(), box.info()["pauseMode"]) == ("paused", "full")
        box.assert_wakes()
        assert_tidy(server)


def test_full_pool_refuses_to_save_memory_and_loses_nothing():
    full = "the disk pool is full and cannot grow"
    with Server("host: {max_pool_mib: 1024, queue_seconds: 0}\n" + SUSPEND_AT_ONCE) as server:
        need_criu(server)
        box, filler = Keeper(server), Keeper(server)
        assert "No space left on device" in filler.run("dd if=/dev/zero of=/fill bs=1M count=1500").stderr
        assert [refusal(box.post(action)) for action in ("fork", "snapshots")] == [(503, full)] * 2
        box.assert_whole()
        box.pause()
        await_log(server, f"sandbox {box.id} stays paused, and will be tried again: {full}")
        assert filler.kill() == 204
        settles(box.stored, "suspended")
        box.assert_wakes()
        assert_empties(server)


def test_unusable_storage_drops_nothing_and_is_tried_again():
    with Server(EVICT_AT_ONCE) as server:
        need_criu(server)
        obstacle = server.data_dir / "storage"
        obstacle.touch()
        paused, stopped = Keeper(server), Keeper(server)
        status, message = refusal(paused.post("snapshots"))
        assert status == 503
        assert message.startswith("check for room: object storage: ") and message.endswith("Not a directory")
        paused.assert_whole()

        paused.pause()
        stopped.pause(memory=False)
        await_log(server, f"sandbox {paused.id} stays paused, and will be tried again: {message}")
        await_log(server, "object storage: a snapshot is only in the pool: ")
        assert (paused.stored(), (stopped.snapshot_directory() / "disk").exists()) == ("paused", True)

        obstacle.unlink()
        for box in (paused, stopped):
            box.await_storage(evicted=True)
            box.assert_wakes(memory=box is paused)
        assert_empties(server)


@pytest.mark.parametrize(
    ("criu", "why"),
    [
        ("none", "the settings say 'criu: none'"),
        ("/nowhere/criu", "/nowhere/criu: No such file or directory"),
        ("/usr/bin/false", "/usr/bin/false fails a trial dump: CRIU: it failed and said nothing"),
    ],
    ids=["none", "missing", "broken"],
)
def test_without_criu_pauses_stay_in_ram_and_snapshots_hold_the_disk(criu, why):
    with Server(f"snapshots: {{criu: {criu}, suspend_after_seconds: 0}}") as server:
        assert f"stay in RAM, and snapshots and forks will hold only the disk: {why}\n" in server.log.read_text()
        doctor = alcove("doctor", "--config", server.config)
        assert (doctor.returncode, f"warn  memory snapshots: {why}\n" in doctor.stdout) == (0, True), doctor

        box = Keeper(server)
        snapshot = box.snapshot()
        assert (snapshot["memory"], server.api("GET", "/snapshots").json) == (False, [snapshot])
        box.copy_from(snapshot["snapshotID"]).assert_whole(memory=False)
        child = box.fork()
        assert child.created["memoryLost"] is True
        child.assert_whole(memory=False)

        box.pause()
        assert box.info()["pauseMode"] == "full"
        box.assert_wakes()
        assert query(server, "SELECT id FROM operations WHERE kind = 'suspend'") == []


def test_suspended_sandbox_waits_for_criu_to_return():
    with Server(SUSPEND_AT_ONCE) as server:
        need_criu(server)
        box = Keeper(server)
        box.pause()
        settles(box.stored, "suspended")
        restart(server, "snapshots: {criu: none}")
        why = "admit: memory cannot be restored here: the settings say 'criu: none'"
        assert refusal(box.post("connect", timeout=300)) == (500, why)
        restart(server)
        box.assert_wakes()


@pytest.mark.parametrize("rest", ["paused", "suspended", "stopped", "copied"])
def test_guest_with_a_full_disk_comes_back(rest):
    with Server("sandbox: {disk_mib: 128}\n" + SUSPEND_AT_ONCE * (rest == "suspended")) as server:
        if rest in ("suspended", "copied"):
            need_criu(server)
        box = Keeper(server)
        fill = "cat /dev/zero >/fill; sync /fill; for ((i = 0; ; i++)); do mkdir /crumb$i || break; done"
        assert box.run(fill).stderr.count("No space left on device") == 2
        size = box.output("stat -c %s /fill")
        if rest == "copied":
            box = box.fork()
        else:
            box.pause(memory=rest != "stopped")
            settles(box.stored, rest)
        box.assert_wakes(memory=rest != "stopped")
        assert box.output("stat -c %s /fill; rm /fill; echo room >/new; cat /new") == f"{size}\nroom"


@pytest.mark.parametrize("config", ["", EVICT_AT_ONCE], ids=["in-ram", "through-storage"])
@pytest.mark.parametrize("kill", [False, True], ids=["kept", "killed"])
def test_racing_calls_act_as_if_made_in_some_order(config, kill):
    allowed = {"pause": {204, 409}, "connect": {200, 201}, "fork": {201, 409}, "snapshots": {201, 409}, "kill": {204}}

    def call(action):
        if action == "kill":
            return action, server.api("DELETE", box.path)
        return action, box.post(action, **({"timeout": 300} if action in ("connect", "fork") else {}))

    with Server(config) as server, ThreadPoolExecutor(6) as pool:
        need_criu(server)
        box = Keeper(server)
        actions = ["pause", "connect", "connect"] * 8 + ["fork", "snapshots"] * 4
        random.shuffle(actions)
        if kill:
            actions.insert(len(actions) // 2, "kill")
        print(actions)
        replies = list(pool.map(call, actions))
        for action, reply in replies:
            assert reply.status in allowed[action] | ({404} if kill and action != "kill" else set()), reply.body

        def successes(name, status=201):
            return [reply for action, reply in replies if (action, reply.status) == (name, status)]

        surplus = len(successes("pause", 204)) - len(successes("connect"))
        assert surplus in ({0, 1} if kill else {box.info()["state"] == "paused"})
        children = [box.copy_at(reply.json[0]["sandbox"]) for reply in successes("fork")]
        assert set(listed(server)) == {one.id for one in children + [box] * (not kill)}
        for one in children + [box] * (not kill):
            one.assert_wakes()
        for reply in successes("snapshots"):
            box.copy_from(reply.json["snapshotID"]).assert_whole()
        assert_empties(server)


def test_fork_whose_client_vanishes_leaves_nothing(own_server):
    box = Keeper(own_server)
    request = head("POST", f"{box.path}/fork", {"X-API-Key": own_server.key}, b'{"count": 10, "timeout": 300}')
    with Connection(own_server, request):
        wait_for(lambda: len(query(own_server, "SELECT id FROM operations")) > 1, "the fork to begin")
    settles(lambda: query(own_server, "SELECT state FROM sandboxes WHERE id <> ?", box.id), ["deleted"] * 10)
    settles(lambda: query(own_server, "SELECT id FROM snapshots"), [])
    assert_tidy(own_server)
    box.assert_whole()


def test_what_cannot_be_removed_is_quarantined_and_tried_again(own_server):
    box = Keeper(own_server)
    (slot,) = own_server.slots()
    disk = own_server.data_dir / "pool/disks" / slot
    subprocess.run(["chattr", "+i", disk], check=True)
    try:
        assert own_server.api("DELETE", f"/sandboxes/{box.id}").status == 204
        await_log(own_server, f"slot {slot} is in quarantine")
        assert (listed(own_server), own_server.slots()) == ([], {slot})
    finally:
        subprocess.run(["chattr", "-i", disk], check=True)
    await_log(own_server, f"slot {slot} is cleared and out of quarantine")
    assert_empties(own_server)
