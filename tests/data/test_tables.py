import gzip
from datetime import datetime

import openpyxl
import polars as pl
import pytest

from chartfuse import InputError
from chartfuse.data.tables import delimited
from chartfuse.data.tables.cells import Conventions
from chartfuse.data.tables.reader import ANY_ENCODING, Source, Table

COLUMNS = {"id": ["stay_id"], "value": ["value"], "text": ["text"]}
CLEAN = 'stay_id,value,text\n7,1.5,"fell, then ""rose""\nagain"\n8,,café\n'
EXPECTED = [("7", 1.5, 'fell, then "rose"\nagain'), ("8", None, "café")]


def read(path, content=None, **conventions):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Table(Source(path, conventions=Conventions(mapped=True, **conventions)), COLUMNS).read()


def rows(cells):
    return list(zip(cells.ids("id"), cells.numbers("value"), cells.raw("text"), strict=True))


def column(tmp_path, values, **conventions):
    lines = "".join(f'{number},"{value}"\n' for number, value in enumerate(values))
    return read(tmp_path / "t.csv", "stay_id,value\n" + lines, **conventions)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace('"\n8', '"\r\n8').replace("text\n", "text\r\n"),
        CLEAN.rstrip(),
        "Ward 4 export\n\n" + CLEAN + ",,\n \n\n",
        CLEAN.replace("stay_id,value,text", " Stay ID ,VALUE,Text"),
        'sep=;\nstay_id;value;text\n7;1,5;"fell, then ""rose""\nagain"\n8;;café\n',
        'text\textra\tvalue\tstay_id\n"fell, then ""rose""\nagain"\t1\t１．５\t7.0\ncafé\t2\tNA\t8.0\n',
        CLEAN.replace("café", "café,"),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, content):
    assert rows(read(tmp_path / "t.csv", content)) == EXPECTED


def test_every_format_reads_alike(tmp_path):
    frame = pl.DataFrame(EXPECTED, ["stay_id", "value", "text"], orient="row").cast({"stay_id": pl.Int64})
    frame.write_parquet(tmp_path / "t.parquet")
    frame.write_ndjson(tmp_path / "t.jsonl")
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    book = openpyxl.Workbook()
    book.active.append(["About this export"])
    sheet = book.create_sheet("data")
    for row in (["A title"], [], frame.columns, *frame.rows()):
        sheet.append(row)
    book.save(tmp_path / "t.XLSX")
    for name in ("t.parquet", "t.jsonl", "t.csv.gz", "t.XLSX"):
        assert rows(read(tmp_path / name)) == EXPECTED, name


@pytest.mark.parametrize("block", [45, 46, 47, 48, 64, 101])
def test_rows_of_several_lines_survive_the_blocks_edges(tmp_path, monkeypatch, block):
    monkeypatch.setattr(delimited, "HEAD_BYTES", 25)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block)
    header, _, body = CLEAN.partition("\n")
    assert rows(read(tmp_path / "t.csv", f"{header}\n{body * 40}")) == EXPECTED * 40


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Faë Sîgö-Duçnâvé", "utf-8"), ("37°C", "utf-8"), ("Суги", "utf-8"), ("发热三天", "gb18030"), ("发热", "utf-16")],
)
def test_the_first_encoding_that_fits_is_taken(tmp_path, text, encoding):
    (tmp_path / "t.csv").write_text(f"stay_id,text\n1,{text}\n2,WBC\n", encoding=encoding)
    assert Table(Source(tmp_path / "t.csv", encodings=ANY_ENCODING), COLUMNS).read().raw("text")[0] == text


def test_a_bare_inch_mark_is_text(tmp_path):
    cells = read(tmp_path / "t.csv", 'stay_id,text\n1,a 5" cut\n2,none\n3,a 2" cut\n')
    assert cells.raw("text").to_list() == ['a 5" cut', "none", 'a 2" cut']


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", 'stay_id,text\n1,fine\n2,"open\n3,swallowed\n', "row 3.*unclosed quote"),
        ("t.csv", 'stay_id,text\n1,"open\n2,"again\n3,fine\n', "row 2.*unclosed quote"),
        ("t.csv", "stay_id,text\n1,fine\n2,one, two\n", "row 3, has 3 cells"),
        ("t.csv", "stay_id,text,Text\n1,a,b\n", "two columns named"),
        ("t.csv", "stay_id,text\n1,发热\n".encode("gb18030"), "not text in utf-8"),
        ("t.csv.gz", gzip.compress(CLEAN.encode() * 99, mtime=0)[:-20], "cut short"),
        ("t.xlsx", CLEAN, "not a .xlsx file"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path / name, content)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["<0.01", "> 5", "1e3", "−2"], [0.01, 5, 1000, -2]),
        (["(2.25)", "2.25-", "(1,200)", "#DIV/0!"], [-2.25, -2.25, -1200, None]),
        (["1,234", "2.5"], [1234, 2.5]),
        (["1,234", "2,5", "1.200,5"], [1.234, 2.5, 1200.5]),
    ],
)
def test_numbers_in_other_spellings(tmp_path, values, expected):
    assert column(tmp_path, values).numbers("value").to_list() == expected


@pytest.mark.parametrize(
    "spelling",
    [
        "2016-10-29 13:05:00",
        "2016-10-29T13:05",
        "2016/10/29 13:05",
        "2016年10月29日 13时05分",
        "２０１６年１０月２９日　１３：０５",
        "10/29/16 1:05 PM",
        "29.10.2016 13:05",
        "29-Oct-2016 13:05",
        "20161029130500",
        "42672.5451388889",
        "2016-10-29T21:05:00+08:00",
    ],
)
def test_times_in_other_spellings(tmp_path, spelling):
    assert column(tmp_path, [spelling, ""]).times("value").to_list() == [datetime(2016, 10, 29, 13, 5), None]


@pytest.mark.parametrize(
    ("method", "values", "message"),
    [
        ("times", ["01/01/2024", "01/02/2024"], "row 3, column value holds '01/02/2024'.*date_order"),
        ("times", ["13/01/2024", "14/01/2024", "01/13/2024"], "row 4.*not a day-first date"),
        ("times", ["2024-01-01 10:00", "2024-01-01 10:00Z"], "row 3.*timezone"),
        ("times", ["March 2024"], "row 2.*not a known kind of date"),
        ("numbers", ["1,234", "7"], "row 2.*decimal"),
        ("numbers", ["7", "4-"], "row 3.*not a number"),
        ("numbers", ["7", "high"], "row 3.*not a number"),
    ],
)
def test_an_unclear_cell_is_named(tmp_path, method, values, message):
    with pytest.raises(InputError, match=message):
        getattr(column(tmp_path, values), method)("value")


def test_a_stated_convention_settles_an_unclear_cell(tmp_path):
    assert column(tmp_path, ["01/02/2024"], date_order="day-first").times("value")[0] == datetime(2024, 2, 1)
    assert column(tmp_path, ["1,234"], decimal=",").numbers("value")[0] == 1.234


@pytest.mark.parametrize(
    "text", ['a,b\n"100,000",\n2001.000,\n', "a;b\n100.000;\n2001,00;\n", "a;b\n100 000;\n2 001;\n"]
)
def test_ids_with_thousands_marks_are_whole(tmp_path, text):
    (tmp_path / "ids.csv").write_text(text)
    assert Table(Source(tmp_path / "ids.csv"), {"a": ["a"], "b": ["b"]}).read().ids("a").to_list() == ["100000", "2001"]
