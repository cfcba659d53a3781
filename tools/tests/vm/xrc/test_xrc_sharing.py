# SPDX-License-Identifier: GPL-2.0
"""A domain that several processes share survives the death of any of them."""

import errno
import random

import pytest
from device.conftest import PEER_QPN
from device.test_teardown import objects, rings
from harness.features import need_open_qp
from harness.packets import Op, packet
from harness.process import run, wait_until
from harness.verbs import Endpoint, connect, pattern, transfer
from pyverbs import enums as e
from verbs.support import OK

from xrc.support import (
    INVALID_SRQ_NAK,
    XRC,
    Initiator,
    Member,
    Target,
    deliver,
    joined,
    open_domain,
)

pytestmark = [pytest.mark.provider, pytest.mark.debug]

ROLES = ("domain", "target", "srq")
DATA = pattern(2048)
# What a request can meet as a process goes: its SRQ or its region has gone, or goes just then.
REFUSALS = {e.IBV_WC_REM_INV_REQ_ERR, e.IBV_WC_REM_ACCESS_ERR, e.IBV_WC_REM_OP_ERR}
# If the target has gone too, nobody answers.
ENDINGS = REFUSALS | {e.IBV_WC_RETRY_EXC_ERR}


def creating(peer, qpn):
    return "create", f"::ffff:{peer.ipv4}", qpn


def community(host, path, peer, qpn):
    """The creators of the domain, of the target and of one more SRQ, which opens the target."""
    need_open_qp()
    founder = Member(host, path)
    creator = Member(host, path, *creating(peer, qpn))
    return {"domain": founder, "target": creator, "srq": Member(host, path, "open", creator.qpn)}


def half(qpn, psn, member, opcode):
    data = DATA[:1024] if opcode == Op.SEND_FIRST else DATA[1024:]
    return packet(XRC | opcode, qpn, psn, member.srqn.to_bytes(4) + data, ack=True)


def expect_answer(scripted, psn, syndrome):
    answer = (XRC | Op.ACKNOWLEDGE, psn, syndrome)
    scripted.wire.expect(lambda frame: (frame.opcode, frame.psn, frame.body[0]) == answer)


@pytest.mark.parametrize("victim", ROLES)
def test_a_death_in_the_middle_of_anothers_message(scripted, tmp_path, victim):
    idle = objects(scripted.device), rings()
    members = community(scripted.host, tmp_path / "domain", scripted.peer, PEER_QPN)
    qpn, doomed = members["target"].qpn, members.pop(victim)
    first, second = members.values()
    for psn, member in ((0, doomed), (2, first), (4, second)):
        scripted.deliver(half(qpn, psn, member, Op.SEND_FIRST))
        if member is first:
            doomed.process.kill()
        scripted.deliver(half(qpn, psn + 1, member, Op.SEND_LAST))
        member.expect_message(DATA)
    expect_answer(scripted, 5, 0x1F)
    for member in members.values():
        member.process.kill()
    wait_until(lambda: (objects(scripted.device), rings()) == idle, "a clean state")


@pytest.mark.parametrize("victim", ROLES)
def test_a_death_in_the_middle_of_ones_own_message(scripted, tmp_path, victim):
    """The protocol has the target fail. Its holders can see that, and a new one reaches them."""
    path = tmp_path / "domain"
    members = community(scripted.host, path, scripted.peer, PEER_QPN)
    qpn, doomed = members["target"].qpn, members.pop(victim)
    scripted.deliver(half(qpn, 0, doomed, Op.SEND_FIRST))
    doomed.process.kill()
    scripted.deliver(half(qpn, 1, doomed, Op.SEND_LAST))
    expect_answer(scripted, 1, INVALID_SRQ_NAK)
    for member in members.values():
        if member.qpn:
            member.expect(f"state {int(e.IBV_QPS_ERR)}")
    if victim != "target":
        members["target"].expect(f"event {int(e.IBV_EVENT_QP_ACCESS_ERR)}")

    qpn = Member(scripted.host, path, *creating(scripted.peer, PEER_QPN)).qpn
    for index, member in enumerate(members.values()):
        scripted.deliver(half(qpn, 2 * index, member, Op.SEND_FIRST))
        scripted.deliver(half(qpn, 2 * index + 1, member, Op.SEND_LAST))
        member.expect_message(DATA)


def test_a_target_can_be_opened_only_in_its_own_domain(pair, tmp_path):
    need_open_qp()
    creator = Member(pair.b, tmp_path / "domain", *creating(pair.a, PEER_QPN))
    with pytest.raises(AssertionError, match=rf"ibv_open_qp.*errno {errno.EINVAL}"):
        Member(pair.b, tmp_path / "another", "open", creator.qpn)


def test_a_target_that_goes_gives_back_the_receive_that_it_was_filling(scripted, tmp_path):
    survivor = Member(scripted.host, tmp_path / "domain")
    holder = Member(scripted.host, tmp_path / "domain", *creating(scripted.peer, PEER_QPN))
    scripted.deliver(half(holder.qpn, 0, survivor, Op.SEND_FIRST))
    holder.process.kill()
    survivor.expect(f"failed {int(e.IBV_WC_WR_FLUSH_ERR)}")


def test_a_reset_gives_back_the_receive_that_was_being_filled(scripted):
    end = Target(scripted.host)
    end.connect_to(scripted.peer.ipv4, PEER_QPN)
    end.post_recv(len(DATA))
    scripted.deliver(half(end.qpn, 0, end, Op.SEND_FIRST))
    wait_until(lambda: end.memory[:8] == DATA[:8], "the message to begin")
    end.reset()
    assert end.statuses() == [e.IBV_WC_WR_FLUSH_ERR]


@pytest.mark.parametrize("ending", ("close", "device"))
def test_a_domain_keeps_the_file_system_of_its_file(network, driver, tmp_path, ending):
    """The RDMA core holds only the inode, and the kernel crashes if that outlives its mount."""
    host = network.pair(driver, None).a
    run("mount", "-t", "tmpfs", "none", tmp_path)
    with (tmp_path / "domain").open("w") as file:
        domain = open_domain(Endpoint(host).context, file.fileno())
    assert "busy" in run("umount", tmp_path, check=False).output
    if ending == "close":
        domain.close()
    else:
        host.ip("link delete eth0")
    wait_until(lambda: run("umount", tmp_path, check=False).status == 0, "the mount to be let go")


def test_a_process_dies_with_the_file_system_of_its_domain(pair, tmp_path):
    idle = objects(pair.b.device)
    script = 'mount -t tmpfs none "$1" && shift && exec "$@"'
    prefix = ("unshare", "--mount", "sh", "-c", script, "sh", tmp_path)
    Member(pair.b, tmp_path / "domain", prefix=prefix).process.kill()
    wait_until(lambda: objects(pair.b.device) == idle, "a clean state")


def stream(initiator, member, rng, interrupt):
    """Keeps requests outstanding before, during and after `interrupt`. Returns their statuses."""
    opcodes = (e.IBV_WR_SEND, e.IBV_WR_RDMA_WRITE, e.IBV_WR_RDMA_READ)
    initiator.to(member)
    statuses = []
    for burst in range(2):
        for _ in range(24):
            initiator.post_rdma(rng.choice(opcodes), member, 65536)
        statuses += initiator.statuses(1 + rng.randrange(4))
        if burst == 0:
            interrupt()
    return statuses + initiator.statuses(48 - len(statuses), timeout=60)


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("rounds", (3, pytest.param(30, marks=pytest.mark.slow)))
def test_deaths_under_traffic(pair, tmp_path, rounds):
    rng, path = random.Random(1), tmp_path / "domain"
    idle = [objects(host.device) for host in pair], rings()
    for index in range(rounds):
        with Initiator(pair.a) as a, Initiator(pair.a) as spared:
            members = community(pair.b, path, pair.a, a.qpn)
            a.connect_to(pair.b.ipv4, members["target"].qpn)
            late = Member(pair.b, path, *creating(pair.a, spared.qpn))
            spared.connect_to(pair.b.ipv4, late.qpn)
            doomed = members.pop(ROLES[index % 3])
            first, second = members.values()
            assert set(stream(a, first, rng, doomed.process.kill)) == {OK}
            statuses = stream(a, first, rng, first.process.kill)
            assert statuses[0] == OK
            assert next(status for status in statuses if status != OK) in ENDINGS
            deliver(spared, second, index)
            for member in (second, late):
                member.process.kill()
    wait_until(lambda: ([objects(host.device) for host in pair], rings()) == idle, "a clean state")


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("rounds", (5, pytest.param(100, marks=pytest.mark.slow)))
def test_an_srq_its_cq_and_its_pd_are_destroyed_under_traffic(pair, rounds):
    rng = random.Random(2)
    a, b = joined(pair)
    a.memory[:] = pattern(len(a.memory))
    for _ in range(rounds):
        other = b.another_srq()
        for _ in range(60):
            other.post_recv(65536)
        for _ in range(60):
            a.to(other).post_send(65536)
        statuses = a.statuses(1 + rng.randrange(4))
        other.srq.close()
        other.memory[:] = bytes(len(other.memory))
        other.cq.close()
        a.post_send(8)
        statuses += a.statuses(61 - len(statuses))
        assert next(status for status in statuses if status != OK) in REFUSALS
        assert other.is_untouched()
        other.pd.close()
        for end in (a, b):
            end.reset()
        connect(a, b)
    transfer(a.to(b), b, "send", 5000)


def test_the_device_goes_under_a_shared_domain(network, driver, tmp_path):
    pair, before = network.pair(driver, driver), rings()
    with Initiator(pair.a) as a:
        members = community(pair.b, tmp_path / "domain", pair.a, a.qpn)
        a.connect_to(pair.b.ipv4, members["target"].qpn, timeout=14, retry_cnt=2)
        statuses = stream(a, members["srq"], random.Random(3), pair.b.delete_device)
        assert next(status for status in statuses if status != OK) in ENDINGS
        for member in members.values():
            member.process.kill()
    wait_until(lambda: rings() <= before, "every ring to be freed")
