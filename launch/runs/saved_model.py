"""A run's `model/` folder: all that predicting needs but the base LM, as safetensors and JSON."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from torch import Tensor

from chartfuse.data.base.documents import Settings, Versioned, fingerprint
from chartfuse.data.base.errors import InputError
from chartfuse.data.base.outputs import new_folder
from chartfuse.data.corpora.table.layout import Layout
from chartfuse.data.features.featurizer import Featurizer
from chartfuse.data.text.lm_files import BaseLM
from chartfuse.data.traits import traits_of
from chartfuse.fusion.classical.model import SAVED_AS
from chartfuse.fusion.text.backbone import in_lm
from chartfuse.launch.recipe import Recipe
from chartfuse.launch.runs.expected import Expected, Profile
from chartfuse.launch.runs.run_folder import RunFolder
from chartfuse.launch.runs.tensor_files import read_tensors, write_tensors
from chartfuse.launch.scoring.calibration import Calibration

WEIGHTS = "weights.safetensors"


class Origin(Settings):
    """The model that another was made from, for a new site."""

    how: Literal["recalibrated", "fine-tuned"]
    fingerprint: str
    whole_record: bool
    """Whether the run's `split.parquet` has the patients of every model before it."""


class ModelInfo(Versioned):
    FILE: ClassVar[str] = "model.json"
    KIND: ClassVar[str] = "saved model"
    VERSION: ClassVar[int] = 2

    corpus: str
    base: BaseLM | None
    recipe: Recipe
    store: str
    """The fingerprint of the store that it was trained on."""
    calibration: Calibration
    profile: Profile
    """Of the training split."""
    expected: Expected = Expected()
    """Format 1 has none, so only its profile and its categories are held against new data."""
    reading: dict[str, Any] | None = None
    """The reader's settings, from the store's manifest."""
    origin: Origin | None = None

    @property
    def layout(self) -> Layout | None:
        """How the columns are read, by a model of one table."""
        return Layout.model_validate(self.reading) if traits_of(self.corpus).labelled_rows else None

    @property
    def fingerprint(self) -> str:
        """Of a saved one's files and calibration."""
        return fingerprint(self.checksums, self.calibration.model_dump(exclude_defaults=True))

    def as_origin(self, how: Literal["recalibrated", "fine-tuned"], has_record: bool) -> Origin:
        whole_record = has_record and (self.origin is None or self.origin.whole_record)
        return Origin(how=how, fingerprint=self.fingerprint, whole_record=whole_record)


@dataclass(frozen=True)
class SavedModel:
    info: ModelInfo
    featurizer: Featurizer
    weights: dict[str, Tensor]

    def save(self, folder: Path, card: str) -> None:
        with new_folder(folder) as scratch:
            self.featurizer.save(scratch)
            write_tensors(scratch / WEIGHTS, self.weights)
            self.info.save(scratch, scratch.iterdir())
            (scratch / "README.md").write_text(card, encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> SavedModel:
        info = ModelInfo.load(folder)
        info.verify(folder)
        return cls(info, Featurizer.load(folder), read_tensors(folder / WEIGHTS))


def model_folder(path: Path) -> Path:
    """`path` is a run's folder, or its `model/`."""
    is_model = any((path / name).exists() for name in (ModelInfo.FILE, WEIGHTS))
    folder = path if is_model else RunFolder(path).model
    if not folder.is_dir():
        raise InputError(f"{path} holds no model. Give a finished run's folder, or its model/ folder.")
    return folder


def check_apart(model: Path, output: Path, setting: str) -> None:
    """Refuse an output that would change the run whose `model` folder another starts from."""
    first = (model.parent if RunFolder(model.parent).config.is_file() else model).resolve()
    if output.resolve().is_relative_to(first) or first.is_relative_to(output.resolve()):
        raise InputError(f"{setting} overlaps the first run, {first}, which is only ever read. Choose another folder.")


def load_weights(model: Any, weights: dict[str, Tensor], source: Path) -> None:
    """Unlike `load_state_dict` with the frozen weights left out, this refuses a missing or unknown key."""
    frozen = {name for name, parameter in model.named_parameters() if not parameter.requires_grad}
    frozen |= {name for name, _ in model.named_buffers() if in_lm(name)}
    wanted = {
        name: tensor for name, tensor in (*model.named_parameters(), *model.named_buffers()) if name not in frozen
    }
    for name in wanted.keys() & weights.keys():
        if name.startswith(f"{SAVED_AS}."):  # fitting decides their sizes
            wanted[name].resize_(weights[name].shape)

    mismatched = sorted(wanted.keys() ^ weights.keys())
    if not mismatched:
        mismatched = [name for name in wanted if wanted[name].shape != weights[name].shape]
    if mismatched:
        raise InputError(
            f"{source} does not fit this model: {len(mismatched)} weights differ, such as {mismatched[0]}."
        )
    for name, tensor in wanted.items():
        tensor.data.copy_(weights[name])
