# SPDX-License-Identifier: GPL-2.0
"""libfabric's fabtests, on its verbs provider. With -v, a program checks each message's bytes."""

import pytest
from harness import programs
from harness.network import Network

from middleware.others import PROGRAMS
from middleware.test_libraries import drop_disconnect_requests
from middleware.traffic import over_rdma

pytestmark = pytest.mark.slow

# Each command, and the packets that its payload alone makes at an MTU of 1,024 bytes.
CONNECTED = {
    "fi_cm_data": 1,
    "fi_msg_epoll": 1,
    "fi_cq_data -e msg -o senddata": 1,
    "fi_cq_data -e msg -o writedata": 1,
    "fi_shared_ctx -e msg --no-tx-shared-ctx": 1,
    "fi_multi_ep -e msg -v": 3,
    "fi_msg_pingpong -v -I 5 -S 65536": 2 * 5 * 64,
    "fi_msg_bw -v -I 20 -S 16384": 20 * 16,
    "fi_rma_bw -e msg -o writedata -v -I 20 -S 16384": 20 * 16,
}
# rxm sends short messages at once, and has the receiver read long ones. To check a plain write or
# read, fi_rma_bw needs FI_DELIVERY_COMPLETE, which the verbs provider offers only through rxm.
RELIABLE_DATAGRAMS = {
    "fi_rdm_tagged_peek": 1,
    "fi_unexpected_msg -e rdm -v -I 10": 10,
    "fi_rdm_tagged_pingpong -v -I 5 -S 4096": 2 * 5 * 4,
    "fi_rdm_tagged_bw -v -I 5 -S 524288": 5 * 512,
    "fi_rma_bw -e rdm -o write -v -I 20 -S 16384": 20 * 16,
    "fi_rma_bw -e rdm -o read -v -I 20 -S 16384": 20 * 16,
}
# Some programs first meet on this TCP port.
OUT_OF_BAND_PORT = 3000


def listens(host, port):
    return programs.listens_on_tcp(host, OUT_OF_BAND_PORT) or programs.listens_on_cm(host, port)


def run_fabtest(pair, provider, command, packets):
    name, *options = command.split()
    port, common = programs.new_port(), [PROGRAMS / name, *options, "-p", provider]
    client = [*common, "-s", pair.a.ipv4, "-P", port, pair.b.ipv4]
    server = [*common, "-s", pair.b.ipv4, "-B", port]
    with over_rdma(pair, packets):
        programs.finish_both(programs.start_both(pair.a, client, pair.b, server, port, listens))


@pytest.fixture(scope="module")
def pair_for_rxm(lab):
    with Network(lab.module) as network:
        pair = network.pair(lab.driver, lab.driver)
        for host in pair:
            drop_disconnect_requests(host)
        yield pair


@pytest.mark.parametrize("command", CONNECTED)
def test_fabtests_connected(pair, command):
    run_fabtest(pair, "verbs", command, CONNECTED[command])


@pytest.mark.parametrize("command", RELIABLE_DATAGRAMS)
def test_fabtests_reliable_datagrams(pair_for_rxm, command):
    run_fabtest(pair_for_rxm, "verbs;ofi_rxm", command, RELIABLE_DATAGRAMS[command])
