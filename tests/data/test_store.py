"""What a reader may yield, what a store's fingerprint depends on, and who gets to write an output."""

import errno
import hashlib
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import polars as pl
import pyarrow as pa
import pytest

from chartfuse import InputError
from chartfuse.data.base.digest import TableDigest
from chartfuse.data.base.outputs import Output
from chartfuse.data.record import Ledger, as_stays
from chartfuse.data.store import write_store
from support.exports import after
from support.stores import event, note

STAYS = pl.DataFrame(
    {
        "id": ["1", "2", "3"],
        "patient_id": ["7", "7", "8"],
        "admitted": [after(0), None, after(5)],
        "events": [[event(1, "pulse", 80.0, known=2)], [], [event(6, "pulse", 70.0), event(7, "钠", 140.0)]],
        "notes": [[note(1, "ab", known=2), note(3, "c")], [note(None, "")], None],
    }
)


def test_a_reader_may_give_one_time_and_any_order():
    given = [{"name": "pulse", "time": after(hours), "value": hours} for hours in (3, 1)]
    (events,) = as_stays(pl.DataFrame({"id": ["1"], "events": [given]}))["events"].to_list()
    assert events == [event(1, "pulse", 1, known=1), event(3, "pulse", 3, known=3)]


def test_nothing_is_known_before_it_is_measured():
    (events,) = as_stays(pl.DataFrame({"id": ["1"], "events": [[event(5, "pulse", 1, known=2)]]}))["events"].to_list()
    assert events == [event(5, "pulse", 1, known=5)]


def test_an_unknown_column_or_field_is_refused_but_not_the_source_of_the_id():
    with pytest.raises(InputError, match=r"column discharge, .* Did you mean discharged\?"):
        as_stays(STAYS.with_columns(discharge="admitted"))
    with pytest.raises(InputError, match=r"column patient, .* Did you mean patient_id\?"):
        as_stays(STAYS.select("id", patient="id"))
    with pytest.raises(InputError, match=r"unknown field know\. Did you mean known\?"):
        as_stays(pl.DataFrame({"id": ["1"], "notes": [[{"time": after(1), "know": after(2), "text": "Seen."}]]}))
    assert as_stays(STAYS.with_columns(visit="id")).equals(as_stays(STAYS))


def test_a_digest_is_made_of_the_values_alone():
    digest = TableDigest()
    digest.update(pa.table({"n": pa.array([9, 1, None]), "t": pa.array(["skip", "é", "ab"], pa.large_string())})[1:])
    parts = {
        "n": struct.pack("<q", 1),
        "n nulls": b"\0\1",
        "t": "éab".encode(),
        "t lengths": struct.pack("<2I", 2, 2),
        "t nulls": b"\0\0",
    }
    lines = "".join(f"{name} {hashlib.sha256(content).hexdigest()}\n" for name, content in parts.items())
    assert digest.hexdigest() == hashlib.sha256(lines.encode()).hexdigest()


def test_a_fingerprint_follows_the_stays_and_their_meaning_and_not_their_batches_or_source(tmp_path_factory):
    def fingerprint(frames, **told):
        folder = tmp_path_factory.mktemp("store")
        return write_store(folder, "emr", frames, Ledger(folder, **told)).fingerprint

    usual = fingerprint([STAYS])
    assert fingerprint(STAYS.iter_slices(1), sources=["elsewhere.csv"]) == usual
    others = [
        fingerprint([STAYS], timezone="Asia/Tokyo"),
        fingerprint([STAYS], units={"pulse": "/min"}),
        fingerprint([STAYS.with_columns(pl.col("events").shift(1))]),
        fingerprint([STAYS.with_columns(notes=pl.Series([[note(1, "a", 2), note(3, "bc")], [note(None, "")], None]))]),
    ]
    assert len({usual, *others}) == 5


def write(output, text, as_folder, ready=lambda: None):
    with output.folder() if as_folder else output.file() as scratch:
        (scratch / "ours" if as_folder else scratch).write_text(text)
        ready()


@pytest.mark.parametrize("as_folder", [False, True], ids=["file", "folder"])
@pytest.mark.parametrize("overwrite", [False, True])
def test_of_overlapping_commands_exactly_one_writes_an_output(tmp_path, as_folder, overwrite):
    marker, together = "ours" if as_folder else None, Barrier(4)

    def succeeds(output, name):
        try:
            write(output, name, as_folder, together.wait)
        except InputError:
            return False
        return True

    paths = [tmp_path / f"out-{attempt}" for attempt in range(20)]
    for path in paths:
        if overwrite:
            write(Output(path, False, marker), "earlier", as_folder)
        outputs = [Output(path, overwrite, marker) for _ in "abcd"]
        with ThreadPoolExecutor(4) as pool:
            winners = [name for name, won in zip("abcd", pool.map(succeeds, outputs, "abcd"), strict=True) if won]
        assert winners == [(path / "ours" if as_folder else path).read_text()]
    assert sorted(tmp_path.iterdir()) == sorted(paths)


def test_a_disk_without_hard_links_also_lets_one_command_write(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    first, second = Output(tmp_path / "p.csv", False), Output(tmp_path / "p.csv", False)
    write(first, "first", False)
    with pytest.raises(InputError, match="Another command wrote"):
        write(second, "second", False)
    assert (tmp_path / "p.csv").read_text() == "first"
