import meds
import polars as pl

import chartfuse
from chartfuse.data.store import Store
from support.exports import after, items, write_meds


def test_births_and_deaths_may_be_prefixes_and_splits_may_have_other_names(tmp_path):
    rows = [
        (1, after(-9000), f"{meds.birth_code}//home"),
        (1, after(0), "ADMISSION"),
        (1, after(5), f"{meds.death_code}//cardiac"),
        (2, None, meds.death_code),
        (2, after(0), "ADMISSION"),
    ]
    splits = pl.DataFrame({"subject_id": [1, 2], "split": [meds.tuning_split, "pilot"]})
    write_meds(tmp_path / "raw", pl.DataFrame(rows, ["subject_id", "time", "code"], orient="row"), splits)
    assert chartfuse.prepare("meds", tmp_path / "raw", tmp_path / "store").dropped == {"deaths, which are outcomes": 2}
    store = Store(tmp_path / "store")
    assert store.stays.sort("id")["born", "admitted", "split"].rows() == [
        (after(-9000), after(0), "validation"),
        (None, after(0), None),
    ]
    assert (items(store, "events")["name"].to_list(), store.manifest.kept["static"]) == (["ADMISSION"] * 2, 0)
