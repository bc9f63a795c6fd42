"""Tells from a table's first rows what its headers do not: markers of missing values, and how deaths are written."""

from collections.abc import Mapping

import polars as pl

from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.corpora.emr.draft_times import FILL_IN, SampledTable
from chartfuse.data.corpora.emr.spelling import value_key
from chartfuse.data.tables.cells import as_flags

MARKERS = (-9999.0, -999.0, -99.0, -9.0, -1.0, 999.0, 9999.0, 99999.0)
"""The numbers that exports write in place of a missing value."""
MARKER_RATIO = 3
"""A positive marker is at least this many times the largest real value."""
OUTCOMES = {
    **dict.fromkeys(("dead", "death", "deceased", "died", "expired", "死亡"), 1),
    **dict.fromkeys(("alive", "survived", "存活", "治愈", "好转", "未愈", "医嘱离院"), 0),
}
MOST_OUTCOMES = 12
"""A column with more spellings may hold prose, which a draft does not quote."""
STAY_FACT_SHARE = 0.9


def markers_in_columns(table: SampledTable, places: Mapping[str, int]) -> dict[str, list[int]]:
    columns = (
        table.first_cells(place).to_frame("value").with_columns(name=pl.lit(name)) for name, place in places.items()
    )
    return _markers(pl.concat(columns)) if places else {}


def markers_in_rows(table: SampledTable) -> dict[str, list[int]]:
    """Of a long table."""
    if "name" not in table.found:
        return {}
    return _markers(
        pl.DataFrame({"name": table.first_names(table.found["name"]), "value": table.first_cells(table.found["value"])})
    )


def _markers(values: pl.DataFrame) -> dict[str, list[int]]:
    """For each `name`, the markers that lie apart from its other values. A base excess of -1 or -9 does not."""
    value = pl.col("value")
    values = values.with_columns(value.str.replace(",", ".").cast(pl.Float64, strict=False)).drop_nulls()
    is_marker = value.is_in(MARKERS)
    others = value.filter(~is_marker)
    lowest = others.min().over("name")
    highest = others.max().over("name")
    is_apart = (
        pl.when(value == -1)
        .then(lowest > 0)  # beside 0, it may be a step of a scale
        .when(value < 0)
        .then(lowest >= 0)
        .otherwise(value >= MARKER_RATIO * highest)
        .fill_null(True)
    )
    marked = values.filter(is_marker, is_apart, pl.len().over("name") >= MIN_PATIENTS)
    return dict(marked.group_by("name", maintain_order=True).agg(value.unique().sort().cast(pl.Int64)).iter_rows())


def outcome_meanings(cells: pl.Series) -> dict[str, int | str]:
    """What each spelling in a column of deaths means, unless all are yes or no. A code such as 5 is not guessed."""
    spellings = cells.drop_nulls().unique().sort()
    if not as_flags(spellings).has_nulls() or len(spellings) > MOST_OUTCOMES:
        return {}
    return {spelling: OUTCOMES.get(value_key(spelling), FILL_IN) for spelling in spellings}


def stay_facts(table: SampledTable, places: Mapping[str, int]) -> list[str]:
    """The columns of a wide table that describe the whole stay, as its cost or its length does.

    They are filled from a stay's first row on, and never change. As measurements they would be known from that row.
    """
    if "stay_id" not in table.found:
        return []
    stay = table.first_cells(table.found["stay_id"]).fill_null(strategy="forward")
    facts = []
    for header, place in places.items():
        cell = pl.col("cell")
        stays = (
            pl.DataFrame({"stay": stay, "cell": table.first_cells(place)})
            .group_by("stay")
            .agg(rows=pl.len(), opens=cell.first().is_not_null(), changes=cell.drop_nulls().n_unique() > 1)
        )
        stays = stays.filter(pl.col("rows") > 1)
        if (
            stays.height >= MIN_PATIENTS
            and not stays["changes"].any()
            and stays["opens"].sum() >= STAY_FACT_SHARE * stays.height
        ):
            facts.append(header)
    return facts
