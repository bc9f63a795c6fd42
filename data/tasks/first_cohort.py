"""What a cohort at a new site owes to the run that it starts from: its classes, and to score none of its patients."""

from collections import Counter
from dataclasses import dataclass

import polars as pl

from chartfuse.data.base.errors import InputError
from chartfuse.data.store import Store
from chartfuse.data.tasks.identity import match_patients
from chartfuse.data.tasks.local_events import LEAST_TO_FIT, LEAST_TO_SCORE, check_local_events
from chartfuse.data.tasks.outcomes import Outcome, TrainingLabels
from chartfuse.data.tasks.samples import Cohort, match_classes
from chartfuse.data.tasks.settings import SPLITS
from chartfuse.data.tasks.target import Target


@dataclass(frozen=True)
class FirstCohort:
    target: Target
    record: pl.DataFrame | None
    """The first run's `split_record`, if the model came with it."""

    def narrow(self, cohort: Cohort, store: Store) -> None:
        """The first run's patients may be trained on again, but they neither choose nor score the new model."""
        if cohort.kind != self.target.kind:
            raise InputError(
                f"The run in train.init has a {self.target.kind} outcome, and these labels are {cohort.kind}. "
                "Give labels of the same kind, or train a new model."
            )
        match_classes(cohort, self.target)
        if cohort.outcome.has_classes:
            is_known = pl.col("label").is_in(cohort.outcome.classes(self.target))
            cohort.keep(is_known, "in a class that the first run does not have")
        if self.record is not None:
            seen = match_patients(self.record, store).splits.filter(pl.col("split") != "test")
            is_new = ~pl.col("patient_id").is_in(seen["patient_id"].implode())
            cohort.keep(is_new | (pl.col("split") == "train"), "held out here, but the first run learned from them")

    def check_events(self, cohort: Cohort) -> None:
        samples = {split: cohort.samples.filter(split=split) for split in SPLITS}
        more = "Prepare more labelled stays"
        check_local_events(samples["train"], cohort.outcome, LEAST_TO_FIT, "fine-tune", f"{more}.{cohort.why_empty()}")
        for split, purpose in (("validation", "choose and calibrate the model"), ("test", "score the change")):
            if samples[split].height:
                remedy = f"{more}, or raise split.{split}.{cohort.why_empty()}"
                check_local_events(samples[split], cohort.outcome, LEAST_TO_SCORE, purpose, remedy)

    def target_for(self, training: TrainingLabels, outcome: Outcome) -> Target:
        """The first run's, with the shifts that undo this cohort's cap on classes in place of its own."""
        if not outcome.has_classes:
            return self.target
        local = outcome.target(training, Counter())
        names = self.target.classes or [""]  # a binary task's one output has no name
        shifts = dict(zip(local.classes or [""], local.shift, strict=True))
        return self.target.model_copy(update={"shift": [shifts.get(name, 0) for name in names]})
