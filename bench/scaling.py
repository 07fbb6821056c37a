"""Whether time and memory grow no faster than the input: each main input at a usual size, and at ten times that.

The time is the CPU time of the server, the gateway and envd, which a busy host changes little, and the least of a few
rounds. The memory is how far their peaks rose together. Both count from a floor, below which they are noise.
"""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from e2b import Sandbox

from bench.report import MIB, Report, expect
from tests.harness import Server, read_or_empty, resident_bytes

FACTOR = 10
GROWTH_MAX = 20  # Twice the factor, since a larger input fits less well into the caches. A square would be 100.
ROUNDS = 3
TIME_FLOOR_MS = 1.0
MEMORY_FLOOR = MIB

Action = Callable[[], object]


@dataclass
class Subject:
    """A sandbox, and its server."""

    server: Server
    sandbox: Sandbox
    cleanup: ExitStack

    def create(self, **fields: Any) -> str:
        """Returns the path of a further sandbox."""
        reply = expect(self.server.api("POST", "/v2/sandboxes", {"templateID": "base", "memoryMB": 128, **fields}), 201)
        path = f"/sandboxes/{reply.json['sandboxID']}"
        self.cleanup.callback(self.server.api, "DELETE", path)
        return path


def pairs(count: int) -> dict[str, str]:
    return {f"KEY_{number}": f"value {number}" for number in range(count)}


def json_body(subject: Subject, size: int) -> Action:
    body = {"templateID": "absent", "metadata": pairs(size)}
    return lambda: expect(subject.server.api("POST", "/v2/sandboxes", body), 404)


def variables_and_metadata(subject: Subject, size: int) -> Action:
    return lambda: expect(subject.server.api("GET", subject.create(envVars=pairs(size), metadata=pairs(size))), 200)


def command_variables(subject: Subject, size: int) -> Action:
    """It fails to start, since a shell's own time would grow faster."""
    message = {"process": {"cmd": "/absent", "args": ["a"] * size, "envs": pairs(size)}}
    text = json.dumps(message).encode()
    headers = {
        "E2b-Sandbox-Id": subject.sandbox.sandbox_id,
        "X-Access-Token": subject.server.api("GET", f"/sandboxes/{subject.sandbox.sandbox_id}").json["envdAccessToken"],
        "Content-Type": "application/connect+json",
    }
    body = len(text).to_bytes(5) + text
    return lambda: expect(subject.server.request("POST", "/process.Process/Start", body, headers), 200)


def policy_entries(subject: Subject, size: int) -> Action:
    names = [f"host{number}.example.com" for number in range(size)]
    path = f"/sandboxes/{subject.sandbox.sandbox_id}/network"
    return lambda: expect(subject.server.api("PUT", path, {"allowOut": names, "denyOut": ["0.0.0.0/0"]}), 204)


def directory_listing(subject: Subject, size: int) -> Action:
    subject.sandbox.commands.run(f"mkdir /dev/shm/d && cd /dev/shm/d && seq {size} | xargs touch")
    return lambda: subject.sandbox.files.list("/dev/shm/d")


def command_output(subject: Subject, size: int) -> Action:
    return lambda: subject.sandbox.commands.run(f"yes | head -c {size}M")


def upload(subject: Subject, size: int) -> Action:
    content = os.urandom(size * MIB)
    return lambda: subject.sandbox.files.write("upload", content)


def sandbox_list(subject: Subject, size: int) -> Action:
    for _ in range(size - 1):
        subject.create(metadata=pairs(10))
    return lambda: expect(subject.server.api("GET", "/sandboxes"), 200)


INPUTS: list[tuple[str, int, Callable[[Subject, int], Action]]] = [
    ("JSON body, keys", 3000, json_body),
    ("variables and metadata", 1000, variables_and_metadata),
    ("a command's arguments", 3000, command_variables),
    ("policy entries", 100, policy_entries),
    ("directory entries", 1000, directory_listing),
    ("command output, MiB", 2, command_output),
    ("upload, MiB", 5, upload),
    ("sandboxes listed", 10, sandbox_list),
]


def find_processes(server: Server) -> list[int]:
    """The server, its gateway, and the envd of its only sandbox."""
    children = (read_or_empty(path) for path in Path(f"/proc/{server.process.pid}/task").glob("*/children"))
    guests = (read_or_empty(path) for parent in server.cgroups() for path in parent.glob("*/cgroup.procs"))
    pids = {int(pid) for text in (*children, *guests) for pid in text.split()}
    names = ("alcove-gateway\n", "envd\n")
    return [server.process.pid, *(pid for pid in pids if read_or_empty(Path(f"/proc/{pid}/comm")) in names)]


def cpu_ms(pids: list[int]) -> float:
    """By each process's CPU clock, whose id is what clock_getcpuclockid() would give."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids) * 1000


@contextmanager
def fresh_subject() -> Iterator[Subject]:
    """On a server of its own, whose heap no earlier input has grown."""
    with Server("host: {memory_overcommit: 64}") as server, ExitStack() as cleanup:
        options: dict[str, Any] = server.sdk_options
        sandbox = cleanup.enter_context(Sandbox.create(**options))
        sandbox.commands.run("true")
        yield Subject(server, sandbox, cleanup)


def measure_one(prepare: Callable[[Subject, int], Action], size: int) -> tuple[float, int]:
    """Returns the milliseconds and the bytes."""
    with fresh_subject() as subject:
        pids = find_processes(subject.server)
        action = prepare(subject, size)
        for pid in pids:
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak.
        before = sum(resident_bytes(pid) for pid in pids)
        times = []
        for _ in range(ROUNDS):
            start = cpu_ms(pids)
            action()
            times.append(cpu_ms(pids) - start)
        return min(times), sum(resident_bytes(pid, "VmHWM") for pid in pids) - before


def measure(report: Report) -> None:
    print(f"{'':26}{'size':>7}{'CPU':>11}{'memory':>12}{'size':>9}{'CPU':>11}{'memory':>12}")
    for name, size, prepare in INPUTS:
        (time_1, bytes_1), (time_10, bytes_10) = (measure_one(prepare, size * factor) for factor in (1, FACTOR))
        print(
            f"{name:26}{size:7}{time_1:8.1f} ms{bytes_1 / MIB:8.1f} MiB"
            f"{size * FACTOR:9}{time_10:8.1f} ms{bytes_10 / MIB:8.1f} MiB"
        )
        report.require(f"{name}: time at {FACTOR} times the size", time_10 / max(time_1, TIME_FLOOR_MS), GROWTH_MAX)
        report.require(f"{name}: memory at {FACTOR} times the size", bytes_10 / max(bytes_1, MEMORY_FLOOR), GROWTH_MAX)
    print()
