"""Stores written straight from records, with no reader. Times are in hours after admission."""

import polars as pl

from chartfuse.data.record import STAY, Ledger
from chartfuse.data.store import Store, write_store
from support.exports import after


def _time(hours):
    return None if hours is None else after(hours)


def event(hours, name, value, known=None):
    return {"time": _time(hours), "name": name, "value": value, "known": _time(known)}


def note(hours, text, known=None):
    return {"time": _time(hours), "kind": "note", "text": text, "known": _time(known)}


def category(name, value):
    return {"name": name, "number": None, "category": value, "time": None}


def store_of(folder, count=60, **columns):
    """Each column is a function of the stay's number. Every third patient dies."""
    usual = {"id": str, "patient_id": str, "admitted": lambda n: after(0), "died": lambda n: n % 3 == 0}
    numbers = range(1, count + 1)
    stays = pl.DataFrame(pl.Series(name, [*map(of, numbers)], STAY[name]) for name, of in (usual | columns).items())
    (store := folder / "store").mkdir(parents=True)
    write_store(store, "emr", [stays], Ledger(folder))
    return Store(store)
