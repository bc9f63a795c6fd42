"""Finds the columns that tell a survival time's follow-up, as `months_followed` or `age_at_death` does."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from chartfuse.data.base.association import variance_explained
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.ragged import Array
from chartfuse.data.corpora.table.giveaways import bins_of, given_away
from chartfuse.data.corpora.table.guessing import header_words, loose_numbers, without_unit
from chartfuse.data.corpora.table.layout import INPUTS, Column

CHECKED_ROWS = 2000
LEAST_ROWS = 2 * MIN_PATIENTS
LIKE_EVENT_TIMES = 0.95
"""An amount with this correlation with the events' times is such a time."""
LIKE_CENSORING_TIMES = 0.8
"""Nothing that is known at the start says so well that a patient will be followed for long."""
BAND_OF_TIMES = 0.7
"""Categories that explain this share of the variance of the events' times are bands of them."""
WITHIN_FOLLOW_UP = 0.3
"""The time to another event ends with the follow-up or before it, and so is correlated with it at least this much."""
TIME_WORDS = {"time", "days", "day", "weeks", "months", "years"}
LINKING_WORDS = {"to", "until", "event", "status"}


def without_times(
    columns: list[Column], words: Mapping[str, pl.Series], stated: set[str], truth: pl.DataFrame, name: str
) -> list[Column]:
    """`truth` has each row's `label` and `followed`, whose column is `name`. Those `stated` stay in, with a caution."""
    events = _rows(truth, "1")
    censored = _rows(truth, "0")
    followed = truth["followed"].to_numpy()
    reasons = {}
    amounts = {}
    for column in columns:
        if column.role == "amount":
            values = words[column.name].gather(np.concatenate([events, censored]))
            numbers = loose_numbers(without_unit(values, column.unit)).to_numpy()
            at_events, at_censorings = np.split(numbers, [len(events)])
            if abs(correlation := _rank_correlation(at_events, followed[events])) >= LIKE_EVENT_TIMES:
                reasons[column.name] = f"among those with the event, their rank correlation is {correlation:.2f}"
            elif (correlation := _rank_correlation(at_censorings, followed[censored])) >= LIKE_CENSORING_TIMES:
                reasons[column.name] = f"among the censored, their rank correlation is {correlation:.2f}"
            else:
                amounts[column.name] = at_events
        elif column.role in INPUTS and len(events) >= 2 * LEAST_ROWS:
            bins = bins_of(column, words[column.name].gather(events))
            ranks = pl.Series(followed[events]).rank().to_numpy()
            if (share := variance_explained(bins, ranks, np.arange(len(events)) % 2 == 0)) >= BAND_OF_TIMES:
                reasons[column.name] = f"among those with the event, it alone reaches R² {share:.2f}"
    reasons |= _ends_of_follow_up(amounts, followed[events])
    reasons = _other_outcomes(columns, words, followed) | reasons

    return [
        given_away(column, name, reasons[column.name], stays=column.name in stated)
        if column.name in reasons and column.role in INPUTS
        else column
        for column in columns
    ]


def _other_outcomes(columns: list[Column], words: Mapping[str, pl.Series], followed: Array) -> dict[str, str]:
    """Pairs such as `recurrence` and `days_to_recurrence`, or `DFS_STATUS` and `DFS_MONTHS`."""
    events = {
        _subject(column.name): column.name
        for column in columns
        if column.role in ("yes or no", "category") and words[column.name].drop_nulls().n_unique() == 2
    }
    reasons: dict[str, str] = {}
    for column in columns:
        subject = _subject(column.name)
        is_a_time = column.role == "amount" and not TIME_WORDS.isdisjoint(header_words(column.name).split())
        if is_a_time and subject and subject in events:
            times = loose_numbers(without_unit(words[column.name], column.unit)).to_numpy()
            if _rank_correlation(times, followed) >= WITHIN_FOLLOW_UP:
                pair = [events[subject], column.name]
                reasons |= dict.fromkeys(pair, f"{' and '.join(pair)} are another outcome of the same follow-up")
    return reasons


def _subject(name: str) -> frozenset[str]:
    return frozenset(header_words(name).split()) - TIME_WORDS - LINKING_WORDS


def _rows(truth: pl.DataFrame, label: str) -> Array:
    rows = (truth["label"] == label).arg_true()
    return rows.gather_every(len(rows) // CHECKED_ROWS + 1).to_numpy()


def _rank_correlation(amounts: Array, times: Array) -> float:
    pairs = pl.DataFrame({"amount": amounts, "time": times}).drop_nans()
    if pairs.height < LEAST_ROWS:
        return 0
    return float(pairs.select(pl.corr("amount", "time", method="spearman").fill_nan(0)).item())


def _ends_of_follow_up(amounts: Mapping[str, Array], times_S: Array) -> dict[str, str]:
    """The amounts that give the times once another is subtracted. Each pair is judged on the rows that have both."""
    if len(amounts) < 2 or len(times_S) < LEAST_ROWS:
        return {}
    names = list(amounts)
    values_SA = np.column_stack(list(amounts.values()))
    filled_SA = (~np.isnan(values_SA)).astype(np.float64)
    values_SA = np.nan_to_num(values_SA)
    times_S1 = (times_S - times_S.mean())[:, None]

    # Sums over each pair's rows. The difference is the row's amount less the column's.
    counts = filled_SA.T @ filled_SA
    amount_sums = values_SA.T @ filled_SA
    square_sums = (values_SA**2).T @ filled_SA
    product_sums = (values_SA * times_S1).T @ filled_SA
    differences = amount_sums - amount_sums.T
    times = (filled_SA * times_S1).T @ filled_SA
    with np.errstate(divide="ignore", invalid="ignore"):
        covariances = product_sums - product_sums.T - differences * times / counts
        spreads = square_sums + square_sums.T - 2 * values_SA.T @ values_SA - differences**2 / counts
        time_spreads = (filled_SA * times_S1**2).T @ filled_SA - times**2 / counts
        correlations = covariances / np.sqrt(spreads * time_spreads)

    is_telling = (counts >= LEAST_ROWS) & np.isfinite(correlations) & (correlations >= LIKE_EVENT_TIMES)
    return {
        names[end]: f"less {names[start]}, its correlation with the events' times is {correlations[end, start]:.2f}"
        for end, start in np.argwhere(is_telling)
    }
