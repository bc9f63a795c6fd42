"""Past a limit, an input is refused by name. The largest limits are lowered here, to keep the files small."""

import gzip
import re
import struct
from dataclasses import replace
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl
import polars as pl
import pytest

import chartfuse
from chartfuse import InputError
from chartfuse.data.base import limits
from chartfuse.data.tables import workbook
from chartfuse.data.tables.reader import Source, Table
from chartfuse.launch.recipe import load_recipe
from support.exports import after, export_store, stays
from support.manual import ROOT

EVENTS = {"stay_id": 7, "time": after(1), "name": [*"abcdef"], "value": 1}
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.fixture
def lower(monkeypatch):
    return lambda name, most: monkeypatch.setattr(limits, name, replace(getattr(limits, name), most=most))


@pytest.mark.parametrize(
    ("text", "unit"),
    [("#" * 1_000_001, "bytes"), ("a: " + "[" * 5000, "levels"), ("a: &a [*a]", "levels"), (ALIASES, "values")],
    ids=["long", "deep", "circular", "aliases"],
)
def test_yaml_that_is_too_long_deep_or_repetitive_is_refused(tmp_path, text, unit):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"r\.yaml has more than the limit of [\d,]+ {unit}"):
        load_recipe(tmp_path / "r.yaml")


@pytest.mark.parametrize(
    ("name", "message"), [("STAY_ITEMS", "Stay 7 has more"), ("VARIABLES", "5 names of variables")]
)
def test_too_many_events_or_variables_are_refused(tmp_path, lower, name, message):
    lower(name, 5)
    with pytest.raises(InputError, match=message):
        export_store(tmp_path, stays=stays(), events=EVENTS)


def test_a_note_at_the_limit_is_kept_and_a_longer_one_is_refused(tmp_path):
    notes = {"stay_id": [7], "time": [after(1)], "text": ["a" * 2_000_000]}
    assert export_store(tmp_path, stays=stays(), notes=notes).manifest.kept["notes"] == 1
    with pytest.raises(InputError, match="Stay 7 has more than the limit of 2,000,000 bytes in one note"):
        export_store(tmp_path, stays=stays(), notes=notes | {"text": ["a" * 2_000_001]})


def test_too_many_categories_or_steps_are_refused(tmp_path, lower):
    store = export_store(tmp_path, {"stays": {"static": "ward"}}, stays=stays(90, ward=[*"abc"] * 30)).path
    with pytest.raises(InputError, match=r"2,000 steps\. Raise series\.step"):
        chartfuse.featurize("emr-mortality", "series.step=1min", store=store)
    lower("CATEGORIES", 2)
    with pytest.raises(InputError, match="2 categories"):
        chartfuse.featurize("emr-mortality", store=store)


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (rb"^", b""),
        (rb"<dimension.*?>", b""),
        (rb"<dimension.*?>", b'<dimension ref="A1:B2"/>'),
        (rb'<dimension.*?>|(?<=<row) r="1000000"', b""),
        (rb'r="XFD1000000"', b"r = 'xfd1000000'"),
        (rb'<c r="XFD1000000"', b"<c/>" * 16_000 + b"<c"),
    ],
    ids=["stated", "unstated", "misstated", "rows without numbers", "other quotes", "cells without places"],
)
def test_a_sheets_range_is_that_of_its_cells_whatever_it_states(tmp_path, monkeypatch, pattern, replacement):
    monkeypatch.setattr(workbook, "BLOCK_BYTES", 333)
    book = openpyxl.Workbook()
    book.active["A1"] = "id"
    book.active["XFD1000000"] = "stray"
    book.save(tmp_path / "saved.xlsx")
    with ZipFile(tmp_path / "saved.xlsx") as saved, ZipFile(tmp_path / "stray.xlsx", "w") as stray:
        for name in saved.namelist():
            stray.writestr(name, re.sub(pattern, replacement, saved.read(name)))
    with pytest.raises(InputError, match=r"stray\.xlsx.*cells in a sheet"):
        Table(Source(tmp_path / "stray.xlsx"), {"id": ["id"]})


def test_a_binary_sheets_range_is_that_of_its_cells(tmp_path):
    row, cell = b"\x00\x04" + struct.pack("<I", 999_999), b"\x05\x10" + struct.pack("<IId", 16_000, 0, 1)
    with ZipFile(tmp_path / "stray.xlsb", "w") as book:
        book.writestr("xl/worksheets/sheet1.bin", b"\x91\x01\x00" + row + cell)
    with pytest.raises(InputError, match="cells in a sheet"):
        Table(Source(tmp_path / "stray.xlsb"), {"id": ["id"]})


def test_files_that_unpack_to_too_much_are_refused(tmp_path, lower):
    (tmp_path / "row.csv.gz").write_bytes(gzip.compress(b"id\n" + b"1" * (40 << 20), 1))
    (tmp_path / "wide.csv").write_text("id" + ",x" * 20_000)
    pl.DataFrame({"id": range(99)}).write_ndjson(tmp_path / "t.jsonl")
    with ZipFile(tmp_path / "large.xlsx", "w", ZIP_DEFLATED) as large:
        large.writestr("xl/sharedStrings.xml", " " * 100_000)
    lower("JSON_BYTES", 99)
    lower("WORKBOOK_BYTES", 99_999)
    for name, message in {
        "row.csv.gz": "row 2, is over 16 MB",
        "wide.csv": "20,000 columns",
        "t.jsonl": "bytes of JSON Lines",
        "large.xlsx": "bytes when unpacked",
    }.items():
        with pytest.raises(InputError, match=f"{name}.*{message}"):
            Table(Source(tmp_path / name), {"id": ["id"]}).read()


def test_the_manual_states_every_limit():
    stated = set(re.findall(r"\d[\d,]*\d", (ROOT / "docs" / "limits.md").read_text()))
    assert {f"{one.most:,}" for one in vars(limits).values() if isinstance(one, limits.Limit)} <= stated
