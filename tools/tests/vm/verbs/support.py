# SPDX-License-Identifier: GPL-2.0
"""What the verbs tests add to the harness's endpoints, and the C programs that they run."""

import contextlib
import copy
import os
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness.process import run, wait_until
from harness.verbs import Endpoint, connect
from pyverbs import enums as e
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QP, QPCap, QPEx, QPInitAttr, QPInitAttrEx
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr
from pyverbs.wr import RecvWR, SendWR

BUILT = Path(__file__).parents[4] / "results" / os.environ.get("VM_KERNEL", "stock")
TYPES = {"rc": e.IBV_QPT_RC, "uc": e.IBV_QPT_UC, "ud": e.IBV_QPT_UD}
OK, FLUSHED = e.IBV_WC_SUCCESS, e.IBV_WC_WR_FLUSH_ERR
UNUSED_QPN = 0xABCDEF


def each_type(*names):
    names = names or tuple(TYPES)
    return pytest.mark.parametrize("qp_type", [TYPES[name] for name in names], ids=names)


@dataclass
class Remote:
    """Memory to aim a request at."""

    address: int
    rkey: int


class End(Endpoint):
    """An endpoint whose QP can be made to order, and that messages its peer on any type of QP."""

    srq = None
    kept = ()

    @property
    def header(self):
        """What comes before a message in a receive."""
        return 40 if self.qp_type == e.IBV_QPT_UD else 0

    def replace_qp(self, cq=None, srq=None, signal_all=True, send_ops=0, capacity=None):
        self.qp.close()
        self.cq, self.srq = cq or self.cq, srq
        return self._create_qp(signal_all, send_ops, capacity)

    def sibling(self):
        """Another QP, which shares everything else with this one."""
        return copy.copy(self)._create_qp()

    def _create_qp(self, signal_all=True, send_ops=0, capacity=None):
        common = {"scq": self.cq, "rcq": self.cq, "srq": self.srq, "sq_sig_all": signal_all}
        common["cap"] = capacity or QPCap(64, 64, 4, 4, 256)
        if send_ops:
            mask = e.IBV_QP_INIT_ATTR_PD | e.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS
            attributes = QPInitAttrEx(
                self.qp_type, comp_mask=mask, pd=self.pd, send_ops_flags=send_ops, **common
            )
            self.qp = QPEx(self.context, attributes)
        else:
            self.qp = QP(self.pd, QPInitAttr(self.qp_type, **common))
        self.qpn = self.qp.qp_num
        self._initialise()
        return self

    def use_srq(self, depth=16, max_sge=1):
        return self.replace_qp(srq=SRQ(self.pd, SrqInitAttr(SrqAttr(depth, max_sge))))

    def move_to(self, state):
        self.modify(e.IBV_QP_STATE, qp_state=state)

    def reset(self):
        self.move_to(e.IBV_QPS_RESET)
        self._initialise()

    def receive(self, sges, wr_id=0):
        # pyverbs makes no request without an SGE, but lets the count be changed.
        request = RecvWR(wr_id, len(sges) or 1, sges or [self.sge(0)])
        request.num_sge = len(sges)
        (self.srq or self.qp).post_recv(request)

    def post_recv(self, length, offset=0, wr_id=0):
        self.receive([self.sge(length, offset)], wr_id)

    def post(self, opcode, sges, remote=None, wr_id=0, flags=e.IBV_SEND_SIGNALED, immediate=0):
        request = SendWR(wr_id, opcode, len(sges), immediate, sges, flags)
        if self.qp_type == e.IBV_QPT_UD:
            request.set_wr_ud(self.peer_ah, self.peer_qpn, self.peer_qkey)
        elif remote is not None:
            request.set_wr_rdma(remote.rkey, remote.address)
        self.qp.post_send(request)

    def send(self, length, offset=0, **options):
        self.post(e.IBV_WR_SEND, [self.sge(length, offset)], **options)

    def post_atomic(self, opcode, remote, operand, swap=0, offset=0):
        request = self.request(opcode, 8, offset)
        request.set_wr_atomic(remote.rkey, remote.address, operand, swap)
        self.qp.post_send(request)

    def word(self, offset=0):
        return memoryview(self.memory[offset : offset + 8]).cast("Q")[0]

    def set_word(self, value, offset=0):
        with memoryview(self.memory) as view:
            view[offset : offset + 8].cast("Q")[0] = value

    def statuses(self, count=1, timeout=20):
        return [done.status for done in self.poll(count, timeout)]

    def outcomes(self, count):
        return [(done.wr_id, done.status) for done in self.poll(count)]

    def stays_idle(self):
        time.sleep(0.15)
        return self.is_idle()

    def is_untouched(self):
        return self.memory[:] == bytes(len(self.memory))

    def wait_for_state(self, state):
        wait_until(lambda: self.state() == state, f"QP state {state}")

    @contextlib.contextmanager
    def counting(self, counter):
        """Waits afterwards until a counter of the device has risen."""
        before = self.device.counter(counter)
        yield
        wait_until(lambda: self.device.counter(counter) > before, f"{counter} to rise")


def ends(pair, qp_type=e.IBV_QPT_RC, **options):
    return [End(host, qp_type, **options) for host in pair]


def join(a, b, **options):
    """Connects two ends, or gives each the other's address if they are UD."""
    for end, peer in ((a, b), (b, a)):
        if end.qp_type == e.IBV_QPT_UD:
            end.peer_ah, end.peer_qpn = end.ah(peer.ip), peer.qpn
            end.peer_qkey = peer.qp.query(e.IBV_QP_QKEY)[0].qkey
    return (a, b) if a.qp_type == e.IBV_QPT_UD else connect(a, b, **options)


def joined(pair, qp_type=e.IBV_QPT_RC, size=1 << 16, version=4, **options):
    return join(*ends(pair, qp_type, size=size, version=version, max_inline=256), **options)


def exchange(a, b, message=b"still works"):
    """One message from `a` to `b`, checked."""
    a.memory[: len(message)] = message
    b.post_recv(b.header + len(message))
    a.send(len(message))
    a.complete()
    b.complete()
    assert b.memory[b.header : b.header + len(message)] == message


@contextlib.contextmanager
def refused(*errors):
    """The verb inside must fail, with one of these errors if any are given."""
    with pytest.raises(PyverbsRDMAError) as failure:
        yield
    assert not errors or failure.value.error_code in errors


def program_words(name, pair, *arguments, version=4):
    devices = [word for host in pair for word in (host.device, host.gid_index(version))]
    return [BUILT / "programs" / name, *devices, *arguments]


def run_program(name, pair, *arguments, version=4, timeout=120):
    output = run(*program_words(name, pair, *arguments, version=version), timeout=timeout).output
    assert "passed" in output
    return output


@contextlib.contextmanager
def huge_pages(count=16):
    setting = Path("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages")
    before = setting.read_text()
    setting.write_text(str(count))
    try:
        assert int(setting.read_text()) == count
        yield
    finally:
        setting.write_text(before)
