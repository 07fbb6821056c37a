import argparse
import os
import signal
import socket
import sys
from pathlib import Path

from tests import vm
from tests.vm import client, guest_kernel, images, machine, relay
from tests.vm.wire import Wire

ROOT = images.HERE.parent.parent


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m tests.vm", description=vm.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--keep", type=Path, metavar="SOCKET", help="boot, and take commands there until killed")
    mode.add_argument("--in", type=Path, metavar="SOCKET", dest="kept", help="run the command in that VM")
    parser.add_argument("--share", type=Path, metavar="DIRECTORY", action="append", default=[], help="show this too")
    parser.add_argument("--disk", type=Path, metavar="IMAGE", help="/dev/vdd, which keeps what is written to it")
    parser.add_argument("--state", type=Path, metavar="DIRECTORY", help="keep the VM's own disks for the next boot")
    parser.add_argument("--install", metavar="PACKAGE", action="append", default=[], help="have this package too")
    parser.add_argument("--cpus", type=int, help="2 by default; nested guests need 1, or the VM may lock up")
    parser.add_argument("--limit", type=int, metavar="SECONDS", default=0, help="fail if the command takes longer")
    parser.add_argument("command", nargs="*")
    arguments = parser.parse_args()
    if bool(arguments.keep) == bool(arguments.command):
        parser.error("give either a command or --keep")
    if arguments.kept and any([arguments.share, arguments.disk, arguments.state, arguments.install, arguments.cpus]):
        parser.error("--share, --disk, --state, --install and --cpus go with the call that boots the VM")
    if sys.prefix == sys.base_prefix and not arguments.kept:
        parser.error("run this with the virtual environment's Python")
    return arguments


def give_up(*_: object) -> None:
    raise machine.LostError("the command outlasted its limit")


def run(wire: Wire, arguments: argparse.Namespace) -> int:
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(arguments.limit)
    return client.run(wire, arguments.command, ROOT)


def main(arguments: argparse.Namespace) -> int:
    binaries = os.environ.get("ALCOVE_FIRECRACKER")
    if binaries and guest_kernel.RECIPE.exists():
        guest_kernel.provide()
    if arguments.kept:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(arguments.kept))
            return run(Wire(connection.fileno()), arguments)

    shared = [ROOT, *(path.resolve(strict=True) for path in arguments.share)]
    if program := os.environ.get("ALCOVE"):
        shared.append(Path(program).resolve().parent)
    copied = [images.HOST_CACHE]
    if binaries:
        copied.append(Path(binaries).resolve(strict=True))
    options = machine.Options(arguments.cpus or 2, arguments.install, arguments.disk, arguments.state)
    with machine.running(shared, copied, options) as wire:
        if arguments.keep:
            relay.serve(wire, arguments.keep)
        return run(wire, arguments)


signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
try:
    sys.exit(main(parse()))
except (machine.LostError, OSError) as error:
    sys.exit(f"error: {error}")
except KeyboardInterrupt:
    sys.exit(128 + signal.SIGINT)
