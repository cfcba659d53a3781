# SPDX-License-Identifier: GPL-2.0
"""Each allocation of each create, modify and register call fails in turn."""

import itertools
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import kernel
from harness.process import run
from harness.verbs import ALL_ACCESS, Endpoint, connect, connected, transfer
from pyverbs import enums as e
from pyverbs.addr import AH
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR, MW
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsError
from pyverbs.qp import QP, QPCap, QPInitAttr
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr
from verbs.backings import DM_ACCESS
from verbs.dma_buf import exported, exporting, held

from device.raw_commands import RawQp, moderate_cq
from device.raw_context import DEVICE_MEMORY, DMA_BUF, REREGISTRATION, RawContext, word

pytestmark = [pytest.mark.debug_only, pytest.mark.timeout(1800)]

DEBUGFS = Path("/sys/kernel/debug")


@pytest.fixture(autouse=True)
def injection():
    for kind in ("failslab", "fail_page_alloc"):
        (DEBUGFS / kind / "ignore-gfp-wait").write_text("N")
        (DEBUGFS / kind / "verbose").write_text("0")
    (DEBUGFS / "fail_page_alloc/ignore-gfp-highmem").write_text("N")
    (DEBUGFS / "fail_page_alloc/min-order").write_text("0")
    yield
    (DEBUGFS / "failslab/probability").write_text("0")


def expect_only_allocators_to_complain(kernel_log):
    """The page allocator and vmalloc print a call trace for each failure. That is no fault."""
    assert [line for line in kernel_log.reports() if "Call Trace" not in line] == []
    kernel_log.clear()


def sweep(call, kernel_log, prepare=lambda: None):
    """Returns how often `call` failed, before a run in which no allocation was left to fail."""
    failures = 0
    with open("/proc/thread-self/fail-nth", "r+b", buffering=0) as control:
        for nth in itertools.count(1):
            prepare()
            made, failed = None, False
            control.write(b"%d" % nth)
            try:
                made = call()
            except (PyverbsError, OSError):
                failed = True
            injected = int(os.pread(control.fileno(), 16, 0)) == 0
            control.write(b"0")
            if made is not None:
                made.close()
            expect_only_allocators_to_complain(kernel_log)
            if not injected:
                assert not failed
                return failures
            failures += failed


def create_qp(end, qp_type):
    return QP(end.pd, QPInitAttr(qp_type, scq=end.cq, rcq=end.cq, cap=QPCap(16, 16)))


CREATIONS = {
    "context": lambda end: Context(name=end.device.name),
    "pd": lambda end: PD(end.context),
    "cq": lambda end: CQ(end.context, 100),
    "rc qp": lambda end: create_qp(end, e.IBV_QPT_RC),
    "uc qp": lambda end: create_qp(end, e.IBV_QPT_UC),
    "ud qp": lambda end: create_qp(end, e.IBV_QPT_UD),
    "srq": lambda end: SRQ(end.pd, SrqInitAttr(SrqAttr(16, 1))),
    "ah": lambda end: AH(end.pd, attr=end.route(end.ip)),
    "mr": lambda end: MR(end.pd, 1 << 16, ALL_ACCESS, address=end.address),
    "odp mr": lambda end: MR(
        end.pd, 1 << 16, ALL_ACCESS | e.IBV_ACCESS_ON_DEMAND, address=end.address
    ),
    "mw": lambda end: MW(end.pd, e.IBV_MW_TYPE_2),
}


@pytest.mark.parametrize("kind", CREATIONS)
def test_creation(pair, kernel_log, kind):
    end = Endpoint(pair.a)
    before = run("rdma", "resource", "show", end.device).output
    assert sweep(lambda: CREATIONS[kind](end), kernel_log) > 0
    assert run("rdma", "resource", "show", end.device).output == before


def test_modify_qp(pair, kernel_log):
    a, b = (Endpoint(host) for host in pair)
    assert sweep(lambda: a.connect_to(b.ip, b.qpn), kernel_log, prepare=a.reset) > 0
    b.connect_to(a.ip, a.qpn)
    transfer(a, b, "read", 5000)


def test_resizing(pair, kernel_log):
    a, b = connected(pair)
    srq = SRQ(a.pd, SrqInitAttr(SrqAttr(16, 1)))
    assert sweep(lambda: srq.modify(SrqAttr(64, 1), e.IBV_SRQ_MAX_WR), kernel_log) > 0
    # If the library fails to map a new ring it keeps the address of the old, so this CQ is spare.
    spare = CQ(a.context, 16)
    assert sweep(lambda: spare.resize(200), kernel_log) > 0
    transfer(a, b, "send", 5000)


def test_the_memory_verbs_of_our_provider(pair, kernel_log):
    end = Endpoint(pair.a)
    with exporting(), open(exported(1 << 16), "rb") as buffer, RawContext(pair.a) as context:
        context.open(word(REREGISTRATION | DMA_BUF | DEVICE_MEMORY))
        pd, dm = context.alloc_pd(), context.alloc_dm(8)
        mr = context.reg_mr(pd, end.address, 8, ALL_ACCESS)

        def undone(handle, destroy=context.dereg_mr):
            return SimpleNamespace(close=lambda: destroy(handle))

        def register_again(access):
            flags = e.IBV_REREG_MR_CHANGE_TRANSLATION | e.IBV_REREG_MR_CHANGE_ACCESS
            context.rereg_mr(mr, flags, end.address, 1 << 16, access=access)

        for call in (
            lambda: undone(context.alloc_dm(1 << 16), context.free_dm),
            lambda: undone(context.reg_dm_mr(pd, dm, 0, 8, DM_ACCESS)),
            lambda: undone(context.reg_dmabuf_mr(pd, buffer.fileno(), 0, 8, ALL_ACCESS)),
            lambda: register_again(ALL_ACCESS),
            lambda: register_again(e.IBV_ACCESS_ON_DEMAND),
        ):
            assert sweep(call, kernel_log) > 0
        assert held() == (1, 0, 0, 0)
        context.free_dm(dm)
        context.alloc_dm(context.max_dm_size())


@pytest.mark.provider
def test_moderating(pair, kernel_log):
    end = Endpoint(pair.a, e.IBV_QPT_UD)
    assert sweep(lambda: moderate_cq(end, 4, 100), kernel_log) > 0


def test_joining_a_multicast_group(pair, kernel_log):
    qp = RawQp(Endpoint(pair.a, e.IBV_QPT_UD))

    class Membership:
        def __init__(self):
            qp.set_membership("ff0e::db8:0:1", True)

        def close(self):
            qp.set_membership("ff0e::db8:0:1", False)

    assert sweep(Membership, kernel_log) > 0


def test_a_transfer_survives_failing_allocations(pair, kernel_log):
    a, b = connect(*(Endpoint(host, size=1 << 20) for host in pair), timeout=16)
    # Only allocations that may not sleep, which are those of the data path.
    settings = {"ignore-gfp-wait": "Y", "times": "1000000", "interval": "1", "probability": "5"}
    for name, value in settings.items():
        (DEBUGFS / "failslab" / name).write_text(value)
    for operation in ("write", "read", "send") * 3:
        transfer(a, b, operation, 20000, count=32)
    assert int((DEBUGFS / "failslab/times").read_text()) < 1000000
    expect_only_allocators_to_complain(kernel_log)


def test_nothing_has_leaked(lab):
    """While the module is still loaded, so that a leak's stack has names."""
    lab.pair()
    lab.clear()
    assert kernel.leaks() == ""
