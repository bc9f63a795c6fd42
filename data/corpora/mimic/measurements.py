"""Turns rows of the chart, lab and output tables into values of the variables, in their units."""

import polars as pl

from chartfuse.data.corpora.mimic.variables import Variables
from chartfuse.data.record import Ledger, same_id
from chartfuse.data.tables.cells import Cells

MEASURED = {"chartevents": "chart", "labevents": "lab", "outputevents": "output"}

# A result beyond the assay's range: "GREATER THAN 150", "LESS THAN 0.01 NG/ML", "150 IS HIGHEST MEASURED PTT".
_NUMBER = r"(-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+)"
_THAN = r"(?:GREATER|MORE|HIGHER|LESS|LOWER|FEWER) ?TH[AE]N(?: OR EQUAL(?: TO)?)?"
_BEYOND = rf"(?:{_THAN}|ABOVE|BELOW|OVER|UNDER|AT LEAST|[GL]T|[<>]=?|[≤≥])"
_BOUND = rf"(?i)^(?:(?:RESULT |VALUE )?(?:IS )?{_BEYOND}\s*{_NUMBER}\.?(?:[^\d:,.].*)?|{_NUMBER} IS (?:HIGH|LOW)EST.*)$"
# MIMIC-IV leaves such a result's value empty, and makes it the first sentence of the comment: "<0.01.  cTropnT > 0.10".
_OPENING_BOUND = rf"(?i)^\s*({_BEYOND}\s*{_NUMBER})\*?(?:\.\s|\.?\s*$)"
MASKED = "___"


def measurements(cells: Cells, variables: Variables, table: str, ledger: Ledger, format_1: bool) -> pl.DataFrame:
    kind = MEASURED[table.lower()]
    items = variables.items(kind)
    rows = cells.frame.with_columns(cells.ids("itemid"))
    wanted = pl.col("itemid").is_in(items["itemid"].implode())
    cells = cells.over(ledger.keep(rows, wanted, f"{table} rows of other items"))

    rows = pl.DataFrame([cells.raw("itemid"), same_id(cells.ids("hadm_id"))]).with_columns(
        patient_id=same_id(cells.ids("subject_id")),
        time=cells.times("charttime"),
        known=cells.times("storetime"),
        withdrawn=cells.flags("error" if kind == "chart" else "iserror"),
        text=cells.raw("value"),
        value=_numbers(cells, worded_bounds=not format_1),
    )
    if kind == "lab":
        rows = rows.with_columns(pl.col("known").fill_null(pl.col("time") + variables.delays.of("lab")))

    rows = ledger.keep(rows, pl.col("withdrawn").ne_missing(True), f"{table} rows marked as errors")
    rows = _with_words(rows.join(items, "itemid"), variables)
    rows = ledger.keep(rows, pl.col("value").is_not_null(), f"{table} rows without a number")
    rows = rows.with_columns(value=_in_unit())
    return ledger.keep(rows, pl.col("value").is_between("low", "high"), f"{table} rows outside the plausible range")


def _numbers(cells: Cells, worded_bounds: bool) -> pl.Series:
    """`valuenum`, or failing that the number in `value`. A bound counts as its value."""
    number = cells.numbers("valuenum")
    lacking = number.is_null()
    unread = cells.over(cells.frame.filter(lacking))
    if worded_bounds:
        texts = unread.filled("value").replace(MASKED, None)
        texts = texts.fill_null(unread.raw("comments").str.extract(_OPENING_BOUND))
        bounds = texts.unique().drop_nulls()
        bounds = bounds.filter(bounds.str.contains(_BOUND))
        if len(bounds):
            texts = texts.replace(bounds, bounds.str.replace(_BOUND, "$1$2").str.replace_all(",", ""))
            unread = unread.over(unread.frame.with_columns(texts))
    return number.scatter(lacking.arg_true(), unread.numbers("value", strict=False))


def _with_words(rows: pl.DataFrame, variables: Variables) -> pl.DataFrame:
    text = pl.col("text")
    number = pl.col("value")
    written = pl.coalesce(text.str.strip_chars().replace("", None), number.cast(pl.String)).str.to_lowercase()
    worded = rows.filter("has_words").with_columns(text=written)
    worded = worded.with_columns(value=variables.worded(pl.col("name"), text, number))
    return pl.concat([rows.filter(~pl.col("has_words")), worded])


def _in_unit() -> pl.Expr:
    value = pl.col("value") * pl.col("factor") + pl.col("offset")
    value = pl.when(value > pl.col("percent_above")).then(value / 100).otherwise(value)
    from_other_unit = pl.col("value") * pl.col("other_factor") + pl.col("other_offset")
    return pl.when(value.is_between("low", "high")).then(value).otherwise(from_other_unit).fill_null(value)
