"""Drafts a mapping from the headers and first rows of an export's tables."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from chartfuse.data.base.errors import InputError
from chartfuse.data.corpora.emr.draft_times import FILL_IN, SampledTable, find_offset_columns, offsets_of
from chartfuse.data.corpora.emr.draft_values import markers_in_columns, markers_in_rows, outcome_meanings, stay_facts
from chartfuse.data.corpora.emr.mapping import EventsMapping, NotesMapping, StaysMapping
from chartfuse.data.tables.quoting import is_header
from chartfuse.data.tables.reader import ANY_ENCODING, Source, sheet_names, table_files

# The headers that each of our columns often has, the likeliest first.
HEADERS = {
    "stay_id": "stay_id hadm_id encounter_id visit_id admission_id 住院号 住院流水号 就诊号 patient_id",
    "patient_id": "patient_id subject_id person_id mrn 患者编号 患者ID 病人ID 病案号",
    "admitted": "admitted admittime admit_time admission_time admission_date 入院时间 入院日期",
    "discharged": "discharged dischtime discharge_time discharge_date 出院时间 出院日期",
    "died": "died death hospital_expire_flag outcome 死亡 是否死亡 转归 出院方式 离院方式",
    "date_of_death": "date_of_death dod death_date 死亡日期",
    "diagnosis_codes": "diagnosis_codes icd icd_code icd10 diagnosis_code icd9_code icd10_code 诊断编码 疾病编码",
    "procedure": "procedure procedure_code cpt cpt_code 手术编码",
    "drug": "drug drug_name drug_code medication medication_name atc ndc 药品名称 药品编码",
    "description": "description long_title code_description 诊断名称 手术名称",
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
CODES = ("diagnosis_codes", "procedure", "drug")
"""Columns that name events without a value."""
AT_ADMISSION = ("age", "sex", "height", "weight")
LOOKS_LIKE_A_DATE = r"^\d{1,4}[-/.年]\d{1,2}[-/.月]\d{1,4}"
OPENING = (
    "# Drafted from each table's headers and first rows. Check every line, and then run `chartfuse prepare emr`.",
    "# The model reads the columns under `static` from admission on, and each event and note from its time on.",
    "# Delete any input that is not known by then.",
)
COMMENTS = {"died": "  # check that 1 or yes means death in hospital"}
MARKERS_COMMENT = "# these numbers seem to mark a missing value: delete a line if its number is a real one"


def draft_mapping(folder: Path) -> str:
    files = table_files(folder) if folder.is_dir() else [folder]
    columns = {name: headers.split() for name, headers in HEADERS.items()}
    tables = [SampledTable(Source(file, sheet, ANY_ENCODING), columns) for file in files for sheet in sheet_names(file)]
    if not tables:
        raise InputError(f"{folder} holds no CSV, Excel, Parquet or JSON Lines files.")

    stays = max(tables, key=_likeness_to_stays)
    for table in tables:
        if "time" not in table.found:
            find_offset_columns(table, has_items=table is not stays or len(tables) == 1)
        if "known" in table.found and "time" not in table.found:
            table.found["time"] = table.found.pop("known")
    timed = [table for table in tables if "time" in table.found or (table is not stays and _has_diagnoses(table))]
    has_offsets = any(offsets_of(table, ["time"], FILL_IN) for table in timed)
    draft = _Draft(stays, undated=has_offsets and not stays.found.keys() & {"admitted", "icu_entered"})

    lines = [*OPENING, "stays:"]
    lines += draft.of_stays()
    if stays not in timed and is_header(stays.header) and (unused := _unmapped_columns(stays)):
        lines.append(f"  # Not used: {_yaml(list(unused))}")
    if events := [table for table in timed if "text" not in table.found]:
        lines.append("events:")
        for table in events:
            lines += draft.of_events(table)
    if notes := [table for table in timed if "text" in table.found]:
        lines.append("notes:")
        for table in notes:
            lines += draft.of_items(table, NotesMapping.REQUIRED, NotesMapping.OPTIONAL)
    lines += [f"# Not recognised: {_yaml(table.source.path.name)}" for table in tables if table not in (stays, *timed)]
    return "\n".join(lines) + "\n"


@dataclass(frozen=True)
class _Draft:
    """Writes the lines of each table."""

    stays: SampledTable
    undated: bool

    def of_stays(self) -> list[str]:
        table = self.stays
        static = [name for name in AT_ADMISSION if name in table.found]
        required = [name for name in StaysMapping.REQUIRED if not (self.undated and name == "admitted")]
        lines = _table(table, required, [*StaysMapping.OUTCOMES, "icu_entered", "hospital", *static], opening="  ")
        if self.undated:
            lines.append("  zero: admitted  # no dates: all times count from this moment")
        if offsets := offsets_of(table, list(StaysMapping.TIMES), self._usual_origin):
            lines.append(f"  offsets: {_yaml(offsets)}")
        lines.append(f"  static: {_yaml(static)}")
        if "sex" in static and table.first_cells(table.found["sex"]).str.contains(r"^\d").any():
            lines.append('  categories: ["sex"]  # its numbers are codes, not amounts')
        return lines + _replacements(table, static)

    def of_events(self, table: SampledTable) -> list[str]:
        """A table with a column of values is long, whatever it calls its column of names."""
        if "value" in table.found:
            lines = self.of_items(table, EventsMapping.REQUIRED, EventsMapping.OPTIONAL)
            return lines + _missing(markers_in_rows(table))
        if table is not self.stays and table.found.keys() & set(CODES):
            return self._of_codes(table)
        variables = {
            header: place
            for header, place in _unmapped_columns(table).items()
            if not table.first_cells(place).str.contains(LOOKS_LIKE_A_DATE).any()
        }
        if "name" in table.found and not variables:
            return self._of_codes(table)
        return self.of_items(table, ["stay_id", "time"], ["known"]) + _variables(table, variables)

    def of_items(self, table: SampledTable, required: Sequence[str], optional: Sequence[str]) -> list[str]:
        is_history = _is_keyed_by_patient(table) and "stay_id" in self.stays.found
        is_history &= not _is_keyed_by_patient(self.stays)
        if is_history:
            required = ["patient_id" if name == "stay_id" else name for name in required]
        lines = _table(table, required, optional)
        if is_history:
            lines.append("    history: true  # its rows reach each of the patient's stays")
        if offsets := offsets_of(table, list(EventsMapping.TIMES), self._usual_origin):
            lines.append(f"    offsets: {_yaml(offsets)}")
        return lines

    def _of_codes(self, table: SampledTable) -> list[str]:
        """Events without a value. Diagnoses have a stay's date or none, and are assigned when it ends."""
        found = table.found
        code = next(name for name in (*CODES, "name") if name in found)
        found["name"] = found[code]
        if "time" not in found and "admitted" in found:
            found["time"] = found["admitted"]
        required = ["stay_id", "time", "name"] if "time" in found else ["stay_id", "name"]
        lines = [*self.of_items(table, required, ["known", "description"]), "    valueless: true"]
        if "time" not in found:
            lines.append("    at: admitted")
        if code == "drug":
            lines.append("    known_at: time")
        elif code != "name" and "known" not in found:
            lines.append("    known_at: discharge  # if these are not assigned for billing, but on the spot: time")
        if "time" not in found and not self.undated and not _is_keyed_by_patient(table):
            lines.append("    history: true  # so they are inputs for the patient's later stays")
        return lines

    @property
    def _usual_origin(self) -> str:
        """Where the stays have two times that an offset may count from, only its header can tell."""
        return FILL_IN if "icu_entered" in self.stays.found else "admitted"


def _likeness_to_stays(table: SampledTable) -> tuple[bool, int]:
    return "admitted" in table.found, len(table.found.keys() & {"patient_id", "discharged", "died", *AT_ADMISSION})


def _has_diagnoses(table: SampledTable) -> bool:
    return table.found.keys() >= {"stay_id", "diagnosis_codes"}


def _is_keyed_by_patient(table: SampledTable) -> bool:
    return "patient_id" in table.found and table.found.get("stay_id") in (None, table.found["patient_id"])


def _table(table: SampledTable, required: Sequence[str], optional: Sequence[str], opening: str = "  - ") -> list[str]:
    indent = " " * len(opening)
    lines = [f"{opening}file: {_yaml(table.source.path.name)}"]
    if table.source.sheet:
        lines.append(f"{indent}sheet: {_yaml(table.source.sheet)}")
    lines.append(f"{indent}columns:")
    for name in (*required, *optional):
        if name in table.found:
            lines.append(f"{indent}  {name}: {_yaml(table.header[table.found[name]])}{COMMENTS.get(name, '')}")
        elif name in required:
            lines.append(f"{indent}  {name}: {FILL_IN}")
    if "stay_id" in table.found:
        ids = table.first_cells(table.found["stay_id"])
        if ids.null_count() > len(ids) / 2:
            lines.append(f"{indent}fill_down: {_yaml([name for name in required if name.endswith('_id')])}")
    return lines


def _replacements(stays: SampledTable, static: list[str]) -> list[str]:
    """The `values` of the table of stays."""
    lines = []
    if "died" in stays.found and (meanings := outcome_meanings(stays.first_cells(stays.found["died"]))):
        lines.append("    died:  # 1 for a death in hospital, 0 for any other end, null if it is not known")
        lines += [f"      {_yaml(spelling)}: {meaning}" for spelling, meaning in meanings.items()]
    if markers := markers_in_columns(stays, {name: stays.found[name] for name in static}):
        lines.append(f"    {MARKERS_COMMENT}")
        lines += [f"    {name}: {_yaml(dict.fromkeys(numbers))}" for name, numbers in markers.items()]
    return ["  values:", *lines] if lines else []


def _variables(table: SampledTable, places: dict[str, int]) -> list[str]:
    """A wide table's variables. Each has its own line, so that it can be deleted."""
    facts = stay_facts(table, places)
    places = {header: place for header, place in places.items() if header not in facts}
    lines = ["    variables:", *(f"      - {_yaml(header)}" for header in places)]
    if facts:
        lines.append("      # These never change within a stay, so they may be written at its end, as a cost is.")
        lines.append("      # Take the # from those that are known at the time of their row.")
        lines += [f"      # - {_yaml(header)}" for header in facts]
    return lines + _missing(markers_in_columns(table, places))


def _missing(markers: dict[str, list[int]]) -> list[str]:
    lines = [f"      {_yaml(name)}: {_yaml(numbers)}" for name, numbers in markers.items()]
    return [f"    missing:  {MARKERS_COMMENT}", *lines] if lines else []


def _unmapped_columns(table: SampledTable) -> dict[str, int]:
    return {header: place for place, header in enumerate(table.header) if header and place not in table.found.values()}


def _yaml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
