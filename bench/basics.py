"""Using, pausing and killing small sandboxes, and starting a server."""

import json
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from e2b import Sandbox

from bench.report import BASELINE, Report, expect
from tests.harness import ALCOVE, Server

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


def measure(report: Report, rounds: int) -> None:
    with Server() as server:
        os.environ.update(server.env)
        runc = make_runc(server.directory)
        for counted in report.rounds(rounds):
            measure_round(server, runc, counted)
        report.require_ratio("resume", BASELINE, 0.25)
    for _ in range(10):
        with report.time("alcove run -- true"):
            subprocess.run([ALCOVE, "run", "--", "true"], stderr=subprocess.DEVNULL, check=True)
    report.require("seconds for alcove run -- true", report.median("alcove run -- true") / 1000, 1)
