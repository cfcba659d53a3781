# SPDX-License-Identifier: GPL-2.0
"""What the benchmark refuses, and what it calls worse. Its `machines` group runs the rest."""

import os
import shutil

import pytest
from conftest import CHECKOUT

# It connects to nothing. A host's name says what is wrong with it.
SSH = """#!/bin/sh
echo "warning: a login may print this" >&2
case $4:$5 in
user*:*id*) echo 1000 ;;
*:*"id -u") echo 0 ;;
*:*SSH_CONNECTION) [ "${4#*touch}" = "$4" ] && echo 192.0.2.9 1 192.0.2.1 22 ;;
bare*:*iperf3) exit 1 ;;
*:*"command -v"*) echo /usr/bin/it ;;
*:*address*) echo '[{"ifname": "eth0"}]' ;;
esac
"""


@pytest.mark.parametrize(
    ("between", "message"),
    [
        ("-oProxyCommand=`touch${IFS}ran` b", "failed on -oProxyCommand=`touch${IFS}ran`"),
        ("user@a b", "user@a must log in as root"),
        ("a bare", "bare lacks iperf3"),
        ("a b", "both names lead to 192.0.2.1"),
    ],
)
def test_an_unfit_host_is_named(checkout, tmp_path, between, message):
    for name in ("tools/bench", "tools/tests/vm/harness"):
        shutil.copytree(CHECKOUT / name, checkout.path / name)
    (tmp_path / "ssh").write_text(SSH)
    (tmp_path / "ssh").chmod(0o755)
    path = f"PATH={tmp_path}:{os.environ['PATH']}"
    result = checkout.run("env", path, "make", "bench", f"BETWEEN={between}")
    assert result.returncode != 0 and message in result.stderr, result.stderr
    assert "Traceback" not in result.stderr
    assert not list(checkout.path.rglob("ran"))


@pytest.mark.parametrize(
    ("ours", "theirs", "is_worse"),
    [
        ([50], [100], False),
        ([60, 50, 50, 60, 50], [100] * 5, False),
        ([50] * 5, [90, 100, 100, 100, 100], False),
        ([53, 50, 53, 50, 53], [100] * 5, True),
        ([None, 50, 50, 50, 50], [100] * 5, True),
    ],
    ids=("steady", "our_outlier", "their_outlier", "regression", "failed_run"),
)
def test_a_count_is_worse_only_if_that_repeats(tmp_path, monkeypatch, ours, theirs, is_worse):
    for name in ("tools", "tools/tests/vm"):
        monkeypatch.syspath_prepend(CHECKOUT / name)
    from bench import cost, model, rounds

    counts = {model.US: iter(ours), model.C: iter(theirs)}

    def measure(contender):
        if (count := next(counts[contender])) is None:
            raise rounds.Failure("the data differs")
        return {model.INSTRUCTIONS: count}

    monkeypatch.setattr(cost, "SNAPSHOT", tmp_path / "snapshot.json")
    cost.SNAPSHOT.write_text('{"row": 0.5}')
    cases, results = [model.Case("row", measure)], model.Results({})
    rounds.run_rounds(cases, 1, results, tmp_path / "cost.json")
    (tmp_path / "out").mkdir()
    assert bool(cost.compare_with_snapshot(results, cases, tmp_path / "out")) == is_worse
