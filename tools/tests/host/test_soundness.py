# SPDX-License-Identifier: GPL-2.0
"""A safe caller cannot break the abstractions: the main attempts do not compile."""

import re
import shutil
import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).parents[3]
CASES = CHECKOUT / "tools/tests/soundness/cases.rs"
CRATE = """\
#![feature(cfi_encoding)]
#![recursion_limit = "256"]
#![allow(missing_docs, unused)]
mod abstractions;
mod cases;
kernel::prelude::module! { type: Cases, name: "cases", description: "cases", license: "GPL", }
struct Cases;
impl kernel::Module for Cases {
    fn init(_: &'static kernel::ThisModule) -> kernel::error::Result<Self> { Ok(Self) }
}
"""


def test_each_attempt_fails_for_its_reason_and_nothing_else_does(tmp_path):
    crate = tmp_path / "source/rust_rxe"
    shutil.copytree(CHECKOUT / "rust_rxe/abstractions", crate / "abstractions")
    shutil.copy(CHECKOUT / "Kbuild", crate.parent)
    shutil.copy(CASES, crate)
    (crate / "rust_rxe.rs").write_text(CRATE)
    folders = ("/opt/rust_rxe/stock/build", crate.parent, tmp_path / "build")
    goal = ("KRUSTFLAGS=--error-format=short", "rust_rxe/rust_rxe.o")
    build = subprocess.run([CHECKOUT / "scripts/kbuild", *folders, *goal], capture_output=True)

    output = build.stderr.decode()
    errors = re.findall(r"(\w+\.rs):(\d+):\d+: error(?:\[(\w+)\]|: ([^:\n]+))", output)
    lines = enumerate(CASES.read_text().splitlines(), 1)
    expected = {
        (CASES.name, str(number), reason)
        for number, line in lines
        for reason in line.split(" //~ ")[1:]
    }
    assert expected
    assert {(file, line, code or text) for file, line, code, text in errors} == expected, output
