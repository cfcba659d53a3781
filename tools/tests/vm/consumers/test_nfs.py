# SPDX-License-Identifier: GPL-2.0
"""NFS over RDMA, set up by the recipe. The first side of a pairing is the client."""

import contextlib
import os
from pathlib import Path

import pytest
from harness import recipes
from harness.process import Process, run
from harness.verbs import pattern

from consumers.storage import QUICK_WITHOUT_C

NFSD = Path("/proc/fs/nfsd")
# Messages that go inline, with one chunk, and as several calls.
SIZES = [1, 900, 4097, 70001, (3 << 20) + 5]


@pytest.fixture
def nfs_server(modules, tmp_path):
    """What the nfs-server service would start."""
    modules("rpcrdma")
    # A guest whose packages are only unpacked lacks these.
    for name in ("/etc/exports", "/var/lib/nfs/etab", "/var/lib/nfs/rmtab"):
        Path(name).touch()
    with contextlib.ExitStack() as undo:
        run("mount", "-t", "nfsd", "nfsd", NFSD)
        undo.callback(run, "umount", NFSD)
        pipes = tmp_path / "pipes"
        pipes.mkdir()
        run("mount", "-t", "rpc_pipefs", "rpc_pipefs", pipes)
        undo.callback(run, "umount", pipes)
        # This tells the server that it has no old clients to wait for.
        tracker = undo.enter_context(Process("nfsdcld", "-F", "-p", pipes, "-s", tmp_path))
        tracker.wait_for((tmp_path / "main.sqlite").exists, "its database")
        undo.enter_context(Process("rpc.mountd", "--foreground", "--no-nfs-version", 3))
        run("rpc.nfsd", "--no-nfs-version", 3, "--grace-time", 10, 4)
        undo.callback(run, "rpc.nfsd", 0)
        undo.callback(run, "exportfs", "-ua")
        yield


@contextlib.contextmanager
def on_one_cpu():
    """Some kernels fail the client's allocations if another CPU holds the lock of `slab_debug`."""
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cpus)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cpus)


@pytest.fixture
def folders(nfs_server, fabric, tmp_path):
    """The exported folder, and where it is mounted."""
    exported, mounted = tmp_path / "exported", tmp_path / "mounted"
    exported.mkdir()
    mounted.mkdir()
    with contextlib.ExitStack() as undo:
        run("mount", "-t", "tmpfs", "tmpfs", exported)
        undo.callback(run, "umount", "--lazy", exported)
        recipes.follow("Export a folder", CLIENT=fabric.client.ip, FOLDER=exported)
        with on_one_cpu():
            recipes.follow("Mount the folder", SERVER=fabric.server.ip, MOUNT_POINT=mounted)
        undo.callback(run, "umount", mounted)
        yield exported, mounted


@pytest.mark.parametrize("pairing", QUICK_WITHOUT_C)
def test_files_are_the_same_at_both_ends(folders, fabric):
    exported, mounted = folders
    packets, frames = fabric.packets(), fabric.frames()
    for name, source, sink in [("written", mounted, exported), ("read", exported, mounted)]:
        for size in SIZES:
            data = pattern(size, size + len(name))
            (source / f"{name}{size}").write_bytes(data)
            intact = (sink / f"{name}{size}").read_bytes() == data
            assert intact, f"a file of {size} bytes differs when {name}"
    assert fabric.packets() - packets >= sum(SIZES) // 1024
    assert fabric.frames() - frames >= 2 * len(SIZES)

    # A long listing comes back in a reply chunk.
    names = {f"{index:0200}" for index in range(100)}
    (exported / "many").mkdir()
    for name in names:
        (exported / "many" / name).touch()
    assert {path.name for path in (mounted / "many").iterdir()} == names
