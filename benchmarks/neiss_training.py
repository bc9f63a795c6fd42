"""Records per second in NEISS training, beside the ordinary Transformers and PEFT loop that pads to the longest text.

    python benchmarks/neiss_training.py NEISS_2019.csv NEISS_2022.csv

Both sides train the same LM, LoRA, towers and loss on the same tokens and batches, in turns, and are timed from
gathering a batch to the end of the optimizer's step. Their losses are printed, to show that the work is the same.
"""

import argparse
import copy
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModel

import chartfuse
from chartfuse.data.batch import collate
from chartfuse.data.features.cache import Features
from chartfuse.data.order import MicroBatch, TrainingOrder, deal
from chartfuse.data.text.packing import padded
from chartfuse.launch.assembly import build_model, probe
from chartfuse.launch.display import show_table
from chartfuse.launch.inputs import Inputs
from chartfuse.launch.recipe import load_recipe
from chartfuse.launch.training.engine import Engine
from chartfuse.launch.training.loop import parameter_groups

Step = Callable[[np.ndarray, int], float]
WARM_UP = 2


def chartfuse_loop(model, inputs: Inputs, features: Features, engine: Engine) -> Step:
    settings, arrays = inputs.recipe.train, features.arrays
    engine.prepare(model, parameter_groups(model, settings, steps_per_epoch=100))
    probe(model, features.spec, engine)

    def step(samples: np.ndarray, number: int) -> float:
        (hand,) = deal(samples, arrays.tokens, 1, settings.token_budget)
        return float(engine.step([collate(arrays, micro, model.layout, 0, number) for micro in hand], len(samples), 1))

    return step


class PaddedLM(torch.nn.Module):
    """Stands where the backbone does: a stock PEFT model, called on a padded batch."""

    layout = "padded"

    def __init__(self, ours, inputs: Inputs, engine: Engine) -> None:
        super().__init__()
        lora = inputs.recipe.lora
        base = AutoModel.from_pretrained(inputs.lm, config=copy.deepcopy(ours.model.config), dtype=engine.dtype)
        self.peft = get_peft_model(base, LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules="all-linear"))
        self.peft.base_model.model.load_state_dict(ours.model.state_dict())
        self.bf16 = engine.dtype == torch.bfloat16

    def forward(self, pack):
        with torch.autocast(pack.tokens_RL.device.type, torch.bfloat16, enabled=self.bf16):
            return self.peft(input_ids=pack.tokens_RL, attention_mask=pack.mask_RL).last_hidden_state.flatten(0, 1)


def ordinary_loop(ours, inputs: Inputs, features: Features, engine: Engine) -> Step:
    settings, arrays = inputs.recipe.train, features.arrays
    lm = PaddedLM(ours.encoder.lm, inputs, engine)
    model = copy.deepcopy(ours, {id(ours.encoder.lm): lm}).to(engine.device).train()
    optimizer = torch.optim.AdamW(parameter_groups(model, settings, steps_per_epoch=100), fused=True)

    def step(samples: np.ndarray, number: int) -> float:
        batch = collate(arrays, MicroBatch(samples, 1), "padded", 0, number)
        chunks = arrays.note_chunks.take(arrays.sample_notes.take(samples).values).values
        batch.notes.packs, batch.notes.chunks_NM = (
            [padded(arrays.chunks.take(chunks))],
            torch.arange(len(chunks))[:, None],
        )
        loss = model(engine.to_device(batch)) / len(samples)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), settings.clip)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def main(paths: list[str], steps: int, overrides: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        chartfuse.prepare("neiss", paths, store := Path(folder) / "store")
        defaults = ["text.model=HuggingFaceTB/SmolLM2-135M", "train.precision=fp32", "train.batch_size=64"]
        inputs = Inputs(load_recipe("neiss-hybrid", [*defaults, *overrides, {"store": store}]))
        features, engine = Features(inputs.features()), Engine(inputs.recipe.train)
        model = build_model(inputs.recipe, features.spec, inputs.lm, engine)
        loops = {"ordinary": ordinary_loop, "chartfuse": chartfuse_loop}
        ready = {name: loop(model, inputs, features, engine) for name, loop in loops.items()}
        order = TrainingOrder(features.rows("train"), inputs.recipe.train.batch_size, seed=0)
        seconds, losses, records = dict.fromkeys(ready, 0.0), {}, 0
        for number in range(WARM_UP + steps):
            samples = order.batch(number)
            records += len(samples) * (number >= WARM_UP)
            for name, step in ready.items():
                started = time.perf_counter()
                losses[name] = step(samples, number)
                seconds[name] += (time.perf_counter() - started) * (number >= WARM_UP)
    print(f"{inputs.recipe.text.model}, {engine}, {torch.get_num_threads()} threads, {steps} steps")
    rows = [[name, records / spent, seconds["ordinary"] / spent, losses[name]] for name, spent in seconds.items()]
    show_table(["loop", "records/s", "speed-up", "last loss"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    main(arguments.paths, arguments.steps, arguments.set)
