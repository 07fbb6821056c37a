"""A drain moves a node's sandboxes to the others, with their memory."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.blackbox.state import Keeper, need_criu
from tests.blackbox.wire import Box
from tests.harness import wait_for


@pytest.fixture(autouse=True)
def with_memory(cluster):
    need_criu(cluster)


def by_the_api(cluster, node):
    cluster.drain(node)
    assert node.request("GET", "/ready").status == 503


def by_sigterm(cluster, node):
    assert node.stop() == 0


@pytest.fixture(params=[by_the_api, by_sigterm])
def drain(request, cluster):
    def run(node):
        request.param(cluster, node)
        wait_for(lambda: not node.guest_pids(), "its guests to end")
        wait_for(lambda: node.name not in cluster.balancer.rotation(), "the balancer to skip it")

    return run


def test_a_process_keeps_a_value_in_memory(cluster, drain):
    keeper = Keeper(cluster, timeout=1000)
    first = cluster.owner(keeper.id)
    drain(first)
    wait_for(lambda: keeper.info()["state"] == "running", "it to go on unasked")
    assert cluster.owner(keeper.id) is not first
    keeper.assert_whole()
    assert not {"memoryLost", "recoveredAt"} & {name for name, value in keeper.info().items() if value}
    assert cluster.owner(Box(cluster).id) is not first


def test_a_client_that_runs_commands_sees_only_a_delay(cluster, drain):
    box, done, counts = Box(cluster, timeout=1000), threading.Event(), []

    def count():
        while not done.is_set():
            counts.append(int(box.output("echo >>/dev/shm/count; wc -l </dev/shm/count")))

    def await_more():
        wanted = len(counts) + 10
        wait_for(lambda: len(counts) >= wanted or client.done(), "more commands", timeout=90)

    first = cluster.owner(box.id)
    with ThreadPoolExecutor() as threads:
        client = threads.submit(count)
        try:
            await_more()
            drain(first)
            await_more()
        finally:
            done.set()
    client.result()
    assert counts == list(range(1, len(counts) + 1))
    assert cluster.owner(box.id) is not first


def test_a_paused_sandbox_stays_paused_and_wakes_elsewhere(cluster):
    keeper = Keeper(cluster, timeout=1000)
    first = cluster.owner(keeper.id)
    keeper.pause()
    by_sigterm(cluster, first)
    assert keeper.info()["state"] == "paused"
    keeper.assert_wakes()
    assert cluster.owner(keeper.id) is not first


def test_sandboxes_move_with_the_volume_that_they_share(cluster, drain):
    volume = cluster.api("POST", "/volumes", {"name": "shared"}).json
    mounts = [{"name": "shared", "path": "/mnt/shared"}]
    writer, reader = (Keeper(cluster, timeout=1000, volumeMounts=mounts) for _ in range(2))
    writer.output("echo before >/mnt/shared/log")
    first = cluster.owner(writer.id)
    assert cluster.owner(reader.id) is first

    drain(first)
    writer.assert_whole()
    reader.assert_whole()
    assert first is not cluster.owner(writer.id) is cluster.owner(reader.id)
    writer.output("echo after >>/mnt/shared/log")
    assert reader.output("cat /mnt/shared/log") == "before\nafter"
    token = {"Authorization": f"Bearer {volume['token']}"}
    reply = cluster.request("GET", f"/volumecontent/{volume['volumeID']}/file?path=/log", headers=token)
    assert (reply.status, reply.body) == (200, b"before\nafter\n")
