"""`adapt` beside TRL's SFTTrainer, each in a process of its own, on the same tokens and LoRA settings."""

import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

import chartfuse
from chartfuse.data.batching.order import TrainingOrder
from chartfuse.data.features.note_corpus import NoteCorpus
from chartfuse.launch.commands.display import show_table
from chartfuse.launch.distributed.engine import Engine
from chartfuse.launch.preparation.inputs import Inputs
from chartfuse.launch.recipe import load_recipe

WARM_UP = 2
QUICK = {"gradient_checkpointing": False}
# TRL's own packing keeps notes apart only under FlashAttention, which a CPU lacks.
TRL_SETTINGS = {
    "TRL, defaults": {},
    "TRL, no recomputation": QUICK,
    "TRL, grouped by length": QUICK | {"train_sampling_strategy": "group_by_length"},
    "TRL, grouped, 2 micro-batches": QUICK
    | {"train_sampling_strategy": "group_by_length", "gradient_accumulation_steps": 2},
}


def adapt(options, folder: Path) -> None:
    """Adaptation to the notes of a store, or to generated ones."""
    store = options.paths[0] if options.paths else folder / "store"
    if not options.paths:
        chartfuse.prepare("mimic3", chartfuse.synth("mimic3", 60, folder / "raw", note_words=options.note_words), store)
    own = {"store": store, "cache": folder / "cache", "out": folder / "run", "train.max_steps": WARM_UP + options.steps}
    recipe = load_recipe("adapt-notes", [*options.settings, own])
    chartfuse.featurize(recipe)
    found = {}
    for name in (*TRL_SETTINGS, "chartfuse"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            found[name] = process.submit(_trl if name in TRL_SETTINGS else _ours, recipe, name).result()
    print(f"{recipe.text.model}, {Engine(recipe.train)}, {torch.get_num_threads()} threads")
    rows = [[name, round(speed), found["chartfuse"][0] / speed, peak] for name, (speed, peak) in found.items()]
    show_table(["trainer", "real tokens/s", "our speed-up", "peak GB"], rows)


def _ours(recipe, name: str) -> tuple[float, float]:
    chartfuse.adapt(recipe, "train.validate_steps=1000000")
    lines = [json.loads(line) for line in (recipe.out / "log.jsonl").read_text().splitlines()]
    tokens = sum(len(window) for window in _windows(recipe, range(WARM_UP, len(lines))))
    return tokens / (lines[-1]["seconds"] - lines[WARM_UP - 1]["seconds"]), lines[-1]["peak_memory_gb"]


def _trl(recipe, name: str) -> tuple[float, float]:
    """It warms up on the first steps' notes, and is timed over one pass through the others'."""
    from datasets import Dataset
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
    from trl import SFTConfig, SFTTrainer

    engine, lm, times = Engine(recipe.train), Inputs(recipe).lm, []
    lora = LoraConfig(
        task_type="CAUSAL_LM", r=recipe.lora.rank, lora_alpha=recipe.lora.alpha, target_modules="all-linear"
    )
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(lm, dtype=engine.dtype), lora)

    class Clock(TrainerCallback):
        def on_train_begin(self, *args, **kwargs) -> None:
            times.append(time.perf_counter())

        on_step_end = on_train_begin

    for steps in (range(WARM_UP), range(WARM_UP, recipe.train.max_steps)):
        windows, turns = _windows(recipe, steps), TRL_SETTINGS[name].get("gradient_accumulation_steps", 1)
        settings = SFTConfig(
            output_dir=str(recipe.out.with_name("trl")),
            num_train_epochs=1,
            per_device_train_batch_size=-(-len(windows) // len(steps) // turns),
            max_length=None,
            bf16=engine.precision == "bf16",
            use_cpu=engine.device.type == "cpu",
            save_strategy="no",
            disable_tqdm=True,
            **TRL_SETTINGS[name],
        )
        times.clear()
        data, tokenizer = Dataset.from_dict({"input_ids": windows}), AutoTokenizer.from_pretrained(lm)
        SFTTrainer(model, settings, train_dataset=data, processing_class=tokenizer, callbacks=[Clock()]).train()
    peak = engine.peak_memory()
    return sum(map(len, windows)) / (times[-1] - times[0]), peak / 1e9


def _windows(recipe, steps: range) -> list[list[int]]:
    corpus = NoteCorpus(Inputs(recipe).features())
    order, arrays = TrainingOrder(corpus.rows("train"), recipe.train.batch_size, recipe.seed), corpus.arrays
    return [arrays.chunks[n].tolist() for step in steps for n in arrays.note_chunks.take(order.batch(step)).values]
