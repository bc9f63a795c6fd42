"""`adapt`: LoRA fine-tuning of the LM on a store's notes."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from torch import Tensor
from torch.nn import functional

from chartfuse.data.base import cautions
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
from chartfuse.launch.distributed.engine import Weights
from chartfuse.launch.distributed.passes import Keeping, Pass
from chartfuse.launch.preparation.assembly import build_next_token_model
from chartfuse.launch.recipe import Override, Recipe, RecipeName, load_recipe
from chartfuse.launch.training.loop import Job
from chartfuse.launch.training.saved_adapter import save_adapter
from chartfuse.launch.training.trainer import Course


def adapt(recipe: RecipeName | Recipe, *overrides: Override, **settings: object) -> dict[str, Any]:
    """Adapt the LM, or resume, and return the scores of `metrics.json`. Settings are given as for `train`."""
    metrics = Adaptation.follow(load_recipe(recipe, [*overrides, settings]).for_command("adapt"))
    cautions.tell(metrics.get("cautions", []))
    return metrics


class Adaptation(Course):
    model: NextTokenModel
    lm: Backbone

    def build(self, features: Path) -> None:
        recipe, corpus = self.recipe, NoteCorpus(features)
        self._corpus, arrays = corpus, corpus.arrays
        self.model = build_next_token_model(self.inputs, corpus.spec.added, self.engine)
        self.lm, self.chunk_tokens = self.model.lm, corpus.spec.longest
        self.job = Job(
            order=TrainingOrder(corpus.rows("train"), recipe.train.batch_size, recipe.seed, recipe.augment.extra),
            costs=arrays.tokens,
            collate=lambda micro, step: collate_text(arrays, micro, self.lm.layout),
            validate=lambda: ("negative_bits_per_byte", -self._scores(corpus.rows("validation"))["bits_per_byte"]),
            count=lambda samples: max(int(arrays["predicted"][samples].sum()), 1),
            rows=corpus.rows,
        )
        counts = (
            f"{len(rows):,} {split} ({arrays['predicted'][rows].sum():,} tokens)"
            for split in SPLITS
            for rows in [corpus.rows(split)]
        )
        say(f"Notes: {', '.join(counts)}.")
        for reason, count in corpus.spec.excluded.items():
            say(f"  left out {count:,}: {reason}")

    def initialise(self, resumed: bool) -> None:
        if self.lm.layout == "packed":
            raise InputError("text.model: `adapt` needs a causal LM, and this one reads in both directions.")

    def finish(self, best: Weights) -> dict[str, Any]:
        self.engine.assign(best)
        metrics: dict[str, Any] = {}
        for split in SPLITS[1:]:
            if len(rows := self._corpus.rows(split)):
                with self.lm.unadapted():
                    base = self._scores(self._corpus.rows(f"base {split}"), self.keeping(f"base-{split}"))
                adapted = self._scores(rows, self.keeping(split))
                metrics[split] = {"n": len(rows), **adapted, **{f"base_{k}": v for k, v in base.items()}}
        self.engine.from_first_rank(lambda: self._save(best, metrics))
        doubts = self.engine.from_first_rank(lambda: self.inputs.adapter_doubts)
        return metrics | {"excluded": self._corpus.spec.excluded, "cautions": [*self.model.carried.cautions, *doubts]}

    def _scores(self, rows: Array, keeping: Keeping | None = None) -> dict[str, Any]:
        arrays = self._corpus.arrays

        def collate(micro: MicroBatch) -> tuple[int, TextBatch]:
            return len(micro.samples), collate_text(arrays, micro, self.lm.layout)

        def compute(counted: tuple[int, TextBatch]) -> Tensor:
            """Notes that start alike share their loss, so the whole batch's stands as its first note's."""
            count, batch = counted
            return functional.pad(self.engine.predict(batch).float().reshape(1), (0, max(count - 1, 0)))

        losses = Pass("scoring", arrays.tokens, collate, compute).over(arrays.by_opening(rows), self.engine, keeping)
        nats = float(losses(rows).sum(dtype=np.float64))
        tokens, size = (max(int(np.sum(arrays[name][rows])), 1) for name in ("predicted", "bytes"))
        if not nats / tokens < 700:
            raise InputError(
                "The LM's loss on held-out notes is not finite. Adapt again with a lower train.adapter_lr."
            )
        return {"tokens": tokens, "perplexity": math.exp(nats / tokens), "bits_per_byte": nats / math.log(2) / size}

    def _save(self, best: Weights, metrics: dict[str, Any]) -> None:
        names = {parameter: name for name, parameter in self.model.named_parameters()}
        weights = {key: best[names[parameter]] for key, parameter in self.model.adapter_parameters().items()}
        records = [split_record(self.inputs.store, self._corpus.stays)]
        if self.inputs.adapter and (earlier := self.inputs.adapter.patients()) is not None:
            records.append(earlier)
        write_table(pl.concat(records, how="diagonal_relaxed").unique(maintain_order=True), self.run.split)
        save_adapter(self.run.adapter, self.inputs, weights, self.model.carried, self._corpus.spec.added, metrics)
