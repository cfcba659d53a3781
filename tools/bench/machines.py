# SPDX-License-Identifier: GPL-2.0
"""Writes between two virtual machines, whose virtio-net cards are joined to each other and to
nothing else. The second machine runs `python3 -m bench.machines MODULE`, and takes orders over TCP.
"""

import contextlib
import functools
import json
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

from harness import kernel, programs
from harness.network import Device
from harness.process import Failure, Process, run, wait_until

from bench.model import BANDWIDTH, TCP, Sample
from bench.testbed import Testbed

CLIENT, SERVER = "198.51.100.1", "198.51.100.2"
ORDERS_PORT = 7000
MESSAGES = 500


@functools.cache
def _bring_up(address: str) -> None:
    run("modprobe", "virtio_net")
    run("ip", "address", "add", f"{address}/24", "dev", "eth0")
    run("ip", "link", "set", "eth0", "up")


@contextlib.contextmanager
def _program(module: kernel.Module, driver: str, address: str, port: int) -> Iterator[list[object]]:
    """The command line of one side, for as long as it has its device."""
    if driver == TCP:
        yield ["iperf3", "-p", port, *(["-s1"] if address == SERVER else ["-Jt1", "-c"])]
        return
    module.provide(driver)
    device = Device("rxe_virtio")
    run("rdma", "link", "add", device, "type", driver, "netdev", "eth0")
    try:
        where = ["-d", device, "-x", device.gid_index(address), "-p", port]
        yield ["ib_write_bw", "-F", "--noPeak", "-n", MESSAGES, *where]
    finally:
        run("rdma", "link", "delete", device)


def _order() -> socket.socket | None:
    with contextlib.suppress(OSError):
        return socket.create_connection((SERVER, ORDERS_PORT), timeout=60)
    return None


def between_machines(testbed: Testbed, contender: str) -> Sample:
    testbed.clear()
    _bring_up(CLIENT)
    driver, port = testbed.drivers[contender][0] or TCP, programs.new_port()
    with wait_until(_order, "the other machine", timeout=120) as peer:
        peer.sendall(f"{driver} {port}\n".encode())
        with _program(testbed.module, driver, CLIENT, port) as argv:
            if not peer.recv(1):
                raise Failure("the other machine did not start its server")
            output = run(*argv, SERVER).output
    if driver == TCP:
        return {BANDWIDTH: json.loads(output)["end"]["sum_received"]["bits_per_second"] / (8 << 20)}
    return {BANDWIDTH: programs.perftest_row(output)[3]}


def _serve(module: kernel.Module, peer: socket.socket) -> None:
    driver, port = peer.recv(100).decode().split()
    with _program(module, driver, SERVER, int(port)) as argv, Process(*argv) as server:
        server.wait_for(lambda: programs.listens_on_tcp(None, int(port)), "a listener")
        peer.sendall(b"!")
        peer.recv(1)


def main() -> None:
    kernel.require_virtual_machine()
    module = kernel.Module(Path(sys.argv[1]))
    _bring_up(SERVER)
    with socket.create_server((SERVER, ORDERS_PORT)) as listener:
        while True:
            with listener.accept()[0] as peer:
                _serve(module, peer)


if __name__ == "__main__":
    main()
