"""A cohort's features, kept under a fingerprint of all that decides them."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

import polars as pl

from chartfuse.data.documents import fingerprint
from chartfuse.data.errors import InputError, first_line
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.featurizer import Featurizer
from chartfuse.data.outputs import PRIVATE, new_folder
from chartfuse.data.ragged import Array
from chartfuse.data.settings import ChunkSettings, Needs, SplitSettings, TaskSettings
from chartfuse.data.store import Store
from chartfuse.data.tasks import SAMPLE_COLUMNS, training_cohort
from chartfuse.data.text.chunker import load_tokenizer
from chartfuse.data.text.lm_files import SMALL_FILES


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


def cached_features(
    store: Store,
    cache: Path,
    task: TaskSettings,
    split: SplitSettings,
    text: ChunkSettings,
    needs: Needs,
    lm: Path | None,
    trust_remote_code: bool,
) -> Path:
    """The folder with these features, which are built if need be."""
    tokenizer_files = [path for pattern in SMALL_FILES for path in lm.glob(pattern)] if lm else []
    code = list(Path(__file__).resolve().parents[1].rglob("*.py"))  # an edited checkout must not meet stale features
    key = fingerprint(store.manifest.fingerprint, task, split, text, asdict(needs), _digest(tokenizer_files + code))
    folder = cache / key
    if folder.is_dir():
        return folder
    try:
        cache.mkdir(PRIVATE, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot keep features in {cache} ({first_line(error)}). Set cache=FOLDER.") from error
    cohort, target = training_cohort(store, task, split)
    tokenizer = load_tokenizer(lm, trust_remote_code) if lm else None
    featurizer = Featurizer.fit(store, cohort.samples, target, needs, text, tokenizer)
    with new_folder(folder, keep_existing=True) as scratch:
        Arrays.write(scratch, featurizer.encode(store, cohort.samples))
        featurizer.save(scratch)
        cohort.samples.select(SAMPLE_COLUMNS).write_parquet(scratch / "samples.parquet")
        (scratch / "excluded.json").write_text(json.dumps(cohort.excluded))
    return folder


def _digest(files: list[Path]) -> list[str]:
    return sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in files)
