"""MIMIC-IV's tables and columns, and how its categories translate into MIMIC-III's."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import ClassVar

import polars as pl

from chartfuse.data.corpora.mimic.edition import (
    ADMISSION_COLUMNS,
    DISCHARGE_SUMMARY,
    OUTCOMES,
    RADIOLOGY,
    Edition,
    icd_codes,
)
from chartfuse.data.record import note_text
from chartfuse.data.tables.cells import Cells

NOTE_KINDS = {"radiology": RADIOLOGY, "discharge": DISCHARGE_SUMMARY}
ANCHORS = ("anchor_age", "anchor_year", "anchor_year_group")
YEAR_GROUP = r"^(?<group_first>\d{4})\s*[-–—]\s*(?<group_last>\d{4})\.?$"
# A category that MIMIC-III has no word for, such as an admission for observation, keeps its own.
WORDING = {
    "admission_type": {
        "ew emer": "emergency",
        "direct emer": "emergency",
        "surgical same day admission": "elective",
    },
    "admission_location": {
        "emergency room": "emergency room admit",
        "physician referral": "phys referral/normal deli",
        "clinic referral": "clinic referral/premature",
        "transfer from hospital": "transfer from hosp/extram",
        "transfer from skilled nursing facility": "transfer from skilled nur",
        "information not available": "** info not available **",
    },
    "ethnicity": {
        "unknown": "unknown/not specified",
        "multiple race/ethnicity": "multi race ethnicity",
        "black/caribbean island": "caribbean island",
        "hispanic/latino - columbian": "hispanic/latino - colombian",
    },
    "unit": {
        "medical intensive care unit (micu)": "micu",
        "surgical intensive care unit (sicu)": "sicu",
        "trauma sicu (tsicu)": "tsicu",
        "coronary care unit (ccu)": "ccu",
        "cardiac vascular intensive care unit (cvicu)": "csru",
    },
}


class Mimic4(Edition):
    title = "MIMIC-IV"
    tables: ClassVar[Mapping[str, Sequence[str]]] = {
        "admissions": ADMISSION_COLUMNS,
        "patients": ("subject_id", "gender", *ANCHORS, "dod"),
        "icustays": ("hadm_id", "intime", "first_careunit"),
        "diagnoses_icd": ("hadm_id", "seq_num", "icd_code", "icd_version"),
        "chartevents": ("itemid", "hadm_id", "charttime", "storetime", "value", "valuenum"),
        "labevents": ("itemid", "hadm_id", "subject_id", "charttime", "storetime", "value", "valuenum", "comments"),
        "outputevents": ("itemid", "hadm_id", "charttime", "storetime", "value"),
        "prescriptions": ("hadm_id", "starttime", "drug"),
        **dict.fromkeys(NOTE_KINDS, ("hadm_id", "subject_id", "charttime", "storetime", "text")),
    }
    optional_tables = ("diagnoses_icd", "chartevents", "outputevents", "prescriptions", *NOTE_KINDS)
    note_tables = tuple(NOTE_KINDS)
    birth_columns = ANCHORS
    remedy = "Give the folder that holds MIMIC-IV's hosp/ and icu/. For MIMIC-III's tables, the corpus is mimic3."
    # The tables come sorted by patient, so a run of stays in this order is gathered from few of their blocks.
    order = ("patient_id", "admitted", "hadm_id")
    folders = ("hosp", "icu", "note")
    headers: ClassVar[Mapping[str, Sequence[str]]] = {"ethnicity": ("race", "ethnicity")}
    optional_columns = (*OUTCOMES, "comments")
    wording = WORDING

    def births(self, patients: Cells) -> pl.DataFrame:
        groups = patients.filled("anchor_year_group")
        years = groups.str.extract_groups(YEAR_GROUP).struct.unnest().cast(pl.Int32)
        unread = groups.is_not_null() & years["group_first"].is_null()
        patients.refuse("anchor_year_group", unread, "it is not a span of years. Write it as 2014 - 2016")
        return years.with_columns(patients.numbers("anchor_age"), patients.numbers("anchor_year"))

    def dated(self, stays: pl.DataFrame) -> pl.DataFrame:
        """The shifted `anchor_year` is one of the real years of `anchor_year_group`, and the age is as in that year."""
        years_after_anchor = pl.col("admitted").dt.year() - pl.col("anchor_year")
        stays = stays.with_columns(
            age=pl.col("anchor_age") + years_after_anchor,
            earliest_year=pl.col("group_first") + years_after_anchor,
            latest_year=pl.col("group_last") + years_after_anchor,
        )
        return stays.drop("anchor_age", "anchor_year", "group_first", "group_last")

    def diagnoses(self, cells: Cells) -> pl.DataFrame:
        codes = icd_codes(cells, "icd_code")
        versions = cells.numbers("icd_version")
        unread = codes.is_not_null() & ~versions.is_in([9.0, 10.0]).fill_null(False)
        cells.refuse("icd_version", unread, "it is neither 9 nor 10. Write the version of that row's code")
        return pl.DataFrame({"diagnoses": codes, "icd_versions": versions})

    def prescribed(self, cells: Cells) -> pl.Series:
        return cells.times("starttime")

    def notes(self, table: str, cells: Cells, report_delay: timedelta) -> pl.DataFrame:
        rows = pl.DataFrame({"time": cells.times("charttime"), "text": note_text(cells.raw("text"))})
        return rows.with_columns(
            known=pl.coalesce(cells.times("storetime"), pl.col("time") + report_delay),
            kind=pl.lit(NOTE_KINDS[table]),
            withdrawn=False,
        )
