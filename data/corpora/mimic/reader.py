"""Streams the tables of events and notes, and joins their rows to the stays."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from functools import partial
from pathlib import Path

import polars as pl

from chartfuse.data.base.console import progress
from chartfuse.data.base.documents import read_yaml
from chartfuse.data.corpora.mimic.copies import Copies
from chartfuse.data.corpora.mimic.edition import DISCHARGE_SUMMARY, Edition
from chartfuse.data.corpora.mimic.files import open_tables
from chartfuse.data.corpora.mimic.measurements import MEASURED, measurements
from chartfuse.data.corpora.mimic.mimic3 import Mimic3
from chartfuse.data.corpora.mimic.mimic4 import Mimic4
from chartfuse.data.corpora.mimic.stays import read_stays
from chartfuse.data.corpora.mimic.variables import FORMAT_1_VARIABLES, SHIPPED_VARIABLES, Variables
from chartfuse.data.corpora.timelines import Timelines
from chartfuse.data.record import Ledger, both_times, same_id
from chartfuse.data.tables.cells import Cells

LEAD = "-24h"  # a lab result or a report without an admission may precede its stay by this much


def read_mimic(
    edition: Edition,
    paths: Sequence[Path],
    ledger: Ledger,
    variables: Path | str | None = None,
    columns: Mapping[str, str] | None = None,
    format_1: bool = False,
) -> Iterator[pl.DataFrame]:
    if format_1 and not variables:
        variables = FORMAT_1_VARIABLES
    wanted = _variables(variables or None, ledger)
    tables = open_tables(edition, paths, columns, ledger)
    stays = read_stays(edition, tables, ledger)
    places = stays.select("patient_id", "admitted", "discharged", hadm_id=same_id(pl.col("id"))).with_row_index("stay")

    timelines = Timelines(stays, ledger)
    copies = Copies(wanted, ledger, edition.has_late_copies)
    timed = (*MEASURED, "prescriptions", *map(str.lower, edition.note_tables))
    for key in [key for key in timed if key in tables]:
        name = tables[key].name
        has_notes = name in edition.note_tables
        with progress(name, None, " rows", unit_scale=True) as bar:
            for cells in tables[key].table.blocks():
                if key in MEASURED:
                    rows = measurements(cells, wanted, name, ledger, format_1)
                elif has_notes:
                    rows = _notes(edition, cells, name, wanted.delays.of("report"), ledger)
                else:
                    rows = _prescriptions(edition, cells, name, wanted, ledger)
                rows = rows.with_columns(**both_times(pl.col("time"), pl.col("known")))
                rows = ledger.keep(rows, pl.col("time").is_not_null(), f"{name} rows without a time")
                rows = ledger.keep(_placed(rows, places), pl.col("stay").is_not_null(), f"{name} rows of no known stay")

                if has_notes and not (format_1 and edition.in_format_1):
                    rows = _summaries_after_discharge(rows, places, ledger)
                if format_1:  # which had one time, and kept every copy
                    rows = rows.with_columns(time="known")
                elif key in MEASURED:
                    rows = copies.hold(rows, from_lab=key == "labevents")
                timelines.add("notes" if has_notes else "events", rows)
                bar.update(cells.frame.height)

    for rows in copies.originals(stays.height):
        timelines.add("events", rows)
    yield from timelines.stays()


read_mimic3 = partial(read_mimic, Mimic3())
read_mimic4 = partial(read_mimic, Mimic4())


def _variables(path: Path | str | None, ledger: Ledger) -> Variables:
    """The table that is named, or else the one that a model's training data was read with, or else the shipped one."""
    if path is None and "variables" in ledger.reading:
        variables = Variables.parse(ledger.reading["variables"], "The model's table of variables")
    else:
        path = Path(path or SHIPPED_VARIABLES).expanduser()
        variables = Variables.parse(read_yaml(path), path)
    ledger.reading["variables"] = variables.model_dump(mode="json")
    ledger.units |= {name: variable.unit for name, variable in variables.variables.items() if variable.unit}
    return variables


def _prescriptions(edition: Edition, cells: Cells, table: str, variables: Variables, ledger: Ledger) -> pl.DataFrame:
    drugs = cells.words("drug")
    classes = [(drug, name) for drug in drugs.unique().drop_nulls() for name in variables.classes(drug)]
    rows = pl.DataFrame([same_id(cells.ids("hadm_id")), drugs, edition.prescribed(cells).alias("time")])
    rows = rows.join(pl.DataFrame(classes, dict.fromkeys(("drug", "name"), pl.String), orient="row"), "drug", "left")
    rows = ledger.keep(rows, pl.col("name").is_not_null(), f"{table} rows of other drugs")
    return rows.with_columns(value=1, known="time")


def _notes(edition: Edition, cells: Cells, table: str, report_delay: timedelta, ledger: Ledger) -> pl.DataFrame:
    rows = edition.notes(table, cells, report_delay).with_columns(
        same_id(cells.ids("hadm_id")), patient_id=same_id(cells.ids("subject_id"))
    )
    rows = ledger.keep(rows, pl.col("withdrawn").ne_missing(True), f"{table} rows marked as errors")
    return ledger.keep(rows, pl.col("text").fill_null("") != "", f"{table} rows without text")


def _summaries_after_discharge(notes: pl.DataFrame, places: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """A discharge summary tells how the stay ended, whatever date it bears."""
    is_summary = pl.col("kind").str.to_lowercase().eq_missing(DISCHARGE_SUMMARY.lower())
    discharged = pl.col("discharged")
    notes = notes.join(places.select("stay", "discharged"), "stay")
    notes = ledger.keep(notes, ~is_summary | discharged.is_not_null(), "discharge summaries of stays without an end")
    after_discharge = pl.when(is_summary).then(discharged + timedelta(seconds=1))
    return notes.with_columns(known=pl.max_horizontal("known", after_discharge))


def _placed(rows: pl.DataFrame, places: pl.DataFrame) -> pl.DataFrame:
    """Give each row its `stay`. One without an admission joins the patient's stay, or the day before it."""
    # A block names a few hundred of MIMIC-IV's half a million stays, and a left join would hash them all.
    named = places.filter(pl.col("hadm_id").is_in(rows["hadm_id"].unique().implode()))
    placed = rows.join(named.select("hadm_id", "stay"), "hadm_id", "left")
    if "patient_id" not in rows.columns or not rows["patient_id"].count():
        return placed
    loose = rows.filter(pl.col("hadm_id").is_null()).with_row_index("loose")
    time = pl.col("time")
    during = (time >= pl.col("admitted").dt.offset_by(LEAD)) & (time <= pl.col("discharged")).fill_null(True)
    matches = loose.join(places, "patient_id").filter(during).select("loose", "stay")
    return pl.concat([placed.drop_nulls("hadm_id"), loose.join(matches, "loose", "left").drop("loose")])
