"""Generated stays in the layout of the full MIMIC-IV database and its note module."""

from pathlib import Path

import polars as pl

from chartfuse.data.synth.mimic import DRUGS, URINE, charted_value, item, shifted
from chartfuse.data.synth.notes import ENGLISH
from chartfuse.data.synth.stays import CODES, LABS, append_csv, generate, hours, named

_NOTE_HEADER = "note_id subject_id hadm_id note_type note_seq charttime storetime text"
HEADERS = {
    "hosp/admissions": "subject_id hadm_id admittime dischtime deathtime admission_type admit_provider_id "
    "admission_location discharge_location insurance language marital_status race edregtime edouttime "
    "hospital_expire_flag",
    "hosp/patients": "subject_id gender anchor_age anchor_year anchor_year_group dod",
    "hosp/diagnoses_icd": "subject_id hadm_id seq_num icd_code icd_version",
    "hosp/labevents": "labevent_id subject_id hadm_id specimen_id itemid order_provider_id charttime storetime value "
    "valuenum valueuom ref_range_lower ref_range_upper flag priority comments",
    "hosp/prescriptions": "subject_id hadm_id pharmacy_id poe_id poe_seq order_provider_id starttime stoptime "
    "drug_type drug formulary_drug_cd gsn ndc prod_strength form_rx dose_val_rx dose_unit_rx form_val_disp "
    "form_unit_disp doses_per_24_hrs route",
    "icu/icustays": "subject_id hadm_id stay_id first_careunit last_careunit intime outtime los",
    "icu/chartevents": "subject_id hadm_id stay_id caregiver_id charttime storetime itemid value valuenum valueuom "
    "warning",
    "icu/outputevents": "subject_id hadm_id stay_id caregiver_id charttime storetime itemid value valueuom",
    "note/radiology": _NOTE_HEADER,
    "note/discharge": _NOTE_HEADER,
}
UNITS = ("Coronary Care Unit (CCU)", "Surgical Intensive Care Unit (SICU)", "Medical Intensive Care Unit (MICU)")
UNREAD_ITEMS = {220048: "SR (Sinus Rhythm)", 223758: "Full code", 224093: "Supine", 226732: "Nasal cannula"}
URINE_ITEM = 226559
FIRST_YEAR = 2008
FIRST_ICD_10_YEAR = 2016
_GROUP_START = FIRST_YEAR + 3 * (pl.col("patient_id") // 10 % 5)
_TIME = pl.col("time")


def synth_mimic4(folder: Path, size: int, seed: int, copied: float = 0.33, note_words: int = 350) -> None:
    next_row_id = dict.fromkeys(HEADERS, 1)
    for part in map(shifted, generate(size, seed, ENGLISH, copied, note_words)):
        tables = _stay_tables(part.stays) | _event_tables(part.events) | _note_tables(part.notes)
        for name, rows in tables.items():
            admission = pl.col("id") + 20_000_000
            if "is_linked" in rows.columns:
                admission = pl.when("is_linked").then(admission)
            rows = rows.with_columns(subject_id=_subject(), hadm_id=admission, stay_id=pl.col("id") + 30_000_000)
            rows = rows.with_row_index("labevent_id", next_row_id[name])
            path = folder / f"{name}.csv.gz"
            path.parent.mkdir(exist_ok=True)
            append_csv(path, rows, HEADERS[name])
            next_row_id[name] += rows.height


def _subject() -> pl.Expr:
    return pl.col("patient_id") + 10_000_000


def _stay_tables(stays: pl.DataFrame) -> dict[str, pl.DataFrame]:
    died = pl.col("died")
    admitted = pl.col("admitted")
    emergency = pl.col("emergency")
    in_icd_10 = _GROUP_START >= FIRST_ICD_10_YEAR
    icd_9 = named(pl.col("code"), *(code for code, _ in CODES))
    icd_10 = named(pl.col("code"), *(code.replace(".", "") for _, code in CODES))
    return {
        "hosp/admissions": stays.with_columns(
            admittime=admitted,
            dischtime="discharged",
            deathtime=pl.when(died).then("discharged"),
            admission_type=named(emergency, "SURGICAL SAME DAY ADMISSION", "EW EMER."),
            admission_location=named(emergency, "CLINIC REFERRAL", "EMERGENCY ROOM"),
            discharge_location=named(died, "HOME", "DIED"),
            insurance=named(pl.col("id") % 3, "Medicare", "Private", "Medicaid"),
            marital_status=named(pl.col("patient_id") % 2, "MARRIED", "SINGLE"),
            race=named(pl.col("patient_id") % 4, "WHITE", "WHITE", "BLACK/AFRICAN AMERICAN", "ASIAN"),
            hospital_expire_flag=died.cast(pl.Int8),
        ),
        "hosp/patients": stays.filter(pl.col("patient_id").is_first_distinct()).with_columns(
            gender=named(pl.col("female"), "M", "F"),
            anchor_age=pl.when(pl.col("age") > 89).then(91).otherwise("age").cast(pl.Int64),
            anchor_year=admitted.dt.year(),
            anchor_year_group=pl.format("{} - {}", _GROUP_START, _GROUP_START + 2),
            dod=pl.when(died).then(pl.col("discharged").dt.date()),
        ),
        "hosp/diagnoses_icd": stays.with_columns(
            seq_num=1,
            icd_code=pl.when(in_icd_10).then(icd_10).otherwise(icd_9),
            icd_version=pl.when(in_icd_10).then(10).otherwise(9),
        ),
        "hosp/prescriptions": stays.with_columns(
            starttime=admitted.dt.truncate("1h") + hours(pl.lit(2)),
            stoptime=pl.col("discharged").dt.truncate("1h"),
            drug_type=pl.lit("MAIN"),
            drug=named(pl.col("id") % 3, *DRUGS),
        ),
        "icu/icustays": stays.with_columns(
            first_careunit=named(pl.col("unit"), *UNITS),
            intime=admitted + hours(pl.col("to_icu")),
            outtime="discharged",
        ),
    }


def _event_tables(events: pl.DataFrame) -> dict[str, pl.DataFrame]:
    is_lab = pl.col("name").is_in(LABS)
    events = events.with_columns(
        itemid=item(in_carevue=pl.lit(False)),
        charttime=_TIME,
        storetime=_TIME + hours(pl.when(is_lab).then(1.25).otherwise(0.25)),
        value=charted_value().cast(pl.String),
        valuenum=charted_value(),
        warning=0,
    )
    vitals = events.filter(~is_lab)
    unread = [  # most of the real table's rows are of items that no one reads
        vitals.with_columns(itemid=pl.lit(other, pl.Int64), value=pl.lit(text), valuenum=pl.lit(None, pl.Float64))
        for other, text in UNREAD_ITEMS.items()
    ]
    return {
        "hosp/labevents": events.filter(is_lab).with_columns(is_linked=_TIME.dt.minute() % 5 > 0),
        "icu/chartevents": pl.concat([vitals, *unread]).sort("id", "time", maintain_order=True),
        "icu/outputevents": events.filter(name="temperature").with_columns(itemid=URINE_ITEM, value=URINE),
    }


def _note_tables(notes: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """MIMIC-IV has no progress notes, so all that is written during a stay is filed as radiology reports."""
    is_summary = pl.col("kind") == "discharge"
    note_type = named(is_summary, "RR", "DS")
    notes = notes.with_columns(note_type=note_type, note_seq=pl.int_range(1, pl.len() + 1).over("patient_id"))
    notes = notes.with_columns(
        note_id=pl.format("{}-{}-{}", _subject(), "note_type", "note_seq"),
        charttime=pl.when(is_summary).then(_TIME.dt.truncate("1d")).otherwise(_TIME),
        storetime=_TIME + hours(pl.lit(0.5)),
        text="Name: ___\n" + pl.col("text"),
    )
    return {"note/radiology": notes.filter(~is_summary), "note/discharge": notes.filter(is_summary)}
