# SPDX-License-Identifier: GPL-2.0
"""The module's parameters and metadata."""

import errno
import re
from pathlib import Path

import pytest
from harness.kernel import RUST, is_loaded
from harness.process import run
from harness.programs import rping
from harness.verbs import Endpoint
from pyverbs import enums as e
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.qp import QP, QPCap, QPInitAttr
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr
from verbs.support import refused

MANUAL = Path(__file__).parents[4] / "Documentation/verbs.md"
SYSFS = Path("/sys/module", RUST, "parameters")

COUNTS = ("max_qp", "max_cq", "max_mr", "max_mw", "max_pd", "max_ah", "max_srq")
SIZES = ("max_qp_wr", "max_srq_wr", "max_cqe", "max_qp_rd_atom", "max_sge", "max_inline_data")
LIMITS = (*COUNTS, *SIZES)
SWITCHES = ("batching", "nic_segmentation", "ecn", "replace_rxe", "shortcut", "strict")
PARAMETERS = {*LIMITS, "max_gid", "max_dm_size", *SWITCHES, "strict_delay_us", "card"}


def in_effect():
    return {path.name: path.read_text().strip() for path in SYSFS.iterdir()}


def documented_cards():
    """The limits of each card in the manual's table."""
    table = MANUAL.read_text().split("| `card` |")[1].split("\n\n")[0]
    head, _, *rows = ([cell.strip(" `") for cell in row.split("|")] for row in table.splitlines())
    return {
        row[1]: {
            name: int(cell.replace(",", ""))
            for name, cell in zip(head[1:-1], row[3:-1], strict=True)
            if cell
        }
        for row in rows
    }


def queue_pair(end, **capacity):
    return QP(end.pd, QPInitAttr(scq=end.cq, rcq=end.cq, cap=QPCap(**capacity)))


def shared_queue(end, **attributes):
    return SRQ(end.pd, SrqInitAttr(SrqAttr(**attributes)))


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
    bad += [("max_qp_wr", 0), ("max_srq_wr", 1 << 21), ("max_cqe", 1 << 22)]
    bad += [("max_dm_size", (1 << 30) + 1)]
    for name, value in [*bad, ("max_gid", 1), ("max_inline_data", 513), ("batching", "maybe")]:
        result = run("insmod", lab.module.path, f"{name}={value}", check=False)
        assert "Invalid parameters" in result.output and not is_loaded(RUST)
        assert kernel_log.lines(name)


@pytest.mark.short
def test_sysfs_shows_the_values_in_effect(lab):
    lab.reload(card="e810", max_sge=5, max_qp_wr=5000, strict=1)
    shown = in_effect()
    assert set(shown) == PARAMETERS
    assert {path.stat().st_mode & 0o777 for path in SYSFS.iterdir()} == {0o444}
    # The lower of the card's limit and the one that was given.
    assert (shown["card"], shown["max_sge"], shown["max_qp_wr"]) == ("e810", "5", "4063")
    assert (shown["strict"], shown["shortcut"], shown["ecn"]) == ("Y", "Y", "N")


def test_the_cards_are_those_that_modinfo_the_log_and_the_manual_name(lab, kernel_log):
    described = run("modinfo", "-F", "parm", lab.module.path).output
    names = re.search(r"^card:.*: (\S+) \(string\)$", described, re.MULTILINE)[1]
    cards = documented_cards()
    assert names.split(",") == list(cards)

    lab.reload()
    usual = in_effect()
    assert (usual["card"], usual["strict"]) == ("", "N")
    for card, limits in cards.items():
        lab.reload(card=card)
        lowered = {name: str(min(value, int(usual[name]))) for name, value in limits.items()}
        assert in_effect() == usual | lowered | {"card": card}

    lab.unload()
    for wrong in ("connectx", "e810" * 20):
        result = run("insmod", lab.module.path, f"card={wrong}", check=False)
        assert "Invalid parameters" in result.output and not is_loaded(RUST)
        (line,) = kernel_log.lines(f"card={wrong[:31]} ")
        assert line.endswith(f"one of {names}")


def test_lowered_sizes_are_enforced(lab, network, kernel_log):
    lab.reload(max_qp_wr=70, max_srq_wr=80, max_cqe=200, max_sge=4)
    pair = network.pair(RUST, RUST)
    end = Endpoint(pair.a)
    cq, srq = CQ(end.context, 1), shared_queue(end, max_wr=1)
    for limit, verb in [
        (70, lambda size: queue_pair(end, max_send_wr=size)),
        (70, lambda size: queue_pair(end, max_recv_wr=size)),
        (80, lambda size: shared_queue(end, max_wr=size)),
        (80, lambda size: srq.modify(SrqAttr(size), e.IBV_SRQ_MAX_WR)),
        (4, lambda size: shared_queue(end, max_wr=1, max_sge=size)),
        (200, lambda size: CQ(end.context, size)),
        (200, cq.resize),
    ]:
        kernel_log.clear()
        with refused(errno.EINVAL):
            verb(limit + 1)
        assert kernel_log.lines(f"is {limit + 1}, and the limit is {limit}")
        verb(limit)

    # A ring's size is rounded up, but no queue claims more than the limit.
    capacity = end.qp.query(e.IBV_QP_CAP)[1].cap
    assert (capacity.max_send_wr, capacity.max_recv_wr) == (70, 70)
    assert (srq.query().max_wr, cq.cqe, end.cq.cqe) == (80, 200, 200)
    # The core's QP 1 and its CQ are larger than that.
    rping(pair.a, pair.b)
