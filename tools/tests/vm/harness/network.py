# SPDX-License-Identifier: GPL-2.0
"""Hosts as network namespaces, their RDMA devices, and the networks between them.

Pair:           a.eth0 ------------------------- b.eth0
Bridged pair:   a.eth0 --- port0 [bridge] port1 --- b.eth0
Pair of cards:  a.eth0 ------ [QEMU's hub] ------ b.eth0
"""

import contextlib
import ipaddress
import itertools
import json
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harness.features import need_c_driver_in_a_namespace
from harness.kernel import C, Module
from harness.process import Failure, Process, run, wait_until

DEVICES = Path("/sys/class/infiniband")
# The drivers of the Ethernet cards that scripts/test-vm gives the guest, two of each.
CARDS = ("e1000e", "igb", "virtio_net")
_CLOCK_MONOTONIC_COARSE = 6

# Every host has addresses of its own, so that shared networks can stand side by side.
_host_numbers = itertools.cycle(range(1, 255))
_numbers_in_use: set[int] = set()
_witness_numbers = itertools.count()


def _delete_namespace(name: str) -> None:
    """Leaves an interface here, which goes when the kernel gets round to the namespace."""
    witness = f"link add dying{next(_witness_numbers)} type veth peer name witness netns {name}"
    run("ip", "-batch", "-", stdin=f"{witness}\nnetns delete {name}\n")


def _wait_for_dying_namespaces() -> None:
    """The RDMA core can crash if any namespace dies while a C device is being deleted."""
    interfaces = Path("/sys/class/net")
    try:
        wait_until(lambda: not any(interfaces.glob("dying*")), "namespaces to die")
    except Failure:
        # Something still uses these, so they are not about to die.
        for witness in interfaces.glob("dying*"):
            run("ip", "link", "delete", witness.name, check=False)


def _cards(driver: str) -> list[str]:
    """The netdevs of a driver that no host has taken."""
    links = Path("/sys/class/net").glob("*/device/driver")
    return sorted(link.parts[4] for link in links if link.resolve().name == driver)


class Device:
    """An RDMA device, as sysfs shows it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.path = DEVICES / name

    def __str__(self) -> str:
        return self.name

    def exists(self) -> bool:
        return self.path.exists()

    def port(self, attribute: str) -> str:
        return (self.path / "ports/1" / attribute).read_text().strip()

    def is_active(self) -> bool:
        return self.port("state").endswith("ACTIVE")

    def find_gid(self, address: str) -> int | None:
        wanted = ipaddress.IPv6Address(address if ":" in address else f"::ffff:{address}")
        for index in range(16):
            with contextlib.suppress(OSError):
                if ipaddress.IPv6Address(self.port(f"gids/{index}")) == wanted:
                    return index
        return None

    def gid_index(self, address: str, timeout: float = 20) -> int:
        """The index of an address, once the core has entered it."""

        def found() -> list[int]:
            return [] if (index := self.find_gid(address)) is None else [index]

        return wait_until(found, f"a GID for {address} on {self}", timeout)[0]

    def counter(self, name: str) -> int:
        self._stop_caching_counters()
        return int(self.port(f"hw_counters/{name}"))

    def counters(self) -> dict[str, int]:
        self._stop_caching_counters()
        names = set(os.listdir(self.path / "ports/1/hw_counters")) - {"lifespan"}
        return {name: int(self.port(f"hw_counters/{name}")) for name in names}

    def changes(self, before: Mapping[str, int]) -> dict[str, int]:
        """The counters that have moved since `before`, and by how much."""
        now = self.counters()
        return {name: now[name] - before[name] for name in now if now[name] != before[name]}

    def _stop_caching_counters(self) -> None:
        """Even with no lifespan, the core keeps what it has read until the next tick."""
        tick = time.clock_gettime_ns(_CLOCK_MONOTONIC_COARSE)
        (self.path / "ports/1/hw_counters/lifespan").write_text("0")
        while time.clock_gettime_ns(_CLOCK_MONOTONIC_COARSE) == tick:
            time.sleep(0.001)


class Host:
    """A network namespace. Once linked it has `eth0`, with an address of each IP version."""

    netdev = "eth0"

    def __init__(self, module: Module) -> None:
        self._module = module
        self.number = next(n for n in _host_numbers if n not in _numbers_in_use)
        _numbers_in_use.add(self.number)
        self.name = f"host{self.number}"
        self.mac = f"02:00:00:00:00:{self.number:02x}"
        self.ipv4 = f"192.0.2.{self.number}"
        self.ipv6 = f"2001:db8::{self.number:x}"
        self.devices: list[Device] = []
        self.driver: str | None = None
        self._offloads: tuple[bool, bool] | None = None
        run("ip", "netns", "add", self.name)
        self.path = Path("/run/netns", self.name)
        if Path("/proc/sys/net/ipv6").exists():
            self.sysctl("ipv6/conf/default/accept_dad", 0)
            self.sysctl("ipv6/conf/default/router_solicitations", 0)
            self.sysctl("ipv6/conf/default/keep_addr_on_down", 1)

    def __str__(self) -> str:
        return self.name

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Moves the calling thread into the namespace. /sys stays that of the initial one."""
        with open("/proc/thread-self/ns/net") as home, open(self.path) as target:
            os.setns(target.fileno(), os.CLONE_NEWNET)
            try:
                yield
            finally:
                os.setns(home.fileno(), os.CLONE_NEWNET)

    def start(
        self, *argv: object, env: Mapping[str, str] | None = None, stdin: str = ""
    ) -> Process:
        with self.entered():
            return Process(*argv, env=env, stdin=stdin)

    def run(
        self,
        *argv: object,
        check: bool = True,
        timeout: float = 60,
        env: Mapping[str, str] | None = None,
        stdin: str = "",
    ) -> Process:
        return self.start(*argv, env=env, stdin=stdin).wait(timeout, check)

    def ip(self, *commands: str) -> None:
        """Runs several `ip` commands in one process."""
        self.run("ip", "-batch", "-", stdin="\n".join(commands) + "\n")

    def sysctl(self, name: str, value: object) -> None:
        with self.entered():
            Path("/proc/sys/net", name).write_text(str(value))

    def address(self, version: int = 4) -> str:
        return self.ipv4 if version == 4 else self.ipv6

    def gid(self, version: int = 4) -> str:
        mapped = f"::ffff:{self.ipv4}" if version == 4 else self.ipv6
        return ipaddress.IPv6Address(mapped).packed.hex(":", 2)

    def gid_index(self, version: int = 4) -> int:
        return self.device.gid_index(self.address(version))

    @property
    def device(self) -> Device:
        return self.devices[0]

    def configure(self, *neighbours: "Host", netdev: str = "eth0") -> None:
        """Brings a netdev up with this host's addresses, and fixed entries for its neighbours."""
        commands = [f"address add {self.ipv4}/24 dev {netdev}"]
        if Path("/proc/sys/net/ipv6").exists():
            commands.append(f"address add {self.ipv6}/64 dev {netdev} nodad")
        self.ip("link set lo up", f"link set {netdev} up", *commands, *_fixed(neighbours, netdev))

    def fix_neighbours(self, *neighbours: "Host", netdev: str = "eth0") -> None:
        """Taking a link down forgets them."""
        self.ip(*_fixed(neighbours, netdev))

    def add_device(self, driver: str, netdev: str = "eth0", name: str | None = None) -> Device:
        if driver == C:
            need_c_driver_in_a_namespace()
        self._module.provide(driver)
        device = Device(name or f"rxe{self.number}_{len(self.devices)}")
        self.run("rdma", "link", "add", device, "type", driver, "netdev", netdev)
        self.devices.append(device)
        self.driver = driver
        return device

    def delete_device(self, device: Device | None = None) -> None:
        device = device or self.device
        if self.driver == C:
            _wait_for_dying_namespaces()
        self.run("rdma", "link", "delete", device)
        self.devices.remove(device)

    def is_whole(self) -> bool:
        return all(map(Device.exists, self.devices))

    def delete_devices(self) -> None:
        for device in list(filter(Device.exists, self.devices)):
            if self.driver == C:
                _wait_for_dying_namespaces()
            # It may be on its way out already, with its netdev. `close` waits until it has gone.
            self.run("rdma", "link", "delete", device, check=False)

    def is_up(self) -> bool:
        return "state UP" in self.run("ip", "link", "show", self.netdev).output

    def set_mtu(self, mtu: int) -> None:
        self.ip(f"link set {self.netdev} mtu {mtu}")

    def set_offloads(self, on: bool, gro: bool | None = None) -> None:
        """With offloads off, eth0 sends finished frames one at a time, as on a wire."""
        wanted = (on, on if gro is None else gro)
        if wanted != self._offloads:
            sending, receiving = ("on" if flag else "off" for flag in wanted)
            self.run(
                *("ethtool", "-K", self.netdev, "tx", sending, "tso", sending, "gso", sending),
                *("tx-udp-segmentation", sending, "gro", receiving),
            )
            self._offloads = wanted

    def shape(self, qdisc: str | None, netdev: str = "eth0") -> None:
        """Sets the queue of an interface, such as "netem loss 1%", or removes it."""
        if qdisc is None:
            self.run("tc", "qdisc", "delete", "dev", netdev, "root", check=False)
        else:
            self.run("tc", "qdisc", "replace", "dev", netdev, "root", *qdisc.split())

    def queue_drops(self, netdev: str = "eth0") -> int:
        return self._queue_statistic("drops", netdev)

    def queued_bytes(self, netdev: str = "eth0") -> int:
        return self._queue_statistic("backlog", netdev)

    def _queue_statistic(self, name: str, netdev: str) -> int:
        shown = self.run("tc", "-s", "-j", "qdisc", "show", "dev", netdev).output
        return int(json.loads(shown)[0][name])

    def packets_sent(self, netdev: str = "eth0") -> int:
        with self.entered():
            table = Path("/proc/thread-self/net/dev").read_text()
        return int(table.split(f"{netdev}:")[1].split()[9])

    def close(self) -> None:
        if self.path.exists():
            self.delete_devices()
            _delete_namespace(self.name)
        wait_until(lambda: not any(map(Device.exists, self.devices)), f"{self}'s devices to go")
        _numbers_in_use.discard(self.number)


def _fixed(neighbours: tuple[Host, ...], netdev: str) -> list[str]:
    versions = (4, 6) if Path("/proc/sys/net/ipv6").exists() else (4,)
    return [
        f"neighbour replace {host.address(version)} lladdr {host.mac} dev {netdev} nud permanent"
        for host in neighbours
        for version in versions
    ]


@dataclass
class Pair:
    """Two hosts. By convention `a` calls and `b` answers."""

    a: Host
    b: Host
    bridge: Host | None = None

    def __iter__(self) -> Iterator[Host]:
        return iter((self.a, self.b))

    def set_offloads(self, on: bool, gro: bool | None = None) -> None:
        for host in self:
            host.set_offloads(on, gro)

    def set_faults(self, qdisc: str | None) -> None:
        """Puts a queue, such as "netem loss 1%", on the bridge in both directions."""
        assert self.bridge is not None
        for port in ("port0", "port1"):
            self.bridge.shape(None, port)
            if qdisc is not None:
                self.bridge.shape(qdisc, port)


class Network:
    """Makes hosts and links, and removes them all when it is closed."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self.hosts: list[Host] = []
        self._card_drivers: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def host(self) -> Host:
        self.hosts.append(Host(self._module))
        return self.hosts[-1]

    def link(self, a: Host, b: Host, mtu: int = 1500) -> None:
        a.ip(
            f"link add eth0 address {a.mac} mtu {mtu} type veth"
            f" peer name eth0 address {b.mac} mtu {mtu} netns {b}"
        )
        a.configure(b)
        b.configure(a)

    def cable(self, a: Host, b: Host, card: str, mtu: int = 1500) -> None:
        """Links hosts by the two cards of one of `CARDS`, which one network can have at a time."""
        run("modprobe", card)
        self._card_drivers.append(card)
        wait_until(lambda: len(_cards(card)) == 2, f"two free {card} cards")
        for host, netdev in zip((a, b), _cards(card), strict=True):
            run("ip", "link", "set", netdev, "netns", host, "name", host.netdev)
            host.ip(f"link set {host.netdev} address {host.mac} mtu {mtu}")
            # On a busy machine, Intel's cards overflow their default ring, which is shorter than a
            # window, and fq_codel finds its queue too slow. virtio-net waits for its receiver.
            if card != "virtio_net":
                host.run("ethtool", "-G", host.netdev, "rx", 4096)
            host.shape("pfifo limit 1000")
        a.configure(b)
        b.configure(a)
        for host in (a, b):
            wait_until(host.is_up, f"the link of {host}'s {card} card")

    def bridge(self, *hosts: Host, mtu: int = 1500) -> Host:
        """Joins hosts through a bridge in a namespace of its own; `portN` leads to the Nth."""
        bridge = self.host()
        commands = [f"link add br0 up mtu {mtu} type bridge mcast_snooping 0"]
        for index, host in enumerate(hosts):
            commands.append(
                f"link add port{index} up mtu {mtu} master br0 type veth"
                f" peer name eth0 address {host.mac} mtu {mtu} netns {host}"
            )
        bridge.ip(*commands)
        for host in hosts:
            host.configure(*(other for other in hosts if other is not host))
            host.set_offloads(False)
        wait_until(
            lambda: bridge.run("bridge", "link").output.count("forwarding") == len(hosts),
            "the bridge to forward",
        )
        return bridge

    def pair(
        self,
        driver_a: str | None,
        driver_b: str | None,
        mtu: int = 1500,
        bridged: bool = False,
        card: str | None = None,
    ) -> Pair:
        """Two linked hosts, with a device each unless the driver is None."""
        if C in (driver_a, driver_b):
            need_c_driver_in_a_namespace()
        pair = Pair(self.host(), self.host())
        if bridged:
            pair.bridge = self.bridge(pair.a, pair.b, mtu=mtu)
        elif card is not None:
            self.cable(pair.a, pair.b, card, mtu)
        else:
            self.link(pair.a, pair.b, mtu)
        for host, driver in zip(pair, (driver_a, driver_b), strict=True):
            if driver is not None:
                device = host.add_device(driver)
                wait_until(device.is_active, f"the port of {device} to come up")
                host.gid_index(4)
        return pair

    def close(self) -> None:
        # Devices first: the C driver frees its socket twice if a namespace takes its netdev away.
        for host in self.hosts:
            if host.path.exists():
                host.delete_devices()
        # This takes the cards back at once, and the next network gets them with their defaults.
        while self._card_drivers:
            run("rmmod", self._card_drivers.pop())
        while self.hosts:
            self.hosts.pop().close()
