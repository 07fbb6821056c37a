"""Pulling and unpacking a Debian, beside skopeo and umoci: python -m bench.images"""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from e2b import BuildException, LogEntry, Template

from bench.report import Report
from tests.harness import Server, wait_for
from tests.templates.debian import debian_layer
from tests.templates.oci import entry, image, layer
from tests.templates.registry import run_registry

PULL = "pull and unpack"
TOOLS = "skopeo copy and umoci unpack"
ROUNDS = 5


def use_tools(reference: str, directory: Path) -> None:
    layout = f"{directory}/layout:latest"
    subprocess.run(
        ["skopeo", "copy", "-q", "--src-tls-verify=false", f"docker://{reference}", f"oci:{layout}"], check=True
    )
    subprocess.run(["umoci", "unpack", "--image", layout, directory / "bundle"], check=True)


def time_pull(server: Server, reference: str) -> float:
    """By the build's log, until the image is a synced filesystem that a sandbox can start from."""
    log: list[LogEntry] = []
    with suppress(BuildException):
        Template.build(
            Template().from_image(reference), "pulled", on_build_logs=log.append, api_url=server.url, api_key=server.key
        )
    start, end = (line.timestamp for line in log if line.message.startswith(("[base] FROM", "The image is sha256")))
    return (end - start).total_seconds() * 1000


def measure(report: Report) -> None:
    # With no shell that runs, the build ends after the pull and installs nothing.
    debian = image(debian_layer(), layer(entry("usr/bin/sh")))
    with (
        TemporaryDirectory() as storage,
        run_registry(Path(storage)) as registry,
        Server(f"images: {{registries: {{'{registry.host}': {{plain_http: true}}}}}}") as server,
    ):
        for _ in range(ROUNDS):
            reference = registry.push(debian)  # Under a new name, of which the server has nothing.
            with TemporaryDirectory(dir=server.directory) as scratch, report.time(TOOLS):
                use_tools(reference, Path(scratch))
            report.samples[PULL].append(time_pull(server, reference))
            wait_for(lambda: not list(server.data_dir.glob("images/spent/*")), "the server to tidy up")
    report.require_ratio(PULL, TOOLS, 1)


if __name__ == "__main__":
    report = Report(TOOLS, "tools")
    measure(report)
    sys.exit(0 if report.show() else 1)
