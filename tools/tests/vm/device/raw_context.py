# SPDX-License-Identifier: GPL-2.0
"""A context that is opened without the library, and so with any request for features."""

import ctypes
import fcntl
import mmap
import os
import struct
from pathlib import Path

REREGISTRATION, DMA_BUF, DEVICE_MEMORY = 1 << 0, 1 << 3, 1 << 4
REPLY, MEMORY = 0x1002, 0x1003

_GET_CONTEXT, _ALLOC_PD, _REG_MR, _REREG_MR, _EX_QUERY_DEVICE = 0, 3, 9, 11, 0x80000001
_IOCTL, _DRIVER_ID, _MANDATORY = 0xC0181B01, 14, 1
_QUERY_CONTEXT, _ALLOC_DM, _FREE_DM = (0, 4), (14, 0), (14, 1)
_REG_DM_MR, _DEREG_MR, _QUERY_MR, _REG_DMABUF_MR = (7, 0), (7, 1), (7, 3), (7, 4)


def word(value):
    return struct.pack("Q", value)


def room(size):
    return ctypes.create_string_buffer(b"\xff" * size, size)


class RawContext:
    def __init__(self, host):
        files = Path("/sys/class/infiniband_verbs").glob("*/ibdev")
        (name,) = (path.parent.name for path in files if path.read_text() == f"{host.device}\n")
        self.descriptor = os.open(f"/dev/infiniband/{name}", os.O_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        os.close(self.descriptor)

    def _command(self, number, body, response_size):
        response = room(response_size)
        header = struct.pack("IHH", number, 4 + len(body) // 4, response_size // 4)
        os.write(self.descriptor, header + word(ctypes.addressof(response)) + body)
        return response.raw

    def _method(self, method, attributes):
        """An attribute is a handle, bytes or room. Returns the data of the first, a new handle."""
        command = bytearray(
            struct.pack(
                "4HQII", 24 + 16 * len(attributes), *method, len(attributes), 0, _DRIVER_ID, 0
            )
        )
        for number, value in attributes.items():
            if isinstance(value, int):
                size, data = 0, word(value)
            elif isinstance(value, bytes):
                size, data = len(value), value
            else:
                size, data = len(value), word(ctypes.addressof(value))
            command += struct.pack("4H8s", number, size, _MANDATORY, 0, data)
        fcntl.ioctl(self.descriptor, _IOCTL, command)
        return struct.unpack_from("Q", command, 32)[0]

    def open(self, request=b"", response_size=8):
        """Returns the driver's response."""
        response = self._command(_GET_CONTEXT, request, 8 + response_size)
        os.close(struct.unpack_from("I", response)[0])
        return response[8:]

    def query(self, reply_size=8):
        self._method(_QUERY_CONTEXT, {REPLY: (reply := room(reply_size))})
        return reply.raw

    def attributes(self):
        """A `struct ib_uverbs_ex_query_device_resp`."""
        response = room(304)
        header = struct.pack("IHHQ8x8x", _EX_QUERY_DEVICE, 1, 38, ctypes.addressof(response))
        os.write(self.descriptor, header)
        return response.raw

    def max_dm_size(self):
        return struct.unpack_from("Q", self.attributes(), 288)[0]

    def alloc_pd(self):
        return struct.unpack("I", self._command(_ALLOC_PD, b"", 4))[0]

    def reg_mr(self, pd, address, length, access):
        body = struct.pack("3Q2I", address, length, address, pd, access)
        return struct.unpack_from("I", self._command(_REG_MR, body, 12))[0]

    def rereg_mr(self, mr, flags, address=0, length=0, pd=0, access=0, driver_input=b""):
        body = struct.pack("2I3Q2I", mr, flags, address, length, address, pd, access)
        self._command(_REREG_MR, body + driver_input, 8)

    def reg_dmabuf_mr(self, pd, descriptor, offset, length, access):
        numbers = {2: word(offset), 3: word(length), 4: word(offset)}
        numbers |= {5: struct.pack("i", descriptor), 6: struct.pack("I", access)}
        return self._method(_REG_DMABUF_MR, {0: 0, 1: pd, **numbers, 7: room(4), 8: room(4)})

    def reg_dm_mr(self, pd, dm, offset, length, access):
        numbers = {1: word(offset), 2: word(length), 4: struct.pack("I", access)}
        return self._method(_REG_DM_MR, {0: 0, 3: pd, 5: dm, **numbers, 6: room(4), 7: room(4)})

    def query_mr(self, mr):
        """Its address and its length."""
        length, address = room(8), room(8)
        self._method(_QUERY_MR, {0: mr, 1: room(4), 2: room(4), 3: length, 4: address})
        return struct.unpack("2Q", address.raw + length.raw)

    def dereg_mr(self, mr):
        self._method(_DEREG_MR, {0: mr})

    def alloc_dm(self, length, log_alignment=0):
        return self._method(_ALLOC_DM, {0: 0, 1: word(length), 2: struct.pack("I", log_alignment)})

    def free_dm(self, dm):
        self._method(_FREE_DM, {0: dm})

    def find_dm(self, dm):
        """Its offset in the file, and its length."""
        self._method(_QUERY_CONTEXT, {MEMORY: dm, REPLY: (reply := room(16))})
        return struct.unpack_from("QI", reply.raw)

    def map(self, offset, length):
        return mmap.mmap(self.descriptor, length, offset=offset, trackfd=False)
