"""A patient's split follows from the patient's id and `split.seed`, whatever the task."""

import hashlib

import numpy as np
import polars as pl

from chartfuse.data.settings import SplitSettings
from chartfuse.data.store import Store


def split_stays(store: Store, settings: SplitSettings) -> pl.DataFrame:
    """The store's stays, each with its `split` and the `draw` in [0, 1) that decided it."""
    stays = store.stays.with_columns(draw=_draws(store.stays["patient_id"], settings.seed))
    place = pl.col("draw")
    if store.manifest.corpus == "neiss":  # each patient has one case and one class, so the shares can be exact
        stratum = pl.col("diagnoses").list.first(), pl.col("unscorable")
        place = (place.rank("ordinal").over(stratum) - 0.5) / pl.len().over(stratum)
    return stays.with_columns(
        split=pl.when(place < settings.test)
        .then(pl.lit("test"))
        .when(place < settings.test + settings.validation)
        .then(pl.lit("validation"))
        .otherwise(pl.lit("train"))
    )


def _draws(patients: pl.Series, seed: int) -> pl.Series:
    digests = b"".join(hashlib.blake2b(f"{seed}:{patient}".encode(), digest_size=8).digest() for patient in patients)
    return pl.Series((np.frombuffer(digests, "<u8") >> 11) / 2**53)
