"""Cuts the diagnosis, age and sex out of a NEISS narrative."""

import polars as pl

FIRST_PART_WIDTH = 71

_TYPESET = {"–": "-", "—": "-", "‘": "'", "’": "'", "“": '"', "”": '"'}
_MARKER = "|".join(
    (
        r"\bNO D(?:X| X\b)",
        r"\bD?DX",
        r"DX(?:\D|$|\d(?:ST|ND|RD|TH))",  # glued to a word, unlike VOMITEDX2
        r"\bD[ ./]X\b",  # unlike VOMITED X 2
        r"D X[:;]",
        r"\bDIAG(?:NOS[IE]S)?\b",
        r">[ .]?>|\.>|>\.",
    )
)

_NUMBER = r"(?:\dYR? ?)?\d{1,3}(?:\.\d)?[ -]*"  # 1Y6MOM is a boy of a year and a half
_SPAN = r"(?:YEARS?|YRS?|Y|MONTHS?|MNTHS?|MTHS?|MOS?|MON)"
_SHORT_SPAN = r"(?:WEEKS?|WKS?|DAYS?)"
_OLD = rf"(?:(?:{_SPAN}|{_SHORT_SPAN})[ ./-]*OLD|(?:YY?R?|MTH)[ /.-]{{0,2}}O\.?|M[ /]O)"
_RACE = r"(?:WHITE|BLACK|HISP(?:ANIC)?|ASIAN|NA|AA|[WBHAO])"
_SEX = rf"[ ,./-]*(?:(?:{_RACE}[ /]?)?(?:FEMALE|MALE|FEM|FM|[FM]C?)|WOMAN|MAN|BOY|GIRL)\b"
_AGE_AND_SEX = rf"{_NUMBER}(?:(?:{_OLD}|{_SPAN}){_SEX}|Y[O0][MF])"
# "3 MONTHS" or "5MM" is an age only where it opens the narrative, and so is a slip such as "13YPM".
_OPENING_AGE = rf"^\W*{_NUMBER}(?:(?:{_SHORT_SPAN}|[MWD]O?|WKO|Y[0-9IOP]{{1,2}})?{_SEX}|{_SPAN}\b|MO[MF])"
_ANY_AGE_OR_SEX = rf"{_AGE_AND_SEX}|{_NUMBER}{_OLD}\b|{_OPENING_AGE}|\b(?:FE)?MALE\b"

# A diagnosis from before the visit, with its first word: "DX WITH SEIZURES", "WAS DX 2010", "PRIOR DX: ASTHMA".
_DX = r"(?:DX|DIAGNOS[IE][SD])(?:'?E?D)?\b"
_EARLIER = r"(?:WAS|BEEN|HAS|HAD|HX|H/O|PMH|HISTORY|PAST|PRIOR|KNOWN|OLD|ALREADY|PREV\w*|RECENT\w*|NEW|NEWLY)"
_WITH = r"(?:WITH\b|W/|W\b|OF\b|AS\b|IN\b|AT\b|LAST\b|YESTERDAY\b|(?:19|20)\d\d\b|\d+ ?[A-Z]+ AGO\b)"
_PAST = rf"\b(?:{_EARLIER}(?: OF| AN?)?\W+{_DX}(?: ?{_WITH})?|{_DX} ?{_WITH})\W*\w+"
_PAST_THEN_MARKER = rf"{_PAST}(\b.*(?:{_MARKER}))"
MOST_PAST_DIAGNOSES = 3

# What may stand before a diagnosis that precedes the story, once the age is cut. "48 TOF" is a mistyped age.
_NO_STORY = rf"^(?:\d+ ?[A-Z]{{0,4}})?(?:\W|\b(?:PT|PATIENT|AN?|IS|WHO|WITH|W|OF|PRESENTS|{_EARLIER})\b)*$"
_STORY_WORD = r"\b(?:PT|PATIENT|AFTER|WHILE|WHEN|FELL|SLIPPED|TRIPPED|WAS|C/O)\b"
_STORY_STARTS = (r"- ?S/P\b(.*)", rf"(?:\bS/P\b| -+|-+ |[.;] |({_STORY_WORD}))(.*\w\W+\w.*)")
# Where a diagnosis ends is a guess, so a story that was found beyond a marker keeps none of these.
_DIAGNOSIS_WORD = (
    r"\b(?:FRACT|FX|BROKE|LACE?R|CONTU|BRUIS|ABRAS|SPRAIN|STRAIN|CONCUS|DISLOC|SUBLUX|HEMATOM|AVULS|AMPUTAT|PUNCTUR"
    r"|CRUSH|BURN|SCALD|POISON|TOXIC|OVERDOS|INGEST|ASPIRAT|ANOXI|INHALAT|SUBMERS|DROWN|H[AE]+MORRH|DERMATIT|CONJUNCT"
    r"|ELECTROCUT|RADIATION|DENTAL|NERVE)\w*"
    r"|\b(?:LACS?|CONT|ABR|CHI|TBI|SDH|FB|FOREIGN BOD\w*|ELECTRIC\w* SHOCK|(?:CLOSED )?(?:HEAD|INTERNAL) INJ\w*)\b"
)


def join_parts(first: pl.Expr, second: pl.Expr) -> pl.Expr:
    """Older files cut the narrative at a fixed width, even inside a word, and trim the first part's end."""
    first = first.fill_null("")
    second = second.fill_null("")
    gap = pl.when(first.str.len_chars() < FIRST_PART_WIDTH).then(pl.lit(" ")).otherwise(pl.lit(""))
    return first + gap + second


def cut_narratives(narratives: pl.Series, beyond_markers: bool = True) -> pl.DataFrame:
    """Each narrative's `text` as the model may see it, and whether it was `marked` as holding a diagnosis.

    Without `beyond_markers`, the first marker ends every story, as in stores of format 1.
    """
    whole = pl.col("whole")
    cut = (
        narratives.fill_null("")
        .str.normalize("NFKC")
        .str.replace_many(_TYPESET)
        .str.replace_all(r"[\s\x00]{2,}|[^\S ]|\x00", " ")
        .to_frame("whole")
        .lazy()
        .with_columns(text=_story(_from_age(whole)), marked=whole.str.contains(_pattern(_MARKER)))
        .collect()
    )
    if beyond_markers:
        early = pl.col("marked") & pl.col("text").str.contains(_pattern(_NO_STORY))
        cut_short = cut.with_row_index().filter(early | whole.str.contains(_pattern(_PAST_THEN_MARKER)))
        cut = cut.with_columns(cut["text"].scatter(cut_short["index"], _stories_beyond_markers(cut_short)))
    return cut.drop("whole")


def _from_age(text: pl.Expr) -> pl.Expr:
    """Some hospitals put the diagnosis first, marked or not: "DX KNEE CONTUSION 41YOM FELL ON THE STAIRS"."""
    lead = text.str.slice(0, 120).str.find(_pattern(rf"{_AGE_AND_SEX}\W*\w+\W+\w+"))
    opens_with_marker = text.str.contains(_pattern(rf"^\W*(?:{_MARKER})"))
    late_age = text.str.contains(_pattern(rf"^(?:\W*\d|.*(?:{_MARKER}).*{_AGE_AND_SEX})")) & ~opens_with_marker
    from_age = text.str.replace(_pattern(rf"^.*?({_AGE_AND_SEX})"), "$1")
    return pl.when((lead > 0) & ~late_age).then(from_age).otherwise(text)


def _story(text: pl.Expr) -> pl.Expr:
    """What precedes the first marker, less the age and sex."""
    text = text.str.replace(_pattern(rf"(?:{_MARKER}).*"), "")
    return _tidy(text.str.replace_all(_pattern(_ANY_AGE_OR_SEX), " "))


def _stories_beyond_markers(narratives: pl.DataFrame) -> pl.Series:
    """The stories of narratives whose first marker is a past diagnosis, or stands before the story."""
    whole = pl.col("whole")
    rest = pl.col("rest")
    story = pl.col("story")

    without_past = _from_age(whole)
    for _ in range(MOST_PAST_DIAGNOSES):
        without_past = without_past.str.replace(_pattern(_PAST_THEN_MARKER), " $1")

    # "45 YOM DX WRIST FRACTURE - S/P SLIPPED OFF A STOOL"
    starts = [_pattern(rf"^.*?(?:{_MARKER})\W*\w.*?{start}") for start in _STORY_STARTS]
    after_diagnosis = pl.coalesce(
        pl.when(rest.str.contains(start)).then(rest.str.replace(start, "$1$2")) for start in starts
    )
    # "FELL DOWN A HILL 16YOM DX CONCUSSION" has its story before the age.
    elsewhere = _story(pl.coalesce(after_diagnosis, whole))
    return (
        narratives.lazy()
        .with_columns(rest=without_past)
        .with_columns(story=_story(rest))
        .select(story=pl.when(story.str.contains(_pattern(_NO_STORY))).then(elsewhere).otherwise(story))
        .select(_tidy(story.str.replace_all(_pattern(_DIAGNOSIS_WORD), " ")))
        .collect()
        .to_series()
    )


def _tidy(text: pl.Expr) -> pl.Expr:
    return text.str.replace_all(r" {2,}", " ").str.strip_chars(" .,;:*^-/'")


def _pattern(source: str) -> str:
    # ASCII word boundaries keep the regex engine on its fast path.
    return "(?i)" + source.replace(r"\b", r"(?-u:\b)").replace(r"\W", "[^A-Z0-9]").replace(r"\w", "[A-Z0-9]")
