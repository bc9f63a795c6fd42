"""The manual's examples, so that tests run what users read."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def code_block(page, holding):
    blocks = re.findall(r"^```\w+\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)
    return next(block for block in blocks if holding in block)
