"""The samples that every run held out, and why each other one is left out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import polars as pl

from chartfuse.data.base.errors import InputError
from chartfuse.data.tasks.outcomes import truth_columns
from chartfuse.launch.comparing.held_out import HeldOut


@dataclass
class SharedSamples:
    predictions: dict[str, pl.DataFrame]
    """Each run's, at the time that is compared."""
    keys: list[str]
    """The columns that name a sample."""
    samples: pl.DataFrame
    """Each sample that any run held out, and the reason if it is `left_out`."""

    @classmethod
    def of(cls, runs: Mapping[str, HeldOut]) -> Self:
        predictions = _at_one_time(runs)
        has_one_per_stay = all(rows["id"].is_unique().all() for rows in predictions.values())
        keys = ["id"] if has_one_per_stay else ["id", "at"]
        _check_same_labels(runs, predictions, keys)

        everyone = pl.concat(rows.select(keys) for rows in predictions.values()).unique(maintain_order=True)
        shared = cls(predictions, keys, everyone.with_columns(left_out=pl.lit(None, pl.String)))
        for name, run in runs.items():
            shared.leave_out(everyone["id"].is_in(_exposed(run, runs)), f"{name} learned from the patient")
        for name, rows in predictions.items():
            is_absent = everyone.join(rows, keys, "left", maintain_order="left")["patient_id"].is_null()
            shared.leave_out(is_absent, f"not among the test samples of {name}")
        if shared.kept.is_empty():
            raise InputError(
                f"No sample was held out by all of {', '.join(runs)}. "
                "Train them on one store with the same `split` settings, or with split.folds."
            )
        return shared

    @property
    def kept(self) -> pl.DataFrame:
        return self.samples.filter(pl.col("left_out").is_null()).select(self.keys)

    @property
    def left_out(self) -> pl.DataFrame:
        return self.samples.drop_nulls("left_out").rename({"left_out": "reason"})

    def leave_out(self, unwanted: pl.Series, reason: str) -> None:
        """`unwanted` is of all the `samples`. Each keeps its first reason."""
        why = pl.when(unwanted).then(pl.lit(reason))
        self.samples = self.samples.with_columns(left_out=pl.coalesce("left_out", why))

    def aligned(self) -> dict[str, pl.DataFrame]:
        """Each run's predictions for the kept samples, in one order and with one `patient_id`, so that they pair up."""
        aligned = {
            name: self.kept.join(rows, self.keys, maintain_order="left") for name, rows in self.predictions.items()
        }
        coarsest = min((rows["patient_id"] for rows in aligned.values()), key=pl.Series.n_unique)
        return {name: rows.with_columns(coarsest) for name, rows in aligned.items()}


def _at_one_time(runs: Mapping[str, HeldOut]) -> dict[str, pl.DataFrame]:
    """At the first prediction time that all the runs have, or else each at its own first."""
    times = [run.times for run in runs.values()]
    common = [at for at in times[0] if all(at in others for others in times)]
    predictions = {}
    for name, run in runs.items():
        candidates = common or run.times
        predictions[name] = run.predictions.filter(at=candidates[0]) if candidates else run.predictions
    return predictions


def _check_same_labels(runs: Mapping[str, HeldOut], predictions: dict[str, pl.DataFrame], keys: list[str]) -> None:
    (first_name, first), *others = runs.items()
    for name, run in others:
        refusal = (
            f"{first_name} predicts {first.subject} ({first.target.kind}), and {name} predicts {run.subject} "
            f"({run.target.kind}). Runs of different labels cannot be compared"
        )
        both = predictions[first_name].join(predictions[name], keys, suffix=":other")
        if run.target.kind != first.target.kind or (both.is_empty() and run.subject != first.subject):
            raise InputError(f"{refusal}.")
        truth = truth_columns(predictions[first_name])
        differing = both.filter(
            pl.any_horizontal(pl.col(column).ne_missing(pl.col(f"{column}:other")) for column in truth)
        )
        if differing.height:
            raise InputError(f"{refusal}: they differ for {differing.height:,} of {both.height:,} shared samples.")


def _exposed(run: HeldOut, runs: Mapping[str, HeldOut]) -> pl.Series:
    """The stays of the patients whom `run` learned from, as one list. Another run may know better whose each is."""
    helped = run.stays.filter("helped")["id"].implode()
    of_those_patients = pl.col("id").is_in(helped).any().over("patient_id")
    return pl.concat(other.stays.filter(of_those_patients)["id"] for other in runs.values()).implode()
