"""Measures alcove beside baselines from the same run, and fails if a target is missed."""

import argparse
import os
import sys

from bench import basics, images, lifecycle, native, network, scaling, templates
from bench.report import Report

parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
parser.add_argument("--rounds", type=int, default=100, help="small sandboxes to create (default: %(default)s)")
parser.add_argument(
    "--quick", action="store_true", help="leave out snapshots, which write 20 GiB, and most of the crowd"
)
parser.add_argument("--scaling", action="store_true", help="measure only how time and memory grow with the input")
arguments = parser.parse_args()

report = Report()
scaling.measure(report)
if not arguments.scaling:
    basics.measure(report, max(arguments.rounds, 1))
    native.measure(report, max(arguments.rounds, 1))
    network.measure(report, max(arguments.rounds, 1), arguments.quick)
if not (arguments.quick or arguments.scaling):
    lifecycle.measure(report)
    templates.measure(report)
    images.measure(report)
print(f"{os.cpu_count()} CPUs, Linux {os.uname().release}\n")
sys.exit(0 if report.show() else 1)
