# SPDX-License-Identifier: GPL-2.0
"""The hosts that the contenders run on."""

from dataclasses import dataclass
from pathlib import Path

from harness import kernel
from harness.kernel import Module
from harness.network import Network, Pair
from harness.process import run

from bench.model import C_TO_US, CONTROL, SIW, TCP, US, US_TO_C, C

SIW_MODULE = Path("/opt/rust_rxe/siw/siw.ko")


@dataclass(frozen=True)
class Link:
    mtu: int = 1500
    # Segmentation offload off and GRO on, so that the link carries one frame at a time.
    frame_by_frame: bool = False
    # A queue for both directions of a bridge between the hosts; "" is a clean bridge.
    faults: str | None = None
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

    def __init__(self, module: Module, our_driver: str, seconds: float) -> None:
        self.seconds = seconds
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
        }
        self._pairs: dict[tuple[str, int, bool, str | None], Pair] = {}
        self._faults: dict[str, str | None] = {}

    def pair(self, contender: str, link: Link) -> Pair:
        key = (contender, link.mtu, link.faults is not None, link.card)
        # There is only one pair of cards.
        if any(other != key if link.card else other[1:] != key[1:] for other in self._pairs):
            self.clear()
        if key not in self._pairs:
            self._pairs[key] = self._make(*key)
        pair = self._pairs[key]
        if link.card is not None:
            return pair
        if link.faults is None:
            pair.set_offloads(not link.frame_by_frame, gro=link.frame_by_frame)
            if self._faults.get(pair.a.name) != link.local_queue:
                for host in pair:
                    host.shape(link.local_queue)
                self._faults[pair.a.name] = link.local_queue
        elif self._faults.get(pair.a.name, "") != link.faults:
            pair.set_faults(link.faults or None)
            self._faults[pair.a.name] = link.faults
        return Pair(pair.a, pair.a) if link.one_device else pair

    def clear(self) -> None:
        self.network.close()
        self._pairs.clear()
        self._faults.clear()

    def _make(self, contender: str, mtu: int, bridged: bool, card: str | None) -> Pair:
        pair = self.network.pair(*self.drivers[contender], mtu, bridged, card)
        if contender == SIW:
            if not kernel.is_loaded("siw"):
                self.module.load_dependencies(SIW_MODULE)
                run("insmod", SIW_MODULE)
            for host in pair:
                host.add_device("siw")
        return pair
