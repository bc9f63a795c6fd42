"""The main job from end to end, on generated data and small enough for a laptop."""

from pathlib import Path
from typing import Any

from chartfuse.data.console import say
from chartfuse.data.prepare import Location, prepare, synth
from chartfuse.launch.train import train

SETTINGS = ("text.model=distilbert/distilgpt2", "train.epochs=2", "train.adapter_lr=1e-3")


def demo(out: Location = "runs/demo") -> dict[str, Any]:
    """Generate raw files, prepare them and train on them, all under `out`. Run again, it goes on where it was."""
    raw, store = Path(out) / "raw", Path(out) / "store"
    say("The demo's cases are generated: its scores show that training works, and nothing about real patients.")
    if not raw.exists():
        synth("neiss", 3000, raw)
    if not store.exists():
        prepare("neiss", raw, store)
    return train("neiss-hybrid", *SETTINGS, store=store, out=Path(out) / "run")
