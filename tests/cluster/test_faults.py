"""Nodes, PostgreSQL and S3 fail: calls succeed or can be tried again, and nothing that was acknowledged is lost."""

import re
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest

from tests.blackbox.state import Keeper, need_criu
from tests.blackbox.wire import OCTETS, settles
from tests.chaos.api import native_path
from tests.cluster import load
from tests.cluster.audit import (
    assert_agrees,
    await_loss,
    is_frozen,
    keeper_on,
    needed_objects,
    places,
    stored_objects,
)
from tests.cluster.node import Node
from tests.cluster.rig import LEASE_SECONDS
from tests.harness import wait_for
from tests.native.client import Client, expect


@pytest.fixture(autouse=True)
def with_memory(cluster):
    need_criu(cluster)


@pytest.fixture(scope="module", autouse=True)
def litter(shared_cluster):
    """The objects of a sandbox that is gone, and a template. Sweeps are far apart, so the last test looks at these."""
    before, keeper = needed_objects(shared_cluster), Keeper(shared_cluster, timeout=1000)
    keeper.pause(memory=False)
    paused = needed_objects(shared_cluster) - before
    keeper.assert_wakes(memory=False)
    keeper.write()
    keeper.snapshot(name="outlasts-sweeps", memory=False)
    assert keeper.kill() == 204
    yield paused, keeper
    assert shared_cluster.api("DELETE", "/templates/outlasts-sweeps").status == 204


@contextmanager
def under_load(cluster, loses_a_node=False):
    with load.Load(cluster) as running:
        yield running
        running.finish(loses_a_node)
        assert_agrees(cluster)
        running.each(load.Client.clear)


def terms(cluster):
    return cluster.postgres.sql("SELECT name, term, state FROM nodes ORDER BY name")


def checkpoint(cluster, keeper, **fields):
    return Client(cluster).call("POST", f"{native_path(keeper.id)}:checkpoint", fields)


@pytest.mark.parametrize("fault", [Node.kill, Node.cut_off], ids=["killed", "cut-off"])
def test_a_node_is_lost_under_load(cluster, fault):
    with under_load(cluster, loses_a_node=True) as running:
        kept = {box.id for client in running.clients for box in client.sandboxes[: load.KEPT]}
        owners = {sandbox: node for sandbox, (node, _) in places(cluster).items() if sandbox in kept}
        [(name, _)] = Counter(owners.values()).most_common(1)
        node = next(node for node in cluster.nodes if node.name == name)
        fault(node)
        await_loss(cluster, node)
        wait_for(lambda: all(owner != name for owner, _ in places(cluster).values()), "others to take over", 60)
        node.heal()
        wait_for(lambda: not node.is_running(), "it to learn that it was lost")
    assert all(owners.get(sandbox, name) == name for sandbox in running.recovered())


def assert_says_how_old(cluster, keeper, earliest, latest, source):
    detail, native = keeper.info(), Client(cluster).get(native_path(keeper.id))["recovery"]
    recovered_at, as_of = (datetime.fromisoformat(detail[name]) for name in ("recoveredAt", "recoveredFrom"))
    assert [datetime.fromisoformat(native[name]) for name in ("recovered_at", "state_as_of")] == [recovered_at, as_of]
    assert earliest <= as_of <= latest < recovered_at
    [age] = re.findall(rf"goes on from {source}.* (\d+) s old", "\n".join(keeper.log()))
    assert int(age) == int((recovered_at - as_of).total_seconds())


def test_all_that_a_lost_node_had_comes_back_elsewhere(cluster):
    def now():
        time = datetime.now(UTC)
        return time.replace(microsecond=time.microsecond // 1000 * 1000)

    native = Client(cluster)
    volume = expect(cluster.api("POST", "/volumes", {"name": "backed-up"}), 201)
    mounting = Keeper(cluster, timeout=1000, volumeMounts=[{"name": "backed-up", "path": "/mnt/v"}])
    node = cluster.owner(mounting.id)
    native.result(checkpoint(cluster, mounting, memory=True))
    file, token = f"/volumecontent/{volume['volumeID']}/file?path=", {"Authorization": f"Bearer {volume['token']}"}
    assert cluster.request("PUT", f"{file}/outside", b"by the API\n", token | OCTETS).status == 201
    mounting.output("echo by a guest >/mnt/v/inside")
    written = int(now().timestamp() * 1000)
    mounting.output("echo >/mnt/v/later")  # So that another backup is due.

    began = now()
    fresh = keeper_on(cluster, node)
    created = now()
    saved, paused, suspended, busy, killed = (keeper_on(cluster, node) for _ in range(5))
    before = now()
    native.result(checkpoint(cluster, saved, memory=True))
    after = now()
    saved.output("echo unsaved >/kept")
    paused.pause()
    native.result(native.call("POST", f"{native_path(suspended.id)}:suspend"))
    native.result(checkpoint(cluster, busy, memory=True))
    assert killed.kill() == 204
    wait_for(lambda: cluster.postgres.sql(f"SELECT 1 FROM volume_backups WHERE taken_at > {written}"), "a backup", 90)

    node.cut_off("s3")  # Which keeps these open.
    orders = [checkpoint(cluster, busy, memory=True) for _ in range(4)]
    orders.append(native.call("POST", f"{native_path(busy.id)}:pause"))
    node.kill()
    assert cluster.postgres.sql("SELECT 1 FROM orders WHERE finished_at = 0 AND verb = 'pause'")
    await_loss(cluster, node)

    saved.assert_whole()
    assert_says_how_old(cluster, saved, before, after, "its latest snapshot")
    assert fresh.output("ls /kept || echo as new") == "as new"
    assert_says_how_old(cluster, fresh, began, created, "its template")
    assert [paused.info()["state"], suspended.info()["state"]] == ["paused", "paused"]
    paused.assert_wakes(memory=False)
    suspended.assert_wakes()
    assert "recoveredAt" not in suspended.info(), "it has lost nothing"
    assert not killed.exists()

    assert native.outcome(orders[0])["terminal_error_code"] in (None, "service_unavailable")
    assert native.result(orders[-1])["state"] == "paused"
    busy.assert_wakes()

    mounting.assert_whole()
    assert mounting.output("cat /mnt/v/outside /mnt/v/inside; echo again >/mnt/v/inside") == "by the API\nby a guest"

    cluster.mend()
    assert cluster.request("GET", f"{file}/inside", headers=token).body == b"again\n"
    assert_agrees(cluster)


def test_a_drain_without_s3_loses_nothing_and_ends_once_that_is_back(cluster):
    keeper = Keeper(cluster, timeout=1000)
    node = cluster.owner(keeper.id)
    node.cut_off("s3")
    node.process.terminate()

    def has_failed():
        return (expect(cluster.admin(node, "GET", "/status"), 200)["drain"] or {}).get("failures")

    wait_for(has_failed, "the drain to fail", 60)
    keeper.assert_whole()
    assert cluster.owner(keeper.id) is node

    node.heal()
    assert node.process.wait(90) == 0
    keeper.assert_whole()
    assert "recoveredAt" not in keeper.info()


def test_postgresql_restarts_under_load(cluster):
    before = terms(cluster)
    with under_load(cluster) as running:
        for stop in (cluster.postgres.stop, cluster.postgres.crash):
            stop()
            running.await_failures()
            cluster.postgres.start()
            running.await_steps(1)
    assert running.recovered() == set()
    assert terms(cluster) == before


def test_commands_go_on_without_the_database_until_the_lease_ends_and_then_guests_only_wait(cluster):
    before, keeper = terms(cluster), Keeper(cluster, timeout=1000)
    node = cluster.owner(keeper.id)
    for _ in cluster.servers:  # Each learns where it is.
        keeper.assert_whole()

    stopped = datetime.now(UTC)
    cluster.postgres.stop()
    assert cluster.api("POST", "/v2/sandboxes", {"templateID": "base"}).status == 503
    for _ in cluster.servers:
        assert keeper.output("cat /kept") == keeper.text
    wait_for(lambda: is_frozen(node), "its guests to be frozen")
    assert (datetime.now(UTC) - stopped).total_seconds() > LEASE_SECONDS / 2
    wait_for(lambda: not any(each.is_ready() for each in cluster.servers), "every lease to end")
    wait_for(lambda: (datetime.now(UTC) - stopped).total_seconds() > LEASE_SECONDS + 1, "more than a whole lease")

    cluster.postgres.start()
    cluster.await_ready()
    keeper.assert_whole()
    assert "recoveredAt" not in keeper.info() and cluster.owner(keeper.id) is node
    assert terms(cluster) == before
    assert_agrees(cluster)


def test_s3_restarts_under_load(cluster):
    with under_load(cluster) as running:
        cluster.s3.stop()
        running.await_failures()
        cluster.s3.start()
    assert running.recovered() == set()


def test_objects_that_nothing_needs_are_swept_and_no_others(cluster, litter):
    paused, keeper = litter
    wait_for(lambda: paused - needed_objects(cluster), "the sandbox's snapshots to be dropped")
    needless = paused - needed_objects(cluster)
    wait_for(lambda: not needless & stored_objects(cluster), "a sweep", 20 * LEASE_SECONDS)
    settles(lambda: needed_objects(cluster) - stored_objects(cluster), set())
    keeper.copy_from("outlasts-sweeps").assert_whole(memory=False)
