"""Generated stays in the layout of the full MIMIC-III database, with both charting systems."""

from pathlib import Path

import polars as pl

from chartfuse.data.synth.mimic import DRUGS, ITEMS, URINE, charted_value, item, shifted
from chartfuse.data.synth.notes import ENGLISH
from chartfuse.data.synth.stays import CODES, LABS, Part, append_csv, generate, hours, named

HEADERS = {
    "ADMISSIONS": "ROW_ID SUBJECT_ID HADM_ID ADMITTIME DISCHTIME DEATHTIME ADMISSION_TYPE ADMISSION_LOCATION "
    "DISCHARGE_LOCATION INSURANCE LANGUAGE RELIGION MARITAL_STATUS ETHNICITY EDREGTIME EDOUTTIME DIAGNOSIS "
    "HOSPITAL_EXPIRE_FLAG HAS_CHARTEVENTS_DATA",
    "PATIENTS": "ROW_ID SUBJECT_ID GENDER DOB DOD DOD_HOSP DOD_SSN EXPIRE_FLAG",
    "ICUSTAYS": "ROW_ID SUBJECT_ID HADM_ID ICUSTAY_ID DBSOURCE FIRST_CAREUNIT LAST_CAREUNIT FIRST_WARDID LAST_WARDID "
    "INTIME OUTTIME LOS",
    "DIAGNOSES_ICD": "ROW_ID SUBJECT_ID HADM_ID SEQ_NUM ICD9_CODE",
    "CHARTEVENTS": "ROW_ID SUBJECT_ID HADM_ID ICUSTAY_ID ITEMID CHARTTIME STORETIME CGID VALUE VALUENUM VALUEUOM "
    "WARNING ERROR RESULTSTATUS STOPPED",
    "LABEVENTS": "ROW_ID SUBJECT_ID HADM_ID ITEMID CHARTTIME VALUE VALUENUM VALUEUOM FLAG",
    "OUTPUTEVENTS": "ROW_ID SUBJECT_ID HADM_ID ICUSTAY_ID CHARTTIME ITEMID VALUE VALUEUOM STORETIME CGID STOPPED "
    "NEWBOTTLE ISERROR",
    "PRESCRIPTIONS": "ROW_ID SUBJECT_ID HADM_ID ICUSTAY_ID STARTDATE ENDDATE DRUG_TYPE DRUG DRUG_NAME_POE "
    "DRUG_NAME_GENERIC FORMULARY_DRUG_CD GSN NDC PROD_STRENGTH DOSE_VAL_RX DOSE_UNIT_RX FORM_VAL_DISP "
    "FORM_UNIT_DISP ROUTE",
    "NOTEEVENTS": "ROW_ID SUBJECT_ID HADM_ID CHARTDATE CHARTTIME STORETIME CATEGORY DESCRIPTION CGID ISERROR TEXT",
}
CALCULATED_CELSIUS = 677  # CareVue stores each temperature a second time, in Celsius
UNREAD_ITEMS = {212: "Normal Sinus", 128: "Full Code", 742: "1", 1125: "MICU"}
KINDS = {"admission": "Physician ", "progress": "Nursing", "discharge": "Discharge summary"}
HOURS_PER_YEAR = 8766
_CAREVUE = pl.col("id") % 2 == 1


def synth_mimic3(folder: Path, size: int, seed: int, copied: float = 0.33, note_words: int = 350) -> None:
    next_row_id = dict.fromkeys(HEADERS, 1)
    for part in map(shifted, generate(size, seed, ENGLISH, copied, note_words)):
        tables = _stay_tables(part.stays) | _timed_tables(part)
        for name, rows in tables.items():
            rows = rows.with_columns(SUBJECT_ID="patient_id", HADM_ID="id", ICUSTAY_ID=pl.col("id") + 100_000)
            rows = rows.with_row_index("ROW_ID", next_row_id[name])
            append_csv(folder / f"{name}.csv.gz", rows, HEADERS[name], quote_style="non_numeric")
            next_row_id[name] += rows.height


def _stay_tables(stays: pl.DataFrame) -> dict[str, pl.DataFrame]:
    died = pl.col("died")
    admitted = pl.col("admitted")
    age = pl.when(pl.col("age") > 89).then(300).otherwise(pl.col("age") + 0.5)  # MIMIC-III masks ages over 89
    born = admitted - hours(age * HOURS_PER_YEAR)
    return {
        "ADMISSIONS": stays.with_columns(
            ADMITTIME=admitted,
            DISCHTIME="discharged",
            DEATHTIME=pl.when(died).then("discharged"),
            ADMISSION_TYPE=named(pl.col("emergency"), "ELECTIVE", "EMERGENCY"),
            ADMISSION_LOCATION=named(pl.col("emergency"), "CLINIC REFERRAL/PREMATURE", "EMERGENCY ROOM ADMIT"),
            DISCHARGE_LOCATION=named(died, "HOME", "DEAD/EXPIRED"),
            INSURANCE=named(pl.col("id") % 3, "Medicare", "Private", "Medicaid"),
            MARITAL_STATUS=named(pl.col("patient_id") % 2, "MARRIED", "SINGLE"),
            ETHNICITY=named(pl.col("patient_id") % 4, "WHITE", "WHITE", "BLACK/AFRICAN AMERICAN", "ASIAN"),
            HOSPITAL_EXPIRE_FLAG=died.cast(pl.Int8),
            HAS_CHARTEVENTS_DATA=1,
        ),
        "PATIENTS": stays.filter(pl.col("patient_id").is_first_distinct()).with_columns(
            GENDER=named(pl.col("female"), "M", "F"),
            DOB=born.dt.truncate("1d"),
            DOD=pl.when(died).then(pl.col("discharged").dt.truncate("1d")),
            EXPIRE_FLAG=died.cast(pl.Int8),
        ),
        "ICUSTAYS": stays.with_columns(
            DBSOURCE=named(_CAREVUE, "metavision", "carevue"),
            FIRST_CAREUNIT=named(pl.col("unit"), "CCU", "SICU", "MICU"),
            INTIME=admitted + hours(pl.col("to_icu")),
            OUTTIME="discharged",
        ),
        "DIAGNOSES_ICD": stays.with_columns(SEQ_NUM=1, ICD9_CODE=named(pl.col("code"), *(icd9 for icd9, _ in CODES))),
        "PRESCRIPTIONS": stays.with_columns(
            STARTDATE=admitted.dt.truncate("1d"),
            ENDDATE=pl.col("discharged").dt.truncate("1d"),
            DRUG=named(pl.col("id") % 3, *DRUGS),
        ),
    }


def _timed_tables(part: Part) -> dict[str, pl.DataFrame]:
    events = _with_event_columns(part.events)
    is_lab = pl.col("name").is_in(LABS)
    time = pl.col("time")
    note_time = pl.when(pl.col("kind") != "discharge").then(time)
    return {
        "CHARTEVENTS": _chart_events(events.filter(~is_lab)),
        "LABEVENTS": events.filter(is_lab),
        "OUTPUTEVENTS": events.filter(name="temperature").with_columns(
            ITEMID=pl.when(_CAREVUE).then(40055).otherwise(226559),
            VALUE=URINE,
        ),
        "NOTEEVENTS": part.notes.with_columns(
            CHARTDATE=time.dt.date(),
            CHARTTIME=note_time,
            STORETIME=note_time + hours(pl.lit(0.5)),
            CATEGORY=pl.col("kind").replace(KINDS),
            TEXT="Name: [**Known lastname 1**]\n" + pl.col("text"),
        ),
    }


def _with_event_columns(events: pl.DataFrame) -> pl.DataFrame:
    number = charted_value()
    return events.with_columns(
        ITEMID=item(_CAREVUE),
        CHARTTIME=pl.col("time"),
        STORETIME=pl.col("time") + hours(pl.lit(0.25)),
        VALUE=number.cast(pl.String),
        VALUENUM=number,
        ERROR=pl.when(~_CAREVUE).then(0),
    )


def _chart_events(vitals: pl.DataFrame) -> pl.DataFrame:
    unread = [  # most of the real table's rows are of items that no one reads
        vitals.with_columns(ITEMID=pl.lit(other, pl.Int64), VALUE=pl.lit(text), VALUENUM=pl.lit(None, pl.Float64))
        for other, text in UNREAD_ITEMS.items()
    ]

    celsius = ((pl.col("VALUENUM") - 32) / 1.8).round(4)
    in_celsius = vitals.filter(ITEMID=ITEMS["temperature"][1]).with_columns(
        ITEMID=pl.lit(CALCULATED_CELSIUS, pl.Int64), VALUE=celsius.cast(pl.String), VALUENUM=celsius
    )
    return pl.concat([vitals, in_celsius, *unread]).sort("id", "time", maintain_order=True)
