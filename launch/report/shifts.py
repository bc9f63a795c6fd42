"""The report's section on how new data differ from the training split."""

from chartfuse.launch.report.page import Block, Table, Text
from chartfuse.launch.runs.expected import Shifts

RECORDED = "Variables that are recorded, or have a known category, much more or less often."
MOVED = "Variables whose mean has moved, in about standard deviations. A large move may be another unit."
UNSEEN = "Categories that the model does not know, and reads as missing."


def shift_blocks(shifts: Shifts) -> list[Block]:
    recorded = [[name, *shares] for name, shares in shifts.recorded_shares.items()]
    tables = [
        Table("recorded", RECORDED, ["variable", "share in training", "share here"], recorded),
        Table("shifts", MOVED, ["variable", "shift"], list(shifts.shifted_variables.items())),
        Table("unseen-categories", UNSEEN, ["field", "category", "patients"], shifts.unseen_categories, 2),
    ]
    blocks: list[Block] = [table for table in tables if table.rows]
    if shifts.missing_variables:
        blocks.insert(0, Text(f"The model finds no value of {', '.join(shifts.missing_variables)} in any sample."))
    return blocks or [Text("No variable is missing or much shifted, and there is no unseen category.")]
