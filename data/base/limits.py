"""Sizes above anything real. Past one, an input is refused before it can use up the machine."""

from dataclasses import dataclass

from chartfuse.data.base.errors import InputError

MIN_PATIENTS = 11
"""A saved model names no class, category or variable that fewer patients share."""


@dataclass(frozen=True)
class Limit:
    most: int
    unit: str
    remedy: str

    def check(self, count: int, subject: object) -> None:
        if count > self.most:
            raise InputError(f"{subject} has more than the limit of {self.most:,} {self.unit}. {self.remedy}.")


NOTE_BYTES = Limit(2_000_000, "bytes in one note", "Cut it into its notes, or take out what is not text")
STAY_ITEMS = Limit(5_000_000, "events and notes", "Check that other stays' rows do not have its id")
VARIABLES = Limit(1_000_000, "names of variables", "Check that the columns of names and values hold no ids or prose")
CATEGORIES = Limit(100_000, "categories", "Take ids and prose out of the static fields")
COLUMNS = Limit(20_000, "columns", "Write the events as a long table, with a name and a value in each row")
STEPS = Limit(2000, "steps", "Raise series.step")
YAML_BYTES = Limit(1_000_000, "bytes of YAML", "Check that it is the right file")
YAML_DEPTH = Limit(20, "levels of nesting", "Check its brackets")
YAML_VALUES = Limit(100_000, "values, with its aliases written out", "Use fewer aliases")
WORKBOOK_BYTES = Limit(2_000_000_000, "bytes when unpacked", "Save it as CSV")
ARCHIVE_BYTES = Limit(8_000_000_000, "bytes when unpacked", "Unpack it")
SHEET_CELLS = Limit(100_000_000, "cells in a sheet's range", "Delete the unused rows and columns, or save it as CSV")
JSON_BYTES = Limit(1_000_000_000, "bytes of JSON Lines", "Save it as CSV or Parquet")
