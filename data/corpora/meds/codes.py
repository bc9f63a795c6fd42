"""What kind of thing each MEDS code is. A code is to a long table what a column is to a wide one."""

from typing import Literal

import polars as pl

from chartfuse.data.base.documents import Settings
from chartfuse.data.base.errors import InputError
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.corpora.meds.files import Shards, explained
from chartfuse.data.record import Ledger


def _spelling(unit: pl.Expr) -> pl.Expr:
    return unit.str.to_lowercase().str.replace_all(r"\s", "")


UNIT = _spelling(pl.col("unit"))


class Learned(Settings):
    """What a model keeps of its training data's codes, so that one new subject's rows never change another's input."""

    untimed: Literal["drop", "static"] | None = None
    amounts: dict[str, str | None]
    """The codes that have numbers, with their units."""
    static: list[str]


class Codes:
    def __init__(self, shards: Shards, untimed: str | None, ledger: Ledger) -> None:
        if untimed not in (None, "drop", "static"):
            raise InputError(f"--untimed is drop or static, not {untimed}.")
        counts = _count(shards)
        self._ledger = ledger
        self._learned = Learned.parse(ledger.reading["codes"], "The model") if "codes" in ledger.reading else None
        self.all: set[str] = set(counts["code"])
        self.units = self._usual_units(counts)

        self._untimed = untimed
        self._timed = set(counts.filter("timed")["code"])
        if self._learned:
            self._untimed = self._learned.untimed or "drop"
            self._timed -= set(self._learned.static)
            self._amounts = list(self._learned.amounts)
        else:
            self._amounts = _codes(counts.filter("number"), 1)
            ledger.reading["codes"] = self._learn(counts)

    def without_lost_times(self, rows: pl.DataFrame, source: object) -> pl.DataFrame:
        """A row without a time is known from the start. That is wrong for a measurement whose time was lost."""
        lost = pl.col("time").is_null() & pl.col("code").is_in(list(self._timed))
        if self._untimed == "static":
            return rows
        doubtful = rows.filter(lost)
        if doubtful.is_empty():
            return rows

        if self._untimed is None:
            unsettled = doubtful.join(rows.filter(pl.col("time").is_not_null()), ["id", "code"], "anti")
            if unsettled.height:
                raise InputError(
                    f"{source}: subject {unsettled['id'][0]} has {unsettled['code'][0][:60]} only without a time, and "
                    "others have it with one. If such rows have lost their time, add --untimed drop. If they are "
                    "known from the start, add --untimed static."
                )
        return self._ledger.keep(rows, ~lost, "rows of a timed code without a time")

    def named(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Adds its `name`: `CODE`, or else `CODE=TEXT`, `CODE [unusual unit]` or a static `CODE=no value`."""
        code = pl.col("code")
        text = pl.col("text")
        valueless = pl.col("number").is_null()
        lacks_its_number = valueless & text.is_null() & code.is_in(self._amounts)
        names = [pl.when(lacks_its_number & pl.col("time").is_null()).then(code + "=no value")]
        if rows["text"].count():
            names.append(pl.when(valueless).then(code + "=" + text.str.strip_chars()))
        if self.units:
            usual = code.replace_strict(self.units, default=None, return_dtype=pl.String)
            names.append(pl.when(~valueless & (_spelling(usual) != UNIT)).then(code + " [" + UNIT + "]"))
        return rows.with_columns(name=pl.coalesce(*names, code))

    def _learn(self, counts: pl.DataFrame) -> dict[str, object]:
        """The fields of `Learned`. A code of few patients is no input, and must not be in a model's files."""
        amounts = {code: self.units.get(code) for code in _codes(counts.filter("number"), MIN_PATIENTS)}
        static = _codes(counts.filter(~pl.col("timed")), MIN_PATIENTS)
        static = [code for code in static if self._untimed == "static" or code not in self._timed]
        return {"untimed": self._untimed, "amounts": amounts, "static": static}

    def _usual_units(self, counts: pl.DataFrame) -> dict[str, str]:
        """The unit that the model learned a code in, if it occurs, and otherwise the most common."""
        learned = self._learned.amounts if self._learned else {}
        learned_unit = pl.col("code").replace_strict(learned, default=None, return_dtype=pl.String)
        units = counts.filter("number").drop_nulls("unit").group_by("code", "unit").agg(pl.col("rows").sum())
        units = units.with_columns(
            learned=UNIT.eq_missing(_spelling(learned_unit)),
            rows=pl.col("rows").sum().over("code", UNIT),
        )
        usual = units.sort("learned", "rows", "unit", descending=True).unique("code", keep="first")
        return dict(usual.sort("code").select("code", "unit").iter_rows())


def _count(shards: Shards) -> pl.DataFrame:
    """The rows and subjects of each code, by unit and by whether they have a time and a number."""
    kinds = ("code", "unit", "timed", "number")
    counts = []
    for file in shards.files:
        with explained(file):
            rows = shards.scan(file).drop_nulls(["order", "code"])
            rows = rows.with_columns(pl.col("number").is_not_null(), timed=pl.col("time").is_not_null())
            counts.append(rows.group_by(kinds).agg(rows=pl.len(), subjects=pl.col("order").n_unique()).collect())
    return pl.concat(counts).group_by(kinds).sum()


def _codes(counts: pl.DataFrame, least_subjects: int) -> list[str]:
    return sorted(set(counts.filter(pl.col("subjects") >= least_subjects)["code"]))
