# SPDX-License-Identifier: GPL-2.0
"""`rdma resource show`, which anyone may run, while what it lists is destroyed."""

import pytest

from verbs.support import run_program

pytestmark = [pytest.mark.debug, pytest.mark.short]


def test_queue_pairs_are_listed_while_they_are_destroyed(pair):
    run_program("list_while_destroying", pair)
