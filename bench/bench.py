"""Measures alcove beside `runc run` of /bin/true. The two take turns, so both see the same machine."""

import argparse
import http.client
import json
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from e2b import Sandbox

from tests.harness import ALCOVE, Server, resident_bytes

MIB = 1 << 20
TRANSFER_MIB = 2048
WARM_UP_ROUNDS = 5


class Stopwatch:
    def __init__(self) -> None:
        self.samples: dict[str, list[float]] = defaultdict(list)

    @contextmanager
    def time(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.samples[name].append((time.perf_counter() - start) * 1000)

    def median(self, name: str) -> float:
        return statistics.median(self.samples[name])


def make_runc(directory: Path) -> Callable[[], object]:
    """runc's default container, whose root is the host's /usr."""
    root = directory / "bundle" / "rootfs"
    root.mkdir(parents=True)
    for name in ("bin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    subprocess.run(["runc", "spec"], cwd=root.parent, check=True)
    path = root.parent / "config.json"
    spec = json.loads(path.read_text())
    spec["process"].update(args=["/bin/true"], terminal=False)
    spec["mounts"].append({"destination": "/usr", "source": "/usr", "options": ["bind", "ro"]})
    path.write_text(json.dumps(spec))
    command = ["runc", "--root", str(directory / "runc"), "run", "-b", str(root.parent), f"bench-{os.getpid()}"]
    return lambda: subprocess.run(command, stdin=subprocess.DEVNULL, check=True)


def expect(status: int, wanted: int) -> None:
    if status != wanted:
        raise RuntimeError(f"the server answered {status}, not {wanted}")


def measure_round(server: Server, runc: Callable[[], object], watch: Stopwatch) -> None:
    with watch.time("runc run of /bin/true"):
        runc()
    with watch.time("create"):
        reply = server.api("POST", "/v2/sandboxes", {"templateID": "base"})
    expect(reply.status, 201)
    sandbox = Sandbox.connect(reply.json["sandboxID"])
    with watch.time("first command, Python SDK"):
        sandbox.commands.run("true")
    with watch.time("next command, Python SDK"):
        sandbox.commands.run("true")
    with watch.time("kill"):
        reply = server.api("DELETE", f"/sandboxes/{sandbox.sandbox_id}")
    expect(reply.status, 204)


def measure_transfer(server: Server, watch: Stopwatch) -> dict[str, float]:
    """Returns by how many MiB the peak memory of each program rose above what it held before."""
    created = server.api("POST", "/v2/sandboxes", {"templateID": "base", "memoryMB": 512, "timeout": 3600}).json
    headers = {"E2b-Sandbox-Id": created["sandboxID"], "X-Access-Token": created["envdAccessToken"]}
    (slot,) = server.slots()
    (envd,) = {int((parent / slot / "cgroup.procs").read_text()) for parent in server.cgroups()}
    pids = {"the server": server.process.pid, "envd": envd}
    before = {name: resident_bytes(pid) for name, pid in pids.items()}

    block = os.urandom(MIB)
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=300)) as connection:
        with watch.time("upload of 2 GiB"):
            body = (block for _ in range(TRANSFER_MIB))
            connection.request("POST", "/files?path=big", body, {**headers, "Content-Type": "application/octet-stream"})
            reply = connection.getresponse()
            reply.read()
        expect(reply.status, 200)
        with watch.time("download of 2 GiB"):
            connection.request("GET", "/files?path=big", headers=headers)
            reply = connection.getresponse()
            intact = sum(reply.read(MIB) == block for _ in range(TRANSFER_MIB))
    if intact != TRANSFER_MIB:
        raise RuntimeError("the download differs from the upload")
    return {name: (resident_bytes(pid, "VmHWM") - before[name]) / MIB for name, pid in pids.items()}


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("--rounds", type=int, default=100, help="sandboxes to create (default: %(default)s)")
    rounds = max(parser.parse_args().rounds, 1)

    watch = Stopwatch()
    with Server() as server:
        os.environ.update(server.env)
        runc = make_runc(server.directory)
        for number in range(WARM_UP_ROUNDS + rounds):
            measure_round(server, runc, watch if number >= WARM_UP_ROUNDS else Stopwatch())
        growth = measure_transfer(server, watch)
    for _ in range(10):
        with watch.time("alcove run -- true"):
            subprocess.run([ALCOVE, "run", "--", "true"], stderr=subprocess.DEVNULL, check=True)

    baseline = watch.median("runc run of /bin/true")
    print(f"{os.cpu_count()} CPUs, Linux {os.uname().release}\n")
    print(f"{'':28}{'runs':>6}{'median':>13}{'slowest':>13}{'x runc':>9}")
    for name, samples in watch.samples.items():
        median = watch.median(name)
        print(f"{name:28}{len(samples):6}{median:10.1f} ms{max(samples):10.1f} ms{median / baseline:9.2f}")

    targets = [
        ("create, x runc", watch.median("create") / baseline, 0.5),
        *((f"2 GiB each way, MiB added to {name}", mib, 32) for name, mib in growth.items()),
        ("alcove run -- true, seconds", watch.median("alcove run -- true") / 1000, 1),
    ]
    print()
    for name, value, limit in targets:
        print(f"{name:42}{value:7.2f}   target {limit:<5}{'met' if value <= limit else 'MISSED'}")
    return 0 if all(value <= limit for _, value, limit in targets) else 1


if __name__ == "__main__":
    sys.exit(main())
