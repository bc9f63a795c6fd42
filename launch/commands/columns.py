"""The options that say what a table's columns are, for `fit` and `prepare table`."""

from typing import Annotated

from typer import Option

Label = Annotated[str | None, Option(metavar="COLUMN", help="table: the column to predict.")]
Followed = Annotated[
    str | None, Option(metavar="COLUMN", help="The time to the event or to the end of follow-up: predict survival.")
]
Id = Annotated[str | None, Option(metavar="COLUMN", help="What names each row.")]
Patient = Annotated[str | None, Option(metavar="COLUMN", help="Keep each patient's rows in one split.")]
Site = Annotated[str | None, Option(metavar="COLUMN", help="Validate and test on left-out sites.")]
Time = Annotated[str | None, Option(metavar="COLUMN", help="Validate and test on later times.")]
Text = Annotated[list[str] | None, Option(metavar="COLUMN", help="Read it as prose. May be repeated.")]
Amount = Annotated[list[str] | None, Option(metavar="COLUMN", help="Read it as amounts. May be repeated.")]
Category = Annotated[list[str] | None, Option(metavar="COLUMN", help="Read it as categories. May be repeated.")]
Ignore = Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave it out. May be repeated.")]
Kind = Annotated[str | None, Option(help="The label's kind: binary, multiclass, multilabel or regression.")]
Positive = Annotated[
    list[str] | None, Option(metavar="VALUE", help="A label that counts as yes; the others are no. May be repeated.")
]
Encoding = Annotated[str | None, Option(help="The files' encoding, if it is not Unicode, Chinese or Western.")]
