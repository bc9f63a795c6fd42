"""Who was studied: the flow from raw rows to splits, their characteristics, and what is missing."""

from collections.abc import Iterator

import polars as pl

from chartfuse.data.settings import MIN_PATIENTS, SPLITS
from chartfuse.launch.report import figures
from chartfuse.launch.report.evidence import Evidence
from chartfuse.launch.report.page import Block, Figure, Section, Table, Text

SUPPRESSED = f"< {MIN_PATIENTS} patients"
AGE_EDGES, AGE_BANDS = [18, 45, 65, 80], ["under 18", "18 to 44", "45 to 64", "65 to 79", "80 or more"]
MODALITIES = {"fields": "static fields", "measurements": "measurements", "notes": "notes"}


def cohort(evidence: Evidence) -> Section:
    people, manifest, excluded = evidence.people, evidence.manifest, evidence.excluded
    splits = {name: people.filter(split=name) for name in (*SPLITS, "external") if name in people["split"]}
    times = len(evidence.recipe.task.at) if "by_time" in evidence.metrics else 1
    stays = (
        f"{manifest.kept['stays']:,} {'cases' if manifest.corpus == 'neiss' else 'stays'}"
        + f", at {times} times" * (times > 1)
    )
    stages = [("Raw files", _losses(manifest.dropped)), (stays, _losses(excluded)), (f"{people.height:,} samples", [])]
    ends = [
        f"{name}: {own.height:,} samples\nof {own['patient_id'].n_unique():,} patients" for name, own in splits.items()
    ]
    steps = (("reading", manifest.dropped), ("cohort", excluded), ("inputs", evidence.left_out))
    absent = [
        [words, *(_share(own, pl.col(name) == 0) for own in splits.values())] for name, words in MODALITIES.items()
    ]
    blocks: list[Block] = [
        Figure(
            "flow",
            "From raw rows to splits. Each line is what was left out, and why.",
            figures.flow(stages, ends),
            True,
        ),
        Table(
            "characteristics",
            "Characteristics of the samples.",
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


def groups(people: pl.DataFrame) -> Iterator[tuple[str, pl.Expr]]:
    """Each subgroup's name and test. A category that few patients have is not even named."""
    for trait in ("sex", "race"):
        patients = people.drop_nulls(trait).group_by(trait).agg(pl.col("patient_id").n_unique()).sort(trait)
        common = patients.filter(pl.col("patient_id") >= MIN_PATIENTS)[trait].to_list()
        yield from ((f"{trait}: {value}", pl.col(trait) == value) for value in common)
        if common and not people[trait].is_in(common).fill_null(False).all():
            yield f"{trait}: not stated, or rare", ~pl.col(trait).is_in(common).fill_null(False)
    for name, low, high in zip(AGE_BANDS, [0, *AGE_EDGES], [*AGE_EDGES, 1000], strict=True):
        if people["age"].is_between(low, high, closed="left").any():
            yield f"age: {name}", pl.col("age").is_between(low, high, closed="left")
    if (people["notes"] > 0).n_unique() > 1:
        yield from (("with notes", pl.col("notes") > 0), ("without notes", pl.col("notes") == 0))


def is_small(people: pl.DataFrame) -> bool:
    return people["patient_id"].n_unique() < MIN_PATIENTS


def _characteristics(evidence: Evidence, splits: dict[str, pl.DataFrame]) -> Iterator[list[object]]:
    yield ["samples", *(own.height for own in splits.values())]
    amounts = {"age": "age", "measurements": "measurements", "notes": "notes"}
    for name, words in (amounts | ({"label": "label"} if evidence.target.kind == "regression" else {})).items():
        if evidence.people[name].count() and (evidence.people[name] != 0).any():
            yield [f"{words}, median (quartiles)", *(_quartiles(own.drop_nulls(name), name) for own in splits.values())]
    outcome = [("with the outcome", pl.col("label") == 1)] if evidence.target.kind == "binary" else []
    for name, test in (*outcome, *groups(evidence.people)):
        yield [name, *(_share(own, test) for own in splits.values())]


def _quartiles(people: pl.DataFrame, name: str) -> str:
    return (
        SUPPRESSED
        if is_small(people)
        else "{1:,.4g} ({0:,.4g} to {2:,.4g})".format(*map(people[name].quantile, (0.25, 0.5, 0.75)))
    )


def _share(people: pl.DataFrame, test: pl.Expr) -> str:
    own = people.filter(test)
    return SUPPRESSED if own.height and is_small(own) else f"{own.height:,} ({own.height / people.height:.1%})"


def _losses(counts: dict[str, int]) -> list[str]:
    return [f"{count:,}: {reason}" for reason, count in counts.items() if count]
