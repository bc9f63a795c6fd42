"""Static fields as scaled numbers and category ids, and as the words that hybrid fusion puts before the text."""

from collections.abc import Callable
from typing import Self

import numpy as np
import polars as pl

from chartfuse.data.base import limits
from chartfuse.data.base.documents import Settings
from chartfuse.data.base.errors import InputError, nearest
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.ragged import Array
from chartfuse.data.base.spellings import in_usual_spellings, respelled
from chartfuse.data.features.scales import Scale, standardise
from chartfuse.data.record import Wording
from chartfuse.data.tables.cells import BLANKS
from chartfuse.data.tasks.identity import AGE_NAMES

AGE_BANDS = {1: "infant", 12: "child", 19: "teenager", 45: "young adult", 65: "middle-aged", float("inf"): "elderly"}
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
            values = _per_field(values, lambda _, categories: in_usual_spellings(categories))
        patients, number = pl.col("patient_id"), pl.col("number")
        fields = (
            values.with_columns(place=pl.int_range(pl.len()).over("sample"))
            .group_by("name")
            .agg(pl.col("place").max(), number.drop_nulls(), numeric=_holds_amounts(), patients=patients.n_unique())
            .filter(pl.col("patients") >= MIN_PATIENTS)
            .sort("place", "name")
        )
        numeric = fields.filter("numeric").sort("name")
        numbers = {
            name: Scale.fit(some.to_numpy()) for name, some in zip(numeric["name"], numeric["number"], strict=True)
        }
        ranges = dict(zip(respelled(pl.Series(list(ranges), dtype=pl.String), numbers), ranges.values(), strict=True))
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
        counted = spec._binned(values).drop_nulls("category").group_by("name", "category").agg(patients.n_unique())
        common = counted.filter(patients >= MIN_PATIENTS).sort("name", "category")
        limits.CATEGORIES.check(common.height, "The training split")
        categories = common.group_by("name", maintain_order=True).agg("category")
        return spec.model_copy(update={"categories": dict(categories.iter_rows())})

    def encode(self, values: pl.DataFrame, count: int) -> dict[str, Array]:
        """A missing number is NaN. A category that is missing, rare or new is 0."""
        numbers = np.full((count, len(self.numbers)), np.nan, np.float32)
        categories = np.zeros((count, len(self.categories)), np.int32)
        values = self._binned(self.spelled(values))
        by_name = {name: rows for (name,), rows in values.partition_by("name", as_dict=True).items()}
        for column, (name, scale) in enumerate(self.numbers.items()):
            rows = by_name.get(name, values.clear())
            numbers[rows["sample"].to_numpy(), column] = standardise(
                rows["number"].to_numpy(), scale.center, scale.spread
            )
        first = 1
        for column, (name, known) in enumerate(self.categories.items()):
            rows, ids = by_name.get(name, values.clear()), {value: first + n for n, value in enumerate(known)}
            found = rows["category"].replace_strict(ids, default=0, return_dtype=pl.Int32)
            categories[rows["sample"].to_numpy(), column] = found.to_numpy()
            first += len(known)
        return {"numbers": numbers, "categories": categories}

    def verbalise(self, values: pl.DataFrame, count: int, fields: list[str] | None) -> list[str]:
        """A few words per sample: a code's words, an age's band, or a field's name with its category or range."""
        fields = self.fields if fields is None else list(respelled(pl.Series(fields, dtype=pl.String), self.fields))
        if unknown := next((name for name in fields if name not in self.fields), None):
            raise InputError(f"text.fields: the training split has no field {unknown}. {nearest(unknown, self.fields)}")
        coded = {f"{name}={code}": words for name, codes in self.wording.items() for code, words in codes.items()}
        name, category = pl.col("name"), pl.col("category")
        band = pl.coalesce(pl.when(pl.col("number") < end).then(pl.lit(word)) for end, word in AGE_BANDS.items())
        phrase = (
            pl.when(name.is_in(list(self.wording)))
            .then((name + "=" + category).replace_strict(coded, default=None, return_dtype=pl.String))
            .when(name.str.to_lowercase().is_in(AGE_NAMES) & name.is_in(list(self.numbers)))
            .then(band)
            .otherwise(name.str.replace_all("_", " ") + " " + category)
        )
        place = name.replace_strict({field: n for n, field in enumerate(fields)}, default=None, return_dtype=pl.Int32)
        phrases = self._binned(self.spelled(values)).select("sample", place=place, phrase=phrase).drop_nulls()
        phrases = phrases.filter(pl.col("phrase") != "").sort("sample", "place")
        joined = phrases.group_by("sample").agg(pl.col("phrase").str.join(" "))
        return pl.repeat("", count, eager=True).scatter(joined["sample"], joined["phrase"]).to_list()

    def spelled(self, values: pl.DataFrame) -> pl.DataFrame:
        """Static values with the model's spelling of each field and category that it knows."""
        if self.any_case:
            values = values.with_columns(respelled(values["name"], self.fields))

        def spell(field: str, categories: pl.Series) -> pl.Series:
            known = [*self.categories.get(field, ()), *self.wording.get(field, ())]
            if self.any_case:
                return respelled(categories, known)
            lowered = categories.str.to_lowercase()  # as format 1's readers stored them
            return lowered.zip_with((lowered.is_in(known) & ~categories.is_in(known)), categories)

        return _per_field(values, spell)

    def _binned(self, values: pl.DataFrame) -> pl.DataFrame:
        """A number's category is where it lies in its reference range, if it has one.

        A word among a field's numbers, such as stage `4a`, is a category too, except in format 1.
        """
        name, number = pl.col("name"), pl.col("number")
        is_category = ~name.is_in(list(self.numbers))
        if self.any_case:
            is_category |= number.is_null() & ~BLANK
        bins = [pl.when(is_category).then("category")]
        for field, ends in self.ranges.items():
            low = (number < min(ends)) & (len(ends) > 1)
            place = pl.when(number > max(ends)).then(pl.lit("high")).when(low).then(pl.lit("low"))
            bins.append(pl.when((name == field) & number.is_not_null()).then(place.otherwise(pl.lit("normal"))))
        return values.with_columns(category=pl.coalesce(bins))


def _holds_amounts() -> pl.Expr:
    """Whether a field is a number: all of its values are, or most are written with digits.

    Dashes and `None` have no say, and `no` is 0 only where no value is a word such as `mild`.
    """
    category, is_number = pl.col("category"), pl.col("number").is_not_null()
    in_digits = is_number & category.str.contains(r"\d").fill_null(True)
    voters = (~BLANK).fill_null(True).sum()
    return is_number.any() & ((is_number.sum() >= voters) | (in_digits.sum() > voters / 2))


def _per_field(values: pl.DataFrame, spell: Callable[[str, pl.Series], pl.Series]) -> pl.DataFrame:
    """Respell each field's categories. Those without letters, such as numbers and NEISS's codes, have no case."""
    distinct = values["category"].unique().drop_nulls()
    lettered = distinct.filter(distinct.str.to_lowercase() != distinct.str.to_uppercase())
    rows = values.select("name", "category").with_row_index("row").filter(pl.col("category").is_in(lettered.implode()))
    changes = []
    for (field,), own in rows.partition_by("name", as_dict=True).items():
        spelled = spell(field, own["category"])
        changes.append(own.with_columns(category=spelled).filter(spelled != own["category"]))
    changed = pl.concat([rows.clear(), *changes])
    if changed.is_empty():
        return values
    return values.with_columns(values["category"].scatter(changed["row"], changed["category"]))
