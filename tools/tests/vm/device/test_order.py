# SPDX-License-Identifier: GPL-2.0
"""A queue pair's packets stay in order, whichever CPUs run it."""

import pytest
from harness import programs

SIGNS_OF_DISORDER = {"out_of_seq_request", "rx_held_packets", "rx_uc_dropped"}


@pytest.mark.parametrize(
    ("program", "options"),
    [
        ("ib_send_bw", ("-c", "UC", "-s", 1000000, "-n", 40)),
        ("ib_write_bw", ("-s", 3000, "-n", 10000)),
        ("ib_read_bw", ("-s", 100000, "-n", 600)),
    ],
    ids=("uc_send", "write", "read"),
)
def test_nothing_is_reordered_on_a_clean_link(pair, program, options):
    before = [host.device.counters() for host in pair]
    programs.perftest(pair.a, pair.b, program, "-b", *options)
    for host, counters in zip(pair, before, strict=True):
        changes = host.device.changes(counters)
        assert changes["rcvd_pkts"] > 30000
        assert not SIGNS_OF_DISORDER & set(changes), changes
