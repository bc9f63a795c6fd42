"""Tensors are copied from and to their files. A mapped one that is pruned on NFS, or fills a disk, is a SIGBUS."""

from pathlib import Path

from safetensors.torch import load_file, save
from torch import Tensor


def read_tensors(path: Path) -> dict[str, Tensor]:
    return load_file(path, backend="pread")


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    path.write_bytes(save(tensors))
