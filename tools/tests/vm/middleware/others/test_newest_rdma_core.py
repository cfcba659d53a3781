# SPDX-License-Identifier: GPL-2.0
"""Our provider, built for the rdma-core of Debian 14, under that release's libraries."""

import pytest
from harness import programs, provider
from harness.process import run
from verbs.support import run_program
from verbs.test_provider import CALLS, serving

from middleware.others import PROGRAMS

pytestmark = [pytest.mark.slow, pytest.mark.provider]

NEWEST = PROGRAMS.parent / "rdma-core/build"


@pytest.fixture(autouse=True)
def _newest(monkeypatch):
    machine, name = provider.LIBRARY.parts[-2:]
    monkeypatch.setenv(
        "RDMAV_DRIVERS", str(provider.LIBRARY.parents[1] / "newest" / machine / name)
    )
    monkeypatch.setenv("LD_LIBRARY_PATH", str(NEWEST / "lib"))


def test_ours_serves_our_devices_and_stock_the_rest(lab):
    assert f"{NEWEST}/lib/libibverbs.so.1" in run("ldd", "/usr/bin/ibv_devinfo").output
    assert serving(lab.pair("us-c")) == [provider.OURS, provider.STOCK]


@pytest.mark.parametrize("case", CALLS)
def test_calls(pair, case):
    run_program("provider_calls", pair, case)


@pytest.mark.parametrize("words", ["timestamps", "moderation", "wake_ups 100"])
def test_programs(pair, words):
    program, *arguments = words.split()
    run_program(program, pair, *arguments)


@pytest.mark.parametrize("option", ["--ts", "--dm", "--events", "--new_send"])
def test_its_own_pingpong(pair, option):
    assert serving(pair) == [provider.OURS] * 2
    programs.pingpong(pair.a, pair.b, option, program=f"{NEWEST}/bin/ibv_rc_pingpong")


def test_xrc(pair):
    port = programs.new_port()
    client, server = (
        [NEWEST / "bin/ibv_xsrq_pingpong", "-d", host.device, "-g", host.gid_index(4), "-p", port]
        for host in pair
    )
    started = programs.start_both(pair.a, [*client, pair.b.ipv4], pair.b, server, port)
    assert all("success" in output for output in programs.finish_both(started))
