# SPDX-License-Identifier: GPL-2.0
"""The commands of Documentation/recipes.md, so that the tests run what the page says."""

import re
from pathlib import Path

from harness.process import run

PAGE = Path(__file__).parents[4] / "Documentation/recipes.md"


def command(heading):
    """The words that run the block under a heading. Its variables come from the environment."""
    section = PAGE.read_text().split(f"\n### {heading}\n")[1].split("\n### ")[0]
    (block,) = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    return ["sh", "-euc", block]


def follow(heading, **variables):
    return run(*command(heading), env={name: str(value) for name, value in variables.items()})
