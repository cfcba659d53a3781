# SPDX-License-Identifier: GPL-2.0
"""Taking a sender away while its packets wait in a queue."""

import contextlib
import itertools

import pytest
from harness.kernel import RUST, is_loaded
from harness.process import run, wait_until
from pyverbs import enums as e

from device.backlog import (
    BURSTS,
    backed_up,
    release,
    trickle,
    wait_for_a_backlog,
)

pytestmark = pytest.mark.debug


def delete_link(a, **_):
    a.host.delete_device()


def unload(lab, **_):
    lab.module.unload()
    assert not is_loaded(RUST)


REMOVALS = {
    "reset": lambda a, **_: a.reset(),
    "error": lambda a, **_: a.modify(e.IBV_QP_STATE, qp_state=e.IBV_QPS_ERR),
    "destroy": lambda a, **_: a.close(),
    "link": delete_link,
    "rmmod": unload,
}


def removal_cases():
    quick = {("uc", "reset", "cut"), ("ud", "error", "whole"), ("ud", "destroy", "cut")}
    quick |= {("uc", "link", "whole"), ("uc", "rmmod", "cut"), ("ud", "rmmod", "whole")}
    for case in itertools.product(("uc", "ud"), REMOVALS, BURSTS):
        yield pytest.param(*case, marks=() if case in quick else pytest.mark.slow)


@pytest.mark.parametrize(("kind", "removal", "burst"), list(removal_cases()))
def test_packets_outlive_their_sender_in_a_queue(lab, network, driver, kind, removal, burst):
    pair = network.pair(driver, driver)
    pair.a.shape(trickle(burst))
    a, _, _ = backed_up(pair, kind)
    wait_for_a_backlog(pair.a)
    REMOVALS[removal](a=a, lab=lab)
    assert pair.a.queued_bytes() > 0, "the removal waited for the queue"
    # A destructor that points at what has gone would run now.
    release(pair)
    wait_until(lambda: pair.a.queued_bytes() == 0, "the queue to empty")


@pytest.mark.parametrize("removal", ("netdev", "namespace"))
def test_queued_packets_do_not_keep_their_interface_alive(network, driver, removal):
    pair = network.pair(driver, driver)
    pair.a.shape(trickle())
    # Opened from outside, as a file opened inside would keep the namespace alive.
    pair.a.entered = contextlib.nullcontext
    a, _, _ = backed_up(pair, "uc")
    del pair.a.entered
    wait_for_a_backlog(pair.a)
    if removal == "netdev":
        pair.a.ip("link delete eth0")
    else:
        run("ip", "netns", "delete", pair.a.name)
    wait_until(lambda: not a.device.exists(), "the device to go")
