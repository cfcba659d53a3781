# SPDX-License-Identifier: GPL-2.0
"""In a guest: reads a constant register of an e1000e on one CPU, while another CPU takes the card
below it in and out of the memory map. Prints how often each value was read."""

import collections
import json
import mmap
import os
import random
from pathlib import Path

E1000E, STATUS_REGISTER = "0x10d3\n", 2
PCI_COMMAND, DECODE_MEMORY = 4, 2
REMAPS, LONGEST_PAUSE = 6000, 12000

ids = Path("/sys/bus/pci/devices").glob("*/device")
cards = [path.parent for path in ids if path.read_text() == E1000E]
low, *_, high = sorted(cards, key=lambda card: (card / "resource").read_text())
registers = memoryview(mmap.mmap(os.open(high / "resource0", os.O_RDWR), mmap.PAGESIZE)).cast("I")

remapper = os.fork()
os.sched_setaffinity(0, {0 if remapper else 1})
if not remapper:
    config = os.open(low / "config", os.O_RDWR)
    for remap in range(REMAPS):
        os.pwrite(config, bytes([remap % 2 * DECODE_MEMORY]), PCI_COMMAND)
        sum(range(LONGEST_PAUSE))
    os._exit(0)

values = collections.Counter()
while not (ended := os.waitpid(remapper, os.WNOHANG))[0]:
    values[registers[STATUS_REGISTER]] += 1
    # A read that comes too early waits for the change to end, and misses the race.
    sum(range(random.randrange(LONGEST_PAUSE)))
assert ended[1] == 0, "the card was not remapped"
print(json.dumps(values))
