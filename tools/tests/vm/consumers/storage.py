# SPDX-License-Identifier: GPL-2.0
"""What the storage tests share: configfs, and comparing a remote disk with the one behind it."""

import contextlib
import mmap
import os
from pathlib import Path

import pytest
from harness.process import wait_until
from harness.verbs import pattern

CONFIGFS = Path("/sys/kernel/config")
# The first side is the client.
QUICK_WITHOUT_C = [
    "us-us",
    pytest.param("us-c", marks=pytest.mark.slow),
    pytest.param("c-us", marks=pytest.mark.slow),
]
# Offsets and lengths: one sector, what fits in a command, and what needs a registration.
EXTENTS = [(0, 512), (4096, 4096), (16384, 9216), (65536, 131072), (1 << 20, 2 << 20)]


def _open_direct(path):
    return open(path, "r+b", 0, opener=lambda name, flags: os.open(name, flags | os.O_DIRECT))


def write_direct(path, offset, data):
    with _open_direct(path) as file, mmap.mmap(-1, len(data)) as aligned:
        aligned.write(data)
        assert os.pwrite(file.fileno(), aligned, offset) == len(data)


def read_direct(path, offset, length):
    with _open_direct(path) as file, mmap.mmap(-1, length) as aligned:
        assert os.preadv(file.fileno(), [aligned], offset) == length
        return aligned[:]


def compare_blocks(fabric, remote, backing):
    """Data written at either end is read at the other, and has crossed the veth by RDMA."""
    packets, frames = fabric.packets(), fabric.frames()
    for seed, (source, sink) in enumerate([(remote, backing), (backing, remote)]):
        for offset, length in EXTENTS:
            data = pattern(length, seed + offset)
            write_direct(source, offset, data)
            intact = read_direct(sink, offset, length) == data
            assert intact, f"{length} bytes written to {source} differ on {sink}"
    assert fabric.packets() - packets >= sum(length for _, length in EXTENTS) // 1024
    assert fabric.frames() - frames >= 2 * len(EXTENTS)


def wait_for_disk(model):
    """The block device whose model is this."""

    def find():
        for path in Path("/sys/block").glob("*/device/model"):
            node = Path("/dev", path.parts[3])
            with contextlib.suppress(OSError):
                if path.read_text().strip() == model:
                    node.open("rb").close()
                    return node
        return None

    return wait_until(find, f"a disk of model {model}", 60)


class ScsiTarget(contextlib.ExitStack):
    """The kernel's SCSI target, with one disk. What it makes in configfs is removed in reverse."""

    MODEL = "rdma-test"

    def folder(self, path, settings=()):
        path = CONFIGFS / "target" / path
        path.mkdir()
        self.callback(path.rmdir)
        for name, value in dict(settings).items():
            (path / name).write_text(str(value))
        return path

    def link(self, path, target):
        path.symlink_to(target)
        self.callback(path.unlink)

    def export(self, group, disk):
        """Makes the disk LUN 0 of a portal group, and returns the LUN."""
        self.folder("core/iblock_0")
        settings = {"control": f"udev_path={disk}", "enable": 1, "wwn/product_id": self.MODEL}
        store = self.folder("core/iblock_0/disk", settings)
        lun = self.folder(group / "lun/lun_0")
        self.link(lun / "disk", store)
        return lun
