# SPDX-License-Identifier: GPL-2.0
"""The hosts that the contenders run on."""

from dataclasses import dataclass
from pathlib import Path

from harness import kernel
from harness.kernel import Module
from harness.network import Network, Pair
from harness.process import run, wait_until

from bench.model import BBR, C_TO_US, CONTROL, CUBIC, SIW, TCP, US, US_TO_C, C

SIW_MODULE = Path("/opt/rust_rxe/siw/siw.ko")


@dataclass(frozen=True)
class Link:
    mtu: int = 1500
    # Segmentation offload off and GRO on, so that the link carries one frame at a time.
    frame_by_frame: bool = False
    one_device: bool = False
    # A queue on the hosts' own interfaces.
    local_queue: str | None = None
    ip_version: int = 4
    # The driver of two Ethernet cards that join the hosts, in place of veth.
    card: str | None = None


class Testbed:
    """Makes each pair of hosts when it is first needed, and keeps it while the link is the same.

    The RDMA core copies every device into every namespace, so idle pairs make new ones slow.
    """

    def __init__(self, module: Module, our_driver: str, seconds: float, output: Path) -> None:
        self.seconds = seconds
        self.output = output
        self.module = module
        self.network = Network(module)
        self.drivers: dict[str, tuple[str | None, str | None]] = {
            US: (our_driver, our_driver),
            C: (kernel.C, kernel.C),
            CONTROL: (kernel.C, kernel.C),
            US_TO_C: (our_driver, kernel.C),
            C_TO_US: (kernel.C, our_driver),
            SIW: (None, None),
            TCP: (None, None),
            CUBIC: (None, None),
            BBR: (None, None),
        }
        self._pairs: dict[tuple[str, int, str | None], Pair] = {}
        self._stars: dict[str, list[Pair]] = {}
        self._local_queues: dict[str, str | None] = {}

    def pair(self, contender: str, link: Link) -> Pair:
        key = (contender, link.mtu, link.card)
        # There is only one pair of cards.
        is_other = (other != key if link.card else other[1:] != key[1:] for other in self._pairs)
        if self._stars or any(is_other):
            self.clear()
        if key not in self._pairs:
            self._pairs[key] = self._make(*key)
        pair = self._pairs[key]
        if link.card is not None:
            return pair
        pair.set_offloads(not link.frame_by_frame, gro=link.frame_by_frame)
        if self._local_queues.get(pair.a.name) != link.local_queue:
            for host in pair:
                host.shape(link.local_queue)
            self._local_queues[pair.a.name] = link.local_queue
        return Pair(pair.a, pair.a) if link.one_device else pair

    def star(self, contender: str, spokes: int, sink_asks: bool) -> list[Pair]:
        """Pairs on one bridge that have their `b` in common, at port0. The requester's driver is on
        each `a`, unless there are several and the `sink_asks`."""
        if self._pairs or spokes > 1 or any(len(star) > 1 for star in self._stars.values()):
            self.clear()
        if contender not in self._stars:
            sink, *others = hosts = [self.network.host() for _ in range(spokes + 1)]
            bridge = self.network.bridge(*hosts)
            drivers = self.drivers[contender][:: -1 if spokes > 1 and sink_asks else 1]
            for host in hosts:
                if (driver := drivers[host is sink]) is not None:
                    wait_until(host.add_device(driver).is_active, f"the port of {host} to come up")
            self._stars[contender] = [Pair(host, sink, bridge) for host in others]
        return self._stars[contender]

    def clear(self) -> None:
        self.network.close()
        self._pairs.clear()
        self._stars.clear()
        self._local_queues.clear()

    def _make(self, contender: str, mtu: int, card: str | None) -> Pair:
        pair = self.network.pair(*self.drivers[contender], mtu, card=card)
        if contender == SIW:
            if not kernel.is_loaded("siw"):
                self.module.load_dependencies(SIW_MODULE)
                run("insmod", SIW_MODULE)
            for host in pair:
                host.add_device("siw")
        return pair
