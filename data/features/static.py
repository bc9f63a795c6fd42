"""Static fields as scaled numbers and category ids, and as the words that hybrid fusion puts before the text."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Self

import numpy as np
import polars as pl

from chartfuse.data.base import limits
from chartfuse.data.base.documents import Settings
from chartfuse.data.base.errors import InputError, nearest
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.lookups import distinct, looked_up
from chartfuse.data.base.ragged import Array
from chartfuse.data.base.spellings import in_usual_spellings, respelled, speller
from chartfuse.data.features.scales import Scale, standardise
from chartfuse.data.record import Wording
from chartfuse.data.tables.cells import BLANKS
from chartfuse.data.tasks.identity import AGE_NAMES

AGE_BANDS = {1: "infant", 12: "child", 19: "teenager", 45: "young adult", 65: "middle-aged", float("inf"): "elderly"}
PAIRED = "\x1f"
BLANK = pl.col("category").is_in([spelling for word in BLANKS for spelling in (word, word.title(), word.upper())])


class StaticSpec(Settings):
    fields: list[str]
    """In the corpus's order."""
    numbers: dict[str, Scale]
    categories: dict[str, list[str]]
    """The known values of each field that is not a number, and of each number with a reference range."""
    ranges: dict[str, list[float]]
    wording: Wording
    any_case: bool = False
    """Whether fields and categories match in any letter case. In format 1 they do not."""

    @classmethod
    def fit(cls, values: pl.DataFrame, ranges: dict[str, list[float]], wording: Wording, any_case: bool) -> Self:
        """`values` has a row per static value of the training samples."""
        if any_case:
            values = values.with_columns(in_usual_spellings(values["name"]))
            values = _per_field(values, in_usual_spellings)

        fields = _common_fields(values)
        numeric = fields.filter("numeric").sort("name")
        numbers = {
            name: Scale.fit(amounts.to_numpy())
            for name, amounts in zip(numeric["name"], numeric["number"], strict=True)
        }

        ranged_fields = respelled(pl.Series(list(ranges), dtype=pl.String), numbers)
        ranges = dict(zip(ranged_fields, ranges.values(), strict=True))
        if stray := next((name for name in ranges if name not in numbers), None):
            raise InputError(f"static.ranges: the training split has no number {stray}. {nearest(stray, numbers)}")

        spec = cls(
            fields=fields["name"].to_list(),
            numbers=numbers,
            categories={},
            ranges=ranges,
            wording={name: words for name, words in wording.items() if name in fields["name"]},
            any_case=any_case,
        )
        return spec.model_copy(update={"categories": _common_categories(spec._binned(values))})

    def extended(self, values: pl.DataFrame, wording: Wording) -> Self:
        """With the fields and categories that another training split adds. A known field keeps its kind and scale."""
        values = self.spelled(values)
        is_known = pl.col("name").is_in(self.fields)
        new = self.fit(values.filter(~is_known), {}, wording, self.any_case)

        known_values = values.filter(is_known)
        if self.any_case:
            known_values = _per_field(known_values, in_usual_spellings)
        categories = dict(self.categories)
        for name, common in _common_categories(self._binned(known_values)).items():
            categories[name] = sorted({*categories.get(name, ()), *common})

        joined = {
            "fields": self.fields + new.fields,
            "numbers": self.numbers | new.numbers,
            "categories": categories | new.categories,
            "wording": self.wording | new.wording,
        }
        return self.model_copy(update=joined)

    def encode(self, values: pl.DataFrame, count: int) -> dict[str, Array]:
        """A missing number is NaN. A category that is missing, rare or new is 0."""
        values = self._binned(self.spelled(values))
        samples = values["sample"].to_numpy()

        numbers = np.full((count, len(self.numbers)), np.nan, np.float32)
        places = _places(values["name"], self.numbers)
        rows = np.flatnonzero(places >= 0)
        columns = places[rows]
        centers = np.array([scale.center for scale in self.numbers.values()])
        spreads = np.array([scale.spread for scale in self.numbers.values()])
        amounts = values["number"].to_numpy()[rows]
        numbers[samples[rows], columns] = standardise(amounts, centers[columns], spreads[columns])

        categories = np.zeros((count, len(self.categories)), np.int32)
        places = _places(values["name"], self.categories)
        rows = np.flatnonzero(places >= 0)
        known = (name + PAIRED + value for name, known in self.categories.items() for value in known)
        categories[samples[rows], places[rows]] = _places(_pairs(values), known)[rows] + 1
        return {"numbers": numbers, "categories": categories}

    def verbalise(self, values: pl.DataFrame, count: int, fields: list[str] | None) -> list[str]:
        """A few words per sample: a code's words, an age's band, or a field's name with its category or range."""
        fields = self.fields if fields is None else list(respelled(pl.Series(fields, dtype=pl.String), self.fields))
        if unknown := next((name for name in fields if name not in self.fields), None):
            raise InputError(f"text.fields: the training split has no field {unknown}. {nearest(unknown, self.fields)}")

        place_of = {field: place for place, field in enumerate(fields)}
        place = pl.col("name").replace_strict(place_of, default=None, return_dtype=pl.Int32)
        phrases = self._binned(self.spelled(values)).select("sample", place=place, phrase=self._phrase()).drop_nulls()
        phrases = phrases.filter(pl.col("phrase") != "").sort("sample", "place")
        joined = phrases.group_by("sample").agg(pl.col("phrase").str.join(" "))
        return pl.repeat("", count, eager=True).scatter(joined["sample"], joined["phrase"]).to_list()

    def spelled(self, values: pl.DataFrame) -> pl.DataFrame:
        """Static values with the model's spelling of each field and category that it knows."""
        if self.any_case:
            values = values.with_columns(respelled(values["name"], self.fields))

        pairs = _pairs(values)
        spellers = cache(self._speller)
        changes = {}
        for pair in distinct(pairs):
            field, _, category = pair.partition(PAIRED)
            if (spelled := spellers(field)(category)) not in (None, category):
                changes[pair] = spelled
        if not changes:
            return values
        return values.with_columns(category=looked_up(pairs, changes, None, pl.String).fill_null(values["category"]))

    def _speller(self, field: str) -> Callable[[str], str | None]:
        known = dict.fromkeys([*self.categories.get(field, ()), *self.wording.get(field, ())])
        if self.any_case:
            return speller(known)
        # Format 1's readers stored them in lower case.
        return lambda category: next((word for word in (category, category.lower()) if word in known), None)

    def _phrase(self) -> pl.Expr:
        coded = {f"{name}={code}": words for name, codes in self.wording.items() for code, words in codes.items()}
        name = pl.col("name")
        category = pl.col("category")
        band = pl.coalesce(pl.when(pl.col("number") < end).then(pl.lit(word)) for end, word in AGE_BANDS.items())
        return (
            pl.when(name.is_in(list(self.wording)))
            .then((name + "=" + category).replace_strict(coded, default=None, return_dtype=pl.String))
            .when(name.str.to_lowercase().is_in(AGE_NAMES) & name.is_in(list(self.numbers)))
            .then(band)
            .otherwise(name.str.replace_all("_", " ") + " " + category)
        )

    def _binned(self, values: pl.DataFrame) -> pl.DataFrame:
        """A number's category is where it lies in its reference range, if it has one.

        A word among a field's numbers, such as stage `4a`, is a category too, except in format 1.
        """
        name = pl.col("name")
        number = pl.col("number")
        is_category = ~name.is_in(list(self.numbers))
        if self.any_case:
            is_category |= number.is_null() & ~BLANK
        bins = [pl.when(is_category).then("category")]
        for field, ends in self.ranges.items():
            low = (number < min(ends)) & (len(ends) > 1)
            place = pl.when(number > max(ends)).then(pl.lit("high")).when(low).then(pl.lit("low"))
            bins.append(pl.when((name == field) & number.is_not_null()).then(place.otherwise(pl.lit("normal"))))
        return values.with_columns(category=pl.coalesce(bins))


def _pairs(values: pl.DataFrame) -> pl.Series:
    """Each value's field and category as one text."""
    return values["name"] + PAIRED + values["category"]


def _places(words: pl.Series, known: Iterable[str]) -> Array:
    """Each word's place among `known`, or -1."""
    return looked_up(words, {word: place for place, word in enumerate(known)}, -1, pl.Int32).to_numpy()


def _common_fields(values: pl.DataFrame) -> pl.DataFrame:
    """The fields that enough patients have, in the corpus's order: each one's numbers, and whether it is `numeric`."""
    return (
        values.with_columns(place=pl.int_range(pl.len()).over("sample"))
        .group_by("name")
        .agg(
            pl.col("place").max(),
            pl.col("number").drop_nulls(),
            numeric=_holds_amounts(),
            patients=pl.col("patient_id").n_unique(),
        )
        .filter(pl.col("patients") >= MIN_PATIENTS)
        .sort("place", "name")
    )


def _common_categories(values: pl.DataFrame) -> dict[str, list[str]]:
    """Each field's categories that enough patients have."""
    counted = values.drop_nulls("category").group_by("name", "category").agg(patients=pl.col("patient_id").n_unique())
    common = counted.filter(pl.col("patients") >= MIN_PATIENTS).sort("name", "category")
    limits.CATEGORIES.check(common.height, "The training split")
    by_field = common.group_by("name", maintain_order=True).agg("category")
    return dict(by_field.iter_rows())


def _holds_amounts() -> pl.Expr:
    """Whether a field is a number: all of its values are, or most are written with digits.

    Dashes and `None` are not counted, and `no` is 0 only where no value is a word such as `mild`.
    """
    is_number = pl.col("number").is_not_null()
    in_digits = is_number & pl.col("category").str.contains(r"\d").fill_null(True)
    filled = (~BLANK).fill_null(True).sum()
    return is_number.any() & ((is_number.sum() >= filled) | (in_digits.sum() > filled / 2))


def _per_field(values: pl.DataFrame, spell: Callable[[pl.Series], pl.Series]) -> pl.DataFrame:
    """Respell each field's categories. Those without letters, such as numbers and NEISS's codes, have no case."""
    words = values["category"].unique().drop_nulls()
    lettered = words.filter(words.str.to_lowercase() != words.str.to_uppercase())
    rows = values.select("name", "category").with_row_index("row").filter(pl.col("category").is_in(lettered.implode()))

    changes = []
    for field_rows in rows.partition_by("name"):
        spelled = spell(field_rows["category"])
        changes.append(field_rows.with_columns(category=spelled).filter(spelled != field_rows["category"]))
    changed = pl.concat([rows.clear(), *changes])
    if changed.is_empty():
        return values
    return values.with_columns(values["category"].scatter(changed["row"], changed["category"]))
