# SPDX-License-Identifier: GPL-2.0
"""Runs cases in rounds, with the contenders in turns."""

from dataclasses import replace
from pathlib import Path
from typing import Protocol

from harness.process import Failure, Process

from bench.model import Case, Results, Run, Sample


class Log(Protocol):
    """A kernel's log."""

    def clear(self) -> None: ...

    def reports(self) -> list[str]: ...


def watched(case: Case, *logs: Log) -> Case:
    """Fails a run during which a kernel warns."""

    def measure(contender: str) -> Sample:
        for log in logs:
            log.clear()
        sample = case.measure(contender)
        for log in logs:
            if reports := log.reports():
                raise Failure(f"the kernel reported: {reports[0]}")
        return sample

    return replace(case, measure=measure)


def _run_once(case: Case, contender: str) -> Run:
    try:
        return Run(case.name, contender, case.measure(contender))
    except Failure as failure:
        for process in list(Process.running):
            process.kill()
        return Run(case.name, contender, {}, str(failure))


def run_rounds(cases: list[Case], rounds: int, results: Results, path: Path) -> None:
    for case in cases:
        if case.point:
            results.points[case.name] = case.point
        for number in range(rounds):
            # Nobody always goes first.
            for contender in case.contenders[:: -1 if number % 2 else 1]:
                run = _run_once(case, contender)
                results.runs.append(run)
                figures = ", ".join(f"{value:.4g} {name}" for name, value in run.sample.items())
                outcome = f"FAILED: {run.failure}" if run.failure else figures
                print(f"{case.name} [{number + 1}/{rounds}] {contender}: {outcome}", flush=True)
        results.save(path)
