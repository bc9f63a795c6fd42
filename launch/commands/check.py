from collections import Counter
from typing import TYPE_CHECKING

import chartfuse
from chartfuse.launch.commands.display import show
from chartfuse.launch.commands.options import Overrides, RecipeName
from chartfuse.launch.recipe import load_recipe

if TYPE_CHECKING:
    from chartfuse.launch.training.check import Rehearsal

EXAMPLE = "chartfuse check mimic3-mortality store=stores/mimic3"


def command(recipe: RecipeName, overrides: Overrides = None) -> None:
    """Rehearse `train` or `adapt` on this machine's devices, in a minute or two. It writes no run."""
    _show(chartfuse.check(load_recipe(recipe, overrides or [])))


def _show(found: Rehearsal) -> None:
    lines = {
        "Engine": found.engine,
        "Devices": ", ".join(f"{count} x {name}" for name, count in Counter(found.devices).items()),
    }
    speed = f"{found.samples_per_second:,.1f} samples a second"
    if found.notes_path:
        lines["Attention"] = found.notes_path
        lines["Against stock"] = f"the loss differs by {found.loss_error:.1e}, gradients by {found.gradient_error:.1e}"
    if found.longest_sample:
        lines["Longest sample"] = f"{found.longest_sample:,} tokens, which fit"
        speed = f"{found.tokens_per_second:,.0f} tokens and {speed}"
    lines["Checkpoint"] = "saved, and read back unchanged"
    lines["Peak memory"] = f"{found.peak_memory_gb:.2f} GB on the fullest rank"
    lines["Speed"] = speed
    lines["Projected"] = f"{found.hours:,.2f} hours for {found.steps:,} steps, with validation and scoring"
    for name, value in lines.items():
        show(f"{name + ':':16}{value}")
    for advice in found.advice:
        show(f"Wasteful:       {advice}")
    show("The check passed.")
