# SPDX-License-Identifier: GPL-2.0
"""The races of teardown, with every kind of object that needs our provider."""

import pytest
from device.raw_commands import moderate_cq
from device.test_teardown import RACES, Race
from harness.verbs import connect, start_transfer
from pyverbs import enums as e
from verbs.backings import BACKINGS
from verbs.dma_buf import exporting

from xrc.support import Initiator, Target, open_domain

pytestmark = [pytest.mark.provider, pytest.mark.debug]

SIZE = 1 << 16


class ProviderRace(Race):
    def __init__(self, lab, network, file):
        super().__init__(lab, network)
        self._file = file

    def start_traffic(self):
        a, b = Initiator(self.pair.a, wait_for_gid=0), Target(self.pair.b, wait_for_gid=0)
        connect(a.to(b), b, timeout=10)
        start_transfer(a, b, "send", SIZE // 4, 4)
        b.mr.rereg(e.IBV_REREG_MR_CHANGE_TRANSLATION, b.pd, b.address, SIZE, 0)
        b.shared = open_domain(b.context, self._file.fileno())
        BACKINGS["dma-buf"](a, SIZE)
        BACKINGS["device memory"](b, SIZE)
        moderate_cq(a, 100, 50000)
        a.cq.req_notify()
        start_transfer(a, b, "read", SIZE // 4, 4)


@RACES
@pytest.mark.timeout(10800)
def test_teardown_races_with_the_providers_objects(lab, network, tmp_path, rounds):
    lab.clear()
    with exporting(), (tmp_path / "domain").open("w") as file:
        ProviderRace(lab, network, file).run(rounds)
