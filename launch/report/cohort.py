"""Who was studied: the flow from raw rows to splits, their characteristics, and what is missing."""

from collections.abc import Iterator

import polars as pl

from chartfuse.data.tasks.settings import SPLITS
from chartfuse.launch.report import figures
from chartfuse.launch.report.evidence import Evidence
from chartfuse.launch.report.groups import SUPPRESSED, WHY_ABOUT, WITHHELD, Division, about, divisions, is_small, masks
from chartfuse.launch.report.page import Block, Figure, Section, Table, Text

MODALITIES = {"fields": "static fields", "measurements": "measurements", "notes": "notes"}


def cohort(evidence: Evidence) -> Section:
    people, manifest, excluded = evidence.people, evidence.manifest, evidence.excluded
    splits = {name: people.filter(split=name) for name in (*SPLITS, "external") if name in people["split"]}
    times = len(evidence.recipe.task.at) if "by_time" in evidence.metrics else 1
    stays = f"{manifest.kept['stays']:,} {manifest.traits.records}" + f", at {times} times" * (times > 1)
    stages = [("Raw files", _losses(manifest.dropped)), (stays, _losses(excluded)), (f"{people.height:,} samples", [])]
    ends = [
        f"{name}: {own.height:,} samples\nof {own['patient_id'].n_unique():,} patients" for name, own in splits.items()
    ]
    steps = (("reading", manifest.dropped), ("cohort", excluded), ("inputs", evidence.left_out))
    absent = [row for name, words in MODALITIES.items() for row in _shares(splits, {words: pl.col(name) == 0})]
    blocks: list[Block] = [
        Figure(
            "flow",
            "From raw rows to splits. Each line is what was left out, and why.",
            figures.flow(stages, ends),
            True,
        ),
        Table(
            "characteristics",
            f"Characteristics of the samples. {WHY_ABOUT}",
            ["", *splits],
            list(_characteristics(evidence, splits)),
        ),
        Table("missingness", "Samples with none of a modality by their prediction time.", ["without", *splits], absent),
    ]
    if evidence.left_out:
        blocks.append(Text(f"Left out of the kept samples' inputs: {'; '.join(_losses(evidence.left_out))}.", "aside"))
    counts = [[step, reason, count] for step, each in steps for reason, count in each.items()]
    return Section(
        "Cohort",
        [*blocks, Table("exclusions", "Every exclusion.", ["step", "reason", "count"], counts, 2, shown=False)],
    )


def _characteristics(evidence: Evidence, splits: dict[str, pl.DataFrame]) -> Iterator[list[object]]:
    yield ["samples", *(own.height for own in splits.values())]
    amounts = {"age": "age", "measurements": "measurements", "notes": "notes"}
    for name, words in (amounts | ({"label": "label"} if evidence.outcome.is_amount else {})).items():
        if evidence.people[name].count() and (evidence.people[name] != 0).any():
            yield [f"{words}, median (quartiles)", *(_quartiles(own.drop_nulls(name), name) for own in splits.values())]
    outcome = [{"with the outcome": pl.col("label") == 1}] if evidence.outcome.is_event else []
    for division in (*outcome, *divisions(evidence.people)):
        yield from _shares(splits, division)


def _quartiles(people: pl.DataFrame, name: str) -> str:
    return (
        SUPPRESSED
        if is_small(people)
        else "{1:,.4g} ({0:,.4g} to {2:,.4g})".format(*map(people[name].quantile, (0.25, 0.5, 0.75)))
    )


def _shares(splits: dict[str, pl.DataFrame], division: Division) -> Iterator[list[object]]:
    columns = [_cells(people, division) for people in splits.values()]
    for name in division:
        yield [name, *(column[name] for column in columns)]


def _cells(people: pl.DataFrame, division: Division) -> dict[str, str]:
    masked, cells = masks(people, division), {}
    for name, test in division.items():
        if name not in masked:
            count = people.filter(test).height
            cells[name] = f"{count:,} ({count / people.height:.1%})"
        elif masked[name] == WITHHELD:
            count = about(people, division, masked)
            cells[name] = f"about {count:,} ({count / people.height:.0%})"
        else:
            cells[name] = SUPPRESSED
    return cells


def _losses(counts: dict[str, int]) -> list[str]:
    return [f"{count:,}: {reason}" for reason, count in counts.items() if count]
