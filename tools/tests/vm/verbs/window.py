# SPDX-License-Identifier: GPL-2.0
"""A memory window, and how to bind one of either type."""

from harness.verbs import ALL_ACCESS, REMOTE_ACCESS
from pyverbs import enums as e
from pyverbs.mr import MR, MW, MWBind, MWBindInfo
from pyverbs.wr import SendWR

from verbs.support import OK, Remote

START, LENGTH = 5000, 4000


class Window:
    """A window over a region that covers all of an end's memory."""

    def __init__(self, end, kind, region_access=ALL_ACCESS | e.IBV_ACCESS_MW_BIND, pd=None):
        self.end = end
        self.region = MR(end.pd, len(end.memory), region_access, address=end.address)
        self.window = MW(pd or end.pd, kind)
        # Otherwise Python may free the region first, and pyverbs crashes when that is refused.
        end.kept = [*end.kept, self.window, self.region]

    def try_to_bind(self, access=REMOTE_ACCESS, start=START, length=LENGTH):
        self.address = self.end.address + start
        info = MWBindInfo(self.region, self.address, length, access)
        if self.window.type == e.IBV_MW_TYPE_1:
            self.end.qp.bind_mw(self.window, MWBind(info, e.IBV_SEND_SIGNALED))
            self.rkey = self.window.rkey
        else:
            request = SendWR(opcode=e.IBV_WR_BIND_MW)
            request.set_bind_wr(self.window, info)
            self.end.qp.post_send(request)
            self.rkey = request.rkey
        return self.end.poll()[0]

    def bind(self, *arguments, **options):
        done = self.try_to_bind(*arguments, **options)
        assert (done.status, done.opcode) == (OK, e.IBV_WC_BIND_MW)
        return self

    def at(self, offset):
        return Remote(self.address + offset, self.rkey)
