# SPDX-License-Identifier: GPL-2.0
"""A sender waits for its own interface's queue."""

import itertools
import time

import pytest
from harness.network import Network
from harness.process import run
from harness.verbs import Endpoint, connected, pattern, transfer
from pyverbs import enums as e

from device.backlog import (
    BURSTS,
    TYPES,
    backed_up,
    burst_of_sends,
    release,
    trickle,
    wait_for_a_backlog,
)

RATE_LIMIT = "tbf rate 100mbit burst 16k limit 1100k"
# What holds the packets that wait for the rate limit. CoDel drops by the clock, which a busy
# machine stretches, so only its length limits it here.
QUEUES = {
    "tbf": None,
    "pfifo": "pfifo limit 100",
    "fq": "fq",
    "fq_codel": "fq_codel limit 200 target 5s interval 20s",
}
MOST_QUEUED = 512 << 10


@pytest.fixture(scope="module")
def ordered(lab):
    """A queue is emptied from any CPU, and veth delivers on that CPU, which reorders packets."""
    with Network(lab.module) as network:
        pair = network.pair(lab.driver, lab.driver)
        steer = "echo 1 | tee /sys/class/net/eth0/queues/rx-*/rps_cpus"
        run("ip", "netns", "exec", pair.b, "sh", "-c", steer)
        yield pair


@pytest.fixture
def shaped(ordered):
    """A pair whose first host's interface a test may shape."""
    ordered.set_offloads(True)
    yield ordered
    ordered.a.shape(None)


def limit_rate(host, queue):
    host.shape(f"handle 1: {RATE_LIMIT}")
    if QUEUES[queue]:
        host.run("tc", "qdisc", "add", "dev", "eth0", "parent", "1:1", *QUEUES[queue].split())


def queue_cases():
    """The quick part has the plain tbf in full, and each other queue once for each type."""
    for row, queue in enumerate(QUEUES):
        for (column, kind), offloads in itertools.product(enumerate(("uc", "ud")), (True, False)):
            quick = queue == "tbf" or offloads == bool((row + column) % 2)
            name = f"{kind}-{queue}-offloads_{'on' if offloads else 'off'}"
            yield pytest.param(
                kind, queue, offloads, id=name, marks=[pytest.mark.slow] * (not quick)
            )


def stream_uc(pair):
    length, count, outstanding = 1 << 16, 100, 16
    a, b = connected(pair, e.IBV_QPT_UC, size=length * count, depth=count)
    a.memory[:] = pattern(length * count)
    for index in range(count):
        b.post_recv(length, index * length)
    for index in range(count):
        if index >= outstanding:
            a.complete()
        a.post_send(length, index * length)
    a.complete(outstanding)
    assert pair.a.queue_drops() == 0
    b.complete(count)
    intact = b.memory[:] == a.memory[:]
    assert intact


def stream_ud(pair):
    count = 5000
    a, b = (Endpoint(host, e.IBV_QPT_UD, depth=count) for host in pair)
    burst_of_sends(a, b, 1024, count)
    a.complete(count, timeout=60)
    assert pair.a.queue_drops() == 0
    b.complete(count)


@pytest.mark.parametrize(("kind", "queue", "offloads"), list(queue_cases()))
def test_a_rate_limit_loses_no_unreliable_message(shaped, kind, queue, offloads):
    shaped.set_offloads(offloads)
    limit_rate(shaped.a, queue)
    {"uc": stream_uc, "ud": stream_ud}[kind](shaped)


@pytest.mark.debug
@pytest.mark.parametrize("burst", BURSTS)
@pytest.mark.parametrize("kind", TYPES)
def test_a_qp_queues_a_bounded_amount_and_resumes_as_it_drains(shaped, kind, burst):
    shaped.a.shape(trickle(burst))
    a, b, count = backed_up(shaped, kind)
    if kind != "rc" or burst == "cut":
        wait_for_a_backlog(shaped.a)
    # Only a pause can show that nothing more is coming.
    time.sleep(0.3)
    assert shaped.a.queued_bytes() < MOST_QUEUED
    release(shaped)
    a.complete(count)
    b.complete(count)
    assert shaped.a.queue_drops() == 0


def test_stuck_qps_do_not_stall_another(shaped):
    # IPv6 goes to the first band, and the rest to the last.
    commands = (
        "qdisc add dev eth0 root handle 1: prio priomap" + " 2" * 16,
        f"qdisc add dev eth0 parent 1:3 {trickle()}",
        "filter add dev eth0 parent 1: protocol ipv6 u32 match u32 0 0 flowid 1:1",
    )
    shaped.a.run("tc", "-batch", "-", stdin="\n".join(commands) + "\n")
    stuck = [backed_up(shaped, kind) for kind in ("uc", "uc", "uc", "uc", "ud", "rc")]
    wait_for_a_backlog(shaped.a)
    for qp_type in (e.IBV_QPT_UC, e.IBV_QPT_RC):
        transfer(*connected(shaped, qp_type, size=1 << 20, version=6), "send", 1 << 16, count=16)
    transfer(*connected([shaped.a, shaped.a]), "write", 1 << 16)
    assert all(a.cq.poll(count)[0] < count for a, _, count in stuck)


@pytest.mark.debug
def test_a_qp_that_was_reset_while_it_waited_sends_again(shaped):
    shaped.a.shape(trickle())
    a, _, _ = backed_up(shaped, "uc")
    wait_for_a_backlog(shaped.a)
    a.reset()
    a.cq.poll(64)
    _, b, count = backed_up(shaped, "uc", a)
    release(shaped)
    a.complete(count)
    b.complete(count)


@pytest.mark.debug
def test_a_qp_resumes_when_its_queue_is_deleted(shaped):
    shaped.a.shape(trickle())
    a, _, count = backed_up(shaped, "ud")
    wait_for_a_backlog(shaped.a)
    shaped.a.shape(None)
    a.complete(count)
