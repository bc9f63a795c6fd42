"""Spreads work over this machine's cores. Few imports come before a worker has limited its threads."""

import os
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import psutil

WORKER_BYTES = 1 << 30
TASKS_PER_WORKER = 4
"""A worker takes seconds to start, which fewer tasks would not win back."""


def in_workers[Task, Result](work: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
    """The results in the tasks' order. Both, and `work`, are pickled if there are enough tasks to share."""
    room = psutil.virtual_memory().available // WORKER_BYTES
    workers = min(os.process_cpu_count() or 1, len(tasks) // TASKS_PER_WORKER, room)
    if workers < 2:
        return map(work, tasks)

    import joblib  # unlike multiprocessing, it does not run the user's script again in each worker

    with joblib.parallel_config("loky", inner_max_num_threads=1, idle_worker_timeout=10):
        pool = joblib.Parallel(workers, return_as="generator", batch_size=1, max_nbytes=None, initializer=_start_worker)
    pickled = pickle.dumps(work)
    results: Iterator[Result] = pool(joblib.delayed(_run)(pickled, task) for task in tasks)
    return results


def _run(pickled_work: bytes, task: object) -> Any:
    return _unpickled(pickled_work)(task)


_unpickled = lru_cache(maxsize=1)(pickle.loads)
"""A worker loads a tokenizer or maps a store once, for all of its tasks."""


def _start_worker() -> None:
    os.environ |= {"POLARS_MAX_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    threading.Thread(target=_end_with, args=[psutil.Process().parent()], daemon=True).start()


def _end_with(parent: psutil.Process) -> None:
    """The workers of a process that was killed would otherwise wait for ever."""
    parent.wait()
    os._exit(1)
