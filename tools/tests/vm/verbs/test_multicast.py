# SPDX-License-Identifier: GPL-2.0
"""UD multicast between hosts."""

import signal
from os import kill

import pytest
from harness.process import Process, run, wait_until

from verbs.support import program_words, run_program

pytestmark = pytest.mark.debug

# From the ranges kept for documentation.
GROUPS = {4: "233.252.0.1", 6: "ff0e::db8:0:1"}
GIDS = {4: f"::ffff:{GROUPS[4]}", 6: GROUPS[6]}


@pytest.mark.parametrize("version", [4, 6])
def test_members_get_every_message_and_the_host_joins_the_group(lab, network, version):
    pair = network.pair(lab.driver, lab.driver, bridged=True)
    pair.bridge.ip("link set br0 type bridge mcast_snooping 1")

    def switch_knows_of_member():
        """The bridge learns this from the host's IGMP or MLD reports alone."""
        return f"port port1 grp {GROUPS[version]} " in pair.bridge.run("bridge", "mdb").output

    def host_is_member():
        return GROUPS[version] in pair.b.run("ip", "maddress", "show", "eth0").output.split()

    assert not host_is_member()
    program = Process(*program_words("multicast", pair, GIDS[version], "traffic", version=version))
    program.wait_for_output("attached")
    wait_until(switch_knows_of_member, "a membership report")
    assert host_is_member()
    kill(program.pid, signal.SIGUSR1)
    program.wait_for_output("detached")
    wait_until(lambda: not host_is_member(), "the host to leave the group")
    kill(program.pid, signal.SIGUSR1)
    assert "passed" in program.wait().output


def test_a_qp_attached_under_two_lids_can_be_destroyed(pair):
    run_program("multicast", pair, GIDS[4], "lids")
    assert "type UD" not in run("rdma", "resource", "show", "qp", "link", pair.b.device).output


def test_the_most_members_of_a_group(pair):
    assert int(run_program("multicast", pair, GIDS[4], "members").split()[0]) >= 56
    wait_until(
        lambda: GROUPS[4] not in pair.b.run("ip", "maddress").output.split(),
        "the end of the process to leave the group",
    )


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_most_groups(lab, network):
    pair = network.pair(lab.driver, lab.driver)
    output = run_program("multicast", pair, "ff0e::db8:0:0", "groups", version=6, timeout=500)
    assert int(output.split()[0]) >= 8192
