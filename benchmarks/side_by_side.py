"""Training and prediction beside the stock loops, with the same LM, LoRA, towers, loss, tokens and batch size."""

from pathlib import Path

import numpy as np
import torch
from stock import all_tokens, stock_batch, stock_model
from timing import in_turns, seconds

import chartfuse
from chartfuse.data.batching.batch import Batcher
from chartfuse.data.batching.order import TrainingOrder, deal
from chartfuse.data.features.cache import Features
from chartfuse.fusion.text.kernels import product
from chartfuse.fusion.text.probe import try_compiling
from chartfuse.launch.commands.display import show_table
from chartfuse.launch.distributed.engine import Engine
from chartfuse.launch.preparation.assembly import build_model, probe
from chartfuse.launch.preparation.inputs import Inputs
from chartfuse.launch.recipe import load_recipe
from chartfuse.launch.scoring.scorer import Scorer
from chartfuse.launch.training.loop import parameter_groups

WARM_UP = 2


def neiss(options, folder: Path) -> None:
    """Training on NEISS files, or on generated cases."""
    _Bench(_neiss_recipe(options, folder)).train(options)


def predict(options, folder: Path) -> None:
    """Prediction of NEISS cases."""
    _Bench(_neiss_recipe(options, folder)).predict(options)


def notes(options, folder: Path) -> None:
    """Training on generated stays with long notes, of which --copied is copied forward."""
    raw = chartfuse.synth("mimic3", 200, folder / "raw", copied=options.copied, note_words=options.note_words)
    chartfuse.prepare("mimic3", raw, folder / "store")
    _Bench(
        load_recipe("mimic3-mortality", ["train.batch_size=4", *options.settings, {"store": folder / "store"}])
    ).train(options)


def _neiss_recipe(options, folder: Path):
    chartfuse.prepare("neiss", options.paths or chartfuse.synth("neiss", 3000, folder / "raw"), folder / "store")
    return load_recipe("neiss-hybrid", ["train.batch_size=64", *options.settings, {"store": folder / "store"}])


class _Bench:
    def __init__(self, recipe) -> None:
        self.settings, self.inputs, self.engine = recipe.train, Inputs(recipe), Engine(recipe.train)
        self.features = Features(self.inputs.features())
        self.arrays, self.tokens = self.features.arrays, all_tokens(self.features.arrays)
        self.model = build_model(recipe, self.features.spec, self.inputs.lm, self.engine)
        self.engine.prepare(self.model, parameter_groups(self.model, self.settings, steps_per_epoch=100))
        probe(self.model.lm, self.features.spec.text.chunk_tokens, self.engine)
        self.computed = self.held = 0
        print(f"{recipe.text.model}, {self.engine}, {torch.get_num_threads()} threads")

    def train(self, options) -> None:
        order = TrainingOrder(self.features.rows("train"), self.settings.batch_size, seed=0)
        batches = [order.batch(step) for step in range(WARM_UP + options.steps)]
        timed = np.concatenate(batches[WARM_UP:])
        # A sampler that groups by length makes other batches of the same samples, which need almost no padding.
        alike = np.split(
            timed[self.tokens[timed].argsort()], np.cumsum([len(one) for one in batches[WARM_UP:-1]], dtype=int)
        )
        ways = {"grouped within the batch": ("grouped", batches), "packed": ("packed", batches)}
        if self.arrays.sample_notes.lengths.max() == 1:
            ways["grouped by the sampler"] = "padded", [*alike[len(alike) // 2 :][:1] * WARM_UP, *alike]
        loops = {"ordinary": self._stock("padded", batches), **{name: self._stock(*way) for name, way in ways.items()}}
        if options.compile:
            name = "grouped by the sampler" if "grouped by the sampler" in ways else "grouped within the batch"
            loops[f"{name}, compiled"] = self._stock(*ways[name], compiled=True)
        if self.engine.device.type == "cuda":
            compiled = try_compiling(self.model.lm, self.features.spec.text.chunk_tokens, self.engine.device)
            print(f"Our layers run {'compiled' if compiled else 'uncompiled'}.")
        loops["chartfuse"] = lambda step: self._ours(batches[step], step)
        losses = {name: float(loop(0)) for name, loop in loops.items()}
        held = {name: self._held(loop) for name, loop in loops.items()}
        self.computed = 0
        spent = in_turns(loops, range(WARM_UP, len(batches)))
        rows = [
            [name, len(timed) / own, own / spent["chartfuse"], held[name] / 1e9, losses[name]]
            for name, own in spent.items()
        ]
        show_table(["loop", "samples/s", "our speed-up", "activations GB", "first loss"], rows)
        used, peak = self._rates(spent["chartfuse"])
        print(
            f"The tree saved {1 - self.computed / self.tokens[timed].sum():.0%} of {self.tokens[timed].sum():,} tokens."
        )
        print(f"The LM's frozen products ran at {used:.0f} of the machine's {peak:.0f} GFLOP/s: {used / peak:.0%}.")

    def predict(self, options) -> None:
        rows = np.random.default_rng(0).permutation(len(self.tokens))[: options.steps * 128]
        stock = stock_model(self.model, self.inputs, self.engine).eval()

        @torch.no_grad()
        def theirs(order: np.ndarray, size: int) -> None:
            for samples in np.array_split(order, -(-len(order) // size)):
                stock(self.engine.to_device(stock_batch(self.features, samples, "padded")))

        by_length = rows[self.tokens[rows].argsort()]
        loops = {
            f"sorted by length, {size} at a time": lambda _, size=size: theirs(by_length, size) for size in (32, 128)
        }
        loops["chartfuse"] = lambda _: Scorer(
            self.engine, Batcher(self.arrays, self.features.spec, self.model.layout)
        ).outputs(rows)
        theirs(rows[:8], 8)
        spent = in_turns(loops, range(1))
        show_table(
            ["loop", "samples/s", "our speed-up"],
            [[n, len(rows) / s, s / spent["chartfuse"]] for n, s in spent.items()],
        )

    def _ours(self, samples: np.ndarray, step: int) -> torch.Tensor:
        (hand,) = deal(samples, self.arrays.tokens, 1, self.engine.budget.training)
        batches = [
            Batcher(self.arrays, self.features.spec, self.model.layout).collate(micro, 0, step) for micro in hand
        ]
        self.computed += sum(batch.tokens[1] for batch in batches)
        return self.engine.step(batches, len(samples), 0.1, 0.1)

    def _stock(self, way: str, batches: list[np.ndarray], compiled: bool = False):
        model = stock_model(self.model, self.inputs, self.engine, compiled).train()
        optimizer = torch.optim.AdamW(parameter_groups(model, self.settings, steps_per_epoch=100), fused=True)

        def loop(step: int) -> torch.Tensor:
            total = 0
            for micro in deal(batches[step], self.tokens, 1, self.engine.budget.training)[0]:
                loss = model(self.engine.to_device(stock_batch(self.features, micro.samples, way, step))) / len(
                    batches[step]
                )
                loss.backward()
                total += loss.detach()
            torch.nn.utils.clip_grad_norm_(model.parameters(), self.settings.clip)
            optimizer.step()
            optimizer.zero_grad()
            return total

        return loop

    def _held(self, loop) -> int:
        """The most bytes that one forward pass keeps for its backward pass, the weights among them."""
        sizes, most = {}, [0]

        def keep(tensor):
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach() if not tensor.is_leaf else tensor

        def use(tensor):
            most[0] = max(most[0], sum(sizes.values()))
            sizes.clear()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, use):
            loop(1)
        return most[0]

    def _rates(self, spent: float) -> tuple[float, float]:
        matrices = [p for name, p in self.model.lm.named_parameters() if name.endswith("base_layer.weight")]
        largest = max(matrices, key=torch.Tensor.numel).detach()
        rows = torch.randn(self.engine.budget.training, largest.shape[1]).to(largest)
        fastest = min(seconds(lambda: product(rows, largest)) for _ in range(30))
        used = 4 * sum(map(torch.Tensor.numel, matrices)) * self.computed / spent
        return used / 1e9, 2 * len(rows) * largest.numel() / fastest / 1e9
