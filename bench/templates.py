"""A template's first build, beside the same build again."""

import sys
import tempfile
import uuid
from pathlib import Path

from e2b import Template, wait_for_port

from bench.report import Report
from tests.harness import Server

ROUNDS = 5
# Work that needs no network: what an install spends its time on.
COMPILE = "cp -r /usr/lib/python3.*/ lib && python -m compileall -qf lib"


def measure(report: Report) -> None:
    with Server() as server, tempfile.TemporaryDirectory() as context:
        for _ in range(ROUNDS):
            name = uuid.uuid4().hex
            Path(context, "index.html").write_text(name)
            template = (
                Template(file_context_path=context)
                .from_template("base")
                .copy("index.html", "index.html")
                .run_cmd(COMPILE)
                .set_start_cmd("python -m http.server 8000", wait_for_port(8000))
            )
            for which in ("first build", "unchanged rebuild"):
                with report.time(which):
                    Template.build(template, name, **server.sdk_options)  # type: ignore[arg-type]
    report.require_ratio("unchanged rebuild", "first build", 0.05)


if __name__ == "__main__":
    alone = Report("first build", "first")
    measure(alone)
    sys.exit(0 if alone.show() else 1)
