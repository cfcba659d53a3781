# SPDX-License-Identifier: GPL-2.0
"""The instructions that requests.c and control.c count, and the snapshot of their ratios to C.

It needs the counted clock of `scripts/vm --counted`, on which a nanosecond is an instruction.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from harness import process, programs, provider

from bench.model import INSTRUCTIONS, PROVIDER, TCP, US, C, Case, Results, Sample
from bench.rounds import run_rounds
from bench.testbed import Link, Testbed

PROGRAMS = Path(__file__).parents[2] / "results/programs"
SNAPSHOT = Path(__file__).with_name("cost-ratios.json")
TOLERANCE = 1.05
# Now and then a stream, the C driver's too, batches in another way. So a median decides any doubt.
ROUNDS_IN_DOUBT = 4


def _count(program: str, testbed: Testbed, link: Link, contender: str, *words: object) -> Sample:
    is_own = contender == PROVIDER
    pair = testbed.pair(US if is_own else contender, link)
    a, b = ((host.device, host.gid_index(link.ip_version)) for host in pair)
    command = [*provider.prefix(provider.OURS if is_own else provider.STOCK), PROGRAMS / program]
    return {INSTRUCTIONS: float(process.run(*command, *a, *b, *words).output) / 1000}


def _tcp_write(testbed: Testbed, link: Link, size: int) -> Sample:
    pair, port = testbed.pair(TCP, link), programs.new_port()
    client = ["iperf3", "-c", pair.b.ipv4, "-p", port, "-J", "-l", size, "-n", "128M", "-i", "0.1"]
    started = programs.start_both(pair.a, client, pair.b, ["iperf3", "-s1", "-p", port], port)
    received = json.loads(programs.finish_both(started, 60)[0])["end"]["sum_received"]
    return {INSTRUCTIONS: 8e6 * size / received["bits_per_second"]}


def request(
    testbed: Testbed, link: Link, verb: str, size: int, in_flight: int, contender: str
) -> Sample:
    if contender == TCP:
        return _tcp_write(testbed, link, size)
    count = min(2048, (8 << 20) // size)
    return _count("bench_requests", testbed, link, contender, verb, size, in_flight, count)


def life_of(testbed: Testbed, kind: str, contender: str) -> Sample:
    return _count("bench_control", testbed, Link(), contender, kind, 512)


def ratios(results: Results) -> dict[str, float | None]:
    """Each cost that involves this driver, over the C driver's. `None` if a run failed."""
    failed = {run.case for run in results.runs if run.failure}

    def ratio(case: str, contender: str) -> float | None:
        ours, c = (results.median(case, who, INSTRUCTIONS) for who in (contender, C))
        return round(ours / c, 4) if ours and c and case not in failed else None

    return {
        run.case if run.contender == US else f"{run.case} ({run.contender})": ratio(
            run.case, run.contender
        )
        for run in results.runs
        if run.contender not in (C, TCP)
    }


def regressions(results: Results, cases: list[Case], snapshot: dict[str, float]) -> Iterator[str]:
    unsteady = {case.name for case in cases if not case.steady}
    for row, ratio in ratios(results).items():
        if ratio is None:
            yield f"{row}: a run failed"
        elif row not in snapshot:
            yield f"{row}: the snapshot has no such case"
        elif row not in unsteady and ratio > snapshot[row] * TOLERANCE:
            yield f"{row}: {ratio} of the C driver's cost, and it was {snapshot[row]}"


def compare_with_snapshot(results: Results, cases: list[Case], folder: Path) -> list[str]:
    """Counts again what seems worse. Also writes, in `folder`, what would replace the snapshot."""
    snapshot = json.loads(SNAPSHOT.read_text())
    for case in cases:
        own = replace(results, runs=[run for run in results.runs if run.case == case.name])
        if any(regressions(own, cases, snapshot)):
            run_rounds([case], ROUNDS_IN_DOUBT, results, folder / "cost.json")
    (folder / SNAPSHOT.name).write_text(json.dumps(ratios(results), indent=1) + "\n")
    return list(regressions(results, cases, snapshot))
