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


def join_parts(first: pl.Expr, second: pl.Expr) -> pl.Expr:
    """Older files cut the narrative at a fixed width, even inside a word, and trim the first part's end."""
    first, second = first.fill_null(""), second.fill_null("")
    gap = pl.when(first.str.len_chars() < FIRST_PART_WIDTH).then(pl.lit(" ")).otherwise(pl.lit(""))
    return first + gap + second


def cut_narratives(narratives: pl.Series) -> pl.DataFrame:
    """Each narrative's `text` as the model may see it, and whether it was `marked` as holding a diagnosis."""
    text = pl.col("text")
    # Some hospitals put the diagnosis first, marked or not: "DX KNEE CONTUSION 41YOM FELL ON THE STAIRS".
    lead = text.str.slice(0, 120).str.find(_pattern(rf"{_AGE_AND_SEX}\W*\w+\W+\w+"))
    opens_with_marker = text.str.contains(_pattern(rf"^\W*(?:{_MARKER})"))
    late_age = text.str.contains(_pattern(rf"^(?:\W*\d|.*(?:{_MARKER}).*{_AGE_AND_SEX})")) & ~opens_with_marker
    from_age = text.str.replace(_pattern(rf"^.*?({_AGE_AND_SEX})"), "$1")
    return (
        narratives.fill_null("")
        .str.normalize("NFKC")
        .str.replace_many(_TYPESET)
        .str.replace_all(r"[\s\x00]{2,}|[^\S ]|\x00", " ")
        .to_frame("text")
        .lazy()
        .with_columns(
            marked=text.str.contains(_pattern(_MARKER)),
            text=pl.when((lead > 0) & ~late_age).then(from_age).otherwise(text),
        )
        .with_columns(text.str.replace(_pattern(rf"(?:{_MARKER}).*"), ""))
        .with_columns(text.str.replace_all(_pattern(_ANY_AGE_OR_SEX), " "))
        .with_columns(text.str.replace_all(r" {2,}", " ").str.strip_chars(" .,;:*^-/'"))
        .collect()
    )


def _pattern(source: str) -> str:
    # ASCII word boundaries keep the regex engine on its fast path.
    return "(?i)" + source.replace(r"\b", r"(?-u:\b)").replace(r"\W", "[^A-Z0-9]").replace(r"\w", "[A-Z0-9]")
