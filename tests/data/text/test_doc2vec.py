"""Doc2Vec on gensim itself. It imports little, so that `make doc2vec` can run it on Python 3.13."""

import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from chartfuse import InputError
from chartfuse.data.text.doc2vec import Doc2Vec

needs_gensim = pytest.mark.skipif(not find_spec("gensim"), reason="gensim is not installed")
VOCABULARY = 401
TOPICS = range(1, 201), range(201, 401)


def notes(count, seed):
    """They take the two topics in turn."""
    rng = np.random.default_rng(seed)
    return [rng.choice(TOPICS[number % 2], 40).tolist() for number in range(count)]


@pytest.fixture(scope="module")
def fitted():
    return Doc2Vec.fit(notes(200, seed=0), VOCABULARY)


@needs_gensim
def test_new_notes_lie_nearest_to_those_of_their_topic(fitted):
    vectors = np.array([fitted.vector(note) for note in notes(20, seed=1)])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    nearest = (vectors @ vectors.T - 2 * np.eye(20)).argmax(axis=1)
    assert (nearest % 2).tolist() == [0, 1] * 10


@needs_gensim
def test_a_vector_depends_on_neither_the_notes_before_nor_the_process(fitted, tmp_path):
    note, other = notes(2, seed=2)
    first = fitted.vector(note)
    fitted.vector(other)
    assert np.array_equal(fitted.vector(note), first)
    fitted.save(tmp_path)
    script = "import pathlib, numpy; from chartfuse.data.text.doc2vec import Doc2Vec; "
    script += f"numpy.save('again.npy', Doc2Vec.load(pathlib.Path()).vector({note}))"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": "7"}, check=True)
    assert np.array_equal(np.load(tmp_path / "again.npy"), first)
    assert first.any()


@needs_gensim
def test_fitting_again_gives_the_same_weights_and_counts_each_token(fitted):
    assert np.array_equal(Doc2Vec.fit(notes(200, seed=0), VOCABULARY).weights, fitted.weights)
    assert np.array_equal(fitted.counts, np.bincount(np.ravel(notes(200, seed=0)), minlength=VOCABULARY))


def test_without_static_notes_every_vector_is_zero():
    assert not Doc2Vec.fit([], VOCABULARY).vector([1, 2]).any()


@pytest.mark.skipif(bool(find_spec("gensim")), reason="gensim is installed")
def test_without_gensim_the_message_says_where_to_get_it():
    with pytest.raises(InputError, match=r"conda install -c conda-forge gensim"):
        Doc2Vec.fit(notes(2, seed=0), VOCABULARY)
