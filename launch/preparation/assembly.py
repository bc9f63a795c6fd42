"""Builds the model that a recipe describes, for training and for predicting alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from chartfuse.data.base.console import say
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.text.added_tokens import AddedTokens
from chartfuse.data.text.vocabulary import VocabularySource
from chartfuse.fusion.devices import is_gpu
from chartfuse.fusion.model import FusedModel
from chartfuse.fusion.networks.imputers import IMPUTERS, Filling, Imputer
from chartfuse.fusion.text.adapter_weights import AdapterWeights
from chartfuse.fusion.text.added_rows import KeptRows
from chartfuse.fusion.text.backbone import KEPT, Backbone, in_lm
from chartfuse.fusion.text.encoder import ChunkEncoder, NoteEncoder
from chartfuse.fusion.text.loading import Placement, load_lm
from chartfuse.fusion.text.next_token import NextTokenModel
from chartfuse.fusion.text.paper import PaperEncoder
from chartfuse.fusion.text.probe import choose_layout
from chartfuse.fusion.text.starting_adapter import no_lora, start_backbone, start_next_token_model
from chartfuse.launch.distributed.engine import Engine
from chartfuse.launch.preparation.inputs import Inputs
from chartfuse.launch.recipe import Recipe
from chartfuse.launch.runs.adapters import WEIGHTS, Adapter
from chartfuse.launch.runs.tensor_files import read_tensors

PATHS = {
    "tree": "the prefix tree",
    "packed": "packed chunks (a bidirectional encoder cannot share prefixes)",
    "padded": "length-grouped padding (the start-up probe found that this LM does not fit the prefix tree)",
}


def build_model(
    recipe: Recipe,
    spec: FeatureSpec,
    lm: Path | None,
    engine: Engine,
    adapter: Adapter | None = None,
    saved_weights: dict[str, Tensor] | None = None,
) -> FusedModel:
    """A model starts from an `adapter`, or is made ready for a trained model's `saved_weights`."""
    placement = _placement(engine)
    backbone = Backbone(load_lm(lm, recipe.text, placement, with_head=False), placement) if lm else None
    with _seeded(recipe.seed):
        encoder: ChunkEncoder | None = None
        if backbone and lm:
            if adapter:
                _start_encoder(backbone, adapter, adapter.vocabulary(lm, recipe.text.trust_remote_code))
            else:
                _prepare_encoder(backbone, recipe, spec, saved_weights or {})
            encoder = NoteEncoder(backbone, recipe.text, recipe.model.width)
        elif spec.needs.notes and spec.needs.encoder == "paper":
            encoder = PaperEncoder(spec.vocabulary, recipe.text, recipe.model.width)
            engine.fit_budget(encoder.activation_bytes())
        return FusedModel(recipe.model, spec.needs, spec.sizes, spec.target, encoder, _imputer(spec))


def build_filling(recipe: Recipe, spec: FeatureSpec) -> Filling:
    with _seeded(recipe.seed):
        return Filling(_imputer(spec))


def build_next_token_model(inputs: Inputs, added: AddedTokens | None, engine: Engine) -> NextTokenModel:
    assert inputs.lm is not None
    recipe = inputs.recipe
    adapter = inputs.adapter
    placement = _placement(engine)
    model = NextTokenModel(load_lm(inputs.lm, recipe.text, placement, with_head=True), placement)
    with _seeded(recipe.seed):
        if adapter:
            assert inputs.vocabulary is not None
            new_tokens = inputs.vocabulary.new_tokens(special=False)
            start_next_token_model(model, _adapter_weights(adapter, model.lm), adapter.lora, added, new_tokens)
        else:
            model.add_lora(recipe.lora)
            model.lm.add_tokens(added)
            model.add_head_rows(added)
    return model


def _start_encoder(lm: Backbone, adapter: Adapter, vocabulary: VocabularySource) -> None:
    weights = _adapter_weights(adapter, lm)
    if not any(layer.has_lora for layer in weights.body.values()):
        raise no_lora(weights)
    start_backbone(lm, weights, adapter.lora, adapter.added, vocabulary.new_tokens(special=False))
    unused = [weights.head.stored] if weights.head and weights.head.has_lora else []
    unused += list(weights.others)
    if unused:
        say(f"The note encoder has no {unused[0]}, so the adapter's weights outside the LM's text layers are not used.")


def _prepare_encoder(lm: Backbone, recipe: Recipe, spec: FeatureSpec, saved_weights: dict[str, Tensor]) -> None:
    """The saved weights tell what an adapter did to the embedding."""
    saved = {".".join(name.split(".")[-2:]): tensor for name, tensor in saved_weights.items()}
    if f"{KEPT}.tokens" in saved:
        lm.kept_rows = KeptRows(saved[f"{KEPT}.tokens"], saved[f"{KEPT}.rows"])
    table_length = saved["embedding_lora.lora_a"].shape[1] if "embedding_lora.lora_a" in saved else lm.vocabulary
    lm.vocabulary = min(lm.vocabulary, table_length)
    lm.add_lora(recipe.lora, table_length)
    lm.add_tokens(spec.added)


def _adapter_weights(adapter: Adapter, lm: Backbone) -> AdapterWeights:
    return AdapterWeights(adapter.config, read_tensors(adapter.folder / WEIGHTS), lm.model, adapter.folder)


def probe(lm: Backbone | None, longest: int, engine: Engine) -> None:
    """Choose the LM's layout, the token budgets, and whether its layers are recomputed."""
    if lm is None:
        return
    choose_layout(lm.eval(), longest, engine.device, engine.ranks.all_agree, engine.settle)
    engine.fit_budget(lm.activation_bytes())
    if engine.budget.recompute:
        lm.checkpoint_layers()
    say(f"Notes take {notes_path(lm, engine)}.")


def notes_path(lm: Backbone, engine: Engine) -> str:
    return f"{PATHS[lm.layout]}, with {lm.attention_kernel(engine.device)}; {engine.budget}"


def make_exact(model: FusedModel, engine: Engine) -> bool:
    """On CPU, predictions are computed in fp32, so that not even their rounding depends on the rest of the batch.

    Returns whether the LM had another precision.
    """
    if model.lm is None or is_gpu(engine.device) or model.lm.dtype == torch.float32:
        return False
    engine.in_fp32(model.lm)
    model.lm.compute_in_fp32()
    return True


def _imputer(spec: FeatureSpec) -> Imputer | None:
    kind = IMPUTERS.get(spec.series.settings.fill) if spec.series else None
    return kind(spec.sizes) if kind else None


def _placement(engine: Engine) -> Placement:
    return Placement(engine.dtype, engine.device, engine.shares)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def fitted_buffers(model: nn.Module) -> dict[str, torch.Tensor]:
    """What the model has learned besides its parameters."""
    return {name: buffer.cpu() for name, buffer in model.named_buffers() if not in_lm(name)}
