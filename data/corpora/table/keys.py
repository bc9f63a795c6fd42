"""Who and what each row of a table is: its id, its patient, its site and its time."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from hashlib import blake2b

import numpy as np
import polars as pl

from chartfuse.data.base.errors import InputError
from chartfuse.data.corpora.table.files import key
from chartfuse.data.corpora.table.guessing import DATE
from chartfuse.data.corpora.table.layout import Layout, Role
from chartfuse.data.record import Ledger, same_id
from chartfuse.data.tables.cells import Cells

TELLING_BYTES = 100
"""Equal rows with this much in them are one patient's. Shorter ones may be equal by chance."""


def read_keys(tables: Sequence[Cells], layout: Layout, ledger: Ledger, training: bool) -> pl.DataFrame:
    """Without a column for it, a row's id is its number from 1, and its patient is told by its id or its content."""
    height = sum(cells.frame.height for cells in tables)
    numbers = pl.Series(np.arange(1, height + 1)).cast(pl.String)
    ids = _ids(tables, layout, "id")
    if height == 1 and not training:  # it has nothing to be split or matched by, and should be scored at once
        name = numbers if ids is None or ids.has_nulls() else ids
        return pl.DataFrame([name.alias("id"), name.alias("patient_id")])

    patients = _ids(tables, layout, "patient")
    if training and ids is not None:
        _check_ids(tables, layout, ids)

    keys = {"id": numbers if ids is None else ids.fill_null("row " + numbers)}
    if patients is not None:
        keys["patient_id"] = same_id(patients) if training else same_id(patients).fill_null("row " + numbers)
    elif ids is not None:
        keys["patient_id"] = same_id(keys["id"])
    else:
        keys["patient_id"] = _content_ids(tables, layout, ledger if training else None)
    if (sites := _ids(tables, layout, "site")) is not None:
        keys["site"] = sites.str.to_uppercase() if _differ_in_case(sites) else sites
    if time := layout.name_of("time"):
        with nullcontext() if training else suppress(InputError):  # no prediction depends on it
            keys["admitted"] = pl.concat([_times(cells, key(time)) for cells in tables])
    return pl.DataFrame(keys)


def _ids(tables: Sequence[Cells], layout: Layout, role: Role) -> pl.Series | None:
    name = layout.name_of(role)
    if name is None or not any(key(name) in cells.headers for cells in tables):
        return None
    return pl.concat([cells.ids(key(name)) for cells in tables])


def _differ_in_case(names: pl.Series) -> bool:
    return names.str.to_uppercase().n_unique() < names.n_unique()


def _check_ids(tables: Sequence[Cells], layout: Layout, ids: pl.Series) -> None:
    column = key(layout.name_of("id") or "")
    repeated = ~same_id(ids).is_first_distinct()
    start = 0
    for cells in tables:
        rows = slice(start, start + cells.frame.height)
        cells.refuse(column, ids[rows].is_null(), "each row needs its id. Fill it in, or leave out --id")
        cells.refuse(column, repeated[rows], "an earlier row has this id. If it names the patient, use --patient")
        start = rows.stop


def _times(cells: Cells, column: str) -> pl.Series:
    """A year or a month stands for its first day, which only orders the rows."""
    words = cells.filled(column)
    days = words.str.replace(r"^([12]\d{3})(\.0)?$", "$1-01").str.replace(r"^([12]\d{3})[-/](\d\d?)$", "$1-$2-01")
    return cells.over(cells.frame.with_columns(days)).times(column, placeholders=days.equals(words))


def _content_ids(tables: Sequence[Cells], layout: Layout, ledger: Ledger | None) -> pl.Series:
    """A digest of each row but its label, so that neither the rows' order nor an option changes the split."""
    columns = sorted({key(column.name) for column in layout.columns})
    contents = pl.concat(_plain_rows(cells, columns) for cells in tables)
    digests = [blake2b(content, digest_size=8).hexdigest() for content in contents.cast(pl.Binary)]
    is_telling = contents.str.len_bytes() >= TELLING_BYTES
    rows = pl.DataFrame({"digest": digests, "is_telling": is_telling}, {"digest": pl.String, "is_telling": pl.Boolean})
    occurrence = pl.when("is_telling").then(0).otherwise(pl.int_range(pl.len()).over("digest"))
    ids = rows.select(pl.format("{}-{}", "digest", occurrence)).to_series()
    if ledger and (repeats := len(ids) - ids.n_unique()):
        ledger.noted["rows that repeat another, and share its split"] += repeats
    return ids


def _plain_rows(cells: Cells, columns: list[str]) -> pl.Series:
    """Rows without what depends on the program that saved them: case, marks, zeros at the ends, and dates."""
    stack = pl.concat([cells.raw(column) for column in columns])
    spellings = stack.unique().drop_nulls()
    words = cells.over(spellings.to_frame("cell")).words("cell")
    plain = words.str.to_lowercase().str.replace_all(r"[^\p{L}\d]", "").str.strip_chars("0")
    plain = plain.replace({"true": "1", "false": "", "none": ""})
    plain = plain.set((plain == "") | words.str.contains(DATE), None)

    stack = stack.replace_strict(spellings, plain, default=None, return_dtype=pl.String)
    height = cells.frame.height
    kept = pl.DataFrame([stack.slice(place * height, height).alias(name) for place, name in enumerate(columns)])
    return kept.select(pl.concat_str(pl.all(), separator=" ", ignore_nulls=True)).to_series()
