"""What a cluster adds to one host, and what a sandbox's life costs each of its parts.

Requests go straight to the API node, which relays them, so no load balancer is in the figures.
"""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from pathlib import Path

from bench.creates import SETTINGS, settle, timed_create
from bench.envd_client import Envd
from bench.report import Report, expect
from tests.blackbox.wire import Box
from tests.cluster.node import Node
from tests.cluster.rig import Cluster, missing
from tests.harness import Server, read_or_empty

CONFIG = {"host": {"memory_overcommit": 1024}, "cluster": {"lease_seconds": 30}}
LIVES, AT_ONCE, CROWD = 600, 4, 300
IDLE_SECONDS = 10
TICK_MS = 1000 / os.sysconf("SC_CLK_TCK")


def measure_creates(report: Report, cluster: Cluster, rounds: int, warm: bool) -> None:
    kind = "from a pool" if warm else "with no warm sandbox"
    alone, together = f"create {kind}, one host", f"create {kind}, cluster"
    with Server(SETTINGS, warm=warm) as host:
        for counted in report.rounds(rounds, warm_up=20):
            for name, client in (alone, host), (together, cluster.api_nodes[0]):
                timed_create(client, counted, name)
                settle(host)
    report.require_ratio(together, alone, 3)


def envd_by_way_of(node: Node, box: Box) -> Envd:
    connection = node.connection().sock
    connection.settimeout(None)
    return Envd(connection, {"E2b-Sandbox-Id": box.id, "X-Access-Token": box.token})


def measure_commands(report: Report, cluster: Cluster, rounds: int) -> None:
    direct, relayed = "command, at the sandbox's node", "command, relayed"
    with (
        Box(cluster) as box,
        closing(envd_by_way_of(cluster.owner(box.id), box)) as near,
        closing(envd_by_way_of(cluster.api_nodes[0], box)) as far,
    ):
        for counted in report.rounds(rounds * 5):
            for name, envd in (direct, near), (relayed, far):
                if envd.run(["/bin/echo", "hi"], lambda: counted.time(name)) != b"hi\n":  # noqa: B023
                    raise RuntimeError("the command printed something else")
    report.require("added to a relayed command, ms", report.median(relayed) - report.median(direct), 2)


def measure_pauses(report: Report, cluster: Cluster, rounds: int) -> None:
    alone, together = "pause after 1 MiB of writes, one host", "pause after 1 MiB of writes, cluster"
    with Server(SETTINGS) as host, Box(host) as one, Box(cluster.api_nodes[0]) as other:
        for counted in report.rounds(max(rounds // 5, 1)):
            for name, box in (alone, one), (together, other):
                box.output("head -c 1M /dev/urandom >/tmp/work")
                with counted.time(name):
                    expect(box.server.api("POST", f"/sandboxes/{box.id}/pause"), 204)
                expect(box.server.api("POST", f"/v2/sandboxes/{box.id}/connect", {}), 201)
    report.note(f"{together} / one host", report.median(together) / report.median(alone))


def cpu_ms(pid: int) -> float:
    fields = read_or_empty(Path(f"/proc/{pid}/stat")).rpartition(")")[2].split()
    return sum(map(int, fields[11:13])) * TICK_MS


def host_cpu_ms() -> float:
    user, nice, system, _, _, hard, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + hard + soft) * TICK_MS


def read_meters(cluster: Cluster) -> dict[str, float]:
    [[statements, log, size]] = cluster.postgres.sql(
        "SELECT SUM(calls), pg_current_wal_lsn() - '0/0', pg_database_size(current_database()) FROM pg_stat_statements"
    )
    backends = cluster.postgres.sql("SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()")
    return {
        "statements": float(statements),
        "PostgreSQL's CPU, ms": sum(cpu_ms(int(pid)) for [pid] in backends),
        "PostgreSQL's log, KiB": float(log) / 1024,
        "the database's growth, KiB": float(size) / 1024,
        "the API node's CPU, ms": cpu_ms(cluster.api_nodes[0].process.pid),
        "CPU of all parts and the client, ms": host_cpu_ms(),
    }


def metered(cluster: Cluster, work: Callable[[], object]) -> tuple[dict[str, float], float]:
    """What the work has cost, and how many seconds it took. The audit log is written within one more."""
    before, began = read_meters(cluster), time.monotonic()
    work()
    time.sleep(1)
    return {name: value - before[name] for name, value in read_meters(cluster).items()}, time.monotonic() - began


def cost_of_each(cluster: Cluster, job: Callable[[], object], count: int) -> dict[str, float]:
    """Beyond what the cluster costs when it is idle."""

    def work() -> None:
        with ThreadPoolExecutor(AT_ONCE) as threads:
            list(threads.map(lambda _: job(), range(count)))

    idle, idle_seconds = metered(cluster, lambda: time.sleep(IDLE_SECONDS))
    busy, seconds = metered(cluster, work)
    return {name: (busy[name] - idle[name] * seconds / idle_seconds) / count for name in busy}


def statements_per_create(cluster: Cluster, count: int) -> float:
    return cost_of_each(cluster, lambda: Box(cluster.api_nodes[0], timeout=3600), count)["statements"]


def measure_life(report: Report, cluster: Cluster) -> None:
    def live() -> None:
        with Box(cluster.api_nodes[0]) as box, closing(envd_by_way_of(cluster.api_nodes[0], box)) as envd:
            envd.run(["/bin/true"], nullcontext)

    idle, seconds = metered(cluster, lambda: time.sleep(IDLE_SECONDS))
    report.note("idle: statements of each node in a second", idle["statements"] / seconds / len(cluster.servers))
    for name, cost in cost_of_each(cluster, live, LIVES).items():
        report.note(f"a create, a command and a kill: {name}", cost)


def measure_list(report: Report, cluster: Cluster, rounds: int) -> None:
    count = len(cluster.api("GET", "/sandboxes").json)
    for counted in report.rounds(max(rounds // 5, 1)):
        with counted.time(f"a page of a list of {count}"):
            expect(cluster.api_nodes[0].api("GET", "/v2/sandboxes?limit=10"), 200)


def measure_quota(report: Report, cluster: Cluster) -> None:
    """A tenant's creates take turns while the database counts what it has."""
    expect(cluster.admin(None, "PUT", "/tenants/default/quotas", {"sandboxes": 10 * CROWD}), 200)
    count = len(cluster.api("GET", "/sandboxes").json)
    for _ in range(CROWD // 10):
        Box(cluster.api_nodes[0]).kill()
    [[took]] = cluster.postgres.sql(
        "SELECT mean_exec_time FROM pg_stat_statements WHERE query ~ 'AS held WHERE tenant'"
    )
    report.note(f"counting a tenant's {count} sandboxes for a quota, ms", float(took))


def measure(report: Report, rounds: int) -> None:
    if why := missing():
        report.skip("a cluster", why)
        return
    with Cluster(CONFIG | {"warm": {"max": 8}}) as cluster:
        measure_creates(report, cluster, rounds, warm=True)
        measure_commands(report, cluster, rounds)
        measure_pauses(report, cluster, rounds)
        measure_life(report, cluster)

    with Cluster(CONFIG | {"warm": {"max": 0}}) as cluster:
        measure_creates(report, cluster, rounds, warm=False)
        for node in cluster.nodes[1:]:
            node.stop()
        few = statements_per_create(cluster, CROWD // 10)
        cluster.mend()
        statements_per_create(cluster, CROWD)
        many = statements_per_create(cluster, CROWD // 10)
        report.note("statements per create, one node and no sandboxes", few)
        report.require(f"statements per create, three nodes and {CROWD} sandboxes / that", many / few, 1.1)
        measure_list(report, cluster, rounds)
        measure_quota(report, cluster)
