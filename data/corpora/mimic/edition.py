"""What MIMIC-III and MIMIC-IV each state in their own way. Everything else in this package serves both."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import ClassVar

import polars as pl

from chartfuse.data.tables.cells import Cells

CATEGORIES = ("ethnicity", "marital_status", "insurance", "admission_type", "admission_location")
STAY_OUTCOMES = ("dischtime", "deathtime", "hospital_expire_flag")
OUTCOMES = (*STAY_OUTCOMES, "dod")
ADMISSION_COLUMNS = ("hadm_id", "subject_id", "admittime", *CATEGORIES, *STAY_OUTCOMES)
DISCHARGE_SUMMARY = "Discharge summary"
RADIOLOGY = "Radiology"
CODE_AS_NUMBER = r"^(\d{1,2}(\.0+)?|\d{4,}\.0+)$"  # no ICD code is so short, or has its dot so late


class Edition(ABC):
    title: ClassVar[str]
    tables: ClassVar[Mapping[str, Sequence[str]]]
    """Each table's columns, under the table's published name."""
    optional_tables: ClassVar[Sequence[str]]
    note_tables: ClassVar[Sequence[str]]
    birth_columns: ClassVar[Sequence[str]]
    """The columns of the patients' table by which the two editions can be told apart."""
    remedy: ClassVar[str]
    """For files that are not this edition's."""
    order: ClassVar[Sequence[str]]
    """The columns by which the store's stays are sorted."""
    folders: ClassVar[Sequence[str]] = ()
    """The folders of a download that hold its tables."""
    headers: ClassVar[Mapping[str, Sequence[str]]] = {}
    """A column's published headers, where they are not its name."""
    optional_columns: ClassVar[Sequence[str]] = OUTCOMES
    has_late_copies: ClassVar[bool] = False
    """Whether the chart's copy of a lab result may bear a later time than the result."""
    in_format_1: ClassVar[bool] = False
    """Whether stores of format 1 were made from it, so that their models must go on reading it as those did."""
    wording: ClassVar[Mapping[str, Mapping[str, str]]] = {}
    """For each static field, MIMIC-III's word for each of this edition's categories that means the same."""

    @abstractmethod
    def births(self, patients: Cells) -> pl.DataFrame:
        """For each row, the columns that `dated` needs."""

    @abstractmethod
    def dated(self, stays: pl.DataFrame) -> pl.DataFrame:
        """The stays with their `age`, and what is known of their real dates, in place of the columns of `births`."""

    @abstractmethod
    def diagnoses(self, cells: Cells) -> pl.DataFrame:
        """For each row, its code in `diagnoses`, and any other list column of a stay that goes with it."""

    @abstractmethod
    def prescribed(self, cells: Cells) -> pl.Series:
        """When each prescription starts to count."""

    @abstractmethod
    def notes(self, table: str, cells: Cells, report_delay: timedelta) -> pl.DataFrame:
        """For each row: `time`, `known`, `kind`, `text` and `withdrawn`."""


def category(cells: Cells, name: str) -> pl.Series:
    """A label without the differences that retyping brings, such as a full stop at its end."""
    return cells.filled(name).str.strip_chars_end(".").str.to_lowercase()


def icd_codes(cells: Cells, name: str) -> pl.Series:
    codes = cells.filled(name)
    problem = "a spreadsheet has made numbers of the codes, so that 0389 became 389. Use the file as it was shipped"
    cells.refuse(name, codes.str.contains(CODE_AS_NUMBER).fill_null(False), problem)
    return codes
