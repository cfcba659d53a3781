# SPDX-License-Identifier: GPL-2.0
"""What an administrator does to processes and their sockets does not reach the driver's."""

import socket

import pytest
from harness.cgroup import Cgroup
from harness.packets import ROCE_PORT
from harness.verbs import GRH_SIZE, Endpoint, connected, transfer
from pyverbs import enums as e

from device.raw_commands import RawQp

pytestmark = pytest.mark.debug


def plain_socket(host):
    with host.entered():
        return socket.socket(socket.AF_INET, socket.SOCK_DGRAM)


def make_ends(pair):
    """UC and UD never resend, so a packet that is dropped or left waiting is missed."""
    return [
        (
            connected(pair, e.IBV_QPT_UC, version=version),
            [Endpoint(host, e.IBV_QPT_UD, version=version) for host in pair],
        )
        for version in (4, 6)
    ]


def expect_lone_messages_to_arrive(ends):
    for connection, datagrams in ends:
        for step in (1, -1, 1, -1):
            transfer(*connection[::step], "send", 100, timeout=5)
            a, b = datagrams[::step]
            b.post_recv(200)
            a.post_datagram(a.ah(b.ip), b.qpn, 100)
            a.complete()
            assert b.complete(timeout=5)[0].byte_len == GRH_SIZE + 100


@pytest.fixture
def no_network():
    with Cgroup("no_network") as group:
        group.drop_all_packets()
        yield group


def expect_the_filter_to_bite(pair):
    with plain_socket(pair.a) as plain, pytest.raises(PermissionError):
        plain.sendto(b"", (pair.b.ipv4, ROCE_PORT))


def test_a_link_added_from_a_cgroup_that_may_not_use_the_network(network, driver, no_network):
    pair = network.pair(None, None)
    with no_network.entered():
        expect_the_filter_to_bite(pair)
        for host in pair:
            host.add_device(driver)
    expect_lone_messages_to_arrive(make_ends(pair))


def test_qps_and_groups_made_in_such_a_cgroup(network, driver, no_network):
    pair, group = network.pair(driver, driver), "::ffff:233.252.0.1"
    with no_network.entered():
        expect_the_filter_to_bite(pair)
        ends = make_ends(pair)
        expect_lone_messages_to_arrive(ends)
        a, b = ends[0][1]
        RawQp(b).set_membership(group, True)
        b.post_recv(200)
        a.post_datagram(a.ah(group), 0xFFFFFF, 100)
        b.complete(timeout=5)
        RawQp(b).set_membership(group, False)


def test_killing_every_udp_socket_has_no_effect(network, driver):
    pair = network.pair(driver, driver)
    older = make_ends(pair)
    expect_lone_messages_to_arrive(older)
    for _ in range(2):
        for host in pair:
            with plain_socket(host) as plain:
                plain.bind(("", 0))
                host.run("ss", "-K", "-u", "-a")
                assert plain.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR), "ss killed nothing"
        expect_lone_messages_to_arrive(older)
    expect_lone_messages_to_arrive(make_ends(pair))
