# SPDX-License-Identifier: GPL-2.0
"""uverbs commands on an endpoint's QP, without the library."""

import contextlib
import ctypes
import ipaddress
import os
import struct

_ALLOC_PD, _POST_SEND, _ATTACH_MCAST, _DETACH_MCAST, _MODIFY_SRQ = 3, 28, 30, 31, 33
_SRQ_LIMIT = 2
_MODIFY_CQ, _MODERATE = 0x80000039, 1


class RawQp:
    def __init__(self, end):
        self._descriptor = end.context.cmd_fd
        self._response = ctypes.c_uint32()
        # pyverbs hides the handle. It is among the context's first, and the only one with a bell.
        for handle in range(8):
            self._handle = handle
            with contextlib.suppress(OSError):
                self.ring_doorbell()
                return
        raise AssertionError("the QP has no handle")

    def _command(self, number, body, response_words=0):
        header = struct.pack("IHH", number, 2 + len(body) // 4, response_words)
        os.write(self._descriptor, header + body)

    def ring_doorbell(self):
        body = struct.pack("Q4I", ctypes.addressof(self._response), self._handle, 0, 0, 56)
        self._command(_POST_SEND, body, response_words=1)

    def set_membership(self, group, joined):
        body = ipaddress.IPv6Address(group).packed + struct.pack("II", self._handle, 0)
        self._command(_ATTACH_MCAST if joined else _DETACH_MCAST, body)

    def allocate_pd(self, driver_input):
        """Returns the eight bytes of room, first ones, that it gives the driver for a response."""
        response = ctypes.create_string_buffer(b"\xff" * 12, 12)
        body = struct.pack("Q", ctypes.addressof(response)) + driver_input
        self._command(_ALLOC_PD, body, response_words=3)
        return response.raw[4:]

    def set_srq_limit(self, driver_input):
        """On the SRQ that was created right after the QP."""
        body = struct.pack("4I", self._handle + 1, _SRQ_LIMIT, 0, 1) + driver_input
        self._command(_MODIFY_SRQ, body)


def moderate_cq(end, count, period_us):
    """pyverbs hides the handle of an endpoint's CQ. It follows that of the PD."""
    body = struct.pack("IIHHI", 1, _MODERATE, count, period_us, 0)
    os.write(end.context.cmd_fd, struct.pack("IHH16x", _MODIFY_CQ, len(body) // 8, 0) + body)
