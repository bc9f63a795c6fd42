import numpy as np
import polars as pl
import pytest

import chartfuse
from chartfuse.data.base.errors import StoppedError
from chartfuse.launch.distributed.signals import STOP_FILE
from chartfuse.launch.scoring import importance


def test_the_variables_that_matter_come_first_among_many_even_after_a_stop(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(1000, 30)).round(2)
    table = pl.DataFrame(inputs).with_columns(days=3 * inputs[:, 20] + 2 * inputs[:, 7] + rng.normal(0, 2, 1000))
    settings = {"model.members": 1, "model.width": 16, "train.max_steps": 20, "train.lr": 0.05, "split.test": 0.4}
    edits = importance.variable_edits

    def stopping(*arguments):
        (tmp_path / "stop").touch()
        return edits(*arguments)

    with monkeypatch.context() as patch:
        patch.setenv(STOP_FILE, str(tmp_path / "stop"))
        patch.setattr(importance, "variable_edits", stopping)
        with pytest.raises(StoppedError, match="what the model uses"):
            chartfuse.fit(table, settings, label="days", out=tmp_path / "run")
    chartfuse.fit(table, settings, label="days", out=tmp_path / "run")

    rises = pl.read_csv(tmp_path / "run/report/variables.csv")
    assert rises.height == 15
    assert rises["variable"][:2].to_list() == ["column_20", "column_7"]
    # Taking x from another sample adds 2 b^2 var(x) to the squared error, and the label's variance is 17.
    assert rises["rise in loss"][:3].to_list() == pytest.approx([18 / 17, 8 / 17, 0], abs=0.25)
