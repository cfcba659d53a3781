# SPDX-License-Identifier: GPL-2.0
"""Our provider by itself: which devices it takes, and what it does without the module's help."""

import errno
import shutil
from pathlib import Path

import pytest
from harness import programs, provider
from harness.process import run
from harness.provider import OURS, STOCK
from harness.rules import Rules
from harness.verbs import transfer
from pyverbs import enums as e

from verbs.support import BUILT, joined, refused, run_program

pytestmark = pytest.mark.provider

(INSTALLED,) = Path("/usr/lib").glob("*/libibverbs/librxe-rdmav*.so")
CALLS = [
    "inline_list",
    "failed_batches",
    "refused_requests",
    "threads",
    "arming_in_a_poll",
    "arming_and_destroying",
    "reset_in_a_poll",
    "domains",
    "import",
    "changed_user",
    "single_threaded",
]


@pytest.mark.parametrize("case", CALLS)
def test_provider_calls(pair, case):
    run_program("provider_calls", pair, case)


@pytest.mark.parametrize("program", ["ibv_rc_pingpong", "ibv_uc_pingpong", "ibv_srq_pingpong"])
@pytest.mark.parametrize("providers", [(OURS, STOCK), (STOCK, OURS)], ids="-".join)
def test_either_provider_talks_to_the_other(pair, program, providers):
    port = programs.new_port()
    client, server = (
        [*provider.prefix(name), program, "-d", host.device, "-g", host.gid_index(4), "-p", port]
        + ["-n", 40, "-c", "-e"]
        for host, name in zip(pair, providers, strict=True)
    )
    started = programs.start_both(pair.a, [*client, pair.b.ipv4], pair.b, server, port)
    for output in programs.finish_both(started):
        assert "40 iters in" in output and "invalid data" not in output


def test_a_module_that_refuses_the_question_gives_what_stock_has(pair):
    """So does one from before there were features."""
    with Rules(pair.a.device) as rules:
        rules.add("fail open_device nth=1 errno=EOPNOTSUPP")
        a, b = joined(pair)
        assert rules.fired() == [1]
    for operation in ("write", "read", "send"):
        transfer(a, b, operation, 5000, count=10)
    assert not a.context.query_device().device_cap_flags & e.IBV_DEVICE_XRC
    with refused(errno.EOPNOTSUPP):
        a.mr.rereg(e.IBV_REREG_MR_CHANGE_ACCESS, a.pd, 0, 0, 0)


def serving(pair, *prefix):
    """The provider of each host's device, with no warning from libibverbs."""
    lines = run(*prefix, BUILT / "programs/provider_name").output.splitlines()
    names = dict(line.split(maxsplit=1) for line in lines)
    assert set(names.values()) <= {OURS, STOCK}, lines
    return [names[host.device.name] for host in pair]


@pytest.fixture
def as_packaged(tmp_path):
    """What goes before a command that is to find the files as the package leaves them."""
    folder = shutil.copytree(INSTALLED.parent, tmp_path / "providers")
    (folder / INSTALLED.name).rename(folder / f"{INSTALLED.name}.stock")
    (ours,) = provider.LIBRARY.parent.glob("librust_rxe-*.so")
    shutil.copy(ours, folder / INSTALLED.name)
    script = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'
    mounted = ["unshare", "--mount", "sh", "-c", script, "sh", folder, INSTALLED.parent]
    return [*mounted, *provider.prefix(STOCK)]


def test_the_provider_takes_only_our_devices(lab, as_packaged):
    pair = lab.pair("us-c")
    assert serving(pair, *provider.prefix(STOCK)) == [STOCK, STOCK]
    assert serving(pair, *provider.prefix(OURS)) == [OURS, STOCK]
    assert serving(pair, *as_packaged) == [OURS, STOCK]
    # A container's sysfs has fewer of a device's files.
    script = 'mount -t sysfs sysfs /sys && exec "$@"'
    contained = ["unshare", "--net", "--mount", "sh", "-c", script, "sh"]
    assert serving(pair, *contained, *provider.prefix(OURS)) == [OURS, STOCK]


@pytest.mark.parametrize(("step", "expected"), [((0, 1), OURS), ((1, 0), STOCK)])
def test_the_provider_stands_aside_for_a_new_release(lab, as_packaged, tmp_path, step, expected):
    library = (INSTALLED.parents[1] / "libibverbs.so.1").resolve()
    stem, major, minor = library.name.rsplit(".", 2)
    upgraded = tmp_path / f"{stem}.{int(major) + step[0]}.{int(minor) + step[1]}"
    (tmp_path / "libibverbs.so.1").symlink_to(shutil.copy(library, upgraded))
    prefix = [*as_packaged, f"LD_LIBRARY_PATH={tmp_path}"]
    assert serving(lab.pair("us-c"), *prefix) == [expected, STOCK]
