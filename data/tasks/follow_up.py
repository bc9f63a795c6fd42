"""What the other stays tell of a stay: whether it went on elsewhere, when the patient came back, when the data end."""

from datetime import timedelta

import polars as pl

from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.record import DATE_OF_DEATH, FURTHER

LONGEST_LULL = timedelta(days=30)


def follow_up(stays: pl.DataFrame, transfer_gap: timedelta) -> pl.DataFrame:
    """A row for each `id`. These are outcomes, so they may decide labels and eligibility, and never an input.

    Stays that overlap, or follow within `transfer_gap`, are one episode. Each but the one that ends it is
    `transferred`. `readmitted` is when the patient's next episode began, and `survived` is of the whole episode.
    `last_admission` and `last_discharge` are those of the stay's hospital.
    """
    if DATE_OF_DEATH not in stays.columns:
        stays = stays.with_columns(pl.lit(None, FURTHER[DATE_OF_DEATH]).alias(DATE_OF_DEATH))
    stays = stays.sort("patient_id", "admitted", "discharged", "id", nulls_last=True)
    stays = stays.with_columns(episode=_begins_episode(transfer_gap).cum_sum())

    discharged = pl.col("discharged")
    episodes = stays.group_by("episode", maintain_order=True).agg(
        pl.col("patient_id", "admitted").first(),
        last_stay=pl.col("id").get(discharged.fill_null(pl.datetime(9999, 1, 1)).arg_max()),
        survived=~pl.col("died").any(ignore_nulls=False),
    )
    is_same_patient = pl.col("patient_id").shift(-1) == pl.col("patient_id")
    readmitted = pl.when(is_same_patient).then(pl.col("admitted").shift(-1))
    episodes = episodes.select("episode", "last_stay", "survived", readmitted=readmitted)

    return stays.join(episodes, "episode").select(
        "id",
        "survived",
        "readmitted",
        transferred=pl.col("id") != pl.col("last_stay"),
        died_on=pl.col(DATE_OF_DEATH),
        last_admission=_last(pl.col("admitted")).over("site"),
        last_discharge=_last(discharged).over("site"),
    )


def _begins_episode(transfer_gap: timedelta) -> pl.Expr:
    """Of stays in the order of patient and admission. A discharge at midnight may be from any hour of that day."""
    discharged = pl.coalesce("discharged", "admitted")
    has_only_date = discharged == discharged.dt.truncate("1d")
    reach = discharged + transfer_gap
    reach = pl.max_horizontal(reach, pl.when(has_only_date).then(discharged + timedelta(days=1, seconds=-1)))
    return (pl.col("admitted") > reach.cum_max().shift().over("patient_id")).fill_null(True)


def _last(times: pl.Expr) -> pl.Expr:
    """The latest time, but for a few that follow a long lull: a mistyped year must not prolong the data."""
    latest = times.drop_nulls().sort().tail(MIN_PATIENTS)
    lulls = (latest.diff() > LONGEST_LULL).fill_null(False).cum_sum()
    return latest.filter(lulls == 0).max()
