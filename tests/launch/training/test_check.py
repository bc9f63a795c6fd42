"""`check` rehearses a job with the trainer itself, finds a fast path that is wrong, and leaves no run."""

import numpy as np
import pytest

import chartfuse
from chartfuse import InputError
from chartfuse.data.features.cache import Features
from chartfuse.fusion.text import attention, kernels
from chartfuse.launch.training.advice import busy_ranks
from support.runs import as_words


def test_it_prints_its_findings_and_leaves_nothing_behind(cli, stays, tmp_path):
    code, out, err = cli("check", "mimic3-mortality", *as_words(stays), "out=runs/new")
    assert code == 0, err
    features = Features(chartfuse.featurize("mimic3-mortality", stays))
    longest = features.arrays.tokens[features.rows("train")].max()
    printed = "1 rank on cpu", "the prefix tree", f"{longest:,} tokens", "GB", "tokens and", "hours for 8 steps"
    assert [words for words in printed if words not in out] == []
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("change", [{}, {"lora.rank": 0}, {"train.clip": 0}])
def test_the_fast_path_has_the_stock_models_loss_and_gradients(stays, tmp_path, change):
    found = chartfuse.check("mimic3-mortality", stays, change, cache=tmp_path)
    assert max(found.loss_error, found.gradient_error) < 1e-4
    assert not list(tmp_path.glob("*-vectors-*"))


def test_adaptation_and_tables_can_be_checked(adapting, stays):
    assert chartfuse.check("adapt-notes", adapting).gradient_error < 1e-4
    tables = chartfuse.check("mimic3-mortality", stays, "model.fusion=tables")
    assert (tables.notes_path, tables.gradient_error, tables.tokens_per_second) == (None, None, 0)


def test_gradients_that_are_too_large_are_found_though_they_are_clipped(small, monkeypatch):
    backward = kernels._Linear.backward

    def doubled(context, by_y):
        return tuple(None if gradient is None else 2 * gradient for gradient in backward(context, by_y))

    monkeypatch.setattr(kernels._Linear, "backward", staticmethod(doubled))
    with pytest.raises(InputError, match=r"by 0\.00% in the loss, and by [1-9][\d.]+% in the gradients"):
        chartfuse.check("neiss-hybrid", small, "train.clip=1e-4")


def test_attention_that_goes_wrong_only_in_training_is_found(small, monkeypatch):
    plain = attention._plain
    monkeypatch.setattr(attention, "_plain", lambda query, *others: plain(query * (1 + query.requires_grad), *others))
    with pytest.raises(InputError, match="the fast path differs from the stock model"):
        chartfuse.check("neiss-hybrid", small)


def test_a_folder_that_the_job_could_not_use_is_refused(small, neiss_run):
    with pytest.raises(InputError, match="holds a different run"):
        chartfuse.check("neiss-hybrid", small, "lora.rank=2", out=neiss_run)


def test_ranks_wait_for_the_longest_stay():
    tokens = np.array([899, *[99] * 27])
    assert busy_ranks([np.arange(28)], tokens, ranks=32) == 4
    assert busy_ranks([np.arange(28)], tokens, ranks=2) == 2
