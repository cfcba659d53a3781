# SPDX-License-Identifier: GPL-2.0
"""If no response is lost, a READ sees memory as it was before the requests behind it."""

import pytest
from harness.verbs import pattern
from pyverbs import enums as e

from verbs.support import joined
from verbs.window import Window

pytestmark = pytest.mark.debug
lengths = pytest.mark.parametrize("length", [8, 4096, 30000, 100000])

SIZE = 1 << 18
# Where the requester keeps what it sends after the READ.
SPARE = SIZE - 8
ROUNDS = 8


def overwrite(a, b, kind, offset):
    """A request that changes the word at an offset of `b`."""
    if kind == "write":
        return a.rdma_request(e.IBV_WR_RDMA_WRITE, b, 8, SPARE, offset)
    if kind == "send":
        b.post_recv(8, offset)
        return a.request(e.IBV_WR_SEND, 8, SPARE)
    request = a.request(e.IBV_WR_ATOMIC_FETCH_AND_ADD, 8, SPARE)
    request.set_wr_atomic(b.rkey, b.address + offset, 1)
    return request


@lengths
@pytest.mark.parametrize("kind", ["write", "send", "atomic"])
def test_a_later_request_changes_the_same_bytes(pair, kind, length):
    a, b = joined(pair, size=SIZE)
    for seed in range(ROUNDS):
        b.memory[:length] = old = pattern(length, seed)
        read = a.rdma_request(e.IBV_WR_RDMA_READ, b, length)
        a.post_together(read, overwrite(a, b, kind, length - 8))
        a.complete(2)
        assert b.memory[length - 8 : length] != old[-8:]
        as_it_was = a.memory[:length] == old
        assert as_it_was, f"in round {seed}"


@lengths
def test_a_later_send_invalidates_its_key(pair, length):
    a, b = joined(pair, size=SIZE)
    for seed in range(ROUNDS):
        window = Window(b, e.IBV_MW_TYPE_2).bind(start=0, length=length)
        b.memory[:length] = old = pattern(length, seed)
        b.post_recv(8, SPARE)
        read = a.rdma_request(e.IBV_WR_RDMA_READ, window, length)
        a.post_together(read, a.request(e.IBV_WR_SEND_WITH_INV, 8, SPARE, immediate=window.rkey))
        a.complete(2)
        assert b.complete()[0].imm_data == window.rkey
        as_it_was = a.memory[:length] == old
        assert as_it_was, f"in round {seed}"
