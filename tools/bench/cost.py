# SPDX-License-Identifier: GPL-2.0
"""The instructions for a request, through cost.c, and the snapshot of their ratios to C.

It needs the counted clock of `scripts/vm --counted`, on which a nanosecond is an instruction.
"""

import json
from collections.abc import Iterator
from pathlib import Path

from harness import process

from bench.model import INSTRUCTIONS, US, C, Results, Sample
from bench.testbed import Link, Testbed

PROGRAM = Path(__file__).parents[2] / "results/programs/bench_cost"
SNAPSHOT = Path(__file__).with_name("cost-ratios.json")
TOLERANCE = 1.05


def instructions(
    testbed: Testbed, link: Link, verb: str, size: int, in_flight: int, contender: str
) -> Sample:
    a, b = ((host.device, host.gid_index()) for host in testbed.pair(contender, link))
    count = min(2048, (8 << 20) // size)
    output = process.run(PROGRAM, *a, *b, verb, size, in_flight, count).output
    return {INSTRUCTIONS: float(output) / 1000}


def ratios(results: Results) -> dict[str, float]:
    """Ours over the C driver's, for each case in which no run failed."""
    failed = {run.case for run in results.runs if run.failure}
    medians = {
        run.case: [results.median(run.case, who, INSTRUCTIONS) for who in (US, C)]
        for run in results.runs
        if run.case not in failed
    }
    return {case: round(us / c, 4) for case, (us, c) in medians.items() if us and c}


def regressions(results: Results, snapshot: dict[str, float]) -> Iterator[str]:
    measured = ratios(results)
    for case in dict.fromkeys(run.case for run in results.runs):
        if case not in measured:
            yield f"{case}: a run failed"
        elif case not in snapshot:
            yield f"{case}: the snapshot has no such case"
        elif measured[case] > snapshot[case] * TOLERANCE:
            yield f"{case}: {measured[case]} of the C driver's cost, and it was {snapshot[case]}"


def compare_with_snapshot(results: Results, folder: Path) -> list[str]:
    """Also writes, in `folder`, what would replace the snapshot."""
    (folder / SNAPSHOT.name).write_text(json.dumps(ratios(results), indent=1) + "\n")
    return list(regressions(results, json.loads(SNAPSHOT.read_text())))
