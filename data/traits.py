"""What sets a corpus apart. A store's manifest states it, and code asks these rather than the corpus's name."""

from chartfuse.data.base.documents import Settings


class Traits(Settings):
    """The defaults describe hospital stays."""

    title: str = "this corpus"
    records: str = "stays"
    """What its rows are called."""
    population: str = "hospital stays"
    """Whom a report says that the model is for."""
    stratified: bool = False
    """Each patient has one case and one class, so a split can keep the classes' shares exactly."""
    narrative: bool = False
    """A case is one narrative with coded fields, and has no course in time."""
    shifted_dates: bool = False
    """Each patient's years are shifted, so dates cannot be compared between patients."""
    family: str | None = None
    """Corpora of one family are read by one table of variables, and may hold the same patients under other ids."""
    icd_version: int | None = None
    """Of all its diagnosis codes."""
    undated: bool = False
    """Its times were offsets, so only their differences within a stay mean anything."""
    histories: bool = False
    """A row is a patient's whole history of codes, so only a label table can give the prediction times."""
    meds_predictions: bool = False
    """A run also writes its predictions in MEDS's columns."""
    mapped: bool = False
    """A mapping describes the files, and can convert their units."""
    ids_only: bool = False
    """Its ids are all that can tell who a patient is."""
    labelled_rows: bool = False
    """A stay is one row of a table, with its label. It has no course in time, and is split by its site or time."""


TRAITS = {
    "neiss": Traits(records="cases", population="emergency visits in NEISS", stratified=True, narrative=True),
    "mimic3": Traits(title="MIMIC-III", shifted_dates=True, family="MIMIC", icd_version=9),
    "mimic4": Traits(title="MIMIC-IV", shifted_dates=True, family="MIMIC"),
    "eicu": Traits(title="eICU", population="stays in intensive care"),
    "emr": Traits(mapped=True),
    "meds": Traits(histories=True, meds_predictions=True),
    "text": Traits(ids_only=True),
    "table": Traits(title="this table", records="rows", population="the table's rows", labelled_rows=True),
}


def traits_of(corpus: str) -> Traits:
    return TRAITS.get(corpus, Traits())


def are_related(corpus: str, other: str) -> bool:
    """Whether these are two corpora of one family, as MIMIC-III and MIMIC-IV are."""
    family = traits_of(corpus).family
    return corpus != other and family is not None and family == traits_of(other).family
