"""An adapter to start from: an `adapt` run, its `adapter/`, or any plain LoRA adapter in PEFT's format."""

import json
import math
from pathlib import Path
from typing import Any, ClassVar

import polars as pl
from safetensors import SafetensorError, safe_open

from chartfuse.data.console import say
from chartfuse.data.documents import Versioned
from chartfuse.data.errors import InputError, first_line
from chartfuse.data.features.cache import digest
from chartfuse.data.record import same_id
from chartfuse.data.text.glossary import AddedTokens
from chartfuse.data.text.lm_files import BaseLM
from chartfuse.fusion.settings import LoraSettings
from chartfuse.launch.training.run_folder import RunFolder

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
# With any of these, the weights alone are not the adapter.
OTHER_KINDS = (
    *("use_dora", "rank_pattern", "alpha_pattern", "modules_to_save", "lora_bias", "target_parameters"),
    *("layers_to_transform", "exclude_modules", "layer_replication", "alora_invocation_tokens"),
)


class AdapterInfo(Versioned):
    FILE: ClassVar[str] = "chartfuse.json"
    KIND: ClassVar[str] = "adapter"
    VERSION: ClassVar[int] = 2

    corpus: str
    base: BaseLM
    added: AddedTokens | None


def layer_of(key: str) -> str:
    """The LM's layer that a key in PEFT's file belongs to."""
    return key.removeprefix("base_model.model.").partition(".lora_")[0]


class Adapter:
    def __init__(self, path: Path) -> None:
        self.folder = path if (path / CONFIG).is_file() else RunFolder(path).adapter
        if not (self.folder / CONFIG).is_file() or not (self.folder / WEIGHTS).is_file():
            raise InputError(f"{path} is neither a finished `adapt` run nor a folder with {CONFIG} and {WEIGHTS}.")
        self.info = AdapterInfo.load(self.folder) if (self.folder / AdapterInfo.FILE).exists() else None
        if self.info:
            self.info.verify(self.folder)
        self.fingerprint = digest([self.folder / CONFIG, self.folder / WEIGHTS])
        try:
            self._config: dict[str, Any] = json.loads((self.folder / CONFIG).read_bytes())
            with safe_open(self.folder / WEIGHTS, "numpy") as file:
                self.lora = self._lora(list(file.keys()))
        except (ValueError, KeyError, TypeError, SafetensorError) as error:
            raise InputError(
                f"The adapter in {self.folder} is damaged ({first_line(error)}). Copy it again."
            ) from error

    @property
    def base_name(self) -> str:
        return self.info.base.name if self.info else str(self._config.get("base_model_name_or_path"))

    def check_base(self, base: BaseLM) -> None:
        if self.info:
            same = self.info.base.fingerprint == base.fingerprint
        else:  # a folder may have been renamed, so only two Hub names can be told apart
            same = self.base_name == base.name or base.revision is None or Path(self.base_name).is_absolute()
        if not same:
            raise InputError(
                f"The adapter {self.folder} was made for {self.base_name}, not {base.name}. Set text.model."
            )

    def patients(self) -> pl.DataFrame | None:
        """Its run's record of who was in which split."""
        split = RunFolder(self.folder.parent).split
        return pl.read_parquet(split.read_bytes()) if self.info and split.is_file() else None

    def check_patients(self, stays: pl.DataFrame) -> None:
        """Refuse an adapter that learned from a held-out patient of `stays`, or was chosen on a test patient."""
        if (seen := self.patients()) is None or self.info is None:
            say(f"{self.folder} came without its run's split.parquet: cannot tell whether it has seen these patients.")
            return
        seen, stays = (frame.with_columns(same_id(pl.col("id"))) for frame in (seen, stays))
        shared = stays.join(seen.select("patient_id", then="split").unique(), "patient_id")
        if self.info.corpus == "text":  # its patient ids are these patients' if they match at all
            comparable = not shared.is_empty()
        else:
            comparable = not stays.join(seen, ["id", "patient_id", "admitted"], "semi").is_empty()
        if not comparable:
            say(f"{self.folder} was adapted on another corpus: cannot tell whether it has seen these patients.")
            return
        now, then = pl.col("split"), pl.col("then")
        leaked = shared.filter(((then == "train") & (now != "train")) | ((then == "validation") & (now == "test")))
        if count := leaked["patient_id"].n_unique():
            raise InputError(
                f"The adapter {self.folder} has seen {count:,} of this run's validation or test patients. "
                "Adapt again with this run's store and its settings under `split`."
            )

    def _lora(self, keys: list[str]) -> LoraSettings:
        config = self._config
        odd = [key for key in OTHER_KINDS if config.get(key)]
        odd += ["trainable_token_indices"] * bool(config.get("trainable_token_indices") and not self.info)
        odd += [key for key, usual in (("peft_type", "LORA"), ("bias", "none")) if config.get(key, usual) != usual]
        odd += ["init_lora_weights"] * (config.get("init_lora_weights", True) not in (True, False, "gaussian"))
        if odd:
            raise InputError(
                f"The adapter {self.folder} is not plain LoRA: it sets {odd[0]}. "
                "Merge it into its LM with PEFT, and give that folder as text.model."
            )
        targets = config["target_modules"]
        if isinstance(targets, str) and targets != "all-linear":  # a pattern, for names that have a prefix
            targets = set(map(layer_of, keys))
        alpha = config["lora_alpha"] * (math.sqrt(config["r"]) if config.get("use_rslora") else 1)
        return LoraSettings(
            rank=config["r"], alpha=alpha, targets=[targets] if isinstance(targets, str) else sorted(targets)
        )
