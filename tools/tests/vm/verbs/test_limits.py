# SPDX-License-Identifier: GPL-2.0
"""What the device advertises is true: each limit can be reached, and one more is refused."""

import ctypes
import errno
import json
import mmap
import os

import pytest
from harness import kernel, provider
from harness.process import run, wait_until
from harness.verbs import ALL_ACCESS, pattern, transfer
from pyverbs import enums as e
from pyverbs.addr import AH
from pyverbs.cq import CQ
from pyverbs.mr import MR, MW
from pyverbs.pd import PD
from pyverbs.qp import QP, QPCap, QPInitAttr
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr
from pyverbs.wr import SGE

from verbs.support import End, Remote, ends, exchange, join, joined, refused

pytestmark = pytest.mark.debug

OBJECTS = {
    "pd": lambda end: PD(end.context),
    "cq": lambda end: CQ(end.context, 1),
    "qp": lambda end: QP(end.pd, QPInitAttr(e.IBV_QPT_RC, scq=end.cq, rcq=end.cq)),
    "mr": lambda end: MR(end.pd, 64, ALL_ACCESS),
    "mw": lambda end: MW(end.pd, e.IBV_MW_TYPE_2),
    "ah": lambda end: end.ah(end.ip),
    "srq": lambda end: SRQ(end.pd, SrqInitAttr(SrqAttr(1))),
}
LIMITS = [f"max_{name}" for name in [*OBJECTS, "qp_rd_atom", "sge"]]
# Each of these has tests of its own.
WORKING_FLAGS = (
    e.IBV_DEVICE_BAD_PKEY_CNTR
    | e.IBV_DEVICE_BAD_QKEY_CNTR
    | e.IBV_DEVICE_CURR_QP_STATE_MOD
    | e.IBV_DEVICE_UD_AV_PORT_ENFORCE
    | e.IBV_DEVICE_PORT_ACTIVE_EVENT
    | e.IBV_DEVICE_SYS_IMAGE_GUID
    | e.IBV_DEVICE_RC_RNR_NAK_GEN
    | e.IBV_DEVICE_SRQ_RESIZE
    | e.IBV_DEVICE_MEM_WINDOW
    | e.IBV_DEVICE_MEM_WINDOW_TYPE_2B
    | e.IBV_DEVICE_MEM_MGT_EXTENSIONS
)


def test_no_default_is_below_the_c_drivers(lab):
    lab.reload(max_gid=None)
    ours, theirs = (End(host).context for host in lab.pair("us-c"))
    names = [
        *LIMITS,
        *("max_mr_size", "max_qp_wr", "max_sge_rd", "max_cqe", "max_res_rd_atom"),
        *("max_qp_init_rd_atom", "max_mcast_grp", "max_mcast_qp_attach"),
        *("max_srq_wr", "max_srq_sge"),
    ]
    views = [(ours.query_device(), theirs.query_device(), name) for name in names]
    views += [
        (ours.query_port(1), theirs.query_port(1), n)
        for n in ("max_msg_sz", "gid_tbl_len", "pkey_tbl_len")
    ]
    figures = {name: (getattr(us, name), getattr(c, name)) for us, c, name in views}
    assert {name: both for name, both in figures.items() if both[0] < both[1]} == {}


def test_flags_promise_only_what_works(pair):
    a, b = joined(pair)
    device = a.context.query_device()
    added = e.IBV_DEVICE_XRC if provider.chosen() == provider.OURS else 0
    assert device.device_cap_flags & ~WORKING_FLAGS == added
    assert device.sys_image_guid != 0
    with refused(errno.EOPNOTSUPP, errno.EINVAL):
        a.modify(e.IBV_QP_PATH_MIG_STATE, path_mig_state=e.IBV_MIG_REARM)
    with refused(errno.EOPNOTSUPP, errno.EINVAL):
        a.modify(e.IBV_QP_ALT_PATH, alt_ah_attr=a.route(b.ip), alt_port_num=1)
    elsewhere = a.route(b.ip)
    elsewhere.port_num = 2
    with refused(errno.EINVAL):
        AH(a.pd, attr=elsewhere)
    mask = e.IBV_QP_STATE | e.IBV_QP_CUR_STATE
    a.modify(mask, qp_state=e.IBV_QPS_RTS, cur_qp_state=e.IBV_QPS_RTS)
    exchange(a, b)


def test_a_raw_packet_qp_is_not_supported(pair):
    a = End(pair.a)
    with refused(errno.EOPNOTSUPP):
        QP(a.pd, QPInitAttr(e.IBV_QPT_RAW_PACKET, scq=a.cq, rcq=a.cq))


def test_persistent_flush_is_refused_on_ordinary_memory(pair):
    a = End(pair.a)
    with refused(errno.EOPNOTSUPP, errno.EINVAL):
        MR(a.pd, 4096, ALL_ACCESS | e.IBV_ACCESS_FLUSH_PERSISTENT)


def test_object_counts(lab, network):
    limits = {name: 10 + index for index, name in enumerate(OBJECTS)}
    lab.reload(**{f"max_{name}": limit for name, limit in limits.items()})
    end = End(network.pair(lab.driver, None).a)
    (used,) = json.loads(run("rdma", "-j", "resource", "show", end.device).output)
    # Each of the kernel's own PDs has a DMA region, which the list leaves out.
    used["mr"] += used["pd"] - 1
    device = end.context.query_device()
    for name, create in OBJECTS.items():
        assert getattr(device, f"max_{name}") == limits[name]
        made = [create(end) for _ in range(limits[name] - used.get(name, 0))]
        with refused():
            create(end)
        made.pop().close()
        made.append(create(end))
        for thing in made:
            thing.close()


def check_request_limits(pair, max_inline):
    a, b = ends(pair, max_sge=1)
    device = a.context.query_device()
    sges, reads = device.max_sge, device.max_qp_rd_atom
    for capacity in [(sges + 1, 1, 0), (1, sges + 1, 0), (1, 1, max_inline + 1)]:
        with refused(errno.EINVAL):
            QP(a.pd, QPInitAttr(e.IBV_QPT_RC, scq=a.cq, rcq=a.cq, cap=QPCap(1, 1, *capacity)))
    with refused(errno.EINVAL):
        a.connect_to(b.ip, b.qpn, rd_atomic=reads + 1)
    for end in (a, b):
        capacity = QPCap(2 * reads, 1, sges, sges, max_inline)
        end.replace_qp(cq=CQ(end.context, 2 * reads), capacity=capacity)
    join(a, b, rd_atomic=reads)
    transfer(a, b, "read", 100, count=2 * reads)
    a.memory[:max_inline] = pattern(max_inline, 9)
    a.post(e.IBV_WR_RDMA_WRITE, [a.sge(max_inline)], b, flags=e.IBV_SEND_INLINE)
    a.complete()
    assert b.memory[:max_inline] == pattern(max_inline, 9)
    return sges, reads


def test_default_request_limits(pair):
    assert check_request_limits(pair, 512) == (32, 128)


@pytest.mark.parametrize("max_inline", [0, 100])
def test_lowered_request_limits(lab, network, max_inline):
    lab.reload(max_sge=3, max_qp_rd_atom=5, max_inline_data=max_inline)
    assert check_request_limits(network.pair(lab.driver, lab.driver), max_inline) == (3, 5)


def test_a_bad_parameter_fails_the_load_and_is_named(lab, kernel_log):
    lab.reload()
    lab.unload()
    cases = [(name, value) for name in LIMITS for value in (0, 2**31 - 1)]
    for name, value in [*cases, ("max_inline_data", 513)]:
        named = len(kernel_log.lines(name))
        loading = run("insmod", lab.module.path, f"{name}={value}", check=False)
        assert not kernel.is_loaded(kernel.RUST), f"{name}={value} was accepted"
        assert "Invalid parameters" in loading.output
        assert len(kernel_log.lines(name)) > named


QUEUES = {
    "cq": ("max_cqe", lambda end, size: CQ(end.context, size)),
    "send": ("max_qp_wr", lambda end, size: queue_pair(end, QPCap(size, 1))),
    "receive": ("max_qp_wr", lambda end, size: queue_pair(end, QPCap(1, size))),
    "srq": ("max_srq_wr", lambda end, size: SRQ(end.pd, SrqInitAttr(SrqAttr(size)))),
    "srq sges": ("max_srq_sge", lambda end, size: SRQ(end.pd, SrqInitAttr(SrqAttr(1, size)))),
}


def queue_pair(end, capacity):
    return QP(end.pd, QPInitAttr(e.IBV_QPT_RC, scq=end.cq, rcq=end.cq, cap=capacity))


@pytest.mark.parametrize("queue", QUEUES)
def test_queue_sizes(pair, queue):
    limit, create = QUEUES[queue]
    end = End(pair.a)
    size = getattr(end.context.query_device(), limit)
    with refused(errno.EINVAL):
        create(end, size + 1)
    create(end, size).close()


def test_a_queue_takes_as_many_requests_as_it_says(pair):
    a, b = ends(pair, depth=20)
    join(a, b)
    capacity = a.qp.query(e.IBV_QP_CAP)[1].cap
    # With no receive at the peer, every send stays in the queue.
    for post, count in [(a.send, capacity.max_send_wr), (a.post_recv, capacity.max_recv_wr)]:
        for _ in range(count):
            post(1)
        with refused(errno.ENOMEM):
            post(1)


def test_one_partition_key(pair):
    a = End(pair.a)
    assert a.context.query_port(1).pkey_tbl_len == a.context.query_device().max_pkeys == 1
    assert a.context.query_pkey(1, 0) == 0xFFFF
    with refused(errno.EINVAL):
        a.modify(e.IBV_QP_PKEY_INDEX, pkey_index=1)


def test_a_message_past_the_limit_fails(pair):
    a, b = joined(pair)
    limit = a.context.query_port(1).max_msg_sz
    everything = MR(a.pd, access=e.IBV_ACCESS_ON_DEMAND, implicit=True)
    halves = [SGE(a.address, limit // 2 + extra, everything.lkey) for extra in (0, 1)]
    a.post(e.IBV_WR_RDMA_WRITE, halves, b)
    assert a.statuses() == [e.IBV_WC_LOC_LEN_ERR]


def repeated(block, times):
    """The address of a range that maps one file again and again, and the range."""
    length = os.fstat(block).st_size
    space = mmap.mmap(-1, length * times)
    start = ctypes.addressof(ctypes.c_char.from_buffer(space))
    map_fixed = 0x10
    for address in range(start, start + length * times, length):
        place = ctypes.c_void_p(address), ctypes.c_size_t(length)
        rights = mmap.PROT_READ | mmap.PROT_WRITE
        mapped = ctypes.CDLL(None).mmap(*place, rights, mmap.MAP_SHARED | map_fixed, block, 0)
        assert mapped != -1
    return start, space


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("operation", ["write", "read"])
def test_the_longest_message(lab, operation):
    a, b = joined(lab.pair(mtu=9000), mtu=e.IBV_MTU_4096, timeout=20)
    limit, block = a.context.query_port(1).max_msg_sz, 1 << 24
    for end in (a, b):
        file = os.memfd_create("block")
        os.ftruncate(file, block)
        end.start, end.space = repeated(file, limit // block)
        os.close(file)
        end.large = MR(end.pd, limit, ALL_ACCESS, address=end.start)
    source, sink = (b, a) if operation == "read" else (a, b)
    source.space[:block] = pattern(block)
    opcode = getattr(e, f"IBV_WR_RDMA_{operation.upper()}")
    before = sink.device.counter("rcvd_pkts")
    a.post(opcode, [SGE(a.start, limit, a.large.lkey)], Remote(b.start, b.large.rkey))
    a.complete(timeout=800)
    intact = sink.space[:block] == source.space[:block]
    assert intact
    assert sink.device.counter("rcvd_pkts") - before >= limit // 4096


@pytest.mark.slow
def test_a_full_gid_table(lab, network):
    lab.reload(max_gid=None)
    pair = network.pair(lab.driver, lab.driver)
    a, b = ends(pair, version=6)
    size = a.context.query_port(1).gid_tbl_len
    pair.a.ip(*(f"address add 2001:db8::1:{n:x}/64 dev eth0 nodad" for n in range(size)))
    wait_until(lambda: len(a.context.query_gid_table(size)) == size, "a full GID table", 120)
    # An address handle has eight bits for the index.
    a.gid_index, a.ip = 255, pair.a.device.port("gids/255")
    exchange(*join(a, b))
