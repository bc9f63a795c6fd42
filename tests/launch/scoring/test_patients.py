from collections import defaultdict
from statistics import median

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from chartfuse.data.tasks.target import Target
from chartfuse.launch.scoring.patients import per_patient

TARGET = Target(kind="binary", prior=[0], shift=[0])


def warnings(patients):
    """Every third patient has an event, within 24 hours of the last four predictions."""
    rng = np.random.default_rng(0)
    rows = []
    for patient in range(patients):
        for hours_left in 6 * np.arange(rng.integers(1, 9)) + rng.uniform(1, 6):
            label = int(patient % 3 == 0 and hours_left <= 24)
            probability = rng.uniform(0, 0.7) + 0.15 * label
            rows.append((str(patient), label, probability, int(probability > 0.6), hours_left if label else None))
    return pl.DataFrame(rows, ["patient_id", "label", "probability", "prediction", "hours_to_event"], orient="row")


def test_scores_by_patient_agree_with_a_plain_count():
    predictions = warnings(200)
    rows = defaultdict(list)
    for row in predictions.iter_rows(named=True):
        rows[int(row["patient_id"])].append(row)
    has_event = [patient % 3 == 0 for patient in rows]
    highest = [max(row["probability"] for row in own) for own in rows.values()]
    alerts = {patient: rung for patient, own in rows.items() if (rung := [row for row in own if row["prediction"]])}
    in_time = [[row["hours_to_event"] for row in rung if row["label"]] for rung in alerts.values()]
    leads = [max(hours) for hours in in_time if hours]

    scores = per_patient({"test": predictions}, TARGET)
    assert scores["test"] == pytest.approx(
        {
            "n": 200,
            "auroc": roc_auc_score(has_event, highest),
            "auprc": average_precision_score(has_event, highest),
            "alerted": len(alerts) / 200,
            "caught": len(leads) / 67,
            "falsely_alerted": sum(patient % 3 > 0 for patient in alerts) / 133,
            "ppv": len(leads) / len(alerts),
            "alerts": predictions["prediction"].sum() / len(alerts),
            "lead_hours": median(leads),
        }
    )
    for name, (low, high) in scores["intervals"]["test"].items():
        assert low < scores["test"][name] < high
    caught = scores["test"]["caught"]
    width = np.ptp(scores["intervals"]["test"]["caught"])
    assert width == pytest.approx(2 * 1.96 * (caught * (1 - caught) / 67) ** 0.5, rel=0.15)


def test_a_few_patients_give_no_lead_time_and_no_events_give_no_scores():
    assert per_patient({"test": warnings(20)}, TARGET)["test"]["lead_hours"] is None
    scores = per_patient({"test": warnings(20).filter(label=0)}, TARGET)["test"]
    assert (scores["auroc"], scores["caught"], scores["ppv"]) == (None, None, 0)
