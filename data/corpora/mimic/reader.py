"""A stay is a hospital admission, and ends at the earlier of death and discharge."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from pathlib import Path

import polars as pl

from chartfuse.data.base.console import progress
from chartfuse.data.base.documents import read_yaml
from chartfuse.data.base.errors import InputError
from chartfuse.data.corpora.headers import Headers
from chartfuse.data.corpora.mimic.copies import Copies
from chartfuse.data.corpora.mimic.measurements import MEASURED, measurements
from chartfuse.data.corpora.mimic.variables import FORMAT_1_VARIABLES, SHIPPED_VARIABLES, Variables
from chartfuse.data.corpora.timelines import Timelines, keep_whole_stays
from chartfuse.data.record import Ledger, both_times, note_text, same_id, static_column, static_value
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
OLDEST = 90  # ages over 89 are shifted to about 300
LEAD = "-24h"  # a lab result without an admission may precede its stay by this much


def read_mimic3(
    paths: Sequence[Path],
    ledger: Ledger,
    variables: Path | str | None = None,
    columns: Mapping[str, str] | None = None,
    format_1: bool = False,
) -> Iterator[pl.DataFrame]:
    if format_1 and not variables:
        variables = FORMAT_1_VARIABLES
    wanted = _variables(variables or None, ledger)
    tables = _open(paths, columns, ledger)
    stays = _stays(tables, ledger)
    places = stays.select("patient_id", "admitted", "discharged", hadm_id=same_id(pl.col("id"))).with_row_index("stay")

    timelines = Timelines(stays, ledger)
    copies = Copies(wanted, ledger)
    for name in [name for name in (*MEASURED, "PRESCRIPTIONS", "NOTEEVENTS") if name in tables]:
        with progress(name, None, " rows", unit_scale=True) as bar:
            for cells in tables[name].blocks():
                if name in MEASURED:
                    rows = measurements(cells, wanted, name, ledger, format_1)
                elif name == "NOTEEVENTS":
                    rows = _notes(cells, wanted.delays.of("report"), ledger)
                else:
                    rows = _prescriptions(cells, wanted, ledger)
                rows = rows.with_columns(**both_times(pl.col("time"), pl.col("known")))
                rows = ledger.keep(rows, pl.col("time").is_not_null(), f"{name} rows without a time")
                rows = ledger.keep(_placed(rows, places), pl.col("stay").is_not_null(), f"{name} rows of no known stay")
                if format_1:  # which had one time, and kept every copy
                    rows = rows.with_columns(time="known")
                elif name in MEASURED:
                    rows = copies.hold(rows, from_lab=name == "LABEVENTS")
                elif name == "NOTEEVENTS":
                    rows = _summaries_after_discharge(rows, places)
                timelines.add("notes" if name == "NOTEEVENTS" else "events", rows)
                bar.update(cells.frame.height)

    for rows in copies.originals(stays.height):
        timelines.add("events", rows)
    yield from timelines.stays()


def _variables(path: Path | str | None, ledger: Ledger) -> Variables:
    """The table that is named, or else the one that a model's training data was read with, or else the shipped one."""
    if path is None and "variables" in ledger.reading:
        variables = Variables.parse(ledger.reading["variables"], "The model's table of variables")
    else:
        path = Path(path or SHIPPED_VARIABLES).expanduser()
        variables = Variables.parse(read_yaml(path), path)
    ledger.reading["variables"] = variables.model_dump(mode="json")
    ledger.units |= {name: variable.unit for name, variable in variables.variables.items() if variable.unit}
    return variables


def _open(paths: Sequence[Path], given: Mapping[str, str] | None, ledger: Ledger) -> dict[str, Table]:
    """Open every table first, so that a missing one is reported before any long work."""
    files = [file for path in paths for file in (table_files(path) if path.is_dir() else [path])]
    by_name = {file.name.partition(".")[0].upper(): file for file in reversed(files)}
    headers = Headers({f"{name}.{column}": [column] for name in TABLES for column in TABLES[name]}, given)
    tables = {}
    for name in TABLES:
        if name in by_name:
            tables[name] = _open_table(name, by_name[name], headers)
            ledger.sources.append(str(by_name[name]))
        elif name in OPTIONAL_TABLES:
            ledger.noted[f"table {name} is absent"] = 1
        else:
            raise InputError(f"{paths[0]} has no {name}.csv or {name}.csv.gz. Give the folder with MIMIC-III's tables.")
    headers.check_found()
    return tables


def _open_table(name: str, path: Path, headers: Headers) -> Table:
    candidates = {column: headers.candidates(f"{name}.{column}") for column in TABLES[name]}
    table = Table(Source(path), {column: spellings for column, spellings in candidates.items() if spellings})
    headers.saw(table.header)
    headers.require(table, [column for column in TABLES[name] if column not in (*OUTCOMES, *table.found)], f"{name}.")
    return table


def _stays(tables: dict[str, Table], ledger: Ledger) -> pl.DataFrame:
    admissions = tables["ADMISSIONS"].read()
    patients = tables["PATIENTS"].read()
    icu = tables["ICUSTAYS"].read()

    stays = _admissions(admissions, ledger)
    stays = stays.join(_patients(patients), "patient_id", "left")
    stays = stays.join(_first_icu_entries(icu), "hadm_id", "left")
    if "DIAGNOSES_ICD" in tables:
        stays = stays.join(_diagnoses(tables["DIAGNOSES_ICD"].read()), "hadm_id", "left")

    age = ((pl.col("admitted") - pl.col("dob")).dt.total_days() / 365.25).clip(0, OLDEST)
    static = [
        static_value("sex", category=pl.col("sex").replace({"m": "male", "f": "female"})),
        static_value("age", number=age),
        *(static_value(name, category=pl.col(name)) for name in CATEGORIES),
        static_value("unit", category=pl.col("unit").str.to_lowercase(), time=pl.col("icu_entered")),
    ]
    stays = stays.with_columns(age=age, static=static_column(static)).sort("hadm_id")
    return stays.drop("hadm_id", "sex", "dob", *CATEGORIES)


def _admissions(cells: Cells, ledger: Ledger) -> pl.DataFrame:
    stays = pl.DataFrame([_category(cells, name) for name in CATEGORIES]).with_columns(
        id=cells.ids("hadm_id"),
        hadm_id=same_id(cells.ids("hadm_id")),
        patient_id=same_id(cells.ids("subject_id")),
        admitted=cells.times("admittime"),
        discharged=pl.min_horizontal(cells.times("dischtime"), cells.times("deathtime")),
        died=cells.flags("hospital_expire_flag"),
    )

    has_variants = stays.select(pl.struct(pl.all()).n_unique().over("hadm_id") > 1)[:, 0]
    conflicting = stays["hadm_id"].is_duplicated() & has_variants
    cells.refuse("hadm_id", conflicting & stays["id"].is_not_null(), "that stay has other, different rows")
    stays = ledger.keep(stays, pl.struct(pl.all()).is_first_distinct(), "repeats of a stay")
    return keep_whole_stays(stays, ledger)


def _patients(cells: Cells) -> pl.DataFrame:
    columns = {
        "patient_id": same_id(cells.ids("subject_id")),
        "sex": _category(cells, "gender"),
        "dob": cells.times("dob", placeholders=False),
    }
    return pl.DataFrame(columns).unique("patient_id", keep="first")


def _first_icu_entries(cells: Cells) -> pl.DataFrame:
    columns = {
        "hadm_id": same_id(cells.ids("hadm_id")),
        "icu_entered": cells.times("intime"),
        "unit": cells.filled("first_careunit").str.strip_chars_end("."),
    }
    return pl.DataFrame(columns).drop_nulls("icu_entered").sort("icu_entered", "unit").unique("hadm_id", keep="first")


def _diagnoses(cells: Cells) -> pl.DataFrame:
    codes = pl.DataFrame([same_id(cells.ids("hadm_id")), cells.numbers("seq_num"), cells.filled("icd9_code")])
    return codes.drop_nulls("icd9_code").sort("seq_num").group_by("hadm_id").agg(diagnoses="icd9_code")


def _category(cells: Cells, name: str) -> pl.Series:
    """A label without the differences that retyping brings. None of MIMIC-III's ends in a full stop."""
    return cells.filled(name).str.strip_chars_end(".").str.to_lowercase()


def _prescriptions(cells: Cells, variables: Variables, ledger: Ledger) -> pl.DataFrame:
    drugs = cells.words("drug")
    classes = [(drug, name) for drug in drugs.unique().drop_nulls() for name in variables.classes(drug)]
    rows = pl.DataFrame(
        [same_id(cells.ids("hadm_id")), drugs, cells.available("startdate", dates_only=True).alias("time")]
    )
    rows = rows.join(pl.DataFrame(classes, dict.fromkeys(("drug", "name"), pl.String), orient="row"), "drug", "left")
    rows = ledger.keep(rows, pl.col("name").is_not_null(), "PRESCRIPTIONS rows of other drugs")
    return rows.with_columns(value=1, known="time")


def _notes(cells: Cells, report_delay: timedelta, ledger: Ledger) -> pl.DataFrame:
    charted = cells.times("charttime")
    rows = pl.DataFrame([same_id(cells.ids("hadm_id")), cells.flags("iserror")]).with_columns(
        time=charted.fill_null(cells.available("chartdate", dates_only=True)),
        known=cells.times("storetime"),
        kind=cells.filled("category"),
        text=note_text(cells.raw("text")).str.replace_all(r"\[\*\*.*?\*\*\]", "___"),
    )
    # A radiology report has the time of its exam, and no storetime.
    written_later = (pl.col("kind").str.to_lowercase() == "radiology") | charted.is_not_null()
    rows = rows.with_columns(pl.col("known").fill_null(pl.when(written_later).then(pl.col("time") + report_delay)))
    rows = ledger.keep(rows, pl.col("iserror").ne_missing(True), "NOTEEVENTS rows marked as errors")
    return ledger.keep(rows, pl.col("text").fill_null("") != "", "NOTEEVENTS rows without text")


def _summaries_after_discharge(notes: pl.DataFrame, places: pl.DataFrame) -> pl.DataFrame:
    """A discharge summary tells how the stay ended, whatever date it bears."""
    is_summary = pl.col("kind").str.to_lowercase() == "discharge summary"
    after_discharge = pl.when(is_summary).then(pl.col("discharged") + timedelta(seconds=1))
    notes = notes.join(places.select("stay", "discharged"), "stay")
    return notes.with_columns(known=pl.max_horizontal("known", after_discharge))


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
