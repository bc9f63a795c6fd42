"""The words in which a NEISS narrative states how the visit ended, as patterns that cut them out.

A statement is cut with all that follows it, since "ADMITTED FOR SYNCOPE" would still tell by "FOR SYNCOPE". One that
opens the narrative is cut alone. The patterns have no look-around, so an innocent use of the same words is matched
first, and put back as the first group.
"""

import re

_EDGE = r"(?-u:\b)"
_GAP = "[^A-Z0-9]"


def _words(*spellings: str) -> str:
    """Any of them, where `_` is a gap. Older files break a word anywhere, so a long one may hold a space: ADM ITTED."""
    broken = re.sub("[A-Z]{5,}", lambda word: " ?".join(word[0]), "|".join(spellings))
    return f"(?:{broken.replace('_', f'{_GAP}*')})"


_CLAUSE_END = rf"{_EDGE} *(?:[^A-Z0-9 ]|$)"
_REST_OF_WORD = "[A-Z']*"
_TRANSFER = _words("TRANFER", "TRANSF", "TRNSF", "TXFR", "XFER") + _REST_OF_WORD
_ADMITTED = _words("ADMITED", "AMITTED", "ADMITTE", "ADMT+ED", "ADMITTTED")
_FURNITURE = _words("BED", "CHAIR", "WHEEL", "W/?C", "TOILET", "TOLIET", "COMMODE", "POTTY", "WALKER", "COUCH", "CAR")

_STATEMENTS = (
    _words("ADMITTED", "DMITTED"),  # also where it is glued to the word before
    _EDGE + _ADMITTED,
    _EDGE + _words("ADMIT", "ADMI", "ADM", "ADM'?D", "ADMISSION", "HOSPITALIZED", "HOSPITALISED") + _EDGE,
    _EDGE + _words("TO_(?:THE_)?(?:O[.]?R|SURGERY|[PNSM]?ICU|OPERATING|CATH_LAB|BURN_(?:UNIT|CENTER|CTR))") + _EDGE,
    _EDGE + _TRANSFER,
    _EDGE + _words("TRANS_TO", "AIR_LIFTED_TO", "FLOWN_TO", "LIFE_FLIGHT(?:ED)?_TO") + _EDGE,
    _EDGE + _words("SENT_TO_(?:AN)?OTHER", "SENT_TO_TRAUMA") + _EDGE,
    _EDGE + _words("OBS", "OBSV", "OBSERVATION", "TO_OBSERVE", "KEPT_OVERNIGHT", "HELD_OVERNIGHT") + _EDGE,
    _EDGE + _words("EXPIRED", "DEAD", "FATAL") + _CLAUSE_END,
    _EDGE + _words("(?:PT|PATIENT|S?HE)_EXPIRED", "EXPIRED_(?:IN|AT|ON)", "DEAD_ON_ARRIVAL", "FOUND_DEAD") + _EDGE,
    _EDGE + _words("DIED", "DECEASED", "D[.]?O[.]?A", "PRONOUNCED", "FATALITY", "PASSED_AWAY", "CODED") + _EDGE,
    _EDGE + _words("TIME_OF_DEATH", "MORGUE", "CORONER", "AUTOPSY") + _EDGE,
    _EDGE + _words("LWBS", "LWOBS?", "LWOT", "LWT", "AMA", "ELOPED", "AGAINST_MEDICAL") + _EDGE,
    _EDGE + _words("LEFT_(?:W/?O|W/?OUT|WITHOUT|BEFORE|PRIOR|AMA|AGAINST|(?:THE_)?E[DR])") + _EDGE,
    _EDGE + _words("(?:W/?O|W/?OUT|WITHOUT)_BEING_SEEN") + _EDGE,
    _EDGE + _words("D/C(?:'?E?D)?", "DC'?E?D", "DC_HOME", "DISCHARGED", "(?:AT|FOR|UPON)_DISCHARGE") + _EDGE,
    _EDGE + _words("DISCHARGE_(?:TO_)?HOME", "RELEASED_(?:TO_)?HOME", "TREATED_(?:AND_)?RELEASED") + _EDGE,
    _EDGE + _words("RELEASED", "SENT_HOME") + _CLAUSE_END,
)
_INNOCENT = (
    _words("ADMITS"),
    _words("ADMITTED_(?:TO_)?(?:DRINK|SMOK|US|TAK|HAV|EAT)ING", "ADMITTED_(?:TO_)?(?:ETOH|ALCOHOL|THAT)"),
    _words("TRANSFERRING", "TRANSFERING", "TRANFERR?ING"),
    _words("BEING", "TO", "WHILE", "DURING", "SELF") + " +" + _TRANSFER,
    _TRANSFER + " +" + _words("FROM", "OUT_OF", "OFF", "(?:HIM|HER)?SELF", "BENCH", "BOARD"),
    _TRANSFER + " +" + _words("(?:IN|ON)?TO_(?:A_|THE_|HIS_|HER_)?") + _FURNITURE + _EDGE,
    _words("VAG(?:INAL)?", "PURULENT", "PUS", "BLOODY", "EYE", "EAR", "NASAL") + " +D/C",
    _words("GUN", "RIFLE", "PISTOL") + "(?: +WAS)? +" + _words("DISCHARGED"),
)
# What would be left hanging before a statement, and tell of it: "HIP FX PT" is followed by "ADMITTED".
_LEAD_IN = _words(
    *("PT", "PAT", "PATIENT", "CHILD", "HE", "SHE", "WAS", "IS", "AND", "BUT", "THEN", "NOW", "LATER", "WILL", "BE"),
    *("PLACED", "HELD", "KEPT", "TAKEN", "WENT", "SENT", "IN", "FOR", "AT", "TO", "ON", "OK", "STABLE", "TREATED"),
)

_STATEMENT = f"(?:{'|'.join(_STATEMENTS)})"
_INNOCENT_USE = f"{_EDGE}(?:{'|'.join(_INNOCENT)})"
_LEAD_INS = f"(?:{_EDGE}{_LEAD_IN}{_GAP}+)*"
_OPENING = f"^{_GAP}*{_LEAD_INS}"
_WHERE_OR_WHY = f"(?:{_GAP}*(?:(?:TO|IN)(?: THE)? [A-Z]+|FOR|WITH|HOME){_EDGE})*"

CUTS = tuple(
    f"(?i){pattern}"
    for pattern in (
        f"({_OPENING}{_INNOCENT_USE})|{_OPENING}{_STATEMENT}{_WHERE_OR_WHY}{_GAP}*",
        f"({_LEAD_INS}{_INNOCENT_USE})|{_LEAD_INS}{_STATEMENT}.*",
        f"{_GAP}+$",  # from every narrative, so that a last comma tells nothing either
    )
)
"""Each match of each, in turn, is replaced by its first group."""
