# SPDX-License-Identifier: GPL-2.0
"""Fault rules for packets, requests and verbs, and the file that takes them."""

import contextlib
import errno
import os
import time

import pytest
from harness.packets import Capture
from harness.process import run, wait_until
from harness.rules import FOLDER, Rules
from harness.verbs import ALL_ACCESS, transfer
from pyverbs import enums as e
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR, MW
from pyverbs.pd import PD
from pyverbs.qp import QP, QPCap, QPInitAttr
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr

from verbs.support import FLUSHED, OK, End, each_type, exchange, joined, program_words, refused

pytestmark = pytest.mark.debug
UC, UD = e.IBV_QPT_UC, e.IBV_QPT_UD
both_ways = pytest.mark.parametrize("way", ["tx", "rx"])
near_and_far = pytest.mark.parametrize("is_local", [False, True], ids=["wire", "one device"])


@pytest.fixture
def rules():
    """Gives the device of an end some rules, for this test."""
    with contextlib.ExitStack() as undo:

        def add(end, text):
            file = undo.enter_context(Rules(end.device))
            file.add(text)
            return file

        yield add


def datagram_ends(pair, is_local=False):
    return joined((pair.a, pair.a) if is_local else pair, UD)


def numbers_that_arrive(a, b, sent, expected):
    """Sends datagrams numbered from 1, all at once, and returns those that `b` gets."""
    for index in range(2 * sent):
        b.post_recv(48, 48 * index, wr_id=index)
    requests = []
    for index in range(sent):
        a.set_word(index + 1, 8 * index)
        requests.append(a.request(e.IBV_WR_SEND, 8, 8 * index))
        requests[-1].set_wr_ud(a.peer_ah, a.peer_qpn, a.peer_qkey)
    a.post_together(*requests)
    a.complete(sent)
    arrived = b.complete(expected() if callable(expected) else expected)
    assert b.stays_idle()
    return [b.word(48 * done.wr_id + 40) for done in arrived]


@both_ways
@near_and_far
@pytest.mark.parametrize(
    ("rule", "arrivals", "fired"),
    [
        ("drop every=3", [1, 2, 4, 5], 2),
        ("corrupt nth=2-3", [1, 4, 5, 6], 2),
        ("duplicate nth=5-", [1, 2, 3, 4, 5, 5, 6, 6], 2),
        ("delay 300ms nth=2", [1, 3, 4, 5, 6, 2], 1),
    ],
)
def test_what_becomes_of_packets(pair, rules, way, is_local, rule, arrivals, fired):
    a, b = datagram_ends(pair, is_local)
    errors = b.device.counter("rx_icrc_errors")
    file = rules(a if way == "tx" else b, f"{rule} {way}")
    assert numbers_that_arrive(a, b, 6, len(arrivals)) == arrivals
    assert file.lines() == [f"{rule} {way}  # fired {fired} of 6"]
    assert b.device.counter("rx_icrc_errors") - errors == (fired if "corrupt" in rule else 0)


@both_ways
def test_a_delay_lasts(pair, rules, way):
    a, b = joined(pair, timeout=20)
    rules(a, f"delay 0.4s {way}")
    start = time.monotonic()
    exchange(a, b)
    assert time.monotonic() - start >= 0.4


def test_a_seed_repeats_its_share(pair, rules):
    def survivors(seed):
        a, b = datagram_ends(pair)
        file = rules(a, f"clear; drop tx share=50% seed={seed}")
        return numbers_that_arrive(a, b, 32, lambda: 32 - file.fired()[0])

    first = survivors(7)
    assert 6 <= len(first) <= 26
    assert survivors(7) == first != survivors(8)


def test_a_rule_picks_by_qp_opcode_and_direction(pair, rules):
    (a, b), (c, d) = joined(pair, UC), joined(pair, UC)
    file = rules(a, f"drop tx qp={a.qpn} opcode=write,read; drop rx opcode=0x25")
    transfer(a, b, "send", 3000)
    exchange(b, a)
    c.memory[:4] = a.memory[:4] = b"data"
    b.memory[:4] = bytes(4)
    for source, sink in ((a, b), (c, d)):
        source.post_rdma(e.IBV_WR_RDMA_WRITE, sink, 3000)
        source.complete()
    wait_until(lambda: d.memory[:4] == b"data", "the other QP's write")
    a.post_recv(8)
    b.post(e.IBV_WR_SEND_WITH_IMM, [b.sge(8)])
    wait_until(lambda: file.fired() == [3, 1], "each rule to fire")
    assert b.memory[:4] == bytes(4)
    assert a.is_idle()


def test_a_damaged_frame_is_on_the_wire(wire, rules):
    a, b = joined(wire, UD)
    rules(a, "corrupt tx nth=1")
    with Capture(wire.b) as capture:
        assert numbers_that_arrive(a, b, 2, 1) == [2]
        assert [frame.has_right_icrc() for frame in capture.received()] == [False, True]


@pytest.mark.parametrize("operation", ["write", "read", "send"])
@pytest.mark.parametrize("pairing", ["us-us", "us-c"])
def test_rc_gets_through_all_of_them(any_pair, rules, operation):
    a, b = joined(any_pair, size=1 << 20, timeout=14)
    actions = ["drop", "corrupt", "duplicate", "delay 2ms"]
    text = [f"{action} {way} share=2%" for action in actions for way in ("tx", "rx")]
    file = rules(a, "\n".join(f"{rule} seed={seed}" for seed, rule in enumerate(text)))
    transfer(a, b, operation, 50000, count=16)
    # The data goes one way, and only a few packets come back.
    assert all(file.fired()[operation == "read" :: 2])


@pytest.mark.parametrize("rule", ["duplicate rx", "drop rx every=2", "delay 50ms rx every=2"])
def test_a_rule_loses_no_packet_that_it_has_not_picked(pair, rules, rule):
    a, b = joined(pair, UC, size=2 << 20)
    before, file = b.device.counters(), rules(b, rule)
    a.post_rdma(e.IBV_WR_RDMA_WRITE, b, 2 << 20)
    a.complete()
    wait_until(lambda: file.lines()[0].endswith("of 2048"), "every packet")
    assert "rx_backlog_full" not in b.device.changes(before)


def test_a_qp_that_goes_sends_what_it_has_delayed(pair, rules):
    a, b = joined(pair, UD)
    file = rules(a, "delay 3600s")
    b.post_recv(48)
    for end in (a, b):
        end.send(8)
        end.complete()
    wait_until(lambda: file.fired() == [2], "both to be delayed")
    assert b.is_idle()
    a.close()
    b.complete()


@each_type()
@pytest.mark.parametrize("status", ["REM_ACCESS_ERR", "RETRY_EXC_ERR", "GENERAL_ERR"])
def test_the_nth_request_fails(pair, rules, kernel_log, qp_type, status):
    a, b = joined(pair, qp_type)
    file = rules(a, f"fail request nth=3 status={status}")
    for index in range(4):
        b.post_recv(100)
        a.send(8, wr_id=index)
    assert a.outcomes(4) == [(0, OK), (1, OK), (2, getattr(e, f"IBV_WC_{status}")), (3, FLUSHED)]
    assert a.state() == (e.IBV_QPS_ERR if qp_type == e.IBV_QPT_RC else e.IBV_QPS_SQE)
    b.complete(2)
    assert b.stays_idle()
    assert file.fired() == [1]
    assert kernel_log.lines(f"QP {a.qpn} failed: a fault rule failed a send request")


def test_rnr_delays_a_message_or_fails_it(pair, rules):
    a, b = joined(pair, rnr_retry=2)
    naks = a.device.counter("rcvd_rnr_err")
    file = rules(b, "rnr nth=1-2")
    exchange(a, b)
    assert (a.device.counter("rcvd_rnr_err") - naks, file.fired()) == (2, [2])
    file.add("rnr")
    b.post_recv(8)
    a.send(8)
    assert a.statuses() == [e.IBV_WC_RNR_RETRY_EXC_ERR]


def _open(end):
    with end.host.entered():
        Context(name=end.device.name).close()


CALLS = {
    "open_device": _open,
    "alloc_pd": lambda end: PD(end.context),
    "create_ah": lambda end: end.ah(end.ip),
    "create_cq": lambda end: CQ(end.context, 4),
    "resize_cq": lambda end: end.cq.resize(300),
    "create_srq": lambda end: SRQ(end.pd, SrqInitAttr(SrqAttr(4, 1))),
    "modify_srq": lambda end: end.srq.modify(SrqAttr(srq_limit=1), e.IBV_SRQ_LIMIT),
    "create_qp": lambda end: QP(end.pd, QPInitAttr(scq=end.cq, rcq=end.cq, cap=QPCap())),
    "modify_qp": lambda end: end.modify(e.IBV_QP_QKEY, qkey=5),
    "query_qp": lambda end: end.state(),
    "reg_mr": lambda end: MR(end.pd, 4096, ALL_ACCESS),
    "alloc_mw": lambda end: MW(end.pd, e.IBV_MW_TYPE_2),
}


@pytest.mark.parametrize("verb", CALLS)
def test_the_nth_call_of_a_verb_fails(pair, rules, kernel_log, verb):
    end = End(pair.a, UD).use_srq()
    file = rules(end, f"fail {verb} nth=2 errno=ENOSPC")
    CALLS[verb](end)
    # libibverbs gives no reason for a device that it cannot open.
    with refused(*[errno.ENOSPC][verb == "open_device" :]):
        CALLS[verb](end)
    CALLS[verb](end)
    assert file.lines() == [f"fail {verb} nth=2 errno=ENOSPC  # fired 1 of 3"]
    assert kernel_log.lines(f"a fault rule failed {verb} with errno 28")


@pytest.mark.parametrize(
    ("verb", "program", "arguments"),
    [
        ("attach_mcast", "multicast", ["::ffff:239.1.2.3", "lids"]),
        ("advise_mr", "odp_prefetch", ["explicit"]),
    ],
)
def test_the_verbs_that_pyverbs_cannot_call(pair, rules, verb, program, arguments):
    files = [rules(host, f"fail {verb} errno=ENOSPC") for host in pair]
    assert run(*program_words(program, pair, *arguments), check=False).status == 1
    assert sum(file.fired()[0] for file in files) == 1


def test_a_rule_is_for_one_device(pair, rules):
    a, b = joined(pair)
    rules(a, "fail reg_mr errno=1")
    MR(b.pd, 4096, ALL_ACCESS)
    with refused(errno.EPERM):
        MR(a.pd, 4096, ALL_ACCESS)


@pytest.mark.parametrize(
    ("text", "error", "cause"),
    [
        ("clear\ndrop tx\ndrop nht=3", errno.EINVAL, "'nht=3' is no option"),
        ("raise PORT_ERR; fail reg_mr", errno.EINVAL, "names no errno"),
        ("clear; raise QP_FATAL qp=999999", errno.ENOENT, "has no such QP"),
        (b"drop \xff", errno.EINVAL, "not plain ASCII"),
        ("rnr\n" * 64, errno.ENOSPC, "can have 64 rules"),
    ],
    ids=["option", "errno", "qp", "encoding", "limit"],
)
def test_a_bad_line_changes_nothing(pair, rules, kernel_log, text, error, cause):
    file = rules(pair.a, "# A comment\r\nrnr nth=9 # and another\r\n")
    with pytest.raises(OSError, match=os.strerror(error)):
        file.add(text)
    assert file.lines() == ["rnr nth=9  # fired 0 of 0"]
    assert pair.a.device.is_active()
    assert kernel_log.lines(cause)


def test_a_shell_can_write_back_what_it_has_read(pair, rules):
    file = rules(pair.a, "drop tx nth=5; rnr qp=0x99")
    run("sh", "-c", 'cat "$0" >/tmp/rules; echo clear >"$0"; cat /tmp/rules >>"$0"', file.path)
    assert file.lines() == ["drop tx nth=5  # fired 0 of 0", "rnr qp=0x99  # fired 0 of 0"]


def test_only_root_can_use_the_file(pair):
    debugfs, file = FOLDER.parent, Rules(pair.a.device)
    mode = debugfs.stat().st_mode
    debugfs.chmod(0o755)
    try:
        as_nobody = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "sh", "-c")
        run(*as_nobody, 'test -e "$0"', file.path)
        for command in ('echo drop >"$0"', 'cat "$0"'):
            assert "Permission denied" in run(*as_nobody, command, file.path, check=False).output
    finally:
        debugfs.chmod(mode)


def test_an_open_file_outlives_its_device_and_the_module(lab, network):
    host = network.pair(lab.driver, None).a
    name = host.device.name
    Rules(name).add("drop; raise PORT_ERR for=3600s")
    with Rules(name).path.open("r+b", buffering=0) as file:
        host.delete_device()
        assert Rules(host.add_device(lab.driver, name=name)).lines() == []
        lab.unload()
        assert not FOLDER.exists()
        for use in (file.read, lambda: file.write(b"drop")):
            with pytest.raises(OSError, match="Input/output error"):
                use()
