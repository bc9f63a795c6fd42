"""A label table is read as it is meant, on the store's clock, or is refused for the true cause."""

from datetime import timedelta

import polars as pl
import pytest

import chartfuse
from chartfuse import InputError
from chartfuse.data.store import Store
from chartfuse.data.tasks.samples import draw_samples, match_classes
from chartfuse.data.tasks.settings import SplitSettings, TaskSettings
from chartfuse.data.tasks.target import Target
from chartfuse.data.tasks.training_cohort import training_cohort
from support.exports import after, export_store, stays, write_meds

IDS = range(1, 91)
ID = pl.col("stay_id")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return export_store(tmp_path_factory.mktemp("labels"), stays=stays(len(IDS)))


@pytest.fixture(scope="module")
def meds_store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("meds")
    rows = pl.DataFrame({"subject_id": IDS, "time": after(0), "code": "PULSE", "numeric_value": 70.0})
    splits = pl.DataFrame({"subject_id": IDS, "split": ["train"] * 80 + ["held_out"] * 10})
    chartfuse.prepare("meds", write_meds(folder / "raw", rows, splits), folder / "store")
    return Store(folder / "store")


@pytest.fixture
def table(tmp_path):
    """Writes a label table. A list of cells is repeated down its column."""

    def write(name="labels.csv", **columns):
        lists = {key: cells if isinstance(cells, list | range) else [cells] for key, cells in columns.items()}
        rows = {key: [cells[n % len(cells)] for n in range(len(IDS))] for key, cells in lists.items()}
        pl.DataFrame(rows).write_csv(tmp_path / name)
        return tmp_path / name

    return write


def drawn(store, labels, **task):
    return draw_samples(store.stays, TaskSettings(labels=labels, **task), store.manifest)


def trained(store, labels, split=None, **task):
    return training_cohort(store, TaskSettings(labels=labels, **task), SplitSettings(file=split))


def zoned_store(folder, mapping=None):
    """Admitted at 08:00 in Tokyo."""
    zoned = stays(len(IDS), admitted=pl.lit("2024-03-01T08:00+09:00"), discharged=pl.lit("2024-03-06T08:00+09:00"))
    return export_store(folder, mapping, stays=zoned)


@pytest.mark.parametrize("written", ["2024-03-01 14:00", "2024-03-01T14:00+09:00", "2024-03-01T05:00Z"])
def test_a_prediction_time_is_read_in_the_stores_zone(tmp_path, table, written):
    store = zoned_store(tmp_path, {"timezone": "Asia/Tokyo"})
    samples = drawn(store, table(stay_id=IDS, prediction_time=written, label=[0, 1])).samples
    assert set(samples["cutoff"] - samples["admitted"]) == {timedelta(hours=6)}


def test_beside_times_with_offsets_a_prediction_time_needs_one_and_a_first_day_needs_a_zone(tmp_path, table):
    store = zoned_store(tmp_path)
    samples = drawn(store, table(stay_id=IDS, prediction_time="2024-03-01T06:00+01:00", label=[0, 1])).samples
    assert set(samples["cutoff"] - samples["admitted"]) == {timedelta(hours=6)}
    with pytest.raises(InputError, match="prediction_time without a zone"):
        drawn(store, table(stay_id=IDS, prediction_time="2024-03-01 14:00", label=[0, 1]))
    days = pl.format("2024-03-0{}T02:00+09:00", ID % 5 + 1)
    store = export_store(tmp_path, stays=stays(admitted=days, discharged=pl.lit("2024-03-20T08:00+09:00")))
    with pytest.raises(InputError, match="unclear when that day begins"):
        training_cohort(store, TaskSettings(), SplitSettings(test_from="2024-03-05"))


def test_beside_times_without_a_zone_a_prediction_time_may_have_none(store, table):
    with pytest.raises(InputError, match="prediction_time with a zone"):
        drawn(store, table(stay_id=IDS, prediction_time="2024-03-01T14:00Z", label=[0, 1]))


def test_a_label_may_be_predicted_up_to_the_moment_or_the_day_of_discharge(tmp_path, table):
    store = export_store(tmp_path, stays=stays(len(IDS), discharged=["2024-03-06 08:00"] * 45 + ["2024-03-06"] * 45))
    times = ["2024-03-06 08:00", "2024-03-06 08:01", "2024-03-07 08:00"]
    samples = drawn(store, table(stay_id=IDS, prediction_time=times, label=[0, 1])).samples
    assert sorted(map(int, samples["id"])) == [n for n in IDS if n % 3 == 1 or (n > 45 and n % 3 == 2)]


@pytest.mark.parametrize("header", ["Time", "index_date"])
def test_another_column_of_times_is_not_taken_for_the_prediction_time(store, table, header):
    columns = {"stay_id": IDS, "label": [0, 1], header: "2024-03-05 20:00"}
    with pytest.raises(InputError, match=f"column {header}.*rename it prediction_time"):
        drawn(store, table(**columns))
    assert set(drawn(store, table(**columns, prediction_time="2024-03-02 08:00")).samples["cutoff"]) == {after(24)}


def test_id_names_the_stay_only_if_no_other_column_could(store, meds_store, table):
    assert drawn(store, table(id=IDS, label=[1, 0])).samples.filter(id="1")["label"][0] == 1
    with pytest.raises(InputError, match="no column stay_id"):
        drawn(store, table(id=IDS, visit=IDS[::-1], label=[1, 0]))
    for subject in ("subject_id", "patient_id"):
        labels = table(id=IDS, hadm_id=IDS, **{subject: IDS[::-1]}, prediction_time=after(9), label=[1, 0])
        assert drawn(meds_store, labels).samples.filter(id="1")["label"][0] == 0


def test_a_label_column_of_another_name_is_asked_for_but_not_to_predict(store, table):
    labels = table(stay_id=IDS, readmitted=[0, 1])
    with pytest.raises(InputError, match=r"no column label.*readmitted.*task\.columns"):
        trained(store, labels)
    assert drawn(store, labels).samples.height == len(IDS)
    assert trained(store, labels, columns="readmitted")[1].kind == "binary"


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["ICU", "ICU", "icu", "Ward", "Ward.", "WARD"], ["ICU", "Ward"]),
        (["none", "-", "mild", "NA"], ["-", "mild", "none"]),
        (["038.9", "38.9", "410.10", "410.1"], ["038.9", "38.9", "410.1", "410.10"]),
        (["1.0", "2.0", "3.0", None], ["1", "2", "3"]),
    ],
)
def test_a_class_is_its_cells_text_in_any_case(store, table, cells, classes):
    cohort, target = trained(store, table(stay_id=IDS, label=cells), kind="multiclass")
    assert target.classes == classes == sorted(set(cohort.samples["label"]))


def test_several_labels_match_in_any_case(store, table):
    cells = ["AKI;Sepsis", "sepsis", "Sepsis;aki", "AKI", "None"]
    cohort, target = trained(store, table(stay_id=IDS, label=cells), kind="multilabel")
    assert target.classes == ["AKI", "Sepsis"]
    assert set(cohort.samples["label"]) == {"AKI;Sepsis", "Sepsis", "AKI", ""}


@pytest.mark.parametrize("cells", [["038.9", "250.1"], ["428.1", "250.1", "V45.1"], ["1", "2", "3"]])
def test_codes_are_not_taken_for_amounts(store, table, cells):
    with pytest.raises(InputError, match=r"task\.kind=multiclass"):
        drawn(store, table(stay_id=IDS, label=cells))


def test_new_labels_take_the_models_spelling(store, table):
    cohort = drawn(store, table(stay_id=IDS, label=["HOME", "rehab", "Other"]))
    match_classes(cohort, Target(kind="multiclass", classes=["Home", "Rehab"], prior=[0, 0], shift=[0, 0]))
    assert set(cohort.samples["label"]) == {"Home", "Rehab", "Other"}


def test_only_training_patients_decide_the_classes_and_their_spelling(store, table):
    split = table("split.csv", patient_id=IDS, split=["train"] * 40 + ["validation"] * 5 + ["test"] * 45)
    labels = ["Home"] * 15 + ["Rehab"] * 15 + ["Hospice"] * 10 + ["Home"] * 5 + ["HOME"] * 30 + ["Hospice"] * 15
    assert trained(store, table(stay_id=IDS, label=labels), split)[1].classes == ["Home", "Rehab"]


def test_meds_labels_need_prediction_times(meds_store, table):
    with pytest.raises(InputError, match="no column prediction_time"):
        drawn(meds_store, table(subject_id=IDS, boolean_value=[True, False]))


def test_given_splits_without_validation_take_it_from_training(store, meds_store, table):
    split = table("split.csv", patient_id=IDS, split=["train"] * 80 + ["test"] * 10)
    labels = table(stay_id=IDS, prediction_time=after(9), label=[0, 1])
    for cohort, _ in (trained(store, labels, split), trained(meds_store, labels)):
        ids = {name: set(map(int, own)) for name, own in cohort.samples.group_by("split").agg("id").rows()}
        assert ids["test"] == set(IDS[80:])
        assert 0 < len(ids["validation"]) < 20


def test_own_labels_count_neiss_cases_without_a_diagnosis_or_its_marker(tmp_path, neiss_cases, table):
    cases = neiss_cases[: len(IDS)].with_columns(
        Narrative_1=pl.Series(["FELL DX CUT", "FELL"] * 45), Diagnosis=pl.Series(["59", "59", None] * 30)
    )
    cases.write_csv(tmp_path / "cases.csv")
    chartfuse.prepare("neiss", tmp_path / "cases.csv", tmp_path / "store")
    labels = table(stay_id=cases["CPSC_Case_Number"].to_list(), label=[0, 1])
    assert trained(Store(tmp_path / "store"), labels, at="0h")[0].samples.height == len(IDS)
