"""Forking, suspending, restoring and snapshotting, and pausing beside a busy neighbour."""

import json
import os
import subprocess
import sys
import time
from datetime import datetime
from typing import Any

from e2b import Sandbox

from bench.report import MIB, Report, expect
from tests.harness import ROOT, Server, wait_for

HOLD_200_MIB = "import os, time; held = os.urandom(200 << 20); open('ready', 'w').close(); time.sleep(3600)"
ROUNDS = 11
FORK_ROUNDS = 5


def nth_log(server: Server, sandbox: Sandbox, message: str, number: int) -> Any:
    path = f"/v2/sandboxes/{sandbox.sandbox_id}/logs"

    def entries() -> list[Any]:
        return [entry for entry in server.api("GET", path).json["logs"] if entry["message"] == message][number:]

    return wait_for(entries, message, 300)[0]


def holder() -> Sandbox:
    sandbox = Sandbox.create()
    sandbox.commands.run(f'python -c "{HOLD_200_MIB}" >/dev/null 2>&1 & until [ -e ready ]; do sleep 0.1; done')
    return sandbox


def bare_criu(server: Server, gap: float, restores: int = 1) -> list[float]:
    arguments = [f"{server.data_dir}/pool/runtime/bare", HOLD_200_MIB, str(gap), str(restores)]
    command = ["unshare", "--mount", sys.executable, f"{ROOT}/bench/bare_criu.py", *arguments]
    return list(json.loads(subprocess.check_output(command)))


def fork_in_rounds(server: Server, report: Report) -> None:
    ours, bare = "fork x10 of 200 MiB", "ten bare CRIU restores"
    parent = holder()
    for counted in report.rounds(FORK_ROUNDS, warm_up=1):
        with counted.time(ours):
            children = parent.fork(count=10)
        for child in children:
            if not isinstance(child, Sandbox) or int(child.commands.run("ps -o rss= -C python").stdout) < 200 << 10:
                raise RuntimeError(f"a fork lacks the memory: {child}")
            child.kill()
        wait_for(lambda: not any(server.data_dir.glob("pool/snapshots/*")), "the snapshot to go")
        counted.samples[bare].append(bare_criu(server, 0, 10)[1])
    parent.kill()
    report.require_ratio(ours, bare, 0.75)


def measure_suspend(server: Server, report: Report) -> None:
    """A suspend follows its pause at once here, so it took the time between their two log entries."""
    for _ in range(ROUNDS):
        sandbox = holder()
        sandbox.pause()
        paused, suspended = (
            datetime.fromisoformat(nth_log(server, sandbox, message, 0)["timestamp"])
            for message in ("Sandbox paused", "Sandbox suspended")
        )
        report.samples["suspend of 200 MiB"].append((suspended - paused).total_seconds() * 1000)
        nth_log(server, sandbox, "Snapshot stored", 0)
        gap = time.time() - suspended.timestamp()
        with report.time("restore of 200 MiB"):
            expect(server.api("POST", f"/v2/sandboxes/{sandbox.sandbox_id}/connect"), 201)
        sandbox.kill()
        wait_for(lambda: not any(server.data_dir.glob("pool/snapshots/*")), "the snapshot to go")

        dump, restore = bare_criu(server, gap)
        report.samples["bare CRIU dump and sync"].append(dump)
        report.samples["bare CRIU restore"].append(restore)
    report.require_ratio("suspend of 200 MiB", "bare CRIU dump and sync", 1.5)
    report.require_ratio("restore of 200 MiB", "bare CRIU restore", 1.5)


def measure_second_upload(server: Server, report: Report) -> None:
    sandbox = Sandbox.create(timeout=3600)
    uploaded = 0
    for number, blocks in enumerate(["count=1024", "count=1 seek=500"]):
        sandbox.commands.run(f"dd if=/dev/urandom of=data bs=1M conv=notrunc {blocks}", timeout=0)
        sandbox.pause()
        uploaded = int(nth_log(server, sandbox, "Snapshot stored", number)["fields"]["uploaded_bytes"])
        sandbox.connect()
    sandbox.kill()
    report.require("share of a 1 GiB disk sent again after a 1 MiB change", uploaded / (1024 * MIB), 0.05)


def measure_beside_writer(server: Server, report: Report) -> None:
    writer = Sandbox.create(timeout=3600)
    writer.commands.run("while :; do dd if=/dev/zero of=big bs=1M count=3000; done", background=True, timeout=0)
    wait_for(lambda: writer.files.exists("big") and writer.files.get_info("big").size > 1500 * MIB, "the writer", 120)
    for _ in range(30):
        sandbox = Sandbox.create()
        sandbox.files.write("note", "small")
        with report.time("pause beside a writer"):
            expect(server.api("POST", f"/sandboxes/{sandbox.sandbox_id}/pause"), 204)
        sandbox.connect()
        with report.time("kill beside a writer"):
            expect(server.api("DELETE", f"/sandboxes/{sandbox.sandbox_id}"), 204)
    writer.kill()


def measure_disk_snapshot(server: Server, report: Report) -> None:
    sandbox = Sandbox.create(timeout=3600)
    fill = "mkdir files; for n in $(seq 80); do yes $n | head -c 64M >files/$n; done; sync -f files"
    sandbox.commands.run(fill, timeout=0)
    with report.time("copy of 5 GiB"):
        sandbox.commands.run("cp -r files copy; sync -f copy", timeout=0)
    sandbox.commands.run("rm -r copy; sync -f files", timeout=0)
    with report.time("disk snapshot of 5 GiB"):
        expect(server.api("POST", f"/sandboxes/{sandbox.sandbox_id}/snapshots", {"memory": False}), 201)
    report.require_ratio("disk snapshot of 5 GiB", "copy of 5 GiB", 0.05)


def measure_forks(report: Report) -> None:
    with Server() as server:
        os.environ.update(server.env)
        fork_in_rounds(server, report)


def measure(report: Report) -> None:
    with Server("snapshots: {suspend_after_seconds: 0}") as server:
        os.environ.update(server.env)
        measure_suspend(server, report)
        measure_second_upload(server, report)
    with Server("sandbox: {disk_mib: 12288}") as server:
        os.environ.update(server.env)
        measure_beside_writer(server, report)
        measure_disk_snapshot(server, report)
