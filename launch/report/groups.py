"""Subgroups of patients, and which of their counts may be shown."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from chartfuse.data.base.limits import MIN_PATIENTS

SUPPRESSED = f"< {MIN_PATIENTS} patients"
WITHHELD = "withheld"
WHY_WITHHELD = "A count is withheld where it and the total would give away a suppressed one."
WHY_ABOUT = "A count is approximate where it and the total would give away a suppressed one."
AGE_EDGES = [18, 45, 65, 80]
AGE_BANDS = ["under 18", "18 to 44", "45 to 64", "65 to 79", "80 or more"]
Division = dict[str, pl.Expr]
"""The name and test of each group. No sample is in two, and some may be in none."""


def divisions(people: pl.DataFrame) -> Iterator[Division]:
    """By age, sex, race and having notes. A category that few patients have is not even named."""
    bands = {
        f"age: {name}": pl.col("age").is_between(low, high, closed="left")
        for name, low, high in zip(AGE_BANDS, [0, *AGE_EDGES], [*AGE_EDGES, 1000], strict=True)
        if people["age"].is_between(low, high, closed="left").any()
    }
    if bands and people["age"].has_nulls():
        bands["age: not stated"] = pl.col("age").is_null()
    yield bands
    for trait in ("sex", "race"):
        patients = people.drop_nulls(trait).group_by(trait).agg(pl.col("patient_id").n_unique()).sort(trait)
        common = patients.filter(pl.col("patient_id") >= MIN_PATIENTS)[trait].to_list()
        division = {f"{trait}: {value}": pl.col(trait) == value for value in common}
        if common and not people[trait].is_in(common).fill_null(False).all():
            division[f"{trait}: not stated, or rare"] = ~pl.col(trait).is_in(common).fill_null(False)
        yield division
    if (people["notes"] > 0).n_unique() > 1:
        yield {"with notes": pl.col("notes") > 0, "without notes": pl.col("notes") == 0}


def is_small(people: pl.DataFrame) -> bool:
    return people["patient_id"].n_unique() < MIN_PATIENTS


def masks(people: pl.DataFrame, division: Division) -> dict[str, str]:
    """What stands in place of a count: of each small group, and of one more if the total would give those away."""
    parts = {name: group for name, test in division.items() if (group := people.filter(test)).height}
    masked = {name: SUPPRESSED for name, group in parts.items() if is_small(group)}

    shown = [name for name in parts if name not in masked]
    rest = _rest(people, [division[name] for name in shown])
    all_at_the_limit = rest.height == len(masked) * (MIN_PATIENTS - 1)
    if shown and rest.height and (is_small(rest) or all_at_the_limit):
        # A group that is barely large enough to show would leave only one way to make up the total.
        roomy = [name for name in shown if parts[name].height >= 2 * (MIN_PATIENTS - 1)]
        sizes = {name: parts[name].height for name in shown}
        withheld = min(roomy, key=sizes.__getitem__) if roomy else max(shown, key=sizes.__getitem__)
        masked[withheld] = WITHHELD
    return masked


def about(people: pl.DataFrame, division: Division, masked: dict[str, str]) -> int:
    """The withheld group's count, worked out from the counts that are shown. So it tells nothing more than they do."""
    hidden = _rest(people, [test for name, test in division.items() if name not in masked])
    small_groups = max(list(masked.values()).count(SUPPRESSED), 1)
    return max(hidden.height - small_groups * (MIN_PATIENTS // 2), MIN_PATIENTS)


def withheld_rows(people: pl.DataFrame, division: Division, columns: list[pl.DataFrame]) -> set[str]:
    """Where a division is crossed with `columns` that add up to `people`: the groups whose whole row is withheld.

    The totals of rows and columns are known. So at least two rows are withheld, and in each column they together hold
    no one, or enough patients.
    """
    if not columns:
        return set()

    def is_few(samples: pl.DataFrame) -> bool:
        return samples.height > 0 and is_small(samples)

    withheld = set(masks(people, division))
    withheld |= {name for name, test in division.items() if any(is_few(column.filter(test)) for column in columns)}
    sizes = {name: people.filter(test).height for name, test in division.items() if name not in withheld}
    for name in sorted(filter(sizes.get, sizes), key=sizes.__getitem__):
        shown = [test for other, test in division.items() if other not in withheld]
        if len(withheld) != 1 and not any(is_few(_rest(column, shown)) for column in columns):
            break
        withheld.add(name)
    return withheld


def count_cell(people: pl.DataFrame, test: pl.Expr) -> str:
    count = people.filter(test).height
    return f"{count:,} ({count / people.height:.1%})"


def count_cells(people: pl.DataFrame, division: Division) -> dict[str, str]:
    """Each group's count and share, as far as they may be given."""
    masked = masks(people, division)
    cells = {}
    for name, test in division.items():
        if name not in masked:
            cells[name] = count_cell(people, test)
        elif masked[name] == WITHHELD:
            count = about(people, division, masked)
            cells[name] = f"about {count:,} ({count / people.height:.0%})"
        else:
            cells[name] = SUPPRESSED
    return cells


def quartile_cell(people: pl.DataFrame, column: str) -> str:
    recorded = people.drop_nulls(column)
    if is_small(recorded):
        return SUPPRESSED
    lower, median, upper = (
        np.format_float_positional(quartile, precision=4, fractional=False, trim="-")
        for quartile in np.quantile(recorded[column].to_numpy(), [0.25, 0.5, 0.75])
    )
    return f"{median} ({lower} to {upper})"


def outcome_is_hidden(people: pl.DataFrame) -> bool:
    """Whether so few patients have a yes-or-no outcome, or lack it, that neither count may be given."""
    return any(map(is_small, people.partition_by("label")))


def _rest(people: pl.DataFrame, tests: list[pl.Expr]) -> pl.DataFrame:
    return people.filter(~pl.any_horizontal(False, *tests).fill_null(False))
