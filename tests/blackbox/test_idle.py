"""What has nothing to do does nothing, and loses nothing by it."""

import subprocess
import time
from pathlib import Path

import pytest

from tests.blackbox.state import need_criu, query
from tests.blackbox.wire import Box, guest_pids
from tests.harness import Server, wait_for
from tests.native.warm import SIZE, pin

SAMPLE_INTERVAL = 5


def wake_ups(pid: int) -> int:
    """Of its main thread, which has every timer."""
    status = Path(f"/proc/{pid}/task/{pid}/status").read_text()
    return int(status.partition("\nvoluntary_ctxt_switches:")[2].split()[0])


def await_sleep(pid: int, seconds: float) -> None:
    """Until it has not woken for that long."""

    def slept() -> bool:
        before = wake_ups(pid)
        time.sleep(seconds)
        return wake_ups(pid) == before

    wait_for(slept, f"process {pid} to sleep", 40)


@pytest.mark.container_only("a warm VM holds memory, which is watched")
def test_a_server_with_only_warm_guests_does_not_poll():
    with Server(warm=True) as server:
        pin(server, 1)
        Box(server, **SIZE).kill()
        await_sleep(server.process.pid, 6)


@pytest.mark.container_only("it watches envd from the host")
def test_a_sandbox_in_which_nothing_runs_sleeps_and_still_has_metrics():
    with Server("snapshots: {full_interval_seconds: 2}") as server:
        need_criu(server)
        box = Box(server)
        (envd,) = guest_pids(server)

        def checkpoints() -> int:
            return query(server, "SELECT COUNT(*) FROM operations WHERE kind = 'checkpoint'")[0]

        def samples() -> list[dict]:
            return server.api("GET", f"{box.path}/metrics").json

        wait_for(checkpoints, "a checkpoint")
        await_sleep(envd, SAMPLE_INTERVAL + 1)
        first, second = wait_for(lambda: len(found := samples()) > 1 and found[:2], "two samples")
        assert second["timestampUnix"] - first["timestampUnix"] == SAMPLE_INTERVAL
        assert (second["cpuUsedPct"], second["memUsed"]) == (0, first["memUsed"])

        before = checkpoints()
        box.start("while sleep 0.05; do :; done")
        wait_for(lambda: samples()[-1]["cpuUsedPct"] > 0 and checkpoints() > before, "the work to show")


def test_a_sandbox_at_rest_gets_the_snapshot_that_failed():
    with Server("snapshots: {disk_interval_seconds: 1}") as server:
        snapshots = server.data_dir / "pool/snapshots"
        snapshots.rmdir()
        snapshots.touch()
        box = Box(server)
        box.upload("/work", b"days of it")
        wait_for(lambda: server.api("GET", f"{box.path}/metrics").json, "it to come to rest")
        failures = len(box.log("error"))
        wait_for(lambda: len(box.log("error")) >= failures + 2, "two more tries")
        snapshots.unlink()
        subprocess.run(["sh", "-c", 'mkdir "$0" && chattr +C "$0"', snapshots], check=True)
        wait_for(lambda: query(server, "SELECT id FROM snapshots"), "a snapshot")
