# SPDX-License-Identifier: GPL-2.0
"""Draws the plots that files of results have points for. Usage: python3 -m bench.plots FILE..."""

import statistics
import sys
from pathlib import Path

from matplotlib.figure import Figure

from bench.model import BANDWIDTH, BBR, CUBIC, FILLED, MEDIAN, SIW, TCP, US, C, Results

PLOTS = {
    "bandwidth": ("RDMA write bandwidth over veth", "Message size, bytes", BANDWIDTH),
    "latency": ("Send latency over veth (TCP: the mean)", "Message size, bytes", MEDIAN),
    "loss": ("64 KiB writes at 200 Mbit/s, 50 µs each way", "Packets lost each way, %", FILLED),
}
LINES = {US: ("#c2410c", "o"), C: ("#1d4ed8", "s"), SIW: ("#15803d", "^"), TCP: ("#6b7280", "x")}
LINES |= {CUBIC: LINES[TCP], BBR: ("#7e22ce", "+")}


def draw(results: Results, plot: str, path: Path) -> None:
    title, x_label, metric = PLOTS[plot]
    points = sorted((x, case) for case, (name, x) in results.points.items() if name == plot)
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for contender, (colour, marker) in LINES.items():
        samples = {
            place: values
            for place, (_, case) in enumerate(points)
            if (values := results.values(case, contender, metric))
        }
        if not samples:
            continue
        places, rounds = list(samples), list(samples.values())
        medians = [statistics.median(values) for values in rounds]
        axes.plot(places, medians, color=colour, marker=marker, label=contender)
        axes.vlines(places, list(map(min, rounds)), list(map(max, rounds)), color=colour)
    axes.set_xticks(range(len(points)), [f"{x:,.10g}" for x, _ in points])
    axes.set(title=f"{title}, {results.machine['cpus']}", xlabel=x_label, ylabel=metric)
    axes.set_yscale("linear" if metric == FILLED else "log")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)
    print(f"Drew {path}")


def main() -> None:
    for path in map(Path, sys.argv[1:]):
        results = Results.load(path)
        for plot in {name for name, _ in results.points.values()}:
            draw(results, plot, path.with_name(f"{plot}.png"))


if __name__ == "__main__":
    main()
