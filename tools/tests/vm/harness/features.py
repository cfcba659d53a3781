# SPDX-License-Identifier: GPL-2.0
"""What older kernels lack. A test that needs it is skipped there, and never on a newer one."""

import platform
from unittest import SkipTest


def _is_older_than(major: int, minor: int) -> bool:
    return tuple(map(int, platform.release().split(".")[:2])) < (major, minor)


def c_driver_has_namespaces() -> bool:
    """If not, it works only in the first namespace, and holds the port there from its load."""
    return not _is_older_than(7, 1)


def need_c_driver_in_a_namespace() -> None:
    if not c_driver_has_namespaces():
        raise SkipTest("this kernel's C driver works only in the first namespace")


def faults_can_wait_for_userfaultfd() -> bool:
    return not _is_older_than(7, 3)


def need_userfaultfd() -> None:
    if not faults_can_wait_for_userfaultfd():
        raise SkipTest("this kernel cannot fault in an on-demand page through userfaultfd")


def cgroups_list_page_tables() -> bool:
    """If not, they are charged all the same, as kernel memory."""
    return not _is_older_than(6, 19)


def targets_can_be_opened() -> bool:
    return not _is_older_than(7, 1)


def need_open_qp() -> None:
    if not targets_can_be_opened():
        raise SkipTest("a handle from ibv_open_qp could crash this kernel")
