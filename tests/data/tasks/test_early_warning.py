from datetime import timedelta

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import chartfuse
from chartfuse import InputError
from chartfuse.launch.recipe import load_recipe
from support.cohorts import LINEAR, predicted, scorable
from support.exports import TIME, after, export_store, stays, write_export

ID = pl.col("stay_id")
DAILY = "task.at=every 24h up to 4d"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """The data end at hour 100."""
    table = stays(
        7,
        discharged=[after(72), after(73), after(30), None, None, after(60), after(100)],
        died=[1, 1, 0, None, 1, None, 0],
    )
    return export_store(tmp_path_factory.mktemp("warning"), stays=table)


def by_stay(cohort):
    return {int(stay): rows["label"].to_list() for (stay,), rows in cohort.samples.group_by("id")}


def test_a_label_is_whether_death_falls_in_a_window_that_is_over(store):
    assert by_stay(predicted(store, "emr-warning", DAILY)) == {
        1: [0, 1],
        2: [0, 0, 1],
        3: [0],
        4: [0, 0, 0, None],
        5: [None] * 4,
        6: [0, None],
        7: [0] * 4,
    }
    cohort = scorable(store, "emr-warning", DAILY)
    assert cohort.excluded["the stay had ended by the prediction time"] == 8
    assert cohort.samples["hours_to_event"].drop_nulls().to_list() == [24, 1]
    assert cohort.excluded["not discharged, and the data may end within 24h of the prediction time"] == 1


def test_a_label_table_may_give_the_event(store, tmp_path):
    table = pl.DataFrame({"stay_id": [1, 2, 4, 7], "event_time": [after(48), None, None, after(80)]})
    table.write_csv(tmp_path / "events.csv", datetime_format=TIME)
    cohort = scorable(store, "emr-warning", DAILY, f"task.labels={tmp_path}/events.csv")
    assert by_stay(cohort) == {1: [1], 2: [0, 0, 0], 4: [0, 0, 0], 7: [0, 0, 1]}

    table.drop_nulls().write_csv(tmp_path / "events.csv", datetime_format=TIME)
    with pytest.raises(InputError, match="lists only stays that have the event"):
        scorable(store, "emr-warning", f"task.labels={tmp_path}/events.csv")


@pytest.mark.parametrize(
    ("times", "spelled"),
    [("every 12h up to 1.6d", ["12h", "24h", "36h"]), ("every 30min from 0h up to 1h", ["0h", "30min", "1h"])],
)
def test_repeated_times_are_spelled_out(times, spelled):
    assert load_recipe("emr-warning", [f"task.at={times}"]).task.at == spelled


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("task.at=every 6h", "every 6h up to 7d"),
        ("task.at=every 0h up to 1d", "from 1 to 2,000 times"),
        ("task.at=every 2d up to 1d", "from 1 to 2,000 times"),
        ("task.name=long-stay", "task.within is for mortality"),
        ("task.retrospective=true", "has none"),
        ("task.or_death=true", "is for task.name=readmission"),
    ],
)
def test_settings_that_mean_nothing_are_refused(setting, message):
    with pytest.raises(InputError, match=message):
        load_recipe("emr-warning", [setting])


@pytest.mark.parametrize(
    ("table", "message"),
    [(stays().drop("discharged"), "no discharge times"), (stays(discharged=after(64)), "a date and no hour")],
)
def test_deaths_without_a_time_are_refused(tmp_path, table, message):
    with pytest.raises(InputError, match=message):
        scorable(export_store(tmp_path, stays=table), "emr-warning", "task.within=6h")


def test_events_are_counted_in_patients(tmp_path):
    store = export_store(tmp_path, stays=stays(died=(ID <= 9).cast(pl.Int8)))
    with pytest.raises(InputError, match=r"Too few events: \d training patients have .* lengthen task\.within"):
        chartfuse.train("emr-warning", LINEAR, store=store.path, out=tmp_path / "run")
    with pytest.raises(InputError, match="Too few events"):
        chartfuse.submit("train", "emr-warning", LINEAR, {"store": store.path, "out": tmp_path / "run"}, dry_run=True)


def test_a_warning_is_scored_by_prediction_and_by_patient_and_never_sees_later_values(tmp_path, cli):
    table = stays(150, discharged=after(30) + pl.duration(hours=ID % 40))
    time = pl.col("time")
    events = table.join(pl.DataFrame({"time": [after(hour) for hour in range(5, 70, 6)]}), how="cross")
    is_failing = (pl.col("died") == 1) & (time >= pl.col("discharged") - timedelta(hours=25))
    events = events.filter(time < pl.col("discharged"))
    events = events.select(ID, time, name=pl.lit("pulse"), value=70 + ID * time.dt.hour() % 11 + 30 * is_failing)
    store = export_store(tmp_path, stays=table, events=events)

    run = tmp_path / "run"
    settings = "model.fusion=logistic", "task.at=every 12h up to 2d", "split.test=0.3", "report.subsample=20"
    status, printed, _ = cli("train", "emr-warning", f"store={store.path}", f"out={run}", *settings)
    assert (status, "lead_hours" in printed, "test at all times" in printed) == (0, True, True)
    metrics = chartfuse.train(run / "config.yaml")
    tested = pl.read_parquet(run / "predictions.parquet").filter(split="test")
    assert metrics["test"]["n"] == tested.height == sum(scores["test"]["n"] for scores in metrics["by_time"].values())
    assert metrics["per_patient"]["test"]["n"] == tested["id"].n_unique()
    assert metrics["per_patient"]["test"]["caught"] > 0.8
    page = (run / "report.html").read_text()
    assert f"On {tested.height} test samples" in page
    assert f"samples,{tested['id'].n_unique()}," in (run / "report" / "table-1-test.csv").read_text()
    assert "Median hours from the first alert in time" in page

    so_far = write_export(
        tmp_path / "new", stays=table.drop("discharged", "died"), events=events.filter(time <= after(24))
    )
    early = chartfuse.predict(run, so_far).join(tested, ["id", "at"]).filter(pl.col("at").is_in(["12h", "24h"]))
    assert early.height == 2 * tested["id"].n_unique()
    assert early["probability"].to_list() == pytest.approx(early["probability_right"].to_list(), abs=1e-6)

    pl.DataFrame({"stay_id": early["id"], "prediction_time": after(24)}).write_csv(tmp_path / "now.csv")
    now = chartfuse.predict(run, so_far, labels=tmp_path / "now.csv")
    assert now["probability"].to_list() == pytest.approx(early.filter(at="24h").sort("id")["probability"].to_list())

    external = chartfuse.evaluate(run, store.path)
    assert external["per_patient"]["external"] == pytest.approx(metrics["per_patient"]["test"])

    news = tested.select("id", "at", "label", news=pl.col("label") + pl.int_range(pl.len()) % 4).slice(3)
    news.rename({"id": "stay_id"}).reverse().write_csv(tmp_path / "news.csv")
    compared = chartfuse.compare(run, tmp_path / "compared", scores=f"{tmp_path}/news.csv:news")
    assert (tmp_path / "compared/report/differences-by-patient.csv").is_file()
    assert (compared["scored_at"], compared["left_out"]) == ("all times", {"no row for news": 3})
    highest = news.group_by("id").max()
    for scores, rows in ((compared["scores"], news), (compared["per_patient"]["scores"], highest)):
        assert scores["news"]["auroc"] == pytest.approx(roc_auc_score(rows["label"], rows["news"]))
