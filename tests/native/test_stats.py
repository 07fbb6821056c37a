"""The figures of a guest, also as it changes size. tests/network/test_native.py has those of its traffic."""

import os

import pytest

from tests.harness import wait_for
from tests.native.client import refusal
from tests.native.commands import run
from tests.native.network_support import with_sdk

MIB = 1 << 20
FILL = """
    head -c 300M /dev/zero >/dev/shm/ballast
    exec python3 -uc 'import time; x = b"x" * (250 << 20); print(); time.sleep(600)'
"""


@pytest.mark.container_only
def test_figures_follow_what_the_guest_does(client):
    with client.create(resources={"vcpu": 1, "memory_mib": 512}) as box:
        before = box.get("/stats")
        expected = {"sandbox_id": box.id, "cpu_max": "100000 100000", "memory_max": 512 * MIB, "pids_max": 4096}
        assert before.items() >= (expected | {"net_gateway_reachable": True, "bytes_forwarded": 0}).items()
        with_sdk(box).commands.run("head -c 64M /dev/zero >/dev/shm/x; for i in 1 2 3; do sleep 60 >&- 2>&- & done")
        after = box.get("/stats")
        assert after["memory_current"] > before["memory_current"] + 60 * MIB
        assert after["pids_current"] >= before["pids_current"] + 3
        assert after["cpu_usage_usec"] > before["cpu_usage_usec"]


def test_only_a_guest_has_figures(box):
    box.do("pause")
    assert box.get("/stats")["memory_current"] > 0 and box.state == "paused"
    with box.client.events(f"{box.path}/metrics-stream") as events:
        assert [(event.type, event.data["sandbox_id"]) for event in (next(events), next(events))] == [
            ("metrics", box.id)
        ] * 2
        box.do("stop")
        *_, last = events
    assert (last.type, last.data["code"], last.data["retryable"]) == ("error", "conflict", False)
    for route in ("/stats", "/metrics-stream"):
        status, _, details = refusal(box.call("GET", route))
        assert (status, details["reason"], details["state"]) == (409, "sandbox_not_running", "stopped")


def test_watching_is_not_use(client):
    with (
        client.create(idle_timeout="2s", idle_action="delete") as box,
        client.events(f"{box.path}/metrics-stream") as events,
    ):
        wait_for(lambda: box.call("GET", "/stats").status == 404, "the sandbox to be deleted")
        assert [event.type for event in events][-1] == "error"


@pytest.mark.container_only
def test_a_resize_shows_inside_and_out(client):
    def size():
        stats = box.get("/stats")
        return stats["cpu_max"], stats["memory_max"] // MIB, sandbox.commands.run("nproc").stdout.strip()

    with client.create(resources={"vcpu": 1, "memory_mib": 512}) as box:
        sandbox = with_sdk(box)
        box.patch(resources={"vcpu": 2, "memory_mib": 1024})
        assert size() == ("200000 100000", 1024, "2")
        sandbox.commands.run("head -c 600M /dev/zero >/tmp/cached")
        box.do("pause")
        box.patch(resources={"vcpu": 1, "memory_mib": 512})
        box.do("resume")
        assert size() == ("100000 100000", 512, "1")


@pytest.mark.container_only
def test_memory_that_is_in_use_is_not_taken_away(client):
    with client.create(resources={"vcpu": 2, "memory_mib": 1024}) as box:
        sandbox = with_sdk(box)
        holder = sandbox.commands.run(FILL, background=True, timeout=0)
        next(iter(holder))
        operation = client.outcome(box.call("PATCH", "", {"resources": {"vcpu": 1, "memory_mib": 512}}))
        assert operation["state"] == "failed" and "too much memory" in operation["terminal_error"]["message"]
        stats = box.get("/stats")
        assert (stats["cpu_max"], stats["memory_max"]) == ("200000 100000", 1024 * MIB)
        assert holder.pid in [process.pid for process in sandbox.commands.list()]


@pytest.mark.firecracker_only
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="a VM cannot have two CPUs on a host with one")
def test_a_vm_gets_a_quota_within_its_cpus(client):
    with client.create(resources={"vcpu": 2}) as box:
        before = box.get("/stats")
        box.patch(resources={"vcpu": 1})
        after = box.get("/stats")
        assert (before["cpu_max"], after["cpu_max"]) == ("200000 100000", "100000 100000")
        assert after["memory_max"] == before["memory_max"]


@pytest.mark.firecracker_only
def test_a_vms_memory_grows_at_its_next_cold_start(client):
    def total(box) -> int:
        return int(run(box, "grep", "MemTotal", "/proc/meminfo")[1].split()[1]) // 1024

    with client.create(resources={"memory_mib": 512}) as box:
        box.patch(resources={"memory_mib": 768})
        assert total(box) <= box.get()["effective_resources"]["memory_mib"] == 512
        box.do("stop")
        box.do("start")
        assert 512 < total(box) <= box.get()["effective_resources"]["memory_mib"] == 768
