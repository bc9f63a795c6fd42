"""Python that scores one made-up patient, for a model's card. Its numbers are the middles of ranges, and no one's."""

from pprint import pformat

from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.traits import traits_of
from chartfuse.launch.runs.expected import Range, series_name
from chartfuse.launch.runs.saved_model import ModelInfo

ADMITTED = "2025-01-31 08:00"
DISCHARGED = "2025-02-03 10:00"
TEXT = "The text of the note."
EXAMPLE_VARIABLES = 3
LOAD = 'model = chartfuse.load("THIS_FOLDER")'
ROW = """\
import chartfuse

{load}
patient = {patient}
prediction = model.predict(patient)
"""
EXPORT = """\
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import chartfuse
import polars as pl

{load}
tables = {tables}
mapping = {mapping}
with TemporaryDirectory() as export:
    for name, rows in tables.items():
        pl.DataFrame(rows).write_csv(Path(export, f"{{name}}.csv"))
    Path(export, "mapping.yaml").write_text(json.dumps(mapping, ensure_ascii=False), encoding="utf-8")
    prediction = model.predict(export, corpus="emr")
"""
FILES = """\
import chartfuse

{load}
prediction = model.predict("PATIENT_FILES"{labels})
"""


def scoring_call(info: ModelInfo, spec: FeatureSpec) -> tuple[str, str]:
    """A sentence on what it takes, and the code."""
    traits = traits_of(info.corpus)
    if info.layout:
        texts = [column.name for column in info.layout.having("text")]
        patient = _fields(info, spec) | dict.fromkeys(texts, TEXT)
        return "The values are made up. Leave out any that is unknown.", ROW.format(load=LOAD, patient=_code(patient))

    if traits.histories or info.expected.own_times:
        remark = "`PATIENT_FILES` are laid out as the training files were, and `TIMES` is a table of prediction times."
        return remark, FILES.format(load=LOAD, labels=', labels="TIMES"')
    if traits.narrative:
        return "`PATIENT_FILES` is a file in the corpus's layout, with one case.", FILES.format(load=LOAD, labels="")

    tables, mapping = _export(info, spec)
    remark = "The values are made up. Add a row for each measurement and note up to the prediction time."
    return remark, EXPORT.format(load=LOAD, tables=_code(tables), mapping=_code(mapping))


def _fields(info: ModelInfo, spec: FeatureSpec) -> dict[str, object]:
    static = spec.static
    fields: dict[str, object] = {}
    for name in static.fields:
        if name in static.numbers:
            fields[name] = _middle(info.expected.ranges.get(name))
        else:
            fields[name] = next(iter(static.categories.get(name, ())), None)
    return fields


def _export(info: ModelInfo, spec: FeatureSpec) -> tuple[dict[str, list[dict[str, object]]], dict[str, object]]:
    task = info.recipe.task
    stay: dict[str, object] = {"stay_id": "1", "patient_id": "1", "admitted": ADMITTED}
    if task.anchor == "icu":
        stay["icu_entered"] = ADMITTED
    if task.retrospective or task.definition.at_discharge:
        stay["discharged"] = DISCHARGED

    fields = _fields(info, spec)
    categories = [name for name in fields if name not in spec.static.numbers]
    tables = {"stays": [stay | fields]}
    mapping: dict[str, object] = {"stays": {"file": "stays.csv", "static": list(fields), "categories": categories}}

    at_admission: dict[str, object] = {"stay_id": "1", "time": ADMITTED}
    variables = spec.series.variables if spec.series else {}
    values = {name: _middle(info.expected.ranges.get(series_name(name, spec))) for name in variables}
    events = [at_admission | {"name": name, "value": value} for name, value in values.items() if value is not None]
    if events:
        tables["events"] = events[:EXAMPLE_VARIABLES]
        mapping["events"] = {"file": "events.csv"}
    if spec.codes:
        tables["codes"] = [at_admission | {"name": spec.codes[0]}]
        codes = {"file": "codes.csv", "valueless": True, "known_at": "time"}
        mapping["events"] = [mapping["events"], codes] if events else codes
    if spec.needs.notes:
        tables["notes"] = [at_admission | {"kind": next(iter(spec.text.static_kinds or ()), "note"), "text": TEXT}]
        mapping["notes"] = {"file": "notes.csv"}
    return tables, mapping


def _middle(span: Range | None) -> float | None:
    """Between whole numbers, which may be codes, it is whole."""
    if span is None:
        return None
    middle = (span.low + span.high) / 2
    return round(middle) if span.low.is_integer() and span.high.is_integer() else float(f"{middle:.3g}")


def _code(value: object) -> str:
    return pformat(value, width=100, compact=True, sort_dicts=False)
