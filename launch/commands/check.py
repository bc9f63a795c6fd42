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
    resolved = load_recipe(recipe, overrides or [])
    _show(chartfuse.check(resolved), len(resolved.split.fold_numbers))


def _show(rehearsal: Rehearsal, folds: int) -> None:
    lines = {
        "Engine": rehearsal.engine,
        "Devices": ", ".join(f"{count} x {name}" for name, count in Counter(rehearsal.devices).items()),
    }
    speed = f"{rehearsal.samples_per_second:,.1f} samples a second"
    if rehearsal.notes_path:
        lines["Attention"] = rehearsal.notes_path
        lines["Against stock"] = (
            f"the loss differs by {rehearsal.loss_error:.1e}, gradients by {rehearsal.gradient_error:.1e}"
        )
    if rehearsal.longest_sample:
        lines["Longest sample"] = f"{rehearsal.longest_sample:,} tokens, which fit"
        speed = f"{rehearsal.tokens_per_second:,.0f} tokens and {speed}"
    lines["Checkpoint"] = "saved, and read back unchanged"
    lines["Peak memory"] = f"{rehearsal.peak_memory_gb:.2f} GB on the fullest rank"
    lines["Speed"] = speed
    lines["Projected"] = f"{rehearsal.hours:,.2f} hours for {rehearsal.steps:,} steps, with validation and scoring"
    if folds:
        lines["Projected"] += f", for each of the {folds} folds and then for the fit on everyone"
    for name, value in lines.items():
        show(f"{name + ':':16}{value}")
    for advice in rehearsal.advice:
        show(f"Wasteful:       {advice}")
    show("The check passed.")
