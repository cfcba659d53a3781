# SPDX-License-Identifier: GPL-2.0
"""rdma-core's example programs, and perftest's options."""

import re

import pytest
from harness import programs
from harness.process import wait_until

from middleware.traffic import over_rdma

COUNT = 20
GROUP = "233.252.0.9"


@pytest.mark.parametrize(
    ("transport", "options"),
    [
        ("rc", "--events"),
        ("rc", "--odp"),
        ("rc", "--odp --iodp"),
        ("rc", "--new_send"),
        pytest.param("rc", "--dm", marks=pytest.mark.provider),
        ("uc", ""),
        ("ud", "--events"),
        ("srq", ""),
        ("srq", "--odp --events"),
    ],
)
def test_pingpong(pair, transport, options):
    program, size = f"ibv_{transport}_pingpong", 1000 if transport == "ud" else 5000
    with over_rdma(pair, 2 * COUNT):
        programs.pingpong(pair.a, pair.b, *options.split(), program=program, size=size, count=COUNT)


def test_rstream(pair):
    port = programs.new_port()
    common = ["rstream", "-p", port, "-S", 20000, "-C", 10, "-I", 2, "-T", "verify"]
    client, server = [*common, "-s", pair.b.ipv4], [*common, "-b", pair.b.ipv4]
    with over_rdma(pair, 40 * 19):
        outputs = programs.finish_both(
            programs.start_both(pair.a, client, pair.b, server, port, programs.listens_on_cm)
        )
    for output in outputs:
        assert re.search(r"^custom +19k +10 +2 ", output, re.MULTILINE), output
        assert "failed" not in output


def test_mckey(pair):
    common = ["stdbuf", "-oL", "mckey", "-m", GROUP, "-C", COUNT, "-S", 500]
    with over_rdma(pair, COUNT):
        receiver = pair.b.start(*common, "-b", pair.b.ipv4)
        receiver.wait_for_output("joined dgid")
        sender = pair.a.start(*common, "-b", pair.a.ipv4, "-s")
        outputs = programs.finish_both((sender, receiver))
    assert all("data transfers complete" in o and "return status 0" in o for o in outputs), outputs
    wait_until(
        lambda: GROUP not in pair.b.run("ip", "maddress").output.split(), "the host to leave"
    )


OPTIONS = ["--use-srq", "--odp", "-b", "-q 4", "-l 4", "-I 64", "-e"]
PROGRAMS = [
    *(("RC", verb) for verb in ("send", "write", "read", "atomic")),
    ("UC", "send"),
    ("UC", "write"),
    ("UD", "send"),
]
# What perftest itself refuses.
NOT_OFFERED = {
    "--use-srq": {"write", "read", "atomic"},
    "--odp": {"UC"},
    "-I 64": {"read", "atomic"},
    "-e": {"write"},
}


def perftest_cases():
    """The quick part has each option on two programs, and each program with some option."""
    for row, option in enumerate(OPTIONS):
        offered = [case for case in PROGRAMS if NOT_OFFERED.get(option, set()).isdisjoint(case)]
        for column, (transport, verb) in enumerate(offered):
            quick = (column - 2 * row) % len(offered) < 2
            yield pytest.param(transport, verb, option, marks=() if quick else pytest.mark.slow)


@pytest.mark.parametrize(("transport", "verb", "option"), list(perftest_cases()))
def test_perftest(pair, transport, verb, option):
    size = 8 if verb == "atomic" else 64 if "-I" in option else 1000 if transport == "UD" else 5000
    words = ["-c", transport, "-n", 40, *option.split(), *(["-s", size] * (verb != "atomic"))]
    with over_rdma(pair, 40):
        row = programs.perftest(pair.a, pair.b, f"ib_{verb}_bw", *words)
    assert row[0] == size
    assert row[1] >= 40
