"""What went wrong with a training run."""

from collections.abc import Iterator

import numpy as np

from chartfuse.data.base.cautions import noted_cautions
from chartfuse.data.base.console import say
from chartfuse.data.base.ragged import Array
from chartfuse.data.features.cache import Features
from chartfuse.data.store import Manifest, Store
from chartfuse.data.tasks.splits import can_fold
from chartfuse.data.tasks.target import Target
from chartfuse.launch.recipe import Recipe
from chartfuse.launch.scoring.calibration import LEAST_EVENTS
from chartfuse.launch.scoring.outcomes import scoring_of
from chartfuse.launch.training.tuning import Tuning

FLAT = 0.02
"""Outputs whose standard deviation is less are a constant: in logits, or in a regression's standard deviations."""
ADVICE = "Train for more steps, raise train.decay_epochs, or check the inputs with `chartfuse inspect`."
SMALL_COHORT = 2000
"""With fewer patients, the usual test split has a few hundred at most."""


def run_cautions(recipe: Recipe, features: Features, manifest: Manifest, tuning: Tuning, outputs: Array) -> list[str]:
    """`outputs` are the whole model's for the samples of `tuning`."""
    labels = tuning.labels
    target = features.spec.target
    has_network = recipe.model.classical_share(features.spec.needs) < 1
    network = tuning.network if has_network else None
    return [
        *noted_cautions(manifest.noted),
        *features.cautions,
        *_unused_files(recipe, features),
        *_too_few_events(labels, target, recipe),
        *_learned_nothing(outputs, network, labels, target),
    ]


def suggest_folds(recipe: Recipe, features: Features, store: Store) -> None:
    split = recipe.split
    if split.folds or split.test_hospitals:
        return
    patients = features.samples["patient_id"]
    if patients.n_unique() < SMALL_COHORT and can_fold(store, split):
        tested = patients.gather(features.rows("test")).n_unique()
        say(
            f"The test split has {tested:,} of the {patients.n_unique():,} patients, which is few. "
            "split.folds=5 would score them all, by cross-validation."
        )


def _unused_files(recipe: Recipe, features: Features) -> Iterator[str]:
    needs = features.spec.needs
    if recipe.text.adapter and not (needs.lm and features.arrays.tokens.any()):
        reason = "no notes reached an LM" if needs.lm or not needs.notes else "this model reads notes without an LM"
        yield f"text.adapter was not used: {reason}."
    for key in ("dictionary", "glossary"):
        if getattr(recipe.text, key) and not needs.notes:
            yield f"text.{key} was not used: this model reads no notes."


def _too_few_events(labels: Array, target: Target, recipe: Recipe) -> Iterator[str]:
    what = scoring_of(target).scarce_samples(labels)
    if what is None or recipe.split.fold_numbers:  # the fit on everyone has no validation split
        return
    outcome = "no calibration or threshold was fitted for that, and it" if recipe.report.calibrate else "it"
    yield (
        f"The validation split has under {LEAST_EVENTS} samples {what}. So {outcome} is a poor guide to the "
        "checkpoint. Raise split.validation, or split otherwise."
    )


def _learned_nothing(outputs: Array, network: Array | None, labels: Array, target: Target) -> Iterator[str]:
    if len(outputs) < 2:
        return
    behind_blend = "The scores are those of the linear model and the trees that it is blended with."
    if _is_flat(outputs):
        advice = "Check the inputs with `chartfuse inspect`." if network is None else ADVICE
        yield f"The model learned a constant: it gives nearly the same output for every validation sample. {advice}"
    elif network is not None and _is_flat(network):
        yield f"The network learned a constant: its own output is nearly the same for everyone. {behind_blend} {ADVICE}"
    elif network is not None:
        constant = np.broadcast_to(target.prior, outputs.shape)
        scoring = scoring_of(target)
        constant_losses = scoring.calibrated_losses(constant, labels)
        network_gain = constant_losses - scoring.calibrated_losses(network, labels)
        model_gain = constant_losses - scoring.calibrated_losses(outputs, labels)
        is_clear = model_gain.mean() > 2 * model_gain.std() / len(labels) ** 0.5
        if is_clear and network_gain.mean() < model_gain.mean() / 10:
            yield f"The network learned nothing: alone, it hardly beats a constant. {behind_blend} {ADVICE}"


def _is_flat(outputs: Array) -> bool:
    return bool(outputs.std(axis=0).max() < FLAT)
