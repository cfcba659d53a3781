# SPDX-License-Identifier: GPL-2.0
"""Tests of programs that only a guest of the host's architecture has.

scripts/provision-others builds those that Debian does not.
"""

from pathlib import Path

PROGRAMS = Path("/opt/rust_rxe/others/bin")
