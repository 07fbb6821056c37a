"""Measures alcove beside baselines from the same run, and fails if a target is missed."""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path

from bench import (
    basics,
    cluster,
    creates,
    density,
    images,
    lifecycle,
    native,
    network,
    operations,
    plot,
    scaling,
    streams,
    templates,
)
from bench.report import BASELINE, Report

PARTS: dict[str, Callable[[Report, argparse.Namespace], None]] = {
    "creates": lambda report, asked: creates.measure(report, asked.rounds),
    "streams": lambda report, asked: streams.measure(report, asked.rounds),
    "forks": lambda report, asked: lifecycle.measure_forks(report),
    "density": lambda report, asked: density.measure(report, asked.rounds, asked.quick),
    "basics": lambda report, asked: basics.measure(report, asked.rounds),
    "native": lambda report, asked: native.measure(report, asked.rounds),
    "operations": lambda report, asked: operations.measure(report, asked.rounds, asked.quick),
    "network": lambda report, asked: network.measure(report, asked.quick),
    "scaling": lambda report, asked: scaling.measure(report),
    "snapshots": lambda report, asked: lifecycle.measure(report),
    "templates": lambda report, asked: templates.measure(report),
    "images": lambda report, asked: images.measure(report),
    "cluster": lambda report, asked: cluster.measure(report, asked.rounds),
}
SLOW = ("snapshots", "templates", "images", "cluster")

parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"all by default: {', '.join(PARTS)}")
parser.add_argument("--rounds", type=int, default=100, help="of each quick measurement (default: %(default)s)")
parser.add_argument("--quick", action="store_true", help=f"leave out most of the crowd, and {', '.join(SLOW)}")
parser.add_argument("--plot", type=Path, metavar="SVG", help="draw the times of the part 'creates' there")
arguments = parser.parse_args()
parts = arguments.parts or [part for part in PARTS if not (arguments.quick and part in SLOW)]
if unknown := [part for part in parts if part not in PARTS]:
    parser.error(f"there is no part '{unknown[0]}'")
if arguments.plot and "creates" not in parts:
    parser.error("--plot needs the part 'creates'")
arguments.rounds = max(arguments.rounds, 1)

print(f"{os.cpu_count()} CPUs, Linux {os.uname().release}")
met = True
for part in parts:
    print(f"\n== {part}", flush=True)
    report = Report()
    PARTS[part](report, arguments)
    met &= report.show()
    if part == "creates" and arguments.plot:
        arguments.plot.write_text(plot.draw(report, [creates.WARM, creates.COLD, creates.FIRST_OUTPUT, BASELINE]))
sys.exit(0 if met else 1)
