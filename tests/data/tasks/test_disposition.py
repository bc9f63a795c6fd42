import polars as pl
import pytest

import chartfuse
from chartfuse import InputError
from chartfuse.data.record import Ledger
from chartfuse.data.store import Store, write_store
from chartfuse.data.tasks.disposition_words import CUTS
from support.cohorts import LINEAR, labels, scorable


def cut(text):
    texts = pl.Series([text])
    for pattern in CUTS:
        texts = texts.str.replace_all(pattern, "$1")
    return texts.item()


@pytest.mark.parametrize(
    "ending",
    [
        ", ADMITTED",
        " PT ADM ITTED FOR SYNCOPE",
        "/admit to picu",
        " AND WAS HOSPITALIZED",
        "-TRANSFERRED TO ANOT HER HOSPITAL",
        ". TRANSF'D TO TRAUMA CENTER",
        " TO OR FOR REPAIR",
        ". PT PLACED IN OBSERVATION",
        ", PT EXPIRED",
        ". EXPIRED",
        ", PRONOUNCED DEAD IN THE ED",
        ". * LWBS",
        "; LEFT W/O BEING SEEN",
        " - STABLE AT D/C",
        ". D/C HOME",
        " - PT TRE ATED & RELEASED",
    ],
)
def test_a_stated_disposition_leaves_no_trace(ending):
    assert cut(f"FELL OFF A LADDER{ending}") == "FELL OFF A LADDER"


@pytest.mark.parametrize("opening", ["ADMITTED WITH ", "PT WAS ADMITTED TO THE ICU FOR ", "LWBS. "])
def test_a_statement_that_opens_the_narrative_is_cut_alone(opening):
    assert cut(f"{opening}A FALL OFF A LADDER, TRANSFERRED") == "A FALL OFF A LADDER"


@pytest.mark.parametrize(
    "story",
    [
        "FELL WHILE TRANSFERRING TO THE TOILET",
        "WAS BEING TRANSFERRED FROM BED TO CHAIR AND FELL",
        "TRYING TO TRANSFER TO WHEELCHAIR, FELL",
        "FELL DOWN STEPS, ADMITS TO ETOH",
        "TOOK EXPIRED PILLS AND CUT A DEAD TREE",
        "RELEASED THE ROPE TOO SOON, CUT TO LEFT EYEBROW",
        "C/O BS LEVEL 400, DRESSER FELL ON PT",
    ],
)
def test_the_same_words_in_a_story_are_kept(story):
    assert cut(story) == story


def store_of(cases, folder):
    cases.write_csv(folder / "cases.csv")
    chartfuse.prepare("neiss", folder / "cases.csv", folder / "store", overwrite=True)
    return Store(folder / "store")


def test_codes_and_their_labels_give_the_label(neiss_cases, tmp_path):
    meanings = {"1": 0, "2": 1, "4": 1, "5": 1, "8": 1, "Treated and released": 0, "Held for Observation": 1}
    cells = [*meanings, "6", "Left without being seen", "9", None]
    cases = neiss_cases[: len(cells)].with_columns(Disposition=pl.Series(cells), Narrative_1=pl.lit("9YOM FELL"))
    cohort = scorable(store_of(cases, tmp_path), "neiss-disposition")
    assert list(labels(cohort).values()) == list(meanings.values())
    assert cohort.excluded == {
        "left without being seen, so that no one decided": 2,
        "no label (the disposition is empty or unknown)": 2,
    }


def test_a_store_without_dispositions_serves_the_diagnosis_and_says_what_to_do(neiss_cases, neiss_store, tmp_path):
    for cases, message in (
        (neiss_cases.drop("Disposition"), "have no dispositions"),
        (neiss_cases.with_columns(Disposition=pl.lit("upstairs")), "600 of the 600 dispositions are no NEISS code"),
    ):
        store = store_of(cases, tmp_path)
        assert labels(scorable(store, "neiss-hybrid")) == labels(scorable(Store(neiss_store), "neiss-hybrid"))
        with pytest.raises(InputError, match=message):
            scorable(store, "neiss-disposition")

    (older := tmp_path / "older").mkdir()
    write_store(older, "neiss", [store.stays.drop("row", "disposition")], Ledger(tmp_path))
    with pytest.raises(InputError, match="Prepare it again"):
        scorable(Store(older), "neiss-disposition")


def test_neither_the_words_nor_the_column_reach_the_model(neiss_cases, tmp_path):
    story = pl.col("Narrative_1").str.extract(r"^(.*?)(?:\.? ?DX| D X|>>| WITH [^F])")
    is_kept = pl.col("Disposition").is_in(["2", "4", "5", "8"])
    told = story + pl.when(is_kept).then(pl.lit(", PT ADMITTED")).otherwise(pl.lit(". D/C HOME"))
    store = store_of(neiss_cases.with_columns(Narrative_1=told), tmp_path)
    assert not any(
        check["alarm"] for check in chartfuse.inspect("neiss-disposition", LINEAR, store=store.path)["audit"]
    )
    metrics = chartfuse.train("neiss-disposition", LINEAR, store=store.path, out=tmp_path / "run")
    assert metrics["test"]["auroc"] < 0.95

    neiss_cases.with_columns(Narrative_1=story).drop("Disposition").write_csv(tmp_path / "untold.csv")
    model = chartfuse.load(tmp_path / "run")
    untold = model.predict(tmp_path / "untold.csv")
    assert untold["probability"].equals(model.predict(tmp_path / "cases.csv")["probability"])
