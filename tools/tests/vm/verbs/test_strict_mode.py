# SPDX-License-Identifier: GPL-2.0
"""The strict mode: the programs `mistake_*` pass on the C driver, and are caught here."""

import errno

import pytest
from harness.features import need_c_driver_in_a_namespace
from harness.process import run, wait_until
from harness.verbs import transfer
from pyverbs import enums as e
from pyverbs.qp import QPCap

from verbs.kernel_modules import scenario
from verbs.support import (
    FLUSHED,
    each_type,
    ends,
    exchange,
    join,
    joined,
    program_words,
    refused,
    run_program,
)

pytestmark = pytest.mark.debug
MISTAKES = ["unsignalled", "reuse", "fence", "path_mtu", "read_depth", "queue_size"]
# What `mistake_reuse` waits, in microseconds: a busy machine has sent its write by then.
PAUSE = 300000


@pytest.mark.parametrize("name", MISTAKES)
def test_the_c_driver_lets_each_mistake_pass(lab, name):
    need_c_driver_in_a_namespace()
    run_program(f"mistake_{name}", lab.pair("c-c"), *[PAUSE][name != "reuse" :])


def caught(name, pair, *arguments):
    """What the program says as it fails."""
    process = run(*program_words(f"mistake_{name}", pair, *arguments), check=False)
    assert process.status == 1, process
    return process.output


def test_a_longer_delay_and_a_card_catch_more(lab, kernel_log):
    lab.reload(strict=1, strict_delay_us=1000000, card="connectx-6")
    assert "memchr" in caught("reuse", lab.pair(), PAUSE)
    assert kernel_log.lines("was changed before its completion")
    assert "errno 22" in caught("queue_size", lab.pair())
    assert kernel_log.lines("max_send_sge is 32")

    a, _ = joined(lab.pair())
    a.send(8)
    a.move_to(e.IBV_QPS_ERR)
    assert a.statuses() == [FLUSHED]


class TestStrict:
    @pytest.fixture(scope="class", autouse=True)
    def _strict(self, lab):
        lab.reload(strict=1)
        yield
        lab.unload()

    @pytest.mark.parametrize(
        ("name", "arguments", "symptom", "explanation"),
        [
            ("unsignalled", [], "memory after 8 requests, with a max_send_wr of 8", "unsignalled"),
            ("fence", [], "local[0] is", "an earlier READ has yet to read"),
            ("path_mtu", [], "is 22, not 0", "the path MTU is 4096"),
            ("read_depth", [], "wc.status is 9,", "beyond the max_dest_rd_atomic of 3"),
        ],
        ids=["unsignalled", "fence", "path_mtu", "read_depth"],
    )
    def test_a_mistake_is_caught(self, pair, kernel_log, name, arguments, symptom, explanation):
        assert symptom in caught(name, pair, *arguments)
        (line,) = kernel_log.lines("strict: ")
        assert explanation in line

    def test_a_buffer_is_read_late(self, pair):
        assert "memchr" in caught("reuse", pair, 0)

    def test_the_mended_programs_pass(self, pair, kernel_log):
        run_program("mistake_fence", pair, "fenced")
        run_program("mistake_read_depth", pair, 8)
        assert not kernel_log.lines("strict: ")

    @pytest.mark.parametrize("flags", [0, e.IBV_SEND_FENCE], ids=["unfenced", "fenced"])
    def test_sending_what_a_read_brings(self, pair, kernel_log, flags):
        a, b = joined(pair)
        for word in range(1, 4):
            b.set_word(word)
            b.post_recv(8, 8)
            a.post_together(
                a.rdma_request(e.IBV_WR_RDMA_READ, b, 8),
                a.request(e.IBV_WR_SEND, 8, flags=e.IBV_SEND_SIGNALED | flags),
            )
            a.complete(2)
            b.complete()
            assert b.word(8) == (word if flags else word - 1)
        assert len(kernel_log.lines("strict: ")) == (0 if flags else 1)

    def test_a_qp_that_goes_still_answers(self, pair):
        run_program("strict_farewell", pair)

    @each_type()
    def test_a_cqe_or_a_reset_frees_the_places(self, pair, qp_type):
        a, b = ends(pair, qp_type)
        join(a.replace_qp(signal_all=False, capacity=QPCap(5, 5, 1, 1, 0)), b)

        def fill(last_flags):
            for flags in (0, 0, 0, 0, last_flags):
                b.post_recv(48)
                a.send(8, flags=flags)
            b.complete(5)

        for _ in range(3):
            fill(e.IBV_SEND_SIGNALED)
            a.complete()
        for _ in range(2):
            fill(0)
            assert a.stays_idle()
            with refused(errno.ENOMEM):
                a.send(8)
            listed = pair.a.run("rdma", "-dd", "resource", "show", "qp", "lqpn", a.qpn).output
            assert "drv_sq_used 5 drv_sq_size 5" in listed
            assert "drv_waits_for signalled_request" in listed
            for end in (a, b):
                end.reset()
            join(a, b)
        exchange(a, b)

    @pytest.mark.parametrize("operation", ["write", "read", "send"])
    def test_a_right_program_draws_no_complaint(self, pair, kernel_log, operation):
        a, b = joined(pair, size=4 << 20)
        for seed in range(2):
            transfer(a, b, operation, 65000, count=64, seed=seed)
        assert not kernel_log.lines("strict: ")

    @pytest.mark.usefixtures("consumer_module")
    def test_a_kernel_consumers_requests_keep_their_places(self, pair, kernel_log):
        figures = scenario(pair, "unsignalled")
        assert (figures["posted"], figures["error"]) == (figures["max_send_wr"], errno.ENOMEM)
        wait_until(lambda: kernel_log.lines("are unsignalled"), "the explanation")
