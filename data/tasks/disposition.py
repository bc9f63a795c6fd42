"""Whether a NEISS case was sent home."""

from typing import TYPE_CHECKING, ClassVar

from chartfuse.data.tasks import disposition_words
from chartfuse.data.tasks.task import Reasons, Task

if TYPE_CHECKING:
    import polars as pl

    from chartfuse.data.traits import Traits


class Disposition(Task):
    subject = "admission, transfer, observation or death, against treatment and release"
    why_no_label = "no label (the disposition is empty or unknown)"
    needs_diagnosis = False
    counts_events = True
    event_words = ("admitted", "admit", "transferred", "transfered", "hospitalized", "observation", "died", "deceased")
    note_cuts = disposition_words.CUTS

    LABELS: ClassVar = {"released": 0, "transferred": 1, "admitted": 1, "held": 1, "died": 1}
    MOST_UNREADABLE = 0.01

    def obstacle(self, stays: pl.DataFrame, traits: Traits) -> str | None:
        if not traits.narrative:
            return "task.name=disposition is for a store made by `chartfuse prepare neiss`."
        if "disposition" not in stays.columns:
            return "This store was prepared before dispositions were kept. Prepare it again, from the same files."
        if not (stated := stays["disposition"].count()):
            return "These cases have no dispositions. Prepare files with that column, or give --map disposition=HEADER."
        if (unreadable := int((stays["disposition"] == "unreadable").sum())) > self.MOST_UNREADABLE * stated:
            return (
                f"{unreadable:,} of the {stated:,} dispositions are no NEISS code or known label. "
                "Give the codes, or add the NEISS_FMT table to the paths, and prepare again."
            )
        return None

    def labels(self, stays: pl.DataFrame) -> pl.Series | None:
        if "disposition" not in stays.columns:
            return None
        return stays["disposition"].replace_strict(self.LABELS, default=None)

    def not_labelled(self, samples: pl.DataFrame, traits: Traits) -> Reasons:
        if "disposition" not in samples.columns:
            return {}
        return {"left without being seen, so that no one decided": samples["disposition"] == "left"}
