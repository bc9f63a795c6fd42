"""Draws a task's samples from stays, and gives each its cut-off and its label."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import timedelta

import polars as pl

from chartfuse.data.base.durations import as_timedelta
from chartfuse.data.base.errors import InputError
from chartfuse.data.base.spellings import respelled
from chartfuse.data.record import same_id
from chartfuse.data.store import Manifest
from chartfuse.data.tasks.follow_up import follow_up
from chartfuse.data.tasks.icd import has_diagnosis, uncovered_version
from chartfuse.data.tasks.label_table import PREDICTION_TIME, Labels, followed_from_cutoff, read_labels
from chartfuse.data.tasks.outcomes import OUTCOMES, Outcome
from chartfuse.data.tasks.settings import DISCHARGE, FORMAT, Kind, TaskSettings
from chartfuse.data.tasks.target import Target
from chartfuse.data.tasks.task import Reasons

YEAR = timedelta(days=365.25)
ENDED = "the stay had ended by the prediction time"
WITHOUT_DIAGNOSIS = "no diagnosis"
"""How the reasons begin for which a stay is `unscorable` only where the label is its diagnosis."""
DIAGNOSES = ("diagnoses", "icd_versions")
# The paper's ICD-10 codes, and their ICD-9 counterparts.
COHORTS = {
    "ami": ["I21", "I22", "410"],
    "stroke": [
        *("I60", "I61", "I62", "I63", "I64", "I66", "I67.8"),
        *("430", "431", "432", "434", "436", "437.1", *(f"433.{artery}1" for artery in "012389")),
    ],
}


@dataclass
class Cohort:
    """Samples in the store's order, and how many were left out for each reason."""

    samples: pl.DataFrame
    kind: Kind = "binary"
    excluded: Counter[str] = field(default_factory=Counter)
    why_unlabelled: str | None = None
    """Why no sample can have a label, which stops training and scoring but not predicting."""
    icd_version: int | None = None
    """Of all the corpus's diagnosis codes, if it states one."""
    diagnoses: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The codes of each stay's `row`. In the samples they would be copied for each prediction time."""

    @property
    def outcome(self) -> Outcome:
        return OUTCOMES[self.kind]

    def keep(self, wanted: pl.Expr | pl.Series, reason: str | pl.Expr) -> None:
        wanted = wanted.fill_null(False)
        if self.samples.select(wanted).to_series().all():
            return
        why = pl.lit(reason) if isinstance(reason, str) else reason
        reasons = self.samples.with_columns(why=why, wanted=wanted).select("why", "wanted").filter(~pl.col("wanted"))
        self.excluded.update(dict(reasons["why"].value_counts().sort("why").iter_rows()))
        self.samples = self.samples.filter(wanted)

    def why_empty(self) -> str:
        return "".join(f" Left out {count:,}: {reason}." for reason, count in self.excluded.most_common(3))


def draw_samples(
    stays: pl.DataFrame, task: TaskSettings, manifest: Manifest, format: int = FORMAT, among: pl.DataFrame | None = None
) -> Cohort:
    """Every sample that can be predicted, with or without a label. Its inputs run from `anchor` to `cutoff`.

    If `stays` are only some of a store's, `among` has them all, since a label may depend on the others.
    """
    everyone = stays if among is None else among
    if task.definition.is_followed_up:
        later = follow_up(everyone, as_timedelta(task.transfer_gap))
        stays = stays.join(later, "id", "left", maintain_order="left")
    anchored = stays.with_columns(anchor="icu_entered" if task.anchor == "icu" else "admitted")
    diagnoses = stays.select("row", pl.selectors.by_name(DIAGNOSES, require_all=False))
    if not task.definition.labels_are_diagnoses:
        anchored = anchored.drop(DIAGNOSES, strict=False)
    cohort = Cohort(anchored, icd_version=manifest.traits.icd_version, diagnoses=diagnoses)
    if task.anchor == "icu":
        cohort.keep(pl.col("anchor").is_not_null(), "no ICU stay")
    if task.labels:
        _join_labels(cohort, read_labels(task.labels, task, manifest, format), task, manifest, format)
    else:
        cohort.kind = _kind(task, manifest)
        if manifest.traits.histories:
            raise InputError(
                "MEDS data needs a table of prediction times: set task.labels, or --labels when predicting."
            )
    cohort.why_unlabelled = cohort.why_unlabelled or task.definition.obstacle(everyone, manifest.traits)

    _set_cutoffs(cohort, task, manifest, format)
    cohort.samples = followed_from_cutoff(cohort.samples)
    if reasons := task.definition.not_predicted(cohort.samples, manifest.traits):
        cohort.samples = cohort.samples.with_columns(why_not_predicted=_first_reason(reasons))
        cohort.keep(pl.col("why_not_predicted").is_null(), pl.col("why_not_predicted"))
    _label(cohort, task, manifest)
    return cohort


def _set_cutoffs(cohort: Cohort, task: TaskSettings, manifest: Manifest, format: int) -> None:
    """Give each stay a sample for each prediction time that it lasts until."""
    anchor = pl.col("anchor")
    cutoff = pl.col("cutoff")
    discharged = pl.col("discharged")
    if task.retrospective or task.definition.at_discharge:
        cohort.samples = cohort.samples.with_columns(at=pl.lit(DISCHARGE), cutoff=discharged)
        if task.retrospective:
            cohort.keep(discharged >= anchor + timedelta(days=1), "not discharged, or a stay of under a day")
        cohort.keep(discharged.is_not_null(), "not discharged")
        return

    ongoing = cutoff < discharged
    if task.definition.has_label_table and format > 1:  # its label may be of what follows the stay, as a readmission is
        same_day = (discharged == discharged.dt.truncate("1d")) & (cutoff.dt.date() == discharged.dt.date())
        same_day &= not manifest.traits.undated
        ongoing = (cutoff <= discharged) | same_day  # a discharge at midnight may have only a date
    ongoing = ongoing.fill_null(True)

    if "cutoff" in cohort.samples.columns:
        cohort.samples = cohort.samples.with_columns(at=cutoff.dt.strftime("%Y-%m-%d %H:%M:%S%.f"))
        if not manifest.traits.histories:
            cohort.keep((cutoff >= anchor).fill_null(True), "the prediction time is before the stay")
        cohort.keep(ongoing, ENDED)
    else:
        _sample_at_each(cohort, task.at, ongoing)


def _sample_at_each(cohort: Cohort, moments: list[str], ongoing: pl.Expr) -> None:
    """A sample `at` each moment, so long `after` the anchor, at which a stay is `ongoing`."""
    stays = cohort.samples
    times = pl.DataFrame({"at": moments, "after": [as_timedelta(at) for at in moments]})
    cutoff = pl.col("anchor") + pl.col("after")
    if times.height == 1:  # no column need be copied
        samples = stays.with_columns(at=pl.lit(moments[0]), after=times["after"][0])
        cohort.samples = samples.with_columns(cutoff=cutoff)
        cohort.keep(ongoing, ENDED)
        return

    # Most stays end long before the last of many times, so those pairs go before a stay's columns are copied.
    spans = stays.select("anchor", "discharged").with_row_index("place")
    pairs = spans.lazy().join(times.lazy(), how="cross", maintain_order="left_right").with_columns(cutoff=cutoff)
    kept = pairs.filter(ongoing).select("place", "at", "after", "cutoff").collect()
    if ended := stays.height * times.height - kept.height:
        cohort.excluded[ENDED] += ended
    cohort.samples = stays[kept["place"]].hstack(kept.drop("place"))


def match_classes(cohort: Cohort, target: Target) -> None:
    """Give the labels the model's spelling of each class."""
    classes = target.classes
    # A table whose labels all end in .0 is read without it, and yet they may be a model's codes.
    codes = {name[:-2]: name for name in classes if name.endswith(".0") and name[:-2] not in classes}
    labels = cohort.outcome.renamed(cohort.samples["label"], lambda names: respelled(names, classes).replace(codes))
    cohort.samples = cohort.samples.with_columns(label=labels)


def keep_scorable(cohort: Cohort, task: TaskSettings, format: int = FORMAT) -> None:
    """Narrow the samples to the task's labelled cohort. Codes are assigned after discharge, so `predict` does not."""
    if cohort.why_unlabelled:
        raise InputError(cohort.why_unlabelled)
    unscorable = pl.col("unscorable")
    scorable = unscorable.is_null()
    if not task.definition.needs_diagnosis and format > 1:
        scorable |= unscorable.str.starts_with(WITHOUT_DIAGNOSIS)
    cohort.keep(scorable, unscorable)

    if task.cohort:
        _keep_diagnosed(cohort, COHORTS[task.cohort], f"the {task.cohort} cohort")
    if task.icd:
        _keep_diagnosed(cohort, task.icd, "task.icd")

    age = pl.coalesce("age", age_at_cutoff())
    if task.min_age is not None:
        cohort.keep(age >= task.min_age, f"younger than {task.min_age:g}, or of unknown age")
    if task.max_age is not None:
        cohort.keep(age.floor() <= task.max_age, f"older than {task.max_age:g}, or of unknown age")

    if task.units:
        cohort.keep(_is_in_unit(task.units), "in another unit")
    if condition := task.definition.condition(cohort.samples):
        cohort.keep(*condition)
    cohort.keep(pl.col("label").is_not_null(), pl.col("why_no_label").fill_null(task.definition.why_no_label))
    if cohort.outcome.is_timed:
        cohort.keep(pl.col("followed").is_not_null(), "the follow-up had ended by the prediction time")


def age_at_cutoff() -> pl.Expr:
    return (pl.col("cutoff") - pl.col("born")) / YEAR


def _keep_diagnosed(cohort: Cohort, prefixes: list[str], source: str) -> None:
    stays = cohort.diagnoses

    def is_among(chosen: pl.Series) -> pl.Expr:
        return pl.col("row").is_in(stays["row"].filter(chosen).implode())

    is_diagnosed = is_among(has_diagnosis(stays, prefixes, cohort.icd_version))
    reason = pl.lit(f"no diagnosis code of {source}")
    if "icd_versions" in stays.columns and (version := uncovered_version(prefixes)):
        is_uncovered = is_among(stays["icd_versions"].list.first() == version)
        reason = pl.when(is_uncovered).then(pl.lit(f"coded in ICD-{version}, which {source} lacks")).otherwise(reason)
    cohort.keep(is_diagnosed, reason)


def _is_in_unit(units: list[str]) -> pl.Expr:
    """`Coronary Care Unit (CCU)` is also `CCU`."""
    wanted = [unit.lower() for unit in units]
    unit = pl.col("unit").str.to_lowercase()
    return unit.is_in(wanted) | unit.str.extract(r"\(([^()]+)\)$").is_in(wanted)


def _first_reason(reasons: Reasons) -> pl.Expr:
    named = (pl.when(applies).then(pl.lit(reason)) for reason, applies in reasons.items())
    return pl.coalesce(*named, pl.lit(None, pl.String))


def _label(cohort: Cohort, task: TaskSettings, manifest: Manifest) -> None:
    definition = task.definition
    samples = cohort.samples
    reasons = definition.not_labelled(samples, manifest.traits)
    samples = samples.with_columns(label=definition.labels(samples), why_no_label=_first_reason(reasons))
    is_known = pl.col("why_no_label").is_null() & (cohort.why_unlabelled is None)
    samples = samples.with_columns(label=pl.when(is_known).then(pl.col("label").cast(cohort.outcome.dtype)))
    cohort.samples = samples.with_columns(**definition.further_columns(samples))
    if definition.labels_are_in_store and manifest.label and not cohort.samples["label"].count():
        cohort.why_unlabelled = f"{manifest.sources[0]} has no labels in a column {manifest.label['name']}."
        if followed := manifest.label.get("followed"):
            cohort.why_unlabelled += f" Each also needs its follow-up, in a column {followed}."


def _kind(task: TaskSettings, manifest: Manifest) -> Kind:
    if not task.definition.labels_are_in_store:
        return task.definition.kind
    if manifest.label is None:
        raise InputError("task.name=column, as in the recipe `table`, needs a store made by `chartfuse prepare table`.")
    kind: Kind = manifest.label["kind"]
    if task.kind not in (None, kind):
        raise InputError(f"task.kind={task.kind}, but the store's label is {kind}. Prepare it again with --kind.")
    return kind


def _join_labels(cohort: Cohort, labels: Labels, task: TaskSettings, manifest: Manifest, format: int) -> None:
    timed = "cutoff" in labels.rows.columns
    if timed and task.retrospective:
        raise InputError("task.retrospective=true reads whole stays, but task.labels gives prediction times.")
    if manifest.traits.histories and not timed and format > 1:
        raise InputError(f"{task.labels} has no column {PREDICTION_TIME}, which MEDS data needs for each label.")
    stays = cohort.samples.drop("label", "followed", strict=False).with_columns(key=same_id(pl.col("id")))
    if unknown := labels.rows.join(stays, "key", "anti").height:
        cohort.excluded["labels of stays that are not among these"] = unknown
    rows = labels.rows.sort("cutoff") if timed else labels.rows
    if task.within:
        _check_has_stays_without_event(rows, stays, task)
        rows = rows.rename({"label": "event_time"}).with_columns(is_listed=True)
    cohort.samples = stays.join(rows, "key", "left", maintain_order="left_right")
    cohort.kind = labels.kind
    cohort.why_unlabelled = labels.why_none
    if timed:
        cohort.keep(pl.col("cutoff").is_not_null(), "no prediction time in the label table")


def _check_has_stays_without_event(rows: pl.DataFrame, stays: pl.DataFrame, task: TaskSettings) -> None:
    """A list of events alone would give a cohort in which everyone has one."""
    if rows.height and not rows["label"].has_nulls() and 2 * rows["key"].n_unique() < stays.height:
        raise InputError(
            f"{task.labels} lists only stays that have the event, and a stay that it lacks has no label. "
            "Add the stays without the event, with an empty event_time."
        )
