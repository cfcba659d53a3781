# SPDX-License-Identifier: GPL-2.0
"""Each request gets the PD, the receive and the CQ of the SRQ that it names."""

import re

import pytest
from harness import programs
from harness.packets import Capture, Op, write_pcap
from harness.process import run
from harness.verbs import connect, pattern, transfer
from middleware.traffic import over_rdma
from pyverbs import enums as e
from verbs.on_demand import unpin
from verbs.support import Remote

from xrc.support import INVALID_SRQ_NAK, XRC, joined, open_domain

pytestmark = pytest.mark.provider
OPERATIONS = ("send", "write", "read")


@pytest.mark.debug
def test_one_connection_serves_several_srqs(pair):
    a, b = joined(pair)
    other = b.another_srq()
    for seed, end in enumerate((b, other, b)):
        for operation in OPERATIONS:
            for length in (1, 1024, 20001):
                transfer(a.to(end), end, operation, length, count=3, seed=seed)
    other.set_word(5)
    request = a.to(other).request(e.IBV_WR_ATOMIC_FETCH_AND_ADD, 8)
    request.set_wr_atomic(other.rkey, other.address, 2)
    a.qp.post_send(request)
    a.complete()
    assert (a.word(), other.word()) == (5, 7)

    other.post_recv(0, wr_id=9)
    a.post_rdma(e.IBV_WR_RDMA_WRITE_WITH_IMM, other, 3000, immediate=4)
    (done,) = other.complete()
    assert (done.wr_id, done.imm_data, done.byte_len) == (9, 4, 3000)
    assert (done.qp_num, done.src_qp) == (b.qpn, other.srqn)
    assert b.is_idle()


def test_on_demand_regions(pair):
    a, b = joined(pair)
    caps = b.context.query_device_ex().odp_caps.xrc_odp_caps
    assert caps & e.IBV_ODP_SUPPORT_SRQ_RECV and caps & e.IBV_ODP_SUPPORT_READ
    for operation in OPERATIONS:
        unpin(b, "explicit")
        with b.counting("odp_faults"):
            transfer(a, b, operation, 20000)


@pytest.mark.debug
@pytest.mark.parametrize("opcode", (e.IBV_WR_SEND, e.IBV_WR_RDMA_WRITE, e.IBV_WR_RDMA_READ))
def test_an_srq_of_another_domain_is_out_of_reach(pair, kernel_log, opcode):
    a, b = joined(pair)
    stranger = b.another_srq(open_domain(b.context))
    stranger.post_recv(100)
    stranger.memory[:100], a.memory[:100] = pattern(100, 1), pattern(100, 2)
    a.to(stranger).post_rdma(opcode, stranger, 100)
    assert a.statuses() == [e.IBV_WC_REM_INV_REQ_ERR]
    assert b.next_event() == e.IBV_EVENT_QP_ACCESS_ERR
    assert (stranger.memory[:100], a.memory[:100]) == (pattern(100, 1), pattern(100, 2))
    assert stranger.is_idle()
    assert kernel_log.lines(f"named SRQ {stranger.srqn}, which is not in its XRC domain")


def test_a_key_counts_only_in_the_pd_of_the_named_srq(pair):
    a, b = joined(pair)
    other = b.another_srq()
    transfer(a.to(other), other, "read", 8)
    a.memory[:8] = b"intruder"
    a.to(b).post_rdma(e.IBV_WR_RDMA_WRITE, Remote(other.address, other.rkey), 8)
    assert a.statuses() == [e.IBV_WC_REM_ACCESS_ERR]
    assert other.memory[:8] != b"intruder"


def test_a_number_that_does_not_fit_is_not_cut_to_one_that_does(pair):
    a, b = joined(pair)
    b.post_recv(8)
    a.remote_srq |= 1 << 24
    a.post_send(8)
    assert a.statuses() == [e.IBV_WC_LOC_QP_OP_ERR]
    assert b.is_idle()


def test_a_failed_target_leaves_the_srq_alone_and_can_be_connected_again(pair):
    a, b = joined(pair)
    transfer(a, b, "send", 8)
    b.post_recv(8, wr_id=3)
    b.move_to(e.IBV_QPS_ERR)
    assert b.next_event() == e.IBV_EVENT_QP_LAST_WQE_REACHED
    assert b.stays_idle()
    for end in (a, b):
        end.reset()
    connect(a, b)
    a.post_send(8)
    assert b.complete()[0].wr_id == 3


def test_an_srq_whose_cq_has_overflowed_takes_no_more(pair):
    a, b = joined(pair)
    small = b.another_srq(completions=1)
    for _ in range(small.cq.cqe + 2):
        small.post_recv(8)
    for _ in range(small.cq.cqe + 1):
        a.to(small).post_send(8)
        a.complete()
    assert b.next_event() == e.IBV_EVENT_CQ_ERR
    transfer(a.to(b), b, "send", 8)
    a.to(small).post_send(8)
    assert a.statuses() == [e.IBV_WC_REM_INV_REQ_ERR]


def test_a_lossy_link(wire):
    a, b = joined(wire, size=1 << 20)
    other, before = b.another_srq(), a.device.counter("tx_resent_packets")
    wire.set_faults("netem loss 3% duplicate 1% delay 1ms reorder 95%")
    for seed, operation in enumerate(OPERATIONS):
        for end in (b, other):
            transfer(a.to(end), end, operation, 20001, count=16, seed=seed)
    assert a.device.counter("tx_resent_packets") > before


def test_the_frames(pair, tmp_path):
    pair.set_offloads(False)
    a, b = joined(pair)
    with Capture(pair.a) as capture:
        for operation in OPERATIONS:
            transfer(a, b, operation, 5001)
        a.remote_srq ^= 1
        a.post_send(8)
        a.poll()
    *requests, _ = capture.sent()
    assert {frame.body[:4] for frame in requests} == {b.srqn.to_bytes(4)}
    assert capture.received()[-1].body[0] == INVALID_SRQ_NAK
    assert all(frame.has_right_icrc() for frame in capture.frames())
    (write,) = {frame.body for frame in requests if frame.opcode == XRC | Op.WRITE_FIRST}
    assert (write[4:12], len(write)) == (b.address.to_bytes(8), 4 + 16 + 1024)

    write_pcap(tmp_path / "xrc.pcap", capture.frames())
    decoded = run(
        "tshark", "-n", "-r", tmp_path / "xrc.pcap", "-O", "infiniband", timeout=150
    ).output
    names = re.findall(r"Opcode: Extended Reliable Connection \(XRC\) - (.*) \(", decoded)
    assert len(names) == len(capture.frames()) and "Malformed" not in decoded
    messages = ("SEND", "RDMA WRITE", "RDMA READ response")
    parts = {f"{kind} {part}" for kind in messages for part in ("First", "Middle", "Last")}
    assert set(names) == parts | {"SEND Only", "RDMA READ Request", "Acknowledge"}


def test_ibv_xsrq_pingpong(pair):
    port = programs.new_port()

    def argv(host):
        where = ["-d", host.device, "-g", host.gid_index(4), "-p", port]
        return ["ibv_xsrq_pingpong", *where, "-s", 5000, "-n", 20]

    with over_rdma(pair, 2 * 20 * 5):
        started = programs.start_both(
            pair.a, [*argv(pair.a), pair.b.ipv4], pair.b, argv(pair.b), port
        )
        assert all("success" in output for output in programs.finish_both(started))


SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    "verb", ["write", *(pytest.param(verb, marks=SLOW) for verb in ("send", "read", "atomic"))]
)
def test_perftest(pair, verb):
    size = [] if verb == "atomic" else ["-s", 65536]
    with over_rdma(pair, 40):
        row = programs.perftest(pair.a, pair.b, f"ib_{verb}_bw", "-c", "XRC", "-n", 40, *size)
    assert row[1] == 40
