"""A cohort's features, kept under a fingerprint of all that decides them."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from chartfuse.data.documents import fingerprint
from chartfuse.data.errors import InputError, first_line
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.featurizer import Featurizer
from chartfuse.data.features.fitting import fit_features
from chartfuse.data.outputs import PRIVATE, new_folder
from chartfuse.data.ragged import Array
from chartfuse.data.settings import FeatureSettings
from chartfuse.data.store import Store
from chartfuse.data.tasks.training import training_cohort
from chartfuse.data.text.chunker import load_tokenizer
from chartfuse.data.text.lm_files import SMALL_FILES
from chartfuse.data.text.segmenter import read_dictionary

SAMPLE_COLUMNS = ("id", "patient_id", "admitted", "at", "split", "label")


class Features:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.arrays = Arrays(folder)
        self.featurizer = Featurizer.load(folder)
        self.spec = self.featurizer.spec
        self.samples = pl.read_parquet((folder / "samples.parquet").read_bytes())
        self.excluded: dict[str, int] = json.loads((folder / "excluded.json").read_bytes())

    def rows(self, split: str) -> Array:
        return (self.samples["split"] == split).arg_true().cast(pl.Int64).to_numpy()


def cached_features(store: Store, cache: Path, settings: FeatureSettings, lm: Path | None, trust_code: bool) -> Path:
    """The folder with these features, which are built if need be."""
    tokenizer_files = [path for pattern in SMALL_FILES for path in lm.glob(pattern)] if lm else []
    code = Path(__file__).resolve().parents[1].rglob("*.py")  # an edited checkout must not meet stale features
    contents = side_files(settings), _digest(tokenizer_files), _digest(code)
    folder = cache / fingerprint(store.manifest.fingerprint, settings, *contents)
    if folder.is_dir():
        return folder
    cohort, target = training_cohort(store, settings.task, settings.split)
    tokenizer, context = load_tokenizer(lm, trust_code) if lm else (None, None)
    if context and context < settings.text.chunk_tokens:
        settings = settings.model_copy(update={"text": settings.text.model_copy(update={"chunk_tokens": context})})
    dictionary = read_dictionary(settings.text.dictionary) if settings.text.dictionary else ""
    featurizer = Featurizer(fit_features(store, cohort.samples, target, settings), tokenizer, dictionary)
    try:
        cache.mkdir(PRIVATE, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot keep features in {cache} ({first_line(error)}). Set cache=FOLDER.") from error
    with new_folder(folder, keep_existing=True) as scratch:
        left_out: Counter[str] = Counter()
        Arrays.write(scratch, featurizer.encode(store, cohort.samples, left_out))
        featurizer.save(scratch)
        cohort.samples.select(SAMPLE_COLUMNS).write_parquet(scratch / "samples.parquet")
        (scratch / "excluded.json").write_text(json.dumps(cohort.excluded + left_out))
    return folder


def side_files(settings: FeatureSettings) -> dict[str, str]:
    """Fingerprints of the files that the settings name, by their keys."""
    named = {
        "task.labels": settings.task.labels,
        "split.file": settings.split.file,
        "text.dictionary": settings.text.dictionary,
    }
    if absent := next((key for key, path in named.items() if path and not path.exists()), None):
        raise InputError(f"{absent}={named[absent]} does not exist.")
    return {key: _digest([path, *path.rglob("*")]) for key, path in named.items() if path}


def _digest(files: Iterable[Path]) -> str:
    return fingerprint(sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in files if path.is_file()))
