"""`fit`: `prepare table`, and then `train table`."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chartfuse.data.base.cautions import told_last
from chartfuse.data.base.console import say
from chartfuse.data.base.errors import InputError
from chartfuse.data.base.outputs import scratch_folder
from chartfuse.data.corpora.table.layout import ColumnOptions, Layout
from chartfuse.data.prepare import Location, Tables, prepare
from chartfuse.data.store import Manifest
from chartfuse.launch.recipe import Override, Recipe, as_settings, load_recipe
from chartfuse.launch.runs.lock import Claim
from chartfuse.launch.runs.run_folder import RunFolder

if TYPE_CHECKING:
    from chartfuse.launch.inference.predictor import Predictor

RECIPE = "table"
CPU_LM = "HuggingFaceTB/SmolLM2-135M"


def fit(table: Tables, *overrides: Override, label: str, out: Location, **keywords: Any) -> Predictor:
    """Train a model to predict the column `label` of a table, and load it. Call it again to resume.

    Args:
        table: One or more files or their folder, a pandas or Polars frame, a `datasets.Dataset` or a list of dicts.
        *overrides: Settings that replace those of the recipe `table`, as for `train`.
        label: The column to predict.
        out: The run's folder.
        **keywords: The column options of the command line: `followed`, `id`, `patient`, `site`, `time`, `text`,
            `amount`, `category`, `ignore`, `kind`, `positive` and `encoding`. One that may be repeated there takes a
            list. Any other keyword is a setting.

    Returns:
        The trained model, as `load` gives it. The scores are in the run's `metrics.json`.
    """
    options = {
        name: value
        for name, value in keywords.items()
        if name in ColumnOptions.model_fields and not isinstance(value, Mapping)  # `text` is a section of settings too
    }
    settings = {name: value for name, value in keywords.items() if name not in options}
    with told_last():
        fit_run(table, [*overrides, settings], out, options | {"label": label})

    from chartfuse.launch.inference.predictor import load

    return load(out)


def fit_run(table: Tables, overrides: list[Override], out: Location, options: dict[str, Any]) -> dict[str, Any]:
    """The scores of `metrics.json`."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ:
        raise InputError("`fit` is one process. For several, run `prepare table`, and launch `train table store=...`.")
    given = as_settings(overrides)
    if stray := next((key for key in ("store", "out") if key in given), None):
        raise InputError(f"`fit` sets {stray} itself: the run, with its store, goes to --out.")
    run = RunFolder(Path(out).expanduser().resolve())
    recipe = load_recipe(RECIPE, [given, {"store": run.store, "out": run.path}]).for_command("train")
    run.check_is_a_run_or_empty()

    options = options | {"kind": options.get("kind") or recipe.task.kind}
    if recipe.train.init:
        options = _as_in_first_run(options, recipe.train.init, run)
    manifest = _prepare(table, run, options)
    layout = Layout.model_validate(manifest.reading)
    if layout.having("text") and "text.model" not in given and not recipe.train.init:
        recipe = _with_lm(recipe, run)

    from chartfuse.launch.training.train import train  # seconds to import, which a mistake above need not wait for

    return train(recipe)


def _as_in_first_run(options: dict[str, Any], init: Path, run: RunFolder) -> dict[str, Any]:
    from chartfuse.launch.preparation.first_run import FirstRun
    from chartfuse.launch.runs.saved_model import check_apart

    first = FirstRun(init)
    check_apart(first.folder, run.path, f"--out {run.path}")
    if not (layout := first.info.layout):
        raise InputError(f"train.init={init} was not trained on a table. Prepare a store, and use `chartfuse train`.")
    label = {"kind": layout.label.kind, "positive": layout.label.positive, "followed": layout.label.followed}
    return options | {name: options.get(name) or value for name, value in label.items()} | {"first": layout}


def _prepare(table: Tables, run: RunFolder, options: dict[str, Any]) -> Manifest:
    """The run's store is replaced only while nothing has been learned from it."""
    with scratch_folder(run.path) as scratch:
        manifest = prepare("table", table, scratch / "store", **options)
        if run.store.exists() and Manifest.load(run.store).fingerprint == manifest.fingerprint:
            return manifest
        if run.has_results:
            raise InputError(
                f"{run.path} holds a run on other rows, or with other column options. Choose another --out."
            )
        claim = Claim(run.path)
        claim.take()  # another `fit` may be reading the store, and have saved nothing yet
        try:
            for stale in (run.store, run.store_cache):
                shutil.rmtree(stale, ignore_errors=True)
            (scratch / "store").rename(run.store)
        finally:
            claim.release()
    return manifest


def _with_lm(recipe: Recipe, run: RunFolder) -> Recipe:
    """A run keeps the LM that it began with, on whatever machine it resumes."""
    if not recipe.model.needs.lm or recipe.text.encoder != "lm":
        return recipe
    if run.has_results:
        return load_recipe(recipe, [{"text.model": load_recipe(run.config).text.model}])

    import torch

    if torch.cuda.is_available():
        say(f"The LM is {recipe.text.model}. Name another with text.model=NAME.")
        return recipe
    say(f"There is no GPU, so the LM is {CPU_LM}, which a CPU can train. Name another with text.model=NAME.")
    if recipe.split.folds and recipe.lora.rank:
        say("With LoRA, each fold reads its held-out notes again. lora.rank=0 reads them once, which is much quicker.")
    return load_recipe(recipe, [{"text.model": CPU_LM}])
