"""Generated stays as a Chinese hospital's export, with its mapping."""

from pathlib import Path

import polars as pl

from chartfuse.data.synth.notes import CHINESE
from chartfuse.data.synth.stays import CODES, append_csv, generate, named

MAPPING = """\
stays:
  file: stays.csv
  columns: {stay_id: 住院号, patient_id: 患者编号, admitted: 入院时间, discharged: 出院时间, died: 是否死亡,
            diagnosis_codes: 诊断编码, hospital: 医院, unit: 科室, age: 年龄, sex: 性别, admission: 入院方式}
  static: [age, sex, admission, unit]
events:
  file: events.csv.gz
  columns: {stay_id: 住院号, time: 时间, name: 项目, value: 结果, unit: 单位}
notes:
  file: notes.csv
  columns: {stay_id: 住院号, time: 记录时间, kind: 文书类型, text: 内容}
encoding: utf-8
"""
VARIABLES = {
    "heart_rate": ("心率", "次/分"),
    "systolic_pressure": ("收缩压", "mmHg"),
    "respiratory_rate": ("呼吸", "次/分"),
    "temperature": ("体温", "℃"),
    "oxygen_saturation": ("血氧饱和度", "%"),
    "lactate": ("乳酸", "mmol/L"),
    "creatinine": ("肌酐", "mg/dL"),
    "sodium": ("钠", "mmol/L"),
}
KINDS = {"admission": "入院记录", "progress": "病程记录", "discharge": "出院记录"}


def synth_emr(folder: Path, size: int, seed: int, copied: float = 0.33, note_words: int = 350) -> None:
    (folder / "mapping.yaml").write_text(MAPPING, encoding="utf-8")
    for part in generate(size, seed, CHINESE, copied, note_words):
        append_csv(folder / "stays.csv", _stay_table(part.stays))
        append_csv(folder / "events.csv.gz", _event_table(part.events))
        append_csv(folder / "notes.csv", _note_table(part.notes))


def _stay_table(stays: pl.DataFrame) -> pl.DataFrame:
    columns: dict[str, str | pl.Expr] = {
        "住院号": "id",
        "患者编号": "patient_id",
        "医院": named(pl.col("patient_id") % 3, "东院", "西院", "南院"),
        "科室": named(pl.col("unit"), "心内科", "神经内科", "重症医学科"),
        "入院时间": "admitted",
        "年龄": pl.col("age").cast(pl.Int64),
        "性别": named(pl.col("female"), "男", "女"),
        "入院方式": named(pl.col("emergency"), "门诊", "急诊"),
        "出院时间": "discharged",
        "是否死亡": named(pl.col("died"), "否", "是"),
        "诊断编码": named(pl.col("code"), *(icd10 for _, icd10 in CODES)),
        "总费用": (pl.col("length") * 85).round(2),
    }
    return stays.select(**columns)


def _event_table(events: pl.DataFrame) -> pl.DataFrame:
    names = {variable: name for variable, (name, _) in VARIABLES.items()}
    units = {variable: unit for variable, (_, unit) in VARIABLES.items()}
    columns: dict[str, str | pl.Expr] = {
        "住院号": "id",
        "时间": "time",
        "项目": pl.col("name").replace_strict(names),
        "结果": "value",
        "单位": pl.col("name").replace_strict(units),
    }
    return events.select(**columns)


def _note_table(notes: pl.DataFrame) -> pl.DataFrame:
    columns: dict[str, str | pl.Expr] = {
        "住院号": "id",
        "记录时间": "time",
        "文书类型": pl.col("kind").replace(KINDS),
        "内容": "text",
    }
    return notes.select(**columns)
