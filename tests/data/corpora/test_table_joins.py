import polars as pl
import pytest

import chartfuse
from chartfuse import InputError
from chartfuse.data.prepare import open_stays
from chartfuse.data.store import Store
from support.visits import visits

VISITS = visits().with_columns(sex=pl.col("sex").first().over("mrn"))
LABELS = VISITS.select("visit_id", "mrn", "admitted", "age")
VITALS = VISITS.select("visit_id", "pulse").reverse()
PATIENTS = VISITS.select("mrn", "sex").unique(maintain_order=True)
NOTES = VISITS.unpivot(["complaint", "note"], index="visit_id", variable_name="kind", value_name="text")
WHOLE = VISITS.select("visit_id", "mrn", "admitted", "age", "complaint", "note", "sex", "pulse")


@pytest.fixture
def saved(tmp_path):
    def save(folder="parts", **tables):
        (tmp_path / folder).mkdir(exist_ok=True)
        for name, table in tables.items():
            table.write_csv(tmp_path / folder / f"{name}.csv")
        return tmp_path / folder

    return save


def prepared(folder, **options):
    chartfuse.prepare("table", folder, folder.with_suffix(".store"), label="admitted", **options)
    return Store(folder.with_suffix(".store"))


def inputs(store):
    rows = store.stays["row"]
    static = store.items("static", rows).select("sample", "name", "number", "category")
    notes = store.items("notes", rows).select("sample", "kind", "text")
    return store.stays["id"].to_list(), sorted(static.rows()), sorted(notes.rows())


def test_tables_without_the_label_are_joined_as_if_they_were_one(saved, capsys):
    parts = saved(labels=LABELS, notes=NOTES, patients=PATIENTS)
    VITALS.write_csv(parts / "vitals.csv", separator=";", decimal_comma=True)
    joined = prepared(parts)
    assert "notes.csv by visit_id, with a column for each kind" in "".join(capsys.readouterr())
    whole = prepared(saved("whole", visits=WHOLE))
    assert inputs(joined) == inputs(whole)
    assert joined.stays["label"].equals(whole.stays["label"])


def test_options_name_the_columns_and_kinds_of_joined_tables(saved):
    store = prepared(saved(labels=LABELS, notes=NOTES, patients=PATIENTS), ignore="complaint", text="sex")
    assert {kind for _, kind, _ in inputs(store)[2]} == {"note", "sex"}


def test_a_long_table_may_have_empty_or_ignored_columns_and_kinds_that_are_spelled_unevenly(saved):
    kinds = NOTES["kind"].clone().scatter([0, 1], ["complaint.", " complaint"])
    untidy = NOTES.with_columns(kinds, comment=None, author=pl.int_range(pl.len()))
    store = prepared(saved(labels=LABELS, notes=untidy), ignore="author")
    assert inputs(store) == inputs(prepared(saved("tidy", labels=LABELS, notes=NOTES)))


def test_new_data_may_come_in_parts_or_joined_and_with_or_without_the_labels_table(saved, tmp_path):
    trained = prepared(saved(labels=LABELS.select("visit_id", "admitted"), notes=NOTES, vitals=VITALS))
    whole = WHOLE[:1].drop("admitted").with_columns(complaint=None)
    one_note = NOTES.filter(visit_id=whole["visit_id"][0], kind="note")
    forms = [
        saved("whole", visits=whole),
        saved("some", visits=whole.select("visit_id", "pulse"), notes=one_note),
        saved("all", labels=LABELS[:1].select("visit_id", "admitted"), vitals=VITALS, notes=one_note),
    ]
    row = whole.row(0, named=True)
    expected = (
        [row["visit_id"]],
        [(0, "pulse", pytest.approx(row["pulse"]), None)],
        [(0, "note", f"note: {row['note']}")],
    )
    for folder in forms:
        new = open_stays("table", [folder], folder.with_suffix(".new"), reading=trained.manifest.reading)
        assert inputs(new) == expected
    with pytest.raises(InputError, match="has a column pulse"):
        open_stays("table", [saved("notes", notes=NOTES)], tmp_path / "new", reading=trained.manifest.reading)


def test_rows_without_a_partner_and_rare_kinds_are_counted(saved):
    strangers = pl.DataFrame({"visit_id": ["X1", "X2", "X2"], "pulse": [70.0, 80.0, 80.0]})
    rare = NOTES[:3].with_columns(kind=pl.lit("letter to Dr Rare"))
    parts = saved(labels=LABELS, vitals=pl.concat([VITALS[5:], strangers]), notes=pl.concat([NOTES, rare]))
    manifest = prepared(parts).manifest
    assert manifest.kept["stays"] == 300
    assert manifest.noted == {"rows that vitals.csv has nothing for": 5}
    assert manifest.dropped == {
        f"rows of {parts}/notes.csv whose kind is empty, rare or new": 3,
        f"rows of {parts}/vitals.csv that repeat another, or lack visit_id": 1,
        f"rows of {parts}/vitals.csv whose visit_id has no row": 2,
    }
    assert "Rare" not in str(manifest.reading)


@pytest.mark.parametrize(
    ("sides", "message"),
    [
        ({"later": LABELS.rename({"admitted": "admited"})}, "has no column admitted.*they share visit_id, mrn, age"),
        ({"vitals": VITALS.clear()}, "vitals.csv has no rows"),
        ({"ages": VISITS.select("age", "pulse")}, "they share age"),
        ({"vitals": VITALS.drop("visit_id")}, "they share none"),
        ({"vitals": VITALS.with_columns(visit_id="X" + pl.col("visit_id"))}, "No visit_id of"),
        ({"pulses": VISITS.select("mrn", "pulse")}, "pulses.csv, row 3, .* an earlier row has other values"),
        ({"pulses": VISITS.select("mrn", "age", "pulse").rename({"age": "hour"})}, "an earlier row has other values"),
        ({"notes": pl.concat([NOTES, NOTES[:1].with_columns(text=pl.lit("Later."))])}, "notes.csv, row 602"),
        ({"a": VITALS, "b": VITALS}, r"a.csv and \S+b.csv both have pulse"),
        ({"vitals": VITALS.with_columns(VITALS["pulse"].clone().scatter(0, 1e300))}, "vitals.csv, row 2, column pulse"),
    ],
)
def test_a_table_that_cannot_be_joined_is_refused_by_name(saved, sides, message):
    with pytest.raises(InputError, match=message):
        prepared(saved(labels=LABELS, **sides))


def test_hancock_is_read_as_it_is_published_without_its_other_outcomes(real_data, tmp_path):
    options = {"label": "survival_status", "followed": "days_to_last_information"}
    manifest = chartfuse.prepare("table", real_data / "hancock", tmp_path / "store", **options)
    notes = pl.read_csv(real_data / "hancock/notes.csv.gz")
    assert (manifest.kept["stays"], manifest.kept["notes"]) == (763, notes.height)
    left_out = {column["name"] for column in manifest.reading["columns"] if column["role"] == "left out"}
    assert left_out == set(pl.read_csv(real_data / "hancock/targets.csv").columns) - {"patient_id", *options.values()}
