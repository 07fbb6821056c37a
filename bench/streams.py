"""Commands, their output, and files: through the front door, beside bare programs and E2B's envd in the same sandbox.

No side syncs a file, as no envd does. Each writes a new one, and its download checks it.
"""

import argparse
import hashlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TypeVar

from bench import e2b_envd
from bench.envd_client import Envd, expect_blocks, send_blocks
from bench.report import MIB, Report
from bench.stage import Stage
from tests.harness import Server, resident_bytes

OURS, THEIRS, BARE = "alcove", "E2B's envd", "bare"
COMMAND, OUTPUT, UPLOAD, DOWNLOAD = "command", "64 MiB of output", "upload of 1 GiB", "download of 1 GiB"
ARGV, PRINTED = ["/bin/echo", "ready"], b"ready\n"
OUTPUT_MIB, TRANSFER_MIB = 64, 1024
COMMANDS_PER_ROUND, BULK_ROUNDS = 10, 7
FILE = "/var/tmp/bench"
BARE_PORT = 49985

Side = TypeVar("Side")


class Bare:
    """The client of bare_guest.py."""

    def __init__(self, stage: Stage) -> None:
        stage.install(Path(__file__).with_name("bare_guest.py"), "/opt/bare_guest.py")
        self.connection = stage.serve(f"python3 /opt/bare_guest.py {BARE_PORT}", BARE_PORT)

    def run(self) -> float:
        """Timed inside, so that it counts no connection."""
        self.connection.sendall(" ".join(["run", *ARGV]).encode())
        took, status, output = self.connection.recv(4096).split(b" ", 2)
        check(BARE, (status, output) == (b"0", PRINTED))
        return float(took)

    def upload(self, path: str, blocks: int) -> None:
        self.connection.sendall(f"put {path} {blocks * MIB}".encode())
        check(BARE, self.connection.recv(1) == b".")
        send_blocks(self.connection, blocks)
        check(BARE, self.connection.recv(1) == b".")

    def download(self, path: str, blocks: int) -> None:
        self.connection.sendall(f"get {path}".encode())
        expect_blocks(self.connection, blocks)


def check(side: str, right: bool) -> None:
    if not right:
        raise RuntimeError(f"{side} gave a wrong result")


def turns(report: Report, sides: Mapping[str, Side], rounds: int, warm_up: int) -> Iterator[tuple[Report, str, Side]]:
    """Each round begins with another side. The first ones go to a report that nobody reads."""
    names = list(sides)
    for number in range(-warm_up, rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            yield report if number >= 0 else Report(), name, sides[name]


def measure_commands(report: Report, sides: Mapping[str, Envd | Bare], rounds: int) -> None:
    for into, name, side in turns(report, sides, rounds, warm_up=20):
        if isinstance(side, Bare):
            into.samples[f"{COMMAND}, {name}"].append(side.run())
        else:
            check(name, side.run(ARGV, partial(into.time, f"{COMMAND}, {name}")) == PRINTED)


def measure_output(report: Report, stage: Stage, sides: Mapping[str, Envd], rounds: int) -> None:
    digest = stage.shell(f"head -c {OUTPUT_MIB}M /dev/urandom | tee {FILE} | sha256sum").split()[0]
    for into, name, side in turns(report, sides, rounds, warm_up=1):
        printed = side.run(["/bin/cat", FILE], partial(into.time, f"{OUTPUT}, {name}"), room=OUTPUT_MIB * MIB * 3 // 2)
        check(name, hashlib.sha256(printed).hexdigest() == digest)
    stage.shell(f"rm {FILE}")


def measure_transfers(report: Report, stage: Stage, sides: Mapping[str, Envd | Bare], rounds: int) -> None:
    for into, name, side in turns(report, sides, rounds, warm_up=1):
        with into.time(f"{UPLOAD}, {name}"):
            side.upload(FILE, TRANSFER_MIB)
        with into.time(f"{DOWNLOAD}, {name}"):
            side.download(FILE, TRANSFER_MIB)
        stage.shell(f"rm {FILE}")


def judge_against_bare(report: Report) -> None:
    extra = report.median(f"{COMMAND}, {OURS}") - report.median(f"{COMMAND}, {BARE}")
    report.require("ms that a command's round trip adds to fork and exec", extra, 1)
    for work in (UPLOAD, DOWNLOAD):
        report.require_ratio(f"{work}, {OURS}", f"{work}, {BARE}", 1.666)  # 0.6 of its rate.


def judge_against_e2b(report: Report, memory: Mapping[str, Mapping[str, int]]) -> None:
    for work in (COMMAND, OUTPUT, UPLOAD, DOWNLOAD):
        report.require_ratio(f"{work}, {OURS}", f"{work}, {THEIRS}", 1)
    for when, sizes in memory.items():
        for name, size in sizes.items():
            report.note(f"resident MiB of envd {when}, {name}", size / MIB)
        report.require(f"resident memory of envd {when}, {OURS} / {THEIRS}", sizes[OURS] / sizes[THEIRS], 1)


def measure(report: Report, rounds: int, bulk_rounds: int = BULK_ROUNDS) -> None:
    with Server() as server, ExitStack() as stack:
        stage = Stage(server, stack)
        envds, pids = {OURS: stage.envd}, {OURS: stage.envd_pid}
        at_start = {OURS: resident_bytes(stage.envd_pid)}
        server_at_start = resident_bytes(server.process.pid)
        if program := e2b_envd.program():
            envds[THEIRS], pids[THEIRS] = e2b_envd.start(stage, program)
            at_start[THEIRS] = resident_bytes(pids[THEIRS])
        sides: dict[str, Envd | Bare] = {BARE: Bare(stage), **envds}

        measure_transfers(report, stage, sides, bulk_rounds)
        for name, pid, before in (
            ("the server", server.process.pid, server_at_start),
            ("envd", pids[OURS], at_start[OURS]),
        ):
            report.require(f"MiB that 1 GiB each way adds to {name}", (resident_bytes(pid, "VmHWM") - before) / MIB, 32)
        measure_commands(report, sides, rounds * COMMANDS_PER_ROUND)
        measure_output(report, stage, envds, bulk_rounds)
        at_peak = {name: resident_bytes(pid, "VmHWM") for name, pid in pids.items()}

    judge_against_bare(report)
    if program:
        judge_against_e2b(report, {"at its start": at_start, "at its peak": at_peak})
    else:
        for work in (COMMAND, OUTPUT, UPLOAD, DOWNLOAD, "resident memory of envd"):
            report.skip(f"{work}, {OURS} / {THEIRS}", f"{e2b_envd.VARIABLE} is not set")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.streams", description=__doc__)
    parser.add_argument("--rounds", type=int, default=100, help="tens of commands for each side (default: %(default)s)")
    parser.add_argument("--bulk-rounds", type=int, default=BULK_ROUNDS, help="large transfers (default: %(default)s)")
    arguments = parser.parse_args()
    alone = Report()
    measure(alone, max(arguments.rounds, 1), max(arguments.bulk_rounds, 1))
    sys.exit(0 if alone.show() else 1)
