"""Traffic through the gateway beside the same over a bare veth. All in the lab."""

import multiprocessing
import os
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

from e2b import Sandbox

from bench.report import MIB, Report, expect
from tests.harness import Server, wait_for
from tests.lab import Lab, plan

SINK, SOURCE = 5001, 5002
SOCAT = f"socat -b {MIB // 4}"
SETTINGS = "network: {flows_per_second: 100000}"
POLICY = {
    "allowOut": ["example.com", "*.example.net:443", plan.ORG, "198.51.100.128/25:5432"],
    "denyOut": ["0.0.0.0/0"],
}

# Prints the milliseconds from each connect() to the first byte of the answer.
CONNECTIONS = """python3 - <<'END'
import socket, time
address = socket.gethostbyname("{host}"), {port}
for _ in range({count}):
    with socket.socket() as sock:
        start = time.perf_counter()
        sock.connect(address)
        sock.send(b"GET / HTTP/1.1\\r\\nHost: example.com\\r\\n\\r\\n")
        assert sock.recv(4096)
        print((time.perf_counter() - start) * 1000)
END"""

Shell = Callable[[str], str]


@contextmanager
def serving(lab: Lab, port: int, addresses: str) -> Iterator[None]:
    with lab.internet.entered():
        process = subprocess.Popen(f"{SOCAT} {addresses}".split())
    try:
        wait_for(lambda: lab.internet.run(["ss", "-Hltn", f"sport = {port}"]), "socat to listen")
        yield
    finally:
        process.kill()
        process.wait()


def compare(report: Report, shells: dict[str, Shell], name: str, script: str, rounds: int) -> tuple[float, float]:
    """Takes turns, and returns the medians of what the script prints."""
    for _ in range(rounds):
        for place, shell in shells.items():
            report.samples[f"{name}, {place}"] += map(float, shell(script).split())
    bare, gateway = (report.median(f"{name}, {place}") for place in shells)
    return bare, gateway


def measure_traffic(lab: Lab, server: Server, report: Report, mib: int) -> None:
    created = expect(server.api("POST", "/v2/sandboxes", {"templateID": "base", "network": POLICY}), 201)
    sandbox = Sandbox.connect(created.json["sandboxID"], timeout=3600)
    shells: dict[str, Shell] = {
        "bare veth": lambda script: lab.host.run(["bash", "-c", script]),
        "gateway": lambda script: sandbox.commands.run(script).stdout,
    }
    zeroes = f"OPEN:/dev/zero,readbytes={mib * MIB}"
    with (
        serving(lab, SINK, f"-u TCP-LISTEN:{SINK},fork OPEN:/dev/null"),
        serving(lab, SOURCE, f"-U TCP-LISTEN:{SOURCE},fork {zeroes}"),
    ):
        for name, addresses in [
            (f"{mib} MiB out", f"{zeroes} TCP:{plan.ORG}:{SINK}"),
            (f"{mib} MiB in", f"TCP:{plan.ORG}:{SOURCE} OPEN:/dev/null"),
        ]:
            script = f"set -e; start=$(date +%s%3N); {SOCAT} -u {addresses}; echo $(($(date +%s%3N) - start))"
            bare, gateway = compare(report, shells, name, script, 5)
            report.require(f"time for {name}, gateway / bare veth", gateway / bare, 2)

    for name, host, port in [("TCP by address", plan.ORG, plan.ECHO), ("HTTP by name", "example.com", plan.HTTP)]:
        bare, gateway = compare(report, shells, name, CONNECTIONS.format(host=host, port=port, count=200), 5)
        report.require(f"ms that the gateway adds to a connection, {name}", gateway - bare, 1)
    sandbox.kill()


def measure_in_lab(quick: bool) -> Report:
    report = Report()
    with Lab() as lab, lab.server(SETTINGS) as server:
        os.environ.update(server.env)
        measure_traffic(lab, server, report, 256 if quick else 4096)
    return report


def measure(report: Report, quick: bool) -> None:
    # The lab needs a process in which the SDK has not run.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        found = pool.submit(measure_in_lab, quick).result()
    report.samples.update(found.samples)
    report.targets += found.targets
