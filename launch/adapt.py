"""`adapt`: LoRA fine-tuning of the LM on a store's notes."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch

from chartfuse.data.adaptation.batch import collate_text
from chartfuse.data.adaptation.corpus import NoteCorpus
from chartfuse.data.console import progress, say
from chartfuse.data.errors import InputError
from chartfuse.data.order import TrainingOrder, deal_in_order
from chartfuse.data.ragged import Array
from chartfuse.data.settings import SPLITS
from chartfuse.data.tables.writer import write_table
from chartfuse.data.threads import ahead
from chartfuse.fusion.text.backbone import Backbone
from chartfuse.fusion.text.next_token import NextTokenModel
from chartfuse.launch.adapter_files import save_adapter
from chartfuse.launch.assembly import build_next_token_model
from chartfuse.launch.recipe import Override, Recipe, RecipeName, load_recipe
from chartfuse.launch.training.course import Course
from chartfuse.launch.training.engine import Weights
from chartfuse.launch.training.loop import Job


def adapt(recipe: RecipeName | Recipe, *overrides: Override, **settings: object) -> dict[str, Any]:
    """Adapt the LM, or resume, and return the scores of `metrics.json`. Settings are given as for `train`."""
    return Adaptation.follow(load_recipe(recipe, [*overrides, settings]).for_command("adapt"))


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
                    base = self._scores(self._corpus.rows(f"base {split}"))
                metrics[split] = {"n": len(rows), **self._scores(rows), **{f"base_{k}": v for k, v in base.items()}}
        self.engine.from_first_rank(lambda: self._save(best, metrics))
        return metrics | {"excluded": self._corpus.spec.excluded}

    def _scores(self, rows: Array) -> dict[str, Any]:
        engine, arrays = self.engine, self._corpus.arrays
        hand = deal_in_order(arrays.by_opening(rows), arrays.tokens, engine.ranks, engine.token_budget)[engine.rank]
        losses = []
        with progress("scoring", len(hand), " batches") as bar:
            for batch in ahead(collate_text(arrays, micro, self.lm.layout) for micro in hand):
                losses.append(engine.predict(batch))
                bar.update()
        nats = sum(engine.gather(float(torch.stack(losses).cpu().double().sum())))
        tokens, size = (max(int(np.sum(arrays[name][rows])), 1) for name in ("predicted", "bytes"))
        if not nats / tokens < 700:
            raise InputError(
                "The LM's loss on held-out notes is not finite. Adapt again with a lower train.adapter_lr."
            )
        return {"tokens": tokens, "perplexity": math.exp(nats / tokens), "bits_per_byte": nats / math.log(2) / size}

    def _save(self, best: Weights, metrics: dict[str, Any]) -> None:
        names = {parameter: name for name, parameter in self.model.named_parameters()}
        weights = {key: best[names[parameter]] for key, parameter in self.model.adapter_parameters().items()}
        earlier = self.inputs.adapter.patients() if self.inputs.adapter else None
        write_table(pl.concat([self._corpus.stays, *([] if earlier is None else [earlier])]).unique(), self.run.split)
        save_adapter(self.run.adapter, self.inputs, weights, self._corpus.spec.added, metrics)
