# SPDX-License-Identifier: GPL-2.0
"""Devices on every kind of interface, and in containers."""

import fcntl
import os
import select
import struct
import threading

import pytest
from harness import programs, recipes
from harness.packets import Capture
from harness.process import Failure, run, wait_until
from harness.verbs import Endpoint, connect, finish_transfer, start_transfer
from pyverbs import enums as e

from device.uppers import KINDS, UPPER, add_upper, exchange

NOBODY = ("setpriv", "--reuid", 65534, "--regid", 65534, "--clear-groups")
DEFAULT_MEMLOCK = ("prlimit", f"--memlock={8 << 20}")


def use_upper_addresses(pair):
    ends = [Endpoint(host, address=ip) for host, ip in zip(pair, UPPER, strict=True)]
    exchange(*ends)
    programs.rping(pair.a, pair.b, UPPER[1])


@pytest.mark.parametrize("kind", ("vlan", "macvlan"))
def test_an_interface_above_the_devices(network, driver, kind):
    pair = network.pair(driver, driver)
    add_upper(pair, *KINDS[kind])
    use_upper_addresses(pair)


def test_a_link_on_a_vlan_is_refused_with_the_remedy(network, driver, kernel_log):
    pair = network.pair(None, None)
    add_upper(pair, *KINDS["vlan"])
    with pytest.raises(Failure, match="not permitted"):
        pair.a.add_device(driver, "upper")
    assert kernel_log.lines("it is a VLAN; a link on the interface below it")


@pytest.mark.parametrize("kind", ("macvlan", "bridge"))
def test_a_device_on_an_upper_interface(network, driver, kind):
    pair = network.pair(None, None)
    add_upper(pair, *KINDS[kind])
    for host in pair:
        wait_until(host.add_device(driver, "upper").is_active, "the port")
    use_upper_addresses(pair)


def test_addresses_added_after_the_link(network, driver):
    pair = network.pair(driver, driver)
    for host, address in zip(pair, UPPER, strict=True):
        host.ip(f"address add {address}/24 dev eth0")
    use_upper_addresses(pair)


@pytest.mark.parametrize("version", (4, 6))
def test_a_hosts_own_address(pair, version):
    exchange(Endpoint(pair.a, version=version), Endpoint(pair.a, version=version))
    programs.rping(pair.a, pair.a, version=version)


def test_a_device_on_lo(network, driver):
    host = network.host()
    host.ip("link set lo up")
    device = host.add_device(driver, "lo")
    for address in ("127.0.0.1", "::1"):
        exchange(Endpoint(host, address=address), Endpoint(host, address=address))
    host.ip(f"address add {UPPER[0]}/32 dev lo")
    device.gid_index(UPPER[0])
    programs.rping(host, host, UPPER[0])
    host.ip(f"address delete {UPPER[0]}/32 dev lo")
    wait_until(lambda: device.find_gid(UPPER[0]) is None, "the GID to go")


def test_link_local_addresses(any_pair):
    exchange(*(Endpoint(host, address=f"fe80::ff:fe00:{host.number:x}") for host in any_pair))


def test_devices_on_the_ends_of_a_tun_tunnel(network, driver):
    pair, stop = network.pair(None, None), threading.Event()
    run("modprobe", "tun")
    tunnels = []
    for host in pair:
        with host.entered():
            tunnels.append(os.open("/dev/net/tun", os.O_RDWR))
        tunsetiff, tun_without_packet_info = 0x400454CA, 0x1001
        fcntl.ioctl(
            tunnels[-1], tunsetiff, struct.pack("16sH22x", b"upper", tun_without_packet_info)
        )
        host.sysctl("ipv6/conf/upper/disable_ipv6", 1)
    add_upper(pair)

    def forward():
        while not stop.is_set():
            for ready in select.select(tunnels, [], [], 0.1)[0]:
                os.write(tunnels[1 - tunnels.index(ready)], os.read(ready, 2000))

    forwarder = threading.Thread(target=forward)
    forwarder.start()
    try:
        for host in pair:
            wait_until(host.add_device(driver, "upper").is_active, "the port")
        use_upper_addresses(pair)
        assert pair.a.packets_sent("upper") > 40
    finally:
        stop.set()
        forwarder.join()
        for tunnel in tunnels:
            os.close(tunnel)


def test_devices_on_the_ends_of_a_wireguard_tunnel(network, driver, tmp_path):
    pair = network.pair(None, None)
    add_upper(pair, "link add upper type wireguard")
    secrets = [run("wg", "genkey").output.split()[-1] for _ in pair]
    for side, (host, peer) in enumerate(((pair.a, pair.b), (pair.b, pair.a))):
        (tmp_path / "key").write_text(secrets[side])
        public = run("wg", "pubkey", stdin=secrets[1 - side]).output.strip()
        host.run(
            *("wg", "set", "upper", "private-key", tmp_path / "key", "listen-port", 51820),
            *("peer", public, "allowed-ips", UPPER[1 - side], "endpoint", f"{peer.ipv4}:51820"),
        )
        wait_until(host.add_device(driver, "upper").is_active, "the port")
    with Capture(pair.a) as in_the_clear:
        use_upper_addresses(pair)
    assert pair.a.packets_sent("upper") > 40 and not in_the_clear.frames()


@pytest.mark.parametrize(
    ("version", "gateways", "addresses", "prefix"),
    [
        (4, ("198.51.100.254", "203.0.113.254"), ("198.51.100.1", "203.0.113.1"), 24),
        (6, ("2001:db8:1::f", "2001:db8:2::f"), ("2001:db8:1::1", "2001:db8:2::1"), 64),
    ],
    ids=("ipv4", "ipv6"),
)
def test_a_peer_behind_a_router(network, driver, version, gateways, addresses, prefix):
    router, hosts = network.host(), (network.host(), network.host())
    router.sysctl("ipv4/ip_forward", 1)
    router.sysctl("ipv6/conf/all/forwarding", 1)
    for side, host in enumerate(hosts):
        router.ip(
            f"link add port{side} up type veth peer name eth0 netns {host}",
            f"address add {gateways[side]}/{prefix} dev port{side}",
        )
        host.ip(
            "link set eth0 up",
            f"address add {addresses[side]}/{prefix} dev eth0",
            f"route add default via {gateways[side]} hoplimit 9",
        )
        host.add_device(driver)
    with Capture(hosts[1]) as wire:
        exchange(*(Endpoint(host, address=ip) for host, ip in zip(hosts, addresses, strict=True)))
    # The RDMA core takes an address's hop limit from its route.
    assert {frame.hop_limit for frame in wire.received()} == {8}
    programs.rping(*hosts, addresses[1])


def test_the_vlan_priority_comes_from_the_service_level(network, driver):
    pair = network.pair(driver, driver)
    identity = " ".join(f"{priority}:{priority}" for priority in range(8))
    add_upper(pair, f"link add upper link eth0 type vlan id 7 egress-qos-map {identity}")
    pair.b.run(
        "nft",
        "-f",
        "-",
        stdin="""table netdev count {
            chain in {
                type filter hook ingress device eth0 priority 0
                vlan pcp 5 counter
            }
        }
        """,
    )
    ends = [Endpoint(host, address=ip) for host, ip in zip(pair, UPPER, strict=True)]
    exchange(*ends, service_level=5)
    assert "counter packets 0 " not in pair.b.run("nft", "list", "ruleset").output


def test_a_bond_fails_over_and_goes_down_with_its_last_member(network, driver):
    host, peer, switch = network.host(), network.host(), network.host()
    host.ip(f"link add eth0 address {host.mac} type bond mode active-backup miimon 50")
    switch.ip(
        "link add br0 up type bridge",
        f"link add port up master br0 type veth peer name eth0 address {peer.mac} netns {peer}",
        *(
            f"link add port{n} up master br0 type veth peer name member{n} netns {host}"
            for n in "01"
        ),
    )
    host.ip("link set member0 master eth0", "link set member1 master eth0")
    for end, other in ((host, peer), (peer, host)):
        end.configure(other)
        wait_until(end.add_device(driver).is_active, "the port")
    a, b = connect(*(Endpoint(end, size=4 << 20) for end in (host, peer)), timeout=18)
    switch.shape("tbf rate 2mbit burst 64k limit 128k", "port")

    start_transfer(a, b, "write", 1 << 16, 64)
    switch.ip("link set port0 down")
    assert b.memory[-4096:] == bytes(4096), "the transfer ended before the failover"
    switch.shape(None, "port")
    finish_transfer(a, b, "write", 64)
    intact = a.memory[:] == b.memory[:]
    assert intact

    switch.ip("link set port1 down")
    wait_until(lambda: a.next_event() == e.IBV_EVENT_PORT_ERR, "PORT_ERR")
    assert not host.device.is_active()


@pytest.fixture
def exclusive(lab):
    def set_mode(mode):
        # The mode can change only once the last other namespace has been cleaned up.
        command = ("rdma", "system", "set", "netns", mode)
        wait_until(lambda: run(*command, check=False).status == 0, f"{mode} mode")

    lab.clear()
    lab.module.provide(lab.driver)
    set_mode("exclusive")
    yield
    set_mode("shared")


def test_exclusive_namespaces(exclusive, network, driver):
    def listed(runner):
        return [line.split()[1] for line in runner("rdma", "dev", "show").output.splitlines()]

    pair = network.pair(None, None)
    for host, name in zip(pair, ("first", "second"), strict=True):
        host.run("rdma", "link", "add", name, "type", driver, "netdev", "eth0")
    assert [listed(runner) for runner in (pair.a.run, pair.b.run, run)] == [
        ["first:"],
        ["second:"],
        [],
    ]

    def ping():
        port = programs.new_port()
        common = ("rping", "-a", pair.b.ipv4, "-p", port, "-C", 3, "-V", "-v")
        client, server = (("ip", "netns", "exec", host, *common) for host in pair)
        started = programs.start_both(
            pair.a, (*client, "-c"), pair.b, (*server, "-s"), port, programs.listens_on_cm
        )
        assert programs.finish_both(started)[0].count("ping data") == 3

    ping()
    elsewhere = network.host()
    pair.a.run("rdma", "dev", "set", "first", "netns", elsewhere)
    assert listed(pair.a.run) == [] and listed(elsewhere.run) == ["first:"]
    elsewhere.run("rdma", "dev", "set", "first", "netns", pair.a)
    ping()


def test_an_unprivileged_user(pair):
    prefix = (*DEFAULT_MEMLOCK, *NOBODY)
    programs.rping(pair.a, pair.b, prefix=prefix)
    assert programs.perftest(pair.a, pair.b, "ib_write_bw", "-n", 20, prefix=prefix)[1] == 20


def test_an_unprivileged_container_on_a_macvlan(network, driver):
    pair = network.pair(driver, driver)
    pair.b.ip(f"address add {UPPER[1]}/24 dev eth0")
    pair.b.device.gid_index(UPPER[1])
    container = pair.a.start(*NOBODY, *recipes.command("Start a container"))
    container.wait_for_output("\n")
    pid = container.output.strip().removeprefix("PID=")
    variables = {"PID": pid, "ADDRESS": UPPER[0], "SERVER": UPPER[1]}
    pair.a.run(*recipes.command("Give it an interface"), env=variables)
    pair.a.device.gid_index(UPPER[0])

    @programs.again_if_perftest_trips
    def run_against(server_argv, port, *client_argv):
        client, listens = (*DEFAULT_MEMLOCK, *client_argv), programs.listens_on_cm
        started = programs.start_both(pair.a, client, pair.b, server_argv, port, listens, variables)
        return programs.finish_both(started)[0]

    server = ("rping", "-s", "-a", UPPER[1], "-C", 3)
    output = run_against(server, 7174, *recipes.command("Use the device in it"))
    assert output.count("ping data") == 3
    enter = ("nsenter", "--target", pid, "--user", "--mount", "--net")
    stream = ("ib_write_bw", "-R", "-F", "-n", 20, "-p", 7177, "-d")
    output = run_against((*stream, pair.b.device), 7177, *enter, *stream, pair.a.device, UPPER[1])
    assert programs.perftest_row(output)[1] == 20
