"""What an idle server and idle sandboxes cost, and what a crowd of those does to a create."""

import time
from pathlib import Path

from bench.basics import make_runc
from bench.creates import SETTINGS, settle, timed_create
from bench.network import POLICY
from bench.report import MIB, Report
from tests.blackbox.state import query
from tests.blackbox.wire import Box
from tests.harness import Server, read_or_empty, resident_bytes

FEW = 10
REST, WATCH = 35, 20  # Seconds for the last timers of past work to run out, and to watch after that.


def cgroup_number(group: Path, *knobs: tuple[str, str]) -> int:
    """From whichever of those files is there, after that word."""
    texts = ((read_or_empty(group / name), word) for name, word in knobs)
    return sum(int(text.split(word)[-1].split()[0] if word else text) for text, word in texts if text and word in text)


def slot_memory(server: Server, sandbox: str) -> int:
    (slot,) = query(server, "SELECT slot FROM sandboxes WHERE id = ?", sandbox)
    knobs = ("memory.usage_in_bytes", ""), ("memory.current", "")
    return sum(cgroup_number(parent / slot, *knobs) for parent in server.cgroups())


def guests_cpu_ms(server: Server) -> float:
    v1 = sum(cgroup_number(parent, ("cpuacct.usage", "")) for parent in server.cgroups())
    return v1 / 1e6 or sum(cgroup_number(parent, ("cpu.stat", "usage_usec")) for parent in server.cgroups()) / 1e3


def server_cpu_ms(server: Server) -> float:
    return time.clock_gettime(~server.process.pid << 3 | 2) * 1000  # As clock_getcpuclockid() gives it.


def switches(server: Server) -> dict[str, int]:
    """How often each thread has gone to sleep."""
    files = Path(f"/proc/{server.process.pid}/task").glob("*/status")
    lines = ((file.parent.name, line) for file in files for line in read_or_empty(file).splitlines())
    return {thread: int(line.split()[1]) for thread, line in lines if line.startswith("voluntary_ctxt_switches")}


def free_memory() -> list[int]:
    """Of the whole host: without the caches that could be dropped, and with them."""
    figures = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    return [int(figures[name]) * 1024 for name in ("MemFree:", "MemAvailable:")]


def measure_idle_server(report: Report) -> None:
    with Server(warm=True) as server:
        for _ in range(FEW):
            timed_create(server, Report(), "")
        settle(server)
        time.sleep(REST)
        before = switches(server)
        time.sleep(WATCH)
        after = switches(server)
        woken = sum(count - before.get(thread, 0) for thread, count in after.items()) + len(
            before.keys() - after.keys()
        )
        report.require(f"wake-ups of an idle server with a pool, in {WATCH} s", woken, 0)
        report.require("MiB resident in an idle server", resident_bytes(server.process.pid) / MIB, 20)
        report.note("MiB of that which are its own, and no file's", resident_bytes(server.process.pid, "RssAnon") / MIB)


def measure_creates(server: Server, report: Report, rounds: int, running: int) -> str:
    name, baseline = f"create with {running} running", f"runc with {running} running"
    runc = make_runc(server.directory / str(running))
    for counted in report.rounds(rounds):
        with counted.time(baseline):
            runc()
        time.sleep(0.05)
        timed_create(server, counted, name, network=POLICY)
        time.sleep(0.05)
    report.require_ratio(name, baseline, 0.5)
    return name


def measure_crowd(report: Report, rounds: int, crowd: int) -> None:
    """With no pool, which would hide the cost."""

    def add(count: int) -> None:
        for _ in range(count):
            Box(server, timeout=3600, network=POLICY).output("true")

    with Server(SETTINGS) as server:
        add(FEW)
        few = measure_creates(server, report, rounds, FEW)
        free = free_memory()
        add(crowd - FEW)
        time.sleep(REST)
        taken, for_good = ((was - now) / MIB / (crowd - FEW) for was, now in zip(free, free_memory(), strict=True))
        report.require(f"MiB for each of {crowd} idle sandboxes", max(taken, for_good), 3)
        report.note("MiB of that which the kernel could not take back", for_good)
        guests, own = guests_cpu_ms(server), server_cpu_ms(server)
        if guests == 0:
            raise RuntimeError("the guests' CPU time cannot be read")
        time.sleep(WATCH)
        report.require(f"ms of CPU time that they use in {WATCH} s", guests_cpu_ms(server) - guests, 0)
        report.note("ms of CPU time that the server uses meanwhile", server_cpu_ms(server) - own)
        report.require_ratio(measure_creates(server, report, rounds, crowd), few, 1.5)


def measure(report: Report, rounds: int, quick: bool) -> None:
    measure_idle_server(report)
    measure_crowd(report, rounds, 2 * FEW if quick else 1000)
