# SPDX-License-Identifier: GPL-2.0
"""Verbs called from the kernel, by the scenarios of tools/tests/kernel."""

import pytest
from pyverbs import enums as e
from pyverbs.wr import SGE, SendWR

from verbs.kernel_modules import holding, scenario
from verbs.support import Remote, joined

pytestmark = [pytest.mark.debug, pytest.mark.usefixtures("consumer_module")]
every_type = pytest.mark.parametrize("qp_type", ["rc", "uc", "ud"])
with_and_without_srq = pytest.mark.parametrize("srq", [0, 1], ids=["rq", "srq"])

POLL_CONTEXTS = {"softirq": 0, "workqueue": 1, "direct": 3}


@every_type
@with_and_without_srq
@pytest.mark.short
def test_send(pair, qp_type, srq):
    scenario(pair, "send", qp_type, 1000 if qp_type == "ud" else 30001, srq, version=4 + 2 * srq)


@every_type
def test_inline(pair, qp_type):
    scenario(pair, "inline", qp_type)


@pytest.mark.parametrize("qp_type", ["rc", "uc"])
def test_write(pair, qp_type):
    scenario(pair, "write", qp_type, 20001)


@pytest.mark.short
def test_read(pair):
    scenario(pair, "read", "rc", 100001)


@pytest.mark.parametrize(
    "ending", [e.IBV_QPS_RTS, e.IBV_QPS_RESET, e.IBV_QPS_ERR], ids=["silence", "reset", "error"]
)
def test_an_ack_that_waits_for_an_answer_is_not_lost(pair, ending):
    scenario(pair, "ping_pong", "rc", int(ending))


def test_atomics(pair):
    scenario(pair, "atomics")


@every_type
def test_a_bad_request_is_refused_when_posted(pair, qp_type):
    scenario(pair, "bad_posts", qp_type)


@pytest.mark.parametrize("page_size", [512, 2048, 4096, 8192, 65536, 2 << 20])
@pytest.mark.short
def test_fast_registration(pair, page_size):
    assert page_size < 4096 or scenario(pair, "port")["page_size_cap"] & page_size
    for offset in (0, page_size // 2 + 3, page_size - 1):
        scenario(pair, "fast_registration", "rc", page_size, offset)


@pytest.mark.parametrize(
    ("on_demand", "prefetch"), [(0, 0), (1, 0), (1, 1)], ids=["pinned", "on demand", "prefetched"]
)
def test_a_region_over_the_callers_memory(pair, on_demand, prefetch):
    scenario(pair, "user_region", "rc", on_demand, prefetch)


def test_the_longest_fast_registration(pair):
    assert scenario(pair, "registration_limit")["pages"] >= 512


@pytest.mark.parametrize("by_peer", [0, 1], ids=["local", "send"])
@pytest.mark.parametrize("again", [0, 1], ids=["left free", "registered again"])
def test_an_invalidated_key_is_dead(pair, by_peer, again):
    scenario(pair, "invalidate", "rc", by_peer, again)


def test_a_registration_lends_no_pages_that_were_mapped_after_it(pair):
    scenario(pair, "stale_registration", "rc")


@every_type
@with_and_without_srq
@pytest.mark.parametrize("context", POLL_CONTEXTS)
def test_drain(pair, qp_type, srq, context):
    scenario(pair, "drain", qp_type, srq, POLL_CONTEXTS[context])


@every_type
@pytest.mark.parametrize("one_device", [False, True], ids=["two devices", "one device"])
def test_a_handler_polls_and_posts_and_never_runs_inside_a_verb(pair, qp_type, one_device):
    scenario([pair.a, pair.a] if one_device else pair, "handler", qp_type, 300)


@every_type
@with_and_without_srq
@pytest.mark.short
def test_posting_with_interrupts_off(pair, qp_type, srq):
    scenario(pair, "interrupts_off", qp_type, srq)


def test_arming_reports_missed_completions(pair):
    scenario(pair, "missed_events")


@pytest.mark.parametrize(("mtu", "active"), [(1500, 1024), (9000, 4096)])
def test_phys_mtu(lab, mtu, active):
    port = scenario(lab.pair(mtu=mtu), "port")
    assert (port["phys_mtu"], port["active_mtu"]) == (mtu, active)


def test_a_dma_region_gives_no_remote_rights(pair):
    scenario(pair, "remote_dma_region")


@pytest.mark.parametrize("key_name", ["dma_key", "registered_key"])
def test_a_user_qp_cannot_use_a_kernel_key(pair, key_name):
    with holding(pair, "hold_keys") as held:
        address, key = held["address"], held[key_name]

        a, b = joined(pair)
        b.post_recv(100)
        a.post(e.IBV_WR_SEND, [SGE(address, 100, key)])
        assert a.statuses() == [e.IBV_WC_LOC_PROT_ERR]
        assert b.is_untouched()

        a, b = joined(pair)
        a.receive([SGE(address, 100, key)])
        b.send(100)
        assert a.statuses() == [e.IBV_WC_LOC_PROT_ERR]

        a, b = joined(pair)
        b.post(e.IBV_WR_RDMA_READ, [b.sge(100)], Remote(address, key))
        assert b.statuses() == [e.IBV_WC_REM_ACCESS_ERR]
        assert b.is_untouched()

        a, b = joined(pair)
        a.qp.post_send(SendWR(opcode=e.IBV_WR_LOCAL_INV, imm_data=key))
        assert a.statuses() != [e.IBV_WC_SUCCESS]
