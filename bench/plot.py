"""Draws how the times of some rows are distributed, as SVG."""

import math
from collections.abc import Sequence
from html import escape

from bench.report import Report

WIDTH, HEIGHT = 760, 330
LEFT, RIGHT, TOP, BOTTOM = 56, 16, 56, 44
COLOURS = ("#0072b2", "#009e73", "#e69f00", "#555555")
TICKS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#333") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'


def line(points: Sequence[tuple[float, float]], colour: str = "#ddd", width: float = 1) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def draw(report: Report, names: Sequence[str]) -> str:
    times = [time for name in names for time in report.samples[name]]
    least, most = min(times) / 1.2, max(times) * 1.1

    def place(time: float, share: float) -> tuple[float, float]:
        across = math.log(time / least) / math.log(most / least)
        return LEFT + across * (WIDTH - LEFT - RIGHT), HEIGHT - BOTTOM - share * (HEIGHT - TOP - BOTTOM)

    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']
    for share in 0, 0.5, 0.9, 1:
        parts += [line([place(least, share), place(most, share)])]
        parts += [text(LEFT - 8, place(least, share)[1] + 4, f"{share:.0%}", "end")]
    for tick in (tick for tick in TICKS if least <= tick <= most):
        parts += [line([place(tick, 0), place(tick, 1)]), text(place(tick, 0)[0], HEIGHT - BOTTOM + 18, f"{tick} ms")]
    parts += [text(WIDTH / 2, HEIGHT - 6, "The share of rounds that took no longer than that")]
    for number, (name, colour) in enumerate(zip(names, COLOURS, strict=False)):
        samples = sorted(report.samples[name])
        parts += [line([place(time, (rank + 1) / len(samples)) for rank, time in enumerate(samples)], colour, 2.5)]
        label = f"━ {name}: median {report.median(name):.1f} ms"
        parts += [text(LEFT + number % 2 * 380, 20 + number // 2 * 20, label, "start", colour)]
    size = f'width="{WIDTH}" height="{HEIGHT}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>", ""])
