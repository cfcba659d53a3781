# SPDX-License-Identifier: GPL-2.0
"""Two devices whose addresses are both in the initial namespace, where the storage modules live.

Routing rules make each address remote to the other, so that the traffic crosses the veth.

The two drivers cannot both hold UDP port 4791 there. When the C driver is the peer, its end of the
veth is in another namespace, where it receives. A macvlan above that end has the same address in
the initial namespace: that is the GID which rdma_cm finds, and which the driver sends from.
"""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from harness.kernel import C
from harness.network import Device
from harness.process import run, wait_until


@dataclass
class Station:
    number: int

    def __post_init__(self):
        self.ip = f"203.0.113.{self.number}"
        self.mac = f"02:00:00:00:01:{self.number:02x}"
        self.netdev = f"fabric{self.number}"
        self.device = Device(f"rxe_fabric{self.number}")


def _ip(*commands):
    run("ip", "-batch", "-", stdin="\n".join(commands) + "\n")


class Fabric:
    def __init__(self, lab, network, pairing):
        self.client, self.server = Station(1), Station(2)
        with contextlib.ExitStack() as undo:
            self._undo = undo
            self._build(lab, network, pairing)
            self._undo = undo.pop_all()

    def _build(self, lab, network, pairing):
        client, server = self.client, self.server
        _ip(
            "link set lo up",
            f"link add {client.netdev} address {client.mac} type veth"
            f" peer name {server.netdev} address {server.mac}",
            "rule add priority 100 lookup local",
            "rule delete priority 0",
        )
        self._undo.callback(_ip, "rule add priority 0 lookup local", "rule delete priority 100")
        self._undo.callback(self._delete_links)
        stations = (client, server)
        for station, peer, side in zip(stations, stations[::-1], pairing.split("-"), strict=True):
            lab.module.provide(C if side == "c" else lab.driver)
            if side == "c":
                self._add_c_device(station, peer, network.host())
            else:
                self._configure(station, peer)
                self._add_device(run, station, lab.driver)
        for station in stations:
            wait_until(station.device.is_active, f"the port of {station.device} to come up")

    def _configure(self, station, peer):
        netdev, table = station.netdev, station.number
        Path("/proc/sys/net/ipv4/conf", netdev, "accept_local").write_text("1")
        for name in (netdev, "all"):
            Path("/proc/sys/net/ipv4/conf", name, "rp_filter").write_text("0")
        rules = [
            f"priority 10 to {peer.ip} {origin} lookup {table}"
            for origin in ("iif lo", f"oif {netdev}")
        ]
        _ip(
            f"link set {netdev} up",
            f"address add {station.ip}/32 dev {netdev}",
            f"route add {peer.ip} dev {netdev} src {station.ip} table {table}",
            f"neighbour replace {peer.ip} lladdr {peer.mac} dev {netdev} nud permanent",
            *(f"rule add {rule}" for rule in rules),
        )
        self._undo.callback(_ip, *(f"rule delete {rule}" for rule in rules))

    def _add_device(self, runner, station, driver):
        runner("rdma", "link", "add", station.device, "type", driver, "netdev", station.netdev)
        self._undo.callback(runner, "rdma", "link", "delete", station.device)
        station.device.gid_index(station.ip)

    def _add_c_device(self, station, peer, host):
        netdev = station.netdev
        _ip(f"link set {netdev} netns {host}")
        host.ip(
            "link set lo up",
            f"link set {netdev} up",
            f"link add upper link {netdev} netns 1 type macvlan",
        )
        _ip(f"link set upper name {netdev}")
        self._configure(station, peer)
        self._add_device(host.run, station, C)
        host.sysctl(f"ipv4/conf/{netdev}/rp_filter", 0)
        host.ip(f"address add {station.ip}/24 dev {netdev}")

    def _delete_links(self):
        for station in (self.client, self.server):
            run("ip", "link", "delete", station.netdev, check=False)

    def close(self):
        self._undo.close()

    def packets(self):
        """What the device that has received least has received."""
        return min(end.device.counter("rcvd_pkts") for end in (self.client, self.server))

    def frames(self):
        """The frames and batches that have crossed the veth, in the quieter direction."""
        return min(
            int(Path("/sys/class/net", end.netdev, "statistics/tx_packets").read_text())
            for end in (self.client, self.server)
        )

    @contextlib.contextmanager
    def outage(self):
        """Loses every packet, with both links up."""
        netdevs = [self.client.netdev, self.server.netdev]
        for netdev in netdevs:
            run("tc", "qdisc", "add", "dev", netdev, "root", "netem", "loss", "100%")
        try:
            yield
        finally:
            for netdev in netdevs:
                run("tc", "qdisc", "delete", "dev", netdev, "root")
