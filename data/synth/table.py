"""Generated emergency visits as one table. A hidden severity drives the vitals, the note and the admission."""

from pathlib import Path

import numpy as np
import polars as pl

COMPLAINTS = {
    "a twisted ankle": -0.8,
    "a sore throat": -0.6,
    "a cut to the hand": -0.6,
    "back pain": -0.3,
    "a headache": -0.1,
    "abdominal pain": 0.2,
    "a cough and fever": 0.3,
    "chest pain": 0.6,
    "shortness of breath": 0.7,
}
"""With what each adds to the severity."""
WORRYING = ("Looks pale and clammy.", "Newly confused, says the family.", "Too weak to stand.", "Drowsy on arrival.")
REASSURING = ("Alert and comfortable.", "Walked in unaided.", "Eating and drinking well.", "Chatting with staff.")
BACKGROUND = ("Lives alone.", "Came with a friend.", "No known allergies.", "Took paracetamol at home.")
TRIAGE_STEPS = (-1.5, -0.4, 0.8, 2.0)


def synth_table(folder: Path, size: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    patient = rng.integers(size, size=size)
    age = rng.integers(18, 92, size)[patient]
    complaint = rng.choice(list(COMPLAINTS), size)
    unwell = rng.normal(size=size)
    looks_ill = rng.random(size) < 0.25
    severity = 0.7 * unwell + 1.6 * looks_ill + (age - 55) / 40 + np.array([COMPLAINTS[name] for name in complaint])
    admitted = rng.logistic(size=size) < 1.5 * severity - 1.8

    days = rng.integers(2, 9, size)
    appearance = np.where(looks_ill, rng.choice(WORRYING, size), rng.choice(REASSURING, size))
    parts = zip(complaint, days, appearance, rng.choice(BACKGROUND, size), strict=True)
    visits = {
        "visit_id": [f"V{seed}{number:04}" for number in range(1, size + 1)],
        "mrn": [f"P{seed}{number:05}" for number in patient],
        "age": age,
        "sex": rng.choice(["F", "M"], size)[patient],
        "pulse": rng.normal(84 + 12 * unwell, 9).round().astype(int),
        "systolic_pressure": rng.normal(128 - 11 * unwell, 14).round().astype(int),
        "temperature": rng.normal(37 + 0.3 * unwell, 0.4).round(1),
        "note": ["Presents with {} for {} days. {} {}".format(*note) for note in parts],
        "triage_level": 5 - np.searchsorted(TRIAGE_STEPS, rng.normal(severity, 1.0)),
        "hours_in_department": rng.lognormal(1 + 0.5 * admitted, 0.5).round(1),
        "admitted": np.where(admitted, "yes", "no"),
    }
    pl.DataFrame(visits).write_csv(folder / "visits.csv")
