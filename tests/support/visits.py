"""A generated table of visits, with a column of each kind."""

from datetime import date, timedelta

import numpy as np
import polars as pl

COMPLAINTS = ("pain in the", "swelling of the", "rash on the", "cut to the", "burn of the", "numb", "stiff")
PARTS = ("arm", "leg", "hand", "foot", "head", "neck", "back", "knee", "hip", "chest")


def visits(size=300, seed=0):
    """`admitted` follows `pulse` and the word `shock` in `note`. Each patient has two visits."""
    rng = np.random.default_rng(seed)
    pulse = rng.normal(85, 15, size).round(1)
    shock = rng.random(size) < 0.3
    admitted = (pulse - 85) / 15 + 1.5 * shock + rng.normal(0, 1.5, size) > 0.8
    patients = np.arange(size) // 2
    return pl.DataFrame(
        {
            "visit_id": [f"V{seed}{number:04}" for number in rng.permutation(size)],
            "mrn": 700_001 + 1000 * seed + patients,
            "hospital": [f"H{patient % 10}" for patient in patients],
            "seen": [date(2020, 1, 1) + timedelta(days=int(7 * patient)) for patient in patients],
            "age": rng.integers(18, 90, size),
            "pulse": pulse,
            "sex": rng.choice(["F", "M"], size),
            "smoker": rng.choice(["yes", "no"], size),
            "complaint": [f"{rng.choice(COMPLAINTS)} {rng.choice(PARTS)}" for _ in range(size)],
            "note": [
                f"Came in by café after {rng.integers(2, 999)} hours, and is {'in shock' if sign else 'at ease'} now."
                for sign in shock
            ],
            "admitted": admitted.astype(int),
        }
    )
