# SPDX-License-Identifier: GPL-2.0
"""rsockets, librdmacm's sockets over RDMA. test_examples.py has the plain run of rstream."""

import re
import sysconfig
from pathlib import Path

import pytest
from harness import programs
from harness.verbs import pattern

from middleware.traffic import over_rdma

pytestmark = pytest.mark.slow

PRELOAD = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"), "rsocket/librspreload.so")


@pytest.mark.parametrize(
    ("command", "environment"),
    [
        pytest.param("rstream -T socket", {"LD_PRELOAD": str(PRELOAD)}, id="preloaded"),
        pytest.param("rstream -T blocking", {}, id="blocking"),
        pytest.param("riostream", {}, id="zero_copy"),
    ],
)
def test_rsockets_stream(pair, command, environment):
    port = programs.new_port()
    common = [*command.split(), "-p", port, "-S", 102400, "-C", 1, "-I", 10, "-T", "verify"]
    client, server = [*common, "-s", pair.b.ipv4], [*common, "-b", pair.b.ipv4]
    with over_rdma(pair, 2 * 10 * 100):
        outputs = programs.finish_both(
            programs.start_both(
                pair.a, client, pair.b, server, port, programs.listens_on_cm, environment
            )
        )
    for output in outputs:
        assert re.search(r"^custom +100k +1 +10 ", output, re.MULTILINE), output
        assert "failed" not in output


def test_rsockets_file_copy(pair, tmp_path):
    data, original, copy = pattern(4_000_003), tmp_path / "original", tmp_path / "copy"
    original.write_bytes(data)
    port = programs.new_port()
    server = ["rcopy", "-p", port]
    client = ["rcopy", original, f"{pair.b.ipv4}:{copy}", "-p", port]
    with over_rdma(pair, len(data) // 1024):
        sender, _ = programs.start_both(
            pair.a, client, pair.b, server, port, programs.listens_on_cm
        )
        sender.wait()
    intact = copy.read_bytes() == data
    assert intact
