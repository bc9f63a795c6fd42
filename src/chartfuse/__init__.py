"""Multimodal clinical prediction models, from raw files to scores."""

from importlib import import_module
from typing import TYPE_CHECKING

from chartfuse.data.base.errors import InputError, StoppedError

if TYPE_CHECKING:
    from chartfuse.data.prepare import draft, prepare, synth
    from chartfuse.launch.training.train import adapt
    from chartfuse.launch.runs.merging import merge
    from chartfuse.launch.training.check import check
    from chartfuse.launch.cluster.submit import submit
    from chartfuse.launch.sweeps.sweep import submit_sweep, sweep
    from chartfuse.launch.preparation.glossary import glossary
    from chartfuse.launch.training.demo import demo
    from chartfuse.launch.preparation.inputs import featurize
    from chartfuse.launch.preparation.inspection import inspect
    from chartfuse.launch.inference.predictor import evaluate, explain, load, predict, recalibrate
    from chartfuse.launch.comparing.compare import compare
    from chartfuse.launch.fitting import fit
    from chartfuse.launch.recipe import recipes
    from chartfuse.launch.training.train import train

__all__ = [
    "InputError",
    "StoppedError",
    "adapt",
    "check",
    "compare",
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
    "fit",
    "inspect",
    "load",
    "predict",
    "prepare",
    "recalibrate",
    "recipes",
    "synth",
    "train",
]

# Each function is imported on first use, so that `chartfuse --help` does not wait for torch.
_HOMES = {
    "data.prepare": ("draft", "prepare", "synth"),
    "launch.runs.merging": ("merge",),
    "launch.training.check": ("check",),
    "launch.cluster.submit": ("submit",),
    "launch.sweeps.sweep": ("submit_sweep", "sweep"),
    "launch.preparation.glossary": ("glossary",),
    "launch.training.demo": ("demo",),
    "launch.preparation.inputs": ("featurize",),
    "launch.preparation.inspection": ("inspect",),
    "launch.inference.predictor": ("evaluate", "explain", "load", "predict", "recalibrate"),
    "launch.comparing.compare": ("compare",),
    "launch.fitting": ("fit",),
    "launch.recipe": ("recipes",),
    "launch.training.train": ("adapt", "train"),
}


def __getattr__(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"chartfuse.{home}"), name)
    raise AttributeError(f"module 'chartfuse' has no attribute {name!r}")


def __dir__() -> list[str]:
    """For completion in a notebook, which would not otherwise find the functions."""
    return sorted({*globals(), *__all__})
