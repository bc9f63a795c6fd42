"""New files for a saved model: which of their samples it scores, and their features."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from chartfuse.data.console import say
from chartfuse.data.errors import InputError, nearest
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.featurizer import Featurizer
from chartfuse.data.prepare import open_stays
from chartfuse.data.record import same_id
from chartfuse.data.settings import TaskSettings
from chartfuse.data.store import Store
from chartfuse.data.tasks.samples import Cohort, draw_samples, keep_scorable


@dataclass(frozen=True)
class Encoded:
    samples: pl.DataFrame
    excluded: dict[str, int]
    left_out: dict[str, int]
    cautions: list[str]
    store: Path
    folder: Path


@dataclass(frozen=True)
class Request:
    paths: list[Path]
    corpus: str
    task: TaskSettings
    run_split: Path
    external: bool = False
    """Whether the samples will be scored, and so must be labelled, in the cohort, and new to the model."""
    record: str | None = None
    """The one stay to take, at its first prediction time or at `at`."""
    at: str | None = None

    def encode(self, featurizer: Featurizer, folder: Path) -> Encoded:
        store = open_stays(self.corpus, self.paths, folder / "stays")
        stays = find_stay(store, self.record) if self.record else store.stays
        cohort = draw_samples(self._with_splits(stays.drop("split")), self.task, store.manifest.corpus)
        if self.external:
            keep_scorable(cohort, self.task)
        cautions = self._keep_new_patients(cohort) if self.external else []
        if cohort.samples.is_empty():
            raise InputError(f"Nothing to score in {self.paths[0]}.{cohort.why_empty()}")
        samples, left_out = self._one_sample(cohort.samples) if self.record else cohort.samples, Counter[str]()
        arrays = Arrays.write(folder, featurizer.encode(store, samples, left_out))
        dropped = Counter(store.manifest.dropped if store.path.is_relative_to(folder) else {})
        if not self.record:
            for reason, count in (dropped + cohort.excluded + left_out).items():
                say(f"Left out {count:,}: {reason}")
            for caution in (*cautions, *_absent_inputs(featurizer, arrays)):
                say(caution)
        return Encoded(samples, dict(cohort.excluded), dict(left_out), cautions, store.path, folder)

    def _one_sample(self, samples: pl.DataFrame) -> pl.DataFrame:
        if self.at and self.at not in samples["at"]:
            raise InputError(f"Record {self.record} has no prediction at {self.at}. {nearest(self.at, samples['at'])}")
        return (samples.filter(at=self.at) if self.at else samples)[:1]

    def _with_splits(self, stays: pl.DataFrame) -> pl.DataFrame:
        """A patient is one of the run's if a stay is: another hospital's ids may be the same by chance."""
        if not self.run_split.is_file():
            return stays
        seen = pl.read_parquet(self.run_split.read_bytes()).with_columns(same_id(pl.col("id")))
        same = stays.with_columns(same_id(pl.col("id"))).join(seen, ["id", "patient_id", "admitted"])
        splits = same.select("patient_id", "split").unique("patient_id")
        learned = seen.filter(pl.col("split") != "test")["patient_id"].implode()
        stays = stays.join(splits, on="patient_id", how="left", maintain_order="left")
        return stays.with_columns(same_number=pl.col("split").is_null() & pl.col("patient_id").is_in(learned))

    def _keep_new_patients(self, cohort: Cohort) -> list[str]:
        if "split" not in cohort.samples.columns:
            return ["This model came without its run's split.parquet: cannot tell whether it has seen these patients."]
        cohort.keep(pl.col("split").fill_null("test") == "test", pl.format("in the run's {} split", "split"))
        unsure = cohort.samples.filter("same_number")["patient_id"].n_unique()
        return [
            f"{unsure:,} patients have a training patient's id but other stays: cannot tell if they are the same."
        ] * bool(unsure)


def find_stay(store: Store, record: str) -> pl.DataFrame:
    stay = store.stays.filter(same_id(pl.col("id")) == same_id(pl.Series([record]))[0])[:1]
    if stay.is_empty():
        raise InputError(f"There is no record {record} among these {store.stays.height:,} stays.")
    return stay


def _absent_inputs(featurizer: Featurizer, arrays: Arrays) -> list[str]:
    """A renamed variable or a forgotten table would otherwise pass for patients who were never measured."""
    spec, absent = featurizer.spec, []
    if spec.series:
        measured = arrays["counts"].max(axis=(0, 1))
        absent += [name for name, found in zip(spec.series.variables, measured, strict=True) if not found]
    if spec.needs.notes and not arrays.tokens.any():
        absent.append("notes")
    named = ", ".join(absent[:12]) + f" or {len(absent) - 12} more" * (len(absent) > 12)
    return [f"No sample has {named}, which the model was trained with."] * bool(absent)
