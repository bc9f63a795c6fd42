"""Subgroups of patients, and which of their counts may be shown."""

from collections.abc import Iterator

import polars as pl

from chartfuse.data.settings import MIN_PATIENTS

SUPPRESSED, WITHHELD = f"< {MIN_PATIENTS} patients", "withheld"
WHY_WITHHELD = "A count is withheld where it and the total would give away a suppressed one."
AGE_EDGES, AGE_BANDS = [18, 45, 65, 80], ["under 18", "18 to 44", "45 to 64", "65 to 79", "80 or more"]
Division = dict[str, pl.Expr]
"""The name and test of each group. No sample is in two, and some may be in none."""


def divisions(people: pl.DataFrame) -> Iterator[Division]:
    """By sex, race, age and having notes. A category that few patients have is not even named."""
    for trait in ("sex", "race"):
        patients = people.drop_nulls(trait).group_by(trait).agg(pl.col("patient_id").n_unique()).sort(trait)
        common = patients.filter(pl.col("patient_id") >= MIN_PATIENTS)[trait].to_list()
        division = {f"{trait}: {value}": pl.col(trait) == value for value in common}
        if common and not people[trait].is_in(common).fill_null(False).all():
            division[f"{trait}: not stated, or rare"] = ~pl.col(trait).is_in(common).fill_null(False)
        yield division
    yield {
        f"age: {name}": pl.col("age").is_between(low, high, closed="left")
        for name, low, high in zip(AGE_BANDS, [0, *AGE_EDGES], [*AGE_EDGES, 1000], strict=True)
        if people["age"].is_between(low, high, closed="left").any()
    }
    if (people["notes"] > 0).n_unique() > 1:
        yield {"with notes": pl.col("notes") > 0, "without notes": pl.col("notes") == 0}


def is_small(people: pl.DataFrame) -> bool:
    return people["patient_id"].n_unique() < MIN_PATIENTS


def masks(people: pl.DataFrame, division: Division) -> dict[str, str]:
    """What stands in place of a count: of each small group, and of the next smallest if the rest would be few."""
    parts = {name: own for name, test in division.items() if (own := people.filter(test)).height}
    masked = {name: SUPPRESSED for name, own in parts.items() if is_small(own)}
    shown = [name for name in parts if name not in masked]
    rest = people.filter(~pl.any_horizontal(False, *(division[name] for name in shown)).fill_null(False))
    if shown and rest.height and is_small(rest):
        masked[min(shown, key=lambda name: parts[name].height)] = WITHHELD
    return masked
