# SPDX-License-Identifier: GPL-2.0
"""Runs rdma-core's own tests, each in a forked process, and writes their outcomes as JSON.

A test that fails can crash a later one in the same process, and a new interpreter for each would
spend most of its time importing. The tests of particular vendors' hardware are left out.

Usage: run_rdma_core_suite.py REPORT DEVICE GID_INDEX
"""

import gzip
import importlib
import json
import os
import signal
import sys
import tempfile
import time
import unittest
from pathlib import Path

SUITE = Path("/usr/share/doc/rdma-core/tests")
SECONDS_FOR_A_TEST = 120


def unpack(folder):
    folder.mkdir()
    for source in SUITE.glob("*.py*"):
        if not source.name.startswith(("test_mlx5", "test_efa")):
            with (gzip.open if source.suffix == ".gz" else open)(source, "rb") as file:
                (folder / source.name.removesuffix(".gz")).write_bytes(file.read())


def flatten(suite):
    for member in suite:
        yield from flatten(member) if isinstance(member, unittest.TestSuite) else [member]


def outcome_of(test):
    result = unittest.TestResult()
    unittest.TestSuite([test]).run(result)
    if problems := result.errors + result.failures:
        return "failed", problems[0][1]
    return ("skipped", result.skipped[0][1]) if result.skipped else ("passed", "")


def run_forked(test):
    with tempfile.TemporaryFile("w+") as channel:
        if (child := os.fork()) == 0:
            try:
                signal.alarm(SECONDS_FOR_A_TEST)
                json.dump(outcome_of(test), channel)
                channel.flush()
            finally:
                os._exit(0)
        status = os.waitpid(child, 0)[1]
        channel.seek(0)
        text = channel.read()
        return json.loads(text) if text else ("failed", f"ended with wait status {status}")


def main(report, device, gid_index):
    folder = Path(report).parent / "tests"
    unpack(folder)
    sys.path[:0] = [str(folder), str(folder.parent)]
    sys.argv[1:] = ["--dev", device, "--gid", gid_index]
    importlib.import_module("args_parser").parser.parse_args()
    outcomes = {}
    for test in flatten(
        unittest.TestLoader().loadTestsFromModule(importlib.import_module("tests"))
    ):
        name, start = test.id().removeprefix("tests."), time.monotonic()
        outcomes[name] = run_forked(test)
        print(f"{name}: {outcomes[name][0]} in {time.monotonic() - start:.1f} s", flush=True)
    Path(report).write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
