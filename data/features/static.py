"""Static fields as scaled numbers and category ids, and as the words that hybrid fusion puts before the text."""

from typing import Self

import numpy as np
import polars as pl

from chartfuse.data.documents import Settings
from chartfuse.data.errors import InputError, nearest
from chartfuse.data.ragged import Array
from chartfuse.data.record import Wording
from chartfuse.data.settings import MIN_PATIENTS

AGE_BANDS = {1: "infant", 12: "child", 19: "teenager", 45: "young adult", 65: "middle-aged", float("inf"): "elderly"}


class Scale(Settings):
    """Robust scaling: a few impossible values neither move it nor reach the model at full size."""

    center: float
    spread: float

    @classmethod
    def fit(cls, values: Array) -> Self:
        low, lower, center, upper, high = np.quantile(values.astype(np.float64), [0.01, 0.25, 0.5, 0.75, 0.99])
        spread = (upper - lower) / 1.35 or (high - low) / 2 or 1.0
        return cls(center=float(f"{center:.4g}"), spread=float(f"{spread:.4g}"))


def standardise(values: Array, center: Array | float, spread: Array | float) -> Array:
    """Close to a z-score near the centre, and logarithmic far from it."""
    scaled: Array = 2 * np.arcsinh((values - center) / spread / 2)
    return scaled.astype(np.float32)


class StaticSpec(Settings):
    fields: list[str]
    """In the corpus's order."""
    numbers: dict[str, Scale]
    categories: dict[str, list[str]]
    wording: Wording

    @classmethod
    def fit(cls, values: pl.DataFrame, wording: Wording) -> Self:
        """`values` has a row per static value of the training samples, with its `patient_id`."""
        common = pl.col("patient_id").n_unique() >= MIN_PATIENTS
        numeric = values.drop_nulls("number").group_by("name").agg("number", common=common).filter("common")
        named = values.drop_nulls("category").group_by("name", "category").agg(common=common).filter("common")
        fields = (
            values.with_columns(place=pl.int_range(pl.len()).over("sample"))
            .group_by("name")
            .agg(pl.col("place").max(), common=common)
            .filter("common")
            .sort("place", "name")["name"]
            .to_list()
        )
        categories = named.sort("name", "category").group_by("name", maintain_order=True).agg("category")
        return cls(
            fields=fields,
            numbers={name: Scale.fit(np.array(numbers)) for name, numbers, _ in numeric.sort("name").iter_rows()},
            categories=dict(categories.iter_rows()),
            wording={name: words for name, words in wording.items() if name in fields},
        )

    def encode(self, values: pl.DataFrame, count: int) -> dict[str, Array]:
        """A missing number is NaN. A category that is missing, rare or new is 0."""
        numbers = np.full((count, len(self.numbers)), np.nan, np.float32)
        categories = np.zeros((count, len(self.categories)), np.int32)
        by_name = {name: rows for (name,), rows in values.partition_by("name", as_dict=True).items()}
        for column, (name, scale) in enumerate(self.numbers.items()):
            rows = by_name.get(name, values.clear())
            numbers[rows["sample"], column] = standardise(rows["number"].to_numpy(), scale.center, scale.spread)
        first = 1
        for column, (name, known) in enumerate(self.categories.items()):
            rows, ids = by_name.get(name, values.clear()), {value: first + n for n, value in enumerate(known)}
            categories[rows["sample"], column] = rows["category"].replace_strict(ids, default=0).to_numpy()
            first += len(known)
        return {"numbers": numbers, "categories": categories}

    def verbalise(self, values: pl.DataFrame, count: int, fields: list[str] | None) -> list[str]:
        """A few words per sample. A coded field says its code's words, and any other its name and value."""
        fields = self.fields if fields is None else fields
        if unknown := next((name for name in fields if name not in self.fields), None):
            raise InputError(f"text.fields: the training split has no field {unknown}. {nearest(unknown, self.fields)}")
        coded = {f"{name}={code}": words for name, codes in self.wording.items() for code, words in codes.items()}
        name, category = pl.col("name"), pl.col("category")
        band = pl.coalesce(pl.when(pl.col("number") < end).then(pl.lit(word)) for end, word in AGE_BANDS.items())
        phrase = (
            pl.when(name.is_in(list(self.wording)))
            .then((name + "=" + category).replace_strict(coded, default=None, return_dtype=pl.String))
            .when((name.str.to_lowercase() == "age") & category.is_null())
            .then(band)
            .otherwise(name.str.replace_all("_", " ") + " " + category)
        )
        place = name.replace_strict({field: n for n, field in enumerate(fields)}, default=None, return_dtype=pl.Int32)
        phrases = values.select("sample", place=place, phrase=phrase).drop_nulls().filter(pl.col("phrase") != "")
        joined = phrases.sort("sample", "place").group_by("sample").agg(pl.col("phrase").str.join(" "))
        return pl.repeat("", count, eager=True).scatter(joined["sample"], joined["phrase"]).to_list()
