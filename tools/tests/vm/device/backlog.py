# SPDX-License-Identifier: GPL-2.0
"""Senders whose packets wait in the queue of their own interface."""

import socket

from harness.process import wait_until
from harness.verbs import GRH_SIZE, QKEY, Endpoint, connect
from pyverbs import enums as e

TYPES = {"rc": e.IBV_QPT_RC, "uc": e.IBV_QPT_UC, "ud": e.IBV_QPT_UD}
# A tbf cuts a batch that is longer than its burst into packets, and keeps any other whole.
BURSTS = {"cut": "16k", "whole": "100k"}
DISCARD_PORT = 9


def trickle(burst="cut"):
    """One packet in a second, and no drops."""
    return f"tbf rate 8kbit burst {BURSTS[burst]} limit 64m"


def release(pair):
    pair.a.shape("tbf rate 1gbit burst 100k limit 64m")
    # Until a packet joins it, the queue sleeps as long as the old rate asked.
    with pair.a.entered(), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as plain:
        plain.sendto(b"", (pair.b.ipv4, DISCARD_PORT))


def burst_of_sends(a, b, length, count):
    """Posts them all at once, with their receives."""
    requests = [a.request(e.IBV_WR_SEND, length) for _ in range(count)]
    if a.qp_type == e.IBV_QPT_UD:
        ah = a.ah(b.ip)
        for request in requests:
            request.set_wr_ud(ah, b.qpn, QKEY)
    else:
        connect(a, b, timeout=20)
    for _ in range(count):
        b.post_recv(GRH_SIZE + length)
    a.post_together(*requests)


def backed_up(pair, kind, a=None):
    """Two ends, with far more posted than a QP may have queued. Also returns the count."""
    length, count = (1024, 1000) if kind == "ud" else (60000, 32)
    a = a or Endpoint(pair.a, TYPES[kind], depth=count)
    b = Endpoint(pair.b, TYPES[kind], depth=count)
    burst_of_sends(a, b, length, count)
    return a, b, count


def wait_for_a_backlog(host):
    wait_until(lambda: host.queued_bytes() > 4096, "packets in the queue")
