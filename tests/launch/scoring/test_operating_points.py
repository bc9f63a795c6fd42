import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn import metrics as reference

from chartfuse.launch.recipe import load_recipe
from chartfuse.launch.scoring.calibration import Calibration
from chartfuse.launch.scoring.operating_points import operating_point, with_sensitivities


def wilson(hits, size):
    return list(stats.binomtest(int(hits), int(size)).proportion_ci(method="wilson"))


@pytest.mark.parametrize("threshold", [0.5, -9], ids=["some alert", "all alert"])
@pytest.mark.parametrize("copies", [1, 3])
def test_the_rates_have_wilsons_intervals_which_copies_of_a_patients_sample_do_not_narrow(threshold, copies):
    rng = np.random.default_rng(0)
    truth = rng.random(200) < 0.3
    alerts = truth + rng.normal(size=200) > threshold
    (tn, fp), (fn, tp) = reference.confusion_matrix(truth, alerts)
    patients = np.tile(np.arange(200), copies)
    point = operating_point(truth[patients], alerts[patients], pl.Series(patients))

    shares = {"sensitivity": (tp, fn), "specificity": (tn, fp), "ppv": (tp, fp), "npv": (tn, fn)}
    for name, (hits, misses) in shares.items():
        assert point[name] == (pytest.approx(hits / (hits + misses)) if hits + misses else None)
        assert point["intervals"][name] == (pytest.approx(wilson(hits, hits + misses)) if hits + misses else None)
    assert point["alerts_per_100_patients"] == pytest.approx(copies * alerts.sum() / 2)
    expected = 100 * copies * np.array(wilson(alerts.sum(), 200))
    assert point["intervals"]["alerts_per_100_patients"] == pytest.approx(expected)


def test_a_threshold_for_a_sensitivity_is_the_highest_that_reaches_it_and_is_no_patients_risk():
    rng = np.random.default_rng(0)
    probabilities = rng.uniform(0.01, 1, 300).round(2)
    truth = (rng.random(300) < probabilities).astype(int)
    first = pl.DataFrame({"at": "48h", "probability": probabilities, "label": truth})
    validation = pl.concat([first, first.with_columns(at=pl.lit("24h"), probability=0.001)])
    recipe = load_recipe("emr-mortality", [{"task.at": ["48h", "24h"], "report.sensitivities": [0.5, 0.9, 1]}])
    calibration = with_sensitivities(Calibration(), validation, recipe)

    _, sensitivities, thresholds = reference.roc_curve(truth, probabilities, drop_intermediate=False)
    assert list(calibration.sensitivity_thresholds) == [0.5, 0.9, 1]
    for wanted, threshold in calibration.sensitivity_thresholds.items():
        assert np.array_equal(probabilities >= threshold, probabilities >= thresholds[sensitivities >= wanted].max())
        assert threshold not in probabilities
    assert not calibration.is_fitted
