"""The main job from end to end, on generated stays and small enough for a laptop."""

from pathlib import Path
from typing import Any

from chartfuse.data.base.console import say
from chartfuse.data.prepare import Location, prepare, synth
from chartfuse.launch.training.train import train

STAYS = 1000
NOTE_WORDS = 10
SETTINGS = {
    "split": {"validation": 0.15, "test": 0.15},
    "text": {"model": "distilbert/distilgpt2", "layers": 2},
    "model": {"members": 1, "dropout": 0.1},
    "train": {"epochs": 4, "validate_epochs": 1, "batch_size": 16, "adapter_lr": 1e-3},
}


def demo(out: Location = "runs/demo") -> dict[str, Any]:
    """Generate stays in MIMIC-III's layout, prepare them and train a small model on them. Call it again to resume.

    Args:
        out: The folder for the raw files, the store and the run.

    Returns:
        The contents of the run's `metrics.json`, as for `train`.
    """
    raw = Path(out) / "raw"
    store = Path(out) / "store"
    say("The demo's stays are generated: its scores show that training works, and nothing about real patients.")
    if not raw.exists():
        synth("mimic3", STAYS, raw, note_words=NOTE_WORDS)
    if not store.exists():
        prepare("mimic3", raw, store)
    return train("mimic3-mortality", SETTINGS, store=store, out=Path(out) / "run")
