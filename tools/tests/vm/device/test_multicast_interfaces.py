# SPDX-License-Identifier: GPL-2.0
"""Multicast on the interfaces above a device's, and through the filters of Ethernet cards."""

import itertools
import time

import pytest
from harness.network import CARDS
from harness.process import wait_until
from harness.verbs import GRH_SIZE, Endpoint
from pyverbs import enums as e

from device.raw_commands import RawQp
from device.uppers import KINDS, UPPER, add_upper, upper_addresses

pytestmark = pytest.mark.debug

# From the ranges kept for documentation.
GROUPS = {4: "233.252.0.1", 6: "ff0e::db8:0:1"}
GIDS = {4: f"::ffff:{GROUPS[4]}", 6: GROUPS[6]}
MULTICAST_QPN = 0xFFFFFF


def member(host, version, **options):
    end = Endpoint(host, e.IBV_QPT_UD, version=version, **options)
    RawQp(end).set_membership(GIDS[version], True)
    return end


def expect_each_message_once(sender, receiver, version):
    ah = sender.ah(GIDS[version])

    def send(length):
        sender.post_datagram(ah, MULTICAST_QPN, length)
        sender.complete()

    def heard():
        send(0)
        return receiver.cq.poll(1)[1]

    for _ in range(64):
        receiver.post_recv(GRH_SIZE + 100)
    # A new interface joins the group, and a card learns its filter, some time later.
    wait_until(heard, "a multicast message", timeout=10)
    lengths = []
    for length in (1, 2, 3):
        send(length)

    def messages():
        lengths.extend(done.byte_len - GRH_SIZE for done in receiver.cq.poll(64)[1])
        return list(filter(None, lengths))

    wait_until(lambda: len(messages()) >= 3, "three messages")
    # A macvlan's copy would come from a worker.
    time.sleep(0.1)
    assert sorted(messages()) == [1, 2, 3]


def leave(end, version):
    RawQp(end).set_membership(GIDS[version], False)
    wait_until(
        lambda: GROUPS[version] not in end.host.run("ip", "maddress").output.split(),
        "every interface to leave the group",
    )


def upper_cases():
    for (row, kind), (column, order), version in itertools.product(
        enumerate(KINDS), enumerate(("before", "after")), (4, 6)
    ):
        quick = version == (4, 6)[(row + column) % 2]
        yield pytest.param(kind, order, version, marks=() if quick else pytest.mark.slow)


@pytest.mark.parametrize(("kind", "order", "version"), list(upper_cases()))
def test_an_upper_interface_made_before_or_after_the_join(network, driver, kind, order, version):
    pair = network.pair(driver, driver)
    if order == "after":
        receiver = member(pair.b, version)
    add_upper(pair, *KINDS[kind], version=version)
    source, destination = upper_addresses(version)
    if order == "before":
        receiver = member(pair.b, version, address=destination)
    expect_each_message_once(Endpoint(pair.a, e.IBV_QPT_UD, address=source), receiver, version)
    leave(receiver, version)


@pytest.mark.parametrize("version", (4, 6))
def test_an_upper_interface_goes_and_comes_back_under_a_member(network, driver, version):
    pair = network.pair(driver, driver)
    receiver = member(pair.b, version)
    source = upper_addresses(version)[0]
    add_upper(pair, *KINDS["vlan"], version=version)
    pair.b.device.gid_index(upper_addresses(version)[1])
    for host in pair:
        host.ip("link delete upper")
    wait_until(lambda: pair.a.device.find_gid(source) is None, "the GID to go")
    add_upper(pair, *KINDS["vlan"], version=version)
    expect_each_message_once(Endpoint(pair.a, e.IBV_QPT_UD, address=source), receiver, version)
    leave(receiver, version)


@pytest.mark.parametrize("interface", ("eth0", "upper"))
def test_a_member_outlasts_an_mtu_that_is_too_small_for_ipv6(network, driver, interface):
    """The kernel discards the interface's IPv6 state and its groups, and then makes a new one."""
    pair = network.pair(driver, driver)
    # Its IPv4 address keeps it among the device's interfaces.
    add_upper(pair, *KINDS["vlan"])
    pair.b.device.gid_index(UPPER[1])
    source = upper_addresses(6)[0]
    pair.a.ip(f"address add {source}/64 dev {interface} nodad")
    receiver = member(pair.b, 6, address=UPPER[1])
    pair.b.ip(f"link set {interface} mtu 1200", f"link set {interface} mtu 1500")
    expect_each_message_once(Endpoint(pair.a, e.IBV_QPT_UD, address=source), receiver, 6)
    leave(receiver, 6)


@pytest.mark.parametrize(
    "kind",
    ["vlan", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("macvlan", "bridge"))],
)
def test_mckey_on_an_upper_interface(network, driver, kind):
    pair = network.pair(driver, driver)
    add_upper(pair, *KINDS[kind])
    for host, address in zip(pair, UPPER, strict=True):
        host.device.gid_index(address)
    mckey = ("stdbuf", "-oL", "mckey", "-m", GROUPS[4], "-C", 10, "-b")
    receiver = pair.b.start(*mckey, UPPER[1])
    receiver.wait_for_output("joined")
    pair.a.run(*mckey, UPPER[0], "-s")
    output = receiver.wait(10).output
    assert "data transfers complete" in output and "return status 0" in output


@pytest.mark.parametrize("card", CARDS)
def test_an_ethernet_card(network, driver, card):
    pair = network.pair(driver, driver, card=card)
    for version in (4, 6):
        sender = Endpoint(pair.a, e.IBV_QPT_UD, version=version)
        receiver = member(pair.b, version)
        expect_each_message_once(sender, receiver, version)
        leave(receiver, version)
