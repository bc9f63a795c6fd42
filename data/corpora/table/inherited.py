"""A table at a new site, read as a first model's table was. Its own rows decide only of the columns that are new."""

from chartfuse.data.base.errors import InputError
from chartfuse.data.corpora.table.files import key
from chartfuse.data.corpora.table.layout import INPUTS, KEYS, Column, Layout

AS_BEFORE = "as in the first run"


def inherited(local: Layout, first: Layout) -> Layout:
    """The first's inputs that the table lacks stay, as optional ones."""
    earlier = {key(column.name): column for column in first.having(*INPUTS, "left out")}
    columns = [_inherited(column, earlier.get(key(column.name))) for column in local.columns]
    present = {key(column.name) for column in local.columns}
    columns += [
        column.changed(why=f"{AS_BEFORE}, but not in this table", change="", caution=None, optional=True)
        for column in first.having(*INPUTS)
        if key(column.name) not in present
    ]
    return local.model_copy(update={"columns": columns})


def check_inherits(given: Layout, first: Layout) -> None:
    """Refuse a store that read one of the first's columns otherwise."""
    is_reversed = given.label.negative in first.label.positive
    has_other_values = len(first.label.positive) > 1 and first.label.positive != given.label.positive
    if is_reversed or has_other_values:
        options = " ".join(f"--positive {value}" for value in first.label.positive)
        raise InputError(
            f"The first run counts {' or '.join(first.label.positive)} as yes, and this table does not. Pass {options}."
        )
    if given.label.followed and first.label.followed and key(given.label.followed) != key(first.label.followed):
        raise InputError(
            f"The first run's follow-up is in the unit of {first.label.followed}, and this table's column is "
            f"{given.label.followed}. Give it in the same unit, and under the same name."
        )
    wanted = inherited(given, first)
    other = [
        column.name
        for column, read in zip(wanted.columns, given.columns, strict=False)
        if column.role != read.role and column.role != "left out"
    ]
    if min(len(given.having("text")), 2) != min(len(first.having("text")), 2):  # several open with their names
        other += [column.name for column in first.having("text")]
    if other:
        raise InputError(
            f"This table's {other[0]} was read otherwise than the first run's. "
            "Give the table to `chartfuse fit` with train.init, without options that change that column."
        )


def _inherited(local: Column, first: Column | None) -> Column:
    is_stated = local.why.startswith("--")
    if local.role in KEYS or local.optional or (is_stated and local.role == "left out"):
        return local
    if first and first.role in INPUTS:
        if local.unit and first.unit and local.unit != first.unit:
            raise InputError(
                f"The unit of {local.name} is {local.unit} here, but the model was trained on {first.unit}. "
                "Convert its values in the table."
            )
        return first.changed(why=AS_BEFORE, change="", caution=None, unit=first.unit or local.unit, optional=False)
    if local.role == "text":
        return local.changed(role="left out", why="text that the first run does not read", change="")
    if first and not is_stated:
        return first.changed(why=AS_BEFORE, caution=None)
    return local
