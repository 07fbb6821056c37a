"""A node that the cluster cannot hear from may still be alive. It must neither run a second copy nor write."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.blackbox.state import Keeper, need_criu
from tests.chaos.api import native_path
from tests.cluster.audit import assert_agrees, await_loss, is_frozen, keeper_on, pids_in, places
from tests.harness import wait_for
from tests.native.client import Client

BEATS = "/dev/shm/beats"


@pytest.fixture(autouse=True)
def with_memory(cluster):
    need_criu(cluster)


@contextmanager
def cut_off_from_the_database(node):
    node.cut_off("database")
    yield
    node.heal()
    assert node.process.wait(60) == 1


@contextmanager
def server_killed(node):
    node.stop(signal.SIGKILL)
    yield


@contextmanager
def server_stopped(node):
    node.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        node.process.send_signal(signal.SIGCONT)
    assert node.process.wait(60) == 1


def rows(cluster, *sandboxes):
    """What the database says of these, and of what has been done to them."""
    ids = ", ".join(f"'{sandbox.id}'" for sandbox in sandboxes)
    return cluster.postgres.sql(
        f"SELECT concat_ws(' ', id, node, epoch, state, slot, snapshot) FROM sandboxes WHERE id IN ({ids}) UNION ALL "
        f"SELECT concat_ws(' ', id, kind, state) FROM operations WHERE sandbox IN ({ids}) UNION ALL "
        f"SELECT concat_ws(' ', id, node, receipt) FROM snapshots WHERE sandbox IN ({ids}) ORDER BY 1"
    )


@pytest.mark.parametrize("fault", [cut_off_from_the_database, server_killed, server_stopped])
def test_the_old_copy_stops_before_the_new_one_starts_and_never_runs_again(cluster, fault):
    keeper, native = Keeper(cluster, timeout=1000), Client(cluster)
    node = cluster.owner(keeper.id)
    crashing = keeper_on(cluster, node)
    keeper.start(f"while :; do echo $EPOCHREALTIME >>{BEATS}; sleep 0.05; done")
    for each in (keeper, crashing):
        native.result(native.call("POST", f"{native_path(each.id)}:checkpoint", {"memory": each is keeper}))
    slots = {sandbox: slot for sandbox, (_, slot) in places(cluster).items()}

    # The open file outlasts the guest, and so shows whether that ran for even a moment before its end.
    old_pid = pids_in(node, slots[keeper.id])[0]
    with Path(f"/proc/{old_pid}/root{BEATS}").open() as heartbeat:
        with fault(node):
            for pid in pids_in(node, slots[crashing.id]):  # Which gives the node something that it wants to write.
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            await_loss(cluster, node)
            assert is_frozen(node) and old_pid in node.guest_pids()
            old = heartbeat.read().split()
            wait_for(lambda: node.name not in cluster.balancer.rotation(), "the balancer to skip it")
            keeper.assert_whole()
            crashing.assert_whole(memory=False)
            new = wait_for(lambda: set(keeper.output(f"cat {BEATS}").split()) - set(old), "the new copy's heartbeat")
            assert max(map(float, old)) < min(map(float, new))
            written = rows(cluster, keeper, crashing)

        assert is_frozen(node) and old_pid in node.guest_pids()
        node.start()
        wait_for(lambda: old_pid not in node.guest_pids(), "the old copy to end")
        assert heartbeat.read() == ""

    cluster.await_ready()
    assert rows(cluster, keeper, crashing) == written
    keeper.assert_whole()
    assert cluster.owner(keeper.id) is not node
    assert_agrees(cluster)


def test_a_server_that_restarts_within_its_lease_keeps_its_sandboxes_and_clients_only_wait(cluster):
    keeper = Keeper(cluster, timeout=1000)
    node, place = cluster.owner(keeper.id), places(cluster)[keeper.id]
    node.stop(signal.SIGKILL)
    wait_for(lambda: node.name not in cluster.balancer.rotation(), "the balancer to skip it")
    with ThreadPoolExecutor() as threads:
        held, detail = threads.submit(keeper.holds), threads.submit(keeper.info)
        node.start()
    assert held.result() == [keeper.text, keeper.value]
    assert detail.result()["state"] == "running" and "recoveredAt" not in keeper.info()
    assert places(cluster)[keeper.id] == place
    assert_agrees(cluster)


def test_a_sandbox_whose_disk_is_missing_after_a_restart_goes_on_from_its_snapshot(cluster):
    """So a node leaves it that stops, and undoes a wake, without having learnt that its commit went through."""
    keeper = Keeper(cluster, timeout=1000)
    keeper.pause(memory=False)
    keeper.assert_wakes(memory=False)
    node, (_, slot) = cluster.owner(keeper.id), places(cluster)[keeper.id]
    node.kill()
    (node.data_dir / "pool/disks" / slot).unlink()
    node.start()
    cluster.await_ready()
    keeper.assert_wakes(memory=False)
    assert_agrees(cluster)
