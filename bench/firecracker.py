"""Measures the Firecracker runtime beside Firecracker alone, and fails if a target is missed."""

import argparse
import os
import sys
from pathlib import Path

from e2b import Sandbox

from bench.bare_firecracker import bare_vm
from bench.report import MIB, Report, expect
from tests.blackbox.wire import Box
from tests.harness import EMULATED, Server, read_or_empty, wait_for
from tests.native.warm import now, pin, put

LOADED = "bare restore, until it is loaded"
RESTORED = "bare restore, until it answers"
WARM, COLD = "create from a pool", "create without one"
HELD_MIB = 256
# It reads every page for each request, so that a fork which had a copy of its own would show it.
HOLDER = f"""
import os, socket
held = os.urandom(1 << 20) * {HELD_MIB}
listener = socket.create_server(("127.0.0.1", 7000))
while True:
    with listener.accept()[0] as client:
        client.sendall(b"%d" % sum(held[::4096]))
"""


def measure_create(server: Server, report: Report, rounds: int) -> None:
    """They take turns, so that a busy spell slows all. Between its turns the pool is set to hold nothing."""
    size = {"vcpu": 1 if EMULATED else 2, "memory_mib": 1024}

    def create(name: str, counted: Report) -> None:
        with counted.time(name):
            created = expect(server.api("POST", "/v2/sandboxes", {"templateID": "base"}), 201).json
        expect(put(server, **size), 200)
        with Box.existing(server, created) as box:
            if box.output("hostname") != box.id:
                raise RuntimeError("the sandbox is not itself")
        wait_for(lambda: not server.slots(), "the slots to be cleared")

    for counted in report.rounds(rounds, warm_up=1):
        pool = pin(server, 1, **size)
        create(WARM, counted)
        if now(server, pool)["hits"] != pool["hits"] + 1:
            raise RuntimeError("the pool was missed")
        create(COLD, counted)
        [base] = server.data_dir.glob("pool/runtime/stock/*/bases/*")
        with bare_vm(base, server.data_dir / "pool/bare") as vm, counted.time(RESTORED):
            with counted.time(LOADED):
                vm.restore()
            vm.await_guest()
    report.require_ratio(WARM, RESTORED, 0.25)
    report.require_ratio(COLD, RESTORED, 1.15)


def memory_of_vms(server: Server) -> int:
    """A page that several map counts once."""
    files = (file for parent in server.cgroups() for file in parent.glob("*/cgroup.procs"))
    pids = {pid for file in files for pid in file.read_text().split()}
    lines = (line for pid in pids for line in read_or_empty(Path(f"/proc/{pid}/smaps_rollup")).splitlines())
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("Pss:"))


def measure_forks(server: Server, report: Report) -> None:
    def ask(sandbox: Sandbox) -> str:
        return sandbox.commands.run("cat </dev/tcp/127.0.0.1/7000 || true", timeout=0).stdout

    os.environ.update(server.env)
    parent = Sandbox.create(timeout=3600, request_timeout=0)
    parent.commands.run(f"exec python -c '{HOLDER}'", background=True, timeout=0).disconnect()
    answer = wait_for(lambda: ask(parent), "the memory to fill", 120)
    before = memory_of_vms(server)
    with report.time("ten forks"):
        forks = parent.fork(count=10, timeout=3600, request_timeout=0)
    for fork in forks:
        if not isinstance(fork, Sandbox) or ask(fork) != answer:
            raise RuntimeError(f"a fork lacks the memory: {fork}")
    cost = memory_of_vms(server) - before
    report.require(f"memory of ten forks / the {HELD_MIB} MiB that each has read", cost / (HELD_MIB * MIB), 2)


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/run firecracker", description=__doc__)
    parser.add_argument("--rounds", type=int, default=15 if EMULATED else 100, help="creates (default: %(default)s)")
    rounds = max(parser.parse_args().rounds, 1)
    report = Report(RESTORED, "bare", " (emulated)" if EMULATED else "")
    with Server(runtime="firecracker", warm=True) as server:
        measure_create(server, report, rounds)
        measure_forks(server, report)
    print(f"{os.cpu_count()} CPUs, Linux {os.uname().release}{', EMULATED by QEMU' if EMULATED else ''}\n")
    return 0 if report.show() else 1


if __name__ == "__main__":
    sys.exit(main())
