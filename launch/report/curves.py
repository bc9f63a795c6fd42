"""The figures of performance. Each point stands for many patients."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl
from sklearn import metrics

from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.ragged import Array
from chartfuse.launch.report import figures
from chartfuse.launch.report.evidence import Evidence
from chartfuse.launch.report.page import Block, Figure, Table, with_interval
from chartfuse.launch.scoring.outcomes import ScoredOutcome
from chartfuse.launch.scoring.reliability import calibration_band, calibration_line

GRID = np.linspace(0, 1, 201)
DIAGONAL = ([0, 1], [0, 1])
SQUARE: dict[str, Any] = {"xlim": (0, 1), "ylim": (0, 1.01)}


def discrimination(evidence: Evidence) -> Iterator[Block]:
    pooled = "" if evidence.outcome.is_event else ", over all pairs of a sample and a class"
    return ranking_curves(_pairs(evidence), pooled)


def ranking_curves(
    pairs: Mapping[str, tuple[Array, Array]], remark: str = "", weights: Array | None = None
) -> Iterator[Figure]:
    """`pairs` has each model's truth and scores, of the same samples."""
    roc_curves = {}
    precision_curves = {}
    for name, (truth, probabilities) in pairs.items():
        false_positive_rate, true_positive_rate, _ = metrics.roc_curve(truth, probabilities, sample_weight=weights)
        roc_curves[name] = [0, *GRID], [0, *np.interp(GRID, false_positive_rate, true_positive_rate)]
        precision, recall, _ = metrics.precision_recall_curve(truth, probabilities, sample_weight=weights)
        precision_curves[name] = GRID[1:], precision[::-1][np.searchsorted(recall[::-1], GRID[1:])]

    svg = figures.lines(roc_curves, "1 − specificity", "Sensitivity", {"chance": DIAGONAL}, **SQUARE)
    yield Figure("roc", f"ROC curve{remark}.", svg)

    prevalence = np.average(truth, weights=weights)
    guides = {"chance": ([0, 1], [prevalence, prevalence])}
    svg = figures.lines(precision_curves, "Recall", "Precision", guides, **SQUARE)
    yield Figure("precision-recall", f"Precision and recall{remark}.", svg)


def calibration_estimate(scoring: ScoredOutcome, scored: pl.DataFrame) -> dict[str, Any]:
    """The intercept and the slope, with their intervals."""
    return calibration_line(*confidence(scoring, scored))


def calibration(evidence: Evidence, line: dict[str, Any]) -> Iterator[Block]:
    """`line` is the `calibration_estimate` of the model as it is."""
    scoring = evidence.scoring
    stages = {"uncalibrated": (evidence.scored, line)}
    fitted = "None was fitted."
    if evidence.is_calibrated:
        before = evidence.uncalibrated, calibration_estimate(scoring, evidence.uncalibrated)
        stages = {"after calibration": (evidence.scored, line), "before calibration": before}
        fitted = "It was fitted on validation."

    points = {}
    rows = []
    for name, (scored, estimate) in stages.items():
        truth, probabilities = scoring.confidence(scored)
        points[name] = binned(probabilities, truth)
        brier_score = float(((probabilities - truth) ** 2).mean())
        cells = [with_interval(estimate[key], estimate["intervals"][key], 2) for key in ("intercept", "slope")]
        rows.append([name, brier_score, *cells, float(probabilities.mean()), float(truth.mean())])

    subject = scoring.calibrated_subject
    group_means, _ = next(iter(points.values()))
    risks = np.linspace(group_means[0], group_means[-1], 50)
    band = calibration_band(*confidence(scoring, evidence.scored), risks)
    caption = f"Calibration of {subject}, in groups of equal size"
    if band is not None:
        band = np.vstack([risks, band])
        caption += " and as a smooth curve"
    svg = figures.lines(points, "Predicted", "Observed", {"ideal": DIAGONAL}, "o", band, **SQUARE)
    yield Figure("calibration", f"{caption}.", svg)

    if evidence.outcome.is_event:
        yield decision_curve(_pairs(evidence))
    header = ["", "Brier score", "intercept (95%)", "slope (95%)", "mean predicted", "observed"]
    ideal = "The intercept is ideally 0, and above that the risks are too low. The slope is ideally 1."
    yield Table("calibration", f"Calibration of {subject}. {fitted} {ideal}", header, rows)


def agreement(models: Mapping[str, pl.DataFrame]) -> Figure:
    points = {name: binned(rows["prediction"].to_numpy(), rows["label"].to_numpy()) for name, rows in models.items()}
    means = [mean for predicted, _ in points.values() for mean in predicted]
    ends = [min(means), max(means)]
    svg = figures.lines(points, "Predicted", "Observed", {"ideal": (ends, ends)}, "o")
    return Figure("calibration", "Mean predicted and observed amounts, in groups of equal size.", svg)


def training(evidence: Evidence) -> Iterator[Block]:
    logged_losses = np.array([(line["step"], line["loss"]) for line in evidence.log])
    parts = np.array_split(logged_losses, min(len(evidence.log), 100))
    mean_steps, mean_losses = np.array([part.mean(axis=0) for part in parts]).T
    svg = figures.lines({"loss": (mean_steps, mean_losses)}, "Step", "Loss")
    whose = "The first fold's" if evidence.folds else "The"
    yield Figure("training-loss", f"{whose} training loss, averaged over neighbouring steps.", svg)

    validations = [
        (line["step"], name, score) for line in evidence.log for name, score in line.get("validation", {}).items()
    ]
    steps, names, scores = zip(*validations, strict=True)
    svg = figures.lines({"validation": (steps, scores)}, "Step", names[0].replace("_", " "), marker="o")
    yield Figure("validation-score", f"{whose} validation score. The weights from its highest point were kept.", svg)


def decision_curve(pairs: Mapping[str, tuple[Array, Array]]) -> Figure:
    thresholds = np.linspace(0.01, 0.8, 80)
    odds = thresholds / (1 - thresholds)
    curves = {}
    for name, (truth, probabilities) in pairs.items():
        treated = probabilities[:, None] >= thresholds
        true_positives = treated[truth].sum(axis=0)
        false_positives = treated[~truth].sum(axis=0)
        curves[name] = thresholds, (true_positives - odds * false_positives) / len(truth)

    prevalence = float(truth.mean())
    guides = {"treat all": (thresholds, prevalence - odds * (1 - prevalence)), "treat none": ([0, 0.8], [0, 0])}
    svg = figures.lines(
        curves, "Threshold probability", "Net benefit", guides, xlim=(0, 0.8), ylim=(-prevalence / 5, prevalence * 1.1)
    )
    return Figure("decision-curve", "Decision curve: the net benefit of acting on predictions above a threshold.", svg)


def _pairs(evidence: Evidence) -> dict[str, tuple[Array, Array]]:
    models = {"model": evidence.scored, "baseline": evidence.baseline_scored}
    return {name: evidence.scoring.pooled(scored) for name, scored in models.items() if scored is not None}


def confidence(scoring: ScoredOutcome, scored: pl.DataFrame) -> tuple[Array, Array, pl.Series]:
    """With the patient of each probability. A sample may have several, one for each label."""
    truth, probabilities = scoring.confidence(scored)
    samples = np.arange(scored.height).repeat(len(truth) // scored.height)
    return truth, probabilities, scored["patient_id"].gather(samples)


def binned(predicted: Array, observed: Array) -> tuple[list[float], list[float]]:
    parts = np.array_split(np.argsort(predicted), max(min(len(predicted) // MIN_PATIENTS, 10), 1))
    return [predicted[part].mean() for part in parts], [observed[part].mean() for part in parts]
