# SPDX-License-Identifier: GPL-2.0
"""The check of one-way imports can fail."""

import shutil
import subprocess
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[3]


@pytest.mark.parametrize(
    ("file", "line", "complaint"),
    [
        ("driver/net/port.rs", "use crate::driver::{table::Quota, qp::Qp};", "driver::qp::Qp"),
        ("driver/sched/mod.rs", "fn f(_: super::queue::Cq) {}", "driver::queue::Cq"),
        ("driver/mr/keys.rs", "use super::super::verbs;", "driver::verbs"),
        ("driver/sched/policy.rs", "use kernel::prelude::*;", "kernel::prelude"),
        ("driver/sched/policy.rs", "use crate::driver::prelude::*;", "driver::prelude"),
        ("wire/run.rs", "use crate::transport::Counter;", "transport::Counter"),
        ("abstractions/time.rs", "use crate::wire::Psn;", "wire::Psn"),
        ("abstractions/rdma/access.rs", "use super::provider::Provider;", "has a cycle"),
        ("abstractions/rdma/access.rs", "use super::Provider;", "must name the part"),
    ],
)
def test_an_import_in_the_wrong_direction_is_named(tmp_path, file, line, complaint):
    crate = shutil.copytree(CHECKOUT / "rust_rxe", tmp_path / "crate")
    with (crate / file).open("a") as source:
        print(line, file=source)
    check = subprocess.run([CHECKOUT / "scripts/check-imports", crate], capture_output=True)
    assert check.returncode == 1 and complaint in check.stderr.decode()
