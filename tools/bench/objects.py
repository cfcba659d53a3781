# SPDX-License-Identifier: GPL-2.0
"""What perftest cannot measure, through objects.c: the cost of many objects."""

from pathlib import Path

from harness.process import run

from bench.model import Sample
from bench.testbed import Link, Testbed

PROGRAM = Path(__file__).parents[2] / "results/programs/bench_objects"


def objects(testbed: Testbed, link: Link, mode: str, amount: int, contender: str) -> Sample:
    ends = [(host.device, host.gid_index()) for host in testbed.pair(contender, link)]
    output = run(PROGRAM, *ends[0], *ends[1], mode, amount, timeout=120).output
    figures = (line.partition(" ") for line in output.splitlines())
    return {metric: float(value) for value, _, metric in figures}
