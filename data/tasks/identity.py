"""Tells whether a store's patients are those of an earlier run, by who they are.

Ids alone cannot: two hospitals both number their patients from 1, and one hospital may export a stay under a new id or
with a shifted clock. So a pair of stays is weighed as in record linkage (Fellegi and Sunter, 1969). A trait that agrees
counts for as much as agreeing is rare, and so a date that an export invents for everyone counts for nothing.
"""

import math
from dataclasses import dataclass
from datetime import timedelta
from hashlib import blake2b
from typing import Any

import numpy as np
import polars as pl

from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.record import same_id
from chartfuse.data.store import Store
from chartfuse.data.tasks.samples import YEAR
from chartfuse.data.tasks.settings import SPLITS

AGE_NAMES = ("age", "年龄")
SEX_NAMES = ("sex", "gender", "性别")
SEXES = {"f": "f", "female": "f", "女": "f", "m": "m", "male": "m", "男": "m"}
GENERATION = "generation"
DAY = timedelta(days=1)
STAYS_PER_PART = 5000
OPENING_EVENTS = 64
TELLING_EVENTS = 20
TELLING_BYTES = 200
"""With this many measurements, or a first note this long, a stay is known under any id."""
DIGESTS = ("fields", "measurements", "note")
TRAITS: dict[str, Any] = {
    "admitted": pl.Datetime("us"),
    "length": pl.Duration("us"),
    "birth_year": pl.Float64,
    "age": pl.Float64,
    "sex": pl.String,
    **dict.fromkeys(DIGESTS, pl.UInt64),
}
TOLERANCES: dict[str, timedelta | float] = {"admitted": DAY, "length": DAY, "age": 1, "birth_year": 2}
ODDS_OF_100 = math.log(100)
AGAINST = dict.fromkeys(("admitted", "length", "age", "sex", "measurements", "note"), ODDS_OF_100)
AGAINST["fields"] = math.log(2)  # another mapping lists other fields
"""What each trait weighs when it differs, in log odds."""


@dataclass(frozen=True)
class Matches:
    splits: pl.DataFrame
    """The `patient_id` of each patient whom the run knows, and their `split` in it."""
    unsure: int
    """How many others have the id of a patient whom the run learned from, and nothing to tell the two apart by."""


def split_record(store: Store, stays: pl.DataFrame) -> pl.DataFrame:
    """What a run keeps of the `stays` that have a `split`, to tell later whom it has seen."""
    splits = stays.select("id", "split").drop_nulls("split").unique(maintain_order=True)
    traits = _traits(store, store.stays_among(splits["id"]))
    return splits.join(traits, "id", maintain_order="left")


def with_earlier(record: pl.DataFrame, earlier: pl.DataFrame | None) -> pl.DataFrame:
    """A run's record, followed by the stays that were learned from in the run that it started from.

    `generation` is 0 for the run's own stays, 1 for those of that run, and so on.
    """
    if earlier is None:
        return record
    generation = pl.col(GENERATION) if GENERATION in earlier.columns else pl.lit(0)
    learned_from = earlier.filter(pl.col("split") != "test").with_columns((generation + 1).alias(GENERATION))
    return pl.concat([record.with_columns(pl.lit(0).alias(GENERATION)), learned_from], how="diagonal_relaxed")


def match_patients(record: pl.DataFrame, store: Store, ids_suffice: bool = False) -> Matches:
    """`record` is a run's `split_record`, of this release or an earlier one.

    `ids_suffice` is for a record of texts, which has nothing but the patient ids that the user gave it.
    """
    stays = _traits(store, store.stays).with_columns(same_id(pl.col("id")))
    sites = record.partition_by(GENERATION) if GENERATION in record.columns else [record]  # each has its own ids
    matches = [_match_site(site, stays, ids_suffice) for site in sites]
    splits = _most_exposed(pl.concat(found.splits for found in matches))
    return Matches(splits, max(found.unsure for found in matches))


def _match_site(record: pl.DataFrame, stays: pl.DataFrame, ids_suffice: bool) -> Matches:
    unrecorded = {name: pl.lit(None, dtype) for name, dtype in TRAITS.items() if name not in record.columns}
    seen = record.with_columns(same_id(pl.col("id")), **unrecorded)
    earlier = seen.rename(lambda name: name if name == "split" else f"seen_{name}")

    namesakes = _pairs(stays, earlier, "patient_id")
    if ids_suffice:
        return Matches(_most_exposed(namesakes), 0)

    u_probabilities = _u_probabilities(seen)
    evidence = _evidence(u_probabilities)
    by_content = [_pairs(stays, _alone_with(earlier, digest), digest) for digest in ("measurements", "note")]
    candidates = pl.concat([namesakes, _pairs(stays, earlier, "id"), *by_content])
    has_both_ids = _agrees("id") & _agrees("patient_id")
    needed = pl.when(has_both_ids).then(0).otherwise(ODDS_OF_100)
    same_stays = candidates.filter(evidence >= needed)
    if _ids_are_shared(namesakes.filter(has_both_ids), u_probabilities):
        same_stays = pl.concat([same_stays, namesakes])

    others = namesakes.join(same_stays, "patient_id", "anti")
    is_stranger = has_both_ids & (evidence < -1.5 * ODDS_OF_100)  # two traits differ, and little agrees
    readmitted = _readmitted(others).filter(~is_stranger)
    unsure = others.filter(~is_stranger, _agrees("birth_year").is_null(), pl.col("split") != "test")
    return Matches(_most_exposed(pl.concat([same_stays, readmitted])), unsure["patient_id"].n_unique())


def _pairs(stays: pl.DataFrame, earlier: pl.DataFrame, key: str) -> pl.DataFrame:
    return stays.join(earlier, left_on=key, right_on=f"seen_{key}", coalesce=False)


def _alone_with(earlier: pl.DataFrame, digest: str) -> pl.DataFrame:
    """The stays whose digest covers enough data to identify them (it is then odd), and is no other patient's."""
    is_telling = pl.col(f"seen_{digest}") % 2 == 1
    return earlier.filter(is_telling, pl.col("seen_patient_id").n_unique().over(f"seen_{digest}") == 1)


def _agrees(trait: str) -> pl.Expr:
    """Null where either stay lacks the trait."""
    current = pl.col(trait)
    seen = pl.col(f"seen_{trait}")
    if trait in TOLERANCES:
        return (current - seen).abs() <= TOLERANCES[trait]
    return current == seen


def _u_probabilities(seen: pl.DataFrame) -> dict[str, float]:
    """Fellegi and Sunter's u: how often each trait agrees between two different patients."""
    patients = seen.unique("patient_id", keep="first", maintain_order=True).select(*TRAITS)
    first, second = np.random.default_rng(0).integers(max(patients.height, 1), size=(2, 20_000))
    distinct = first != second
    pairs = patients[first[distinct]].hstack(patients[second[distinct]].rename(lambda name: f"seen_{name}"))
    shares = pairs.select(_agrees(trait).mean().fill_null(1) for trait in TRAITS).row(0, named=True)
    return {trait: max(share, 1 / (patients.height + 1)) for trait, share in shares.items()}


def _evidence(u_probabilities: dict[str, float]) -> pl.Expr:
    """The log odds that two stays are one."""
    weights = []
    for trait, against in AGAINST.items():
        agrees = _agrees(trait)
        in_favour = -math.log(u_probabilities[trait])
        weights.append(pl.when(agrees).then(in_favour).when(~agrees).then(-against).otherwise(0.0))
    return pl.sum_horizontal(weights)


def _ids_are_shared(pairs: pl.DataFrame, u_probabilities: dict[str, float]) -> bool:
    """Whether nearly all stays with the same ids agree in a trait that strangers seldom share."""
    seldom_shared = [trait for trait, probability in u_probabilities.items() if probability <= 0.15]
    for trait in seldom_shared:
        agreement = pairs.select(_agrees(trait)).to_series().drop_nulls()
        if len(agreement) >= MIN_PATIENTS and agreement.sum() >= 0.9 * len(agreement):
            return True
    return False


def _readmitted(namesakes: pl.DataFrame) -> pl.DataFrame:
    """Other stays of the same patients, if most who share an id also share a year of birth and a sex."""
    compared = namesakes.filter(_agrees("birth_year").is_not_null())
    alike = compared.filter(_agrees("birth_year"), _agrees("sex").fill_null(True))
    return alike if 2 * alike["patient_id"].n_unique() > compared["patient_id"].n_unique() else alike.clear()


def _most_exposed(pairs: pl.DataFrame) -> pl.DataFrame:
    """One split for each patient: train before validation, and validation before test."""
    split = pl.col("split").cast(pl.Enum(SPLITS)).min().cast(pl.String)
    return pairs.group_by("patient_id").agg(split)


def _traits(store: Store, stays: pl.DataFrame) -> pl.DataFrame:
    parts = [_part_traits(store, part) for part in stays.iter_slices(STAYS_PER_PART)]
    return pl.concat(parts)


def _part_traits(store: Store, stays: pl.DataFrame) -> pl.DataFrame:
    def opening(column: str, count: int | None) -> pl.DataFrame:
        items = stays.select("row", item=pl.Series(store.openings(column, stays["row"], count)))
        items = items.explode("item").drop_nulls("item").unnest("item")
        return items.with_columns(time="measured") if "measured" in items.columns else items

    static = _static(opening("static", None))
    measured = _measured(opening("events", OPENING_EVENTS))
    noted = _noted(opening("notes", 1))
    for traits in (static, measured, noted):
        stays = stays.join(traits, "row", "left", maintain_order="left")

    admitted = pl.col("admitted")
    age = pl.coalesce("age", (admitted - pl.col("born")) / YEAR, "stated_age")
    derived = stays.with_columns(
        age=age,
        birth_year=(admitted - pl.datetime(1970, 1, 1)) / YEAR + 1970 - age,
        length=pl.col("discharged") - admitted,
    )
    return derived.select("id", "patient_id", *(pl.col(name).cast(dtype) for name, dtype in TRAITS.items()))


def _static(values: pl.DataFrame) -> pl.DataFrame:
    name = pl.col("name").str.to_lowercase()
    sex = pl.col("category").str.to_lowercase().replace_strict(SEXES, default=None, return_dtype=pl.String)
    return (
        values.with_columns(mixed=_mixed(values["number"]), sex=pl.when(name.is_in(SEX_NAMES)).then(sex))
        .group_by("row")
        .agg(
            pl.col("sex").drop_nulls().first(),
            stated_age=pl.col("number").filter(name.is_in(AGE_NAMES)).first(),
            fields=pl.when(pl.col("number").count() > 1).then(pl.col("mixed").sum()),
        )
    )


def _measured(events: pl.DataFrame) -> pl.DataFrame:
    """A digest of the first day's first values, whatever their names, their order and their clock.

    It is odd if they are many enough to identify the stay.
    """
    time = pl.col("time")
    is_whole = (pl.len().over("row") < OPENING_EVENTS) | (time < time.max().over("row"))
    events = events.filter(is_whole, time < time.min().over("row") + DAY)
    is_telling = (pl.len() >= TELLING_EVENTS) & (pl.col("value").n_unique() >= TELLING_EVENTS // 2)
    digest = pl.col("mixed").sum() * 2 + is_telling.cast(pl.UInt64)
    return events.with_columns(mixed=_mixed(events["value"])).group_by("row").agg(measurements=digest)


def _noted(notes: pl.DataFrame) -> pl.DataFrame:
    """A digest of the first note, which is odd if the note is long enough to identify the stay."""
    digests = [
        int.from_bytes(blake2b(text, digest_size=7).digest()) * 2 + (len(text) >= TELLING_BYTES)
        for text in notes["text"].fill_null("").cast(pl.Binary)
    ]
    return notes.select("row").with_columns(note=pl.Series(digests, dtype=pl.UInt64))


def _mixed(numbers: pl.Series) -> pl.Series:
    """Each number's bits, scrambled as in SplitMix64 and cut so that they can be summed.

    Unlike a library's hash, it is the same in every release.
    """
    bits = numbers.fill_null(0).round_sig_figs(4).cast(pl.Float32).to_numpy().view(np.uint32).astype(np.uint64)
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return pl.Series(bits >> 24)
