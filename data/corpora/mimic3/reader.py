"""A stay is a hospital admission, and ends at the earlier of death and discharge."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from chartfuse.data.console import progress
from chartfuse.data.corpora.mimic3.variables import SHIPPED_VARIABLES, Variables
from chartfuse.data.corpora.timelines import Timelines, keep_whole_stays
from chartfuse.data.documents import read_yaml
from chartfuse.data.errors import InputError
from chartfuse.data.record import Ledger, note_text, same_id, static_column, static_value
from chartfuse.data.tables.cells import Cells
from chartfuse.data.tables.reader import Source, Table, table_files

CATEGORIES = ("ethnicity", "marital_status", "insurance", "admission_type", "admission_location")
# Each table's columns. Outcomes such as discharge_location, dod and enddate are not among them.
TABLES = {
    "ADMISSIONS": ("hadm_id", "subject_id", "admittime", *CATEGORIES, "dischtime", "deathtime", "hospital_expire_flag"),
    "PATIENTS": ("subject_id", "gender", "dob"),
    "ICUSTAYS": ("hadm_id", "intime", "first_careunit"),
    "DIAGNOSES_ICD": ("hadm_id", "seq_num", "icd9_code"),
    "CHARTEVENTS": ("itemid", "hadm_id", "charttime", "storetime", "value", "valuenum", "error"),
    "LABEVENTS": ("itemid", "hadm_id", "subject_id", "charttime", "value", "valuenum"),
    "OUTPUTEVENTS": ("itemid", "hadm_id", "charttime", "storetime", "value", "iserror"),
    "PRESCRIPTIONS": ("hadm_id", "startdate", "drug"),
    "NOTEEVENTS": ("hadm_id", "chartdate", "charttime", "storetime", "category", "iserror", "text"),
}
OPTIONAL_TABLES = ("DIAGNOSES_ICD", "OUTPUTEVENTS", "PRESCRIPTIONS", "NOTEEVENTS")
OUTCOMES = ("dischtime", "deathtime", "hospital_expire_flag")
MEASURED = {"CHARTEVENTS": "chart", "LABEVENTS": "lab", "OUTPUTEVENTS": "output"}
OLDEST = 90  # ages over 89 are shifted to about 300
LEAD = "-24h"


def read_mimic3(
    paths: Sequence[Path], ledger: Ledger, variables: Path | str = SHIPPED_VARIABLES
) -> Iterator[pl.DataFrame]:
    known = Variables.parse(read_yaml(Path(variables)), variables)
    tables = _open(paths, ledger)
    stays = _stays(tables, ledger)
    places = stays.select("patient_id", "admitted", "discharged", hadm_id=same_id(pl.col("id"))).with_row_index("stay")
    timelines = Timelines(stays, ledger)
    for name in [name for name in (*MEASURED, "PRESCRIPTIONS", "NOTEEVENTS") if name in tables]:
        with progress(name, None, " rows", unit_scale=True) as bar:
            for cells in tables[name].blocks():
                if name in MEASURED:
                    rows = _measurements(cells, known, name, ledger)
                else:
                    rows = _notes(cells, ledger) if name == "NOTEEVENTS" else _prescriptions(cells, known, ledger)
                rows = ledger.keep(rows, pl.col("time").is_not_null(), f"{name} rows without a time")
                rows = ledger.keep(_placed(rows, places), pl.col("stay").is_not_null(), f"{name} rows of no known stay")
                timelines.add("notes" if name == "NOTEEVENTS" else "events", rows)
                bar.update(cells.frame.height)
    yield from timelines.stays()


def _open(paths: Sequence[Path], ledger: Ledger) -> dict[str, Table]:
    """Open every table first, so that a missing one is reported before any long work."""
    files = [file for path in paths for file in (table_files(path) if path.is_dir() else [path])]
    by_name = {file.name.partition(".")[0].upper(): file for file in reversed(files)}
    tables = {}
    for name, columns in TABLES.items():
        if name in by_name:
            tables[name] = Table(Source(by_name[name]), {column: [column] for column in columns})
            tables[name].require([column for column in columns if column not in OUTCOMES])
            ledger.sources.append(str(by_name[name]))
        elif name in OPTIONAL_TABLES:
            ledger.noted[f"table {name} is absent"] = 1
        else:
            raise InputError(f"{paths[0]} has no {name}.csv or {name}.csv.gz. Give the folder with MIMIC-III's tables.")
    return tables


def _stays(tables: dict[str, Table], ledger: Ledger) -> pl.DataFrame:
    admissions, patients, icu = (tables[name].read() for name in ("ADMISSIONS", "PATIENTS", "ICUSTAYS"))
    stays = pl.DataFrame([admissions.words(name).str.to_lowercase() for name in CATEGORIES]).with_columns(
        id=admissions.ids("hadm_id"),
        hadm_id=same_id(admissions.ids("hadm_id")),
        patient_id=same_id(admissions.ids("subject_id")),
        admitted=admissions.times("admittime"),
        discharged=pl.min_horizontal(admissions.times("dischtime"), admissions.times("deathtime")),
        died=admissions.flags("hospital_expire_flag"),
    )
    conflicting = (
        stays["hadm_id"].is_duplicated() & stays.select(pl.struct(pl.all()).n_unique().over("hadm_id") > 1)[:, 0]
    )
    admissions.refuse("hadm_id", conflicting & stays["id"].is_not_null(), "that stay has other, different rows")
    stays = keep_whole_stays(ledger.keep(stays, pl.struct(pl.all()).is_first_distinct(), "repeats of a stay"), ledger)

    people = {
        "patient_id": same_id(patients.ids("subject_id")),
        "sex": patients.words("gender"),
        "dob": patients.times("dob"),
    }
    entries = {
        "hadm_id": same_id(icu.ids("hadm_id")),
        "icu_entered": icu.times("intime"),
        "unit": icu.words("first_careunit"),
    }
    first_entries = (
        pl.DataFrame(entries).drop_nulls("icu_entered").sort("icu_entered", "unit").unique("hadm_id", keep="first")
    )
    stays = stays.join(pl.DataFrame(people).unique("patient_id", keep="first"), "patient_id", "left").join(
        first_entries, "hadm_id", "left"
    )
    if "DIAGNOSES_ICD" in tables:
        cells = tables["DIAGNOSES_ICD"].read()
        codes = pl.DataFrame([same_id(cells.ids("hadm_id")), cells.numbers("seq_num"), cells.words("icd9_code")])
        lists = codes.drop_nulls("icd9_code").sort("seq_num").group_by("hadm_id").agg(diagnoses="icd9_code")
        stays = stays.join(lists, "hadm_id", "left")

    age = ((pl.col("admitted") - pl.col("dob")).dt.total_days() / 365.25).clip(0, OLDEST)
    static = [
        static_value("sex", category=pl.col("sex").str.to_lowercase().replace({"m": "male", "f": "female"})),
        static_value("age", number=age),
        *(static_value(name, category=pl.col(name)) for name in CATEGORIES),
        static_value("unit", category=pl.col("unit").str.to_lowercase(), time=pl.col("icu_entered")),
    ]
    return stays.with_columns(age=age, static=static_column(static)).sort("hadm_id")


def _measurements(cells: Cells, known: Variables, table: str, ledger: Ledger) -> pl.DataFrame:
    items = known.items(MEASURED[table])
    rows = cells.frame.with_columns(cells.ids("itemid"))
    cells = cells.over(
        ledger.keep(rows, pl.col("itemid").is_in(items["itemid"].implode()), f"{table} rows of other items")
    )
    number = cells.numbers("valuenum")
    worded = cells.over(cells.frame.select(pl.when(number.is_null()).then("value"), pl.exclude("value")))
    rows = pl.DataFrame([cells.raw("itemid"), same_id(cells.ids("hadm_id"))]).with_columns(
        patient_id=same_id(cells.ids("subject_id")),
        time=pl.max_horizontal(cells.times("charttime"), cells.times("storetime")),
        withdrawn=cells.flags("error" if table == "CHARTEVENTS" else "iserror"),
        text=worded.words("value"),
        value=number.fill_null(worded.numbers("value", strict=False)),
    )
    rows = ledger.keep(
        rows.join(items, "itemid"), pl.col("withdrawn").ne_missing(True), f"{table} rows marked as errors"
    )
    value = pl.col("value")
    rows = rows.with_columns(
        value.fill_null(known.worded(pl.col("name"), pl.col("text"))) * pl.col("factor") + pl.col("offset")
    )
    rows = rows.with_columns(pl.when(value > pl.col("percent_above")).then(value / 100).otherwise(value))
    rows = ledger.keep(rows, value.is_not_null(), f"{table} rows without a number")
    return ledger.keep(rows, value.is_between("low", "high"), f"{table} rows outside the plausible range")


def _prescriptions(cells: Cells, known: Variables, ledger: Ledger) -> pl.DataFrame:
    drugs = cells.words("drug")
    classes = [(drug, name) for drug in drugs.unique().drop_nulls() for name in known.classes(drug)]
    rows = pl.DataFrame(
        [same_id(cells.ids("hadm_id")), drugs, cells.available("startdate", dates_only=True).alias("time")]
    )
    rows = rows.join(pl.DataFrame(classes, dict.fromkeys(("drug", "name"), pl.String), orient="row"), "drug", "left")
    return ledger.keep(rows, pl.col("name").is_not_null(), "PRESCRIPTIONS rows of other drugs").with_columns(value=1)


def _notes(cells: Cells, ledger: Ledger) -> pl.DataFrame:
    charted = cells.times("charttime").fill_null(cells.available("chartdate", dates_only=True))
    rows = pl.DataFrame([same_id(cells.ids("hadm_id")), cells.flags("iserror")]).with_columns(
        time=pl.max_horizontal(charted, cells.times("storetime")),
        kind=cells.words("category"),
        text=note_text(cells.raw("text")).str.replace_all(r"\[\*\*.*?\*\*\]", "___"),
    )
    rows = ledger.keep(rows, pl.col("iserror").ne_missing(True), "NOTEEVENTS rows marked as errors")
    return ledger.keep(rows, pl.col("text").fill_null("") != "", "NOTEEVENTS rows without text")


def _placed(rows: pl.DataFrame, places: pl.DataFrame) -> pl.DataFrame:
    """Give each row its `stay`. A lab result without an admission joins the patient's stay, or the day before it."""
    placed = rows.join(places.select("hadm_id", "stay"), "hadm_id", "left")
    if "patient_id" not in rows.columns or not rows["patient_id"].count():
        return placed
    loose = rows.filter(pl.col("hadm_id").is_null()).with_row_index("loose")
    time = pl.col("time")
    during = (time >= pl.col("admitted").dt.offset_by(LEAD)) & (time <= pl.col("discharged")).fill_null(True)
    matches = loose.join(places, "patient_id").filter(during).select("loose", "stay")
    return pl.concat([placed.drop_nulls("hadm_id"), loose.join(matches, "loose", "left").drop("loose")])
