"""Drafts a mapping from the headers of an export's tables."""

import json
from pathlib import Path

from chartfuse.data.corpora.emr.mapping import NotesMapping, StaysMapping
from chartfuse.data.errors import InputError
from chartfuse.data.tables.reader import ANY_ENCODING, Source, Table, sheet_names, table_files

# The headers that each of our columns often has, the likeliest first.
HEADERS = {
    "stay_id": "stay_id hadm_id encounter_id visit_id admission_id 住院号 住院流水号 就诊号 patient_id",
    "patient_id": "patient_id subject_id person_id mrn 患者编号 患者ID 病人ID 病案号",
    "admitted": "admitted admittime admit_time admission_time admission_date 入院时间 入院日期",
    "discharged": "discharged dischtime discharge_time discharge_date 出院时间 出院日期",
    "died": "died death hospital_expire_flag outcome 死亡 是否死亡 转归 出院方式 离院方式",
    "diagnosis_codes": "diagnosis_codes icd icd_code icd10 诊断编码 疾病编码",
    "icu_entered": "icu_entered intime 入ICU时间",
    "hospital": "hospital hospital_id site 医院",
    "age": "age 年龄",
    "sex": "sex gender 性别",
    "height": "height 身高",
    "weight": "weight 体重",
    "time": "time charttime datetime result_time note_time 报告时间 记录时间 检验时间 时间 re_date date 日期",
    "name": "name variable item test_name parameter 项目 项目名称 检验项目",
    "value": "value result valuenum 结果 数值 检验结果",
    "unit": "unit units valueuom 单位",
    "kind": "kind category note_type type 类型 文书类型",
    "text": "text note content 内容 文书内容",
}
AT_ADMISSION = ("age", "sex", "height", "weight")


def draft_mapping(folder: Path) -> str:
    files = table_files(folder) if folder.is_dir() else [folder]
    columns = {name: headers.split() for name, headers in HEADERS.items()}
    tables = [Table(Source(file, sheet, ANY_ENCODING), columns) for file in files for sheet in sheet_names(file)]
    stays = next((table for table in tables if "admitted" in table.found), None) or next(iter(tables), None)
    if stays is None:
        raise InputError(f"{folder} holds no CSV, Excel, Parquet or JSON Lines files.")
    static = [name for name in AT_ADMISSION if name in stays.found]
    lines = ["# A draft from the headers alone. Check every line: an input must be known at its time.", "stays:"]
    lines += _table(
        stays, [*StaysMapping.REQUIRED, *StaysMapping.OUTCOMES, "icu_entered", "hospital", *static], 3, "  "
    )
    lines += [f"  static: {_yaml(static)}"]
    if "time" not in stays.found and (others := _others(stays)):
        lines += [f"  # Not used: {_yaml(others)}"]
    timed = [table for table in tables if "time" in table.found]
    for key in ("events", "notes"):
        chosen = [table for table in timed if ("text" in table.found) == (key == "notes")]
        lines += [f"{key}:"] * bool(chosen)
        for table in chosen:
            if key == "notes":
                lines += _table(table, [*NotesMapping.REQUIRED, "kind"], 3, "  - ")
            elif {"name", "value"} <= table.found.keys():
                lines += _table(table, ["stay_id", "time", "name", "value", "unit"], 4, "  - ")
            else:
                lines += [*_table(table, ["stay_id", "time"], 2, "  - "), f"    variables: {_yaml(_others(table))}"]
    lines += [f"# Not recognised: {_yaml(table.source.path.name)}" for table in tables if table not in (stays, *timed)]
    return "\n".join(lines) + "\n"


def _table(table: Table, names: list[str], required: int, opening: str) -> list[str]:
    """The lines for a table, of whose `names` the first few are `required`."""
    indent = " " * len(opening)
    headers = {name: table.header[table.found[name]] if name in table.found else None for name in names}
    lines = [f"{opening}file: {_yaml(table.source.path.name)}"]
    lines += [f"{indent}sheet: {_yaml(table.source.sheet)}"] * bool(table.source.sheet) + [f"{indent}columns:"]
    for place, (name, header) in enumerate(headers.items()):
        if header or place < required:
            lines.append(f"{indent}  {name}: {_yaml(header)}" if header else f"{indent}  {name}: FILL IN")
    if "stay_id" in table.found:
        cells = next(table.blocks())
        if cells.words("stay_id").null_count() > cells.frame.height / 2:
            lines.append(f"{indent}fill_down: {_yaml([name for name in names[:2] if name.endswith('_id')])}")
    return lines


def _others(table: Table) -> list[str]:
    return [header for place, header in enumerate(table.header) if header and place not in table.found.values()]


def _yaml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
