import numpy as np
import polars as pl
import pytest
from scipy import special, stats
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression

from chartfuse.data.tasks.target import Target
from chartfuse.launch.scoring.calibration import Calibration
from chartfuse.launch.scoring.intervals import bootstrap, interval
from chartfuse.launch.scoring.outcomes import scoring_of
from chartfuse.launch.scoring.predictions import prediction_table, score

BINARY = Target(kind="binary", prior=[0], shift=[0])
CLASSES = Target(kind="multiclass", classes=[*"abcd"], prior=[0] * 4, shift=[0] * 4)
LABELS = {
    "binary": (BINARY, [0, 1]),
    "multiclass": (CLASSES, [*"abcz"]),
    "multilabel": (CLASSES.model_copy(update={"kind": "multilabel"}), ["", "a", "a;b", "c"]),
    "regression": (BINARY.model_copy(update={"kind": "regression"}), [0.5, 2, 7.0]),
}


def table(outputs, labels, target, patients=None):
    samples = pl.DataFrame({"label": labels}).with_columns(id=pl.int_range(pl.len()), at=pl.lit("48h"))
    return prediction_table(samples, outputs, target, Calibration()).with_columns(
        patient_id=pl.col("id") if patients is None else patients
    )


def reference_scores(rows, target):
    labels, predicted = rows["label"].to_numpy(), rows["prediction"].to_numpy()
    if target.kind == "regression":
        errors = reference.mean_absolute_error, reference.root_mean_squared_error, reference.r2_score
        return [error(labels, predicted) for error in errors]
    probabilities = rows.select("^(p_.*|probability)$").to_numpy()
    areas = reference.roc_auc_score, reference.average_precision_score
    if target.kind == "binary":
        others = [reference.f1_score(labels, predicted), reference.brier_score_loss(labels, probabilities)]
        return [area(labels, probabilities) for area in areas] + others
    if target.kind == "multiclass":
        ranked = np.array(target.classes)[np.argsort(-probabilities, kind="stable")]
        first = [np.mean([label in row[:k] for label, row in zip(labels, ranked, strict=True)]) for k in (1, 2, 3)]
    else:
        labels, predicted = (
            np.array([[name in text for name in target.classes] for text in texts]) for texts in (labels, predicted)
        )
        first = [area(labels[:, :3], probabilities[:, :3]) for area in areas]  # the last label never holds
    return first + [
        reference.f1_score(labels, predicted, average=mean, zero_division=0) for mean in ("macro", "weighted")
    ]


@pytest.mark.parametrize("kind", LABELS)
def test_weighted_scores_equal_scikit_learns_on_repeated_rows(kind):
    (target, labels), rng = LABELS[kind], np.random.default_rng(0)
    predictions = table(rng.normal(size=(200, target.width)).round(1), rng.choice(labels, 200), target)
    counts = rng.integers(0, 4, 200)
    repeated = predictions[np.repeat(np.arange(200), counts)]
    expected = reference_scores(repeated, target)
    for scores in (score(predictions, target, counts), score(repeated, target)):
        assert [value for name, value in scores.items() if name != "n"] == pytest.approx(expected)


def test_binary_scores_equal_scikit_learns():
    rng = np.random.default_rng(0)
    logits, truth = rng.normal(size=300), rng.integers(2, size=300)
    expected = {
        "auroc": reference.roc_auc_score(truth, logits),
        "auprc": reference.average_precision_score(truth, logits),
        "f1": reference.f1_score(truth, logits >= 0),
        "brier": reference.brier_score_loss(truth, special.expit(logits)),
    }
    assert score(table(logits[:, None], truth, BINARY), BINARY) == pytest.approx({"n": 300, **expected})


def test_each_resample_draws_whole_patients_and_is_scored_as_scikit_learn_would(monkeypatch):
    rng = np.random.default_rng(1)
    patients, truth, logits = rng.integers(60, size=150), rng.integers(2, size=150), rng.normal(size=150).round(1)
    numbers = np.unique(patients, return_inverse=True)[1]
    draws = np.random.default_rng(0).integers(numbers.max() + 1, size=(1000, numbers.max() + 1))
    monkeypatch.setattr("chartfuse.launch.scoring.intervals.WEIGHTS_AT_ONCE", 1)
    resampled = bootstrap(table(logits[:, None], truth, BINARY, patients), BINARY)
    for place in (0, 9, 999):
        rows = np.concatenate([np.flatnonzero(numbers == number) for number in draws[place]])
        assert resampled["auroc"][place] == pytest.approx(reference.roc_auc_score(truth[rows], logits[rows]))
        assert resampled["auprc"][place] == pytest.approx(reference.average_precision_score(truth[rows], logits[rows]))


@pytest.mark.slow
def test_intervals_cover_the_truth_though_patients_have_several_samples():
    rng, true_auroc, covered = np.random.default_rng(0), stats.norm.cdf(1 / 2**0.5), []
    for _ in range(300):
        truth, patients = rng.random(120) < 0.4, np.repeat(np.arange(120), 2)
        outputs = (truth + rng.normal(size=120))[patients, None]
        low, high = interval(bootstrap(table(outputs, truth[patients].astype(int), BINARY, patients), BINARY)["auroc"])
        covered.append(low <= true_auroc <= high)
    assert 0.92 <= np.mean(covered) <= 0.98


def test_calibration_mends_a_miscalibrated_model_and_its_threshold_has_the_best_f1():
    rng = np.random.default_rng(0)
    risks = special.expit(logits := rng.normal(-1.5, 1.5, (4000, 1)))
    truth, outputs = (rng.random(risks.shape) < risks).astype(float), 3 * logits + 2
    scoring = scoring_of(BINARY)
    fitted = scoring.fit_calibration(outputs[:2000], truth[:2000])
    before, after = (np.abs(scoring.values(outputs, one) - risks)[2000:].mean() for one in (Calibration(), fitted))
    assert after < before / 5
    probabilities = scoring.values(outputs[:2000], fitted)[:, 0]
    precision, recall, _ = reference.precision_recall_curve(truth[:2000], probabilities)
    best = (2 * precision * recall / (precision + recall + 1e-30)).max()
    assert reference.f1_score(truth[:2000], probabilities >= fitted.thresholds[0]) == pytest.approx(best)
    theirs = LogisticRegression(alpha=0, tol=1e-8).fit(outputs, truth[:, 0])
    ours = scoring.fit_calibration(outputs, truth, shrunk=False)
    assert [*ours.slopes, *ours.intercepts] == pytest.approx([theirs.coef_.item(), theirs.intercept_.item()], abs=0.01)


@pytest.mark.parametrize(("slope", "most_of_the_error"), [(1, 0.55), (2, 1.3)])
def test_a_small_split_barely_moves_true_risks_and_still_mends_wrong_ones(slope, most_of_the_error):
    """Beside the squared error that the likeliest line leaves."""
    rng = np.random.default_rng(0)
    scoring = scoring_of(BINARY)
    errors = {True: 0, False: 0}
    for _ in range(60):
        risks = special.expit(logits := rng.normal(-3, 1.3, (200, 1)))
        truth = (rng.random(risks.shape) < risks).astype(float)
        for shrunk in errors:
            fitted = scoring.fit_calibration(slope * logits, truth, shrunk)
            errors[shrunk] += ((scoring.values(slope * logits, fitted) - risks) ** 2).mean()
    assert errors[True] < most_of_the_error * errors[False]


def test_a_temperature_is_found_for_classes():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (4000, 4))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert scoring_of(CLASSES).fit_calibration(logits / 2, labels).slopes == pytest.approx([2], rel=0.06)
