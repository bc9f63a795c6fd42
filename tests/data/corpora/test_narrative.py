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


@pytest.mark.parametrize(
    ("narrative", "story"),
    [
        ("61YOF DX RT ANKLE SPRAIN - S/P MISSED A STEP.", "MISSED A STEP"),
        ("61 YOF DX: HIP PAIN - SYNCOPE - S/P FELL IN THE SHOWER", "FELL IN THE SHOWER"),
        ("8YOM DX- CHIN LAC - RAN INTO A DOOR", "RAN INTO A DOOR"),
        ("8YOM D X OTITIS EXTERNA S/P SWIMMING IN A LAKE", "SWIMMING IN A LAKE"),
        ("8YOM PT DX: ELBOW FX, FELL OFF A SLIDE", "FELL OFF A SLIDE"),
        ("8YOM DX ELBOW FX. JUMPED OFF A SWING. DX: ELBOW FX", "JUMPED OFF A SWING"),
        ("30YOM DX SHOULDER DISLOCATION - S/P DID PUSH-UPS AND DISLOCATED SHOULDER", "DID PUSH-UPS AND SHOULDER"),
        ("30YOM DX HEAD INJURY - CONCUSSION", ""),
        ("30YOM DX: S/P FALL, WRIST FRACTURE", ""),
        ("80YOF DX W/ DEMENTIA TRIPPED ON A RUG. DX: HIP FX", "TRIPPED ON A RUG"),
        ("80YOF RECENTLY DX'D WITH VERTIGO, TRIPPED ON A RUG>>HIP FX", "TRIPPED ON A RUG"),
        ("80YOF WAS DX WITH FLU AND DX WITH GOUT, SLID OFF A CHAIR DX BRUISE", "AND , SLID OFF A CHAIR"),
        ("9YOM FELL OFF A BIKE, DIAGNOSED WITH WRIST FX AT A CLINIC. DX: WRIST FX", "FELL OFF A BIKE, AT A CLINIC"),
        ("9YOM FELL OFF A BIKE. DX WITH WRIST FX AT A CLINIC", "FELL OFF A BIKE"),
        ("9YOM FELL OFF A BIKE DX: WRIST PAIN S/P FALL DX: WRIST PAIN", "FELL OFF A BIKE"),
        ("FELL DOWN A HILL 16YOM DX: HEAD INJURY", "FELL DOWN A HILL"),
    ],
)
def test_a_story_is_kept_beyond_an_early_or_a_past_diagnosis(narrative, story):
    assert cut(narrative) == (story, True)


def test_2014s_stories_are_found_without_more_of_them_naming_their_diagnosis(real_data):
    cases = pl.read_csv(real_data / "neiss" / "neiss-2014.csv.gz", infer_schema=False)
    words = {"57": "FRACT|FX", "59": r"\bLAC", "53": "CONTUS|ABRAS", "64": "SPRAIN|STRAIN", "52": "CONCUS"}
    words |= {"55": "DISLOC", "58": "HEMATOM", "62": r"HEAD INJ|\bCHI\b", "56": r"FOREIGN BODY|\bFB\b", "51": "BURN"}
    own_words = cases["diag"].replace_strict(words, default=None)
    at_first_marker, found = (cut_narratives(cases["narrative"], beyond) for beyond in (False, True))
    assert found["text"].str.contains(own_words).sum() <= at_first_marker["text"].str.contains(own_words).sum()
    assert found.filter(marked=True, text="").height < 10 < 700 < at_first_marker.filter(marked=True, text="").height
