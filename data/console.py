"""Messages and progress bars. They go to standard error, from the first rank only."""

import os
import sys
from typing import Any

from tqdm import tqdm


def is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(message: str) -> None:
    if is_first_rank():
        tqdm.write(message, file=sys.stderr)


def progress(title: str, total: int | None, unit: str, **options: Any) -> Any:
    """A bar that stays out of the way: quick work shows none, and a job's log gets a line every half minute."""
    pause = 0.5 if sys.stderr.isatty() else 30
    options = {"delay": 2, "leave": False, "mininterval": pause, "maxinterval": 2 * pause, **options}
    return tqdm(desc=title, total=total, unit=unit, dynamic_ncols=True, disable=not is_first_rank(), **options)
