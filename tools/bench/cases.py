# SPDX-License-Identifier: GPL-2.0
"""The cases of each group, and their targets."""

from collections.abc import Callable, Iterator
from functools import partial

from bench import nvme
from bench.cost import life_of, request
from bench.model import (
    BANDWIDTH,
    C_TO_US,
    CONTROL,
    INSTRUCTIONS,
    MEDIAN,
    RATE,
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
    RESENT,
    Bandwidth,
    Latency,
    latency_beside_a_stream,
    resends_with_busy_cpus,
)

EVERYONE = (US, C, SIW, TCP)
MIXED = (US_TO_C, C_TO_US)
WITH_THE_C_PEER = tuple(no_worse(BANDWIDTH, contender) for contender in MIXED)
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

    veth, verbs = Link(), ("write", "read", "send")
    for size, in_flight, share in (("64 KiB", 16, 1 / 7), ("4 KiB", 32, 1 / 3), ("64 B", 64, 0.4)):
        for verb in verbs:
            yield case(f"{size} {verb}", veth, verb, SIZES[size], in_flight, share)
    for verb in verbs:
        yield case(f"64 B {verb}, one at a time", veth, verb, 64, 1, 0.5)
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
    """Goodput through a bridge that loses, reorders, delays or queues."""
    narrow = "tbf rate 100mbit burst 32k limit 64k"
    fills_the_link = Target(BANDWIDTH, 9.5, baseline=None)
    for verb, factor in (("write", 4), ("read", 3)):
        clean = f"{verb}, clean bridge"
        # The name, the queue, the C driver's rough MiB/s, the target, and the loss to plot.
        networks: list[tuple[str, str, float, tuple[Target, ...], float | None]] = [
            ("clean bridge", "", 30, (), 0),
            ("0.1% loss", "netem loss 0.1%", 25, (Target(BANDWIDTH, 0.8, US, US, clean),), 0.1),
            ("1% loss", "netem loss 1%", 6, times_c(factor), 1),
            ("5% loss", "netem loss 5%", 1, times_c(8), 5),
            ("1% reordered", "netem delay 1ms reorder 1%", 6, times_c(3), None),
            ("10 ms delay", "netem delay 10ms", 6, times_c(factor), None),
            ("100 Mbit/s", narrow, 6, (fills_the_link,), None),
        ]
        for name, queue, guess, targets, loss in networks:
            # A second is only 50 round trips of the long path, and the window opens in 10.
            stretch = 3 if "10ms" in queue else 1
            link = Link(faults=queue)
            stream = Bandwidth(testbed, verb, link=link, first_guess=guess, stretch=stretch)
            point = ("loss", loss) if verb == "write" and loss is not None else None
            contenders = (*(EVERYONE if point else (US, C)), *(MIXED if queue else ()))
            targets += WITH_THE_C_PEER if queue else ()
            yield Case(f"{verb}, {name}", stream, contenders, targets, point)
        yield Case(
            f"{verb}, 100 Mbit/s, 4 QPs",
            partial(objects, testbed, Link(faults=narrow), verb, 4),
            (US, C, *MIXED),
            (fills_the_link, Target("least share", 0.5, baseline=None), *WITH_THE_C_PEER),
        )
    small = Link(local_queue="tbf rate 50mbit burst 16k limit 16k")
    half_its_rate = Target(BANDWIDTH, 25e6 / 8 / (1 << 20), baseline=None)
    for verb in ("write", "read"):
        stream = Bandwidth(testbed, verb, 2 << 20, small, first_guess=5)
        yield Case(f"2 MiB {verb}, small local queue", stream, (US,), (half_its_rate,))
    yield Case(
        "write, clean link, busy CPUs",
        partial(resends_with_busy_cpus, testbed, Bandwidth(testbed, "write")),
        (US,),
        (Target(RESENT, 0.1, baseline=None, at_most=True),),
    )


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
COUNTED, WATCHED = {"cost"}, {"sharing"}
TIMED = set(GROUPS) - COUNTED - WATCHED
