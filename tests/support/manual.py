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


def card_prediction(run, **paths):
    """What the call on a run's model card gives, with these paths for its placeholders."""
    call = (run / "model" / "README.md").read_text().split("```python\n")[1].split("```")[0]
    for placeholder, path in (paths | {"THIS_FOLDER": run / "model"}).items():
        call = call.replace(placeholder, str(path))
    exec(call, names := {})
    return names["prediction"]
