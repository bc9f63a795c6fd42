from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from chartfuse.data.base.errors import InputError
from chartfuse.launch.commands import columns
from chartfuse.launch.commands.display import show, show_scores

EXAMPLE = "chartfuse fit visits.csv --label admitted --patient mrn --out runs/admission"


def command(
    words: Annotated[
        list[str], Argument(metavar="TABLE... [KEY=VALUE]...", help="Tables, and settings that replace the recipe's.")
    ],
    label: Annotated[str, Option(metavar="COLUMN", help="The column to predict.")],
    out: Annotated[Path, Option(help="The run's folder.")],
    followed: columns.Followed = None,
    id: columns.Id = None,
    patient: columns.Patient = None,
    site: columns.Site = None,
    time: columns.Time = None,
    text: columns.Text = None,
    amount: columns.Amount = None,
    category: columns.Category = None,
    ignore: columns.Ignore = None,
    kind: columns.Kind = None,
    positive: columns.Positive = None,
    encoding: columns.Encoding = None,
) -> None:
    """From one table to a trained model and its report. Run it again to resume."""
    from chartfuse.launch.fitting import fit_run

    overrides = [word for word in words if "=" in word and not Path(word).expanduser().exists()]
    tables = [word for word in words if word not in overrides]
    if not tables:
        raise InputError("Name the table to read.")
    keys = {"label": label, "followed": followed, "id": id, "patient": patient, "site": site, "time": time}
    roles = {"text": text, "amount": amount, "category": category, "ignore": ignore}
    options = keys | roles | {"kind": kind, "positive": positive, "encoding": encoding}
    show_scores(fit_run(tables, list(overrides), out, options))
    show(f"The model, predictions, report.html and scores are in {out}")
