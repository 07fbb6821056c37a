"""How soon a new sandbox is there and runs a command: from a pool and without one, alone and in a burst."""

import asyncio
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from e2b import AsyncSandbox, Sandbox

from bench.basics import make_runc
from bench.report import BASELINE, Report, expect
from tests.blackbox.wire import Box
from tests.harness import Client, Reply, Server, wait_for
from tests.native.warm import full, pin, pools

WARM = "create from a pool"
COLD = "create with no warm sandbox"
FIRST_OUTPUT = "create to first output, Python SDK"
BURST, BURST_ROUNDS = 100, 5
SUSTAINED, SUSTAINED_AT_ONCE = 600, 8
SETTINGS = "host: {memory_overcommit: 1024}"


def timed_create(server: Client, report: Report, name: str, **fields: object) -> None:
    """On a connection that is open already, as an SDK's is. The sandbox is checked and killed afterwards."""
    body, headers = json.dumps({"templateID": "base", **fields}), {"X-API-Key": server.key}
    with closing(server.connection()) as connection:
        if not connection.sock:
            connection.connect()
        with report.time(name):
            connection.request("POST", "/v2/sandboxes", body, headers | {"Content-Type": "application/json"})
            response = connection.getresponse()
            reply = Reply(response.status, response.headers, response.read())
    with Box.existing(server, expect(reply, 201).json) as box:
        if box.download("/etc/hostname").body.decode().strip() != box.id:
            raise RuntimeError("the sandbox is not itself")


def settle(server: Server) -> None:
    """Until the pools are full and the kernel has cleared away what was killed, so that neither side pays for that."""
    for pool in pools(server):
        full(server, pool)
    wait_for(lambda: len(server.loop_devices()) <= len(server.slots()) + 1, "the disks to be let go")
    time.sleep(0.05)


def check_output(sandbox: Sandbox | AsyncSandbox, output: str) -> None:
    if output != f"{sandbox.sandbox_id}\n":
        raise RuntimeError(f"{sandbox.sandbox_id} printed {output!r}")


def measure_alone(warm: Server, cold: Server, report: Report, rounds: int) -> None:
    runc = make_runc(warm.directory)
    for counted in report.rounds(rounds):
        with counted.time(BASELINE):
            runc()
        settle(warm)
        timed_create(warm, counted, WARM)
        settle(warm)
        timed_create(cold, counted, COLD)
        settle(cold)
        with counted.time(FIRST_OUTPUT):
            sandbox = Sandbox.create()
            output = sandbox.commands.run("echo $E2B_SANDBOX_ID").stdout
        check_output(sandbox, output)
        sandbox.kill()
        settle(warm)
    report.require_ratio(WARM, BASELINE, 0.1)
    report.require(f"{WARM}, p99 / {BASELINE}", report.percentile(WARM, 99) / report.median(BASELINE), 0.5)
    report.require_ratio(COLD, BASELINE, 0.3)
    report.require_ratio(FIRST_OUTPUT, BASELINE, 0.5)


async def measure_bursts(server: Server, report: Report) -> None:
    at_once, in_a_row = f"{BURST} at once, Python SDK", f"{BURST} in a row, Python SDK"

    async def start(counted: Report, name: str) -> AsyncSandbox:
        with counted.time(f"one of {name}"):
            sandbox = await AsyncSandbox.create()
            output = (await sandbox.commands.run("echo $E2B_SANDBOX_ID")).stdout
        check_output(sandbox, output)
        return sandbox

    for counted in report.rounds(BURST_ROUNDS, warm_up=1):
        for name in at_once, in_a_row:
            used = time.process_time()
            with counted.time(name):
                starts = [start(counted, name) for _ in range(BURST)]
                sandboxes = await asyncio.gather(*starts) if name == at_once else [await one for one in starts]
            counted.samples[f"the client's CPU time, {name}"].append((time.process_time() - used) * 1000)
            await asyncio.gather(*(sandbox.kill() for sandbox in sandboxes))
            settle(server)
    report.require_ratio(at_once, in_a_row, 0.4)


def measure_sustained(server: Server, report: Report) -> None:
    """The sandboxes are killed as they come, so this is a rate that could go on."""

    def churn(count: int) -> float:
        start = time.perf_counter()
        with ThreadPoolExecutor(SUSTAINED_AT_ONCE) as threads:
            if set(threads.map(lambda _: Box(server).kill(), range(count))) != {204}:
                raise RuntimeError("a kill failed")
        return count / (time.perf_counter() - start)

    wait_for(lambda: churn(BURST) and pools(server)[0]["ready_slots"] <= 1, "the pool to run out", 60)
    (before,) = pools(server)
    report.note("creates and kills a second, with the pool exhausted", churn(SUSTAINED))
    report.note("the pool's hit rate meanwhile", hit_rate(pools(server)[0], before))


def hit_rate(now: dict[str, int], before: dict[str, int]) -> float:
    hits, misses = (now[key] - before.get(key, 0) for key in ("hits", "misses"))
    return hits / (hits + misses)


def measure(report: Report, rounds: int) -> None:
    with Server(SETTINGS, warm=True) as warm, Server(SETTINGS, warm=True) as cold:
        os.environ.update(warm.env)
        pin(cold, 0, vcpu=min(os.cpu_count() or 1, 2), memory_mib=1024)  # Which leaves it its spare disks.
        measure_alone(warm, cold, report, rounds)
        if [(pool["hits"], pool["managed_by"]) for pool in pools(cold)] != [(0, "manual")]:
            raise RuntimeError("the cold creates had a pool")
        (alone,) = pools(warm)
        report.note("the pool's hit rate, one at a time", hit_rate(alone, {}))
        asyncio.run(measure_bursts(warm, report))
        report.note("the pool's hit rate in the bursts, with the first that sized it", hit_rate(pools(warm)[0], alone))
        measure_sustained(warm, report)
