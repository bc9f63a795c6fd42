"""Table 1 and the operating points, from a table of visits to the page."""

import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as reference

import chartfuse
from chartfuse.launch.report.groups import withheld_rows
from support.visits import visits

OPTIONS = {"label": "admitted", "id": "visit_id", "patient": "mrn"}
SETTINGS = {"train.max_steps": 2, "model.width": 8, "model.members": 1}
SETTINGS |= {"split.test": 0.3, "report.thresholds": 0.25, "report.subsample": 10}


def table(size=600, seed=0):
    """A fifth of the pulses are missing. Few of those at home are admitted, and one ward is rare."""
    rows = visits(size, seed).select("visit_id", "mrn", "age", "pulse", "sex", "smoker", "admitted")
    place = pl.int_range(pl.len())
    at_home = (place % 4 == 0) & ((pl.col("admitted") == 0) | (place % 48 == 0))
    ward = (
        pl.when(place == 7)
        .then(pl.lit("Zq7"))
        .when(at_home)
        .then(pl.lit("home"))
        .otherwise("W" + place.mod(3).cast(str))
    )
    return rows.with_columns(pulse=pl.when(place % 5 > 0).then("pulse"), ward=ward)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("clinical") / "run"
    chartfuse.fit(table(), SETTINGS, out=out, **OPTIONS)
    return out


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_table_one_has_the_raw_tables_quartiles_counts_and_missing_values(run):
    trained = pl.read_parquet(run / "split.parquet").filter(split="train")["id"]
    raw = table().filter(pl.col("visit_id").is_in(trained.implode())).to_pandas()
    shown = {row[0]: row[1:] for row in pl.read_csv(run / "report" / "table-1-train.csv").iter_rows()}
    for place, group in enumerate([raw, raw[raw.admitted == 0], raw[raw.admitted == 1]]):
        assert shown["samples"][place] == str(len(group))
        for name in ("age", "pulse"):
            lower, median, upper = group[name].quantile([0.25, 0.5, 0.75])
            numbers = shown[name][place].replace("(", "").replace(")", "").replace("to", "").split()
            assert list(map(float, numbers)) == pytest.approx([median, lower, upper], abs=0.06)
        counted = {
            "pulse: missing": group.pulse.isna(),
            "sex: f": group.sex == "F",
            "smoker: yes": group.smoker == "yes",
        }
        for name, holds in counted.items():
            assert shown[name][place] == f"{holds.sum()} ({holds.mean():.1%})"

    assert 0 < ((raw.ward == "home") & (raw.admitted == 1)).sum() < 11
    assert shown["ward: home"][1:] == ("withheld", "withheld")
    assert "Zq7" not in (run / "report.html").read_text()


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.sampled_from([0, 1, 5, 10, 11, 30]), st.sampled_from([0, 1, 10, 11, 12])), min_size=1, max_size=4
    )
)
def test_no_small_cell_of_a_crossed_table_follows_from_its_totals(rows):
    counts = np.array([(20, 20), *rows])
    cells = [(str(row), column) for (row, column), count in np.ndenumerate(counts) for _ in range(count)]
    people = pl.DataFrame(cells, ["group", "label"], orient="row").with_row_index("patient_id")
    division = {str(row): pl.col("group") == str(row) for row in range(len(counts))}
    withheld = withheld_rows(people, division, people.partition_by("label"))

    is_hidden = np.isin(list(division), list(withheld))
    is_small = (counts > 0) & (counts < 11)
    assert not is_small[~is_hidden].any()
    assert np.count_nonzero(counts[is_hidden].sum(axis=1)) != 1
    assert all(total == 0 or total >= 11 for total in counts[is_hidden].sum(axis=0))
    assert bool(withheld) == is_small.any()


def test_evaluate_uses_the_thresholds_that_were_chosen_on_validation(run, tmp_path):
    external = chartfuse.evaluate(run, table(200, seed=1), tmp_path / "out")["operating_points"]["external"]
    tested = metrics(run)["operating_points"]["test"]
    assert [point["rule"] for point in tested] == [
        "best F1 on validation",
        "sensitivity of 0.9 on validation",
        "stated",
    ]
    assert [point["threshold"] for point in external] == [point["threshold"] for point in tested]
    assert tested[2]["threshold"] == 0.25

    own = pl.read_parquet(run / "predictions.parquet")
    validation = own.filter(split="validation")
    assert (
        0.9 <= reference.recall_score(validation["label"], validation["probability"] >= tested[1]["threshold"]) < 0.95
    )
    for points, rows in (
        (tested, own.filter(split="test")),
        (external, pl.read_parquet(tmp_path / "out/predictions.parquet")),
    ):
        for point in points:
            alerts = rows["probability"] >= point["threshold"]
            assert point["sensitivity"] == pytest.approx(reference.recall_score(rows["label"], alerts))
            assert point["ppv"] == pytest.approx(reference.precision_score(rows["label"], alerts))

    line = metrics(run)["calibration"]["test"]
    low, high = line["intervals"]["intercept"]
    assert f"{line['intercept']:.2f} ({low:.2f} to {high:.2f})" in (run / "report.html").read_text()
    assert (tmp_path / "out" / "report" / "table-1-external.csv").is_file()

    table(200, seed=1).write_csv(tmp_path / "visits.csv")
    compared = chartfuse.compare(tmp_path / "out", scores=f"{tmp_path / 'visits.csv'}:age:worse=high")
    assert compared["scores"]["out"]["auroc"] == pytest.approx(metrics(tmp_path / "out")["external"]["auroc"])
    assert compared["patients"] == 100


def test_a_finished_run_takes_other_operating_points_and_keeps_its_predictions(run):
    before = pl.read_parquet(run / "predictions.parquet")
    chartfuse.fit(table(), SETTINGS, "report.sensitivities=[0.9, 0.6]", out=run, **OPTIONS)
    assert metrics(run)["operating_points"]["test"][2]["rule"] == "sensitivity of 0.6 on validation"
    assert pl.read_parquet(run / "predictions.parquet").equals(before)
