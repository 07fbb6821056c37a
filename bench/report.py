"""Collects timings, and the targets that they are held to."""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from tests.harness import Reply

BASELINE = "runc run of /bin/true"
MIB = 1 << 20


def expect(reply: Reply, status: int) -> Reply:
    if reply.status != status:
        raise RuntimeError(f"the server answered {reply.status}, not {status}: {reply.body!r}")
    return reply


class Report:
    def __init__(self, baseline: str = BASELINE, short_name: str = "runc", caveat: str = "") -> None:
        """The caveat ends every line that has a figure."""
        self.baseline, self.short_name, self.caveat = baseline, short_name, caveat
        self.samples: dict[str, list[float]] = defaultdict(list)
        self.targets: list[tuple[str, float, float]] = []
        self.figures: dict[str, float] = {}
        self.skipped: dict[str, str] = {}

    @contextmanager
    def time(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.samples[name].append((time.perf_counter() - start) * 1000)

    def rounds(self, count: int, warm_up: int = 5) -> Iterator["Report"]:
        """The report for each round. Those of the first few are thrown away."""
        for number in range(warm_up + count):
            yield self if number >= warm_up else Report()

    def median(self, name: str) -> float:
        return statistics.median(self.samples[name])

    def percentile(self, name: str, percent: int) -> float:
        """By nearest rank, so it is always a time that was measured."""
        samples = sorted(self.samples[name])
        return samples[math.ceil(len(samples) * percent / 100) - 1]

    def note(self, name: str, value: float) -> None:
        """A figure that has no target."""
        self.figures[name] = value

    def skip(self, name: str, why: str) -> None:
        self.skipped[name] = why

    def require(self, name: str, value: float, limit: float) -> None:
        self.targets.append((name, value, limit))

    def require_ratio(self, name: str, baseline: str, limit: float) -> None:
        self.require(f"{name} / {baseline}", self.median(name) / self.median(baseline), limit)

    def show(self) -> bool:
        """Returns whether every target was met."""
        if self.samples:
            print(f"{'':44}{'runs':>6}{'median':>13}{'p90':>13}{'p99':>13}{'x ' + self.short_name:>9}")
        for name, samples in self.samples.items():
            times = (self.median(name), self.percentile(name, 90), self.percentile(name, 99))
            ratio = f"{times[0] / self.median(self.baseline):9.2f}" if self.baseline in self.samples else ""
            print(f"{name:44}{len(samples):6}{''.join(f'{value:10.2f} ms' for value in times)}{ratio}{self.caveat}")
        print()
        for name, value in self.figures.items():
            print(f"{name:76}{value:9.3f}{self.caveat}")
        for name, value, limit in self.targets:
            print(f"{name:76}{value:9.3f}   target {limit:<6}{'met' if value <= limit else 'MISSED'}{self.caveat}")
        for name, why in self.skipped.items():
            print(f"{name:76}  skipped: {why}")
        return all(value <= limit for _, value, limit in self.targets)
