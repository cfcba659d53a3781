# SPDX-License-Identifier: GPL-2.0
"""Fixtures that only the device's tests use."""

import socket
from dataclasses import dataclass

import pytest
from harness.network import Host
from harness.packets import ROCE_PORT, Capture, Injector
from harness.process import wait_until
from harness.verbs import Endpoint
from pyverbs import enums as e

PEER_QPN = 0x123


@dataclass
class Scripted:
    """A device, facing a host on which the test itself plays the peer, packet by packet."""

    host: Host
    peer: Host
    version: int
    inject: Injector
    wire: Capture

    @property
    def device(self):
        return self.host.device

    def endpoint(self, qp_type=e.IBV_QPT_RC, **options):
        """An endpoint on the device, connected to the scripted peer, starting at PSN 0."""
        end = Endpoint(self.host, qp_type, version=self.version)
        if qp_type != e.IBV_QPT_UD:
            end.connect_to(self.peer.address(self.version), PEER_QPN, **options)
        return end

    def deliver(self, *transports):
        """Sends packets one by one, each once the device has taken the last."""
        for transport in transports:
            before = self.device.counter("rcvd_pkts")
            self.inject.send(transport)
            wait_until(lambda n=before: self.device.counter("rcvd_pkts") > n, "a packet to arrive")

    def expect_ack(self, psn):
        self.wire.expect(lambda frame: frame.is_ack() and frame.psn == psn, f"ACK {psn}", 10)

    def sequence_naks(self):
        return [frame.psn for frame in self.wire.received() if frame.is_sequence_nak()]


@pytest.fixture
def version():
    """The IP version of `scripted`, for the tests that do not parametrise it."""
    return 4


@pytest.fixture
def scripted(lab, version):
    host, peer = lab.pair("us-none")
    host.set_offloads(False)
    with peer.entered():
        # Without a listener the peer's stack would answer every packet with an ICMP error.
        listener = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
        listener.bind(("::", ROCE_PORT))
    with listener, Injector(peer, host, version) as inject, Capture(peer) as wire:
        yield Scripted(host, peer, version, inject, wire)
