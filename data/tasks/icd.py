"""Selects stays by the prefixes of their ICD-9 and ICD-10 codes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from chartfuse.data.base.errors import InputError

VERSIONS = (9, 10)
_STATED = re.compile(r"ICD-?(9|10)\s*:\s*(.*)")
# V58 is aftercare in ICD-9 and a traffic accident in ICD-10; E87 is a medical mishap and an electrolyte disorder.
_IN_BOTH = re.compile(r"V|E0?$|E0[0-3]|E8")
_ONLY_IN_9 = re.compile(r"\d|E9")


@dataclass(frozen=True)
class Prefix:
    code: str
    """Without dots, so that `I67.8` matches `I6781`."""
    stated: int | None = None
    """The version, if the prefix is written as `icd9:V58` or `icd10:E87`."""

    @classmethod
    def parse(cls, written: str) -> Self:
        text = written.upper().replace(".", "").strip()
        if match := _STATED.fullmatch(text):
            return cls(match[2], int(match[1]))
        return cls(text)

    @property
    def version(self) -> int | None:
        """None if it is not stated, and both versions have such codes."""
        if self.stated or _IN_BOTH.match(self.code):
            return self.stated
        return 9 if _ONLY_IN_9.match(self.code) else 10

    def __str__(self) -> str:
        return f"icd{self.stated}:{self.code}" if self.stated else self.code


def with_versions(written: Sequence[str], version: int) -> list[str]:
    """Prefixes that were chosen for a corpus in this `version`, as they must be written to mean the same in any."""
    return [str(replace(prefix, stated=prefix.version or version)) for prefix in map(Prefix.parse, written)]


def has_diagnosis(stays: pl.DataFrame, written: Sequence[str], version: int | None) -> pl.Series:
    """`version` is that of all the corpus's codes. If neither it nor the stays state one, codes match as written."""
    prefixes = [Prefix.parse(prefix) for prefix in written]
    codes = stays.select(pl.int_range(pl.len()).alias("stay"), code="diagnoses")
    if "icd_versions" in stays.columns:
        _refuse_unclear(prefixes)
        codes = codes.with_columns(version=stays["icd_versions"]).explode("code", "version")
    else:
        codes = codes.explode("code").with_columns(version=pl.lit(version, pl.UInt8))

    code = pl.col("code").str.replace_all(".", "", literal=True)
    matches = pl.any_horizontal(
        code.str.starts_with(prefix.code) & (pl.col("version") == pl.lit(prefix.stated, pl.UInt8)).fill_null(True)
        for prefix in prefixes
    )
    return pl.int_range(stays.height, eager=True).is_in(codes.filter(matches)["stay"].implode())


def uncovered_version(written: Sequence[str]) -> int | None:
    """The version for which there is no prefix, so that no stay that is coded in it can be selected."""
    covered = {Prefix.parse(prefix).version for prefix in written}
    return next((version for version in VERSIONS if version not in covered), None)


def _refuse_unclear(prefixes: Sequence[Prefix]) -> None:
    for prefix in prefixes:
        if not prefix.version:
            raise InputError(
                f"task.icd: {prefix} starts codes of both ICD-9 and ICD-10, with other meanings, and these stays have "
                f"both. Write icd9:{prefix} or icd10:{prefix}."
            )
    if len({prefix.version for prefix in prefixes}) == 1 and not any(prefix.stated for prefix in prefixes):
        first = prefixes[0]
        raise InputError(
            f"task.icd has only ICD-{first.version} codes, and these stays are coded in ICD-9 or in ICD-10. Add the "
            f"other version's codes, or write icd{first.version}:{first} to leave out the stays that are coded in it."
        )
