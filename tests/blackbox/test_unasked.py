"""What the server does by itself: automatic snapshots, their retention, and suspending when memory is short."""

import os

import pytest

from tests.blackbox.state import Keeper, assert_empties, assert_tidy, need_criu, query, restart
from tests.blackbox.wire import MIB, alive, refusal, settles
from tests.harness import Server, wait_for


@pytest.mark.parametrize("kind", ["disk", "full"])
def test_only_the_newest_automatic_snapshots_are_kept(kind):
    seen = []

    def kept():
        return query(server, "SELECT id FROM snapshots ORDER BY created_at")

    def taken():
        box.write()
        seen.extend(name for name in kept() if name not in seen)
        return len(seen)

    with Server(f"snapshots: {{{kind}_interval_seconds: 1, {kind}_keep: 2}}") as server:
        if kind == "full":
            need_criu(server)
        box = Keeper(server)
        wait_for(lambda: taken() >= 4, "four snapshots")
        restart(server, f"snapshots: {{{kind}_keep: 2}}")
        taken()
        settles(kept, seen[-2:])
        assert query(server, "SELECT kind || has_memory FROM snapshots") == [f"automatic{kind == 'full':d}"] * 2
        assert server.api("GET", "/snapshots").json == []
        assert_tidy(server)
        box.assert_whole()
        assert_empties(server)


def test_idle_sandbox_does_not_push_its_history_out():
    def attempts():
        return len(query(server, "SELECT id FROM operations WHERE kind = 'snapshot' AND state = 'succeeded'"))

    with Server("snapshots: {disk_interval_seconds: 1}") as server:
        Keeper(server)
        wait_for(lambda: attempts() > len(query(server, "SELECT id FROM snapshots")) > 0, "one to be left out")


def test_memory_pressure_suspends_early(own_server):
    need_criu(own_server)
    paused, running = Keeper(own_server), Keeper(own_server)
    paused.pause()
    pids = paused.host_pids()
    reserve = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // MIB - 128
    restart(own_server, f"host: {{memory_reserve_mib: {reserve}}}\nsnapshots: {{suspend_after_seconds: 86400}}")
    settles(paused.stored, "suspended")
    settles(own_server.slots, {running.stored("slot")})
    assert not any(map(alive, pids))
    running.assert_whole()
    why = "the host has 0 MiB of memory to spare, and this needs 128"
    assert refusal(paused.post("connect", timeout=300)) == (503, why)
    restart(own_server)
    paused.assert_wakes()


def test_waking_with_no_timeout_gives_the_original_one(own_server):
    box = Keeper(own_server)
    box.pause()
    assert box.post("connect", timeout=0).status == 201
    assert query(own_server, "SELECT ends_at - started_at = lifetime FROM sandboxes") == [1]


def test_a_restart_does_not_bring_automatic_snapshots_forward(own_server):
    box = Keeper(own_server)
    restart(own_server, "snapshots: {disk_interval_seconds: 1}")
    wait_for(lambda: box.stored("snapshot"), "an automatic snapshot")
    restart(own_server)
    query(own_server, "UPDATE sandboxes SET started_at = started_at - 600000")
    count = "SELECT COUNT(*) FROM operations WHERE kind = 'snapshot'"
    before = query(own_server, count)
    restart(own_server)
    box.output("true")
    assert box.post("timeout", timeout=300).status == 204  # It would queue behind one.
    assert query(own_server, count) == before


def test_the_pool_keeps_what_a_changed_storage_lacks_until_that_has_it(own_server):
    box = Keeper(own_server)
    assert box.post("pause", memory=False).status == 204
    wait_for(lambda: "Snapshot stored" in box.log("info"), "the upload")
    elsewhere = own_server.directory / "elsewhere"
    restart(own_server, f"snapshots: {{keep_local_seconds: 0}}\nstorage: {{directory: {elsewhere}}}")
    wait_for(lambda: not any(own_server.data_dir.glob("pool/snapshots/*")), "the pool's copy to go")
    box.assert_wakes(memory=False)
