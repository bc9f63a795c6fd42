"""Generated NEISS cases. The story and the body part each tell part of the diagnosis.

The diagnosis and the age tell part of the disposition, which some narratives state.
"""

import random
from datetime import date, timedelta
from pathlib import Path

import polars as pl

from chartfuse.data.corpora.neiss.codes import CODES

HEADER = (
    "CPSC_Case_Number Treatment_Date Age Sex Race Other_Race Hispanic Body_Part Diagnosis Other_Diagnosis Body_Part_2 "
    "Diagnosis_2 Other_Diagnosis_2 Disposition Location Fire_Involvement Product_1 Product_2 Product_3 Alcohol Drug "
    "Narrative_1 Stratum PSU Weight"
)
PRODUCTS = {464: "KNIVES", 1333: "SKATEBOARDS", 1842: "STAIRS OR STEPS", 4076: "BEDS", 5040: "BICYCLES"}
HEAD = (75, 76)
JOINTS = (34, 35, 37)
LIMBS = (33, 36, 82, 92)
# Ways to tell a story, and its diagnosis on the head, on a joint and on a limb.
STORIES = (
    (("FELL OFF THE {}", "WAS THROWN FROM THE {}", "FELL FROM THE TOP OF THE {}"), (62, 57, 57)),
    (("SLIPPED AND TWISTED NEAR THE {}", "LANDED WRONG BY THE {}"), (52, 64, 53)),
    (("WAS CAUGHT ON A SHARP EDGE OF THE {}", "BLED AFTER GRABBING THE BROKEN {}"), (59, 59, 59)),
    (("BUMPED INTO THE {}", "WAS STRUCK BY THE {}"), (52, 53, 53)),
    (("SPILLED HOT SOUP BESIDE THE {}", "KNOCKED BOILING WATER OVER THE {}"), (48, 48, 48)),
)
DETAILS = ("", " YESTERDAY", " AT HOME LAST NIGHT", " WHILE PLAYING WITH FRIENDS", ", C/O PAIN AND SWELLING, NO LOC")
AGES = ("{}YO{}", "{} YO{}", "{} YO {}", "{}Y{}", "{} Y/O {}")
MARKERS = (". DX: ", " DX ", "DX:", " DX- ", " D X ", ">>")
ENDINGS = {1: ". D/C HOME", 2: ", TRANSFERRED", 4: ". PT ADMITTED", 5: ", HELD FOR OBS", 6: ". LWBS", 8: ". PT EXPIRED"}


def synth_neiss(folder: Path, size: int, seed: int) -> None:
    rng = random.Random(seed)
    cases = pl.DataFrame([_case(220_000_000 + seed * 10_000_000 + number, rng) for number in range(size)])
    columns = [pl.col(name) if name in cases.columns else pl.lit(None).alias(name) for name in HEADER.split()]
    cases.select(columns).write_csv(folder / "neiss2022.tsv", separator="\t", line_terminator="\r\n")

    formats = {
        "Format name": "PROD",
        "Starting value for format": list(PRODUCTS),
        "Ending value for format": list(PRODUCTS),
        "Format value label": [f"{code} - {name}" for code, name in PRODUCTS.items()],
    }
    pl.DataFrame(formats).write_csv(folder / "NEISS_FMT.TXT", separator="\t", line_terminator="\r\n")


def _case(number: int, rng: random.Random) -> dict[str, object]:
    tellings, diagnoses = rng.choice(STORIES)
    region = rng.randrange(3)
    diagnosis = diagnoses[region] if rng.random() < 0.9 else rng.choice((53, 57, 71))
    product = rng.choice(list(PRODUCTS))
    sex = rng.choice((1, 2))
    age = rng.randint(201, 223) if rng.random() < 0.05 else rng.randint(2, 95)  # 201 to 223 are months

    letter = "MF"[sex - 1]
    opening = f"{age - 200}MO{letter}" if age > 200 else rng.choice(AGES).format(age, letter)
    story = rng.choice(tellings).format(PRODUCTS[product].split()[0]) + rng.choice(DETAILS)
    marker = rng.choice(MARKERS) if rng.random() < 0.95 else " WITH "
    diagnosis_words = CODES["diagnosis"][diagnosis].split("|")[0].upper()
    disposition, ending = _disposition(number, diagnosis, age)

    return {
        "CPSC_Case_Number": number,
        "Treatment_Date": f"{date(2022, 1, 1) + timedelta(rng.randrange(365)):%m/%d/%Y}",
        "Age": age,
        "Sex": sex,
        "Race": rng.choice((0, 1, 1, 2, 3, 4)),
        "Hispanic": rng.choice((0, 1, 2, 2)),
        "Body_Part": rng.choice((HEAD, JOINTS, LIMBS)[region]),
        "Diagnosis": diagnosis,
        "Other_Diagnosis": "PAIN" if diagnosis == 71 else "",
        "Disposition": disposition,
        "Location": rng.choice((0, 1, 1, 4, 8, 9)),
        "Fire_Involvement": 0,
        "Product_1": product,
        "Product_2": 0,
        "Product_3": 0,
        "Alcohol": int(18 < age < 200 and rng.random() < 0.05),
        "Drug": 0,
        "Narrative_1": f"{opening} {story}{marker}{diagnosis_words}{ending}",
        "Stratum": rng.choice("CSMLV"),
        "PSU": rng.randint(1, 100),
        "Weight": round(rng.uniform(5, 90), 4),
    }


def _disposition(number: int, diagnosis: int, age: int) -> tuple[int, str]:
    """Its code, and the words for it that end the narrative."""
    rng = random.Random(number)
    risk = 0.03 + 0.4 * (diagnosis in (57, 62)) + 0.3 * (65 <= age < 200)
    if rng.random() < risk:
        (code,) = rng.choices((2, 4, 5, 8), (15, 75, 9, 1))
    else:
        code = 6 if rng.random() < 0.02 else 1
    return code, ENDINGS[code] if rng.random() < 0.3 else ""
