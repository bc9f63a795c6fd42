"""A table's digest, made of its values alone.

A library's own row hashes change with its version, and a file's bytes with how the rows were batched.
"""

import hashlib
from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa


class TableDigest:
    """Takes a table a few rows at a time. Each column's nulls, lengths and values have a running SHA-256."""

    def __init__(self) -> None:
        self._parts: defaultdict[str, Any] = defaultdict(hashlib.sha256)

    def update(self, table: pa.Table) -> None:
        for name, column in zip(table.column_names, table.columns, strict=True):
            for chunk in column.chunks:
                self._add(name, chunk)

    def hexdigest(self) -> str:
        lines = (f"{name} {part.hexdigest()}\n" for name, part in sorted(self._parts.items()))
        return hashlib.sha256("".join(lines).encode()).hexdigest()

    def _add(self, name: str, values: pa.Array) -> None:
        self._add_numbers(f"{name} nulls", values.is_null())
        if values.null_count:
            values = values.drop_null()

        if pa.types.is_struct(values.type):
            for field, field_values in zip(values.type, values.flatten(), strict=True):
                self._add(f"{name}.{field.name}", field_values)
        elif pa.types.is_large_list(values.type):
            self._add_numbers(f"{name} lengths", values.value_lengths())
            self._add(f"{name}.item", values.flatten())
        elif pa.types.is_large_string(values.type):
            self._add_texts(name, values)
        elif pa.types.is_timestamp(values.type):
            self._add_numbers(name, values.cast(pa.int64()))
        else:
            self._add_numbers(name, values)

    def _add_texts(self, name: str, texts: pa.Array) -> None:
        lengths = self._parts[f"{name} lengths"]
        content = self._parts[name]
        if len(texts):
            _, offsets, utf8 = texts.buffers()
            ends = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
            lengths.update(np.diff(ends).astype("<u4"))
            content.update(memoryview(utf8 or b"")[ends[0] : ends[-1]])

    def _add_numbers(self, name: str, numbers: pa.Array) -> None:
        array = numbers.to_numpy(zero_copy_only=False)
        self._parts[name].update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")))
