"""Messages and progress bars. They go to standard error, from the first rank only."""

import os
import sys
from typing import Any

from tqdm import tqdm


class _Lines:
    """Turns a bar's redraws into whole lines, for a job's log."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)


def is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(message: str) -> None:
    if is_first_rank():
        tqdm.write(message, file=sys.stderr)


def progress(title: str, total: int | None, unit: str, **options: Any) -> Any:
    """A bar that stays out of the way: quick work shows none, and a log gets a line every half minute."""
    if sys.stderr.isatty():
        options |= {"delay": 1, "dynamic_ncols": True}
    else:
        options |= {"delay": 30, "mininterval": 30, "maxinterval": 60, "file": _Lines(), "ascii": True}
        options["position"] = 0  # a bar within another would write codes that move the cursor
    return tqdm(desc=title, total=total, unit=unit, leave=False, disable=not is_first_rank(), **options)
