# SPDX-License-Identifier: GPL-2.0
"""A queue pair's packets all arrive, and in order, whichever CPUs run it."""

import pytest
from harness import programs

SIGNS_OF_DISORDER = {"out_of_seq_request", "rx_held_packets", "rx_uc_dropped"}
# A second for each try: a virtual CPU that shares a core can stand still for half of one.
LONG_TIMEOUT = ("-u", 18)


@pytest.mark.parametrize(
    ("program", "options"),
    [
        ("ib_send_bw", ("-c", "UC", "-s", 1000000, "-n", 40)),
        ("ib_write_bw", ("-s", 3000, "-n", 10000, *LONG_TIMEOUT)),
        ("ib_read_bw", ("-s", 100000, "-n", 600, *LONG_TIMEOUT)),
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


def test_a_uc_receiver_that_is_busy_sending_holds_its_peer_back(pair):
    """One end sends frame by frame, so its passes take far longer than its peer's."""
    segmentation = ("ethtool", "-K", pair.a.netdev, "tx-udp-segmentation")
    before = pair.a.device.counters()
    pair.a.run(*segmentation, "off")
    try:
        options = ("-b", "-c", "UC", "-s", 1000000, "-n", 40)
        for _ in range(3):
            programs.perftest(pair.a, pair.b, "ib_send_bw", *options)
    finally:
        pair.a.run(*segmentation, "on")
        changes = pair.a.device.changes(before)
        assert "rx_backlog_full" not in changes, changes
    assert changes["rdma_recvs"] == 3 * 40
