# SPDX-License-Identifier: GPL-2.0
"""Initiators, targets and SRQs, in this process or in others."""

import copy
import ctypes
import mmap
import os
import re
import zlib

from harness.verbs import ALL_ACCESS, connect, pattern
from pyverbs import enums as e
from pyverbs.cq import CQ
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPCap, QPInitAttrEx
from pyverbs.srq import SRQ, SrqInitAttrEx
from pyverbs.xrcd import XRCD, XRCDInitAttr
from verbs.support import BUILT, End

# What turns an opcode of RC into that of XRC.
XRC = 0xA0
INVALID_SRQ_NAK = 0x64


def open_domain(context, descriptor=-1, flags=os.O_CREAT):
    mask = e.IBV_XRCD_INIT_ATTR_FD | e.IBV_XRCD_INIT_ATTR_OFLAGS
    return XRCD(context, XRCDInitAttr(mask, flags, descriptor))


def create_srq(end, domain, depth=64):
    wanted = SrqInitAttrEx(max_wr=depth, max_sge=2)
    wanted.srq_type, wanted.pd, wanted.xrcd, wanted.cq = e.IBV_SRQT_XRC, end.pd, domain, end.cq
    wanted.comp_mask = e.IBV_SRQ_INIT_ATTR_TYPE | e.IBV_SRQ_INIT_ATTR_PD
    wanted.comp_mask |= e.IBV_SRQ_INIT_ATTR_XRCD | e.IBV_SRQ_INIT_ATTR_CQ
    return SRQ(end.context, wanted)


def create_target(end, domain):
    wanted = QPInitAttrEx(e.IBV_QPT_XRC_RECV, comp_mask=e.IBV_QP_INIT_ATTR_XRCD, xrcd=domain)
    return QP(end.context, wanted)


def create_initiator(end, depth=64):
    common = {"scq": end.cq, "pd": end.pd, "cap": QPCap(depth, 0, 2, 0)}
    wanted = QPInitAttrEx(e.IBV_QPT_XRC_SEND, comp_mask=e.IBV_QP_INIT_ATTR_PD, **common)
    return QP(end.context, wanted)


CREATIONS = {
    "domain": lambda end: open_domain(end.context),
    "srq": lambda end: create_srq(end, end.domain),
    "initiator": create_initiator,
    "target": lambda end: create_target(end, end.domain),
}


class XrcEnd(End):
    """It connects as RC does: the RDMA core ignores the attributes that its type lacks."""

    def use(self, qp):
        self.qp.close()
        self.qp, self.qpn = qp, qp.qp_num
        self._initialise()


class Initiator(XrcEnd):
    """Its requests are for the SRQ numbered `remote_srq`."""

    remote_srq = 0

    def __init__(self, host, **options):
        super().__init__(host, **options)
        self.use(create_initiator(self))

    def to(self, peer):
        self.remote_srq = peer.srqn
        return self

    def request(self, *arguments, **options):
        request = super().request(*arguments, **options)
        request.set_qp_type_xrc(self.remote_srq)
        return request


class Target(XrcEnd):
    """A target in a new domain, and one SRQ there."""

    def __init__(self, host, **options):
        super().__init__(host, **options)
        self.domain = open_domain(self.context)
        self.use(create_target(self, self.domain))
        self.srq = create_srq(self, self.domain)
        self.srqn = self.srq.get_srq_num()

    def another_srq(self, domain=None, completions=128):
        """The same target, with an SRQ whose PD, CQ and memory are its own."""
        other = copy.copy(self)
        other.pd, other.cq = PD(self.context), CQ(self.context, completions)
        other.memory = mmap.mmap(-1, len(self.memory), flags=mmap.MAP_PRIVATE)
        other.address = ctypes.addressof(ctypes.c_char.from_buffer(other.memory))
        other.mr = MR(other.pd, len(other.memory), ALL_ACCESS, address=other.address)
        other.rkey, other.domain = other.mr.rkey, domain or self.domain
        other.srq = create_srq(other, other.domain)
        other.srqn = other.srq.get_srq_num()
        return other


def joined(pair, size=1 << 16, **options):
    a, b = connect(Initiator(pair.a, size=size), Target(pair.b, size=size), **options)
    return a.to(b), b


class Member:
    """A running `xrc_member`, which has an SRQ in the domain of the file at `path`."""

    def __init__(self, host, path, *target, prefix=()):
        program = BUILT / "programs" / "xrc_member"
        self.process = host.start(*prefix, program, host.device, host.gid_index(4), path, *target)
        self.process.wait_for_output("\n")
        ready = re.match(r"ready (\d+) (\d+) (\d+) (\d+)", self.process.output)
        assert ready, str(self.process)
        self.srqn, self.rkey, self.address, self.qpn = map(int, ready.groups())

    def expect(self, line):
        self.process.wait_for_output(f"\n{line}\n")

    def expect_message(self, data):
        self.expect(f"received {zlib.adler32(data)}")


def deliver(initiator, member, seed):
    """Sends a message of several packets to a member, which has to get it."""
    initiator.memory[:5000] = data = pattern(5000, seed)
    initiator.to(member).post_send(5000)
    initiator.complete()
    member.expect_message(data)
