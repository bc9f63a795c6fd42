"""A user's own script: Transformers and PEFT on a table of `text`, `label` and `split`. It prints JSON."""

import argparse
import json
import math
import time

import numpy as np
import polars as pl
import torch
from peft import LoraConfig, get_peft_model
from sklearn.metrics import roc_auc_score
from transformers import AutoModel, AutoTokenizer, get_linear_schedule_with_warmup
from transformers.trainer_pt_utils import get_length_grouped_indices

from chartfuse.fusion.devices import has_bf16
from chartfuse.fusion.text import kernels

EPOCHS = 3
MOST_TOKENS = 512
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Classifier(torch.nn.Module):
    def __init__(self, options, classes: int) -> None:
        super().__init__()
        depth = {"num_hidden_layers": options.layers} if options.layers else {}
        dtype = torch.bfloat16 if has_bf16(DEVICE) else torch.float32
        lm = AutoModel.from_pretrained(options.lm, dtype=dtype, use_cache=False, **depth)
        self.lm = get_peft_model(lm, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"))
        if options.tuned:
            kernels.speed_up(self.lm)
        self.pooling = options.pooling
        self.head = torch.nn.Linear(lm.config.hidden_size, classes)

    def forward(self, texts: list[list[int]]) -> torch.Tensor:
        tokens = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, texts)), batch_first=True).to(DEVICE)
        lengths = torch.tensor(list(map(len, texts)), device=DEVICE)
        states = self.lm(input_ids=tokens).last_hidden_state.float()  # a causal LM sees no padding on its right
        if self.pooling == "last":
            return self.head(states[torch.arange(len(texts)), lengths - 1])
        is_real = torch.arange(tokens.shape[1], device=DEVICE) < lengths[:, None]
        return self.head((states * is_real[..., None]).sum(dim=1) / lengths[:, None])


class Peer:
    def __init__(self, options) -> None:
        torch.manual_seed(0)
        self.options = options
        table = pl.read_parquet(options.table)
        tokenizer = AutoTokenizer.from_pretrained(options.lm)
        self.texts = tokenizer(table["text"].to_list(), truncation=True, max_length=MOST_TOKENS)["input_ids"]
        self.lengths = np.array(list(map(len, self.texts)))
        self.labels = table["label"].to_numpy()
        self.rows = {split: np.flatnonzero(table["split"] == split) for split in ("train", "validation", "test")}

        self.model = Classifier(options, int(self.labels.max()) + 1).to(DEVICE)
        self.trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.AdamW(self.trained, lr=options.lr, fused=True)
        steps = EPOCHS * math.ceil(len(self.rows["train"]) / options.batch_size)
        self.schedule = get_linear_schedule_with_warmup(self.optimizer, round(0.06 * steps), steps)

    def fit(self) -> dict:
        """The best epoch's weights are scored. The tuned way stops at the first epoch that is no better."""
        curve = []
        best = None
        for _ in range(EPOCHS):
            for rows in self.training_batches():
                self.step(rows)
            score = self.score("validation")
            is_best = all(score > earlier for _, earlier in curve)
            curve.append((time.time(), score))
            if is_best:
                best = [weight.detach().clone() for weight in self.trained]
            elif self.options.tuned:
                break
        for weight, kept in zip(self.trained, best, strict=True):
            weight.data.copy_(kept)
        return {"curve": curve, "validation": max(score for _, score in curve), "test": self.score("test")}

    def extrapolate(self, steps: int, epochs: int) -> dict:
        """The seconds that `fit` would take beyond these, in proportion to the padded tokens of some timed batches."""
        began = time.perf_counter()
        scoring = self.scoring_batches("validation") * epochs + self.scoring_batches("test")
        seconds = 0.0
        for work, batches in ((self.step, self.training_batches() * epochs), (self.outputs, scoring)):
            tokens = np.array([len(rows) * self.lengths[rows].max() for rows in batches])
            timed = np.random.default_rng(0).permutation(len(batches))[:steps]
            started = time.perf_counter()
            for number in timed:
                work(batches[number])
            seconds += (time.perf_counter() - started) * tokens.sum() / tokens[timed].sum()
        return {"further_seconds": seconds - (time.perf_counter() - began)}

    def training_batches(self) -> list[np.ndarray]:
        rows = self.rows["train"]
        order = torch.randperm(len(rows)).tolist()
        if self.options.tuned:
            order = get_length_grouped_indices(self.lengths[rows].tolist(), self.options.batch_size)
        return self.batches(rows[order])

    def scoring_batches(self, split: str) -> list[np.ndarray]:
        rows = self.rows[split]
        return self.batches(rows[np.argsort(self.lengths[rows])] if self.options.tuned else rows)

    def batches(self, rows: np.ndarray) -> list[np.ndarray]:
        return np.split(rows, range(self.options.batch_size, len(rows), self.options.batch_size))

    def step(self, rows: np.ndarray) -> None:
        outputs = self.model([self.texts[row] for row in rows])
        torch.nn.functional.cross_entropy(outputs, torch.tensor(self.labels[rows], device=DEVICE)).backward()
        torch.nn.utils.clip_grad_norm_(self.trained, 1.0)
        self.optimizer.step()
        self.schedule.step()
        self.optimizer.zero_grad()

    @torch.no_grad()
    def outputs(self, rows: np.ndarray) -> np.ndarray:
        return self.model([self.texts[row] for row in rows]).cpu().numpy()

    def score(self, split: str) -> float:
        """AUROC for two classes, and otherwise top-1 accuracy."""
        batches = self.scoring_batches(split)
        outputs = np.concatenate([self.outputs(rows) for rows in batches])
        labels = self.labels[np.concatenate(batches)]
        if outputs.shape[1] == 2:
            return float(roc_auc_score(labels, outputs[:, 1] - outputs[:, 0]))
        return float((outputs.argmax(axis=1) == labels).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("lm")
    parser.add_argument("--tuned", action="store_true", help="Length grouping, early stopping and our fast layers.")
    parser.add_argument("--layers", type=int)
    parser.add_argument("--pooling", choices=("mean", "last"), default="mean")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--lr", type=float, default=5e-4)
    parser.add_argument("--timed-steps", type=int, help="Time this many batches, and extrapolate.")
    parser.add_argument("--timed-epochs", type=int, default=EPOCHS)
    options = parser.parse_args()
    peer = Peer(options)
    print(
        json.dumps(peer.extrapolate(options.timed_steps, options.timed_epochs) if options.timed_steps else peer.fit())
    )


if __name__ == "__main__":
    main()
