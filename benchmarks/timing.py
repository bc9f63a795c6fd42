"""Clocks, and commands measured from outside."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

BIN = Path(sys.executable).parent


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def in_turns(loops: dict[str, Callable[[int], object]], steps: range) -> dict[str, float]:
    """Each loop's seconds over the same steps, taken in turns so that a busy moment hits all alike."""
    spent = dict.fromkeys(loops, 0.0)
    for step in steps:
        for name, loop in loops.items():
            spent[name] += seconds(lambda loop=loop, step=step: loop(step))
    return spent


def measured(*words: object, **environment: str) -> tuple[float, float]:
    """A command's seconds, and its peak memory in GB."""
    # A process inherits its parent's peak, so a small one stands between.
    between = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=sys.stderr); "
    between += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    command, started = [sys.executable, "-c", between, BIN / str(words[0]), *map(str, words[1:])], time.perf_counter()
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started, int(done.stdout) * 1024 / 1e9
