"""A fitted linear model and trees for samples with further columns, which they do not read."""

import re
from dataclasses import replace

import numpy as np

from chartfuse.data.base.ragged import Array
from chartfuse.data.base.sizes import FirstInputs, Sizes
from chartfuse.data.features.summaries import STAY_SUMMARIES
from chartfuse.fusion.classical.baseline import Baseline, number_spread


def widened(fitted: Baseline, first: FirstInputs, sizes: Sizes, static: bool, word_columns: int) -> Baseline:
    """`static` tells whether it reads the static numbers. Its counts have `word_columns` before those of the codes."""
    static_before, static_now = (first.numbers, sizes.numbers) if static else (0, 0)
    numbers = np.append(np.arange(static_before), static_now + np.arange(first.variables * len(STAY_SUMMARIES)))
    number_count = static_now + sizes.stay_summaries
    categories = np.array([0, *first.categories])
    category_count = sizes.categories + 1

    weights = fitted.weights
    if weights.size:
        # Each number has a column, and another for its absence. Then come the categories, the words and the intercept.
        after = np.arange(len(fitted.words) + 1)
        places = np.concatenate([numbers, number_count + numbers, 2 * number_count + categories])
        weights = np.zeros((2 * number_count + category_count + len(after), weights.shape[1]))
        weights[np.append(places, 2 * number_count + category_count + after)] = fitted.weights
        weights[: 2 * number_count] *= number_spread(number_count) / number_spread(len(numbers))

    tables = np.append(numbers, number_count + categories)
    boosters = [_moved(booster, tables, number_count + category_count) for booster in fitted.trees.boosters]
    is_late_code = fitted.words >= word_columns + first.codes
    words = fitted.words + is_late_code * (sizes.codes - first.codes)
    return replace(fitted, words=words, weights=weights, trees=replace(fitted.trees, boosters=boosters))


def shifted(fitted: Baseline, offsets: list[float]) -> Baseline:
    """One whose outputs are higher by the offsets. A booster's first trees, one for each output, take them."""
    if not any(offsets):
        return fitted
    weights = fitted.weights.copy()
    if weights.size:
        weights[-1] += offsets

    def raised(booster: str) -> str:
        remaining = iter(offsets)

        def raise_leaves(leaves: re.Match[str]) -> str:
            offset = next(remaining)
            return " ".join(repr(float(value) + offset) for value in leaves[0].split())

        return re.sub(r"(?m)(?<=^leaf_value=).+", raise_leaves, _without_sizes(booster), count=len(offsets))

    return replace(
        fitted, weights=weights, trees=replace(fitted.trees, boosters=list(map(raised, fitted.trees.boosters)))
    )


def _moved(booster: str, tables: Array, table_width: int) -> str:
    """LightGBM's text, with the columns of the tables at these places among `table_width`, and the words after them."""
    last = re.search(r"(?m)^max_feature_idx=(\d+)", booster)
    assert last is not None
    word_count = int(last[1]) + 1 - len(tables)
    places = np.append(tables, table_width + np.arange(word_count))
    width = table_width + word_count

    def move_splits(splits: re.Match[str]) -> str:
        return " ".join(str(places[int(column)]) for column in splits[0].split())

    header = {
        "max_feature_idx": str(width - 1),
        "feature_names": " ".join(f"Column_{column}" for column in range(width)),
        "feature_infos": " ".join(["[0:0]"] * width),
    }
    for key, value in header.items():
        booster = re.sub(rf"(?m)(?<=^{key}=).*", value, booster)
    return re.sub(r"(?m)(?<=^split_feature=).+", move_splits, _without_sizes(booster))


def _without_sizes(booster: str) -> str:
    """Without the lengths of the trees' texts, LightGBM reads them one after another."""
    return re.sub(r"(?m)^tree_sizes=.*\n", "", booster)
