import numpy as np
import polars as pl
import pytest
import torch
from scipy import sparse, special
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.metrics import roc_auc_score

from chartfuse.data.audit.words import count_words, count_words_as_format_1
from chartfuse.data.base.sizes import Sizes
from chartfuse.data.batching.batch import Batch, Notes
from chartfuse.data.batching.columns import Columns
from chartfuse.data.features.settings import Needs
from chartfuse.data.text.segmenter import Segmenter
from chartfuse.fusion.classical.baseline import Baseline, Labelled
from chartfuse.fusion.classical.model import ClassicalModel
from chartfuse.fusion.classical.shares import likely_share
from chartfuse.fusion.outcomes import LEARNERS

VOCABULARY = 50


def labelled(texts, labels):
    nothing = np.zeros((len(texts), 0), int)
    return Labelled(Columns(nothing.astype(np.float32), nothing, 0, count_words(pl.Series(texts), Segmenter())), labels)


def test_words_and_pairs_are_counted_as_scikit_learn_counts_them():
    texts = ["grade 3, grade 3; pt2 n0", "", "größe 4_5 cm", "cm", "cm grade"]
    expected = CountVectorizer(ngram_range=(1, 2), token_pattern=r"[^\W_]+").fit_transform(texts)
    found = count_words(pl.Series([*texts[:2], "患者发热", *texts[2:]]), Segmenter())
    assert found[2].sum() == 3
    found = found[[0, 1, 3, 4, 5]]
    assert (found @ found.T).toarray().tolist() == (expected @ expected.T).toarray().tolist()


def test_the_baseline_finds_rare_pairs_in_long_notes_that_only_trees_can_combine():
    rng = np.random.default_rng(0)
    nodes, margins = rng.random((2, 600)) < 0.35
    texts = [
        " ".join(
            [
                *map(str, rng.integers(300, size=450)),
                "nodes positive and negative" if node else "nodes negative and positive",
                "margins involved or free" if margin else "margins free or involved",
            ]
        )
        for node, margin in zip(nodes, margins, strict=True)
    ]
    samples = labelled(texts, (nodes ^ margins).astype(np.float32)[:, None])
    training, validation, test = (samples[rows] for rows in np.split(np.arange(600), [400, 480]))
    baseline = Baseline.fit(training, validation, LEARNERS["binary"])
    assert roc_auc_score(test.labels, baseline.outputs(test.columns)) > 0.95


def test_many_classes_have_trees_too():
    classes = np.random.default_rng(0).integers(12, size=500)
    samples = labelled([f"sign{label} seen" for label in classes], classes)
    training, validation = (samples[rows] for rows in np.split(np.arange(500), [400]))
    both = Baseline.fit(training, validation, LEARNERS["multiclass"], "both")
    assert both.trees.boosters
    assert both.outputs(validation.columns).argmax(axis=1).tolist() == validation.labels.tolist()


def batch_of(tokens_SL):
    count, length = tokens_SL.shape
    notes = dict.fromkeys(Notes.__dataclass_fields__) | {
        "words": torch.stack([torch.arange(count).repeat_interleave(length), tokens_SL.ravel()]),
        "notes_SM": torch.arange(count)[:, None],
        "chunks_NM": torch.zeros(count, 1),
    }
    tables = {"numbers_SF": torch.zeros(count, 0), "categories_SF": torch.zeros(count, 0, dtype=int)}
    return Batch(**dict.fromkeys(Batch.__dataclass_fields__) | tables | {"notes": Notes(**notes)})


@pytest.mark.parametrize(("holders", "is_learned"), [(10, False), (11, True)])
def test_a_saved_model_learns_a_pair_only_from_eleven_patients(holders, is_learned):
    patients = np.repeat(np.arange(40), 3)
    has_pair = np.append(patients < holders, [True, False])
    tokens = torch.where(torch.tensor(has_pair)[:, None], torch.tensor([1, 2]), torch.tensor([2, 1]))
    model = ClassicalModel("tmag", Needs(static_notes=True), Sizes(0, 0, VOCABULARY, 0, 0, 0, 0, 0))
    model.fit([batch_of(tokens)], has_pair.astype(np.float32)[:, None], LEARNERS["binary"], patients)
    pair = Columns.from_batch(batch_of(tokens[:1]), model._sizes, False, True).word_counts.indices.max()
    assert pair >= VOCABULARY
    assert (pair in model.words) == is_learned


def test_a_share_moves_from_the_expected_one_as_far_as_validation_warrants():
    def share(samples):
        return likely_share(lambda share: samples * (share - 0.9) ** 2, expected=0.5)

    assert [share(0), share(25), share(10_000)] == pytest.approx([0.5, 0.7, 0.9], abs=0.015)


def test_a_format_1_baseline_still_finds_its_words():
    texts = ["grade 3 tumour seen", "no tumour " * 201]
    expected = [
        HashingVectorizer(n_features=2**18, ngram_range=(1, longest), alternate_sign=False, norm=None).transform([text])
        for text, longest in zip(texts, (2, 1), strict=True)
    ]
    assert (count_words_as_format_1(pl.Series(texts)) != sparse.vstack(expected)).nnz == 0


@pytest.mark.parametrize("kind", ["regression", "multilabel"])
@pytest.mark.parametrize("family", ["best", "both"])
def test_without_any_input_the_output_is_the_training_mean(kind, family):
    labels = np.tile(np.float32([[1, 0], [0, 0], [0, 0], [0, 0]]), (30, 1))[:, : 1 if kind == "regression" else 2]
    samples = labelled([""] * 120, labels)
    outputs = Baseline.fit(samples, samples, LEARNERS[kind], family).outputs(samples.columns)
    assert np.abs((outputs if kind == "regression" else special.expit(outputs)) - labels.mean(axis=0)).max() < 0.01
