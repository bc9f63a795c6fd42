"""The spellings of a time: a day, a time of day and a zone."""

from datetime import date, datetime

import polars as pl

TIME = pl.Datetime("us")
EXCEL_EPOCH = datetime(1899, 12, 30)

# What databases and spreadsheets write for "no date" or "not yet". De-identified dates run to about 2210.
REAL_YEARS = (1901, 2299)
PLACEHOLDER_DAYS = (
    date(1901, 1, 1),
    date(1904, 1, 1),
    date(1960, 1, 1),
    date(1969, 12, 31),
    date(1970, 1, 1),
    date(2079, 6, 6),
    date(2099, 1, 1),
    date(2099, 12, 31),
    date(2262, 4, 11),
)

_ISO_FORMATS = ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M", "%Y-%m-%d")
_ISO = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[ T][0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?)?$"
_REWRITES = (
    (r"^(1[7-9]\d\d|2\d{3}|9999|000[01])(\d\d)(\d\d)(?:[ T]?(\d\d)(\d\d)(\d\d)?)?(\D.*)?$", "$1-$2-$3 $4:$5:$6 $7"),
    (r" ::|: |:$", " "),
    (r"(\d+)[时点](\d+)分(\d+)秒", " $1:$2:$3"),
    (r"(\d+)[时点h](\d+)分?", " $1:$2"),
    (r"(\d+)[时点]", " $1:00"),
    (r"(\d{4}\S*,?|[./-]\d\d) (\d\d?)\.(\d\d)$", "$1 $2:$3"),
    (r"(\d{4}\S*,?|[./-]\d\d) (\d\d?)\.(\d\d)\.(\d\d)$", "$1 $2:$3:$4"),
    (r"(?i) (\d\d?) ?([ap]\.?m\b)", " $1:00 $2"),
    (r"上午 *([\d:]+)", " $1 AM"),
    (r"下午 *([\d:]+)", " $1 PM"),
    (r"([日号])(\d)", "$1 $2"),
    (r" at | \([A-Za-z ]+\)$|\s+", " "),
)
_PARTS = (
    r"^(?P<day>.+?)[ T,:]+(?P<hour>[0-9]{1,2}):(?P<minute>[0-5]?[0-9])(?::(?P<second>[0-5]?[0-9](?:[.,][0-9]+)?))?"
    r" ?(?:(?P<half>[AaPp])\.?[Mm]\b\.?)? ?(?P<zone>[A-Za-z+\-\[].*?)??(?P<year> [0-9]{4})?$"
)


def iso_times(text: pl.Series) -> pl.Series | None:
    """The quick way, for a column in which every time is written like `2024-01-31 13:05`. Otherwise None."""
    if not text.str.contains(_ISO).all():
        return None
    text = text.str.replace("T", " ", literal=True)
    times = pl.repeat(None, len(text), dtype=TIME, eager=True)
    for form in _ISO_FORMATS:
        times = times.fill_null(text.str.to_datetime(form, time_unit="us", strict=False, cache=False))
        if not times.has_nulls():
            return times
    return None


def split_times(text: pl.Series) -> pl.DataFrame:
    """Each time's `day` and `zone` as they are written, and its `clock`, which is null if it is past 24:00."""
    text = _without_excel_serials(text)
    for pattern, replacement in _REWRITES:
        text = text.str.replace_all(pattern, replacement)
    text = text.str.strip_chars()
    parts = text.str.extract_groups(_PARTS).struct.unnest()

    written_hour = pl.col("hour").cast(pl.Int64).fill_null(0)
    half = pl.col("half").str.to_lowercase()
    hour = (
        pl.when(half.is_null() | (written_hour > 12))
        .then(written_hour)
        .otherwise(written_hour % 12 + 12 * (half == "p").cast(pl.Int64))
    )
    minute = pl.col("minute").cast(pl.Int64).fill_null(0)
    second = pl.col("second").str.replace(",", ".").cast(pl.Float64).fill_null(0)
    seconds = hour * 3600 + minute * 60 + second
    return parts.select(
        "zone",
        day=(pl.col("day") + pl.col("year").fill_null("")).fill_null(text),
        clock=pl.when(seconds <= 24 * 3600).then((seconds * 1e6).round().cast(pl.Duration("us"))),
    )


def is_placeholder(times: pl.Series) -> pl.Series:
    return ~times.dt.year().is_between(*REAL_YEARS) | times.dt.date().is_in(PLACEHOLDER_DAYS)


def is_midnight(times: pl.Series) -> pl.Series:
    return (times == times.dt.truncate("1d")).fill_null(False)


def later(times: pl.Series, others: pl.Series) -> pl.Series:
    """The later of each pair; null where `times` is."""
    return others.zip_with((others > times).fill_null(False), times)


def _without_excel_serials(text: pl.Series) -> pl.Series:
    """A cell that has lost its format shows the days since 1899, such as 45352.5."""
    # Six digits alone, as in de-identified dates after 2173, could also be a packed date such as 120301.
    has_clear_serials = text.str.contains(r"^([0-9]{5}$|[0-9]{5,6}[.,])").any()
    digits = "[0-9]{5}|1[0-4][0-9]{4}" if has_clear_serials else "[0-9]{5}"
    serials = text.str.extract(rf"^((?:{digits}|2958465)(?:[.,][0-9]+)?)$")
    days = serials.str.replace(",", ".").cast(pl.Float64)
    times = ((days * 86400).round() * 1e6).cast(pl.Duration("us")) + EXCEL_EPOCH
    return times.dt.to_string("%Y-%m-%d %H:%M:%S").fill_null(text)
