"""A new sandbox's first run_code, alone and as a training run has it, beside cold starts: python -m bench.interpreter

It is no part of the other benchmarks, since it first makes the interpreter's image.
"""

import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from e2b_code_interpreter import Sandbox

from bench.density import slot_memory
from bench.report import MIB, Report
from tests.harness import ALCOVE, Server
from tests.native.warm import full, pools

WARM = "create and run_code"
BOOTED = "the same without memory"
KERNEL = "new kernel and run_code"
ROUNDS = 21
EPISODES, AT_ONCE, PARTS = 256, 20, 2


def create(server: Server) -> Sandbox:
    options: dict[str, Any] = server.sdk_options
    return Sandbox.create(allow_internet_access=False, **options)


def add(sandbox: Sandbox, **options: Any) -> None:
    if (execution := sandbox.run_code("1 + 1", **options)).text != "2":
        raise RuntimeError(f"1 + 1 gave {execution}")


def measure_alone(usual: Server, forgetful: Server, report: Report) -> None:
    for counted in report.rounds(ROUNDS, warm_up=2):
        for server in usual, forgetful:
            for pool in pools(server):
                full(server, pool)
        with counted.time(WARM):
            add(sandbox := create(usual))
        with counted.time(KERNEL):
            add(sandbox, context=sandbox.create_code_context())
        sandbox.kill()
        with counted.time(BOOTED):
            add(sandbox := create(forgetful))
        sandbox.kill()
    for cold in BOOTED, KERNEL:
        report.require_ratio(WARM, cold, 0.25)


def measure_training(usual: Server, forgetful: Server, report: Report) -> None:
    """Each side does its episodes in parts, so that they can take turns."""
    sides = {f"{EPISODES} episodes, {AT_ONCE} at once": usual, "the same, with cold kernels": forgetful}
    totals = Report()

    def episode(name: str) -> None:
        with report.time(f"an episode of: {name}"):
            add(sandbox := create(sides[name]))
            sandbox.kill()

    for _ in range(PARTS):
        for name in sides:
            with ThreadPoolExecutor(AT_ONCE) as threads, totals.time(name):
                list(threads.map(episode, [name] * (EPISODES // PARTS)))
    warm, cold = (sum(totals.samples[name]) / 1000 for name in sides)
    for name, seconds in zip(sides, (warm, cold), strict=True):
        report.note(f"seconds for {name}", seconds)
    report.require(" / ".join(sides), warm / cold, 0.3)


def measure_memory(server: Server, report: Report) -> None:
    sandboxes = [create(server) for _ in range(AT_ONCE)]
    for sandbox in sandboxes:
        add(sandbox)
    sizes = [slot_memory(server, sandbox.sandbox_id) for sandbox in sandboxes]
    report.note("MiB that a sandbox's cgroup has after run_code, median", statistics.median(sizes) / MIB)


def measure(report: Report) -> None:
    with Server(warm=True) as usual, Server("snapshots: {criu: none}", warm=True) as forgetful:
        for server in usual, forgetful:
            command = [str(ALCOVE), "template", "build", Sandbox.default_template, "--data-dir", str(server.data_dir)]
            subprocess.run(command, check=True)
        measure_alone(usual, forgetful, report)
        before = pools(usual)[0]
        measure_training(usual, forgetful, report)
        hits = pools(usual)[0]["hits"] - before["hits"]
        report.note("share of those episodes that got a warm guest", hits / EPISODES)
        measure_memory(usual, report)


if __name__ == "__main__":
    alone = Report(KERNEL, "kernel")
    measure(alone)
    sys.exit(0 if alone.show() else 1)
