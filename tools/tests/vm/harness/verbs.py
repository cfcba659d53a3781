# SPDX-License-Identifier: GPL-2.0
"""One end of a connection, through pyverbs: a context with a PD, a CQ, a region and a QP."""

import contextlib
import ctypes
import ipaddress
import itertools
import mmap
import os
import random
import select
from typing import ClassVar

from pyverbs import enums as e
from pyverbs.addr import AH, GID, AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsError
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR

from harness.process import wait_until

REMOTE_ACCESS = e.IBV_ACCESS_REMOTE_WRITE | e.IBV_ACCESS_REMOTE_READ | e.IBV_ACCESS_REMOTE_ATOMIC
ALL_ACCESS = e.IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS
QKEY = 0x11111111
GRH_SIZE = 40

# Lets the objects of a device that has been removed be destroyed without an error.
os.environ["RDMAV_ALLOW_DISASSOC_DESTROY"] = "1"


def pattern(length, seed=0):
    return random.Random(seed).randbytes(length)


def _event_descriptors():
    """pyverbs hides a context's async_fd, without which waiting for an event has no timeout."""
    with os.scandir("/proc/self/fd") as entries:
        return {int(fd.name) for fd in entries if "infinibandevent" in os.readlink(fd)}


class Endpoint:
    """`memory` is the registered buffer; the offsets that the methods take are into it.

    The QP starts in INIT, or in RTS if it is UD. Whatever a test leaves open is closed after it.
    """

    open: ClassVar[list["Endpoint"]] = []

    def __init__(
        self,
        host,
        qp_type=e.IBV_QPT_RC,
        size=1 << 16,
        version=4,
        depth=64,
        access=ALL_ACCESS,
        device=None,
        address=None,
        max_sge=4,
        max_inline=0,
        wait_for_gid=20,
        completions=None,
    ):
        self.host, self.qp_type, self.access = host, qp_type, access
        self.device = device or host.device
        self.ip = address or host.address(version)
        self.gid_index = self.device.gid_index(self.ip, wait_for_gid)
        others = _event_descriptors()
        with host.entered():
            self.context = Context(name=self.device.name)
        (self._events,) = _event_descriptors() - others
        Endpoint.open.append(self)
        self.pd = PD(self.context)
        self._handles = []
        self.cq = CQ(self.context, completions or 2 * depth)
        self.memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        self.mr = MR(self.pd, size, access, address=self.address)
        self.rkey = self.mr.rkey
        capacity = QPCap(depth, depth, max_sge, max_sge, max_inline)
        self.qp = QP(self.pd, QPInitAttr(qp_type, scq=self.cq, rcq=self.cq, cap=capacity))
        self.qpn = self.qp.qp_num
        self._initialise()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        if self in Endpoint.open:
            Endpoint.open.remove(self)
            self.context.close()

    def abandon(self):
        """Closes an endpoint whose device may have gone, when destroying its objects fails."""
        with contextlib.suppress(PyverbsError):
            self.close()

    def modify(self, mask, **values):
        attributes = QPAttr()
        for name, value in values.items():
            setattr(attributes, name, value)
        self.qp.modify(attributes, mask)

    def _initialise(self):
        mask = e.IBV_QP_STATE | e.IBV_QP_PKEY_INDEX | e.IBV_QP_PORT
        if self.qp_type == e.IBV_QPT_UD:
            self.modify(mask | e.IBV_QP_QKEY, qp_state=e.IBV_QPS_INIT, qkey=QKEY)
            self.modify(e.IBV_QP_STATE, qp_state=e.IBV_QPS_RTR)
            self.modify(e.IBV_QP_STATE | e.IBV_QP_SQ_PSN, qp_state=e.IBV_QPS_RTS)
        else:
            self.modify(
                mask | e.IBV_QP_ACCESS_FLAGS, qp_state=e.IBV_QPS_INIT, qp_access_flags=self.access
            )

    def reset(self):
        self.modify(e.IBV_QP_STATE, qp_state=e.IBV_QPS_RESET)
        self._initialise()

    def route(self, ip, hop_limit=64, service_level=0, **options):
        """The address attributes for a peer. Options: traffic_class, flow_label."""
        packed = ipaddress.IPv6Address(ip if ":" in ip else f"::ffff:{ip}").packed
        header = GlobalRoute(
            dgid=GID(packed.hex(":", 2)), sgid_index=self.gid_index, hop_limit=hop_limit, **options
        )
        return AHAttr(is_global=1, gr=header, sl=service_level, port_num=1)

    def ah(self, ip, **options):
        self._handles.append(AH(self.pd, attr=self.route(ip, **options)))
        return self._handles[-1]

    def connect_to(
        self,
        ip,
        qpn,
        psn=0,
        mtu=e.IBV_MTU_1024,
        timeout=17,
        retry_cnt=7,
        rnr_retry=7,
        rd_atomic=16,
        state=e.IBV_QPS_RTS,
        **route,
    ):
        """Takes an RC or UC QP to RTS, or only to RTR. `psn` starts both directions."""
        reliable = self.qp_type == e.IBV_QPT_RC
        mask = e.IBV_QP_AV | e.IBV_QP_PATH_MTU | e.IBV_QP_DEST_QPN | e.IBV_QP_RQ_PSN
        if reliable:
            mask |= e.IBV_QP_MAX_DEST_RD_ATOMIC | e.IBV_QP_MIN_RNR_TIMER
        self.modify(
            e.IBV_QP_STATE | mask,
            qp_state=e.IBV_QPS_RTR,
            ah_attr=self.route(ip, **route),
            path_mtu=mtu,
            dest_qp_num=qpn,
            rq_psn=psn,
            max_dest_rd_atomic=rd_atomic,
            min_rnr_timer=12,
        )
        if state == e.IBV_QPS_RTR:
            return
        mask = e.IBV_QP_SQ_PSN
        if reliable:
            mask |= e.IBV_QP_TIMEOUT | e.IBV_QP_RETRY_CNT | e.IBV_QP_RNR_RETRY
            mask |= e.IBV_QP_MAX_QP_RD_ATOMIC
        self.modify(
            e.IBV_QP_STATE | mask,
            qp_state=e.IBV_QPS_RTS,
            sq_psn=psn,
            timeout=timeout,
            retry_cnt=retry_cnt,
            rnr_retry=rnr_retry,
            max_rd_atomic=rd_atomic,
        )

    def state(self):
        return self.qp.query(e.IBV_QP_STATE)[0].qp_state

    def sge(self, length, offset=0):
        return SGE(self.address + offset, length, self.mr.lkey)

    def post_recv(self, length, offset=0, wr_id=0):
        self.qp.post_recv(RecvWR(wr_id, 1, [self.sge(length, offset)]))

    def request(self, opcode, length, offset=0, wr_id=0, flags=e.IBV_SEND_SIGNALED, immediate=None):
        """A send request with one SGE, to adjust and give to `qp.post_send`."""
        request = SendWR(
            wr_id=wr_id, opcode=opcode, num_sge=1, sg=[self.sge(length, offset)], send_flags=flags
        )
        if immediate is not None:
            request.imm_data = immediate
        return request

    def post_send(self, length, offset=0, opcode=e.IBV_WR_SEND, **options):
        self.qp.post_send(self.request(opcode, length, offset, **options))

    def post_datagram(self, ah, qpn, length, offset=0, qkey=QKEY, **options):
        request = self.request(e.IBV_WR_SEND, length, offset, **options)
        request.set_wr_ud(ah, qpn, qkey)
        self.qp.post_send(request)

    def rdma_request(self, opcode, peer, length, offset=0, remote_offset=0, **options):
        """A write or a read. `peer` is anything with an `address` and an `rkey`."""
        request = self.request(opcode, length, offset, **options)
        request.set_wr_rdma(peer.rkey, peer.address + remote_offset)
        return request

    def post_rdma(self, *arguments, **options):
        self.qp.post_send(self.rdma_request(*arguments, **options))

    def post_together(self, *requests):
        """Posts requests in one call, so that the driver finds them all at once."""
        for request, following in itertools.pairwise(requests):
            request.next_wr = following
        self.qp.post_send(requests[0])

    def poll(self, count=1, timeout=20):
        """Waits for `count` completions, whatever their status."""
        completions = []

        def enough():
            completions.extend(self.cq.poll(count - len(completions))[1])
            return len(completions) == count

        wait_until(enough, f"{count} completions on {self.device}", timeout)
        return completions

    def complete(self, count=1, timeout=20):
        """Waits for `count` completions, all successful."""
        completions = self.poll(count, timeout)
        statuses = [completion.status for completion in completions]
        assert statuses == [e.IBV_WC_SUCCESS] * count, f"completion statuses: {statuses}"
        return completions

    def is_idle(self):
        return self.cq.poll(1)[0] == 0

    def next_event(self, timeout=20):
        """The type of the next asynchronous event, or None."""
        if not select.select([self._events], [], [], timeout)[0]:
            return None
        event = self.context.get_async_event()
        event.ack()
        return event.event_type


def connect(a, b, **options):
    a.connect_to(b.ip, b.qpn, **options)
    b.connect_to(a.ip, a.qpn, **options)
    return a, b


def connected(pair, qp_type=e.IBV_QPT_RC, size=1 << 16, version=4, depth=64, **options):
    """An endpoint on each host of a pair, connected. The options are those of `connect_to`."""
    return connect(*(Endpoint(host, qp_type, size, version, depth) for host in pair), **options)


def transfer(a, b, operation, length, count=1, seed=1, timeout=60):
    """Moves `count` messages by "write", "read" or "send", and compares the data."""
    source, sink = start_transfer(a, b, operation, length, count, seed)
    finish_transfer(a, b, operation, count, timeout)
    total = length * count
    intact = sink.memory[:total] == source.memory[:total]
    assert intact, f"the data of a {operation} differs"


def start_transfer(a, b, operation, length, count=1, seed=1):
    """Posts the requests of `transfer`, and returns the ends that the data goes from and to."""
    source, sink = (b, a) if operation == "read" else (a, b)
    source.memory[: length * count] = pattern(length * count, seed)
    sink.memory[: length * count] = bytes(length * count)
    for index in range(count):
        offset = index * length
        if operation == "send":
            b.post_recv(length, offset, wr_id=index)
            a.post_send(length, offset, wr_id=index)
        else:
            opcode = {"write": e.IBV_WR_RDMA_WRITE, "read": e.IBV_WR_RDMA_READ}[operation]
            a.post_rdma(opcode, b, length, offset, offset, wr_id=index)
    return source, sink


def finish_transfer(a, b, operation, count=1, timeout=60):
    for end in (a, b) if operation == "send" else (a,):
        assert [done.wr_id for done in end.complete(count, timeout)] == list(range(count))
