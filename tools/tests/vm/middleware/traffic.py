# SPDX-License-Identifier: GPL-2.0
"""Proof that a program used RDMA, and not TCP or shared memory."""

import contextlib


@contextlib.contextmanager
def over_rdma(pair, packets):
    """What runs inside must bring the two devices at least this many packets, across the veth."""

    def received():
        return sum(host.device.counter("rcvd_pkts") for host in pair)

    before, frames = received(), pair.a.packets_sent()
    yield
    assert received() - before >= packets
    assert pair.a.packets_sent() > frames
