"""Each survival statistic agrees with that of `survival`, a port of R's package. The data are generated."""

import numpy as np
import polars as pl
import pytest
import torch
from scipy import integrate, sparse
from sklearn.metrics import brier_score_loss, roc_auc_score

from chartfuse.data.tasks.outcomes import FIRST_MOMENT, OUTCOMES
from chartfuse.data.tasks.target import Hazards, Target
from chartfuse.fusion.cox import CoxRegression
from chartfuse.fusion.outcomes import LEARNERS
from chartfuse.launch.report.survival import curve_times
from chartfuse.launch.scoring.calibration import Calibration
from chartfuse.launch.scoring.kaplan_meier import calibration_slope, kaplan_meier
from chartfuse.launch.scoring.outcomes import scoring_of
from chartfuse.launch.scoring.predictions import prediction_table, score

oracle = pytest.importorskip("survival.r")

HAZARDS = Hazards(unit="days", starts=[0, 20, 70], rates=[0.01, 0.01, 0.01], horizons=[50, 100])
TARGET = Target(kind="survival", prior=[0] * 3, shift=[0] * 3, hazards=HAZARDS)


def generated(size=150, step=None):
    """The true log hazard ratios, and samples. With a `step`, times are rounded up to it, and so tie."""
    rng = np.random.default_rng(0)
    scores = rng.normal(size=size).round(1)
    event, censoring = rng.exponential(100 / np.exp(scores)), rng.uniform(0, 200, size)
    followed = np.minimum(event, censoring)
    if step:
        followed = np.ceil(followed / step) * step
    samples = {"id": range(size), "at": "0h", "label": (event < censoring).astype(int), "followed": followed}
    return np.tile(scores[:, None], 3), pl.DataFrame(samples)


def predicted(**options):
    outputs, samples = generated(**options)
    return prediction_table(samples, outputs, TARGET, Calibration())


def as_surv(rows):
    return oracle.Surv(rows["followed"].to_list(), rows["label"].to_list())


@pytest.mark.parametrize("step", [None, 7])
def test_the_scores_agree_with_the_oracle_s(step):
    rows = predicted(step=step)
    risks = rows["risk"].to_list()
    is_case = (rows["label"] == 1) & (rows["followed"] <= 50)
    weights = oracle.rttright("Surv(followed, label) ~ 1", rows.to_dict(as_series=False), times=50)
    expected = {
        "n": 150,
        "c_index": oracle.concordancefit(as_surv(rows), risks, reverse=True).concordance,
        "uno_c": oracle.concordancefit(as_surv(rows), risks, reverse=True, timewt="n/G2", ymax=100).concordance,
        "horizon_auroc": roc_auc_score(is_case, risks, sample_weight=weights),
        "horizon_brier": brier_score_loss(is_case, risks, sample_weight=weights),
    }
    assert score(rows, TARGET) == pytest.approx(expected)


def test_a_resample_scores_as_its_repeated_rows_do():
    rows = predicted(step=10)
    draws = np.random.default_rng(0).integers(150, size=150)
    assert score(rows, TARGET, np.bincount(draws, minlength=150)) == pytest.approx(score(rows[draws], TARGET))


def test_follow_up_that_ends_at_the_horizon_is_scored_and_shorter_follow_up_is_not():
    rows = predicted().filter((pl.col("label") == 1) | (pl.col("followed") > 50))

    def cut_at(end):
        return rows.with_columns(pl.col("followed").clip(0, end), label=pl.col("label") * (pl.col("followed") <= end))

    assert score(cut_at(50), TARGET)["horizon_auroc"] == pytest.approx(roc_auc_score(cut_at(50)["label"], rows["risk"]))
    early = score(cut_at(40), TARGET)
    assert (early["horizon_auroc"], early["horizon_brier"]) == (None, None)
    assert early["c_index"] > 0.5


def test_kaplan_meier_agrees_with_the_oracle_s_and_no_point_stands_for_few():
    rows = predicted(step=10).with_columns(patient_id="id")
    times = curve_times(rows, np.arange(10.0, 300, 10))
    curve = oracle.survfit(as_surv(rows), conf_type="log-log")
    expected = np.column_stack([curve.surv, curve.lower, curve.upper])[np.searchsorted(curve.time, times, "right") - 1]
    assert kaplan_meier(rows, times) == pytest.approx(expected)
    assert len(times) > 3
    assert np.diff([0, *((rows["followed"] <= time).sum() for time in times)]).min() >= 11
    assert (rows["followed"] >= times[-1]).sum() >= 11


def test_penalised_cox_regression_agrees_with_the_oracle_s():
    outputs, samples = generated(step=10)
    inputs = np.column_stack([outputs[:, 0], np.random.default_rng(1).normal(size=150)])
    labels = OUTCOMES["survival"].encode(samples, TARGET)
    fitted = CoxRegression().set_params(alpha=30).fit(sparse.csr_matrix(inputs), labels)

    data = samples.with_columns(a=inputs[:, 0], b=inputs[:, 1]).to_dict(as_series=False)
    expected = oracle.coxph("Surv(followed, label) ~ ridge(a, b, theta=30, scale=FALSE)", data, ties="breslow")
    assert fitted.coef_[0] == pytest.approx(oracle.coef(expected), abs=1e-4)
    expected_events = (labels[:, :3] * np.exp(inputs @ fitted.coef_.T + fitted.intercept_)).sum(axis=0)
    assert expected_events == pytest.approx(labels[:, 3:].sum(axis=0))


def test_the_calibration_slope_agrees_with_the_oracle_s():
    rows = predicted()
    data = rows.select(
        time=pl.col("followed").clip(0, 50),
        event=pl.col("label") * (pl.col("followed") <= 50),
        score=pl.col("survival_50").log().neg().log(),
    )
    (expected,) = oracle.coef(oracle.coxph("Surv(time, event) ~ score", data.to_dict(as_series=False)))
    assert calibration_slope(rows, rows["survival_50"].to_numpy(), 50) == pytest.approx(expected, abs=1e-4)


def test_the_loss_and_the_predictions_are_those_of_the_hazard_function():
    outputs = np.array([[0.5, -1, 1]] * 2)
    samples = pl.DataFrame({"id": [1, 2], "at": "0h", "label": [1, 0], "followed": [70.0, 90]})

    def cumulative(time):
        return 0.01 * np.exp(outputs[0]) @ np.clip([time, time - 20, time - 70], 0, [20, 50, np.inf])

    labels = OUTCOMES["survival"].encode(samples, TARGET)
    losses = LEARNERS["survival"].losses(torch.tensor(outputs), torch.tensor(labels))
    assert losses.tolist() == pytest.approx([cumulative(70) + 1, cumulative(90)], abs=2 * FIRST_MOMENT)

    row = prediction_table(samples, outputs, TARGET, Calibration()).row(0, named=True)
    assert row["risk"] == pytest.approx(1 - np.exp(-cumulative(50)))
    assert row["survival_100"] == pytest.approx(np.exp(-cumulative(100)))
    assert row["prediction"] == pytest.approx(
        integrate.quad(lambda t: np.exp(-cumulative(t)), 0, 100, points=[20, 70])[0]
    )


def test_calibration_undoes_outputs_that_are_too_sure_and_too_high():
    outputs, samples = generated(size=5000)
    fitted = scoring_of(TARGET).fit_calibration(2 * outputs + 1, OUTCOMES["survival"].encode(samples, TARGET))
    assert [*fitted.slopes, *fitted.intercepts] == pytest.approx([0.5, -0.5], abs=0.05)
