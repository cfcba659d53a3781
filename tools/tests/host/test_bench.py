# SPDX-License-Identifier: GPL-2.0
"""What `make bench BETWEEN=...` refuses. The benchmark's `machines` group runs the rest."""

import os
import shutil

import pytest
from conftest import CHECKOUT

# It connects to nothing. A host's name says what is wrong with it.
SSH = """#!/bin/sh
echo "warning: a login may print this" >&2
case $4:$5 in
user*:*id*) echo 1000 ;;
*:*"id -u") echo 0 ;;
*:*SSH_CONNECTION) [ "${4#*touch}" = "$4" ] && echo 192.0.2.9 1 192.0.2.1 22 ;;
bare*:*iperf3) exit 1 ;;
*:*"command -v"*) echo /usr/bin/it ;;
*:*address*) echo '[{"ifname": "eth0"}]' ;;
esac
"""


@pytest.mark.parametrize(
    ("between", "message"),
    [
        ("-oProxyCommand=`touch${IFS}ran` b", "failed on -oProxyCommand=`touch${IFS}ran`"),
        ("user@a b", "user@a must log in as root"),
        ("a bare", "bare lacks iperf3"),
        ("a b", "both names lead to 192.0.2.1"),
    ],
)
def test_an_unfit_host_is_named(checkout, tmp_path, between, message):
    for name in ("tools/bench", "tools/tests/vm/harness"):
        shutil.copytree(CHECKOUT / name, checkout.path / name)
    (tmp_path / "ssh").write_text(SSH)
    (tmp_path / "ssh").chmod(0o755)
    path = f"PATH={tmp_path}:{os.environ['PATH']}"
    result = checkout.run("env", path, "make", "bench", f"BETWEEN={between}")
    assert result.returncode != 0 and message in result.stderr, result.stderr
    assert "Traceback" not in result.stderr
    assert not list(checkout.path.rglob("ran"))
