from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import chartfuse
from chartfuse.launch.commands import columns
from chartfuse.launch.commands.display import show, show_counts
from chartfuse.launch.commands.options import Corpus, Mapped, Overwrite, mapped_columns

EXAMPLE = "chartfuse prepare neiss neiss2022.xlsx neiss2023.xlsx --out stores/neiss"


def command(
    corpus: Corpus,
    paths: Annotated[list[Path], Argument(help="Raw files, or folders of them.")],
    out: Annotated[Path, Option(help="The store's folder.")],
    mapped: Mapped = None,
    variables: Annotated[Path | None, Option(help="mimic3, mimic4: an edited `chartfuse draft`.")] = None,
    untimed: Annotated[str | None, Option(help="meds: drop a timed code's rows without a time, or static.")] = None,
    column: Annotated[str | None, Option(help="text: the tables' column of text. [default: text]")] = None,
    patient_column: Annotated[str | None, Option(help="text: their column of patient ids.")] = None,
    label: columns.Label = None,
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
    overwrite: Overwrite = False,
) -> None:
    """Read raw files into a store."""
    manifest = chartfuse.prepare(
        corpus,
        paths,
        out,
        columns=mapped_columns(mapped),
        variables=variables,
        untimed=untimed,
        column=column,
        patient_column=patient_column,
        overwrite=overwrite,
        label=label,
        followed=followed,
        id=id,
        patient=patient,
        site=site,
        time=time,
        text=text,
        amount=amount,
        category=category,
        ignore=ignore,
        kind=kind,
        positive=positive,
        encoding=encoding,
    )
    show_counts(
        kept=manifest.kept, dropped=manifest.dropped, noted=manifest.noted, **{"for predict only": manifest.unscorable}
    )
    show(f"The store is in {out}")
