"""A task says which samples are eligible and what their label is.

Recipes ask tasks too, so they work on the frames that they are given, and import nothing heavy.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

from chartfuse.data.base.durations import seconds

if TYPE_CHECKING:
    import polars as pl

    from chartfuse.data.store import Store
    from chartfuse.data.tasks.settings import Kind, TaskSettings
    from chartfuse.data.traits import Traits

type Reasons = dict[str, pl.Series]
"""For each reason, the samples to which it applies. A sample is counted under the first."""

DEATH_WORDS = ("died", "dead", "deceased", "expired", "passed away", "time of death", "死亡", "去世", "病故")
UNKNOWN_DEATH = "no label (`died` is empty)"
NO_DISCHARGES = "the store has no discharge times. Give the export a `discharged` column, and prepare it again"


class Task:
    kind: ClassVar[Kind] = "binary"
    """Of its outcome. A label table has its own."""
    adapts: ClassVar[bool] = False
    """Whether `adapt` runs it, on the notes alone."""
    predicts: ClassVar[bool] = True
    """Whether its run leaves a model, predictions and a report."""
    has_label_table: ClassVar[bool] = False
    labels_are_diagnoses: ClassVar[bool] = False
    labels_are_in_store: ClassVar[bool] = False
    """Whether its labels, and their kind, are those of a table's label column."""
    hidden_share: ClassVar[float] = 0
    """Of the measurements, which are hidden so that filling can be scored on them."""
    why_no_label: ClassVar[str] = "no label"
    needs_diagnosis: ClassVar[bool] = True
    """Whether it leaves out a NEISS case that has no diagnosis, or no marker at which to cut it from the narrative."""
    is_followed_up: ClassVar[bool] = False
    """Whether its samples need the columns of `follow_up`."""
    at_discharge: ClassVar[bool] = False
    """Whether it predicts what follows a stay, from the whole of it."""
    warns: ClassVar[bool] = False
    """Whether it is an early warning, which is scored over all its prediction times together, and by patient."""
    counts_events: ClassVar[bool] = False
    """Whether it is refused where too few training patients have the outcome, or lack it."""
    event_words: ClassVar[tuple[str, ...]] = DEATH_WORDS
    """In which a note would state a yes-or-no outcome. The audit looks for them."""
    note_cuts: ClassVar[tuple[str, ...]] = ()
    """Patterns of what is cut from every note, as `FeatureSpec.note_cuts`."""

    def __init__(self, settings: TaskSettings) -> None:
        self.settings = settings

    @property
    def subject(self) -> str:
        """What a report says that the model predicts."""
        return self.settings.name

    @property
    def when(self) -> str:
        """When a report says that it predicts."""
        at = self.settings.at
        times = ", ".join(at) if len(at) <= 4 else f"{len(at)} times from {at[0]} to {at[-1]}"
        return f"{times} after {self.settings.anchor}"

    @property
    def span(self) -> int:
        """The seconds before the prediction time that a series covers in its finest steps, by default."""
        return max(map(seconds, self.settings.at))

    def check_times(self) -> None:
        """Raise `ValueError` if the prediction times would let the inputs decide the label."""

    def obstacle(self, stays: pl.DataFrame, traits: Traits) -> str | None:
        """Why none of a store's stays can have a label. That stops training and scoring, but not predicting."""
        return None

    def cautions(self, store: Store) -> Iterator[str]:
        """What the labels of a store's stays cannot take into account."""
        yield from ()

    def labels(self, stays: pl.DataFrame) -> pl.Series | float | None:
        """Each sample's label, or one for all. None is unknown."""
        return None

    def further_columns(self, samples: pl.DataFrame) -> dict[str, pl.Series]:
        """What its scores need of the labelled samples, besides the label."""
        return {}

    def not_predicted(self, samples: pl.DataFrame, traits: Traits) -> Reasons:
        """The samples for which there is nothing to predict, as is known at their prediction time."""
        return {}

    def not_labelled(self, samples: pl.DataFrame, traits: Traits) -> Reasons:
        """The samples that are predicted, but have no label whatever `labels` says."""
        return {}

    def condition(self, samples: pl.DataFrame) -> tuple[pl.Series, str] | None:
        """If not all samples are eligible: which are, and why the others are not."""
        return None
