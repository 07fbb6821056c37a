"""E2B's own envd, as a baseline: a static build of it, which the variable names.

Left to itself it polls Firecracker's metadata address, makes cgroups, listens on every address, and has socat publish
each port that it finds. So it runs only inside a sandbox with no internet, with flags against the first two, and with
a PATH that has just the two programs through which it starts a command.
"""

import os
from pathlib import Path

from bench.envd_client import Envd
from bench.stage import Stage

VARIABLE = "ALCOVE_E2B_ENVD"
PORT = 49984
NAME = "e2b-envd"
HOME = f"/opt/{NAME}"


def program() -> Path | None:
    return Path(path) if (path := os.environ.get(VARIABLE)) else None


def start(stage: Stage, source: Path) -> tuple[Envd, int]:
    """Returns a client with no proxy before it, and its pid."""
    stage.install(source, f"{HOME}/{NAME}")
    stage.shell(f"chmod +x {HOME}/{NAME} && ln -s /usr/bin/ionice /usr/bin/nice {HOME}")
    connection = stage.serve(f"PATH={HOME} {HOME}/{NAME} -isnotfc -no-cgroups -port {PORT}", PORT)
    return Envd(connection, {}), stage.pid_of(NAME)
