# SPDX-License-Identifier: GPL-2.0
"""UCX, libfabric and Open MPI, with their default settings."""

import re
import shlex

import pytest
from harness import programs, recipes
from verbs.support import BUILT

from middleware.traffic import over_rdma

UCX_PORT = 13337


def on_a_terminal(words):
    """Without a terminal on its input, Debian's ucx_perftest takes itself for an MPI rank."""
    return ["script", "-qec", shlex.join(map(str, words)), "/dev/null"]


def run_ucx(pair, client, server, port, environment):
    serving = pair.b.start(*on_a_terminal(server), env=environment(pair.b))
    serving.wait_for(lambda: programs.listens_on_tcp(pair.b, port), "a listener", 60)
    calling = pair.a.start(*on_a_terminal(client), env=environment(pair.a))
    output = programs.finish_both((calling, serving), 120)[0]
    assert re.search(r"Final: +100 ", output), output
    assert "ERROR" not in output


def test_ucx_recipe(pair):
    def environment(host):
        return {"DEVICE": host.device.name, "SERVER": pair.b.ipv4}

    client, server = recipes.command("Run the UCX client"), recipes.command("Start the UCX server")
    with over_rdma(pair, 100 * 64):
        run_ucx(pair, client, server, UCX_PORT, environment)


@pytest.mark.parametrize(
    ("transport", "version"),
    [
        ("rc_v", 6),
        ("ud_verbs", 4),
        pytest.param("rc_v", 4, marks=pytest.mark.slow),
        pytest.param("ud_verbs", 6, marks=pytest.mark.slow),
        pytest.param("ud_verbs", None, marks=pytest.mark.slow),
    ],
)
def test_ucx(pair, transport, version):
    """With no IP version the GID is left to UCX, as in the recipe."""

    def environment(host):
        gid = {"UCX_IB_GID_INDEX": str(host.gid_index(version))} if version else {}
        return {"UCX_TLS": transport, "UCX_NET_DEVICES": f"{host.device}:1"} | gid

    port = programs.new_port()
    server = ["ucx_perftest", "-p", port]
    client = [*server, pair.b.ipv4, "-t", "tag_bw", "-s", 8192, "-n", 100, "-w", 10]
    with over_rdma(pair, 100 * 8):
        run_ucx(pair, client, server, port, environment)


def drop_disconnect_requests(host):
    """libfabric 2.1's rxm reposts a receive to a freed endpoint if the peer's disconnect comes
    between its poll of the CQ and that of the CM, and a completion does too."""
    # From the UDP header on: the BTH's QP is 1, and the MAD's attribute is a DREQ.
    dreq = "udp dport 4791 @th,104,24 1 @th,352,16 0x15"
    chain = f"chain input {{ type filter hook input priority 0; {dreq} drop; }}"
    host.run("nft", f"table inet cm {{ {chain}; }}")


@pytest.mark.parametrize(
    ("endpoint", "provider", "size"),
    [("msg", "verbs", 20000), ("rdm", "verbs;ofi_rxm", 200000), ("dgram", "verbs", 900)],
)
def test_libfabric(network, driver, endpoint, provider, size):
    pair = network.pair(driver, driver)
    if endpoint == "rdm":
        for host in pair:
            drop_disconnect_requests(host)
    port, count = programs.new_port(), 10

    def words(host):
        domain = f"{host.device}-dgram" if endpoint == "dgram" else host.device
        choice = ["-p", provider, "-e", endpoint, "-d", domain]
        return ["fi_pingpong", *choice, "-c", "-I", count, "-S", size]

    client, server = [*words(pair.a), "-P", port, pair.b.ipv4], [*words(pair.b), "-B", port]
    with over_rdma(pair, 2 * count * max(size // 1024, 1)):
        outputs = programs.finish_both(programs.start_both(pair.a, client, pair.b, server, port))
    for output in outputs:
        assert re.search(rf"^\S+ +{count} +={count} ", output, re.MULTILINE), output


def test_open_mpi_over_ucx(pair):
    """Both ranks run on one host, for mpirun's sake, but each has a device of its own."""
    settings = {"pml": "ucx", "pml_ucx_tls": "any", "pml_ucx_devices": "any", "btl": "self"}
    options = [word for name, value in settings.items() for word in ("--mca", name, value)]
    choose_device = 'shift "$OMPI_COMM_WORLD_RANK"; UCX_NET_DEVICES="$1:1" exec "$0"'
    rank = ["sh", "-c", choose_device, BUILT / "programs/mpi_exchange", *(h.device for h in pair)]
    with over_rdma(pair, 2 * 1024):
        output = pair.a.run(
            *("mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 2, *options, *rank),
            env={"UCX_TLS": "rc_v,self"},
            timeout=150,
        ).output
    assert "rank 0 passed" in output and "rank 1 passed" in output
