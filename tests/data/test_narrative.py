import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chartfuse.data.corpora.neiss.narrative import cut_narratives

AGES = ["10YOM", "10 YOF", "10 YO M", "10 YO MALE", "10YM", "10 YR", "10 Y/O", "11MOF", "11MOM", "*24 YOM,", "1Y6MOM"]
AGES += [
    "9-YOF",
    "8 YO WM",
    "3 YR OLD FEMALE",
    "5 MONTH OLD MALE",
    "6 Y/O B/F",
    "44YMC",
    "9MF",
    "7 Y O F",
    "2 WK OLD M",
]
MARKERS = [" DX ", ". DX: ", " DX-", " DX.", " DX;", " D X ", ">>", "DX:", ";DX ", " DDX: ", "> >", " NO DX", " dx: "]
STORIES = ["FELL FROM A CHAIR", "VOMITED X 2 AFTER FALL OFF SKATEBOARD X 3 DAYS AGO", "5MM NAIL 3 MONTHS AGO, MOM SAYS"]


def cut(narrative):
    return cut_narratives(pl.Series([narrative], dtype=pl.String)).row(0)


@given(st.sampled_from(AGES), st.sampled_from(STORIES), st.sampled_from(MARKERS), st.text("ABDX .:>1", max_size=20))
def test_only_the_story_is_left(age, story, marker, diagnosis):
    assert cut(f"{age} PT {story}{marker}{diagnosis} FRACTURE") == (f"PT {story}", True)


@given(st.lists(st.sampled_from(AGES + MARKERS + STORIES) | st.text(max_size=8), max_size=8).map("".join))
def test_any_narrative_is_cut_and_a_closing_diagnosis_is_never_left(narrative):
    text, marked = cut(f"{narrative} DX: ZQFRACTURE")
    assert marked
    assert "ZQ" not in text or "ZQ" in narrative


@pytest.mark.parametrize("age", AGES)
def test_every_spelling_of_age_and_sex_is_cut(age):
    assert cut(f"{age} FELL OFF A BED") == ("FELL OFF A BED", False)


@pytest.mark.parametrize(
    ("narrative", "expected"),
    [
        ("DX KNEE CONTUSION 41YOM FELL DOWN THE STAIRS", ("FELL DOWN THE STAIRS", True)),
        ("DX KNEE CONTUSION FROM A FALL", ("", True)),
        ("HEAD INJURY 8YOM FELL OFF A SCOOTER DX: HEAD INJURY", ("FELL OFF A SCOOTER", True)),
        ("HIT HEAD ON BUNK BED X4 DAYS AGO. 24 YOF*", ("HIT HEAD ON BUNK BED X4 DAYS AGO", False)),
        ("FELL OFF A BED DX FRACTURE 24 YOF SENT HOME TODAY", ("FELL OFF A BED", True)),
        ("9YOF HIT BY 5YO BROTHER WITH A BAT DX BRUISE", ("HIT BY BROTHER WITH A BAT", True)),
        ("3YOM VOMITEDX2 AFTER A FALL FROM >4 FT", ("VOMITEDX2 AFTER A FALL FROM >4 FT", False)),
        (None, ("", False)),
    ],
)
def test_diagnosis_and_age_are_cut_wherever_they_stand(narrative, expected):
    assert cut(narrative) == expected
