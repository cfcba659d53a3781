# SPDX-License-Identifier: GPL-2.0
"""The commands in the documentation, so that the tests run what a page says."""

import re
from pathlib import Path

from harness.process import Process, run

PAGES = Path(__file__).parents[4] / "Documentation"


def command(heading: str, page: str = "recipes") -> list[str]:
    """The words that run the block under a heading. Its variables come from the environment."""
    section = (PAGES / f"{page}.md").read_text().split(f"# {heading}\n")[1].split("\n##")[0]
    (block,) = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    return ["sh", "-euc", block]


def follow(heading: str, **variables: object) -> Process:
    return run(*command(heading), env={name: str(value) for name, value in variables.items()})
