"""Calibration's intercept, slope and band, against SciPy's and scikit-learn's own fits."""

import numpy as np
import polars as pl
import pytest
from scipy import interpolate, optimize, special
from sklearn.linear_model import LogisticRegression

from chartfuse.launch.scoring.reliability import Tally, calibration_band, calibration_line


def miscalibrated(size, slope=0.6, shift=-0.7):
    rng = np.random.default_rng(0)
    logits = rng.normal(-1, 1.5, size)
    return rng.random(size) < special.expit(slope * logits + shift), logits


def regression(inputs, truth):
    return LogisticRegression(alpha=0, tol=1e-10, max_iter=1000).fit(inputs, truth)


def reference_line(truth, logits):
    intercept = optimize.brentq(lambda shift: special.expit(logits + shift).sum() - truth.sum(), -30, 30)
    return intercept, regression(logits[:, None], truth).coef_.item()


@pytest.mark.parametrize("stretch", [0.1, 1, 4])
def test_the_intercept_and_slope_are_the_maximum_likelihood_ones(stretch):
    truth, logits = miscalibrated(500)
    line = calibration_line(truth, special.expit(stretch * logits))
    assert (line["intercept"], line["slope"]) == pytest.approx(reference_line(truth, stretch * logits), abs=1e-4)


def test_nearly_constant_risks_have_a_steep_slope_with_an_interval():
    truth, logits = miscalibrated(500)
    usual, steep = (calibration_line(truth, special.expit(logits / k - 1), pl.Series(range(500))) for k in (1, 1000))
    assert steep["slope"] == pytest.approx(1000 * usual["slope"])
    assert steep["intervals"]["slope"] == pytest.approx(1000 * np.array(usual["intervals"]["slope"]), rel=0.01)


def test_each_resample_of_the_line_draws_whole_patients():
    truth, logits = miscalibrated(300)
    patients = np.arange(300) % 100
    resampled = Tally.resampled(truth, special.expit(logits), pl.Series(patients))
    fitted = np.column_stack([resampled.intercepts(), resampled.slopes()])
    draws = np.random.default_rng(0).integers(100, size=(1000, 100))
    for place in (0, 9, 999):
        rows = np.concatenate([np.flatnonzero(patients == patient) for patient in draws[place]])
        assert fitted[place] == pytest.approx(reference_line(truth[rows], logits[rows]), abs=2e-3)


def test_the_curve_is_a_natural_spline_and_its_band_holds_the_true_risks():
    truth, logits = miscalibrated(2000)
    probabilities = special.expit(logits)
    knots = special.logit(np.quantile(probabilities, [0.1, 0.5, 0.9]))
    spline = interpolate.CubicSpline(knots, np.eye(3)[:, 1:], bc_type="natural")

    def basis(points):
        inside = points.clip(knots[0], knots[-1])
        return spline(inside) + spline(inside, 1) * (points - inside)[:, None]

    risks = np.array([0.03, 0.2, 0.5, 0.8])
    curve, low, high = calibration_band(truth, probabilities, pl.Series(range(2000)), risks)
    expected = regression(basis(logits), truth).predict_proba(basis(special.logit(risks)))[:, 1]
    assert curve == pytest.approx(expected, abs=1e-4)
    true_risks = special.expit(0.6 * special.logit(risks) - 0.7)
    assert ((low < true_risks) & (true_risks < high) & (high - low < 0.2)).all()


@pytest.mark.parametrize("probabilities", [[0.3] * 4, [0.1, 0.2, 0.8, 0.9]], ids=["constant", "separated"])
def test_a_slope_that_does_not_exist_is_none(probabilities):
    line = calibration_line(np.array([0, 0, 1, 1]), np.array(probabilities), pl.Series(range(4)))
    assert line["slope"] is None
    assert line["intervals"]["slope"] is None
    assert line["intercept"] is not None
