# SPDX-License-Identifier: GPL-2.0
"""Which provider serves our devices. A process chooses once, as it first lists them."""

import os
import platform
from pathlib import Path

STOCK, OURS = "stock", "rust_rxe"
# libibverbs adds the rest of the file's name.
LIBRARY = Path(__file__).parents[4] / "results/provider" / platform.machine() / "librust_rxe"


def choose(provider: str) -> None:
    """For this process, and those that it starts."""
    os.environ.pop("RDMAV_DRIVERS", None)
    if provider == OURS:
        os.environ["RDMAV_DRIVERS"] = str(LIBRARY)


def chosen() -> str:
    return OURS if "RDMAV_DRIVERS" in os.environ else STOCK


def prefix(provider: str) -> list[str]:
    """What goes before a command that is to use `provider`, whichever this process has."""
    return ["env", f"RDMAV_DRIVERS={LIBRARY}" if provider == OURS else "--unset=RDMAV_DRIVERS"]
