# SPDX-License-Identifier: GPL-2.0
"""Verbs called from the kernel, by the scenarios of tools/tests/kernel."""

import contextlib
import os
from pathlib import Path

import pytest
from harness.process import run
from pyverbs import enums as e
from pyverbs.wr import SGE, SendWR

from verbs.support import BUILT, Remote, joined

pytestmark = pytest.mark.debug
every_type = pytest.mark.parametrize("qp_type", ["rc", "uc", "ud"])
with_and_without_srq = pytest.mark.parametrize("srq", [0, 1], ids=["rq", "srq"])

DEBUGFS = Path("/sys/kernel/debug")
POLL_CONTEXTS = {"softirq": 0, "workqueue": 1, "direct": 3}


@pytest.fixture(scope="module", autouse=True)
def consumer_module():
    flavour = "debug" if os.uname().release.endswith("-debug") else "stock"
    run("modprobe", "ib_core")
    run("insmod", BUILT / f"kernel-{flavour}/verbs_consumer.ko")
    yield
    run("rmmod", "verbs_consumer")


@contextlib.contextmanager
def holding(hosts, name, qp_type="rc", first=0, second=0, version=4):
    """Runs a scenario, and gives the figures that it reports while its objects still exist."""
    devices = " ".join(f"{host.device} {host.gid_index(version)}" for host in hosts)
    with open(DEBUGFS / "verbs_consumer", "r+b", buffering=0) as control:
        control.write(f"{name} {devices} {qp_type} {first} {second}".encode())
        *lines, verdict = control.read(4096).decode().splitlines()
        assert verdict == "passed", "\n".join(lines)
        yield {key: int(value) for key, value in (line.split("=") for line in lines)}


def scenario(*arguments, **options):
    with holding(*arguments, **options) as figures:
        return figures


@every_type
@with_and_without_srq
def test_send(pair, qp_type, srq):
    scenario(pair, "send", qp_type, 1000 if qp_type == "ud" else 30001, srq, version=4 + 2 * srq)


@every_type
def test_inline(pair, qp_type):
    scenario(pair, "inline", qp_type)


@pytest.mark.parametrize("qp_type", ["rc", "uc"])
def test_write(pair, qp_type):
    scenario(pair, "write", qp_type, 20001)


def test_read(pair):
    scenario(pair, "read", "rc", 100001)


def test_atomics(pair):
    scenario(pair, "atomics")


@every_type
def test_a_bad_request_is_refused_when_posted(pair, qp_type):
    scenario(pair, "bad_posts", qp_type)


@pytest.mark.parametrize("page_size", [512, 2048, 4096, 8192, 65536, 2 << 20])
def test_fast_registration(pair, page_size):
    assert page_size < 4096 or scenario(pair, "port")["page_size_cap"] & page_size
    for offset in (0, page_size // 2 + 3, page_size - 1):
        scenario(pair, "fast_registration", "rc", page_size, offset)


def test_the_longest_fast_registration(pair):
    assert scenario(pair, "registration_limit")["pages"] >= 512


@pytest.mark.parametrize("by_peer", [0, 1], ids=["local", "send"])
@pytest.mark.parametrize("again", [0, 1], ids=["left free", "registered again"])
def test_an_invalidated_key_is_dead(pair, by_peer, again):
    scenario(pair, "invalidate", "rc", by_peer, again)


@every_type
@with_and_without_srq
@pytest.mark.parametrize("context", POLL_CONTEXTS)
def test_drain(pair, qp_type, srq, context):
    scenario(pair, "drain", qp_type, srq, POLL_CONTEXTS[context])


@every_type
@pytest.mark.parametrize("one_device", [False, True], ids=["two devices", "one device"])
def test_a_handler_polls_and_posts_and_never_runs_inside_a_verb(pair, qp_type, one_device):
    scenario([pair.a, pair.a] if one_device else pair, "handler", qp_type, 300)


@every_type
@with_and_without_srq
def test_posting_with_interrupts_off(pair, qp_type, srq):
    scenario(pair, "interrupts_off", qp_type, srq)


def test_arming_reports_missed_completions(pair):
    scenario(pair, "missed_events")


@pytest.mark.parametrize(("mtu", "active"), [(1500, 1024), (9000, 4096)])
def test_phys_mtu(lab, mtu, active):
    port = scenario(lab.pair(mtu=mtu), "port")
    assert (port["phys_mtu"], port["active_mtu"]) == (mtu, active)


def test_a_dma_region_gives_no_remote_rights(pair):
    scenario(pair, "remote_dma_region")


@pytest.mark.parametrize("key_name", ["dma_key", "registered_key"])
def test_a_user_qp_cannot_use_a_kernel_key(pair, key_name):
    with holding(pair, "hold_keys") as held:
        address, key = held["address"], held[key_name]

        a, b = joined(pair)
        b.post_recv(100)
        a.post(e.IBV_WR_SEND, [SGE(address, 100, key)])
        assert a.statuses() == [e.IBV_WC_LOC_PROT_ERR]
        assert b.is_untouched()

        a, b = joined(pair)
        a.receive([SGE(address, 100, key)])
        b.send(100)
        assert a.statuses() == [e.IBV_WC_LOC_PROT_ERR]

        a, b = joined(pair)
        b.post(e.IBV_WR_RDMA_READ, [b.sge(100)], Remote(address, key))
        assert b.statuses() == [e.IBV_WC_REM_ACCESS_ERR]
        assert b.is_untouched()

        a, b = joined(pair)
        a.qp.post_send(SendWR(opcode=e.IBV_WR_LOCAL_INV, imm_data=key))
        assert a.statuses() != [e.IBV_WC_SUCCESS]
