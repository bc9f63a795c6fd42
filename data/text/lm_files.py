"""Finds a language model's files, on disk or on the Hugging Face Hub."""

import hashlib
from pathlib import Path
from typing import Self

import huggingface_hub
from huggingface_hub.utils.tqdm import disable_progress_bars

from chartfuse.data.base.console import is_first_rank, say
from chartfuse.data.base.documents import Settings
from chartfuse.data.base.errors import InputError, first_line

SMALL_FILES = ["*.json", "*.txt", "*.model"]
CHAT_TEMPLATES = ["chat_template.jinja", "additional_chat_templates/*.jinja"]
WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")
SAMPLE_BYTES = 1 << 16


class BaseLM(Settings):
    """Which LM a saved model or adapter needs."""

    name: str
    """A Hub name, or a folder's full path."""
    revision: str | None
    fingerprint: str

    @classmethod
    def of(cls, name: str, folder: Path) -> Self:
        local = Path(name).expanduser().is_dir()
        return cls(
            name=str(folder) if local else name,
            revision=None if local else folder.name,
            fingerprint=lm_fingerprint(folder),
        )

    def find(self, moved: object, trust_remote_code: bool) -> Path:
        if not moved and self.revision is None and not Path(self.name).is_dir():
            raise InputError(f"The base LM was in {self.name}, which is gone. Give its new place with --lm.")
        revision = None if moved else self.revision
        folder = lm_folder(str(moved or self.name), trust_remote_code, revision)
        if not moved and weight_files(folder)[0].suffix != ".safetensors":  # whoever sent the model chose this name
            raise InputError(f"The base LM's weights are a pickle. If you trust {self.name}, name it with --lm.")
        if lm_fingerprint(folder) != self.fingerprint:
            remedy = "Name the folder of that very LM with --lm."
            raise InputError(f"{folder} has other weights than the base LM {self.name} had in training. {remedy}")
        return folder


def lm_folder(name: str, trust_remote_code: bool = False, revision: str | None = None) -> Path:
    """The folder with the model's files. A copy in the Hub's cache is used without asking the network."""
    if (folder := Path(name).expanduser()).is_dir():
        if not (folder / "config.json").is_file() or not weight_files(folder):
            raise InputError(f"text.model={name} is not a Transformers model: it needs config.json and its weights.")
        return folder.resolve()
    return _hub_folder(name, trust_remote_code, revision)


def _hub_folder(name: str, trust_remote_code: bool, revision: str | None) -> Path:
    if not is_first_rank():
        disable_progress_bars()

    failure = None
    try:
        cached = huggingface_hub.try_to_load_from_cache(name, "config.json", revision=revision)
        if isinstance(cached, str) and _is_whole(Path(cached).parent):
            return Path(cached).parent
        for weights in WEIGHT_FILES:
            wanted = [*SMALL_FILES, weights]
            if trust_remote_code:
                wanted.append("*.py")
            snapshot = huggingface_hub.snapshot_download(
                name, revision=revision, allow_patterns=wanted, ignore_patterns="*/*"
            )
            if weight_files(Path(snapshot)):
                return Path(snapshot)
    except Exception as error:  # the Hub's client raises its HTTP library's errors as well as its own
        failure = error
    raise InputError(
        f"text.model={name} is not a folder, and cannot be fetched from the Hugging Face Hub "
        f"({first_line(failure) if failure else 'it has no weights'}). Check the name; for a gated model, accept its "
        "terms and run `hf auth login`; with no network, download it elsewhere and give its folder."
    )


def fetch_chat_templates(name: str, folder: Path) -> None:
    """Add them to the `folder` that `lm_folder` gave for this name. Only `merge` needs them."""
    if Path(name).expanduser().is_dir() or (folder / CHAT_TEMPLATES[0]).exists():
        return
    try:
        huggingface_hub.snapshot_download(name, revision=folder.name, allow_patterns=CHAT_TEMPLATES)
    except Exception as error:  # as in `lm_folder`
        say(f"The Hub cannot be asked whether {name} has a chat template ({first_line(error)}).")


def weight_files(folder: Path) -> list[Path]:
    for pattern in WEIGHT_FILES:
        if files := sorted(folder.glob(pattern)):
            return files
    return []


def lm_fingerprint(folder: Path) -> str:
    """Tells one set of weights from another, by samples from all over its files."""
    digest = hashlib.sha256()
    for path in weight_files(folder):
        size = path.stat().st_size
        with path.open("rb") as file:
            for offset in range(0, size, max(size // 64, SAMPLE_BYTES)):
                file.seek(offset)
                digest.update(file.read(SAMPLE_BYTES))
    return digest.hexdigest()[:20]


def _is_whole(folder: Path) -> bool:
    """Whether a cached download has a tokenizer and every shard, as in `model-00001-of-00003.safetensors`."""
    weights = weight_files(folder)
    shards = weights[0].stem.partition("-of-")[2] if weights else ""
    tokenizer = any((folder / name).exists() for name in ("tokenizer.json", "vocab.txt", "vocab.json"))
    return tokenizer and len(weights) == int(shards or 1)
