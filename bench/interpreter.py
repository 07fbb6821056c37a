"""A new sandbox's first run_code, beside a kernel's cold start: python -m bench.interpreter"""

import subprocess
import sys

from e2b_code_interpreter import Sandbox

from bench.report import Report
from tests.harness import Server

WARM = "create and first run_code"
COLD = "cold kernel and first run_code"
ROUNDS = 11


def check(text: str | None) -> None:
    if text != "2":
        raise RuntimeError(f"1 + 1 gave {text}")


def measure(report: Report) -> None:
    with Server() as server:
        for _ in range(ROUNDS):
            with report.time(WARM):
                sandbox = Sandbox.create(allow_internet_access=False, **server.sdk_options)
                check(sandbox.run_code("1 + 1").text)
            with report.time(COLD):
                check(sandbox.run_code("1 + 1", context=sandbox.create_code_context()).text)
            sandbox.kill()
    report.require_ratio(WARM, COLD, 0.25)


if __name__ == "__main__":
    report = Report(COLD, "cold")
    measure(report)
    sys.exit(0 if report.show() else 1)
