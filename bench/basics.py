"""Creating, using, pausing and killing small sandboxes; large transfers; and starting a server."""

import http.client
import json
import os
import subprocess
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from e2b import Sandbox

from bench.report import BASELINE, MIB, Report, expect
from tests.harness import ALCOVE, Reply, Server, resident_bytes

TRANSFER_MIB = 2048
WARM_UP_ROUNDS = 5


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


def measure_round(server: Server, runc: Callable[[], object], report: Report) -> None:
    with report.time(BASELINE):
        runc()
    with report.time("create"):
        reply = expect(server.api("POST", "/v2/sandboxes", {"templateID": "base"}), 201)
    sandbox = Sandbox.connect(reply.json["sandboxID"])
    path = f"/sandboxes/{sandbox.sandbox_id}"
    with report.time("first command, Python SDK"):
        sandbox.commands.run("true")
    with report.time("next command, Python SDK"):
        sandbox.commands.run("true")
    with report.time("pause"):
        expect(server.api("POST", f"{path}/pause"), 204)
    with report.time("resume"):
        expect(server.api("POST", f"/v2{path}/connect"), 201)
    with report.time("kill"):
        expect(server.api("DELETE", path), 204)


def measure_transfer(server: Server, report: Report) -> None:
    created = server.api("POST", "/v2/sandboxes", {"templateID": "base", "memoryMB": 512, "timeout": 3600}).json
    headers = {"E2b-Sandbox-Id": created["sandboxID"], "X-Access-Token": created["envdAccessToken"]}
    (slot,) = server.slots()
    (envd,) = {int((parent / slot / "cgroup.procs").read_text()) for parent in server.cgroups()}
    pids = {"the server": server.process.pid, "envd": envd}
    before = {name: resident_bytes(pid) for name, pid in pids.items()}

    block = os.urandom(MIB)
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=300)) as connection:
        with report.time("upload of 2 GiB"):
            body = (block for _ in range(TRANSFER_MIB))
            connection.request("POST", "/files?path=big", body, {**headers, "Content-Type": "application/octet-stream"})
            reply = connection.getresponse()
            expect(Reply(reply.status, reply.headers, reply.read()), 200)
        with report.time("download of 2 GiB"):
            connection.request("GET", "/files?path=big", headers=headers)
            reply = connection.getresponse()
            intact = sum(reply.read(MIB) == block for _ in range(TRANSFER_MIB))
    if intact != TRANSFER_MIB:
        raise RuntimeError("the download differs from the upload")
    for name, pid in pids.items():
        report.require(
            f"MiB that 2 GiB each way add to {name}", (resident_bytes(pid, "VmHWM") - before[name]) / MIB, 32
        )


def measure(report: Report, rounds: int) -> None:
    with Server() as server:
        os.environ.update(server.env)
        runc = make_runc(server.directory)
        for number in range(WARM_UP_ROUNDS + rounds):
            measure_round(server, runc, report if number >= WARM_UP_ROUNDS else Report())
        report.require_ratio("create", BASELINE, 0.5)
        report.require_ratio("resume", BASELINE, 0.25)
        measure_transfer(server, report)
    for _ in range(10):
        with report.time("alcove run -- true"):
            subprocess.run([ALCOVE, "run", "--", "true"], stderr=subprocess.DEVNULL, check=True)
    report.require("seconds for alcove run -- true", report.median("alcove run -- true") / 1000, 1)
