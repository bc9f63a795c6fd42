"""A cohort's features, kept under a fingerprint of all that decides them."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from chartfuse.data.base.cached import new_cached_folder
from chartfuse.data.base.documents import fingerprint
from chartfuse.data.base.errors import InputError, first_line
from chartfuse.data.base.outputs import PRIVATE
from chartfuse.data.base.ragged import Array
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.featurizer import Featurizer
from chartfuse.data.features.fitting import fit_features, fit_featurizer
from chartfuse.data.features.inheritance import Inheritance
from chartfuse.data.features.note_corpus import NoteCorpus
from chartfuse.data.features.settings import FeatureSettings
from chartfuse.data.features.unused import unused_inputs
from chartfuse.data.store import Store
from chartfuse.data.tables.writer import write_parquet
from chartfuse.data.tasks.outcomes import truth_columns
from chartfuse.data.tasks.settings import FORMAT, SPLITS
from chartfuse.data.tasks.splits import SPLIT_RECORD
from chartfuse.data.tasks.training_cohort import check_enough_events, training_cohort
from chartfuse.data.text.augmenter import Augmenter
from chartfuse.data.text.glossary import read_glossary
from chartfuse.data.text.segmenter import read_dictionary
from chartfuse.data.text.vocabulary import Vocabulary, VocabularySource

FEATURES_FORMAT = "features format"


class Features:
    """A training sample's augmented copies follow it, in no split.

    `excluded` counts samples, and `left_out` inputs. `cautions` name the inputs that give the model nothing.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.arrays = Arrays(folder)
        self.featurizer = Featurizer.load(folder)
        self.spec = self.featurizer.spec
        self.samples = pl.read_parquet((folder / "samples.parquet").read_bytes())
        counts: list[dict[str, int]] = json.loads((folder / "excluded.json").read_bytes())
        self.excluded, self.left_out = counts
        self.cautions: list[str] = json.loads((folder / "cautions.json").read_bytes())

    def rows(self, split: str) -> Array:
        return (self.samples["split"] == split).arg_true().cast(pl.Int64).to_numpy()

    def held_out_rows(self) -> dict[str, Array]:
        """The validation samples and, if there are any, the test samples."""
        return {split: rows for split in SPLITS[1:] if len(rows := self.rows(split))}

    @staticmethod
    def write(
        folder: Path,
        store: Store,
        settings: FeatureSettings,
        vocabulary: Vocabulary | None,
        augment: Augmenter,
        first: Inheritance | None = None,
    ) -> None:
        first_cohort = first.cohort if first else None
        cohort, target = training_cohort(store, settings.task, settings.split, settings.format, first_cohort)
        check_enough_events(cohort, store, settings.task, settings.split)
        store.forget_stays()
        cautions: list[str] = []
        if first:
            featurizer, cautions = first.extended(store, cohort.samples, target, settings)
        else:
            spec = fit_features(store, cohort.samples, target, settings)
            dictionary = read_dictionary(settings.text.dictionary) if settings.text.dictionary else ""
            featurizer = fit_featurizer(store, cohort.samples, spec, vocabulary, dictionary)

        samples = _with_copies(cohort.samples, settings.augment.extra)
        left_out: Counter[str] = Counter()
        encoded = featurizer.encode(store, samples, left_out, augment)
        arrays = Arrays.write(folder, chain(encoded, [{"numbering": _numbering(samples, settings.format)}]))

        featurizer.save(folder)
        optional = "^(hours_to_event|tunes)$"
        kept = "at", *truth_columns(samples), "row", "anchor", "cutoff", "born", "age", "weight", optional
        write_parquet(samples.select(*SPLIT_RECORD, *kept), folder / "samples.parquet")
        (folder / "excluded.json").write_text(json.dumps([+cohort.excluded, +left_out]))
        cautions += unused_inputs(store, samples, featurizer.spec, settings.needs, arrays)
        (folder / "cautions.json").write_text(json.dumps(cautions))


def _with_copies(samples: pl.DataFrame, copies: int) -> pl.DataFrame:
    """Follow each training sample, which is `copy` 0, with its copies, which are in no split."""
    versions = pl.when(pl.col("split") == "train").then(copies).otherwise(0) + 1
    samples = samples.with_columns(copy=pl.int_ranges(versions)).explode("copy")
    return samples.with_columns(pl.when(pl.col("copy") == 0).then("split"))


def _numbering(samples: pl.DataFrame, format: int) -> Array:
    """The number that seeds each sample's dropout. Test samples are not counted, so that they change no weight."""
    if format == 1:
        return np.arange(samples.height)
    return np.cumsum(samples["split"].ne_missing("test").to_numpy(), dtype=np.int64)


def features_folder(
    store: Store,
    cache: Path,
    settings: FeatureSettings,
    source: VocabularySource | None,
    first: Inheritance | None = None,
) -> Path:
    tokenizer_files = source.files() if source else []
    code = Path(__file__).resolve().parents[1].rglob("*.py")  # an edited checkout must not meet stale features
    added_tokens = source and source.added
    adapted_with_glossary = bool(source and source.adapted and settings.text.glossary)
    paths = {"task": {"labels"}, "split": {"file"}, "text": {"dictionary", "glossary"}}  # only their contents count
    return cache / fingerprint(
        store.manifest.fingerprint,
        settings.model_dump(mode="json", exclude=paths),
        added_tokens,
        adapted_with_glossary,
        side_files(settings),
        digest(tokenizer_files),
        digest(code),
        first.fingerprint if first else None,
    )


def build_features(
    folder: Path,
    store: Store,
    settings: FeatureSettings,
    source: VocabularySource | None,
    first: Inheritance | None = None,
) -> None:
    glossary = read_glossary(settings.text.glossary) if settings.text.glossary else []
    vocabulary = source.load(settings.text) if source else None
    augment = Augmenter(settings.augment, glossary, settings.seed)
    try:
        folder.parent.mkdir(PRIVATE, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot keep features in {folder.parent} ({first_line(error)}). Set cache=FOLDER.") from error
    with new_cached_folder(folder) as scratch:
        if vocabulary and settings.task.definition.adapts:
            NoteCorpus.write(scratch, store, settings, vocabulary, augment)
        else:
            Features.write(scratch, store, settings, vocabulary, augment, first)


def data_fingerprints(store: Store, settings: FeatureSettings) -> dict[str, str]:
    """What a run records of its data, in order to resume only on the same."""
    fingerprints = {"store": store.manifest.fingerprint, **side_files(settings)}
    if settings.format > 1:
        fingerprints[FEATURES_FORMAT] = str(settings.format)
    return fingerprints


def features_format(run: Path | None) -> int:
    """The format in which the run in this folder was begun, if it has saved anything, and otherwise the present one."""
    if run is None or not (recorded := run / "inputs.json").is_file():
        return FORMAT
    if not any(run.glob("checkpoints/step-*")) and not any((run / name).exists() for name in ("model", "metrics.json")):
        return FORMAT
    return int(json.loads(recorded.read_bytes()).get(FEATURES_FORMAT, 1))


def side_files(settings: FeatureSettings) -> dict[str, str]:
    """Fingerprints of the files that the settings name, by their keys."""
    named = {
        "task.labels": settings.task.labels,
        "split.file": settings.split.file,
        "text.dictionary": settings.text.dictionary,
        "text.glossary": settings.text.glossary,
    }
    for key, path in named.items():
        if path and not path.exists():
            raise InputError(f"{key}={path} does not exist.")
    return {key: digest([path, *path.rglob("*")]) for key, path in named.items() if path}


def digest(files: Iterable[Path]) -> str:
    return fingerprint(sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in files if path.is_file()))
