# SPDX-License-Identifier: GPL-2.0
"""A packet is taken only from the interface of the GID that it is for."""

import socket

import pytest
from harness.packets import ROCE_PORT, UD, Capture, Injector, Op, deth, packet, reth
from harness.process import wait_until
from harness.verbs import GRH_SIZE, QKEY, Endpoint
from pyverbs import enums as e

from device.conftest import PEER_QPN
from device.uppers import KINDS, add_upper, exchange, upper_addresses

both_versions = pytest.mark.parametrize("version", (4, 6))

# How `upper` is made, and which interface the device is on.
SETUPS = {
    "wireguard": (["link add upper type wireguard"], "upper"),
    "dummy": (["link add upper type dummy"], "upper"),
    "vlan": (KINDS["vlan"], "eth0"),
}


@both_versions
@pytest.mark.parametrize(
    "setup",
    ["wireguard", *(pytest.param(name, marks=pytest.mark.debug) for name in ("dummy", "vlan"))],
)
def test_plain_packets_on_another_interface_are_a_counted_drop(network, driver, setup, version):
    creation, netdev = SETUPS[setup]
    host, peer = network.pair(None, None)
    address, tunnel_peer = upper_addresses(version)
    host.ip(*creation, "link set upper up")
    host.ip(f"address add {address}/{24 if version == 4 else 64} dev upper")
    for scope in ("all", "eth0"):
        host.sysctl(f"ipv4/conf/{scope}/rp_filter", 0)
    device = host.add_device(driver, netdev)
    wait_until(device.is_active, "the port")
    datagrams = Endpoint(host, e.IBV_QPT_UD, address=address)
    datagrams.post_recv(100)
    connection = Endpoint(host, address=address)
    # The core wants a neighbour's address before it connects.
    if setup == "vlan":
        host.ip(f"neighbour add {tunnel_peer} lladdr {peer.mac} dev upper")
    connection.connect_to(tunnel_peer, PEER_QPN)

    # Neither QP may be remembered as the recipient of whatever comes next.
    family = socket.AF_INET if version == 4 else socket.AF_INET6
    with host.entered(), socket.socket(family, socket.SOCK_DGRAM) as local:
        for end in (datagrams, connection):
            local.sendto(packet(Op.SEND_ONLY, end.qpn) + bytes(4), (address, ROCE_PORT))
    wait_until(lambda: device.counter("rx_icrc_errors") == 2, "two packets by an admitted way")

    write = reth(connection.address, connection.rkey, 4) + b"data"
    with Injector(peer, host, version) as inject:
        inject.source, inject.destination = tunnel_peer, address
        inject.send(packet(UD + Op.SEND_ONLY, datagrams.qpn, 0, deth(QKEY, PEER_QPN) + b"data"))
        inject.send_aggregate(
            [packet(Op.WRITE_ONLY, connection.qpn, psn, write) for psn in range(3)]
        )

    def delivered():
        return not datagrams.is_idle() or connection.memory[:4] != bytes(4)

    def counted():
        assert not delivered()
        return device.counters().get("rx_wrong_interface") == 4

    wait_until(counted, "four drops", timeout=10)
    assert not delivered()


@pytest.mark.debug
def test_an_address_that_has_left_the_device_is_forgotten(network, driver):
    host, peer = network.pair(driver, None)
    leaving = "192.0.2.251"
    host.ip(f"address add {leaving}/32 dev eth0", "link add other up type dummy")
    gid = f"gids/{host.device.gid_index(leaving)}"
    end = Endpoint(host, e.IBV_QPT_UD)
    for _ in range(3):
        end.post_recv(100)

    def send(address, data):
        inject.destination = address
        inject.send(packet(UD + Op.SEND_ONLY, end.qpn, 0, deth(QKEY, PEER_QPN) + data))

    with Injector(peer, host, 4) as inject:
        send(leaving, bytes(4))
        end.complete()
        before = host.device.port(gid)
        host.ip(f"address delete {leaving}/32 dev eth0", f"address add {leaving}/32 dev other")
        wait_until(lambda: host.device.port(gid) != before, "the GID to go")
        send(leaving, bytes(8))
        send(host.ipv4, bytes(12))
    assert [done.byte_len for done in end.complete()] == [GRH_SIZE + 12]


@both_versions
def test_a_route_through_ipsec(network, driver, version):
    pair = network.pair(driver, driver)
    a, b = (host.address(version) for host in pair)
    key = f"aead rfc4106(gcm(aes)) 0x{'5a' * 20} 128"
    for host, own in zip(pair, (a, b), strict=True):
        for source, destination in ((a, b), (b, a)):
            ends = f"src {source} dst {destination}"
            host.ip(
                f"xfrm state add {ends} proto esp spi 0x100 {key}",
                f"xfrm policy add {ends} dir {'out' if source == own else 'in'} tmpl proto esp",
            )
    with Capture(pair.a) as wire:
        exchange(*(Endpoint(host, version=version) for host in pair))
    assert not wire.sent()


@both_versions
def test_an_interface_in_a_vrf(network, driver, version):
    pair = network.pair(None, None)
    for host, other in ((pair.a, pair.b), (pair.b, pair.a)):
        host.sysctl("ipv4/udp_l3mdev_accept", 1)
        host.ip("link add blue up type vrf table 10", "link set eth0 master blue")
        host.fix_neighbours(other)
        wait_until(host.add_device(driver).is_active, "the port")
    exchange(*(Endpoint(host, version=version) for host in pair))
    exchange(*(Endpoint(pair.a, version=version) for _ in range(2)))


@pytest.mark.debug
@both_versions
@pytest.mark.parametrize("kind", KINDS)
def test_an_upper_interface_between_hosts_and_within_one(network, driver, kind, version):
    pair = network.pair(driver, driver)
    add_upper(pair, *KINDS[kind], version=version)
    own, other = upper_addresses(version)
    exchange(Endpoint(pair.a, address=own), Endpoint(pair.b, address=other))
    exchange(Endpoint(pair.a, address=own), Endpoint(pair.a, address=own))


@pytest.mark.debug
@both_versions
def test_two_devices_of_one_namespace(network, driver, version):
    host, addresses = network.host(), upper_addresses(version)
    host.ip("link set lo up", "link add eth0 up type veth peer name eth1", "link set eth1 up")
    # The core asks for an IPv4 neighbour over the cable, even if it is this host.
    host.sysctl("ipv4/conf/all/accept_local", 1)
    ends = []
    for index, address in enumerate(addresses):
        host.ip(f"address add {address}/{24 if version == 4 else 64} dev eth{index}")
        device = host.add_device(driver, f"eth{index}")
        wait_until(device.is_active, "the port")
        ends.append(Endpoint(host, device=device, address=address))
    exchange(*ends)
