"""An adapter: an `adapt` run, its `adapter/`, or any adapter in PEFT's format."""

import json
import math
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import polars as pl
from safetensors import SafetensorError, safe_open

from chartfuse.data.base.documents import Settings, Versioned
from chartfuse.data.base.errors import InputError, first_line
from chartfuse.data.features.cache import digest
from chartfuse.data.store import Store
from chartfuse.data.tasks.identity import match_patients
from chartfuse.data.text.added_tokens import AddedTokens
from chartfuse.data.text.lm_files import BaseLM
from chartfuse.data.text.vocabulary import VocabularySource
from chartfuse.data.traits import traits_of
from chartfuse.fusion.settings import LoraSettings
from chartfuse.fusion.text.peft_keys import split_key
from chartfuse.launch.runs.run_folder import RunFolder

CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"
MERGED = "MERGED.md"
SENSITIVE = "An adapter can memorise the notes that it was trained on. It is as sensitive as they are."
UNTOLD = "cannot tell whether it has seen these patients"
# With any of these, the update is not B A x.
OTHER_KINDS = (
    *("use_dora", "use_qalora", "use_bdlora", "lora_bias", "target_parameters", "layer_replication"),
    *("alora_invocation_tokens", "arrow_config", "kasa_config", "monteclora_config"),
)
# Other values of `init_lora_weights`, such as PiSSA, change the base LM's weights too.
BASE_PRESERVING_INITS = (True, False, "gaussian", "eva", "orthogonal")


class AdapterInfo(Versioned):
    FILE: ClassVar[str] = "chartfuse.json"
    KIND: ClassVar[str] = "adapter"
    VERSION: ClassVar[int] = 2

    corpus: str
    base: BaseLM
    added: AddedTokens | None
    whole_record: bool = True
    """False if it began from an adapter whose patients are not known."""


class Adapter:
    def __init__(self, path: Path) -> None:
        self.folder = path if (path / CONFIG).is_file() else RunFolder(path).adapter
        if (self.folder / "adapter_model.bin").is_file() and not (self.folder / WEIGHTS).is_file():
            raise InputError(
                f"{path} has adapter_model.bin, a pickle. Load it in PEFT and save it again, as {WEIGHTS}."
            )
        if not (self.folder / CONFIG).is_file() or not (self.folder / WEIGHTS).is_file():
            raise InputError(f"{path} is neither a finished `adapt` run nor a folder with {CONFIG} and {WEIGHTS}.")
        self.info = AdapterInfo.load(self.folder) if (self.folder / AdapterInfo.FILE).exists() else None
        if self.info:
            self.info.verify(self.folder)
        self.fingerprint = digest([self.folder / CONFIG, self.folder / WEIGHTS])
        try:
            self.config: dict[str, Any] = {**json.loads((self.folder / CONFIG).read_bytes())}
            with safe_open(self.folder / WEIGHTS, "numpy") as file:
                self._keys = list(file.keys())
        except (ValueError, TypeError, SafetensorError) as error:
            raise self._damaged(first_line(error)) from error
        if not self._keys:
            raise self._damaged("it holds no weights")

    @property
    def added(self) -> AddedTokens | None:
        """The tokens that a glossary gave it."""
        return self.info.added if self.info else None

    @property
    def base_name(self) -> str | None:
        return self.info.base.name if self.info else self.config.get("base_model_name_or_path") or None

    def vocabulary(self, lm: Path, trust_remote_code: bool) -> VocabularySource:
        return VocabularySource(lm, trust_remote_code, adapted=True, added=self.added, adapter=self.folder)

    def revision_of(self, name: str) -> str | None:
        """The Hub revision that it was trained on, if `name` is its base LM."""
        revision: str | None = self.config.get("revision")
        return revision if name == self.base_name else None

    def check_base(self, base: BaseLM, setting: str = "text.model") -> None:
        if self.info:
            same = self.info.base.fingerprint == base.fingerprint
        else:  # a folder may have been renamed, so only two Hub names can be told apart
            same = base.revision is None or _may_be_same_lm(self.base_name, base.name)
        if not same:
            raise InputError(
                f"The adapter {self.folder} was made for {self.base_name}, not {base.name}. Set {setting}."
            )

    def patients(self) -> pl.DataFrame | None:
        """Its run's record of who was in which split."""
        split = RunFolder(self.folder.parent).split
        return pl.read_parquet(split.read_bytes()) if self.info and split.is_file() else None

    def check_patients(self, store: Store, stays: pl.DataFrame) -> list[str]:
        """Refuse an adapter that learned from a held-out patient of `stays`, or was chosen on a test patient.

        Returns a caution where that cannot be told.
        """
        record = self.patients()
        if record is None or self.info is None:
            return [f"{self.folder} came without its run's split.parquet: {UNTOLD}."]
        matches = match_patients(record, store, ids_suffice=traits_of(self.info.corpus).ids_only)
        shared = stays.join(matches.splits.rename({"split": "adapter_split"}), "patient_id")
        learned_from = (pl.col("adapter_split") == "train") & (pl.col("split") != "train")
        chosen_on = (pl.col("adapter_split") == "validation") & (pl.col("split") == "test")
        leaked = shared.filter(learned_from | chosen_on)
        if count := leaked["patient_id"].n_unique():
            raise InputError(
                f"The adapter {self.folder} has seen {count:,} of this run's validation or test patients. "
                "Adapt again with this run's store and its settings under `split`."
            )
        if shared.is_empty() or matches.unsure:
            return [f"{self.folder} was adapted on another corpus: {UNTOLD}."]
        if not self.info.whole_record:
            return [f"{self.folder} began from an adapter without a record: {UNTOLD}."]
        return []

    @cached_property
    def lora(self) -> LoraSettings:
        """The settings that train it further. Where its layers differ in rank, this is the largest."""
        self._check_standard_lora()
        config = self.config
        try:
            targets = config["target_modules"]
            if isinstance(targets, str) and targets != "all-linear":  # a pattern, for names that have a prefix
                targets = {split_key(key)[0] for key in self._keys}
            rank = max([config["r"], *(config.get("rank_pattern") or {}).values()])
            alpha = config["lora_alpha"] * (math.sqrt(config["r"]) if config.get("use_rslora") else 1)
            return LoraSettings(
                rank=rank,
                alpha=alpha * (rank / config["r"]),
                targets=[targets] if isinstance(targets, str) else sorted(targets),
            )
        except (ValueError, KeyError, TypeError, ZeroDivisionError) as error:
            raise self._damaged(first_line(error)) from error

    def _check_standard_lora(self) -> None:
        config = self.config
        unsupported = [key for key in OTHER_KINDS if config.get(key)]
        for key, usual in (("peft_type", "LORA"), ("bias", "none")):
            if config.get(key, usual) != usual:
                unsupported.append(key)
        if config.get("init_lora_weights", True) not in BASE_PRESERVING_INITS:
            unsupported.append("init_lora_weights")
        if unsupported:
            raise InputError(
                f"The adapter {self.folder} is not plain LoRA: it sets {unsupported[0]}. "
                "Fold it into its LM with `chartfuse merge`, and give that folder as text.model."
            )

    def _damaged(self, reason: str) -> InputError:
        return InputError(f"The adapter in {self.folder} is damaged ({reason}). Copy it again.")


def _may_be_same_lm(recorded: str | None, hub_name: str) -> bool:
    """Whether what an adapter calls its base LM may be this one. It may be a path, or `gpt2` without its owner."""
    if recorded is None or recorded.startswith((".", "/", "~")) or recorded.count("/") > 1 or "\\" in recorded:
        return True
    return recorded.lower() in (hub_name.lower(), hub_name.lower().partition("/")[2])


class Origin(Settings):
    folder: Path
    fingerprint: str


class MergedInfo(Versioned):
    """Where the adapters in a merged LM came from. It holds no patient, but leads to their runs' records."""

    FILE: ClassVar[str] = "merged.json"
    KIND: ClassVar[str] = "merged LM"
    VERSION: ClassVar[int] = 1

    origins: list[Origin]

    @classmethod
    def origins_of(cls, lm: Path) -> list[Origin]:
        if (lm / cls.FILE).is_file():
            return cls.load(lm).origins
        if (lm / MERGED).is_file():  # format 1 did not record its adapters
            return [Origin(folder=lm, fingerprint="")]
        return []


def check_merged_patients(lm: Path, store: Store, stays: pl.DataFrame) -> list[str]:
    """`Adapter.check_patients` for each adapter that is merged into this LM."""
    cautions = []
    for origin in MergedInfo.origins_of(lm):
        adapter = Adapter(origin.folder) if (origin.folder / WEIGHTS).is_file() else None
        if adapter and adapter.fingerprint == origin.fingerprint:
            cautions += adapter.check_patients(store, stays)
        else:
            cautions.append(f"The run of an adapter that is merged into {lm} is not at hand: {UNTOLD}.")
    return cautions
