# SPDX-License-Identifier: GPL-2.0
"""Taking things away under traffic: each returns, tells the program, and leaves nothing behind."""

import contextlib
import json
import random
from pathlib import Path

import pytest
from harness import programs
from harness.kernel import RUST, is_loaded
from harness.process import Failure, Process, run, wait_until
from harness.verbs import Endpoint, connect, connected, start_transfer, transfer
from pyverbs import enums as e
from pyverbs.pyverbs_error import PyverbsError
from pyverbs.qp import QP, QPCap, QPInitAttr
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr
from pyverbs.wr import RecvWR

pytestmark = pytest.mark.debug

MESSAGES = 60
# What is posted takes about eight seconds to pass.
SLOW_LINK = "tbf rate 4mbit burst 64k limit 256k"


def busy(pair, operation="write"):
    """Two endpoints in the middle of a transfer."""
    a, b = connected(pair, size=4 << 20, timeout=15, retry_cnt=3)
    for host in pair:
        host.shape(SLOW_LINK)
    start_transfer(a, b, operation, 1 << 16, MESSAGES)
    a.complete()
    return a, b


def last_status(end):
    """Every request that `busy` posted completes, one way or another."""
    statuses = [completion.status for completion in end.poll(MESSAGES - 1, timeout=60)]
    return next((status for status in statuses if status != e.IBV_WC_SUCCESS), e.IBV_WC_SUCCESS)


def objects(device):
    (counts,) = json.loads(run("rdma", "-j", "resource", "show", device).output)
    return counts


def rings():
    """The mapped rings that exist: they are the only memory of this kind in the machine."""
    return Path("/proc/vmallocinfo").read_text().count(" user")


@pytest.fixture
def own_pair(network, driver):
    pair = network.pair(driver, driver)
    before = rings()
    yield pair
    for end in list(Endpoint.open):
        end.close()
    wait_until(lambda: rings() <= before, "every ring to be freed")


@pytest.mark.parametrize("victim", (0, 1), ids=("client", "server"))
def test_killing_a_program(pair, victim):
    idle = [objects(host.device) for host in pair], rings()
    before = pair.b.device.counter("rcvd_pkts")

    @programs.again_if_perftest_trips
    def stream():
        both = programs.start_perftest(pair.a, pair.b, "ib_write_bw", "-D", 100, "-q", 4, cm=True)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(both[1].kill)
            both[0].wait_for(lambda: pair.b.device.counter("rcvd_pkts") > before + 2000, "traffic")
            on_failure.pop_all()
        return both

    started = stream()
    started[victim].kill()
    if victim == 1:
        assert started[0].wait(30, check=False).status != 0
    started[1].kill()
    wait_until(lambda: ([objects(host.device) for host in pair], rings()) == idle, "a clean state")


def test_destroying_a_qp_in_use(own_pair):
    a, b = busy(own_pair)
    b.qp.close()
    assert last_status(a) == e.IBV_WC_RETRY_EXC_ERR

    a, b = busy(own_pair, "read")
    a.qp.close()
    left = a.memory[:]
    transfer(*connected(own_pair), "read", 1 << 16)
    unchanged = a.memory[:] == left
    assert unchanged


@pytest.mark.parametrize(
    ("side", "operation", "status"),
    [
        (1, "write", e.IBV_WC_REM_ACCESS_ERR),
        (1, "read", e.IBV_WC_REM_ACCESS_ERR),
        (0, "write", e.IBV_WC_LOC_PROT_ERR),
        (0, "read", e.IBV_WC_LOC_PROT_ERR),
    ],
)
def test_deregistering_a_region_in_use(own_pair, side, operation, status):
    ends = busy(own_pair, operation)
    ends[side].mr.close()
    left = ends[side].memory[:]
    assert last_status(ends[0]) == status
    unchanged = ends[side].memory[:] == left
    assert unchanged


def test_a_cq_and_an_srq_go_with_their_process_in_the_middle_of_a_message(own_pair):
    a, b = (Endpoint(host, size=4 << 20) for host in own_pair)
    srq = SRQ(b.pd, SrqInitAttr(SrqAttr(max_wr=4)))
    b.qp = QP(b.pd, QPInitAttr(e.IBV_QPT_RC, scq=b.cq, rcq=b.cq, srq=srq, cap=QPCap()))
    b.qpn = b.qp.qp_num
    b.reset()
    connect(a, b, timeout=15, retry_cnt=3)
    own_pair.a.shape(SLOW_LINK)
    srq.post_recv(RecvWR(0, 1, [b.sge(4 << 20)]))
    a.memory[:8] = b"arriving"
    a.post_send(4 << 20)
    wait_until(lambda: b.memory[:8] == b"arriving", "the message to begin")
    b.close()
    assert a.poll()[0].status == e.IBV_WC_RETRY_EXC_ERR


REMOVALS = {
    "link": lambda host, **_: host.run("rdma", "link", "delete", host.device),
    "netdev": lambda host, **_: host.ip("link delete eth0"),
    "netdev moved": lambda host, network, **_: host.ip(f"link set eth0 netns {network.host()}"),
    "rmmod": lambda lab, **_: lab.module.unload(),
    "rmmod rdma_rxe": lambda **_: run("rmmod", "rdma_rxe"),
}


@pytest.mark.parametrize(
    ("removal", "side"),
    [pytest.param(name, 0) for name in REMOVALS]
    + [pytest.param(name, 1, marks=pytest.mark.slow) for name in REMOVALS],
)
def test_removing_the_device_under_traffic(lab, network, own_pair, removal, side):
    if removal == "rmmod rdma_rxe":
        run("modprobe", "rdma_rxe")
    end = busy(own_pair, ("write", "read")[side])[side]
    REMOVALS[removal](host=end.host, network=network, lab=lab)
    wait_until(lambda: not end.device.exists(), "the device to go")
    wait_until(lambda: end.next_event() == e.IBV_EVENT_DEVICE_FATAL, "DEVICE_FATAL")


def test_deleting_the_namespace_under_traffic(own_pair):
    # Opened from outside, as a file opened inside would keep the namespace alive.
    own_pair.b.entered = contextlib.nullcontext
    a, b = connected(own_pair, size=4 << 20, timeout=15, retry_cnt=3)
    own_pair.a.shape(SLOW_LINK)
    start_transfer(a, b, "write", 1 << 16, MESSAGES)
    a.complete()
    run("ip", "netns", "delete", own_pair.b.name)
    for end in (a, b):
        wait_until(lambda end=end: end.next_event() == e.IBV_EVENT_DEVICE_FATAL, "DEVICE_FATAL")


def test_a_qp_outlives_the_namespace_of_its_address(own_pair, network):
    """An IPv6 route points into its namespace, so a QP must not keep one beyond it."""
    host, peer = own_pair
    address = "2001:db8::1:1"

    def delete_a_namespace(prepare=lambda _: None):
        doomed = network.host()
        host.ip(f"link add upper link eth0 netns {doomed} type macvlan mode bridge")
        doomed.ip("link set upper up", f"address add {address}/64 dev upper nodad")
        host.device.gid_index(address)
        made = prepare(doomed)
        run("ip", "netns", "delete", doomed.name)
        wait_until(lambda: host.device.find_gid(address) is None, "the namespace to go")
        return made

    def use_it(doomed):
        doomed.fix_neighbours(peer, netdev="upper")
        pairs = [(Endpoint(host, address=address), Endpoint(peer, version=6)) for _ in range(2)]
        for a, b in pairs:
            transfer(*connect(a, b, timeout=14), "write", 64)
        return pairs

    (sender, target), (idle, _) = delete_a_namespace(use_it)
    # A namespace's memory is freed in the clean-up of a later one.
    for _ in range(2):
        delete_a_namespace()
    sender.post_rdma(e.IBV_WR_RDMA_WRITE, target, 64)
    assert sender.poll()[0].status == e.IBV_WC_RETRY_EXC_ERR
    idle.close()


def test_a_smaller_mtu_fails_the_transfer(own_pair, kernel_log):
    a, _ = busy(own_pair)
    own_pair.a.set_mtu(700)
    assert last_status(a) == e.IBV_WC_RETRY_EXC_ERR
    assert any("does not fit" in line for line in kernel_log.lines(f"{a.device}: "))
    assert a.device.counter("tx_too_long") > 0


def test_a_larger_mtu_does_not_disturb_it(own_pair):
    a, _ = busy(own_pair)
    for host in own_pair:
        host.set_mtu(9000)
        host.shape(None)
    assert last_status(a) == e.IBV_WC_SUCCESS


@pytest.mark.parametrize("side", (0, 1))
def test_a_changed_address_fails_the_transfer(own_pair, side):
    ends = busy(own_pair)
    host = ends[side].host
    host.ip(f"address delete {host.ipv4}/24 dev eth0", "address add 198.51.100.1/24 dev eth0")
    assert last_status(ends[0]) == e.IBV_WC_RETRY_EXC_ERR
    host.device.gid_index("198.51.100.1")


def test_rmmod_with_packets_in_a_delay_queue(lab, own_pair):
    a, b = connected(own_pair, size=1 << 20)
    own_pair.a.shape("netem delay 3s")
    start_transfer(a, b, "write", 1 << 16, 16)
    sent = own_pair.a.packets_sent()
    lab.module.unload()
    assert not is_loaded(RUST)
    # A destructor that points into the module would run now.
    wait_until(lambda: own_pair.a.packets_sent() > sent + 1, "the queue to empty")


class Race:
    """Two hosts that are broken in several ways at once, and mended."""

    def __init__(self, lab, network):
        self._module, self._network = lab.module, network
        self.pair, self._elsewhere = network.pair(RUST, RUST), network.host()

    def disruptions(self):
        for host in self.pair:
            ip = (host, "ip")
            yield host, "rdma", "link", "delete", host.device
            yield host, "rdma", "link", "add", host.device, "type", RUST, "netdev", "eth0"
            yield *ip, "link", "delete", "eth0"
            yield *ip, "link", "set", "eth0", "netns", self._elsewhere
            yield *ip, "link", "set", "eth0", "mtu", 300
            yield *ip, "link", "set", "eth0", "down"
            yield *ip, "address", "flush", "eth0"
        yield self.pair.a, "rmmod", RUST
        yield self.pair.a, "sh", "-c", "modprobe rdma_rxe && rmmod rdma_rxe"

    def start_traffic(self):
        ends = [Endpoint(host, wait_for_gid=0) for host in self.pair]
        start_transfer(*connect(*ends, timeout=10), "read", 1 << 14, 4)

    def use(self):
        """Creation, traffic and destruction, any step of which may fail."""
        with contextlib.suppress(PyverbsError, Failure, OSError):
            self.start_traffic()
        while len(Endpoint.open) > 2:
            Endpoint.open[0].abandon()

    def mend(self):
        for host in (*self.pair, self._elsewhere):
            with host.entered():
                has_netdev = "eth0:" in Path("/proc/thread-self/net/dev").read_text()
            if has_netdev:
                host.ip("link delete eth0")
                break
        wait_until(lambda: not any(host.device.exists() for host in self.pair), "devices to go")
        self._network.link(*self.pair)
        for host in self.pair:
            host.devices.clear()
            host.add_device(RUST)

    def run(self, rounds):
        rng, before = random.Random(rounds), rings()
        # Undisturbed, it has to work.
        transfer(*connected(self.pair), "write", 8)
        self.start_traffic()
        for _ in range(rounds):
            self.use()
            chosen = rng.sample(list(self.disruptions()), 4)
            racing = [host.start(*argv) for host, *argv in chosen]
            for _ in range(200):
                self.use()
                if all(map(Process.ended, racing)):
                    break
            for process in racing:
                process.wait(60, check=False)
            self.mend()

        transfer(*connected(self.pair), "write", 20000)
        for end in list(Endpoint.open):
            end.abandon()
        wait_until(lambda: rings() <= before, "every ring to be freed")
        self._module.unload()


RACES = pytest.mark.parametrize(
    "rounds",
    (6, pytest.param(30, marks=pytest.mark.slow), pytest.param(1000, marks=pytest.mark.soak)),
)


@RACES
@pytest.mark.timeout(10800)
def test_teardown_races_with_itself_and_with_creation(lab, network, rounds):
    lab.clear()
    Race(lab, network).run(rounds)


# Ends, and takes its namespace along, as soon as the core begins to remove the device from that.
WATCH_GIDS = """mount -t sysfs none /sys && cd "/sys/class/infiniband/$1/ports/1" &&
echo watching && while [ -e gids/0 ] && [ -e gid_attrs/ndevs/0 ]; do :; done"""


def test_another_namespace_dies_while_a_link_is_deleted(lab, network):
    # The core shows a device in every namespace, and a full GID table makes that slow to undo.
    lab.reload(max_gid=None)
    host, _ = network.pair(RUST, None)
    host.delete_device()
    for _ in range(2):
        device = host.add_device(RUST)
        bystander = Process("unshare", "--net", "--mount", "sh", "-c", WATCH_GIDS, "sh", device)
        bystander.wait_for_output("watching", 120)
        host.delete_device(device)
        bystander.wait()
