# SPDX-License-Identifier: GPL-2.0
"""RDS, the kernel's reliable datagram sockets. The first side of a pairing makes the requests."""

import contextlib
import ctypes
import mmap
import socket
import struct

import pytest
from harness.process import run, wait_until
from harness.verbs import pattern

pytestmark = pytest.mark.slow

# From linux/rds.h.
SO_RDS_TRANSPORT, TRANS_IB = 8, 0
CMSG_RDMA_ARGS, CMSG_RDMA_DEST, CMSG_RDMA_MAP, CMSG_RDMA_STATUS = 1, 2, 3, 4
READWRITE, FENCE, USE_ONCE, NOTIFY_ME = 0x1, 0x2, 0x8, 0x20

LENGTH, TOKEN = 200 * 1024, 0x1234


def address_of(memory):
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def is_connected():
    return "rds_rdma" in run("rdma", "resource", "show", "cq").output


def break_connection(fabric, ends):
    """RDS keeps a connection for ever, and corrupts the kernel if it is unloaded with one up."""
    for station in (fabric.client, fabric.server):
        run("ip", "address", "flush", "dev", station.netdev)
    for sender, receiver in (ends, ends[::-1]):
        sender.sendto(b"lost", receiver.getsockname())
    wait_until(lambda: not is_connected(), "RDS to give the connection up", 60)


@pytest.fixture
def sockets(fabric, modules):
    modules("rds")
    modules("rds_rdma")
    with contextlib.ExitStack() as opened:

        def bound(station):
            end = opened.enter_context(socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET))
            end.setsockopt(socket.SOL_RDS, SO_RDS_TRANSPORT, TRANS_IB)
            end.bind((station.ip, 4000))
            end.settimeout(30)
            return end

        ends = bound(fabric.client), bound(fabric.server)
        yield ends
        break_connection(fabric, ends)


def exchange_datagrams(client, server):
    """Up to a fragment of 4 KiB, and beyond."""
    for sender, receiver in ((client, server), (server, client)):
        for length in (1, 4096, 4097, LENGTH // 2, LENGTH // 2):
            data = pattern(length, length)
            sender.sendto(data, receiver.getsockname())
            intact = receiver.recvfrom(LENGTH) == (data, sender.getsockname())
            assert intact, f"a datagram of {length} bytes differs"


def offer(owner, peer, memory):
    """Registers memory for one transfer, and returns the cookie that the peer receives."""
    request = struct.pack("4Q", address_of(memory), len(memory), 0, READWRITE | USE_ONCE)
    owner.sendmsg([b"offer"], [(socket.SOL_RDS, CMSG_RDMA_MAP, request)], 0, peer.getsockname())
    data, ((_, kind, cookie),), *_ = peer.recvmsg(100, 100)
    assert (data, kind) == (b"offer", CMSG_RDMA_DEST)
    return struct.unpack("Q", cookie)[0]


def transfer(client, server, local, remote, direction):
    """A datagram follows the transfer, and the client is told of its result."""
    vector = (ctypes.c_uint64 * 2)(address_of(local), len(local))
    where = (offer(server, client, remote), 0, len(remote), ctypes.addressof(vector), 1)
    request = struct.pack("7Q", *where, direction | FENCE | NOTIFY_ME, TOKEN)
    client.sendmsg([b"done"], [(socket.SOL_RDS, CMSG_RDMA_ARGS, request)], 0, server.getsockname())
    assert server.recv(100) == b"done"
    ((_, kind, result),) = client.recvmsg(100, 100)[1]
    assert (kind, *struct.unpack_from("Qi", result)) == (CMSG_RDMA_STATUS, TOKEN, 0)


def test_rds(fabric, sockets):
    packets, frames = fabric.packets(), fabric.frames()
    exchange_datagrams(*sockets)
    assert is_connected()

    local, remote = mmap.mmap(-1, LENGTH), mmap.mmap(-1, LENGTH)
    for source, sink, direction in ((local, remote, READWRITE), (remote, local, 0)):
        source[:] = data = pattern(LENGTH, direction)
        transfer(*sockets, local, remote, direction)
        intact = sink[:] == data
        assert intact, f"the {'write' if direction else 'read'} differs"

    assert fabric.packets() - packets >= 2 * LENGTH // 1024
    assert fabric.frames() > frames
