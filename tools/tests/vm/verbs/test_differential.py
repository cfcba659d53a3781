# SPDX-License-Identifier: GPL-2.0
"""Generated verbs programs, on this driver, on the C driver and across the two.

`tools/tests/programs/differential` writes, runs and compares them.
"""

import re
from pathlib import Path

import pytest
from harness.kernel import RUST, C
from harness.network import Network
from harness.process import run, wait_until
from harness.recipes import PAGES
from pyverbs import enums as e

from verbs.support import BUILT

WORKER_CPUS = Path("/sys/devices/virtual/workqueue/cpumask")
QUICK = range(1, 301)

OPERATIONS_AND_FAULTS = {
    "RC": """send send_immediate send_invalidate write write_immediate read compare_swap fetch_add
        bind invalidate bad_source bad_destination bad_rkey bad_range no_region_right
        no_window_right closed_window no_qp_right no_read_depth bad_invalidate bad_bind
        short_receive bad_receive no_receive silent_peer""",
    "UC": """send send_immediate write write_immediate bind bad_source bad_rkey bad_range
        no_region_right no_qp_right short_receive bad_receive no_receive""",
    "UD": """send send_immediate bad_source short_receive bad_receive no_receive wrong_qkey
        own_qkey long_datagram""",
}
STATUSES = (
    "local access error",
    "local length error",
    "local protection error",
    "memory management operation error",
    "remote access error",
    "remote invalid request error",
    "remote operation error",
    "RNR retry counter exceeded",
    "transport retry counter exceeded",
    "Work Request Flushed Error",
)
EVENTS = (
    "communication established",
    "invalid request local work queue error",
    "last WQE reached",
    "local access violation work queue error",
    "send queue drained",
    "SRQ limit reached",
)
STATES = (e.IBV_QPS_RTR, e.IBV_QPS_RTS, e.IBV_QPS_SQD, e.IBV_QPS_SQE, e.IBV_QPS_ERR)
TO_REACH = {
    *(f"{kind} {name}" for kind, names in OPERATIONS_AND_FAULTS.items() for name in names.split()),
    *(f"status {status}" for status in STATUSES),
    *(f"event {event}" for event in EVENTS),
    *(f"state {int(state)}" for state in STATES),
    *(f"several packets of {mtu}" for mtu in (256, 512, 1024, 2048, 4096)),
    *("inline", "fence", "unsignalled", "notification", "empty SGE", "empty message"),
    *("short read, then write", "long read, then write", "read, then invalidate"),
    *("access through a window", "PSN wrap", "reconnection"),
}


@pytest.fixture(scope="module")
def differential(lab):
    """Runs seeds on two hosts with each driver.

    All of it stays on one CPU, where no packet can overtake another: UC would lose the message.
    """
    lab.drop_unused()
    with Network(lab.module) as network:
        hosts = [network.host() for _ in range(4)]
        network.bridge(*hosts, mtu=9000)
        words = ["taskset", "1", BUILT / "programs/differential"]
        for host, driver in zip(hosts, (RUST, RUST, C, C), strict=True):
            host.set_offloads(True)
            wait_until(host.add_device(driver).is_active, f"the port of {host} to come up")
            words += [host.device, host.gid_index(4), host.gid_index(6)]

        def run_seeds(seeds, *disabled_rule):
            arguments = seeds[0], seeds[-1], *disabled_rule
            return run(*words, *arguments, check=False, timeout=120 + 2 * len(seeds))

        before = WORKER_CPUS.read_text()
        WORKER_CPUS.write_text("1")
        yield run_seeds
        WORKER_CPUS.write_text(before)


def expect_agreement(differential, seeds):
    program = differential(seeds)
    if program.status != 0:
        pytest.fail(program.output, pytrace=False)
    assert program.output.endswith(f"\n{len(seeds)} passed, 0 failed\n")
    return program.output


@pytest.mark.debug
@pytest.mark.timeout(900)
def test_the_drivers_differ_only_as_documented(differential):
    output = expect_agreement(differential, QUICK)
    assert TO_REACH - set(re.findall(r"^reached (.+) \d+$", output, re.MULTILINE)) == set()

    uses = dict(re.findall(r"^rule (\w+) (\d+)$", output, re.MULTILINE))
    assert [rule for rule, count in uses.items() if count == "0"] == []
    table = (PAGES / "verbs.md").read_text().split("| Why | Rule |")[1].split("\n\n")[0]
    assert set(re.findall(r"`(\w+)` \|$", table, re.MULTILINE)) == set(uses)


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        ("header_flag_on_ud_only", r"receive \(no_fault\): wc_flags is 0, not 0x1"),
        ("exact_read_depth", r"max_rd_atomic is (3, not 4|[57], not 8|100, not 128)"),
    ],
    ids=["completion", "attribute"],
)
def test_a_difference_without_a_rule_is_reported(differential, rule, complaint):
    program = differential(range(1, 11), rule)
    assert program.status == 1
    for pairing in ("us-us", "us-c", "c-us"):
        assert re.search(rf"^Seed \d+, {pairing}, .*{complaint}$", program.output, re.MULTILINE)
    seed = re.match(r"Seed (\d+)", program.output)[1]
    assert f"The program of seed {seed}," in program.output
    assert f"make soak-differential SEEDS={seed}-{seed}\n" in program.output


@pytest.mark.soak
@pytest.mark.soak_differential
@pytest.mark.timeout(0)
def test_many_programs(differential, request, capsys):
    output = expect_agreement(differential, request.config.option.seeds)
    with capsys.disabled():
        print(output)
