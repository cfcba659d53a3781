# SPDX-License-Identifier: GPL-2.0
"""A device's file of fault rules."""

import re
from pathlib import Path

FOLDER = Path("/sys/kernel/debug/rust_rxe")


class Rules:
    """As a context manager, it removes the rules afterwards."""

    def __init__(self, device):
        self.path = FOLDER / str(device) / "faults"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.add("clear")

    def add(self, text):
        with self.path.open("wb", buffering=0) as file:
            file.write(text.encode() if isinstance(text, str) else text)

    def lines(self):
        return self.path.read_text().splitlines()

    def fired(self):
        """How often each rule has fired."""
        return [int(re.search(r"# fired (\d+)", line)[1]) for line in self.lines()]
