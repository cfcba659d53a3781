# SPDX-License-Identifier: GPL-2.0
"""Medians, spread and ratios, as Markdown tables."""

import statistics
from collections.abc import Iterator, Sequence

from bench.model import C, Case, Results, Target


def _figure(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    ruled = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in ruled)


def _measurements(results: Results, case: Case) -> Iterator[list[str]]:
    for contender in case.contenders:
        runs = results.of(case.name, contender)
        failed = sum(run.failure is not None for run in runs)
        if failed:
            yield [case.name, contender, f"FAILED in {failed} of {len(runs)} runs", "", "", ""]
        for metric in dict.fromkeys(metric for run in runs for metric in run.sample):
            values = results.values(case.name, contender, metric)
            median, of_c = statistics.median(values), results.median(case.name, C, metric)
            spread = f"{_figure(min(values))} to {_figure(max(values))}"
            ratio = f"{median / of_c:.2f}" if of_c and contender != C else ""
            yield [case.name, contender, metric, _figure(median), spread, ratio]


def _verdict(results: Results, case: Case, target: Target) -> list[str]:
    wanted = f"{'at most' if target.at_most else 'at least'} {target.factor:g}"
    reached = results.median(case.name, target.contender, target.metric)
    if target.baseline is not None:
        wanted += f" x {target.baseline_case or target.baseline}"
        base = results.median(target.baseline_case or case.name, target.baseline, target.metric)
        reached = reached / base if reached is not None and base else None
    if any(run.failure for run in results.of(case.name, target.contender)):
        verdict = "FAILED"
    elif reached is None:
        verdict = "NO BASELINE"
    else:
        met = reached <= target.factor if target.at_most else reached >= target.factor
        verdict = "met" if met else "MISSED"
    shown = "" if reached is None else _figure(reached)
    return [case.name, target.contender, target.metric, wanted, shown, verdict]


def report(results: Results, cases: Sequence[Case]) -> str:
    measured = [row for case in cases for row in _measurements(results, case)]
    judged = [_verdict(results, case, target) for case in cases for target in case.targets]
    tables = (
        _table([["Case", "Who", "Metric", "Median", "Spread", "x C"], *measured]),
        _table([["Case", "Who", "Metric", "Target", "Reached", "Verdict"], *judged]),
    )
    return "\n\n".join(tables if judged else tables[:1]) + "\n"
