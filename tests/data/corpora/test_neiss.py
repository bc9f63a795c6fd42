import csv
import gzip

import datasets
import openpyxl
import polars as pl
import pytest

import chartfuse
from chartfuse import InputError
from chartfuse.data.corpora.neiss.codes import CODES, Codebook
from chartfuse.data.prepare import open_stays
from chartfuse.data.store import Store

OLD = "CPSC Case #,trmt_date,psu,weight,age,sex,race,diag,body_part,disposition,location,fmv,prod1,prod2,narr1,narr2"


def stays(paths, out):
    chartfuse.prepare("neiss", paths, out)
    return pl.DataFrame(Store(out).table)


def static(stay):
    return {value["name"]: value["category"] or value["number"] for value in stay["static"]}


def old_file(path, *rows, encoding="utf-8"):
    path.write_text("\r\n".join([OLD, *rows]).replace(",", "\t"), encoding=encoding)
    return path


def test_the_store_opens_with_datasets(neiss_store, neiss_cases):
    opened = datasets.load_from_disk(str(neiss_store))
    assert list(opened["id"]) == neiss_cases["CPSC_Case_Number"].to_list()
    assert opened[0]["diagnoses"] == [neiss_cases["Diagnosis"][0]]


def test_codes_mean_what_the_coding_manual_says(tmp_path):
    first = "2YF WAS IN THE YARD WHEN SHE WAS BURNED ON BOTH HANDS AT 90°F; MOM WANT"
    assert len(first) == 71
    path = old_file(
        tmp_path / "old.tsv",
        f"050500160,01/02/2005,5,38.8,206,2,0,70,0,4,1,0,1313,,{first},ED A CHECK>>BURN",
        '2,1/3/05,5,38.8,0,1,1,,75,1,0,0,1313,0,"FELL,OFF A BED",AND CRIED',
        encoding="latin-1",
    )
    baby, unknown = stays(path, tmp_path / "store").to_dicts()
    assert (baby["id"], baby["admitted"].isoformat(), baby["diagnoses"]) == ("50500160", "2005-01-02T00:00:00", ["71"])
    assert baby["notes"][0]["text"].endswith("AT 90°F; MOM WANTED A CHECK")
    fields = {"sex": "2", "age": 0.5, "race": "0", "location": "1", "fire": "0", "body_part": "0", "product": "1313"}
    assert static(baby) == fields
    assert "age" not in static(unknown)
    assert (unknown["notes"][0]["text"], unknown["unscorable"]) == ("FELL OFF A BED AND CRIED", "no diagnosis")


def test_labels_and_workbooks_give_the_same_store_as_codes(tmp_path, neiss_raw, neiss_cases, neiss_store):
    products = {"464": "KNIVES", "1333": "1333 - SKATEBOARDS", "1842": "Stairs or steps"}
    labelled = neiss_cases.with_columns(
        pl.col("Sex").replace({"1": "MALE", "2": "Female"}),
        pl.col("Diagnosis").replace({"57": "57 - FRACTURE", "53": "CONTUSIONS, ABR."}),
        pl.col("Age").replace({"211": "11 MONTHS"}),
        pl.col("Product_1").replace(products),
        pl.col("Treatment_Date").str.to_datetime("%m/%d/%Y"),
        pl.col("CPSC_Case_Number", "Weight").cast(pl.Float64),
    )
    book = openpyxl.Workbook()
    formats = pl.read_csv(neiss_raw / "NEISS_FMT.TXT", separator="\t")
    for sheet, frame in ((book.active, labelled), (book.create_sheet("NEISS_FMT"), formats)):
        for row in (frame.columns, *frame.rows()):
            sheet.append(row)
    book.save(tmp_path / "neiss2022.xlsx")
    manifest = chartfuse.prepare("neiss", tmp_path / "neiss2022.xlsx", tmp_path / "store")
    assert manifest.fingerprint == Store(neiss_store).manifest.fingerprint
    assert manifest.wording["product"]["1842"] == "stairs or steps"


def test_labels_are_read_in_other_spellings_and_no_two_codes_share_one():
    spellings = {
        "diagnosis": {"Inter Organ Injury": 62, "Burns, Elec": 46, "Dermat Or Conj": 74, "Sprain/Strain": 64}
        | {"Burns, Not Spec": 47, "Aspirated Object": 42, "CONTUSIONS, ABR.": 53, "DERMA/CONJUNCT": 74, "Burn": None},
        "body_part": {"N.S./Unk": 87, "NOT STATED/UNK": 87, "Arm, Lower": 33, "All Of Body": 85, "Arm": None},
        "hispanic": {"Non-Hispanic": 2, "Not Hispanic or Latino": 2, "Hispanic or Latino": 1},
        "fire": {"Fire dept did not attend": 2, "Fire dept attended": 1, "No fire/flame/smoke": 0, "? FD": 3},
        "location": {"Sports Or Recreation Place": 9, "Street/Highway": 4, "Farm Or Ranch": 2},
        "race": {"Hispanic": 3, "Other / Mixed Race": 3, "Black or African American": 2},
    }
    for field, codes in CODES.items():
        expected = {label: code for code, labels in codes.items() for label in labels.split("|") if label}
        expected |= spellings.get(field, {})
        assert Codebook().decode(pl.Series(list(expected), dtype=pl.String), field).to_list() == [*expected.values()]


def test_a_few_odd_cells_of_an_input_are_counted_but_an_odd_diagnosis_is_refused(tmp_path, neiss_cases):
    def with_odd(*columns):
        odd = pl.when(pl.int_range(pl.len()) < 4).then(pl.lit("Wte."))
        neiss_cases.with_columns(odd.otherwise(name).alias(name) for name in columns).write_csv(tmp_path / "odd.csv")
        return tmp_path / "odd.csv"

    read = stays(with_odd("Race", "Age"), tmp_path / "store")
    assert list(Store(tmp_path / "store").manifest.noted.values()) == [4, 4]
    assert [{"race", "age"} & static(stay).keys() for stay in read[3:5].to_dicts()] == [set(), {"race", "age"}]
    with pytest.raises(InputError, match="row 2, column Diagnosis"):
        stays(with_odd("Diagnosis"), tmp_path / "refused")


def test_sas_headers_and_days_and_stacked_layouts_give_the_same_cases(tmp_path, neiss_cases, neiss_store):
    sas = {"CPSC_Case_Number": "nek", "Treatment_Date": "trmt_date", "Hispanic": "hisp", "Body_Part": "bdpt"}
    sas |= {"Diagnosis": "diag", "Location": "loc", "Fire_Involvement": "fmv", "Alcohol": "alc", "Weight": "wt"}
    sas |= {"Product_1": "prod1", "Narrative_1": "narr"}
    days = (pl.col("trmt_date").str.to_date("%m/%d/%Y") - pl.date(1960, 1, 1)).dt.total_days().cast(pl.String)
    stacked = pl.concat([neiss_cases[:300].rename(sas).with_columns(days), neiss_cases[300:]], how="diagonal")
    stacked.write_csv(tmp_path / "stacked.csv", null_value="NA")
    assert stays(tmp_path / "stacked.csv", tmp_path / "store").equals(pl.DataFrame(Store(neiss_store).table))


def test_any_column_can_be_mapped_and_a_mistyped_mapping_is_refused(tmp_path, neiss_cases, neiss_store):
    own = neiss_cases.rename({"Narrative_1": "what happened", "Diagnosis": "dx"}).with_columns(Narrative=pl.lit("X"))
    own.write_csv(path := tmp_path / "own.csv")
    columns = {"narrative": "what happened", "Diagnosis": "DX"}
    store = open_stays("neiss", [path], tmp_path / "store", columns=columns)
    assert pl.DataFrame(store.table).equals(pl.DataFrame(Store(neiss_store).table))
    for mistyped, message in (({"narative": "dx"}, "Did you mean narrative"), ({"drug": "drugs"}, "no file has such")):
        with pytest.raises(InputError, match=message):
            chartfuse.prepare("neiss", path, tmp_path / "refused", columns=mistyped)


def test_outcome_columns_never_reach_the_inputs(tmp_path, neiss_raw, neiss_cases, neiss_store):
    outcomes = ("Other_Diagnosis", "Body_Part_2", "Diagnosis_2", "Other_Diagnosis_2", "Disposition")
    neiss_cases.with_columns(pl.lit("8").alias(name) for name in outcomes).write_csv(tmp_path / "other.csv")
    changed = stays([tmp_path / "other.csv", neiss_raw / "NEISS_FMT.TXT"], tmp_path / "store")
    assert changed["disposition"].unique().to_list() == ["died"]  # a label, which is no input
    assert changed.drop("disposition").equals(pl.DataFrame(Store(neiss_store).table).drop("disposition"))


def test_overlapping_downloads_count_each_case_once(tmp_path, neiss_cases):
    neiss_cases[:400].write_csv(tmp_path / "a.csv")
    later = neiss_cases[300:].with_columns(CPSC_Case_Number="0" + pl.col("CPSC_Case_Number"))
    later[0, "Age"], later[-1, "CPSC_Case_Number"] = "119", None
    later.write_csv(tmp_path / "b.csv")
    manifest = chartfuse.prepare("neiss", tmp_path, tmp_path / "store")
    assert manifest.kept["stays"] == 599
    assert sorted(manifest.dropped.values()) == [1, 1, 99]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda cases: cases.drop("Narrative_1"), "(?s)no column Narrative.*--map narrative=HEADER"),
        (lambda cases: cases.clear(), "No usable rows"),
        (lambda cases: cases.with_columns(Age=pl.lit("150")), "row 2, column Age holds '150'"),
        (lambda cases: cases.with_columns(Product_1=pl.lit("SLEDS")), "column Product_1.*NEISS_FMT"),
        (lambda cases: cases.with_columns(CPSC_Case_Number=pl.lit("2.2E+08")), "spreadsheet has rounded"),
    ],
)
def test_a_bad_file_is_explained_and_leaves_nothing(tmp_path, neiss_cases, change, message):
    change(neiss_cases).write_csv(tmp_path / "bad.csv")
    with pytest.raises(InputError, match=message):
        chartfuse.prepare("neiss", tmp_path / "bad.csv", tmp_path / "store")
    assert [path.name for path in tmp_path.iterdir()] == ["bad.csv"]


def test_nothing_is_replaced_unasked(tmp_path, neiss_raw):
    chartfuse.prepare("neiss", neiss_raw, tmp_path / "store")
    with pytest.raises(InputError, match="--overwrite"):
        chartfuse.prepare("neiss", neiss_raw, tmp_path / "store")
    chartfuse.prepare("neiss", neiss_raw, tmp_path / "store", overwrite=True)
    with pytest.raises(InputError, match="not an earlier output"):
        chartfuse.prepare("neiss", neiss_raw, tmp_path, overwrite=True)
    assert not any(path.stat().st_mode & 0o007 for path in tmp_path.rglob("*"))


def test_the_real_2014_file_agrees_with_a_plain_reading(tmp_path, real_data):
    path = real_data / "neiss" / "neiss-2014.csv.gz"
    with gzip.open(path, "rt", newline="") as file:
        rows = list(csv.DictReader(file))
    read = stays(path, tmp_path / "store")
    assert read["id"].to_list() == [row["CPSC Case #"] for row in rows]
    assert read["diagnoses"].list.first().to_list() == [row["diag"].replace("70", "71") for row in rows]
    texts = read["notes"].list.first().struct["text"]
    assert not texts.str.contains(r"\bD ?X\b|DX[:;.-]|>>|\d ?YO[MF]|\bMALE\b").any()
    assert 0.52 < read["unscorable"].null_count() / len(rows) < 0.56


def test_every_real_layout_loads_from_one_folder(tmp_path, real_data):
    manifest = chartfuse.prepare("neiss", real_data / "neiss" / "layouts", tmp_path / "store")
    assert manifest.kept["stays"] + sum(manifest.dropped.values()) == 2526 + 1971 + 1722 + 275 + 6 + 10 + 12
    assert manifest.wording["product"]["4076"] == "beds or bedframes"


def test_cases_that_wait_on_the_disk_give_the_same_store(neiss_raw, neiss_store, tmp_path, monkeypatch):
    monkeypatch.setattr("chartfuse.data.corpora.neiss.reader.HELD_CASES", 0)
    assert stays(neiss_raw, tmp_path / "store").equals(pl.DataFrame(Store(neiss_store).table))


@pytest.mark.parametrize("written", ["240.481.635", "240,481,635", "240 481 635"])
def test_a_case_number_with_marks_for_thousands_is_the_same_case(tmp_path, written):
    case = "1/3/05,5,38.8,40,1,1,57,75,1,0,0,1313,0,FELL OFF A BED>>FX,".replace(",", "\t")
    path = tmp_path / "cases.tsv"
    path.write_text("\n".join([OLD.replace(",", "\t"), f"{written}\t{case}", f"240481635\t{case}"]))
    assert stays(path, tmp_path / "store")["id"].to_list() == ["240481635"]
