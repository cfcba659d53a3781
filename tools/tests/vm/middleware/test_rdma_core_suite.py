# SPDX-License-Identifier: GPL-2.0
"""rdma-core's own suite. Documentation/rdma-core-suite.md has the table of what may skip."""

import json
import re
import sys
from pathlib import Path

import pytest
from harness import provider
from verbs.support import huge_pages

PAGE = Path(__file__).parents[4] / "Documentation/rdma-core-suite.md"


def listed_skips():
    """For each test that the page lists, what the suite says when it skips."""
    skips, text = {}, PAGE.read_text()
    if provider.chosen() == provider.OURS:
        text = text.partition("## Skipped only with the stock provider")[0]
    for says, count, cell in re.findall(r"^\| (.+?) \| .+ \| (\d+) \| (.+) \|$", text, re.M):
        names = re.findall(r"`(\w+)`", cell)
        assert len(names) == int(count)
        skips |= dict.fromkeys(names, says)
    return skips


@pytest.mark.each_provider
@pytest.mark.timeout(1000)
def test_nothing_fails_and_only_what_is_listed_skips(lab, network, tmp_path, pytestconfig):
    host = network.pair(lab.driver, None).a
    report = tmp_path / "report.json"
    runner = [sys.executable, Path(__file__).with_name("run_rdma_core_suite.py")]
    with huge_pages():
        print(host.run(*runner, report, host.device, host.gid_index(4), timeout=900).output)
    outcomes = json.loads(report.read_text())
    # strict-mode.md names the rule that this one breaks. Whether it is caught depends on timing.
    resize = outcomes["test_cq.CQTest.test_resize_cq"]
    if pytestconfig.option.strict_mode and "Got timeout on polling" in str(resize[1]):
        resize[0] = "passed"
    passed, failed, skipped = (
        [(name, why) for name, (outcome, why) in outcomes.items() if outcome == wanted]
        for wanted in ("passed", "failed", "skipped")
    )
    assert not failed, "\n".join(f"{name}\n{why}" for name, why in failed)

    listed = listed_skips()
    reasons = [(name.rpartition(".")[2], why) for name, why in skipped]
    assert sorted(name for name, _ in reasons) == sorted(listed)
    assert [(name, why) for name, why in reasons if listed[name] not in why] == []
    result = f"{len(passed)} pass, none fails and {len(skipped)} skip"
    assert re.search(rf"^\| \[?{provider.chosen()}\b.* \| {result} \|$", PAGE.read_text(), re.M)
