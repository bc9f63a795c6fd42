import zipfile
from datetime import date, datetime
from itertools import count

import datasets
import numpy as np
import polars as pl
import pytest

import chartfuse
from chartfuse import InputError
from chartfuse.data.corpora.table.guessing import guess_column
from chartfuse.data.store import Store
from chartfuse.data.tasks.settings import SplitSettings
from chartfuse.data.tasks.splits import split_stays
from support.visits import visits

VISITS = visits()
RNG = np.random.default_rng(1)


@pytest.fixture
def prepared(tmp_path):
    numbers = count()

    def prepare(table, label="admitted", **options):
        out = tmp_path / f"store-{next(numbers)}"
        chartfuse.prepare("table", table, out, label=label, **options)
        return Store(out)

    return prepare


def roles(store):
    return {column["name"]: column["role"] for column in store.manifest.reading["columns"]}


def first_inputs(store):
    rows = pl.Series([0])
    static = store.items("static", rows).select("name", "number", "category").rows()
    return {name: category or number for name, number, category in static}, store.items("notes", rows)["text"].to_list()


def test_each_column_gets_its_role_and_the_user_is_told(prepared, capsys):
    store = prepared(VISITS)
    assert roles(store) == {
        "visit_id": "id",
        "mrn": "patient",
        "hospital": "category",
        "seen": "left out",
        "age": "amount",
        "pulse": "amount",
        "sex": "category",
        "smoker": "yes or no",
        "complaint": "text",
        "note": "text",
    }
    row = VISITS.row(0, named=True)
    static = {"age": row["age"], "pulse": row["pulse"], "hospital": "h0", "sex": row["sex"].lower()}
    notes = [f"complaint: {row['complaint']}", f"note: {row['note']}"]
    assert first_inputs(store) == (static | {"smoker": row["smoker"]}, notes)
    assert store.stays["id"].to_list() == VISITS["visit_id"].to_list()
    said = " ".join(capsys.readouterr().err.split())
    assert "seen left out dates or times --time" in said
    assert "age amount --category" in said


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("Unnamed: 0", range(200), "left out"),
        ("x", RNG.permutation(200) + 5000, "left out"),
        ("x", RNG.integers(10**7, 10**8, 80).repeat(3), "left out"),
        ("x", [f"{number:x}-aa" for number in RNG.integers(10**12, size=200)], "left out"),
        ("x", [f"Ann{a} Le{b}" for a in "abcdefghijklmno" for b in "abcdefghijklmno"], "left out"),
        ("x", [f"{day}/3/2021" for day in range(1, 29)], "left out"),
        ("x", [f"{day} Mar 2021" for day in range(1, 29)], "left out"),
        ("x", range(20210301, 20210329), "left out"),
        ("discharge_date", RNG.integers(44000, 44050, 200), "left out"),
        ("left", RNG.integers(44000, 44050, 200), "left out"),
        ("mrn", np.arange(20).repeat(10), "left out"),
        ("charge", [f"${number:,.2f}" for number in RNG.uniform(5, 9000, 200)], "amount"),
        ("cost", RNG.integers(100, 900_000, 200), "amount"),
        ("platelets", RNG.integers(100, 500, 200) * 1000, "amount"),
        ("PT", RNG.normal(13, 2, 200).round(1), "amount"),
        ("weight", [f"{number} kg" for number in RNG.integers(50, 99, 200)], "amount"),
        ("pain", [*RNG.integers(0, 11, 100), *["??"] * 90], "amount"),
        ("stage", ["1", "2", "3", "4a", "4b"] * 40, "category"),
        ("diagnosis", ["0389", "4280", "486"] * 40, "category"),
        ("ward_id", [3, 4, 5] * 40, "category"),
        ("Ward #", [3, 4, 5] * 40, "category"),
        ("Platelets [#/volume] in Blood", range(450, 150, -7), "amount"),
        ("# of admissions", [0, 1, 2, 5] * 40, "amount"),
        ("LYMPH#", [0.8, 1.25, 2.1] * 40, "amount"),
        ("arrival", ["by public ambulance", "on foot", "by private car"] * 40, "category"),
        ("主诉", [f"{a}痛伴{b}胀{n}天" for a in "头腹胸背腰" for b in "头腹胸背腰" for n in "一二三四"], "text"),
    ],
)
def test_a_column_is_told_by_its_header_and_values(name, values, role):
    assert guess_column(name, pl.Series([str(value) for value in values])).role == role


@pytest.mark.parametrize(
    ("values", "options", "kind", "labels"),
    [
        (["Y", None, None], {}, "binary", ["1", "0", "0"]),
        (["yes", "NO", None], {}, "binary", ["1", "0", None]),
        (["home", "ward", "home"], {}, "binary", ["0", "1", "0"]),
        (["Dead", "dead", "alive"], {}, "binary", ["1", "1", "0"]),
        (["X", None, None], {"positive": "x"}, "binary", ["1", "0", "0"]),
        (["Y", "N", "U"], {"positive": "Y"}, "binary", ["1", "0", "0"]),
        (["2", "1", "7.0"], {"positive": [7, 2]}, "binary", ["1", "0", "1"]),
        (["Y", "N", "U"], {}, "multiclass", ["Y", "N", "U"]),
        ([1, 2, 3], {}, "multiclass", ["1", "2", "3"]),
        ([1, 2, 3], {"kind": "regression"}, "regression", ["1.0", "2.0", "3.0"]),
        ([1.5, 2.0, 3.0], {}, "regression", ["1.5", "2.0", "3.0"]),
        (["b; a", "a", "c"], {}, "multilabel", ["a;b", "a", "c"]),
    ],
)
def test_the_kind_of_outcome_is_worked_out(prepared, values, options, kind, labels):
    store = prepared(VISITS.select("age", outcome=pl.Series(values * 100)), "outcome", **options)
    assert store.manifest.label["kind"] == kind
    assert store.stays["label"][:3].to_list() == labels
    assert sum(store.manifest.unscorable.values()) == 100 * labels.count(None)


def test_an_amount_is_read_without_its_unit(prepared):
    table = VISITS.select("admitted", weight=pl.format("{} kg", "age"), charge=pl.format("$1,2{}.50", "age"))
    age = VISITS["age"][0]
    assert first_inputs(prepared(table))[0] == {"weight": age, "charge": 1200.5 + age}


def test_a_column_that_gives_the_label_away_is_no_input_unless_it_is_named(prepared, capsys):
    admitted = pl.col("admitted") == 1
    leaky = VISITS.with_columns(
        went=pl.when(admitted).then(pl.lit("ward")).otherwise(pl.lit("home")),
        nights=pl.when(admitted, pl.col("age") > 45).then("age"),
        guessed=pl.when(pl.col("age") > 80).then(~admitted).otherwise(admitted),
    )
    decided = roles(prepared(leaky))
    assert [decided[name] for name in ("went", "nights", "guessed")] == ["left out", "left out", "yes or no"]
    said = capsys.readouterr().err
    assert "went is left out, since it gives admitted away" in said
    assert "guessed is an input that tells much of admitted" in said

    assert roles(prepared(leaky, category="went"))["went"] == "category"
    assert "went is an input that tells much" in capsys.readouterr().err


def test_a_note_that_each_of_a_patients_rows_repeats_is_not_taken_for_a_giveaway(prepared):
    repeated = pl.concat([VISITS.unique("mrn", keep="first", maintain_order=True).drop("visit_id")] * 12)
    assert roles(prepared(repeated))["note"] == "text"


def test_every_form_of_a_table_gives_the_same_store(prepared, tmp_path):
    table = VISITS.drop("visit_id", "mrn").with_columns(pl.when(pl.col("age") > 25).then("age"))
    table.write_csv(tmp_path / "plain.csv")
    table.write_parquet(tmp_path / "table.parquet")
    european = table.write_csv(separator=";", decimal_comma=True, date_format="%d.%m.%Y")
    (tmp_path / "european.csv").write_bytes(f"Visits\n\n{european}".encode("cp1252"))
    with zipfile.ZipFile(tmp_path / "packed.zip", "w") as archive:
        archive.writestr("drugs.csv", "age,drug\n1,a\n")
        archive.writestr("visits.csv", table.write_csv().encode("latin-1"))
    table[:100].write_csv(tmp_path / "first.csv")
    table[100:].select(reversed(table.columns)).write_csv(tmp_path / "second.csv")

    files = [tmp_path / name for name in ("plain.csv", "table.parquet", "european.csv", "packed.zip")]
    frames = [table, table.to_pandas(), datasets.Dataset.from_polars(table), table.to_dicts()]
    forms = [*files, *frames, [tmp_path / "first.csv", tmp_path / "second.csv"]]
    assert len({prepared(form, time="seen").manifest.fingerprint for form in forms}) == 1


def test_a_frame_may_be_wider_than_it_is_long(prepared):
    genes = pl.DataFrame(RNG.normal(size=(12, 1100))).with_columns(admitted=pl.Series([0, 1] * 6))
    assert prepared(genes).manifest.kept["static"] == 12 * 1100


def test_without_ids_the_split_depends_on_neither_order_nor_options_and_keeps_copies_together(prepared):
    table = VISITS.drop("visit_id", "mrn").with_columns(pl.col("note") + pl.col("note"))

    def splits(rows, **options):
        return split_stays(prepared(rows, **options), SplitSettings())["split"].to_list()

    assert splits(table.reverse(), ignore="age")[::-1] == splits(table)
    assert splits(pl.concat([table, table])) == 2 * splits(table)


@pytest.mark.parametrize(
    ("settings", "validation", "test"),
    [
        ({"validation": 0.2, "test": 0.3}, 2, 3),
        ({"test_hospitals": ["H1"], "validation": 0.2}, 2, 1),
        ({"test_hospitals": ["H1"], "validation_hospitals": ["H2", "H3", "H4"]}, 3, 1),
    ],
)
def test_validation_and_test_are_left_out_sites(prepared, settings, validation, test):
    stays = split_stays(prepared(VISITS, site="hospital"), SplitSettings(**settings))
    sites = stays.select("site", "split").unique()
    assert sites.height == 10
    assert (sites.filter(split="validation").height, sites.filter(split="test").height) == (validation, test)
    assert set(settings.get("test_hospitals", ())) <= set(sites.filter(split="test")["site"])


def test_a_patient_of_two_sites_is_in_one_split(prepared):
    moving = VISITS.with_columns(hospital=pl.Series(RNG.choice(list("abcdefgh"), VISITS.height)))
    stays = split_stays(prepared(moving, site="hospital"), SplitSettings()).drop_nulls("split")
    assert stays.select("patient_id", "split").n_unique() == 150
    assert stays.select("site", "split").n_unique() == 8


def test_validation_and_test_are_later_times(prepared):
    def starts(store, **settings):
        stays = split_stays(store, SplitSettings(**settings))
        periods = stays.group_by("split").agg(first=pl.min("admitted"), last=pl.max("admitted")).sort("first")
        assert periods["split"].to_list() == ["train", "validation", "test"]
        assert (periods["last"][:2] < periods["first"][1:]).all()
        return periods["first"].to_list()[1:]

    store = prepared(VISITS, time="seen")
    assert [start.date() for start in starts(store)] == VISITS["seen"][[240, 270]].to_list()
    stated = {"validation_from": date(2020, 12, 30), "test_from": date(2021, 12, 29)}
    assert [start.date() for start in starts(store, **stated)] == list(stated.values())
    years = prepared(VISITS.with_columns(pl.col("seen").dt.year()), time="seen")
    assert starts(years, validation=0.3, test=0.2) == [datetime(2021, 1, 1), datetime(2022, 1, 1)]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (VISITS, {"label": "admited"}, "has no column admited.*Did you mean admitted"),
        (VISITS, {"label": None}, "--label"),
        (VISITS, {"ignore": ["agee"]}, "has no column agee"),
        (VISITS, {"ignore": "admitted"}, "is the label"),
        (VISITS, {"ignore": "age", "amount": "age"}, "both to --amount and to --ignore"),
        (VISITS, {"id": "mrn"}, "row 2, column mrn.*use --patient"),
        (VISITS, {"amount": "sex"}, "holds no numbers"),
        (VISITS, {"time": "sex"}, "row 1, column sex.*date"),
        (VISITS, {"positive": "2"}, "no row's admitted is 2"),
        (VISITS, {"encoding": "klingon"}, "no such encoding"),
        (VISITS, {"label": "age", "kind": "binary"}, "--positive"),
        (VISITS.with_columns(admitted=0), {}, "one value only"),
        (VISITS.with_columns(VISITS["admitted"].scatter(7, 2)), {}, "row 8, column admitted.*neither yes nor no"),
        (VISITS.select("visit_id", "admitted"), {}, "no column to predict admitted from"),
        (VISITS[:0], {}, "has no rows"),
        (np.zeros((3, 3)), {}, "no table"),
    ],
)
def test_a_mistake_is_explained_and_leaves_nothing(prepared, tmp_path, table, options, message):
    with pytest.raises(InputError, match=message):
        prepared(table, **options)
    assert not list(tmp_path.iterdir())


def test_too_few_sites_are_explained(prepared):
    with pytest.raises(InputError, match=r"2 hospitals, too few.*split\.by=random"):
        split_stays(prepared(VISITS, site="sex"), SplitSettings())


def test_real_tables_are_read_as_their_makers_describe_them(prepared, real_data):
    ktas = prepared(real_data / "ktas/data.csv", "KTAS_expert")
    static, notes = first_inputs(ktas)
    assert (static["BT"], static["KTAS duration_min"], notes[0]) == (36.6, 5, "Chief_complain: right ocular pain")
    assert (ktas.stays.height, ktas.manifest.label["kind"]) == (1267, "multiclass")

    vaers = prepared(real_data / "vaers/2003VAERSData.zip", "HOSPITAL", time="RECVDATE")
    decided = roles(vaers)
    assert [decided[name] for name in ("VAERS_ID", "SYMPTOM_TEXT", "AGE_YRS")] == ["id", "text", "amount"]
    assert {decided[name] for name in ("HOSPDAYS", "DATEDIED", "SPLTTYPE")} == {"left out"}
    assert vaers.stays.row(0, named=True)["admitted"] == datetime(2003, 1, 2)
    assert set(vaers.stays["label"]) == {"0", "1"}


def test_another_outcome_of_the_follow_up_is_no_input_but_a_past_exposure_is(prepared):
    rng = np.random.default_rng(2)
    days = rng.integers(30, 2000, 300)
    table = VISITS.select("admitted", "age", "smoker").with_columns(
        days=days,
        smoker_years=rng.integers(0, 50, 300),
        DFS_STATUS=rng.choice(["0:DiseaseFree", "1:Recurred"], 300),
        DFS_MONTHS=(days * rng.random(300) / 30).round(1),
    )
    read_as = roles(prepared(table, followed="days"))
    assert {name for name, role in read_as.items() if role == "left out"} == {"DFS_STATUS", "DFS_MONTHS"}
