# SPDX-License-Identifier: GPL-2.0
"""The cases of each group, and their targets."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from bench import nvme
from bench.cost import life_of, request
from bench.links import FAILED, PING, TCP_FILLED, WRONG, Bottleneck, crowd, fill
from bench.model import (
    BANDWIDTH,
    BBR,
    C_TO_US,
    CONTROL,
    CUBIC,
    FILLED,
    INSTRUCTIONS,
    MEDIAN,
    PROVIDER,
    RATE,
    RESENT,
    SHARE,
    SIW,
    TAIL,
    TCP,
    US,
    US_TO_C,
    C,
    Case,
    Target,
    no_worse,
)
from bench.objects import objects
from bench.sharing import DRIVER, shared_lines
from bench.testbed import Link, Testbed
from bench.traffic import (
    Bandwidth,
    Latency,
    latency_beside_a_stream,
    resends_with_busy_cpus,
)

EVERYONE = (US, C, SIW, TCP)
MIXED = (US_TO_C, C_TO_US)
SIZES = {"64 B": 64, "4 KiB": 4096, "64 KiB": 1 << 16, "1 MiB": 1 << 20}


def times_c(factor: float) -> tuple[Target, ...]:
    return (Target(BANDWIDTH, factor),)


def control(metric: str) -> tuple[Target, ...]:
    """There have been enough rounds if the C driver is within 10% of itself."""
    return Target(metric, 0.9, C, CONTROL), Target(metric, 1.1, C, CONTROL, at_most=True)


def cost(testbed: Testbed) -> Iterator[Case]:
    """The instructions that both hosts spend on a request."""

    def at_most(share: float, *contenders: str) -> tuple[Target, ...]:
        return tuple(Target(INSTRUCTIONS, share, C, who, at_most=True) for who in contenders)

    def case(name: str, link: Link, verb: str, size: int, in_flight: int, share: float) -> Case:
        measure = partial(request, testbed, link, verb, size, in_flight)
        is_bulk = (verb, size) == ("write", 1 << 16) and link in (Link(), Link(frame_by_frame=True))
        contenders = (US, C, TCP) if is_bulk else (US, C)
        # QEMU's own threads decide how an emulated card batches.
        return Case(name, measure, contenders, at_most(share, US), steady=link.card is None)

    def with_provider(stock: Case) -> Case:
        targets = {
            "64 B write": at_most(1 / 4, PROVIDER),
            "64 B write, one at a time": (Target(INSTRUCTIONS, 1, US, PROVIDER, at_most=True),),
        }.get(stock.name, ())
        contenders = (*stock.contenders, PROVIDER)
        return replace(stock, contenders=contenders, targets=stock.targets + targets)

    veth, verbs = Link(), ("write", "read", "send")
    for size, in_flight, share in (("64 KiB", 16, 1 / 7), ("4 KiB", 32, 1 / 3), ("64 B", 64, 0.4)):
        for verb in verbs:
            yield with_provider(case(f"{size} {verb}", veth, verb, SIZES[size], in_flight, share))
    for verb in verbs:
        yield with_provider(case(f"64 B {verb}, one at a time", veth, verb, 64, 1, 0.5))
    yield case("fetch-and-add, one at a time", veth, "add", 8, 1, 0.5)
    for size, length in (("64 B", 64), ("1 KiB", 1024)):
        yield case(f"{size} UD send", veth, "datagram", length, 64, 0.5)
    for name, kind in (("a QP's life", "qp"), ("a 4 KiB region's life", "region")):
        yield Case(name, partial(life_of, testbed, kind), targets=at_most(1, US))
    for size, verb, in_flight in (
        ("64 KiB", "write", 16),
        ("64 KiB", "read", 16),
        ("64 B", "send", 1),
    ):
        measure = partial(request, testbed, veth, verb, SIZES[size], in_flight)
        yield Case(f"{size} {verb} with the C driver", measure, (C, *MIXED), at_most(1, *MIXED))
    for name, link, share in (
        ("IPv6", Link(ip_version=6), 1.25 / 7),
        ("frame by frame", Link(frame_by_frame=True), 1 / 3),
        ("frame by frame, IPv6", Link(frame_by_frame=True, ip_version=6), 1.25 / 3),
        ("virtio-net", Link(card="virtio_net"), 1.25 / 3),
        ("MTU 9000", Link(mtu=9000), 1 / 3),
    ):
        yield case(f"64 KiB write, {name}", link, "write", 1 << 16, 16, share)
    for job, share in ((nvme.RANDOM_JOB, 0.6), (nvme.SEQUENTIAL_JOB, 0.25)):
        measure = partial(nvme.instructions, testbed, job)
        yield Case(f"NVMe-oF, {job.name}", measure, (US, C, TCP), at_most(share, US))


def sharing(testbed: Testbed) -> Iterator[Case]:
    """The cache lines that eight QPs have in common."""
    # Each of the two hosts has a lock for taking packets from its socket.
    only_the_socket = (Target(DRIVER, 2, baseline=None, at_most=True),)
    for size, in_flight in (("64 B", 1), ("64 KiB", 16)):
        measure = partial(shared_lines, testbed, SIZES[size], in_flight)
        yield Case(f"{size} writes and reads", measure, targets=only_the_socket)


def core(testbed: Testbed) -> Iterator[Case]:
    """Bandwidth and latency over veth."""
    for verb in ("write", "read", "send"):
        contenders = (*EVERYONE, CONTROL) if verb == "write" else (US, C)
        targets = times_c(10) + (control(BANDWIDTH) if verb == "write" else ())
        yield Case(f"64 KiB {verb}", Bandwidth(testbed, verb), contenders, targets)
    for verb in ("write", "read", "send"):
        contenders = (*EVERYONE, CONTROL) if verb == "send" else (US, C)
        targets = (Target(MEDIAN, 0.8 if verb == "read" else 0.5, at_most=True), no_worse(TAIL))
        if verb == "send":
            targets += (Target(MEDIAN, 1, SIW, at_most=True), *control(MEDIAN))
        yield Case(f"64 B {verb} latency", Latency(testbed, verb), contenders, targets)


def scale(testbed: Testbed) -> Iterator[Case]:
    """The cost of many objects, and of large ones."""
    measure = partial(objects, testbed, Link())
    small = Target("KiB/QP", 14, baseline=None, at_most=True)
    for count in (1000, 10000):
        targets = (no_worse("s to create"), no_worse("s to connect"), small, no_worse("KiB/QP"))
        yield Case(f"{count} QP pairs", partial(measure, "qps", count), targets=targets)
    for count in (1000, 2000, 4000):
        yield Case(f"{count} CQs overflow", partial(measure, "overflows", count))
    quick = (no_worse("s to register"),)
    for count in (1000, 10000):
        yield Case(f"{count} regions", partial(measure, "regions", count), targets=quick)
    for size in (100, 1024):
        yield Case(f"a region of {size} MiB", partial(measure, "region", size), targets=quick)


def faults(testbed: Testbed) -> Iterator[Case]:
    """How much of a bottleneck is filled, when it loses, reorders, delays or is crowded."""

    def at_least(metric: str, value: float) -> Target:
        return Target(metric, value, baseline=None)

    def at_most(metric: str, value: float) -> Target:
        return Target(metric, value, baseline=None, at_most=True)

    def netem(options: str, seconds: float = 2) -> Bottleneck:
        return Bottleneck(200, f"netem rate {{}} delay {options}", seconds=seconds)

    lossless, fair = (at_most(RESENT, 1),), (at_least(SHARE, 0.5),)
    sound = (at_most(FAILED, 0), at_most(WRONG, 0))
    # The name, the link, the percentages that writes and reads must fill, and more targets.
    rows: list[tuple[str, Bottleneck, tuple[float, float], tuple[Target, ...]]] = [
        ("50 µs", netem("50us", 1), (98, 98), lossless),
        ("50 µs, 0.1% loss", netem("50us loss 0.1%", 1), (95, 95), ()),
        ("50 µs, 1% loss", netem("50us loss 1%"), (95, 95), ()),
        ("50 µs, 5% loss", netem("50us loss 5%"), (85, 85), ()),
        ("50 µs, 24 frames", netem("50us limit 24"), (92, 92), ()),
        ("10 ms", netem("10ms"), (95, 95), lossless),
        ("10 ms, 0.1% loss", netem("10ms loss 0.1%", 5), (80, 90), ()),
        ("10 ms, 1% loss", netem("10ms loss 1%", 5), (45, 75), ()),
        ("1 ms, 1% reordered", netem("1ms reorder 1%"), (95, 95), lossless),
        ("8 QPs, deep queue", crowd(25, "16m", 8), (85, 85), fair + lossless),
        ("32 QPs, deep queue", crowd(25, "16m", 32), (85, 85), fair + lossless),
        ("4 QPs, link slows", crowd(50, "16m", 4, slows=True), (85, 85), fair + lossless),
        ("128 QPs, short queue", crowd(100, "64k", 128), (85, 85), fair),
        ("32 devices to one", crowd(100, "64k", 1, senders=32), (85, 85), fair),
    ]
    losses = {"50 µs": 0.0} | {f"50 µs, {loss:g}% loss": loss for loss in (0.1, 1, 5)}
    # Within a message or two of the C driver with itself.
    with_the_c_peer = tuple(Target(FILLED, 0.99, C, contender) for contender in MIXED)
    for name, link, least, more in rows:
        for verb, percent in zip(("write", "read"), least, strict=True):
            contenders = (US, C, *MIXED, *((CUBIC, BBR) if verb == "write" else ()))
            targets = (at_least(FILLED, percent), *sound, *more, *with_the_c_peer)
            point = ("loss", losses[name]) if verb == "write" and name in losses else None
            measure = partial(fill, testbed, link, verb)
            yield Case(f"{verb}, {name}", measure, contenders, targets, point)

    for verb in ("write", "read"):
        link = replace(crowd(100, "16m", 8), warm_up=2.5, pings=True)
        measure = partial(fill, testbed, link, verb)
        yield Case(f"{verb}, pings beside 8 QPs", measure, targets=(at_most(PING, 10),))
    quarters = (at_least(FILLED, 25), at_least(TCP_FILLED, 25))
    for verb, ms, rival in itertools.product(("write", "read"), (10, 100), (1, -2)):
        # 50 Mbit/s are 6,250 bytes in a millisecond.
        link = replace(crowd(50, str(6250 * ms), 1), warm_up=5, seconds=15, rival=rival)
        name = f"{verb}, {'before' if rival > 0 else 'after'} TCP cubic, {ms} ms of queue"
        yield Case(name, partial(fill, testbed, link, verb), targets=quarters)


def speed(testbed: Testbed) -> Iterator[Case]:
    """Other links and loads, and NVMe over Fabrics."""
    write = partial(Bandwidth, testbed, "write")
    with_tcp = (US, C, TCP)
    yield Case("MTU 9000", write(link=Link(mtu=9000)), with_tcp, times_c(4))
    yield Case("frame by frame", write(link=Link(frame_by_frame=True)), with_tcp, times_c(4))
    yield Case("8 QPs", write(qps=8), with_tcp, times_c(6))
    yield Case("both directions", write(options=["-b"]), with_tcp, times_c(4))
    yield Case("one device", write(link=Link(one_device=True)), targets=times_c(8))
    no_slower = tuple(Target(BANDWIDTH, 1, C, contender) for contender in MIXED)
    for verb in ("write", "read"):
        stream = Bandwidth(testbed, verb)
        yield Case(f"{verb} with the C driver as the peer", stream, (C, *MIXED), no_slower)
    yield Case("1000 busy QPs", write(qps=1000), (US,), (Target(BANDWIDTH, 0.7, US, US, "8 QPs"),))
    yield Case("64 B writes", write(size=64), targets=(Target(RATE, 5),))
    beside = partial(latency_beside_a_stream, testbed)
    yield Case("64 B latency beside a stream", beside, targets=(no_worse(MEDIAN),))
    small = Link(local_queue="tbf rate 50mbit burst 16k limit 16k")
    half_its_rate = Target(BANDWIDTH, 25e6 / 8 / (1 << 20), baseline=None)
    for verb in ("write", "read"):
        stream = Bandwidth(testbed, verb, 2 << 20, small, first_guess=5)
        yield Case(f"2 MiB {verb}, small local queue", stream, (US,), (half_its_rate,))
    yield Case(
        "write, busy CPUs",
        partial(resends_with_busy_cpus, testbed, write()),
        (US,),
        (Target(RESENT, 0.1, baseline=None, at_most=True),),
    )
    storage = (Target(nvme.SEQUENTIAL, 4), Target(nvme.RANDOM, 1.5))
    yield Case("NVMe-oF", partial(nvme.nvme, testbed), with_tcp, storage)


def sizes(testbed: Testbed) -> Iterator[Case]:
    """Bandwidth and latency against the size of a message."""
    for name, size in SIZES.items():
        stream = Bandwidth(testbed, "write", size)
        ahead = (Target(BANDWIDTH, 1, SIW),)
        yield Case(f"write bandwidth at {name}", stream, EVERYONE, ahead, ("bandwidth", size))
    for name, size in SIZES.items():
        pingpong = Latency(testbed, "send", size, count=1000)
        ahead = (Target(MEDIAN, 1, SIW, at_most=True),)
        yield Case(f"send latency at {name}", pingpong, EVERYONE, ahead, ("latency", size))


GROUPS: dict[str, Callable[[Testbed], Iterator[Case]]] = {
    group.__name__: group for group in (cost, sharing, core, scale, faults, speed, sizes)
}
# Each of these kinds has a machine of its own: one on the counted clock, one with a plugin.
COUNTED, WATCHED = {"cost", "faults"}, {"sharing"}
TIMED = set(GROUPS) - COUNTED - WATCHED
