"""The spellings of an amount."""

import polars as pl

LARGEST = 3.4e38
"""Events and features are 32-bit numbers."""

_GROUPED_BY_POINTS = r"^[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?$"
_GROUPED_BY_COMMAS = r"^[-+]?[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d*)?$"
_DECIMALS_OR_THOUSANDS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


def normalize_amounts(words: pl.Series) -> pl.Series:
    """Without a bound's sign, an accountant's minus, or spaces between thousands."""
    text = words.str.replace(r"^(?:[<>]=?|[≤≥])?\s*", "").str.replace("−", "-")
    # Spreadsheets write -2.5 as (2.5) or 2.5-. A bare 4- is a grade of muscle strength.
    text = text.str.replace(r"^\((\d[\d.,]*)\)$|^(\d+[.,][\d.,]+)-$", "-$1$2")
    grouped = text.str.contains(r"^[-+]?\d{1,3}([ '’]\d{3})+([.,]\d*)?$").fill_null(False)
    return text.str.replace_all(r"[ '’]", "").zip_with(grouped, text)


def evident_mark(text: pl.Series, semicolons: bool) -> tuple[str, pl.Series]:
    """The decimal mark that a column shows, and the cells that could still mean two amounts.

    `1.234` has three decimals, except in a file delimited by semicolons. There, another cell has to settle the mark.
    """
    unclear = text.str.contains(_DECIMALS_OR_THOUSANDS)
    comma_thousands = text.str.contains(r"^[-+]?[1-9]\d{0,2}(,\d{3})+$")
    decimal_commas = text.str.contains(r"^[-+]?[\d.]*,\d+([eE][-+]?\d+)?$") & ~comma_thousands
    decimal_points = text.str.contains(r"^[-+]?[\d,]*\.\d+([eE][-+]?\d+)?$") & ~unclear
    with_comma = text.str.contains(",", literal=True)

    if decimal_commas.any() and not decimal_points.any():
        return ",", unclear & ~with_comma & (not semicolons)
    if decimal_points.any():
        return ".", decimal_commas
    return ".", unclear & (with_comma | semicolons)


def parse_amounts(text: pl.Series, mark: str) -> pl.Series:
    """Null where the text is no amount."""
    if mark == ",":
        pattern = _GROUPED_BY_POINTS
        separator = "."
    else:
        pattern = _GROUPED_BY_COMMAS
        separator = ","
    grouped = text.str.contains(pattern).fill_null(False)
    text = text.str.replace_all(separator, "", literal=True).zip_with(grouped, text)
    return text.str.replace(mark, ".", literal=True).cast(pl.Float64, strict=False)
