"""Generated tables in eICU's published layout. No one is real."""

import numpy as np
import polars as pl

STAY = "patientunitstayid"
# Each table's offsets: of the event, and of its entry where there is one.
OFFSETS = {
    "vitalPeriodic": ["observationoffset"],
    "vitalAperiodic": ["observationoffset"],
    "lab": ["labresultoffset", "labresultrevisedoffset"],
    "nurseCharting": ["nursingchartoffset", "nursingchartentryoffset"],
    "respiratoryCharting": ["respchartoffset", "respchartentryoffset"],
    "medication": ["drugstartoffset", "drugorderoffset"],
    "diagnosis": ["diagnosisoffset"],
    "admissionDx": ["admitdxenteredoffset"],
    "pastHistory": ["pasthistoryoffset", "pasthistoryenteredoffset"],
}
APACHE = (
    "intubated vent dialysis eyes motor verbal meds urine wbc temperature respiratoryrate sodium heartrate meanbp ph "
    "hematocrit creatinine albumin pao2 pco2 bun glucose bilirubin fio2"
)
CHOICES = {
    "patient": {
        "gender": ["Female", "Male"],
        "age": ["45", "70", "> 89"],
        "ethnicity": ["Caucasian", "Asian"],
        "hospitalid": [56, 58, 59, 60],
        "apacheadmissiondx": ["Sepsis, pulmonary"],
        "admissionheight": [160, 180],
        "admissionweight": [60, 90],
        "hospitaladmitoffset": [-720, -2880],
        "hospitaladmitsource": ["Floor", "Emergency Department"],
        "hospitaldischargeoffset": [5000, 9000],
        "hospitaldischargelocation": ["Home"],
        "hospitaldischargestatus": ["Alive", "Expired"],
        "unittype": ["MICU", "SICU"],
        "unitadmitsource": ["Floor"],
        "unitstaytype": ["admit"],
        "dischargeweight": [70],
        "unitdischargeoffset": [3000],
        "unitdischargestatus": ["Alive"],
    },
    "apacheApsVar": {name: [-1] for name in APACHE.split()} | {"sodium": [130, 150], "eyes": [1, 4]},
    "vitalPeriodic": {
        "temperature": [37, None],
        "sao2": [90, 99],
        "heartrate": [60, 120],
        "respiration": [12, 30],
        "cvp": [8],
        "systemicsystolic": [110, None],
        "systemicdiastolic": [60, None],
        "systemicmean": [80, None],
    },
    "vitalAperiodic": {"noninvasivesystolic": [90, 150], "noninvasivediastolic": [50], "noninvasivemean": [70]},
    "lab": {"labname": ["BUN", "Hct", "MCV"], "labresult": [20, 40]},
    "nurseCharting": {"nursingchartcelltypevalname": ["GCS Total"], "nursingchartvalue": [3, 15]},
    "respiratoryCharting": {"respchartvaluelabel": ["FiO2"], "respchartvalue": ["40", "60%"]},
    "medication": {
        "drugname": ["NOREPINEPHRINE 4 MG", None],
        "drughiclseqno": [2051, None],
        "drugordercancelled": ["No"],
        "drugstopoffset": [4000],
    },
    "diagnosis": {
        "diagnosisstring": ["cardiovascular|shock", "renal|failure"],
        "icd9code": ["410.71, I21.4", None],
        "diagnosispriority": ["Primary", "Other"],
        "activeupondischarge": ["True"],
    },
    "admissionDx": {"admitdxpath": ["admission diagnosis|Elective|Yes", "admission diagnosis|Elective|No"]},
    "pastHistory": {
        "pasthistorypath": ["notes/Progress Notes/Past History/CHF", "notes/Progress Notes/Past History/COPD"]
    },
}


def eicu_tables(stays=60):
    """One row a stay in `patient` and `apacheApsVar`, and eight in each of the others."""
    rng = np.random.default_rng(0)
    tables = {}
    for name, choices in CHOICES.items():
        ids = np.repeat(np.arange(1, stays + 1), 8 if name in OFFSETS else 1)
        times = rng.integers(-200, 2800, len(ids))
        columns = {STAY: ids}
        for place, column in enumerate(OFFSETS.get(name, [])):
            columns[column] = times + place * rng.integers(0, 600, len(ids))
        for column, values in choices.items():
            columns[column] = pl.Series(values).gather(rng.integers(len(values), size=len(ids)))
        tables[name] = pl.DataFrame(columns)
    tables["patient"] = tables["patient"].with_columns(uniquepid=pl.format("002-{}", STAY))
    return tables


def write_eicu(folder, tables):
    folder.mkdir(parents=True)
    for name, table in tables.items():
        table.write_csv(folder / f"{name}.csv.gz", compression="gzip")
    return folder
