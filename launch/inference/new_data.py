"""New files for a saved model: which of their samples it scores, their features, and how they differ from its own."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import polars as pl

from chartfuse.data.base.cautions import noted_cautions
from chartfuse.data.base.console import say
from chartfuse.data.base.errors import InputError, nearest
from chartfuse.data.base.ragged import Array
from chartfuse.data.corpora.table.layout import INPUTS, Layout
from chartfuse.data.corpora.table.reader import held_rows
from chartfuse.data.corpora.table.rows import RowStore
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.prepare import open_stays
from chartfuse.data.store import Store
from chartfuse.data.tables.frames import Frame
from chartfuse.data.tasks.icd import with_versions
from chartfuse.data.tasks.identity import match_patients
from chartfuse.data.tasks.samples import Cohort, draw_samples, keep_scorable, match_classes
from chartfuse.data.tasks.settings import TaskSettings
from chartfuse.data.traits import are_related, traits_of
from chartfuse.launch.runs.differences import Differences, check_units
from chartfuse.launch.runs.expected import Shifts
from chartfuse.launch.runs.overlap import overlap_cautions
from chartfuse.launch.runs.saved_model import SavedModel


@dataclass(frozen=True)
class Encoded:
    samples: pl.DataFrame
    excluded: dict[str, int]
    left_out: dict[str, int]
    cautions: list[str]
    shifts: Shifts
    """Only samples that will be scored have any."""
    store: Path
    folder: Path = Path()
    """Of the features, unless they are in memory."""


@dataclass(frozen=True)
class NewData:
    paths: Sequence[Path | Frame]
    corpus: str
    task: TaskSettings
    run_split: Callable[[], pl.DataFrame | None]
    """Gives the run's record of its patients, if the model came with it."""
    columns: Mapping[str, str] | None = None
    """The raw files' headers, by our names for the columns."""
    external: bool = False
    """Whether the samples will be scored, and so must be labelled, in the cohort, and new to the model."""
    record: str | None = None
    """The one stay to take, at its first prediction time or at `at`."""
    at: str | None = None

    def encode(self, model: SavedModel, folder: Path) -> Encoded:
        """The features, and the stays of raw files, are written into `folder`."""
        info = model.info
        reading = info.reading if self.corpus == info.corpus or are_related(self.corpus, info.corpus) else {}
        store = open_stays(self.corpus, self.paths, folder / "stays", columns=self.columns, reading=reading)
        is_raw = store.path.is_relative_to(folder)
        if not is_raw and store.manifest.label and info.reading and self.corpus == info.corpus:
            _check_same_reading(store, Layout.model_validate(info.reading))
        encoded, _ = self._encode(model, store, partial(Arrays.write, folder), is_raw)
        return replace(encoded, folder=folder)

    def encode_in_memory(self, model: SavedModel, frame: Frame, layout: Layout) -> tuple[Encoded, Arrays]:
        return self._encode(model, held_rows(frame, layout, self.columns), Arrays.held, is_raw=True)

    def _encode(
        self, model: SavedModel, store: Store, keep: Callable[[Iterable[dict[str, Array]]], Arrays], is_raw: bool
    ) -> tuple[Encoded, Arrays]:
        info = model.info
        spec = model.featurizer.spec
        check_units(info.expected, store.manifest)
        cohort, cautions = self._cohort(model, store)
        samples = self._one_sample(cohort.samples) if self.record else cohort.samples

        left_out = Counter[str]()
        arrays = keep(model.featurizer.encode(store, samples, left_out))
        differences = Differences(store, samples, arrays, spec, self.task, info.expected, info.profile)
        cautions += differences.cautions()
        if not self.record:
            cautions += noted_cautions(store.manifest.noted)
            dropped = Counter(store.manifest.dropped if is_raw else {})
            for reason, count in (dropped + cohort.excluded + left_out).items():
                say(f"Left out {count:,}: {reason}")
        shifts = differences.shifts() if self.external else Shifts([], {}, {}, [])
        return Encoded(samples, dict(cohort.excluded), dict(left_out), cautions, shifts, store.path), arrays

    def _cohort(self, model: SavedModel, store: Store) -> tuple[Cohort, list[str]]:
        """The samples to score, and cautions on who they are."""
        spec = model.featurizer.spec
        stays = (store.find(self.record) if self.record else store.stays).drop("split")
        matches = None
        # Matching takes longer than scoring a few rows, and a split tells nothing of rows without labels.
        is_served = isinstance(store, RowStore) and (stays.height == 1 or not stays["label"].count())
        if not (self.record or is_served) and (seen := self.run_split()) is not None:
            matches = match_patients(seen, store)
            stays = stays.join(matches.splits, "patient_id", "left", maintain_order="left")
        cohort = draw_samples(stays, self.task, store.manifest, spec.format)
        match_classes(cohort, spec.target)

        cautions: list[str] = []
        if self.external:
            keep_scorable(cohort, self._task_for(store, model.info.corpus), spec.format)
            cautions += self.task.definition.cautions(store)
            cautions += overlap_cautions(model.info, store.manifest, matches)
            if matches:
                cohort.keep(pl.col("split").fill_null("test") == "test", pl.format("in the run's {} split", "split"))
        if cohort.samples.is_empty():
            raise InputError(f"Nothing to score in {self.paths[0]}.{cohort.why_empty()}")
        return cohort, cautions

    def _task_for(self, store: Store, trained_on: str) -> TaskSettings:
        """The task, with codes that mean in this store what they meant in training."""
        version = traits_of(trained_on).icd_version
        if not (version and self.task.icd) or store.manifest.corpus == trained_on:
            return self.task
        return self.task.model_copy(update={"icd": with_versions(self.task.icd, version)})

    def _one_sample(self, samples: pl.DataFrame) -> pl.DataFrame:
        if self.at and self.at not in samples["at"]:
            raise InputError(f"Record {self.record} has no prediction at {self.at}. {nearest(self.at, samples['at'])}")
        return (samples.filter(at=self.at) if self.at else samples)[:1]


def _check_same_reading(store: Store, trained: Layout) -> None:
    """Another table's store has its own decisions: it may count the other class as yes, or read a code as an amount."""
    given = Layout.model_validate(store.manifest.reading)
    roles = {(column.name, column.role, column.unit) for column in given.having(*INPUTS)}
    other = [column.name for column in trained.having(*INPUTS) if (column.name, column.role, column.unit) not in roles]
    if min(len(given.having("text")), 2) != min(len(trained.having("text")), 2):  # several open with their names
        other += [column.name for column in trained.having("text")]
    meaning = {"name", "kind", "positive", "empty_is_no", "followed"}
    if given.label.model_dump(include=meaning) != trained.label.model_dump(include=meaning):
        other.append(trained.label.name)
    if other:
        raise InputError(f"{store.path} read {other[0]} otherwise than the model does. Give the table, not its store.")
