"""Warm pools: what a claimed guest is like, how pools follow demand and templates, and SPACE's routes for them."""

import itertools
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.blackbox.state import Keeper, assert_tidy, kill_guests, need_criu, query, restart
from tests.blackbox.wire import Box, guest_pids, settles
from tests.harness import Server, wait_for
from tests.native import building
from tests.native.client import Client, expect
from tests.native.warm import POLICIES, POOLS, SIZE, drain, full, now, pin, pools, put

POLICY = {"vcpu": 1, "memory_mib": 512, "min_ready_slots": 1, "max_ready_slots": 3, "retain_releases": 1}
BOUNDS = "warm: {min: 2, max: 4}\nsnapshots: {suspend_after_seconds: 0}"
pytestmark = pytest.mark.one_host("it starts a server of its own")


@pytest.fixture(scope="module")
def shared():
    with Server(BOUNDS) as running:
        yield running


@pytest.fixture
def server(shared):
    """It ends with no pool and no slot."""
    yield shared
    for entry in shared.api("GET", "/v2/sandboxes").json:
        shared.api("DELETE", f"/sandboxes/{entry['sandboxID']}")
    for policy in Client(shared).get(POLICIES):
        set_policy(shared, policy["template_name"], enabled=False)
    drain(shared)
    settles(shared.slots, set())


def set_policy(server, template, **fields):
    return Client(server).call("PUT", POLICIES, {"template_name": template, **POLICY, **fields})


def slot_of(box):
    return query(box.server, "SELECT slot FROM sandboxes WHERE id = ?", box.id)[0]


def active(server, *keys):
    return sorted(tuple(pool[key] for key in keys) for pool in pools(server) if pool["enabled"])


def build(server, name, mark, **fields):
    job = building.build(Client(server), name, {"run": {"command": f"echo {mark} >/mark"}}, **fields)
    assert job["state"] == "succeeded", job
    return job["content_hash"]


def test_a_claimed_guest_is_the_sandboxs_own_and_serves_once(server):
    pool = pin(server, 2)
    waiting = server.guests()
    boxes = [Box(server, envVars={"WHO": str(number)}, **SIZE) for number in range(2)]
    assert {slot_of(box) for box in boxes} == waiting
    for number, box in enumerate(boxes):
        seen = box.output("hostname; cat /etc/hostname; echo $E2B_SANDBOX_ID $WHO; nproc; sudo -u user whoami 2>&1")
        assert seen.split() == [box.id, box.id, box.id, str(number), "1", "user"]
        assert server.api("GET", f"/v2{box.path}/logs").json["logs"][0]["fields"] == {"warm": "true"}
        assert "nameserver" in box.output("cat /etc/resolv.conf")
        assert abs(int(box.output("date +%s")) - time.time()) < 60
    assert len({box.output("cat /proc/sys/kernel/random/boot_id") for box in boxes}) == 2

    boxes[0].output("touch /used")
    boxes[0].kill()
    assert (full(server, pool)["hits"], now(server, pool)["misses"]) == (2, 0)
    assert slot_of(boxes[0]) not in server.guests()
    assert Box(server, **SIZE).output("test -e /used || echo fresh") == "fresh"


def test_a_native_create_claims_one_too(server):
    pool = pin(server, 1)
    with Client(server).create(resources={"vcpu": 1, "memory_mib": 512}):
        assert now(server, pool)["hits"] == 1


def test_a_claimed_guest_can_be_suspended_forked_and_adopted(server):
    need_criu(server)
    pool = pin(server, 1)
    box = Keeper(server, **SIZE)
    assert now(server, pool)["hits"] == 1
    server.stop(signal.SIGKILL)
    server.start()
    box.fork().assert_whole()
    box.pause()
    box.await_storage()
    box.assert_wakes()


def test_guests_with_memory_wait_frozen_and_each_has_it(server):
    need_criu(server)
    box = Keeper(server, **SIZE)
    box.start("while :; do echo >>/tmp/ticks; sleep 0.01; done")
    template = box.snapshot(name="with-memory")["snapshotID"]
    box.kill()
    pool = pin(server, 2, template_name="with-memory")

    def used():
        files = (file for parent in server.cgroups() for file in parent.glob("*/cpu*.*"))
        return {file: file.read_text() for file in files if file.name in ("cpuacct.usage", "cpu.stat")}

    wait_for(lambda: used() == (time.sleep(0.1), used())[1], "the guests to use no CPU time")
    for copy in [box.copy_from(template) for _ in range(2)]:
        copy.assert_whole()
        assert copy.output("hostname") == copy.id
        copy.output("size=$(stat -c %s /tmp/ticks); while [ $(stat -c %s /tmp/ticks) = $size ]; do sleep 0.01; done")
    assert now(server, pool)["hits"] == 2


def test_what_a_pool_cannot_serve_starts_cold(server):
    pool = pin(server, 1)
    waiting = server.guests()
    assert server.api("POST", "/volumes", {"name": "data"}).status == 201
    others = [{**SIZE, "memoryMB": 256}, {**SIZE, "volumeMounts": [{"name": "data", "path": "/data"}]}]
    assert waiting.isdisjoint(slot_of(Box(server, **fields)) for fields in others)
    assert now(server, pool)["ready_slots"] == 1


@pytest.mark.container_only("a VM's disk needs no mounting")
def test_a_create_that_misses_gets_a_spare_disk(server):
    pin(server, 0)

    def gets_a_spare():
        spares = server.slots()
        with Box(server, **SIZE) as box:
            assert box.output("hostname; grep -c nameserver /etc/resolv.conf").split() == [box.id, "1"]
            return slot_of(box) in spares and "warm" not in str(server.api("GET", f"/v2{box.path}/logs").json)

    wait_for(gets_a_spare, "a spare disk to be used")


def test_a_repeated_create_leaves_no_guest_astray(server):
    pool = pin(server, 2)
    body, key = {"templateID": "base", **SIZE}, {"Idempotency-Key": "once"}
    assert len({server.api("POST", "/v2/sandboxes", body, key).json["sandboxID"] for _ in range(2)}) == 1
    full(server, pool)
    settles(lambda: len(server.guests()), 3)


def test_a_guest_that_dies_is_replaced(server):
    pool = pin(server, 2)
    dead, _ = server.guests()
    kill_guests(server, dead)
    wait_for(lambda: dead not in server.guests(), "its slot to be cleared")
    assert full(server, pool)["ready_slots"] == 2


@pytest.mark.container_only("it stops envd from the host")
def test_a_guest_that_does_not_answer_only_delays_the_create(server):
    pin(server, 1)
    (stuck,), (envd,) = server.guests(), guest_pids(server)
    os.kill(envd, signal.SIGSTOP)
    box = Box(server, **SIZE)
    assert box.output("hostname; grep -c nameserver /etc/resolv.conf").split() == [box.id, "1"]
    assert stuck not in server.guests()


def test_a_pool_follows_demand_within_the_bounds(server):
    Box(server).kill()
    assert active(server) == []
    Box(server).kill()
    assert active(server, "managed_by", "template_name", "target_ready_slots") == [("autoscaler", "base", 2)]

    def burst_is_seen():
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda _: Box(server).kill(), range(8)))
        return active(server, "target_ready_slots") == [(4,)]

    wait_for(burst_is_seen, "the pool to grow")
    (pool,) = (pool for pool in pools(server) if pool["enabled"])
    assert full(server, pool)["ready_slots"] == 4


def test_a_new_build_drains_the_old_pool(server):
    name = building.enter(Client(server))
    old = build(server, name, "old", publish_tags=["latest", "kept"])
    for _ in range(2):
        Box(server, templateID=name).kill()
    settles(lambda: active(server, "content_hash", "ready_slots"), [(old, 2)])
    before = server.guests()

    new = build(server, name, "new")
    settles(lambda: (active(server, "content_hash", "ready_slots"), before & server.guests()), ([(new, 2)], set()))
    with Box(server, templateID=name) as box:
        assert (box.output("cat /mark"), active(server, "hits")) == ("new", [(1,)])

    assert Client(server).call("DELETE", f"{building.ADMIN}/{name}").status == 204
    settles(lambda: (active(server), server.guests()), ([], set()))


def test_a_pinned_pool_stays_on_its_release_and_a_policy_follows_the_newest(server):
    name = building.enter(Client(server))
    first = build(server, name, 1, publish_tags=["latest", "v1"])
    pinned = pin(server, 1, template_name=name, content_hash=first, memory_mib=256)
    policy = expect(set_policy(server, name, retain_releases=2), 200)
    assert policy.items() >= {**POLICY, "retain_releases": 2, "refill_per_tick": 5, "max_warming_slots": 10}.items()
    assert policy in Client(server).get(POLICIES)

    later = [build(server, name, number, publish_tags=["latest", f"v{number}"]) for number in (2, 3)]
    wanted = sorted([(first, "manual", 1), *((digest, "autoscaler", 1) for digest in later)])
    settles(lambda: active(server, "content_hash", "managed_by", "ready_slots"), wanted)
    followed = next(pool for pool in pools(server) if pool["content_hash"] == later[0])
    assert Client(server).call("DELETE", f"{POOLS}/{followed['id']}").status == 409

    expect(set_policy(server, name, enabled=False), 200)
    assert active(server, "id") == [(pinned["id"],)]
    assert Client(server).call("DELETE", f"{building.ADMIN}/{name}").status == 204
    sql = "SELECT id FROM warm_rules WHERE name = ? AND releases = 0"
    settles(lambda: (active(server), query(server, sql, name)), ([], []))


def test_a_put_replaces_and_a_delete_disables(server):
    pool = pin(server, 2, template_name="seed", disk_mib=128)
    smaller = pin(server, 1)
    assert (smaller["id"], smaller["created_at"], smaller["disk_mib"]) == (pool["id"], pool["created_at"], 128)
    settles(lambda: len(server.guests()), 1)
    assert "disk_mib" not in pin(server, 1, reset_disk_to_template_default=True)

    disabled = expect(Client(server).call("DELETE", f"{POOLS}/{pool['id']}"), 200)
    assert (disabled["enabled"], disabled["ready_slots"], disabled["managed_by"]) == (False, 0, "manual")
    assert now(server, pool) == disabled


def test_a_pinned_pool_of_none_keeps_demand_from_making_one(server):
    pool = pin(server, 0)
    for _ in range(3):
        Box(server, **SIZE).kill()
    assert (active(server, "id", "target_ready_slots"), now(server, pool)["misses"]) == ([(pool["id"], 0)], 3)


def test_a_pool_starts_no_more_in_a_tick_than_it_may(server):
    pool = expect(put(server, target_ready_slots=2, refill_per_tick=1), 200)
    assert pool["ready_slots"] + pool["warming_slots"] <= 1
    first = wait_for(lambda: (found := now(server, pool))["ready_slots"] and found, "a guest")
    assert (first["ready_slots"], first["warming_slots"], now(server, pool)["warming_slots"]) == (1, 0, 0)
    assert full(server, pool)["ready_slots"] == 2


@pytest.mark.parametrize(
    ("fields", "status", "word"),
    [
        ({"template_name": "absent"}, 404, "absent"),
        ({"content_hash": "sha256:" + "0" * 64}, 404, "release"),
        ({"content_hash": "latest"}, 400, "digest"),
        ({"target_ready_slots": 5}, 400, "warm.max"),
        ({"vcpu": 0}, 400, "CPUs"),
        ({"vcpu": 10000}, 400, "this host has"),
        ({"memory_mib": 1}, 400, "MiB"),
        ({"disk_mib": 131073}, 400, "disk_mib"),
        ({"refill_per_tick": 0}, 400, "at least one"),
        ({"encryptable": True}, 400, "encrypted"),
        ({"target_ready_slots": -1}, 422, "target_ready_slots"),
        ({"colour": "red"}, 422, "colour"),
    ],
)
def test_a_bad_pool_is_refused(server, fields, status, word):
    before = pools(server)
    assert word in expect(put(server, **fields), status)["error"]
    assert pools(server) == before


@pytest.mark.parametrize(
    ("template", "fields", "status"),
    [
        ("absent", {}, 404),
        ("base", {"min_ready_slots": 4}, 400),
        ("base", {"retain_releases": 0}, 400),
        ("base", {"retain_releases": 17}, 400),
    ],
)
def test_a_bad_policy_is_refused(server, template, fields, status):
    assert expect(set_policy(server, template, **fields), status)["error"]


def test_a_tenant_has_at_most_256_rules():
    with Server() as server:
        statuses = [put(server, memory_mib=128 + number).status for number in (*range(257), 0)]
        assert statuses == [200] * 256 + [429, 200]


def test_a_pool_goes_when_its_demand_does():
    with Server("warm: {idle_seconds: 2}") as server:
        wait_for(lambda: Box(server).kill() and pools(server), "a pool")
        settles(server.slots, set())
        assert pools(server) == []


@pytest.mark.container_only("a VM alone takes more than that")
def test_pools_keep_to_their_memory_and_share_it():
    with Server("warm: {min: 0, max_memory_mib: 16}") as server:
        greedy = expect(put(server, target_ready_slots=50), 200)
        wait_for(lambda: now(server, greedy)["ready_slots"] >= 3, "it to fill")
        for size in range(128, 148):  # Time enough to go past the limit.
            Box(server, memoryMB=size).kill()
            assert now(server, greedy)["ready_slots"] <= 8
        pin(server, 2, memory_mib=256)
        assert now(server, greedy)["ready_slots"] <= 6


def test_rules_outlive_the_server_and_guests_do_not():
    with Server(warm=True) as server:
        pool = pin(server, 2)
        for how in (signal.SIGTERM, signal.SIGKILL):
            before = server.guests()
            server.stop(how)
            if how == signal.SIGTERM:
                settles(server.holdings, [])
            server.start()
            full(server, pool)
            assert len(server.guests() - before) == len(server.guests()) == 2
        restart(server, "warm: {max: 0}")
        assert now(server, pool)["ready_slots"] == 0


@pytest.mark.parametrize("operation", ["warm", "create"])
def test_a_kill_at_any_step_leaves_nothing(operation):
    with Server(warm=True) as server:
        pool = pin(server, 1)
        for point in itertools.count():
            restart(server, ALCOVE_CRASH_AT=f"{operation}:{point}")
            try:
                full(server, pool)
                Box(server, **SIZE).kill()
                break
            except OSError:
                server.process.wait()
            restart(server, "warm: {max: 0}")
            for entry in server.api("GET", "/v2/sandboxes").json:
                assert server.api("DELETE", f"/sandboxes/{entry['sandboxID']}").status == 204
            assert_tidy(server)
        assert point >= 3
