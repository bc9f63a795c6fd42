"""Multimodal clinical prediction models, from raw files to scores."""

from importlib import import_module
from typing import TYPE_CHECKING

from chartfuse.data.errors import InputError, StoppedError

if TYPE_CHECKING:
    from chartfuse.data.prepare import draft, prepare, synth
    from chartfuse.launch.adapt import adapt
    from chartfuse.launch.adapter_files import merge
    from chartfuse.launch.check import check
    from chartfuse.launch.cluster.submit import submit
    from chartfuse.launch.sweeps.sweep import submit_sweep, sweep
    from chartfuse.launch.terms import glossary
    from chartfuse.launch.demo import demo
    from chartfuse.launch.inputs import featurize
    from chartfuse.launch.inspection import inspect
    from chartfuse.launch.predictor import evaluate, explain, load, predict
    from chartfuse.launch.recipe import recipes
    from chartfuse.launch.train import train

__all__ = [
    "InputError",
    "StoppedError",
    "adapt",
    "check",
    "glossary",
    "merge",
    "submit",
    "submit_sweep",
    "sweep",
    "demo",
    "draft",
    "evaluate",
    "explain",
    "featurize",
    "inspect",
    "load",
    "predict",
    "prepare",
    "recipes",
    "synth",
    "train",
]

# Each function is imported on first use, so that `chartfuse --help` does not wait for torch.
_HOMES = {
    "data.prepare": ("draft", "prepare", "synth"),
    "launch.adapt": ("adapt",),
    "launch.adapter_files": ("merge",),
    "launch.check": ("check",),
    "launch.cluster.submit": ("submit",),
    "launch.sweeps.sweep": ("submit_sweep", "sweep"),
    "launch.terms": ("glossary",),
    "launch.demo": ("demo",),
    "launch.inputs": ("featurize",),
    "launch.inspection": ("inspect",),
    "launch.predictor": ("evaluate", "explain", "load", "predict"),
    "launch.recipe": ("recipes",),
    "launch.train": ("train",),
}


def __getattr__(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"chartfuse.{home}"), name)
    raise AttributeError(f"module 'chartfuse' has no attribute {name!r}")
