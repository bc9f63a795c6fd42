"""Builds the model that a recipe describes, for training and for predicting alike."""

from pathlib import Path

import torch

from chartfuse.data.console import say
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.fusion.model import FusedModel
from chartfuse.fusion.text.backbone import Backbone
from chartfuse.fusion.text.encoder import NoteEncoder
from chartfuse.fusion.text.probe import choose_layout
from chartfuse.launch.recipe import Recipe
from chartfuse.launch.training.engine import Engine

PATHS = {
    "tree": "the prefix tree",
    "packed": "packed chunks (a bidirectional encoder cannot share prefixes)",
    "padded": "length-grouped padding (the start-up probe found that this LM does not fit the prefix tree)",
}


def build_model(recipe: Recipe, spec: FeatureSpec, lm: Path | None, engine: Engine) -> FusedModel:
    backbone = Backbone(lm, recipe.text, engine.dtype) if lm else None
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.seed)
        encoder = None
        if backbone:
            backbone.add_lora(recipe.lora)
            encoder = NoteEncoder(backbone, recipe.text.pooling, recipe.model.width)
        return FusedModel(recipe.model, spec.needs, spec.sizes, spec.target, encoder)


def probe(model: FusedModel, spec: FeatureSpec, engine: Engine) -> None:
    if model.encoder is not None:
        layout = choose_layout(model.encoder.lm.eval(), spec.text.chunk_tokens, engine.device, engine.on_all_ranks)
        say(f"Notes take {PATHS[layout]}.")


def make_exact(model: FusedModel, engine: Engine) -> None:
    """On CPU, predictions are computed in fp32, so that not even their rounding depends on the rest of the batch."""
    if model.encoder is not None and engine.device.type == "cpu":
        model.encoder.lm.compute_in_fp32()


def own_buffers(model: FusedModel) -> dict[str, torch.Tensor]:
    """What the model has learned besides its parameters."""
    return {name: buffer.cpu() for name, buffer in model.named_buffers() if not name.startswith("encoder.lm.")}
