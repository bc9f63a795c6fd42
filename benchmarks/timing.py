"""Clocks, and commands measured from outside."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, TimeoutExpired

import psutil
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
    """A command's seconds, and its peak memory in GB. That of its processes together is sampled ten times a second."""
    # A process inherits its parent's peak, so a small one stands between.
    between = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=sys.stderr); "
    between += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    command, started = [sys.executable, "-c", between, BIN / str(words[0]), *map(str, words[1:])], time.perf_counter()
    process = psutil.Popen(command, env=os.environ | environment, stdout=PIPE, stderr=PIPE, text=True)
    together = 0
    while True:
        try:
            largest, errors = process.communicate(timeout=0.1)
            break
        except TimeoutExpired:
            with suppress(psutil.NoSuchProcess):
                together = max(together, sum(child.memory_info().rss for child in process.children(recursive=True)))
    if process.returncode:
        sys.exit(errors)
    return time.perf_counter() - started, max(int(largest) * 1024, together) / 1e9
