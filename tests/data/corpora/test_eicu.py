"""eICU, on its real demo and on generated tables, which also cover those that the demo lacks."""

import polars as pl
import pytest

import chartfuse
from chartfuse import InputError
from chartfuse.data.store import Store
from chartfuse.data.tasks.samples import draw_samples, keep_scorable
from chartfuse.launch.recipe import load_recipe
from support.eicu import CHOICES, OFFSETS, STAY, eicu_tables, write_eicu
from support.exports import items
from support.manual import commands

DAY = 24 * 60


def prepared(folder, tables):
    chartfuse.prepare("eicu", write_eicu(folder / "raw", tables), folder / "store")
    return Store(folder / "store")


def events(store):
    """With their times in minutes since the unit's admission."""
    rows = items(store, "events").drop_nulls("name").join(store.stays.select("id", "icu_entered"), "id")
    return rows.with_columns((pl.col("time", "known") - pl.col("icu_entered")).dt.total_minutes())


def demo_table(real_data, name):
    return pl.read_csv(real_data / "eicu-demo" / f"{name.lower()}.csv.gz", infer_schema=False)


def test_the_demos_cohort_and_labels_are_those_of_its_table_of_patients(real_data, tmp_path):
    manifest = chartfuse.prepare("eicu", real_data / "eicu-demo", tmp_path / "store")
    store = Store(tmp_path / "store")
    task = load_recipe("eicu-mortality", []).task
    cohort = draw_samples(store.stays, task, manifest)
    keep_scorable(cohort, task)

    expected = {
        row[STAY]: (row["uniquepid"], row["hospitalid"], row["hospitaldischargestatus"] == "Expired")
        for row in demo_table(real_data, "patient").iter_rows(named=True)
        if int(row["hospitaldischargeoffset"]) > DAY
        and row["hospitaldischargestatus"]
        and (row["age"] == "> 89" or int(row["age"] or 0) >= 18)
    }
    found = cohort.samples.select("id", "patient_id", "site", "label").rows()
    assert {stay: (patient, site, bool(label)) for stay, patient, site, label in found} == expected
    assert len(found) + cohort.excluded.total() == 2520

    coded = sum(
        demo_table(real_data, name).height for name in ("medication", "diagnosis", "admissionDx", "pastHistory")
    )
    assert events(store)["value"].null_count() + manifest.dropped["medication rows without a name"] == coded
    assert manifest.noted["table lab is absent"] == 1


def test_measurements_have_mimics_names_and_units_and_count_from_their_entry(tmp_path):
    tables = eicu_tables(1)
    labs = [("BUN", "20", -90, 30), ("FiO2", "40", 10, 5), ("pH", "74", 0, 0), ("MCV", "90", 0, 0), ("Hct", None, 0, 0)]
    monitor = tables["vitalPeriodic"][:1].with_columns(pl.exclude(STAY).mul(None))
    order = {"drugname": pl.lit("Norepinephrine"), "drughiclseqno": 2051, "drugstartoffset": 0, "drugorderoffset": 45}
    store = prepared(
        tmp_path,
        {
            "patient": tables["patient"].with_columns(
                age=pl.lit("> 89"),
                admissionheight=600,
                ethnicity=pl.lit("Caucasian."),
                admissionweight=70,
                hospitaladmitoffset=-720,
            ),
            "lab": pl.DataFrame(labs, ["labname", "labresult", *OFFSETS["lab"]], orient="row").with_columns(
                pl.lit(1).alias(STAY)
            ),
            "vitalPeriodic": monitor.with_columns(observationoffset=DAY, temperature=98.6, heartrate=0),
            "apacheApsVar": tables["apacheApsVar"].with_columns(sodium=130, eyes=-1),
            "medication": tables["medication"][:1].with_columns(**order),
        },
    )
    assert {name: tuple(rest) for name, *rest in events(store).select("name", "value", "time", "known").rows()} == {
        "weight": (70, 0, 0),
        "days_before_unit": (0.5, 0, 0),
        "urea_nitrogen": (20, -90, 30),
        "fio2": (pytest.approx(0.4), 10, 10),
        "temperature": (37, DAY, DAY),
        "sodium": (130, 0, DAY),
        "drug|HICL 2051": (None, 0, 45),
        "vasopressor": (1, 0, 45),
    }
    assert items(store, "static").filter(name="ethnicity")["category"].to_list() == ["white"]
    assert store.stays["age"].to_list() == [90]
    assert store.manifest.units["fio2"] == "fraction"
    assert store.manifest.descriptions == {"drug|HICL 2051": "Norepinephrine"}
    assert store.manifest.dropped == {
        "patient values outside the plausible range": 1,
        "vitalPeriodic values outside the plausible range": 1,
        "lab values outside the plausible range": 1,
        "lab rows of other items": 1,
        "lab rows without a number": 1,
    }


def with_another_future(tables, cutoff):
    """Every row that is entered after the cut-off gets other contents or is deleted, and every outcome changes."""
    changed = {}
    for name, table in tables.items():
        table = table.cast(pl.String)
        if name in OFFSETS:
            later = pl.max_horizontal(pl.col(OFFSETS[name]).cast(pl.Int64)) > cutoff
            contents = pl.exclude(STAY, *OFFSETS[name])
            table = table.with_columns(pl.when(later).then(contents.shift(3)).otherwise(contents))
            table = table.filter(~later | (pl.int_range(pl.len()) % 3 > 0))
        if name == "apacheApsVar" and cutoff < DAY:
            table = table.with_columns(pl.exclude(STAY).reverse())[1:]
        changed[name] = table

    changed["medication"] = changed["medication"].with_columns(drugordercancelled=pl.lit("Yes"), drugstopoffset=9999)
    changed["diagnosis"] = changed["diagnosis"].with_columns(activeupondischarge=False)
    changed["patient"] = changed["patient"].with_columns(
        pl.col("hospitaldischargestatus").replace({"Alive": "Expired", "Expired": "Alive"}),
        pl.col("hospitaldischargeoffset", "unitdischargeoffset", "dischargeweight").cast(pl.Float64) + 99,
        hospitaldischargelocation=pl.lit("Death"),
        unitdischargestatus=pl.lit("Expired"),
        apacheadmissiondx=pl.lit("Cardiac arrest"),
    )
    return changed


def known_by(store, cutoff):
    known = events(store).filter(pl.col("known") <= cutoff).select("id", "name", "value", "time", "known")
    return known.rows(), items(store, "static").rows()


def test_nothing_entered_after_the_prediction_time_changes_an_input(tmp_path):
    cutoff = DAY - 1  # at which APACHE's values are not yet known

    def inputs(name, tables):
        store = prepared(tmp_path / name, tables)
        settings = {"store": store.path, "task.at": f"{cutoff}min"}
        (sample,) = chartfuse.inspect("eicu-mortality", settings, record="7")["samples"]
        return sample | {"label": None}, known_by(store, cutoff)

    tables = eicu_tables()
    before = inputs("before", tables)
    assert inputs("after", with_another_future(tables, cutoff)) == before
    assert inputs("earlier", with_another_future(tables, cutoff // 2))[0] != before[0]


def test_nothing_entered_after_hour_24_changes_what_the_demo_knows_by_then(real_data, tmp_path):
    stays = demo_table(real_data, "patient")[STAY].gather_every(20).implode()
    names = [name for name in CHOICES if name not in ("lab", "vitalPeriodic", "nurseCharting")]
    tables = {name: demo_table(real_data, name).filter(pl.col(STAY).is_in(stays)) for name in names}
    before = prepared(tmp_path / "before", tables)
    after = prepared(tmp_path / "after", with_another_future(tables, DAY))
    assert known_by(after, DAY) == known_by(before, DAY)
    assert known_by(after, 2 * DAY) != known_by(before, 2 * DAY)


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("patient", None, "has no patient.csv"),
        ("patient", lambda rows: rows.drop("uniquepid"), "patient.csv.gz has no column uniquepid.*published names"),
        ("patient", lambda rows: rows.drop("hospitaldischargeoffset"), "no column hospitaldischargeoffset"),
        ("patient", lambda rows: rows.with_columns(hospitaldischargestatus=pl.lit("Gone")), "row 2.*Mend or empty"),
        ("lab", lambda rows: rows.drop("labresultrevisedoffset"), "lab.csv.gz has no column labresultrevisedoffset"),
        ("lab", lambda rows: rows.with_columns(labresultoffset=pl.lit("noon")), "lab.csv.gz, row 2.*not a number"),
    ],
)
def test_a_faulty_table_is_named(tmp_path, table, change, message):
    tables = {name: rows for name, rows in eicu_tables(2).items() if name in ("patient", "lab")}
    rows = tables.pop(table)
    with pytest.raises(InputError, match=message):
        prepared(tmp_path, tables | ({table: change(rows)} if change else {}))


def test_the_manual_leads_from_raw_files_to_a_report(cli, tmp_path):
    write_eicu(tmp_path / "physionet.org/files/eicu-crd/2.0", eicu_tables(120))
    for words in commands("eicu.md"):
        brief = ["train.max_steps=2", "model.members=1", "model.blend=0"] if words[0] == "train" else []
        code, _, err = cli(*words, *brief)
        assert code == 0, err
    assert (tmp_path / "runs/eicu/report.html").is_file()

    predictions = pl.read_parquet("runs/eicu/predictions.parquet").join(Store(tmp_path / "stores/eicu").stays, "id")
    assert predictions.group_by("site").agg(pl.col("split").n_unique())["split"].max() == 1
