"""Drafts a mapping from the headers of an export's tables."""

import json
from collections.abc import Sequence
from pathlib import Path

from chartfuse.data.base.errors import InputError
from chartfuse.data.corpora.emr.export import VARIABLE
from chartfuse.data.corpora.emr.mapping import EventsMapping, NotesMapping, StaysMapping
from chartfuse.data.tables.quoting import is_header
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
    "time": "time charttime collected collection_time sample_time datetime note_time "
    "采样时间 采集时间 记录时间 检验时间 时间 re_date date chartdate 日期",
    "known": "known storetime resulted result_time report_time reported signed sign_time 审核时间 报告时间 签名时间",
    "name": "name variable item test_name test parameter analyte 项目 项目名称 检验项目 "
    "itemid item_code test_code loinc code",
    "value": "value result valuenum result_value numeric_value 结果 数值 检验结果",
    "unit": "unit units valueuom 单位",
    "kind": "kind category note_type type 类型 文书类型",
    "text": "text note content 内容 文书内容",
}
AT_ADMISSION = ("age", "sex", "height", "weight")
LOOKS_LIKE_A_DATE = r"^\d{1,4}[-/.年]\d{1,2}[-/.月]\d{1,4}"


def draft_mapping(folder: Path) -> str:
    files = table_files(folder) if folder.is_dir() else [folder]
    columns = {name: headers.split() for name, headers in HEADERS.items()}
    tables = [Table(Source(file, sheet, ANY_ENCODING), columns) for file in files for sheet in sheet_names(file)]
    if not tables:
        raise InputError(f"{folder} holds no CSV, Excel, Parquet or JSON Lines files.")

    stays = next((table for table in tables if "admitted" in table.found), tables[0])
    for table in tables:
        if "known" in table.found and "time" not in table.found:
            table.found["time"] = table.found.pop("known")
    timed = [table for table in tables if "time" in table.found]

    lines = ["# A draft from the headers alone. Check every line: an input must be known at its time.", "stays:"]
    lines += _stays(stays)
    if stays not in timed and is_header(stays.header) and (unused := _unmapped_columns(stays)):
        lines.append(f"  # Not used: {_yaml(list(unused))}")
    if events := [table for table in timed if "text" not in table.found]:
        lines.append("events:")
        for table in events:
            lines += _events(table)
    if notes := [table for table in timed if "text" in table.found]:
        lines.append("notes:")
        for table in notes:
            lines += _table(table, NotesMapping.REQUIRED, NotesMapping.OPTIONAL)
    lines += [f"# Not recognised: {_yaml(table.source.path.name)}" for table in tables if table not in (stays, *timed)]
    return "\n".join(lines) + "\n"


def _stays(table: Table) -> list[str]:
    static = [name for name in AT_ADMISSION if name in table.found]
    optional = [*StaysMapping.OUTCOMES, "icu_entered", "hospital", *static]
    return [*_table(table, StaysMapping.REQUIRED, optional, opening="  "), f"  static: {_yaml(static)}"]


def _events(table: Table) -> list[str]:
    """A table with a column of values is long, whatever it calls its column of names."""
    if "value" in table.found:
        return _table(table, EventsMapping.REQUIRED, EventsMapping.OPTIONAL)
    unmapped = _unmapped_columns(table)
    cells = next(table.blocks({VARIABLE + header: place for header, place in unmapped.items()}))
    variables = [name for name in unmapped if not cells.words(VARIABLE + name).str.contains(LOOKS_LIKE_A_DATE).any()]
    return [*_table(table, ["stay_id", "time"], ["known"]), f"    variables: {_yaml(variables)}"]


def _table(table: Table, required: Sequence[str], optional: Sequence[str], opening: str = "  - ") -> list[str]:
    indent = " " * len(opening)
    lines = [f"{opening}file: {_yaml(table.source.path.name)}"]
    if table.source.sheet:
        lines.append(f"{indent}sheet: {_yaml(table.source.sheet)}")
    lines.append(f"{indent}columns:")
    for name in (*required, *optional):
        if name in table.found:
            lines.append(f"{indent}  {name}: {_yaml(table.header[table.found[name]])}")
        elif name in required:
            lines.append(f"{indent}  {name}: FILL IN")
    if "stay_id" in table.found:
        cells = next(table.blocks())
        if cells.filled("stay_id").null_count() > cells.frame.height / 2:
            lines.append(f"{indent}fill_down: {_yaml([name for name in required if name.endswith('_id')])}")
    return lines


def _unmapped_columns(table: Table) -> dict[str, int]:
    return {header: place for place, header in enumerate(table.header) if header and place not in table.found.values()}


def _yaml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
