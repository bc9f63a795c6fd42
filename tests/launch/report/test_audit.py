"""Each kind of planted leak is found, and a clean corpus raises no alarm."""

import shutil

import numpy as np
import polars as pl
import pytest

import chartfuse
from support import exports

STAY = "住院号"


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    return chartfuse.synth("emr", 300, tmp_path_factory.mktemp("audit") / "raw", note_words=20)


def alarms(raw, folder, **changes):
    copy = shutil.copytree(raw, folder / "raw")
    tables = {path.name.partition(".")[0]: path for path in copy.glob("*.csv*")}
    died = pl.col(STAY).is_in(pl.read_csv(tables["stays"]).filter(是否死亡="是")[STAY].implode())
    for name, change in changes.items():
        change(pl.read_csv(tables[name]), died).write_csv(
            tables[name], compression="gzip" if name == "events" else "uncompressed"
        )
    chartfuse.prepare("emr", copy, folder / "store")
    return {
        one["check"]: one["result"]
        for one in chartfuse.inspect("emr-mortality", store=folder / "store")["audit"]
        if one["alarm"]
    }


def twice(rows, died):
    """The first stays again, under other stay and patient ids."""
    return pl.concat([rows, rows.filter(pl.col(STAY) < 100_030).with_columns(pl.col("^(住院号|患者编号)$") + 5000)])


def test_clean_corpora_raise_no_alarm(raw, tmp_path, stays, neiss_store):
    assert alarms(raw, tmp_path) == {}
    for recipe, store in (("mimic3-mortality", stays["store"]), ("neiss-hybrid", neiss_store)):
        assert not any(one["alarm"] for one in chartfuse.inspect(recipe, store=store)["audit"])


def test_a_patient_under_two_ids_is_found(raw, tmp_path):
    assert list(alarms(raw, tmp_path, stays=twice, events=twice)) == ["Patients in more than one split"]


def test_identical_notes_are_found(raw, tmp_path):
    def shared(rows, died):
        return rows.with_columns(pl.col("内容").first().over(pl.col(STAY) // 3))

    assert list(alarms(raw, tmp_path, notes=shared)) == ["Identical notes across splits"]


def test_a_test_that_only_the_dying_get_is_found(raw, tmp_path):
    def ordered(rows, died):
        return pl.concat(
            [rows, rows.filter(died, pl.col(STAY).is_first_distinct()).with_columns(项目=pl.lit("安宁疗护"), 单位=None)]
        )

    (result,) = alarms(raw, tmp_path, events=ordered).values()
    assert "the strongest is 安宁疗护" in result


def test_notes_that_name_the_label_are_found(raw, tmp_path):
    def told(rows, died):
        return rows.with_columns(pl.when(died).then(pl.col("内容") + "患者死亡。").otherwise("内容"))

    assert list(alarms(raw, tmp_path, notes=told)) == ["Inputs that name their own label"]


def notes_alarm(folder, labels, statements, *settings):
    """Whether notes that end in the `statements` raise the alarm. Both lists repeat over 180 generated stays."""
    people, rng = exports.stays(180), np.random.default_rng(0)
    repeated = [(own * 180)[:180] for own in (labels, statements)]
    routine = [
        f"Pulse {rng.integers(50, 120)}. {rng.choice(['Slept well', 'Ate little', 'Walked'])}. " for _ in range(180)
    ]
    notes = people.select("stay_id", time=exports.after(1), text=pl.Series(routine) + pl.Series(repeated[1]))
    store = exports.export_store(folder, stays=people, notes=notes)
    people.select("stay_id", label=pl.Series(repeated[0])).write_csv(folder / "labels.csv")
    found = chartfuse.inspect("emr-mortality", {"task.labels": folder / "labels.csv"}, *settings, store=store.path)
    return found["audit"][-1]["alarm"]


@pytest.mark.parametrize(
    ("labels", "statements", "kind"),
    [
        ([1, 0, 0], ["Expired at noon.", "", ""], "binary"),
        ([1, 0, 0], ["Readmitted in May.", "", "", "", "", ""], "binary"),
        ([1, 0], ["Sepsis.", "No sepsis."], "binary"),
        ([1, 0], ["Outcome: 1", "Outcome: 0"], "binary"),
        ([1, 0, 0], ["已再次入院。", "病情平稳。", "病情平稳。"], "binary"),
        (["ICU", "home", "home"], ["Going to the ICU.", "", ""], "multiclass"),
        (["1", "2", "3"], ["Grade 1", "Grade 2", "Grade 3"], "multiclass"),
        (["I21.4", "J18.9"], ["诊断I21.4。", "诊断J18.9。"], "multiclass"),
        (["治愈", "好转", "转院"], ["患者治愈。", "患者好转。", ""], "multiclass"),
        (["a", "b", "c"], ["Left for hospice.", "Went back.", "Began therapy."], "multiclass"),
        (["aki;delirium", "aki", "delirium"], ["Has AKI.", "Has AKI.", ""], "multilabel"),
        ([n * 1.37 for n in range(1, 31)], [f"住院{n * 1.37:.1f}天" for n in range(1, 31)], "regression"),
        ([n * 910 for n in range(1, 31)], [f"Billed ${n * 910:,}." for n in range(1, 31)], "regression"),
    ],
)
def test_notes_that_state_any_kind_of_label_are_found(tmp_path, labels, statements, kind):
    assert notes_alarm(tmp_path / "stated", labels, statements, f"task.kind={kind}")
    unrelated = np.random.default_rng(1).choice(statements, 180).tolist()
    assert not notes_alarm(tmp_path / "unrelated", labels, unrelated, f"task.kind={kind}")
