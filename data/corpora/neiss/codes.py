"""NEISS's coded fields: the words that the model reads for each code, and the labels that files may hold instead."""

import re
from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from chartfuse.data.record import Wording
from chartfuse.data.tables.cells import Cells

# Each code has its words, then other labels for it, between bars. A code without words means "not stated".
# A label also matches with its words in another order, or cut short: "Burns, Elec" is an electrical burn.
_UNKNOWN = (
    "|unk|unknown|n.s.|not stated|not recorded|not specified|none listed|unk/not stated|n.s./unk"
    "|not stated in ed record"
)
_NO = "|no|no/unk|no/unknown|false"
CODES: dict[str, dict[int, str]] = {
    "sex": {0: _UNKNOWN, 1: "male|m", 2: "female|f", 3: "gender diverse|gender diverse & intersex|non-binary/other"},
    "race": {
        0: _UNKNOWN,
        1: "white",
        2: "black|black/african american|african american",
        3: "other race|other|other/mixed race|hispanic",  # coders enter Hispanic as 3, and name it in Other_Race
        4: "asian",
        5: "american indian|american indian/alaska native",
        6: "pacific islander|native hawaiian/pacific islander",
    },
    "hispanic": {
        0: _UNKNOWN,
        1: "hispanic|yes|hispanic/latino",
        2: "|no|not hispanic|non-hispanic|not hispanic/latino|non-hispanic/latino",
    },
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
        9: "sports|place of recreation or sports|sports/recreation",
    },
    "fire": {
        0: "|no/?|no fire|no fire involved|no fire involvement|no fire/flame/smoke|no fire or no flame/smoke spread"
        "|no fire involved or fire involvement not recorded",
        1: "fire attended|fd|fire dept attended|fire department attended",
        2: "fire unattended|no fd|fire dept did not attend|fire department did not attend",
        3: "fire|? fd|fire dept attendance not recorded|fire department attendance not recorded"
        "|fire dept attendence not recorded",
        4: "motor vehicle|mv",
    },
    "alcohol": {0: _NO, 1: "alcohol|yes|true"},
    "drug": {0: _NO, 1: "drugs|yes|true"},
    "body_part": {
        0: "internal",
        30: "shoulder",
        31: "upper trunk",
        32: "elbow",
        33: "lower arm",
        34: "wrist",
        35: "knee",
        36: "lower leg",
        37: "ankle",
        38: "pubic region",
        75: "head",
        76: "face",
        77: "eyeball|eye",
        79: "lower trunk",
        80: "upper arm",
        81: "upper leg",
        82: "hand",
        83: "foot",
        84: "much of body|25-50% of body",
        85: "whole body|all parts body|all of body|>50% of body",
        87: _UNKNOWN,
        88: "mouth",
        89: "neck",
        92: "finger",
        93: "toe",
        94: "ear",
    },
    "diagnosis": {
        41: "ingestion|ingested foreign object|ingested object",
        42: "aspiration|aspirated foreign object|aspirated object",
        46: "electrical burn",
        47: "unspecified burn|burn, not specified",
        48: "scald|burn, scald",
        49: "chemical burn",
        50: "amputation",
        51: "thermal burn",
        52: "concussion",
        53: "contusion or abrasion",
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
        64: "strain or sprain",
        65: "anoxia",
        66: "hemorrhage",
        67: "electric shock",
        68: "poisoning",
        69: "submersion|submersion (including drowning)",
        71: "other|other/not stated",
        72: "avulsion",
        73: "radiation|burns, radiation",
        74: "dermatitis or conjunctivitis",
    },
    "disposition": {
        0: "|no injury",
        1: "released|treated and released|treated/examined and released|examined and released|discharged"
        "|treated and released, or examined and released without treatment",
        2: "transferred|treated and transferred|treated and transferred to another hospital",
        4: "admitted|hospitalized|treated and admitted|treated and admitted/hospitalized"
        "|treated and admitted for hospitalization|treated and admitted for hospitalization (within same facility)",
        5: "held|observation|held for observation|held for observation (includes admitted for observation)",
        6: "left|lwbs|ama|left without being seen|left against medical advice"
        "|left without being seen/left against medical advice",
        8: "died|fatality|doa|fatality incl. doa, died in er|fatality, including doa, died in the ed"
        "|fatality, including doa, died in the ed, died after admission",
        9: f"{_UNKNOWN}|unknown, not stated",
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
    "DISP": "disposition",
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
        self._labels = {field: _Labels() for field in CODES}
        for field, codes in CODES.items():
            for code, labels in codes.items():
                for label in filter(None, labels.split("|")):
                    self._labels[field].add(label, code)
        self.wording: Wording = {
            field: {str(code): labels.split("|")[0] for code, labels in codes.items()} for field, codes in CODES.items()
        }

    def learn(self, formats: Cells) -> None:
        """Take labels and product names from a NEISS_FMT table."""
        for field, code, label in _entries(formats):
            self._labels[field].add(label, code)
            if field == "product":
                self.wording[field][str(code)] = _QUALIFIERS.sub("", label.lower()).strip(" ,")

    def decode(self, words: pl.Series, field: str) -> pl.Series:
        """A column's codes, whether it holds `57`, `57 - FRACTURE` or `Fracture`. An unknown label is null."""
        codes = {word: self._code(field, word) for word in words.unique().drop_nulls()}
        return words.replace_strict(codes, default=None, return_dtype=pl.Int64).cast(pl.Int64)

    def _code(self, field: str, word: str) -> int | None:
        if match := _LEADING_CODE.match(re.sub(r"^'|(?<=^\d)[,. ](?=\d{3}$)", "", word)):
            return int(match[1])
        return self._labels[field].find(word)


class _Labels:
    """One field's labels, and the code that a spelling of one stands for."""

    def __init__(self) -> None:
        self._exact: dict[str, int] = {}
        self._by_stems: defaultdict[tuple[str, ...], list[tuple[list[str], int]]] = defaultdict(list)

    def add(self, label: str, code: int) -> None:
        self._exact.setdefault(_label_key(label), code)
        words = _words(label)
        self._by_stems[_stems(words)].append((words, code))

    def find(self, spelling: str) -> int | None:
        if _label_key(spelling) in self._exact:
            return self._exact[_label_key(spelling)]
        words = _words(spelling)
        codes = {
            code
            for label, code in self._by_stems.get(_stems(words), [])
            if all(whole.startswith(word) for word, whole in zip(words, label, strict=True))
        }
        return codes.pop() if len(codes) == 1 else None


def _entries(formats: Cells) -> Iterator[tuple[str, int, str]]:
    names = formats.words("format").str.to_uppercase()
    codes = formats.numbers("code", strict=False)
    labels = formats.words("label")
    for name, code, label in zip(names, codes, labels, strict=True):
        if name in FORMAT_NAMES and code is not None and label:
            yield FORMAT_NAMES[name], int(code), _LEADING_CODE.sub("", label)


def _label_key(label: str) -> str:
    return re.sub(r"[^a-z0-9?]", "", label.lower())


def _words(label: str) -> list[str]:
    """Sorted, singular and without joining words: `Strains or Sprains` gives `sprain`, `strain`."""
    words = re.findall(r"[a-z0-9]+|[?<>]", label.lower())
    return sorted(re.sub(r"(?<=...)s$", "", word) for word in words if word not in ("or", "and", "of"))


def _stems(words: list[str]) -> tuple[str, ...]:
    return tuple(word[:3] for word in words)
