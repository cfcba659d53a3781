# SPDX-License-Identifier: GPL-2.0
"""Bandwidth and latency between two hosts: perftest for RDMA, iperf3 and qperf for TCP."""

import json
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

from harness import programs
from harness.network import Host, Pair
from harness.process import Failure, Process

from bench.model import BANDWIDTH, CPU, MEDIAN, RATE, RESENT, SIW, TAIL, TCP, Sample
from bench.testbed import Link, Testbed

MIB = 1 << 20
TIMEOUT = 180


def busy_seconds() -> float:
    """The time that all CPUs together have spent on anything."""
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def _bytes_moved(host: Host) -> int:
    with host.entered():
        fields = Path("/proc/thread-self/net/dev").read_text().split("eth0:")[1].split()
    return int(fields[0]) + int(fields[8])


def _busy_cpus(client: Process, host: Host) -> float | None:
    """Waits for the client. Returns how many CPUs were busy while data flowed, which leaves out
    the programs' start and end, or None if the run was too short to tell."""
    deadline = time.monotonic() + TIMEOUT
    flowing: list[tuple[float, float]] = []
    moved = _bytes_moved(host)
    while not client.ended(0.15) and time.monotonic() < deadline:
        before, moved = moved, _bytes_moved(host)
        if moved - before > 1 << 16:
            flowing.append((time.monotonic(), busy_seconds()))
    if len(flowing) < 3:
        return None
    (start, busy_at_start), (end, busy_at_end) = flowing[0], flowing[-2]
    return (busy_at_end - busy_at_start) / (end - start)


def _with_cpu(sample: Sample, busy_cpus: float | None) -> Sample:
    if busy_cpus is not None and sample[BANDWIDTH] > 0:
        sample[CPU] = busy_cpus * 1024 / sample[BANDWIDTH]
    return sample


class Bandwidth:
    """A stream of messages. Each run is sized from the last, to take the testbed's `seconds`."""

    def __init__(
        self,
        testbed: Testbed,
        verb: str,
        size: int = 1 << 16,
        link: Link | None = None,
        qps: int = 1,
        options: Sequence[str] = (),
        first_guess: float = 30,
    ) -> None:
        """`first_guess`, in MiB/s, sizes the first run."""
        self._seconds = testbed.seconds
        self._testbed, self._link = testbed, link or Link()
        self._verb, self._size, self._qps, self._options = verb, size, qps, options
        self._first_rate = min(first_guess * MIB / size, 15000)
        self._rates: dict[str, float] = {}

    @programs.again_if_perftest_trips
    def __call__(self, contender: str) -> Sample:
        pair = self._testbed.pair(contender, self._link)
        if contender == TCP:
            return self._tcp(pair)
        rate = self._rates.get(contender, self._first_rate)
        count = max(5, round(max(12, rate * self._seconds) / self._qps))
        options = ["-s", self._size, "-n", count, "--noPeak", *self._options]
        if self._qps > 1:
            options += ["-q", self._qps]
        started = programs.start_perftest(
            pair.a, pair.b, f"ib_{self._verb}_bw", *options, cm=contender == SIW
        )
        busy_cpus = _busy_cpus(started[0], pair.a)
        output, _ = programs.finish_both(started, 2)
        *_, bandwidth, millions = programs.perftest_row(output)
        if millions == 0:
            raise Failure(f"perftest measured nothing:\n{output}")
        self._rates[contender] = millions * 1e6
        if self._size <= 64:
            return {BANDWIDTH: bandwidth, RATE: millions * 1e6}
        return _with_cpu({BANDWIDTH: bandwidth}, busy_cpus)

    def _tcp(self, pair: Pair) -> Sample:
        port = programs.new_port()
        client = ["iperf3", "-c", pair.b.ipv4, "-p", port, "-J", "-t", 1, "-l", self._size]
        client += ["-P", self._qps, *(["--bidir"] if "-b" in self._options else [])]
        started = programs.start_both(pair.a, client, pair.b, ["iperf3", "-s1", "-p", port], port)
        busy_cpus = _busy_cpus(started[0], pair.a)
        totals = json.loads(programs.finish_both(started, 2)[0])["end"]
        received = (total for name, total in totals.items() if name.startswith("sum_received"))
        bits = sum(total["bits_per_second"] for total in received)
        return _with_cpu({BANDWIDTH: bits / 8 / MIB}, busy_cpus)


class Latency:
    """Half a round trip for sends, writes and TCP; the whole operation for reads."""

    def __init__(self, testbed: Testbed, verb: str, size: int = 64, count: int = 2000) -> None:
        self._testbed, self._verb, self._size = testbed, verb, size
        self._count = max(10, round(testbed.seconds * min(count, 8 * MIB // size)))

    def __call__(self, contender: str) -> Sample:
        pair = self._testbed.pair(contender, Link())
        if contender == TCP:
            return self._tcp(pair)
        options = ("-s", self._size, "-n", self._count)
        row = programs.perftest(
            pair.a, pair.b, f"ib_{self._verb}_lat", *options, cm=contender == SIW, timeout=TIMEOUT
        )
        return {MEDIAN: row[4], TAIL: row[7]}

    def _tcp(self, pair: Pair) -> Sample:
        """qperf reports only the mean."""
        port = programs.new_port()
        argv = ["qperf", pair.b.ipv4, "-lp", port, "-uu", "-t", 1, "-m", self._size, "tcp_lat"]
        client, server = programs.start_both(pair.a, argv, pair.b, ["qperf", "-lp", port], port)
        with server:
            found = re.search(r"latency += +([\d.]+) ns", client.wait(TIMEOUT).output)
        if not found:
            raise Failure(str(client))
        return {MEDIAN: float(found[1]) / 1000}


def latency_beside_a_stream(testbed: Testbed, contender: str) -> Sample:
    pair = testbed.pair(contender, Link())
    idle = _bytes_moved(pair.a)
    client, server = programs.start_perftest(pair.a, pair.b, "ib_write_bw", "-D", 2 * TIMEOUT)
    with server, client:
        client.wait_for(lambda: _bytes_moved(pair.a) > idle + MIB, "the stream")
        sample = Latency(testbed, "send", count=200)(contender)
        if client.ended():
            raise Failure(str(client))
    return sample


def resends_with_busy_cpus(testbed: Testbed, stream: Bandwidth, contender: str) -> Sample:
    device = testbed.pair(contender, Link()).a.device
    before = device.counters()
    spin = ("sh", "-c", "while :; do :; done")
    with Process(*spin), Process(*spin):
        bandwidth = stream(contender)[BANDWIDTH]
    changes = device.changes(before)
    resent = changes.get("tx_resent_packets", 0)
    return {BANDWIDTH: bandwidth, RESENT: 100 * resent / changes["sent_pkts"]}
