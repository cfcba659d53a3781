# SPDX-License-Identifier: GPL-2.0
"""Adding and deleting links, port state, and living beside the C driver."""

import json
import socket

import pytest
from harness import programs
from harness.features import c_driver_has_namespaces
from harness.kernel import RUST, C, is_loaded
from harness.packets import ROCE_PORT
from harness.process import Process, run, wait_until
from harness.verbs import Endpoint, connect, connected, transfer
from pyverbs import enums as e

pytestmark = pytest.mark.debug


def try_link(host, name, driver, netdev="eth0"):
    return host.run("rdma", "link", "add", name, "type", driver, "netdev", netdev, check=False)


def port_is_free(host):
    with host.entered(), socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as probe:
        try:
            probe.bind(("::", ROCE_PORT))
        except OSError:
            return False
    return True


def test_add_show_and_delete(network, driver):
    host, _ = network.pair(None, None)
    device = host.add_device(driver, name="any_name")
    wait_until(device.is_active, "the port")
    (link,) = json.loads(host.run("rdma", "-j", "link", "show", "any_name/1").output)
    assert (link["state"], link["physical_state"], link["netdev"]) == ("ACTIVE", "LINK_UP", "eth0")
    assert (device.path / "parent").read_text() == "eth0\n"
    for version in (4, 6):
        assert device.port(f"gid_attrs/types/{host.gid_index(version)}") == "RoCE v2"
    assert "Ethernet" in host.run("ibv_devinfo", "-d", device).output
    assert not port_is_free(host)

    host.delete_device()
    assert not device.exists() and port_is_free(host)


def test_links_that_are_refused(network, driver):
    host, other = network.pair(driver, None)
    assert "File exists" in try_link(host, "second", driver).output
    assert try_link(other, host.device, driver).status != 0
    assert port_is_free(other)
    other.add_device(driver)
    transfer(*connect(Endpoint(host), Endpoint(other)), "write", 5000)


def test_the_port_follows_the_link(network, driver):
    host, peer = network.pair(driver, None)
    end = Endpoint(host)
    for side in (peer, host):
        side.ip("link set eth0 down")
        wait_until(lambda: end.next_event() == e.IBV_EVENT_PORT_ERR, "PORT_ERR")
        assert host.device.port("state").endswith("DOWN")
        side.ip("link set eth0 up")
        wait_until(lambda: end.next_event() == e.IBV_EVENT_PORT_ACTIVE, "PORT_ACTIVE")
        assert host.device.is_active()
    assert host.device.counter("link_downed") == 2


def test_several_devices_in_one_namespace(network, driver):
    host, peer = network.pair(driver, driver)
    host.ip(
        f"link add eth1 up type veth peer name eth1 netns {peer}",
        "address add 198.51.100.1/24 dev eth1",
    )
    peer.ip("link set eth1 up", "address add 198.51.100.2/24 dev eth1")
    second = connect(
        Endpoint(host, device=host.add_device(driver, "eth1"), address="198.51.100.1"),
        Endpoint(peer, device=peer.add_device(driver, "eth1"), address="198.51.100.2"),
    )
    transfer(*connect(Endpoint(host), Endpoint(peer)), "write", 5000)
    assert peer.devices[1].counter("rcvd_pkts") == 0

    # The devices of a namespace share its socket.
    host.delete_device()
    transfer(*second, "read", 5000)


@pytest.fixture
def without_the_c_driver(lab):
    """An older one holds the initial namespace's port for as long as it is loaded."""
    lab.clear()
    run("modprobe", "-r", "rdma_rxe")
    yield
    run("modprobe", "-r", "rdma_rxe")


@pytest.mark.short
@pytest.mark.parametrize("initial", (RUST, C))
def test_a_device_in_the_initial_namespace(without_the_c_driver, lab, network, driver, initial):
    peer, _ = network.pair(None, None)
    peer.ip(
        "link add eth1 up type veth peer name initial0 netns 1",
        "address add 198.51.100.2/24 dev eth1",
    )
    run("ip", "link", "set", "initial0", "up")
    run("ip", "address", "add", "198.51.100.1/24", "dev", "initial0")
    peer.add_device(driver, "eth1").gid_index("198.51.100.2")
    lab.module.provide(initial)
    run("rdma", "link", "add", "initial", "type", initial, "netdev", "initial0")
    try:
        # The client disconnects just after a receive, and then waits for a flush. An old C driver
        # can complete that receive again instead, so the client is never on the C driver.
        ping = ("rping", "-a", "198.51.100.1", "-p", 7175, "-C", 3, "-S", 30000, "-V")
        server = Process(*ping, "-s")
        server.wait_for(lambda: programs.listens_on_cm(None, 7175), "a listener")
        assert peer.run(*ping, "-c", "-v").output.count("ping data") == 3
        server.wait()
    finally:
        run("rdma", "link", "delete", "initial")
        run("ip", "link", "delete", "initial0")


@pytest.mark.short
def test_a_c_driver_that_is_only_loaded(without_the_c_driver, lab, kernel_log):
    lab.module.provide(RUST)
    lab.module.provide(C)
    run("ip", "link", "add", "initial0", "up", "type", "veth", "peer", "name", "initial1")
    add = ("rdma", "link", "add", "initial", "type", RUST, "netdev", "initial0")
    try:
        if not c_driver_has_namespaces():
            assert "Address already in use" in run(*add, check=False).output
            assert any("rmmod rdma_rxe" in line for line in kernel_log.lines("UDP port 4791"))
            run("rmmod", "rdma_rxe")
        run(*add)
        run("rdma", "link", "delete", "initial")
    finally:
        run("ip", "link", "delete", "initial0")


def test_a_link_is_refused_while_the_c_driver_holds_the_port(network, lab, kernel_log):
    host, _ = network.pair(C, None)
    lab.module.provide(RUST)
    host.ip("link add eth1 up type veth peer name eth2")
    assert try_link(host, "ours", RUST, "eth1").status != 0
    assert kernel_log.lines("UDP port 4791")

    host.delete_device()
    host.add_device(RUST, "eth1")


def test_loading_and_unloading_the_c_driver_beside_us(network, lab):
    lab.clear()
    run("modprobe", "-r", "rdma_rxe")
    pair = network.pair(RUST, RUST)
    a, b = connected(pair)
    run("modprobe", "rdma_rxe")

    # Its notifier would take our devices for its own, if it could find them.
    pair.a.ip("link set eth0 mtu 2000", "link set eth0 down", "link set eth0 up")
    pair.a.fix_neighbours(pair.b)
    transfer(a, b, "write", 20000)

    # It removes every device with its driver id as it goes.
    run("rmmod", "rdma_rxe")
    assert not any(host.device.exists() for host in pair) and is_loaded(RUST)
    assert port_is_free(pair.a)
    for host in pair:
        host.devices.clear()
        host.add_device(RUST)
    transfer(*connected(pair), "write", 20000)


def test_unloading_us_leaves_the_c_drivers_devices(network, lab):
    theirs, ours = network.pair(C, C), network.pair(RUST, None)
    lab.unload()
    assert not ours.a.device.exists() and port_is_free(ours.a)
    transfer(*connected(theirs), "write", 5000)


def test_the_node_description_can_be_written(network, driver):
    pair = network.pair(driver, driver)
    own, other = (host.device.path / "node_desc" for host in pair)
    untouched = other.read_text()
    for text in ("storage node 7", "x" * 64, "y"):
        own.write_text(text)
        assert own.read_text() == f"{text}\n"
    assert other.read_text() == untouched
