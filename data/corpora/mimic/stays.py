"""A stay is a hospital admission, and ends at the earlier of death and discharge."""

from collections.abc import Mapping

import polars as pl

from chartfuse.data.corpora.mimic.edition import CATEGORIES, Edition, category
from chartfuse.data.corpora.mimic.files import NamedTable
from chartfuse.data.corpora.timelines import keep_whole_stays
from chartfuse.data.record import Ledger, same_id, static_column, static_value
from chartfuse.data.tables.cells import Cells

OLDEST = 90  # ages over 89 are masked: as about 300 in MIMIC-III, and as 91 in MIMIC-IV


def read_stays(edition: Edition, tables: Mapping[str, NamedTable], ledger: Ledger) -> pl.DataFrame:
    stays = _admissions(tables["admissions"].table.read(), ledger)

    patients = _patients(edition, tables["patients"].table.read(), ledger)
    if strangers := stays.join(patients, "patient_id", "anti").height:
        ledger.noted[f"stays without an age or a sex, as their patient is not in {tables['patients'].name}"] = strangers
    stays = edition.dated(stays.join(patients, "patient_id", "left"))

    stays = stays.join(_first_icu_entries(tables["icustays"], stays, ledger), "hadm_id", "left")
    if "diagnoses_icd" in tables:
        stays = stays.join(_diagnoses(edition, tables["diagnoses_icd"], stays, ledger), "hadm_id", "left")

    def in_shared_words(name: str) -> pl.Expr:
        return pl.col(name).str.to_lowercase().replace(edition.wording.get(name, {}))

    age = pl.col("age").clip(0, OLDEST)
    static = [
        static_value("sex", category=pl.col("sex").replace({"m": "male", "f": "female"})),
        static_value("age", number=age),
        *(static_value(name, category=in_shared_words(name)) for name in CATEGORIES),
        static_value("unit", category=in_shared_words("unit"), time=pl.col("icu_entered")),
    ]
    stays = stays.with_columns(age=age, static=static_column(static)).sort(edition.order)
    return stays.drop("hadm_id", "sex", *CATEGORIES)


def _admissions(cells: Cells, ledger: Ledger) -> pl.DataFrame:
    stays = pl.DataFrame([category(cells, name) for name in CATEGORIES]).with_columns(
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


def _patients(edition: Edition, cells: Cells, ledger: Ledger) -> pl.DataFrame:
    patients = edition.births(cells).with_columns(
        patient_id=same_id(cells.ids("subject_id")), sex=category(cells, "gender"), date_of_death=cells.times("dod")
    )
    is_repeat = ~patients.select(pl.struct(pl.all()).is_first_distinct()).to_series()
    conflicting = ~patients["patient_id"].is_first_distinct() & ~is_repeat & patients["patient_id"].is_not_null()
    cells.refuse("subject_id", conflicting, "that patient has other, different rows")
    return ledger.keep(patients, ~is_repeat, "repeats of a patient")


def _first_icu_entries(icu: NamedTable, stays: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    cells = icu.table.read()
    columns = {
        "hadm_id": same_id(cells.ids("hadm_id")),
        "icu_entered": cells.times("intime"),
        "unit": cells.filled("first_careunit").str.strip_chars_end("."),
    }
    entries = _of_known_stays(pl.DataFrame(columns), icu.name, stays, ledger)
    entries = ledger.keep(entries, pl.col("icu_entered").is_not_null(), f"{icu.name} rows without a time")
    return entries.sort("icu_entered", "unit").unique("hadm_id", keep="first")


def _diagnoses(edition: Edition, coded: NamedTable, stays: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    blocks = [
        edition.diagnoses(cells).with_columns(same_id(cells.ids("hadm_id")), cells.numbers("seq_num"))
        for cells in coded.table.blocks()
    ]
    codes = _of_known_stays(pl.concat(blocks), coded.name, stays, ledger)
    codes = ledger.keep(codes, pl.col("diagnoses").is_not_null(), f"{coded.name} rows without a code")
    return codes.sort("seq_num", maintain_order=True).drop("seq_num").group_by("hadm_id").agg(pl.all())


def _of_known_stays(rows: pl.DataFrame, table: str, stays: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    return ledger.keep(rows, pl.col("hadm_id").is_in(stays["hadm_id"].implode()), f"{table} rows of no known stay")
