"""Table 1: who the patients of a split were, in all and by outcome.

There is one for the training split and one for the reported split. None is of the whole cohort: less the splits'
counts, which the report also gives, its totals would give away the small ones.
"""

from collections.abc import Iterator

import polars as pl

from chartfuse.data.audit.survey import DEMOGRAPHICS
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.tasks.identity import AGE_NAMES
from chartfuse.launch.report.characteristics import VALUE
from chartfuse.launch.report.evidence import Evidence
from chartfuse.launch.report.groups import (
    WITHHELD,
    Division,
    count_cell,
    count_cells,
    divisions,
    is_small,
    masks,
    quartile_cell,
    withheld_rows,
)
from chartfuse.launch.report.page import Table

MOST_OUTCOMES = 6
MOST_CATEGORIES = 10
MOST_CODES = 5
CAPTION = (
    "Table 1, of the {split} samples: median (quartiles) or count (share), as known at the prediction time. "
    "A variable with no line for it has nothing missing. A line's counts by outcome are withheld where one is of "
    f"under {MIN_PATIENTS} patients, or would give such a count away."
)

type Row = list[object]


def tables_one(evidence: Evidence) -> Iterator[Table]:
    people = evidence.people
    if evidence.characteristics is not None and evidence.characteristics.width:
        people = people.hstack(evidence.characteristics[people["row"]])
    traits = list(divisions(people))
    caption = CAPTION
    if evidence.recipe.task.definition.warns:
        people = people.with_columns(pl.col("label").max().over("patient_id"))
        people = people.filter(pl.col("patient_id").is_first_distinct())
        caption += " These are each patient's first sample, by whether any of their windows held the event."
    elif "by_time" in evidence.metrics:
        people = people.filter(at=evidence.recipe.task.at[0])

    for split in ("train", evidence.split):
        samples = people.filter(split=split)
        if is_small(samples):
            continue
        outcomes = _outcomes(evidence, samples)
        rows = [["samples", samples.height, *(samples.filter(test).height for test in outcomes.values())]]
        if evidence.outcome.is_amount:
            rows += _amount_rows(samples, "label", "the outcome", outcomes)
        if evidence.outcome.is_timed:
            rows += _amount_rows(samples, "followed", "follow-up", outcomes)
        rows += _rows(samples, traits, outcomes)
        yield Table(f"table-1-{split}", caption.format(split=split), ["", "all", *outcomes], rows)


def _outcomes(evidence: Evidence, samples: pl.DataFrame) -> Division:
    """The table's columns. There are none if the classes are many, or if the size of one may not be given."""
    if not (evidence.outcome.has_classes or evidence.outcome.counts_events):
        return {}
    labels = samples["label"].unique().sort()
    names = ["no outcome", "outcome"] if evidence.outcome.counts_events else map(evidence.class_name, labels)
    if not 1 < len(labels) <= MOST_OUTCOMES:
        return {}
    outcomes = {name: pl.col("label") == label for name, label in zip(names, labels, strict=True)}
    return {} if masks(samples, outcomes) else outcomes


def _rows(samples: pl.DataFrame, traits: list[Division], outcomes: Division) -> Iterator[Row]:
    """Age, sex and race are divided as elsewhere in the report, so that no table gives a count that another hides."""
    described = {name for trait, names in DEMOGRAPHICS.items() if samples[trait].count() for name in names}
    if samples["age"].count():
        described |= set(AGE_NAMES)
        yield _quartile_row(samples, "age", "age", outcomes)
    people = samples.drop(f"^{VALUE}.*$")
    for division in traits:
        yield from _count_rows(people, division, outcomes).values()

    for column in samples.select(f"^{VALUE}.*$"):
        title = column.name.removeprefix(VALUE)
        if title.lower().partition(" (")[0] in described:
            continue
        values = samples.select("patient_id", "label").with_columns(value=column)
        if column.dtype == pl.String:
            yield from _category_rows(values, title, outcomes)
        elif codes := _codes(column):
            words = pl.col("value").replace_strict(codes, return_dtype=pl.String)
            yield from _category_rows(values.with_columns(words), title, outcomes)
        else:
            yield from _amount_rows(values, "value", title, outcomes)


def _codes(numbers: pl.Series) -> dict[float, str]:
    """Words for a few whole numbers, whose counts say more than their quartiles."""
    distinct = numbers.drop_nulls().unique()
    if len(distinct) > MOST_CODES or not (distinct == distinct.round()).all():
        return {}
    if set(distinct) == {0, 1}:
        return {0.0: "no", 1.0: "yes"}
    return {number: f"{number:.0f}" for number in distinct}


def _amount_rows(values: pl.DataFrame, column: str, title: str, outcomes: Division) -> Iterator[Row]:
    yield _quartile_row(values, column, title, outcomes)
    if values[column].has_nulls():
        missing = f"{title}: missing"
        division = {"recorded": pl.col(column).is_not_null(), missing: pl.col(column).is_null()}
        yield _count_rows(values, division, outcomes)[missing]


def _quartile_row(values: pl.DataFrame, column: str, title: str, outcomes: Division) -> Row:
    values = values.select(dict.fromkeys(["patient_id", "label", column]).keys())
    groups = [values, *(values.filter(test) for test in outcomes.values())]
    return [title, *(quartile_cell(group, column) for group in groups)]


def _category_rows(values: pl.DataFrame, title: str, outcomes: Division) -> Iterator[Row]:
    """A category that few patients have is not even named."""
    value = pl.col("value")
    counted = values.drop_nulls("value").group_by("value").agg(patients=pl.col("patient_id").n_unique())
    common = counted.filter(pl.col("patients") >= MIN_PATIENTS).sort("patients", "value", descending=[True, False])
    named = common["value"].head(MOST_CATEGORIES).sort().to_list()

    division = {f"{title}: {category}": value == category for category in named}
    if len(named) < counted.height:
        division[f"{title}: any other value"] = ~value.is_in(named)
    if values["value"].has_nulls():
        division[f"{title}: missing value"] = value.is_null()
    yield from _count_rows(values, division, outcomes).values()


def _count_rows(people: pl.DataFrame, division: Division, outcomes: Division) -> dict[str, Row]:
    groups = [people.filter(test) for test in outcomes.values()]
    withheld = withheld_rows(people, division, groups)
    rows: dict[str, Row] = {}
    for name, in_all in count_cells(people, division).items():
        cells = [WITHHELD if name in withheld else count_cell(group, division[name]) for group in groups]
        rows[name] = [name, in_all, *cells]
    return rows
