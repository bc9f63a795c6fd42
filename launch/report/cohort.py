"""Who was studied: the flow from raw rows to splits, their characteristics, and what is missing."""

from collections.abc import Iterator

import polars as pl

from chartfuse.data.tasks.settings import SPLITS
from chartfuse.launch.report import figures
from chartfuse.launch.report.evidence import Evidence
from chartfuse.launch.report.groups import WHY_ABOUT, Division, count_cells, divisions, quartile_cell
from chartfuse.launch.report.page import Block, Figure, Section, Table, Text
from chartfuse.launch.report.table_one import tables_one

MODALITIES = {"fields": "static fields", "measurements": "measurements", "notes": "notes"}


def cohort(evidence: Evidence) -> Section:
    people = evidence.people
    splits = {name: people.filter(split=name) for name in (*SPLITS, "external") if name in people["split"]}
    blocks: list[Block] = [
        _flow(evidence, splits),
        Table(
            "characteristics",
            f"Characteristics of the samples. {WHY_ABOUT}",
            ["", *splits],
            list(_characteristics(evidence, splits)),
        ),
        _missingness(splits),
        *tables_one(evidence),
    ]
    if evidence.left_out:
        blocks.append(Text(f"Left out of the kept samples' inputs: {'; '.join(_losses(evidence.left_out))}.", "aside"))
    blocks.append(_exclusions(evidence))
    return Section("Cohort", blocks)


def _flow(evidence: Evidence, splits: dict[str, pl.DataFrame]) -> Figure:
    manifest = evidence.manifest
    stays = f"{manifest.kept['stays']:,} {manifest.traits.records}"
    if "by_time" in evidence.metrics and len(evidence.recipe.task.at) > 1:
        stays += f", at {len(evidence.recipe.task.at)} times"

    stages = [
        ("Raw files", _losses(manifest.dropped)),
        (stays, _losses(evidence.excluded)),
        (f"{evidence.people.height:,} samples", []),
    ]
    ends = [
        f"{name}: {samples.height:,} samples\nof {samples['patient_id'].n_unique():,} patients"
        for name, samples in splits.items()
    ]
    caption = "From raw rows to splits. Each line is what was left out, and why."
    return Figure("flow", caption, figures.flow(stages, ends), wide=True)


def _missingness(splits: dict[str, pl.DataFrame]) -> Table:
    rows = [row for name, words in MODALITIES.items() for row in _shares(splits, {words: pl.col(name) == 0})]
    return Table("missingness", "Samples with none of a modality by their prediction time.", ["without", *splits], rows)


def _exclusions(evidence: Evidence) -> Table:
    steps = {"reading": evidence.manifest.dropped, "cohort": evidence.excluded, "inputs": evidence.left_out}
    rows = [[step, reason, count] for step, counts in steps.items() for reason, count in counts.items()]
    return Table("exclusions", "Every exclusion.", ["step", "reason", "count"], rows, words=2, shown=False)


def _characteristics(evidence: Evidence, splits: dict[str, pl.DataFrame]) -> Iterator[list[object]]:
    yield ["samples", *(samples.height for samples in splits.values())]

    amounts = ["age", "measurements", "notes"]
    if evidence.outcome.is_amount:
        amounts.append("label")
    if evidence.outcome.is_timed:
        amounts.append("followed")
    for name in amounts:
        if evidence.people[name].count() and (evidence.people[name] != 0).any():
            cells = [quartile_cell(samples, name) for samples in splits.values()]
            yield [f"{name}, median (quartiles)", *cells]

    if evidence.outcome.counts_events:
        yield from _shares(splits, {"with the outcome": pl.col("label") == 1})
    for division in divisions(evidence.people):
        yield from _shares(splits, division)


def _shares(splits: dict[str, pl.DataFrame], division: Division) -> Iterator[list[object]]:
    columns = [count_cells(people, division) for people in splits.values()]
    for name in division:
        yield [name, *(column[name] for column in columns)]


def _losses(counts: dict[str, int]) -> list[str]:
    return [f"{count:,}: {reason}" for reason, count in counts.items() if count]
