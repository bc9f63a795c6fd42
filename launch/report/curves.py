"""The figures of performance. Each point stands for many patients."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special
from sklearn import metrics

from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.ragged import Array
from chartfuse.launch.report import figures
from chartfuse.launch.report.evidence import Evidence
from chartfuse.launch.report.page import Block, Figure, Table
from chartfuse.launch.scoring.calibration import platt

GRID = np.linspace(0, 1, 201)
DIAGONAL = ([0, 1], [0, 1])
SQUARE: dict[str, Any] = {"xlim": (0, 1), "ylim": (0, 1.01)}


def discrimination(evidence: Evidence) -> Iterator[Block]:
    models = {"model": evidence.scored, "baseline": evidence.baseline_scored}
    pairs = {name: evidence.scoring.pooled(scored) for name, scored in models.items() if scored is not None}
    pooled = "" if evidence.outcome.is_event else ", over all pairs of a sample and a class"
    roc_curves = {}
    precision_curves = {}
    for name, (truth, probabilities) in pairs.items():
        false_positive_rate, true_positive_rate, _ = metrics.roc_curve(truth, probabilities)
        roc_curves[name] = [0, *GRID], [0, *np.interp(GRID, false_positive_rate, true_positive_rate)]
        precision, recall, _ = metrics.precision_recall_curve(truth, probabilities)
        precision_curves[name] = GRID[1:], precision[::-1][np.searchsorted(recall[::-1], GRID[1:])]

    svg = figures.lines(roc_curves, "1 − specificity", "Sensitivity", {"chance": DIAGONAL}, **SQUARE)
    yield Figure("roc", f"ROC curve{pooled}.", svg)

    prevalence = pairs["model"][0].mean()
    guides = {"chance": ([0, 1], [prevalence, prevalence])}
    svg = figures.lines(precision_curves, "Recall", "Precision", guides, **SQUARE)
    yield Figure("precision-recall", f"Precision and recall{pooled}.", svg)


def calibration(evidence: Evidence) -> Iterator[Block]:
    stages = {"after calibration": evidence.scored, "before calibration": evidence.uncalibrated}
    fitted = "It was fitted on validation."
    if not evidence.info.calibration.is_fitted:
        stages = {"uncalibrated": evidence.scored}
        fitted = "None was fitted."

    curves = {}
    rows = []
    for name, scored in stages.items():
        truth, probabilities = evidence.scoring.confidence(scored)
        curves[name] = _binned(probabilities, truth)
        slope, _ = platt(special.logit(probabilities.clip(1e-12, 1 - 1e-12)), truth)
        brier_score = float(((probabilities - truth) ** 2).mean())
        rows.append([name, brier_score, slope, float(probabilities.mean()), float(truth.mean())])

    subject = evidence.scoring.calibrated_subject
    svg = figures.lines(curves, "Predicted", "Observed", {"ideal": DIAGONAL}, "o", **SQUARE)
    yield Figure("calibration", f"Calibration of {subject}, in groups of equal size.", svg)
    if evidence.outcome.is_event:
        yield _decision_curve(evidence)
    header = ["", "Brier score", "slope", "mean predicted", "observed"]
    yield Table("calibration", f"Calibration of {subject}. {fitted} An ideal slope is 1.", header, rows)


def agreement(evidence: Evidence) -> Figure:
    points = _binned(evidence.scored["prediction"].to_numpy(), evidence.scored["label"].to_numpy())
    ends = [min(points[0]), max(points[0])]
    svg = figures.lines({"model": points}, "Predicted", "Observed", {"ideal": (ends, ends)}, "o")
    return Figure("calibration", "Mean predicted and observed amounts, in groups of equal size.", svg)


def training(evidence: Evidence) -> Iterator[Block]:
    logged_losses = np.array([(line["step"], line["loss"]) for line in evidence.log])
    parts = np.array_split(logged_losses, min(len(evidence.log), 100))
    mean_steps, mean_losses = np.array([part.mean(axis=0) for part in parts]).T
    svg = figures.lines({"loss": (mean_steps, mean_losses)}, "Step", "Loss")
    yield Figure("training-loss", "The training loss, averaged over neighbouring steps.", svg)

    validations = [
        (line["step"], name, score) for line in evidence.log for name, score in line.get("validation", {}).items()
    ]
    steps, names, scores = zip(*validations, strict=True)
    svg = figures.lines({"validation": (steps, scores)}, "Step", names[0].replace("_", " "), marker="o")
    yield Figure("validation-score", "The validation score. The weights from its highest point were kept.", svg)


def _decision_curve(evidence: Evidence) -> Figure:
    thresholds = np.linspace(0.01, 0.8, 80)
    odds = thresholds / (1 - thresholds)
    curves = {}
    for name, scored in (("model", evidence.scored), ("baseline", evidence.baseline_scored)):
        if scored is not None:
            truth, probabilities = evidence.scoring.pooled(scored)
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


def _binned(predicted: Array, observed: Array) -> tuple[list[float], list[float]]:
    parts = np.array_split(np.argsort(predicted), max(min(len(predicted) // MIN_PATIENTS, 10), 1))
    return [predicted[part].mean() for part in parts], [observed[part].mean() for part in parts]
