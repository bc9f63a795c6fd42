"""Finds where a text states a label: by its name, its code or its amount."""

import re
from collections.abc import Sequence

import polars as pl

from chartfuse.data.store import Manifest
from chartfuse.data.tasks.outcomes import OUTCOMES
from chartfuse.data.tasks.target import Target
from chartfuse.data.tasks.task import Task
from chartfuse.data.text.segmenter import CHINESE

EDGE = r"(?-u:\b)"
"""Unlike Unicode's, this word boundary also lies between a Chinese character and a letter or a digit."""


def label_patterns(manifest: Manifest, target: Target, task: Task) -> dict[str, str]:
    """For each label that has a name, a pattern that finds it in a text in lower case."""
    if OUTCOMES[target.kind].counts_events:
        return {"1": _any_of(task.event_words), "0": rf"[:=：] ?0{EDGE}"}  # as in "readmitted: 0"
    wording = manifest.wording.get("diagnosis", {}) if task.labels_are_diagnoses else {}
    patterns = {}
    for label in target.classes:
        names = re.split(r"[,/]| or ", wording.get(label, label).lower().replace("_", " "))
        names = [name for name in map(str.strip, names) if name and not name.startswith(("other", "not s"))]
        if names:
            patterns[label] = _any_of(names)
    return patterns


def named_labels(texts: pl.Series, patterns: dict[str, str]) -> pl.Expr:
    """The labels that each text names."""
    named = [pl.when(texts.str.contains(pattern)).then(pl.lit(label)) for label, pattern in patterns.items()]
    return pl.concat_list(named or [pl.lit(None, pl.String)]).list.drop_nulls()


def stated_amounts(texts: pl.Series) -> pl.Series:
    """The distinct numbers in each text, without their signs. A comma may part thousands, or be the decimal mark."""
    numbers = texts.str.extract_all(r"[0-9]+(?:[.,][0-9]+)*")
    normalised = pl.element().str.replace_all(r",([0-9]{3})", "$1").str.replace(",", ".", literal=True)
    return numbers.list.eval(normalised.cast(pl.Float64, strict=False).drop_nulls().unique())


def _any_of(names: Sequence[str]) -> str:
    """A long word may go on, as `fracture` does in `fractured`. A short one or a code must stand alone."""
    patterns = []
    for name in names:
        pattern = pl.escape_regex(name).replace(" ", r"[ _-]")
        if not CHINESE.search(name) and name[0].isascii() and name[0].isalnum():
            pattern = EDGE + pattern
        if name[-1].isascii() and name[-1].isalnum() and not re.search("[a-z]{5}$", name):
            pattern += EDGE
        patterns.append(pattern)
    return "|".join(patterns)
