"""Text files as UTF-8."""

import re
import zipfile
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import charset_normalizer
import pyarrow as pa

from chartfuse.data.base import limits
from chartfuse.data.base.errors import InputError

WHOLE_BYTES = 256 << 20
_HAN = re.compile(r"[\u3400-\u9fff\ue000-\uf8ff]")
_END_OF_HANGUL = b"\xc9"
_END_OF_EVERYDAY = b"\xd8"
_INSIDE_A_WORD = re.compile(r"(?<=[a-z]).(?![^\x00-\x7f])")


def open_text(path: Path | zipfile.Path, encodings: Sequence[str]) -> Any:
    """A stream of UTF-8. Telling several `encodings` apart takes the whole file, so a large one has to be UTF-8."""
    encoding = encodings[0] if len(encodings) == 1 else "utf-8"
    if len(encodings) > 1:
        content = _open(path).read(WHOLE_BYTES)
        if len(content) < WHOLE_BYTES:
            encoding = _fitting_encoding(content, encodings)
    return pa.transcoding_input_stream(_open(path), encoding, "utf-8")


def _open(path: Path | zipfile.Path) -> Any:
    return pa.input_stream(path.open("rb") if isinstance(path, zipfile.Path) else path)


def read_text(path: Path, encodings: Sequence[str]) -> str:
    try:
        content: bytes = open_text(path, encodings).read(limits.NOTE_BYTES.most + 1)
        limits.NOTE_BYTES.check(len(content), path)
        return content.decode("utf-8-sig")
    except UnicodeError:
        raise InputError(f"{not_text(path, encodings)}. Save it in the encoding UTF-8.") from None


def not_text(source: object, encodings: Sequence[str]) -> str:
    names = [name.replace("_", "-") for name in encodings if name != "ascii" or len(encodings) == 1]
    return f"{source} is not text in {' or '.join(names)}"


def _fitting_encoding(content: bytes, encodings: Sequence[str]) -> str:
    # With a sample of one byte the library asks only whether an encoding fits, and not how likely a table's text looks.
    for encoding in encodings:
        reading = charset_normalizer.from_bytes(
            content, cp_isolation=[encoding], steps=1, chunk_size=1, threshold=10, preemptive_behaviour=False
        ).best()
        if reading and not (reading.encoding == "gb18030" and _is_garbled(str(reading))):
            return reading.encoding
    raise UnicodeError


def _is_garbled(text: str) -> bool:
    """GB18030 fits many files that are not Chinese, and makes `Fi鑦re` of them: rare characters, inside Latin words.

    Korean becomes everyday characters, but only those of GB2312's first half.
    """
    characters = list(islice(_HAN.finditer(text), 10_000))
    codes = [han[0].encode("gb2312", "ignore") for han in characters]
    rare = sum(not code or code >= _END_OF_EVERYDAY for code in codes)
    inside = sum(bool(_INSIDE_A_WORD.match(text, han.start())) for han in characters)
    korean = len(set(codes)) >= 10 and max(codes) < _END_OF_HANGUL
    return korean or max(rare, inside) > len(characters) / 3
