# SPDX-License-Identifier: GPL-2.0
"""Runs the benchmark, inside the virtual machine. Writes GROUP.json and GROUP.md for each group."""

import argparse
import os
import platform
import re
import sys
from dataclasses import replace
from pathlib import Path

from harness import kernel

from bench.cases import COUNTED, GROUPS, TIMED, WATCHED
from bench.cost import compare_with_snapshot
from bench.model import Case, Results
from bench.profile import profiled
from bench.report import report
from bench.rounds import run_rounds, watched
from bench.testbed import Testbed

# scripts/bench-machines runs it, in machines of its own.
MACHINES = "machines"
NAMES = (*GROUPS, MACHINES)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("--only", default="", help=f"some of: {' '.join(NAMES)}")
    parser.add_argument("--case", default="", help="only the cases whose names match this pattern")
    parser.add_argument("--who", default="", help="only the contenders that match this pattern")
    parser.add_argument("--rounds", type=int, help="5, or 1 on the counted clock")
    parser.add_argument(
        "--seconds",
        type=float,
        default=1,
        help="of traffic in a perftest run; a factor for `faults`",
    )
    parser.add_argument("--driver", default=kernel.RUST, help="rxe measures C against itself")
    parser.add_argument("--module", type=Path, default=Path("results/stock/rust_rxe.ko"))
    parser.add_argument("--output", type=Path, default=Path("results/bench"))
    parser.add_argument(
        "--profile", action="store_true", help="show where the last round's time goes"
    )
    parser.add_argument("--plan", action="store_true", help="only print what scripts/bench needs")
    arguments = parser.parse_args()
    arguments.only = arguments.only.replace(",", " ").split() or list(NAMES)
    if unknown := set(arguments.only) - set(NAMES):
        parser.error(f"no such group: {' '.join(unknown)}; there are: {' '.join(NAMES)}")
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("there must be at least one round")
    return arguments


def describe_machine(driver: str) -> dict[str, str]:
    processor = Path("/proc/cpuinfo").read_text().split("model name\t: ")[1].splitlines()[0]
    return {
        "kernel": platform.release(),
        "processor": processor,
        "cpus": f"{os.cpu_count()} {'emulated' if 'TCG' in processor else 'virtual'} CPUs",
        "driver under test": driver,
    }


def _among(case: Case, pattern: str) -> Case:
    contenders = tuple(who for who in case.contenders if re.search(pattern, who))
    targets = tuple(target for target in case.targets if target.contender in contenders)
    return replace(case, contenders=contenders, targets=targets)


def main() -> None:
    arguments = parse_arguments()
    if arguments.plan:
        for kind in (COUNTED, WATCHED, TIMED):
            print(*(group for group in arguments.only if group in kind), end="|")
        print(
            arguments.rounds or 5 if MACHINES in arguments.only else "", arguments.module, sep="|"
        )
        print(arguments.output.resolve())
        return
    kernel.require_virtual_machine()
    module = kernel.Module(arguments.module)
    testbed = Testbed(module, arguments.driver, arguments.seconds, arguments.output)
    log, reports, regressions = kernel.KernelLog(), [], []
    for group in arguments.only:
        cases = [case for case in GROUPS[group](testbed) if re.search(arguments.case, case.name)]
        cases = [watched(_among(case, arguments.who), log) for case in cases]
        if arguments.profile:
            cases = [
                replace(case, measure=profiled(case.measure, case.name, arguments.output))
                for case in cases
            ]
        results = Results(describe_machine(arguments.driver))
        rounds = arguments.rounds or (5 if group in TIMED else 1)
        run_rounds(cases, rounds, results, arguments.output / f"{group}.json")
        # Sampling adds to the count.
        if group == "cost" and not arguments.profile:
            regressions += compare_with_snapshot(results, cases, arguments.output)
        heading = f"## {group}: {rounds} rounds on {results.machine['cpus']}"
        reports.append(f"{heading}\n\n{report(results, cases)}")
        (arguments.output / f"{group}.md").write_text(reports[-1])
    sys.stdout.write("\n" + "\n".join(reports))
    if regressions:
        sys.exit("\n".join(["Worse than the snapshot by more than 5%:", *regressions]))


if __name__ == "__main__":
    main()
