"""Encoded samples in flat files, which every rank maps into memory."""

import json
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np

from chartfuse.data.base.errors import InputError
from chartfuse.data.base.ragged import Array, Ragged

INDEX = "arrays.json"


class Arrays:
    def __init__(self, folder: Path) -> None:
        try:
            index = json.loads((folder / INDEX).read_bytes())
            self._arrays = {name: _map(folder / f"{name}.bin", *layout) for name, layout in index.items()}
        except (OSError, ValueError) as error:
            raise InputError(f"The cached features in {folder} are damaged. Delete that folder.") from error

    @classmethod
    def write(cls, folder: Path, parts: Iterable[dict[str, Array]]) -> Arrays:
        """Join the parts along their first axis."""
        index: dict[str, tuple[str, tuple[int, ...]]] = {}
        for part in parts:
            for name, array in part.items():
                dtype, (rows, *_) = index.get(name, (array.dtype.str, (0,)))
                index[name] = dtype, (rows + len(array), *array.shape[1:])
                with (folder / f"{name}.bin").open("ab") as file:
                    file.write(np.ascontiguousarray(array, dtype).tobytes())
        (folder / INDEX).write_text(json.dumps(index))
        return cls(folder)

    @classmethod
    def held(cls, parts: Iterable[dict[str, Array]]) -> Arrays:
        """Like `write`, but in memory alone."""
        listed = list(parts)
        arrays = cls.__new__(cls)
        arrays._arrays = {name: np.concatenate([part[name] for part in listed]) for name in listed[0]}
        return arrays

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name]

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    @property
    def tokens(self) -> Array:
        """The tokens that the LM must read for each sample: those of its distinct chunks."""
        return self["costs"] if "costs" in self else np.zeros(len(self["labels"]), np.int64)

    @cached_property
    def chunks(self) -> Ragged:
        return Ragged.of(self["tokens"], self["chunk_lengths"])

    @cached_property
    def note_chunks(self) -> Ragged:
        return Ragged.of(self["note_chunks"], self["note_lengths"])

    @cached_property
    def sample_notes(self) -> Ragged:
        return Ragged.of(np.arange(len(self.note_chunks)), self["note_counts"])

    def chunks_of(self, samples: Array) -> Array:
        """The distinct chunks of the samples' notes."""
        return np.unique(self.note_chunks.take(self.sample_notes.take(samples).values).values)

    def by_opening(self, samples: Array) -> Array:
        """The samples in an order in which neighbours share the start of their text."""
        if "tokens" not in self:
            return samples

        def opening(sample: int) -> bytes:
            notes = self.sample_notes[sample]
            return self.chunks[self.note_chunks[notes[0]][0]].tobytes() if len(notes) else b""

        return np.array(sorted(samples, key=opening), np.int64)


def _map(path: Path, dtype: str, shape: list[int]) -> Array:
    if not all(shape):  # an empty file cannot be mapped
        return np.zeros(shape, dtype)
    return np.asarray(np.memmap(path, dtype, "r", shape=tuple(shape)))
