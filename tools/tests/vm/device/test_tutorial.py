# SPDX-License-Identifier: GPL-2.0
"""The commands of Documentation/tutorial.md."""

from pathlib import Path

from harness import programs, recipes
from harness.kernel import RUST
from harness.network import Device
from harness.process import Process, run, wait_until


def follow(heading):
    return run(*recipes.command(heading, "tutorial"), timeout=150).output


def start(heading):
    """For a block that leaves a program in the background."""
    *shell, block = recipes.command(heading, "tutorial")
    return Process(*shell, block + "wait $!")


@programs.again_if_perftest_trips
def write():
    with start("Start the server") as server:
        ids = ("ip", "netns", "exec", "right", "rdma", "resource", "show", "cm_id")
        server.wait_for(lambda: "LISTEN" in run(*ids).output, "a listener")
        follow("Write")
        server.wait()


def test_the_tutorial(lab):
    lab.module.provide(RUST)
    follow("Make two hosts")
    try:
        follow("Add a device to each")
        for name, address in (("left0", "198.51.100.1"), ("right0", "198.51.100.2")):
            wait_until(Device(name).is_active, f"{name} to come up")
            Device(name).gid_index(address)
        start("Start a capture").wait_for_output("listening on")
        write()
        wait_until(lambda: Path("/tmp/first.pcap").stat().st_size > 15000, "the capture")
        shown = follow("Look at the packets")
    finally:
        follow("Clean up")
    for name in ("ConnectRequest", "ConnectReply", "ReadyToUse", "RC Send Only", "RC Acknowledge"):
        assert name in shown
    for position in ("First", "Middle", "Last"):
        assert shown.count(f"RC RDMA Write {position}") >= 5, shown
