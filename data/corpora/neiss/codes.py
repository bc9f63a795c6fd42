"""NEISS's coded fields: the words that the model reads for each code, and the labels that files may hold instead."""

import re
from collections.abc import Iterator

import polars as pl

from chartfuse.data.record import Wording
from chartfuse.data.tables.cells import Cells

# Each code has its words, then other labels for it, between bars. A code without words means "not stated".
_UNKNOWN = "|unk|unknown|n.s.|not stated|not recorded|none listed|unk/not stated|not stated in ed record"
_NO = "|no|no/unk|no/unknown|false"
CODES: dict[str, dict[int, str]] = {
    "sex": {0: _UNKNOWN, 1: "male|m", 2: "female|f", 3: "gender diverse|gender diverse & intersex|non-binary/other"},
    "race": {
        0: _UNKNOWN,
        1: "white",
        2: "black|black/african american",
        3: "other race|other|other/mixed race",
        4: "asian",
        5: "american indian|american indian/alaska native",
        6: "pacific islander|native hawaiian/pacific islander",
    },
    "hispanic": {0: _UNKNOWN, 1: "hispanic|yes", 2: "|no"},
    "location": {
        0: _UNKNOWN,
        1: "home",
        2: "farm|farm/ranch",
        3: "apartment|apart.",
        4: "street|street or highway",
        5: "public|other public property",
        6: "mobile home|mobile|mobile/manufactured home|manufactured (mobile) home",
        7: "industrial|indst.|industrial place",
        8: "school|school/daycare",
        9: "sports|place of recreation or sports|sports or recreation place",
    },
    "fire": {
        0: "|no/?|no fire|no fire involved|no fire or no flame/smoke spread",
        1: "fire attended|fd",
        2: "fire unattended|no fd",
        3: "fire|? fd",
        4: "motor vehicle|mv",
    },
    "alcohol": {0: _NO, 1: "alcohol|yes|true"},
    "drug": {0: _NO, 1: "drugs|yes|true"},
    "body_part": {
        0: "internal",
        30: "shoulder",
        31: "upper trunk|trunk, upper",
        32: "elbow",
        33: "lower arm|arm, lower",
        34: "wrist",
        35: "knee",
        36: "lower leg|leg, lower",
        37: "ankle",
        38: "pubic region",
        75: "head",
        76: "face",
        77: "eyeball",
        79: "lower trunk|trunk, lower",
        80: "upper arm|arm, upper",
        81: "upper leg|leg, upper",
        82: "hand",
        83: "foot",
        84: "much of body|25-50% of body",
        85: "whole body|all parts body|all parts of body|all of body|>50% of body",
        87: _UNKNOWN + "|not stated/unk",
        88: "mouth",
        89: "neck",
        92: "finger",
        93: "toe",
        94: "ear",
    },
    "diagnosis": {
        41: "ingestion|ingested foreign object",
        42: "aspiration|aspirated foreign object",
        46: "electrical burn|burn, electrical|burns, electrical",
        47: "unspecified burn|burn, not spec.|burns, not specified",
        48: "scald|burn, scald|burns, scald",
        49: "chemical burn|burn, chemical|burns, chemical",
        50: "amputation",
        51: "thermal burn|burns, thermal|burn, thermal",
        52: "concussion|concussions",
        53: "contusion or abrasion|contusions, abr.|contusions, abrasions",
        54: "crushing",
        55: "dislocation",
        56: "foreign body",
        57: "fracture",
        58: "hematoma",
        59: "laceration",
        60: "dental injury",
        61: "nerve damage",
        62: "internal injury|internal organ injury",
        63: "puncture",
        64: "strain or sprain|strain, sprain",
        65: "anoxia",
        66: "hemorrhage",
        67: "electric shock",
        68: "poisoning",
        69: "submersion",
        71: "other|other/not stated|other or not stated",
        72: "avulsion",
        73: "radiation|burns, radiation",
        74: "dermatitis or conjunctivitis|derma/conjunct|dermatitis, conjunctivitis",
    },
    "product": {},
}
FORMAT_NAMES = {
    "SEX": "sex",
    "GENDER": "sex",
    "RACE": "race",
    "HISP": "hispanic",
    "LOC": "location",
    "FIRE": "fire",
    "BDYPT": "body_part",
    "DIAG": "diagnosis",
    "PROD": "product",
}
FORMAT_COLUMNS = {
    "format": ["Format name", "FMTNAME"],
    "code": ["Starting value for format", "START"],
    "label": ["Format value label", "LABEL"],
}
_LEADING_CODE = re.compile(r"^(\d+)(?:[.,]0+$|$|\s*[-–=:]\s+)")
_QUALIFIERS = re.compile(r"\s*\(.*?(\)|$)|,? (other or )?(not spec.*|not elsewhere.*|n\.?s\.?$|n\.?e\.?c\.?$)")


class Codebook:
    def __init__(self) -> None:
        self._codes = {
            field: {_plain(label): code for code, labels in codes.items() for label in labels.split("|") if label}
            for field, codes in CODES.items()
        }
        self.wording: Wording = {
            field: {str(code): labels.split("|")[0] for code, labels in codes.items()} for field, codes in CODES.items()
        }

    def learn(self, formats: Cells) -> None:
        """Take labels and product names from a NEISS_FMT table."""
        for field, code, label in _entries(formats):
            self._codes[field].setdefault(_plain(label), code)
            if field == "product":
                self.wording[field][str(code)] = _QUALIFIERS.sub("", label.lower()).strip(" ,")

    def decode(self, cells: Cells, column: str, field: str) -> pl.Series:
        """A column's codes, whether it holds `57`, `57 - FRACTURE` or `Fracture`."""
        words = cells.words(column)
        words = words.set(words.str.to_lowercase().eq_missing("na before 2019"), None)
        known = {word: self._code(field, word) for word in words.unique().drop_nulls()}
        codes = words.replace_strict(known, default=None, return_dtype=pl.Int64).cast(pl.Int64)
        problem = "it is not a NEISS code or a known label. Give the codes, or add the NEISS_FMT table to the paths"
        cells.refuse(column, codes.is_null() & words.is_not_null(), problem)
        return codes

    def _code(self, field: str, word: str) -> int | None:
        if match := _LEADING_CODE.match(re.sub(r"^'|(?<=^\d)[,. ](?=\d{3}$)", "", word)):
            return int(match[1])
        return self._codes[field].get(_plain(word))


def _entries(formats: Cells) -> Iterator[tuple[str, int, str]]:
    columns = formats.words("format").str.to_uppercase(), formats.numbers("code", strict=False), formats.words("label")
    for name, code, label in zip(*columns, strict=True):
        if name in FORMAT_NAMES and code is not None and label:
            yield FORMAT_NAMES[name], int(code), _LEADING_CODE.sub("", label)


def _plain(label: str) -> str:
    return re.sub(r"[^a-z0-9?]", "", label.lower())
