"""`compare`, on small real runs and on score files as they are saved."""

import json
from functools import cache

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as reference

import chartfuse
from chartfuse import InputError
from chartfuse.launch.fitting import fit_run
from support.visits import visits

QUICK = {"train.max_steps": 2, "model.width": 8, "model.members": 1, "model.blend": 0, "report.enabled": False}
PLACE = pl.int_range(pl.len())
TABLE = visits(400).with_columns(
    level=5 - ((pl.col("pulse") - 50) // 15).clip(0, 4).cast(int),
    risk=(pl.col("pulse") / 200).round(3),
    ward=pl.when(pl.col("pulse") > 95)
    .then(pl.lit("icu"))
    .when(pl.col("age") > 50)
    .then(pl.lit("ward"))
    .otherwise(pl.lit("home")),
    flags=pl.concat_str(
        pl.when(pl.col("pulse") > 85).then(pl.lit("fast")),
        pl.when(pl.col("age") > 50).then(pl.lit("old")),
        separator=";",
        ignore_nulls=True,
    ),
)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A run by its label and its settings. `keys` are its table's columns of ids."""
    folder = tmp_path_factory.mktemp("compared")

    @cache
    def run(name, *settings, label="admitted", keys=(("id", "visit_id"), ("patient", "mrn")), **options):
        table = TABLE.select(
            *dict(keys).values(), "age", "pulse", "sex", label, *filter(None, [options.get("followed")])
        )
        fit_run(table, [QUICK, "split.test=0.5", *settings], folder / name, {"label": label, **dict(keys), **options})
        return folder / name

    return run


def held_out(run):
    rows = pl.read_parquet(run / "predictions.parquet").filter(split="test")
    return rows.join(TABLE.drop("risk"), left_on="id", right_on="visit_id", maintain_order="left")


def saved(table, folder, **options):
    table.write_csv(folder / "scores.csv", **options)
    return str(folder / "scores.csv")


def test_runs_and_scores_are_paired_on_the_patients_that_all_held_out(fitted, cli, tmp_path):
    first, second = fitted("first"), fitted("second", "split.seed=1")
    versions = [
        TABLE.with_columns(version=pl.lit("new"), risk=pl.when(PLACE % 9 == 0).then(-1).otherwise("risk"))[20:],
        TABLE.with_columns(version=pl.lit("old"), risk=0.5),
    ]
    file = saved(
        pl.concat(versions).sample(fraction=1, shuffle=True, seed=0), tmp_path, separator=";", decimal_comma=True
    )
    scores = [f"{file}:risk:where=version=new", f"{file}:level:worse=low:name=<b>triage"]
    status, printed, _ = cli("compare", first, second, "--score", scores[0], "--score", scores[1], "--out", "out")
    assert status == 0
    comparison = json.loads((tmp_path / "out" / "comparison.json").read_text())

    both = held_out(first).join(held_out(second).select("id", other="probability"), "id")
    rows = both.join(versions[0].select(id="visit_id", risk="risk"), "id").filter(pl.col("risk") >= 0)
    assert (comparison["n"], comparison["patients"]) == (rows.height, rows["mrn"].n_unique())
    assert comparison["left_out"]["no row for risk (new)"] == both["id"].is_in(TABLE["visit_id"][:20].implode()).sum()
    assert comparison["left_out"]["second learned from the patient"] == held_out(first).height - both.height
    left_out = pl.read_csv(tmp_path / "out" / "left-out.csv")
    assert {*left_out["id"], *rows["id"]} == {*held_out(first)["id"], *held_out(second)["id"]}
    assert sum(comparison["left_out"].values()) == left_out.height

    truth = rows["label"].to_numpy()
    columns = {
        "first": rows["probability"],
        "second": rows["other"],
        "risk (new)": rows["risk"],
        "<b>triage": -rows["level"],
    }
    for name, column in columns.items():
        assert comparison["scores"][name]["auroc"] == pytest.approx(reference.roc_auc_score(truth, column))
        assert comparison["scores"][name]["auprc"] == pytest.approx(reference.average_precision_score(truth, column))
    assert comparison["scores"]["risk (new)"]["brier"] == pytest.approx(reference.brier_score_loss(truth, rows["risk"]))
    assert "brier" not in comparison["scores"]["<b>triage"]

    patients = rows["mrn"].rank("dense").to_numpy() - 1
    draws = np.random.default_rng(0).integers(patients.max() + 1, size=(1000, patients.max() + 1))
    weights = np.array([np.bincount(draw, minlength=len(draw))[patients] for draw in draws])

    def pairs_in_order(column):
        signs = np.sign(column.to_numpy()[truth == 1, None] - column.to_numpy()[truth == 0])
        events, others = weights[:, truth == 1], weights[:, truth == 0]
        return (events @ (signs + 1) / 2 * others).sum(axis=1) / events.sum(axis=1) / others.sum(axis=1)

    expected = np.percentile(pairs_in_order(columns["first"]) - pairs_in_order(columns["<b>triage"]), [2.5, 97.5])
    assert comparison["differences"]["first"]["<b>triage"]["auroc"]["interval"] == pytest.approx(expected)
    assert f"{expected[0]:+.4f} to {expected[1]:+.4f}" in printed
    assert "&lt;b&gt;triage" in (tmp_path / "out" / "report.html").read_text()
    assert all(name in (tmp_path / "out" / "report" / "roc.svg").read_text() for name in ("second", "risk (new)"))


@pytest.mark.parametrize(
    ("table", "score", "message"),
    [
        (TABLE.with_columns(visit_id="X" + pl.col("visit_id")), "risk", "matches nobody"),
        (TABLE.rename({"visit_id": "encounter"}), "risk", "no column visit_id.*:id=encounter"),
        (TABLE, "risk:id=mrn", "matches nobody.*:id=visit_id"),
        (TABLE, "risk:id=row", "by id, and not by row"),
        (TABLE, "riskk", "Did you mean risk"),
        (TABLE, "risk:wher=a=b", "Did you mean where"),
        (TABLE, "risk:where=sex=X", "no row where sex is X"),
        (TABLE, "level", "worse than chance. Add :worse=low"),
        (TABLE, "pulse:probability=true", "outside 0 to 1"),
        (TABLE, "ward", "it is not a number"),
        (TABLE.with_columns(risk=None), "risk", "risk is empty"),
        (TABLE.with_columns(pulse=pl.when(PLACE < 9).then(-1).otherwise("pulse")), "pulse", ":missing=-1"),
        (TABLE.with_columns(level=pl.when(PLACE < 9).then(9).otherwise("level")), "level:worse=low", ":missing=9"),
        (pl.concat([TABLE.with_columns(v=1), TABLE.with_columns(v=2, risk=0.5)]), "risk", "several.*:where=v=VALUE"),
    ],
)
def test_a_score_that_could_be_misread_is_refused(fitted, tmp_path, table, score, message):
    with pytest.raises(InputError, match=message):
        chartfuse.compare(fitted("first"), tmp_path / "out", scores=f"{saved(table, tmp_path)}:{score}")
    assert not (tmp_path / "out").exists()


def test_a_table_without_ids_is_matched_by_row_only_if_it_is_that_table(fitted, tmp_path):
    run = fitted("numbered", keys=())
    rows = pl.read_parquet(run / "predictions.parquet").filter(split="test")
    expected = reference.roc_auc_score(rows["label"], TABLE["risk"].gather(rows["id"].cast(int) - 1))

    def auroc(table, options=""):
        return chartfuse.compare(run, scores=f"{saved(table, tmp_path)}:risk{options}")["scores"]["risk"]["auroc"]

    assert auroc(TABLE) == auroc(TABLE.select("sex", "risk"), ":id=row") == pytest.approx(expected)
    refused = [
        (TABLE.select("sex", "risk"), "", "add :id=row"),
        (TABLE.drop("admitted").reverse(), "", "in their order"),
        (TABLE.reverse(), ":id=row", "other labels"),
        (TABLE[1:], ":id=row", "399 rows for its 400"),
        (TABLE.with_row_index(), ":id=index", "numbered from 1"),
    ]
    for table, options, message in refused:
        with pytest.raises(InputError, match=message):
            auroc(table, options)


def test_runs_of_different_labels_are_refused(fitted):
    with pytest.raises(InputError, match=r"different labels cannot be compared: they differ for \d+ of"):
        chartfuse.compare([fitted("first"), fitted("smokes", label="smoker")])
    with pytest.raises(InputError, match=r"the column ward \(multiclass\). Runs of different labels"):
        chartfuse.compare([fitted("first"), fitted("wards", label="ward")])


def test_a_predicted_class_is_scored_as_one(fitted, tmp_path):
    run = fitted("wards", label="ward")
    guess = pl.when(pl.col("age") % 4 == 0).then(pl.lit("HOME")).otherwise("ward").alias("guess")
    file = saved(TABLE.with_columns(guess), tmp_path)
    scores = chartfuse.compare(run, tmp_path / "out", scores=f"{file}:guess")["scores"]["guess"]
    rows = held_out(run).with_columns(guess.str.to_lowercase())
    assert scores["top1"] == pytest.approx(reference.accuracy_score(rows["label"], rows["guess"]))
    assert scores["macro_f1"] == pytest.approx(reference.f1_score(rows["label"], rows["guess"], average="macro"))
    with pytest.raises(InputError, match="a value that is no class"):
        chartfuse.compare(run, scores=f"{file}:level")


def test_predicted_labels_are_scored_as_such(fitted, tmp_path):
    run = fitted("flags", label="flags", kind="multilabel")
    file = saved(TABLE.with_columns(guess=pl.lit("old")), tmp_path)
    scores = chartfuse.compare(run, scores={"file": file, "column": "guess"})["scores"]["guess"]
    truth = held_out(run).select(pl.col("pulse") > 85, pl.col("age") > 50).to_numpy()
    expected = reference.f1_score(truth, [[0, 1]] * len(truth), average="macro", zero_division=0)
    assert scores["macro_f1"] == pytest.approx(expected)


def test_an_amount_in_other_units_gets_a_caution(fitted, tmp_path):
    run = fitted("amounts", label="risk", kind="regression")
    comparison = chartfuse.compare(run, tmp_path / "out", scores=f"{saved(TABLE, tmp_path)}:pulse")
    rows = held_out(run)
    errors = [reference.mean_absolute_error(rows["label"], rows[name]) for name in ("prediction", "pulse")]
    assert comparison["differences"]["amounts"]["pulse"]["mae"]["difference"] == pytest.approx(errors[0] - errors[1])
    assert "in the label's units" in comparison["cautions"][-1]
    assert "pulse is an input of amounts" in comparison["cautions"][0]


def test_a_cross_validated_run_holds_out_everyone(fitted, tmp_path):
    folds = fitted("folds", "split.folds=2")
    assert chartfuse.compare(folds, scores=f"{saved(TABLE, tmp_path)}:risk")["n"] == TABLE.height
    assert chartfuse.compare([folds, fitted("first")])["n"] == held_out(fitted("first")).height
