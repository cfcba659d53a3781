# SPDX-License-Identifier: GPL-2.0
"""Unmodified rdma-core and perftest programs, against this driver and against the C driver."""

import itertools
from functools import partial

import pytest
from harness import programs


def run_perftest(program, cm, client, server, version):
    size = 20000 if program.endswith("bw") else 64
    row = programs.perftest(client, server, program, "-s", size, "-n", 20, version=version, cm=cm)
    assert row[:2] == [size, 20]


PROGRAMS = {
    "ibv_rc_pingpong": programs.pingpong,
    "ibv_ud_pingpong": partial(programs.pingpong, program="ibv_ud_pingpong", size=1000),
    "rping": programs.rping,
    "ucmatose": partial(programs.cm_example, program="ucmatose"),
    "udaddy": partial(programs.cm_example, program="udaddy"),
} | {
    f"ib_{verb}_{kind}{'_R' * cm}": partial(run_perftest, f"ib_{verb}_{kind}", cm)
    for cm in (False, True)
    for verb in ("send", "write", "read")
    for kind in ("bw", "lat")
}


def cases():
    """The cross-product. The quick part has each program once in each pairing, and each pairing
    with every setting."""
    settings = list(itertools.product((4, 6), (True, False)))
    for shift, pairing in enumerate(("us-us", "us-c", "c-us")):
        for place, (version, offloads) in enumerate(settings):
            for index, name in enumerate(PROGRAMS):
                marks = [pytest.mark.short] * (pairing == "us-us")
                marks += [pytest.mark.slow] * ((index + shift) % len(settings) != place)
                yield pytest.param(
                    name,
                    pairing,
                    version,
                    offloads,
                    id=f"{name}-{pairing}-ipv{version}-offloads_{'on' if offloads else 'off'}",
                    marks=marks,
                )


@pytest.mark.parametrize(("name", "pairing", "version", "offloads"), list(cases()))
def test_program(lab, name, pairing, version, offloads):
    pair = lab.pair(pairing)
    pair.set_offloads(offloads)
    before = [host.device.counter("rcvd_pkts") for host in pair]
    PROGRAMS[name](pair.a, pair.b, version=version)
    for host, count in zip(pair, before, strict=True):
        assert host.device.counter("rcvd_pkts") > count
