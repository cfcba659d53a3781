# SPDX-License-Identifier: GPL-2.0
"""The module's parameters and metadata."""

import pytest
from harness.kernel import RUST, is_loaded
from harness.process import run
from pyverbs.device import Context

COUNTS = ("max_qp", "max_cq", "max_mr", "max_mw", "max_pd", "max_ah", "max_srq")
SIZES = ("max_qp_wr", "max_srq_wr", "max_cqe", "max_qp_rd_atom", "max_sge", "max_inline_data")
LIMITS = (*COUNTS, *SIZES)
SWITCHES = ("batching", "nic_segmentation", "ecn", "replace_rxe", "shortcut", "strict")
PARAMETERS = {*LIMITS, "max_gid", *SWITCHES, "card"}


@pytest.mark.short
def test_modinfo(lab):
    def field(name):
        return run("modinfo", "-F", name, lab.module.path).output.splitlines()

    assert field("license")[0].startswith("GPL") and field("version")
    assert "rdma-link-rust_rxe" in field("alias")
    assert {line.split(":")[0] for line in field("parm")} == PARAMETERS


@pytest.mark.short
def test_lowered_limits_are_advertised(lab, network):
    lowered = {name: 10 + index for index, name in enumerate(LIMITS) if name != "max_inline_data"}
    lab.reload(**lowered, max_gid=9)
    host, _ = network.pair(RUST, None)
    with Context(name=host.device.name) as context:
        advertised = context.query_device()
        assert {name: getattr(advertised, name) for name in lowered} == lowered
        assert context.query_port(1).gid_tbl_len == 9


@pytest.mark.short
def test_a_limit_in_any_base(lab, network):
    lab.reload(max_qp="0x20", max_cq="040", max_mr="0o40", max_pd="0b100000", max_ah="+32")
    host, _ = network.pair(RUST, None)
    with Context(name=host.device.name) as context:
        limits = context.query_device()
        assert {limits.max_qp, limits.max_cq, limits.max_mr, limits.max_pd, limits.max_ah} == {32}


@pytest.mark.short
def test_a_bad_value_fails_the_load_and_is_named(lab, kernel_log):
    lab.reload()
    lab.unload()
    bad = [("max_qp", 0), ("max_mr", 1 << 31), ("max_qp_rd_atom", 129), ("max_sge", 33)]
    for name, value in [*bad, ("max_gid", 1), ("max_inline_data", 513), ("batching", "maybe")]:
        result = run("insmod", lab.module.path, f"{name}={value}", check=False)
        assert "Invalid parameters" in result.output and not is_loaded(RUST)
        assert kernel_log.lines(name)
