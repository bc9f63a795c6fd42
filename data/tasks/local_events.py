"""Whether a new site has enough events to change a model by, and to judge the change."""

import polars as pl

from chartfuse.data.base.errors import InputError
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.tasks.outcomes import Outcome

LEAST_TO_FIT = MIN_PATIENTS
LEAST_TO_SCORE = 3


def check_local_events(samples: pl.DataFrame, outcome: Outcome, least: int, purpose: str, remedy: str) -> None:
    """`purpose` completes "too few events to"."""
    telling, who = _telling(outcome)
    count = samples.filter(telling)["patient_id"].n_unique()
    if count < least:
        raise InputError(
            f"Too few local events to {purpose}: of the {samples['patient_id'].n_unique():,} patients for that, "
            f"{count} {who}, and it takes {least}. {remedy}"
        )


def _telling(outcome: Outcome) -> tuple[pl.Expr, str]:
    """The samples whose number limits what can be learned, and how to say who they are."""
    label = pl.col("label")
    if outcome.is_timed:
        return label == 1, "have the event"
    is_unusual = label != label.mode().first()
    return is_unusual, "have the rarer outcome" if outcome.is_event else "have another label than the commonest"
