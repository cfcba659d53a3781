# SPDX-License-Identifier: GPL-2.0
"""What is measured, what it is held against, and the file of raw results."""

import json
import statistics
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

# Who is measured. In a mixed pair the first is the requester.
US, C, US_TO_C, C_TO_US, SIW, TCP = "rust_rxe", "C", "rust_rxe>C", "C>rust_rxe", "siw", "TCP"
# The C driver once more, on hosts of its own. Its ratio to the first is the noise of the method.
CONTROL = "C again"
# This driver with its own provider. Everyone else has the stock one.
PROVIDER = "our provider"
CUBIC, BBR = "TCP cubic", "TCP BBR"

BANDWIDTH, CPU, RATE = "MiB/s", "CPU s/GiB", "messages/s"
MEDIAN, TAIL = "median µs", "99% µs"
FILLED, SHARE, RESENT = "% of the link", "least share", "% resent"
INSTRUCTIONS = "thousand instructions"

type Sample = dict[str, float]


@dataclass(frozen=True)
class Target:
    """Bounds a contender's median: by `factor` times a baseline's, or by `factor` itself."""

    metric: str
    factor: float
    baseline: str | None = C
    contender: str = US
    baseline_case: str | None = None
    at_most: bool = False


def no_worse(metric: str, contender: str = US) -> Target:
    """Within 10% of the C driver."""
    more_is_better = metric in (BANDWIDTH, RATE)
    return Target(metric, 0.9 if more_is_better else 1.1, C, contender, at_most=not more_is_better)


@dataclass(frozen=True)
class Case:
    name: str
    measure: Callable[[str], Sample]
    contenders: tuple[str, ...] = (US, C)
    targets: tuple[Target, ...] = ()
    # The plot that the case is a point of, and its place on that plot's x axis.
    point: tuple[str, float] | None = None
    # Whether its count repeats well enough to be held to the snapshot.
    steady: bool = True


@dataclass
class Run:
    case: str
    contender: str
    sample: Sample
    failure: str | None = None


@dataclass
class Results:
    machine: dict[str, str]
    runs: list[Run] = field(default_factory=list)
    points: dict[str, tuple[str, float]] = field(default_factory=dict)

    def of(self, case: str, contender: str) -> list[Run]:
        return [run for run in self.runs if (run.case, run.contender) == (case, contender)]

    def values(self, case: str, contender: str, metric: str) -> list[float]:
        return [run.sample[metric] for run in self.of(case, contender) if metric in run.sample]

    def median(self, case: str, contender: str, metric: str) -> float | None:
        values = self.values(case, contender, metric)
        return statistics.median(values) if values else None

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1, ensure_ascii=False) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Results":
        saved = json.loads(path.read_text())
        points = {case: (plot, x) for case, (plot, x) in saved["points"].items()}
        return cls(saved["machine"], [Run(**run) for run in saved["runs"]], points)
