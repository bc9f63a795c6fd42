"""The manual's examples, so that tests run what users read."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def code_blocks(page, language=r"\w+"):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)


def code_block(page, holding):
    return next(block for block in code_blocks(page) if holding in block)


def commands(page):
    """The words after `chartfuse` in each of a page's shell commands."""
    lines = "".join(code_blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [words[1:] for line in lines if (words := shlex.split(line, comments=True))[:1] == ["chartfuse"]]
