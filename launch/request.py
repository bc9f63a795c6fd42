"""New files for a saved model: which of their samples it scores, and their features."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from chartfuse.data.console import say
from chartfuse.data.errors import InputError
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.featurizer import Featurizer
from chartfuse.data.prepare import open_stays
from chartfuse.data.record import same_id
from chartfuse.data.settings import TaskSettings
from chartfuse.data.tasks.samples import Cohort, draw_samples, keep_scorable


@dataclass(frozen=True)
class Request:
    paths: list[Path]
    corpus: str
    task: TaskSettings
    external: bool
    """Whether the samples will be scored, and so must be labelled, in the cohort, and new to the model."""
    run_split: Path

    def encode(self, featurizer: Featurizer, folder: Path) -> Cohort:
        with open_stays(self.corpus, self.paths, folder / "stays") as store:
            cohort = draw_samples(self._with_splits(store.stays.drop("split")), self.task, store.manifest.corpus)
            cohort.excluded += Counter(store.manifest.dropped) if store.path.is_relative_to(folder) else Counter()
            if self.external:
                keep_scorable(cohort, self.task)
                self._keep_new_patients(cohort)
            if cohort.samples.is_empty():
                raise InputError(f"Nothing to score in {self.paths[0]}.{cohort.why_empty()}")
            arrays = Arrays.write(folder, featurizer.encode(store, cohort.samples, cohort.excluded))
        for reason, count in cohort.excluded.items():
            say(f"Left out {count:,}: {reason}")
        for absent in _absent_inputs(featurizer, arrays):
            say(f"No sample has {absent}, which the model was trained with.")
        return cohort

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

    def _keep_new_patients(self, cohort: Cohort) -> None:
        if "split" not in cohort.samples.columns:
            say("This model came without its run's split.parquet: cannot tell whether it has seen these patients.")
            return
        cohort.keep(pl.col("split").fill_null("test") == "test", pl.format("in the run's {} split", "split"))
        if unsure := cohort.samples.filter("same_number")["patient_id"].n_unique():
            say(f"{unsure:,} patients have a training patient's id but other stays: cannot tell if they are the same.")


def _absent_inputs(featurizer: Featurizer, arrays: Arrays) -> list[str]:
    """A renamed variable or a forgotten table would otherwise pass for patients who were never measured."""
    spec, absent = featurizer.spec, []
    if spec.series:
        measured = arrays["counts"].max(axis=(0, 1))
        absent += [name for name, found in zip(spec.series.variables, measured, strict=True) if not found]
    if spec.needs.notes and not arrays.tokens.any():
        absent.append("notes")
    return [", ".join(absent[:12]) + f" or {len(absent) - 12} more" * (len(absent) > 12)] if absent else []
