"""The program behind compat-tests/lab.

All that needs a package registry is made first. The lab then closes, and the command runs on its client machine.
"""

import argparse
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.harness import ALCOVE, EMULATED, RUNTIME, Server
from tests.lab import Lab, stand_ins
from tests.templates.debian import equipped_layer

UBUNTUS = ["ubuntu:22.04", "ubuntu:latest"]
LAB_FAILED, NOT_STARTED = 125, 127  # As env(1).


def named_archive(text: str) -> tuple[str, bytes]:
    name, _, path = text.partition("=")
    if not name or not Path(path).is_file():
        raise argparse.ArgumentTypeError(f"'{text}' is not a name, '=' and a file")
    return name if ":" in name else f"{name}:latest", Path(path).read_bytes()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="compat-tests/lab",
        usage="%(prog)s [OPTION...] -- COMMAND...",
        description="Runs a command against a throwaway server in a closed network, and exits as it did.",
    )
    add = parser.add_argument
    add("--runtime", choices=["container", "firecracker"], default=RUNTIME, help="%(default)s by default")
    add("--config", type=argparse.FileType(), metavar="FILE", help="more settings for the server")
    add("--template", action="append", default=[], metavar="NAME", help="build this built-in template first")
    add("--image", action="append", default=[], type=named_archive, metavar="NAME=TAR", help="serve this root as NAME")
    add("command", nargs="+", help=argparse.SUPPRESS)
    return parser.parse_args()


def say(text: str) -> None:
    print(f"lab: {text}", file=sys.stderr)


def build_builtins(server: Server, names: Sequence[str]) -> None:
    for name in names:
        command = [str(ALCOVE), "template", "--data-dir", str(server.data_dir), "build", name]
        if subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode != 0:
            raise RuntimeError(f"cannot build the template '{name}'")


def run(lab: Lab, command: Sequence[str], variables: Mapping[str, str]) -> int:
    path = f"{stand_ins.trusting_node(lab)}:{os.environ['PATH']}"
    try:
        with lab.client.entered():
            process = subprocess.Popen(command, env={**os.environ, **variables, "PATH": path})
    except OSError as error:
        say(f"cannot run {command[0]}: {error.strerror}")
        return NOT_STARTED
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # A terminal sends that to the command too.
    signal.signal(signal.SIGTERM, lambda *_: process.terminate())
    status = process.wait()
    return status if status >= 0 else 128 - status


def main() -> int:
    options = parse_arguments()
    config = options.config.read() if options.config else ""
    roots = dict(options.image)
    try:
        say("preparing images, which takes a few minutes the first time")
        if not EMULATED:  # The test VM can download nothing, and has a copy of what its host has prepared.
            with Server(config, runtime=options.runtime, warm=True) as server:
                build_builtins(server, options.template)
        if missing := [name for name in UBUNTUS if name not in roots]:
            roots |= dict.fromkeys(missing, equipped_layer())

        with Lab() as lab, stand_ins.cloud(lab, config, options.runtime) as server:
            stand_ins.serve_hosts(lab)
            stand_ins.serve_images(lab, roots)
            stand_ins.build_httpbin(server)
            build_builtins(server, options.template)
            say(f"closed. The server is {server.url}, and its log is {server.log}")
            return run(lab, options.command, stand_ins.client_variables(lab, server))
    except (RuntimeError, subprocess.CalledProcessError) as error:
        say(str(error))
        return LAB_FAILED
