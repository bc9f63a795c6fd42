import gzip
import traceback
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
    [
        *((text, "utf-8") for text in ("Faë Sîgö-Duçnâvé", "37°C", "Суги", "男", "é", "µmol/L ±")),
        *((text, "gb18030") for text in ("发热三天", "男", "王喆，头痛", "37℃", "pH值偏低", "Faë Sîgö", "5mg每日")),
        ("发热", "utf-16"),
    ],
)
def test_the_first_encoding_that_fits_is_taken(tmp_path, text, encoding):
    (tmp_path / "t.csv").write_text(f"stay_id,text\n1,{text}\n2,WBC\n", encoding=encoding)
    assert Table(Source(tmp_path / "t.csv", encodings=ANY_ENCODING), COLUMNS).read().raw("text")[0] == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((text, "cp1252") for text in ("Céphalées", "37°C", "Müller", "infecção", "Größe", "µmol/L", "he’s well")),
        ("発熱と咳", "shift_jis"),
        ("боль жара", "cp1251"),
        ("삼일 전부터 발열과 기침이 있음", "cp949"),
        ("發熱三天，咳嗽", "big5"),
    ],
)
def test_a_file_in_another_encoding_is_not_read_as_chinese(tmp_path, text, encoding):
    path = tmp_path / "t.csv"
    path.write_text(f"stay_id,text\n1,{text}\n", encoding=encoding)
    with pytest.raises(InputError, match="Set its `encoding`"):
        Table(Source(path, None, ANY_ENCODING, Conventions(mapped=True)), COLUMNS).read()
    assert Table(Source(path, None, [encoding]), COLUMNS).read().raw("text")[0] == text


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
        "Sat 29/10/2016 13:05",
        "2016年10月29日 星期六 下午1点05分",
        "16年10月29日 13:05",
        "29OCT2016:13:05:00",
        "October 29th, 2016 at 1:05 p.m.",
        "29.10.2016 13.05",
        "2016-10-29 09:05 EDT",
        "Sat Oct 29 15:05:00 CEST 2016",
        "2016-10-29 21:05 GMT+8",
        "2016-10-29 09:35 -03:30",
        "2016-10-29 22:05 Asia/Tokyo",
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
        ("times", ["24/03/01", "24/03/31"], "row 2.*`date_order` to day-first or year-first"),
        ("times", ["Fri 01/03/2024 08:00"], "row 2.*date_order"),
        ("times", ["2024-01-01 10:00 CST"], "row 2.*time zone is unknown, or has several meanings"),
        ("times", ["2024-01-01 25:00"], "row 2.*not a time of day"),
        ("times", ["120301"], "row 2.*not a known kind of date"),
        ("ids", ["7", "1E+11"], "row 3.*a spreadsheet has rounded it"),
        ("numbers", ["2,5", "1.234"], "row 3.*decimal"),
        ("numbers", ["7", "-1e39"], "row 3.*too large"),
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


def test_codes_keep_their_spelling_and_a_blank_is_missing_only_among_amounts(tmp_path):
    cells = column(tmp_path, ["038.9", "'007", "250.00", "None", "-", "NA", "-1,0"], missing=("-1",), decimal=",")
    assert cells.words("value").to_list() == ["038.9", "007", "250.00", "None", "-", None, "-1,0"]
    assert cells.numbers("value").to_list() == [38.9, 7, 250, None, None, None, None]


@pytest.mark.parametrize(
    ("spelling", "conventions", "expected"),
    [
        ("24/03/01 08:00", {"date_order": "year-first"}, datetime(2024, 3, 1, 8)),
        ("24/03/01 08:00", {"date_order": "day-first"}, datetime(2001, 3, 24, 8)),
        ("24-Mar-01 08:00", {"date_order": "year-first"}, datetime(2024, 3, 1, 8)),
        ("106119.25", {}, datetime(2190, 7, 16, 6)),
        ("01-Mar-24 08:00", {}, datetime(2024, 3, 1, 8)),
        ("10/11/12", {"usual_date_order": "month-first"}, datetime(2012, 10, 11)),
        ("Friday, 01/03/2024 08:00", {"date_order": "day-first"}, datetime(2024, 3, 1, 8)),
        ("2024-03-01 08:00 CST", {"timezone": "Asia/Shanghai"}, datetime(2024, 3, 1, 8)),
        ("2024-07-01 08:00 CST", {"timezone": "America/Chicago"}, datetime(2024, 7, 1, 9)),
        ("2024-03-01 08:00 PST", {"timezone": "America/New_York"}, datetime(2024, 3, 1, 11)),
    ],
)
def test_the_conventions_hold_for_every_spelling_of_a_time(tmp_path, spelling, conventions, expected):
    assert column(tmp_path, [spelling], **conventions).times("value")[0] == expected


@pytest.mark.parametrize(
    "spelling",
    [
        "1900-01-01",
        "1899-12-30 08:00",
        "0001-01-01T00:00:00Z",
        "0000-00-00 00:00:00",
        "1/0/1900",
        "99991231",
        "1970-01-01 08:00",
    ],
)
def test_a_placeholder_is_no_time(tmp_path, spelling):
    cells = column(tmp_path, [spelling, "2150-01-01 08:00"])
    assert cells.times("value").to_list() == cells.available("value").to_list() == [None, datetime(2150, 1, 1, 8)]


@pytest.mark.parametrize(
    ("spelling", "conventions", "known"),
    [
        ("2024-03-01", {}, datetime(2024, 3, 2)),
        ("2024-03-01 00:00:00", {}, datetime(2024, 3, 2)),
        ("2024-03-01 24:00", {}, datetime(2024, 3, 2)),
        ("2024-03-01 00:00:00", {"midnight": "time"}, datetime(2024, 3, 1)),
        ("2024-03-01", {"midnight": "time"}, datetime(2024, 3, 2)),
        ("2024-03-01T00:00+08:00", {}, datetime(2024, 3, 1, 16)),
        ("2024-03-01T08:00+08:00", {}, datetime(2024, 3, 1)),
        ("2024-02-29T16:00Z", {"timezone": "Asia/Shanghai"}, datetime(2024, 3, 2)),
        ("2024-03-01T00:00Z", {"timezone": "America/New_York"}, datetime(2024, 3, 2)),
        ("2024-11-03T01:10-04:00", {"timezone": "America/New_York"}, datetime(2024, 11, 3, 1, 10)),
        ("2024-11-03T01:10-05:00", {"timezone": "America/New_York"}, datetime(2024, 11, 3, 2)),
    ],
)
def test_nothing_is_available_before_the_end_of_the_time_that_it_states(tmp_path, spelling, conventions, known):
    assert column(tmp_path, [spelling], **conventions).available("value")[0] == known


def test_a_files_order_of_dates_holds_in_its_later_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "HEAD_BYTES", 15)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 30)
    (tmp_path / "t.csv").write_text("stay_id,value\n" + "1,13/01/2024\n" * 2 + "2,01/14/2024\n3,01/15/2024\n" * 3)
    with pytest.raises(InputError, match=r"row 4.*not a day-first date"):
        [cells.times("value") for cells in Table(Source(tmp_path / "t.csv"), COLUMNS).blocks()]


@pytest.mark.parametrize("note", ["Known hepatitis C, lives alone", "hepatitis", "既往hepatitis"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", 'stay_id,value,text\n1,"NOTE",2\n'),
        ("t.csv", '1,2024-03-01,"NOTE"\n2,2024-03-01,Seen\n'),
        ("t.csv", '"NOTE"\nSeen\n'),
        ("t.jsonl", '{"stay_id": 1, "text": "NOTE\n'),
        ("t.jsonl", '"NOTE"\n'),
    ],
)
def test_no_refusal_quotes_a_note(tmp_path, name, content, note):
    def read_all():
        table = Table(Source(tmp_path / name), COLUMNS)
        table.require(list(COLUMNS))
        table.read().numbers("value")

    (tmp_path / name).write_text(content.replace("NOTE", note))
    with pytest.raises(InputError, match=name) as refusal:
        read_all()
    assert "hepatitis" not in "".join(traceback.format_exception(refusal.value))


def test_a_long_note_is_read_beside_a_trailing_comma(tmp_path):
    note = "no change " * 500_000
    assert read(tmp_path / "t.csv", f"stay_id,text\n1,Seen,\n2,{note}\n").raw("text").to_list() == ["Seen", note]


def test_a_second_sheet_with_the_columns_is_not_passed_over(tmp_path):
    book = openpyxl.Workbook(write_only=True)
    for name, header in {"March": ["stay_id", "value", "text"], "April": ["value", "stay_id"]}.items():
        sheet = book.create_sheet(name)
        sheet.append(header)
        sheet.append([1, 2])
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="on the sheets March, April"):
        Table(Source(tmp_path / "t.xlsx"), COLUMNS).require(["id", "value"])
    april = Table(Source(tmp_path / "t.xlsx", "April"), COLUMNS)
    april.require(["id", "value"])
    assert april.read().ids("id").to_list() == ["2"]


def test_flags_in_other_spellings(tmp_path):
    cells = column(tmp_path, ["Yes", "1,00", "1E+00", "否", "0.00E+00", "-"])
    assert cells.flags("value").to_list() == [True, True, True, False, False, None]
