"""MIMIC-III's tables and columns."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import ClassVar

import polars as pl

from chartfuse.data.corpora.mimic.edition import ADMISSION_COLUMNS, RADIOLOGY, Edition, icd_codes
from chartfuse.data.record import note_text
from chartfuse.data.tables.cells import Cells


class Mimic3(Edition):
    title = "MIMIC-III"
    tables: ClassVar[Mapping[str, Sequence[str]]] = {
        "ADMISSIONS": ADMISSION_COLUMNS,
        "PATIENTS": ("subject_id", "gender", "dob", "dod"),
        "ICUSTAYS": ("hadm_id", "intime", "first_careunit"),
        "DIAGNOSES_ICD": ("hadm_id", "seq_num", "icd9_code"),
        "CHARTEVENTS": ("itemid", "hadm_id", "charttime", "storetime", "value", "valuenum", "error"),
        "LABEVENTS": ("itemid", "hadm_id", "subject_id", "charttime", "value", "valuenum"),
        "OUTPUTEVENTS": ("itemid", "hadm_id", "charttime", "storetime", "value", "iserror"),
        "PRESCRIPTIONS": ("hadm_id", "startdate", "drug"),
        "NOTEEVENTS": ("hadm_id", "chartdate", "charttime", "storetime", "category", "iserror", "text"),
    }
    optional_tables = ("DIAGNOSES_ICD", "OUTPUTEVENTS", "PRESCRIPTIONS", "NOTEEVENTS")
    note_tables = ("NOTEEVENTS",)
    birth_columns = ("dob",)
    remedy = "Give the folder with MIMIC-III's tables. For MIMIC-IV's, use `prepare mimic4`, or --corpus mimic4."
    order = ("hadm_id",)
    has_late_copies = True
    in_format_1 = True

    def births(self, patients: Cells) -> pl.DataFrame:
        return pl.DataFrame({"dob": patients.times("dob", placeholders=False)})

    def dated(self, stays: pl.DataFrame) -> pl.DataFrame:
        return stays.with_columns(age=(pl.col("admitted") - pl.col("dob")).dt.total_days() / 365.25).drop("dob")

    def diagnoses(self, cells: Cells) -> pl.DataFrame:
        return pl.DataFrame({"diagnoses": icd_codes(cells, "icd9_code")})

    def prescribed(self, cells: Cells) -> pl.Series:
        return cells.available("startdate", dates_only=True)

    def notes(self, table: str, cells: Cells, report_delay: timedelta) -> pl.DataFrame:
        charted = cells.times("charttime")
        rows = pl.DataFrame({"withdrawn": cells.flags("iserror")}).with_columns(
            time=charted.fill_null(cells.available("chartdate", dates_only=True)),
            known=cells.times("storetime"),
            kind=cells.filled("category"),
            text=note_text(cells.raw("text")).str.replace_all(r"\[\*\*.*?\*\*\]", "___"),
        )
        # A radiology report has the time of its exam, and no storetime.
        written_later = (pl.col("kind").str.to_lowercase() == RADIOLOGY.lower()) | charted.is_not_null()
        return rows.with_columns(pl.col("known").fill_null(pl.when(written_later).then(pl.col("time") + report_delay)))
