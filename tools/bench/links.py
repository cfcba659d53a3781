# SPDX-License-Identifier: GPL-2.0
"""How much of a bottleneck on the bridge is filled: by streams.c for RDMA, and iperf3 for TCP.

It needs the counted clock, on which the CPU is fast enough for the link to be the bottleneck.
"""

import contextlib
import json
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import kernel, programs
from harness.network import Host, Pair
from harness.process import Process, run

from bench.model import BBR, CUBIC, FILLED, RESENT, SHARE, Sample
from bench.testbed import Testbed

PROGRAM = Path(__file__).parents[2] / "results/programs/bench_streams"
TIMEOUT = 300
FAILED, WRONG, PING, TCP_FILLED = "failed QPs", "with wrong data", "ms more", "% to TCP"
ALGORITHMS = {CUBIC: "cubic", BBR: "bbr"}

# The bits on the wire: of a 64 KiB message at MTU 1024, and of a TCP segment and its payload.
MESSAGE_BITS = 8 * 64 * (1024 + 58)
SEGMENT_BITS, SEGMENT_PAYLOAD_BITS = 8 * 1514, 8 * 1448


@dataclass(frozen=True)
class Bottleneck:
    mbit: int
    # The qdisc of each port of the bridge, with {} for its rate.
    qdisc: str
    qps: int = 1
    # The hosts that send to one.
    senders: int = 1
    warm_up: float = 0.5
    seconds: float = 2
    # For the second of those seconds, the link has a tenth of its rate.
    slows: bool = False
    pings: bool = False
    # A TCP cubic flow that starts this many seconds after the QPs, or before if it is negative.
    rival: float | None = None


def crowd(mbit: int, limit: str, qps: int, senders: int = 1, slows: bool = False) -> Bottleneck:
    """From the start, for as long as 20 messages take at an equal share."""
    seconds = max(3, 20 * qps * senders * MESSAGE_BITS / (mbit * 1e6))
    qdisc = f"tbf rate {{}} burst 4k limit {limit}"
    return Bottleneck(mbit, qdisc, qps, senders, 0, seconds, slows)


def _set_rate(pairs: list[Pair], link: Bottleneck, mbit: float) -> None:
    """Only the one host's port is a bottleneck for many senders."""
    bridge = pairs[0].bridge
    assert bridge is not None
    for port in ("port0", "port1") if link.senders == 1 else ("port0",):
        bridge.shape(link.qdisc.format(f"{mbit}mbit"), port)


def _slow_down(pairs: list[Pair], link: Bottleneck) -> float:
    """Returns the seconds of the link that this costs."""
    if not link.slows:
        return 0
    time.sleep(1)
    start = time.monotonic()
    _set_rate(pairs, link, link.mbit / 10)
    time.sleep(1)
    slow = time.monotonic() - start
    _set_rate(pairs, link, link.mbit)
    return 0.9 * slow


def _start_tcp(source: Host, sink: Host, *options: object) -> tuple[Process, Process]:
    port = programs.new_port()
    client = ["iperf3", "-c", sink.ipv4, "-p", port, "-J", "-i", 0, *options]
    return programs.start_both(source, client, sink, ["iperf3", "-s1J", "-i", 0, "-p", port], port)


def _tcp(pairs: list[Pair], link: Bottleneck, seconds: float, contender: str) -> Sample:
    run("modprobe", "tcp_bbr")
    if link.senders > 1:
        return _tcp_from_many(pairs, link, seconds, contender)
    options = ["-C", ALGORITHMS[contender], "-P", link.qps, "-t", math.ceil(seconds)]
    options += ["-O", math.ceil(link.warm_up)]
    started = _start_tcp(pairs[0].a, pairs[0].b, *options)
    lost = _slow_down(pairs, link)
    end = json.loads(programs.finish_both(started, TIMEOUT)[1])["end"]
    streams = [stream["receiver"] for stream in end["streams"]]
    rates = [stream["bits_per_second"] for stream in streams]
    capacity = link.mbit * 1e6 * (1 - lost / streams[0]["seconds"])
    sample = {FILLED: 100 * sum(rates) * SEGMENT_BITS / SEGMENT_PAYLOAD_BITS / capacity}
    return sample | ({SHARE: min(rates) * len(rates) / sum(rates)} if len(rates) > 1 else {})


def _segments_received(host: Host) -> int:
    with host.entered():
        table = Path("/proc/thread-self/net/snmp").read_text()
    names, values = (line.split() for line in table.splitlines() if line.startswith("Tcp:"))
    return int(values[names.index("InSegs")])


def _tcp_from_many(pairs: list[Pair], link: Bottleneck, seconds: float, contender: str) -> Sample:
    """They start one by one, so it counts what arrives once all have."""
    with contextlib.ExitStack() as stack:
        for pair in pairs:
            for process in _start_tcp(pair.a, pair.b, "-C", ALGORITHMS[contender], "-t", TIMEOUT):
                stack.enter_context(process)
        start, before = time.monotonic(), _segments_received(pairs[0].b)
        time.sleep(seconds)
        bits = (_segments_received(pairs[0].b) - before) * SEGMENT_BITS
        return {FILLED: 100 * bits / (link.mbit * 1e6 * (time.monotonic() - start))}


@contextlib.contextmanager
def _streaming(link: Bottleneck, argv: list[object], source: Host, sink: Host) -> Iterator[Process]:
    """Starts streams.c, and its rival before or after it."""
    with contextlib.ExitStack() as stack:

        def start_rival() -> None:
            for process in _start_tcp(source, sink, "-C", "cubic", "-t", TIMEOUT):
                stack.enter_context(process)

        if link.rival is not None and link.rival < 0:
            start_rival()
            time.sleep(-link.rival)
        streams = stack.enter_context(Process(*argv))
        if link.rival is not None and link.rival >= 0:
            time.sleep(link.rival)
            start_rival()
        yield streams


def _rdma(pairs: list[Pair], link: Bottleneck, seconds: float, verb: str) -> Sample:
    # For many senders to one, it is the one that reads.
    turned = link.senders > 1 and verb == "read"
    ends = [host for pair in pairs for host in ((pair.b, pair.a) if turned else pair)]
    source, sink = ends[:2] if verb == "write" else ends[1::-1]
    ours = {host.device for host in ends if host.driver == kernel.RUST}

    def count(name: str) -> int:
        return sum(device.counter(name) for device in ours)

    sent, resent = count("sent_pkts"), count("tx_resent_packets")
    argv: list[object] = [PROGRAM, verb, link.qps, link.warm_up, seconds, int(link.pings)]
    argv += [word for host in ends for word in (host.device, host.gid_index())]
    with _streaming(link, argv, source, sink) as streams:
        streams.wait_for_output(" QPs\n", TIMEOUT)
        segments = _segments_received(sink)
        lost = _slow_down(pairs, link)
        lines = (line.partition(" ") for line in streams.wait(TIMEOUT).output.splitlines())
        segments = _segments_received(sink) - segments
    sample = {metric: float(value) for value, _, metric in lines if metric != "QPs"}
    capacity = link.mbit * 1e6 * (sample.pop("seconds") - lost)
    sample = {FILLED: 100 * sample.pop("messages") * MESSAGE_BITS / capacity} | sample
    if link.rival is not None:
        sample[TCP_FILLED] = 100 * segments * SEGMENT_BITS / capacity
    if all(host.device in ours for host in ends):
        sample[RESENT] = 100 * (count("tx_resent_packets") - resent) / (count("sent_pkts") - sent)
    return sample


def fill(testbed: Testbed, link: Bottleneck, verb: str, contender: str) -> Sample:
    pairs = testbed.star(contender, link.senders, sink_asks=verb == "read")
    _set_rate(pairs, link, link.mbit)
    seconds = link.seconds * testbed.seconds
    try:
        if contender in ALGORITHMS:
            return _tcp(pairs, link, seconds, contender)
        return _rdma(pairs, link, seconds, verb)
    finally:
        # This also empties the queues.
        pairs[0].set_faults(None)
