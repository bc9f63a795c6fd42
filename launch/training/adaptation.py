"""The objective of `adapt`: LoRA fine-tuning of the LM on a store's notes."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from torch import Tensor
from torch.nn import functional

from chartfuse.data.base.console import say
from chartfuse.data.base.errors import InputError
from chartfuse.data.base.ragged import Array
from chartfuse.data.batching.next_token import TextBatch, collate_text
from chartfuse.data.batching.order import MicroBatch, TrainingOrder
from chartfuse.data.features.note_corpus import NoteCorpus
from chartfuse.data.tables.writer import write_table
from chartfuse.data.tasks.identity import split_record
from chartfuse.data.tasks.settings import SPLITS
from chartfuse.fusion.text.backbone import Backbone
from chartfuse.fusion.text.next_token import NextTokenModel
from chartfuse.launch.distributed.engine import Engine, Weights
from chartfuse.launch.distributed.passes import Keeping, Pass
from chartfuse.launch.distributed.signals import StopWish
from chartfuse.launch.preparation.assembly import build_next_token_model
from chartfuse.launch.preparation.inputs import Inputs
from chartfuse.launch.runs.run_folder import RunFolder
from chartfuse.launch.training.objective import Job, Objective
from chartfuse.launch.training.saved_adapter import save_adapter


class Adaptation(Objective):
    model: NextTokenModel
    lm: Backbone

    def __init__(self, inputs: Inputs, features: Path, engine: Engine) -> None:
        self._inputs = inputs
        self._engine = engine
        self._corpus = NoteCorpus(features)
        self.model = build_next_token_model(inputs, self._corpus.spec.added, engine)
        self.lm = self.model.lm
        self.chunk_tokens = self._corpus.spec.longest
        self._say_counts()

    def job(self) -> Job:
        recipe = self._inputs.recipe
        corpus = self._corpus
        return Job(
            order=TrainingOrder(corpus.rows("train"), recipe.train.batch_size, recipe.seed, recipe.augment.extra),
            costs=corpus.arrays.tokens,
            rows=corpus.rows,
            collate=lambda micro, step: collate_text(corpus.arrays, micro, self.lm.layout),
            validate=lambda: ("negative_bits_per_byte", -self._scores(corpus.rows("validation"))["bits_per_byte"]),
            count=lambda samples: max(int(corpus.arrays["predicted"][samples].sum()), 1),
        )

    def initialise(self, resumed: bool) -> None:
        if self.lm.layout == "packed":
            raise InputError("text.model: `adapt` needs a causal LM, and this one reads in both directions.")

    def finish(self, best: Weights, lm_changed: bool, run: RunFolder, stop: StopWish) -> dict[str, Any]:
        ranks = self._engine.ranks
        self._engine.assign(best)
        metrics: dict[str, Any] = {}
        for split in SPLITS[1:]:
            rows = self._corpus.rows(split)
            if not len(rows):
                continue
            with self.lm.unadapted():
                base = self._scores(self._corpus.rows(f"base {split}"), Keeping(run.scoring / f"base-{split}", stop))
            adapted = self._scores(rows, Keeping(run.scoring / split, stop))
            metrics[split] = {"n": len(rows)} | adapted | {f"base_{name}": value for name, value in base.items()}
        ranks.from_first(lambda: self._save(best, metrics, run))
        doubts = ranks.from_first(lambda: self._inputs.adapter_doubts)
        return metrics | {"excluded": self._corpus.spec.excluded, "cautions": [*self.model.carried.cautions, *doubts]}

    def _say_counts(self) -> None:
        counts = []
        for split in SPLITS:
            rows = self._corpus.rows(split)
            tokens = self._corpus.arrays["predicted"][rows].sum()
            counts.append(f"{len(rows):,} {split} ({tokens:,} tokens)")
        say(f"Notes: {', '.join(counts)}.")
        for reason, count in self._corpus.spec.excluded.items():
            say(f"  left out {count:,}: {reason}")

    def _scores(self, rows: Array, keeping: Keeping | None = None) -> dict[str, Any]:
        arrays = self._corpus.arrays

        def collate(micro: MicroBatch) -> tuple[int, TextBatch]:
            return len(micro.samples), collate_text(arrays, micro, self.lm.layout)

        def compute(counted: tuple[int, TextBatch]) -> Tensor:
            """A shared prefix has one loss for several notes, so the first note gets the batch's sum and the rest 0."""
            count, batch = counted
            return functional.pad(self._engine.predict(batch).float().reshape(1), (0, max(count - 1, 0)))

        losses = Pass("scoring", arrays.tokens, collate, compute).over(arrays.by_opening(rows), self._engine, keeping)
        nats = float(losses(rows).sum(dtype=np.float64))
        tokens = max(int(np.sum(arrays["predicted"][rows])), 1)
        size = max(int(np.sum(arrays["bytes"][rows])), 1)
        if not nats / tokens < 700:  # NaN, or so large that the perplexity nears overflow
            raise InputError(
                "The LM's loss on held-out notes is not finite. Adapt again with a lower train.adapter_lr."
            )
        return {"tokens": tokens, "perplexity": math.exp(nats / tokens), "bits_per_byte": nats / math.log(2) / size}

    def _save(self, best: Weights, metrics: dict[str, Any], run: RunFolder) -> None:
        names = {parameter: name for name, parameter in self.model.named_parameters()}
        weights = {key: best[names[parameter]] for key, parameter in self.model.adapter_parameters().items()}
        records = [split_record(self._inputs.store, self._corpus.stays)]
        if self._inputs.adapter and (earlier := self._inputs.adapter.patients()) is not None:
            records.append(earlier)
        write_table(pl.concat(records, how="diagonal_relaxed").unique(maintain_order=True), run.split)
        save_adapter(run.adapter, self._inputs, weights, self.model.carried, self._corpus.spec.added, metrics)
