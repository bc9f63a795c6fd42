"""A coded history as text for the LM: a line for each day, such as `12 days ago: Heart failure; Furosemide.`

The words mean the same in any coding system, and a code that training never saw is read too.
"""

from collections import Counter

import numpy as np
import polars as pl

from chartfuse.data.base.lookups import distinct, looked_up
from chartfuse.data.features.events import Events, last_samples

UNWRITTEN_CODES = "coded events past text.history, which the LM does not read"


def history_lines(
    events: Events, samples: pl.DataFrame, descriptions: dict[str, str], most_codes: int, left_out: Counter[str]
) -> pl.DataFrame:
    """As notes. Each of a sample's `most_codes` latest codes is written once, on the last day that it was recorded.

    The events of older codes are counted in `left_out` once for each stay, as of its last sample.
    """
    coded, spans = events.by_sample(events.codes())
    coded = coded.select("time", words=_described(coded["name"], descriptions))
    counted_samples = last_samples(samples.select("row", "cutoff").with_row_index("sample"))["sample"].implode()

    latest = []
    for group in spans.groups(np.arange(samples.height)):
        taken = spans.take(group)
        rows = coded[taken.values].with_columns(sample=pl.Series(group[taken.owners()], dtype=pl.UInt32))
        rows = rows.group_by("sample", "words").agg(pl.max("time"), events=pl.len()).sort("sample", "time", "words")
        rows = rows.with_columns(is_latest=pl.col("words").cum_count(reverse=True).over("sample") <= most_codes)
        latest.append(rows.filter("is_latest"))
        older = rows.filter(~pl.col("is_latest"), pl.col("sample").is_in(counted_samples))
        left_out[UNWRITTEN_CODES] += int(older["events"].sum())

    rows = pl.concat(latest)
    rows = rows.with_columns(days=(samples["cutoff"].gather(rows["sample"]) - rows["time"]).dt.total_days())
    lines = rows.group_by("sample", "days", maintain_order=True).agg(pl.max("time"), pl.col("words").str.join("; "))
    return lines.select("sample", "time", known="time", text=pl.format("{}: {}.", _date(pl.col("days")), "words"))


def _date(days: pl.Expr) -> pl.Expr:
    """It counts back from the prediction time: a calendar's date would tell the period, which is no patient's trait."""
    return (
        pl.when(days > 1)
        .then(pl.format("{} days ago", days))
        .when(days == 1)
        .then(pl.lit("1 day ago"))
        .otherwise(pl.lit("Today"))
    )


def _described(names: pl.Series, descriptions: dict[str, str]) -> pl.Series:
    words = {name: describe(name, descriptions) for name in distinct(names)}
    return looked_up(names, words, None, pl.String)


def describe(name: str, descriptions: dict[str, str]) -> str:
    """The words for a code, or for `CODE=text`. A code without a description stands for itself."""
    if name in descriptions:
        return descriptions[name]
    code, _, text = name.partition("=")
    words = descriptions.get(code, code.replace("//", " "))
    return f"{words}: {text}" if text else words
