"""What a user gets from Transformers and PEFT: a stock LM where the backbone stands, and its ways of batching."""

import copy

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModel
from transformers.modeling_layers import GradientCheckpointingLayer

from chartfuse.data.base.ragged import Ragged
from chartfuse.data.batching.batch import Batcher
from chartfuse.data.batching.order import MicroBatch
from chartfuse.data.batching.packing import Pack, padded

CALL_TOKENS = {"cpu": 512, "cuda": 8192}["cuda" if torch.cuda.is_available() else "cpu"]


class StockLM(torch.nn.Module):
    def __init__(self, ours, inputs, engine, compiled: bool) -> None:
        super().__init__()
        lora, config = inputs.recipe.lora, copy.deepcopy(ours.model.config)
        base = AutoModel.from_pretrained(inputs.lm, config=config, dtype=engine.dtype, attn_implementation="sdpa")
        self.peft = get_peft_model(base, LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules="all-linear"))
        self.peft.base_model.model.load_state_dict(ours.model.state_dict())
        self.bf16 = engine.dtype == torch.bfloat16
        for layer in base.modules() if compiled else ():
            if isinstance(layer, GradientCheckpointingLayer):
                layer.compile(dynamic=True)

    def forward(self, pack):
        inputs = {"position_ids": pack.positions_RL} if pack.mask_RL is None else {"attention_mask": pack.mask_RL}
        with torch.autocast(pack.tokens_RL.device.type, torch.bfloat16, enabled=self.bf16):
            return self.peft(input_ids=pack.tokens_RL, **inputs).last_hidden_state.flatten(0, 1)


def stock_model(ours, inputs, engine, compiled: bool = False):
    return copy.deepcopy(ours, {id(ours.lm): StockLM(ours.lm, inputs, engine, compiled)}).to(engine.device)


def all_tokens(arrays) -> np.ndarray:
    """Each sample's tokens, with the chunks that it repeats."""
    by_note = np.bincount(arrays.note_chunks.owners(), arrays.chunks.lengths[arrays.note_chunks.values])
    return np.bincount(arrays.sample_notes.owners(), by_note, len(arrays.sample_notes)).astype(np.int64)


def stock_batch(features, samples: np.ndarray, way: str, step: int = 0):
    """`padded` is one call. `grouped` and `packed` sort the chunks by length, and call the LM on a part at a time."""
    arrays = features.arrays
    batch = Batcher(arrays, features.spec, "padded").collate(MicroBatch(samples, 1), 0, step)
    members = arrays.note_chunks.take(arrays.sample_notes.take(samples).values)
    chunks = arrays.chunks.take(members.values)
    if len(chunks):
        order = np.argsort(chunks.lengths, kind="stable")
        calls = 1 if way == "padded" else min(-(-len(chunks.values) // CALL_TOKENS), len(chunks))
        parts = [chunks.take(part) for part in np.array_split(order, calls)]
        batch.notes.packs = [_packed(part) if way == "packed" else padded(part) for part in parts]
        batch.notes.chunks_NM = torch.from_numpy(Ragged.of(order.argsort(), np.append(members.lengths, 0)).padded())
    return batch


def _packed(chunks: Ragged) -> Pack:
    """Transformers' own packing: positions that start again keep the chunks apart."""
    places = np.arange(len(chunks.values))
    tokens, positions = chunks.values.astype(np.int64)[None], (places - np.repeat(chunks.starts, chunks.lengths))[None]
    return Pack(*map(torch.from_numpy, (tokens, positions, places, chunks.starts, chunks.starts + chunks.lengths)))
