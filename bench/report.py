"""Collects timings, and the targets that they are held to."""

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

    @contextmanager
    def time(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.samples[name].append((time.perf_counter() - start) * 1000)

    def median(self, name: str) -> float:
        return statistics.median(self.samples[name])

    def require(self, name: str, value: float, limit: float) -> None:
        self.targets.append((name, value, limit))

    def require_ratio(self, name: str, baseline: str, limit: float) -> None:
        self.require(f"{name} / {baseline}", self.median(name) / self.median(baseline), limit)

    def show(self) -> bool:
        """Returns whether every target was met."""
        if self.samples:
            print(f"{'':34}{'runs':>6}{'median':>13}{'slowest':>13}{'x ' + self.short_name:>9}")
        for name, samples in self.samples.items():
            median = self.median(name)
            ratio = median / self.median(self.baseline)
            print(f"{name:34}{len(samples):6}{median:10.1f} ms{max(samples):10.1f} ms{ratio:9.2f}{self.caveat}")
        print()
        for name, value, limit in self.targets:
            print(f"{name:62}{value:8.3f}   target {limit:<6}{'met' if value <= limit else 'MISSED'}{self.caveat}")
        return all(value <= limit for _, value, limit in self.targets)
