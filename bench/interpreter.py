"""A new sandbox's first run_code, beside two kinds of cold start: python -m bench.interpreter

It is no part of the other benchmarks, since it first makes the interpreter's image.
"""

import subprocess
import sys
from typing import Any

from e2b_code_interpreter import Sandbox

from bench.report import Report
from tests.harness import ALCOVE, Server

WARM = "create and run_code"
BOOTED = "the same without memory"
KERNEL = "new kernel and run_code"
ROUNDS = 21


def create(server: Server) -> Sandbox:
    options: dict[str, Any] = server.sdk_options
    return Sandbox.create(allow_internet_access=False, **options)


def add(sandbox: Sandbox, **options: Any) -> None:
    if (execution := sandbox.run_code("1 + 1", **options)).text != "2":
        raise RuntimeError(f"1 + 1 gave {execution}")


def measure(report: Report) -> None:
    with Server() as usual, Server("snapshots: {criu: none}") as forgetful:
        for server in usual, forgetful:
            command = [str(ALCOVE), "template", "build", Sandbox.default_template, "--data-dir", str(server.data_dir)]
            subprocess.run(command, check=True)
        for _ in range(ROUNDS):
            with report.time(WARM):
                add(sandbox := create(usual))
            with report.time(KERNEL):
                add(sandbox, context=sandbox.create_code_context())
            sandbox.kill()
            with report.time(BOOTED):
                add(sandbox := create(forgetful))
            sandbox.kill()
    for cold in BOOTED, KERNEL:
        report.require_ratio(WARM, cold, 0.25)


if __name__ == "__main__":
    alone = Report(KERNEL, "kernel")
    measure(alone)
    sys.exit(0 if alone.show() else 1)
