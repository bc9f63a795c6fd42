"""What the generators of MIMIC-III and MIMIC-IV share: the items, and the shifted years."""

import polars as pl

from chartfuse.data.synth.stays import Part

# Each variable's item in MetaVision and in CareVue. Both chart the temperature in Fahrenheit.
ITEMS = {
    "heart_rate": (220045, 211),
    "systolic_pressure": (220179, 455),
    "respiratory_rate": (220210, 618),
    "temperature": (223761, 678),
    "oxygen_saturation": (220277, 646),
    "lactate": (50813, 50813),
    "creatinine": (50912, 50912),
    "sodium": (50983, 50983),
}
URINE = pl.lit(100) + 10 * (pl.col("time").dt.minute().cast(pl.Int64) % 20)
DRUGS = ("Heparin", "Furosemide", "Docusate Sodium")
_SHIFTED = pl.col(pl.Datetime).dt.offset_by("47482d")  # by 130 years


def shifted(part: Part) -> Part:
    return Part(
        stays=part.stays.with_columns(_SHIFTED),
        events=part.events.with_columns(_SHIFTED),
        notes=part.notes.with_columns(_SHIFTED),
    )


def item(in_carevue: pl.Expr) -> pl.Expr:
    """An event's item id."""
    name = pl.col("name")
    metavision = name.replace_strict({variable: item for variable, (item, _) in ITEMS.items()})
    carevue = name.replace_strict({variable: item for variable, (_, item) in ITEMS.items()})
    return pl.when(in_carevue).then(carevue).otherwise(metavision)


def charted_value() -> pl.Expr:
    """An event's value, in its item's unit."""
    fahrenheit = (pl.col("value") * 1.8 + 32).round(1)
    return pl.when(pl.col("name") == "temperature").then(fahrenheit).otherwise(pl.col("value"))
