import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from chartfuse import InputError
from chartfuse.data.base.ragged import Ragged
from chartfuse.data.batching.packing import pack_chunks
from chartfuse.fusion.settings import LoraSettings, TextSettings
from chartfuse.fusion.text.backbone import Backbone
from chartfuse.fusion.text.encoder import NoteEncoder
from chartfuse.fusion.text.hierarchy import ContentAttention
from chartfuse.fusion.text.loading import Placement, load_lm
from chartfuse.fusion.text.probe import choose_layout, token_states
from support.tiny import ARCHITECTURES

CPU = torch.device("cpu")
TRUNK = np.random.default_rng(0).integers(3, 500, 150).tolist()
CHUNKS = [TRUNK, [*TRUNK[:40], 7, 8], TRUNK[:40], [9, 10, 11], TRUNK[:5] + TRUNK[60:90], [9, 10, 11], TRUNK[70:]]


def backbone(folder, dtype=torch.float32, targets="all-linear", probed=True, **text):
    lm = Backbone(load_lm(folder, TextSettings(**text), Placement(dtype), with_head=False), Placement(dtype))
    torch.manual_seed(0)
    lm.add_lora(LoraSettings(rank=4, targets=targets))
    if probed:
        choose_layout(lm, 64, CPU, lambda fits: fits)
    return lm


def gradients(vectors, lm):
    direction = torch.randn(vectors.shape, generator=torch.Generator().manual_seed(0))
    return torch.autograd.grad((vectors * direction).sum(), [p for p in lm.parameters() if p.requires_grad])


def relative(ours, theirs):
    return float((ours - theirs).detach().norm() / theirs.detach().norm())


@pytest.mark.parametrize(("slices", "longest"), [(1, 150), (3, 150), (1, 45)])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_outputs_and_gradients_equal_one_at_a_time_encoding(lm, architecture, slices, longest):
    model, chunks = backbone(lm(architecture)).train(), [chunk[:longest] for chunk in CHUNKS]
    assert model.layout == ARCHITECTURES[architecture][1]
    for name, parameter in model.named_parameters():
        if "lora_B" in name or "norm" in name:
            parameter.data += 0.02 * torch.randn_like(parameter)
    packs, places = pack_chunks(Ragged.from_rows(chunks), model.layout, slices)
    together = torch.cat([NoteEncoder(model, TextSettings(pooling="mean"), 8).pool(pack) for pack in packs])[places]
    ours = gradients(together, model)

    stock = backbone(lm(architecture), probed=False)
    stock.load_state_dict(model.state_dict())
    alone = torch.stack([stock.model(torch.tensor([chunk])).last_hidden_state[0].mean(dim=0) for chunk in chunks])
    theirs = gradients(alone, stock)
    assert relative(together, alone) < 1e-5
    assert relative(*(torch.cat([grad.flatten() for grad in grads]) for grads in (ours, theirs))) < 1e-5
    assert sum(bool(grad.any()) for grad in ours) == sum(bool(grad.any()) for grad in theirs) > len(ours) / 2


@pytest.mark.parametrize("architecture", ["llama", "bert", "lfm2"])
def test_a_chunks_vector_is_each_features_maximum_over_its_own_tokens(lm, architecture):
    model = backbone(lm(architecture))
    encoder = NoteEncoder(model, TextSettings(), 8)
    encoder.center.normal_()
    encoder.spread.uniform_(1, 2)
    packs, places = pack_chunks(Ragged.from_rows(CHUNKS), model.layout, 2)
    together = torch.cat([encoder.pool(pack) for pack in packs])[places]

    stock = backbone(lm(architecture), probed=False)
    weight = encoder.token_features.weight * (576 / model.width) ** 0.5
    states = [stock.model(torch.tensor([chunk])).last_hidden_state[0] for chunk in CHUNKS]
    alone = torch.stack([((one - encoder.center) / encoder.spread @ weight.T).amax(dim=0) for one in states])
    assert relative(together, alone) < 1e-5


def test_each_feature_attends_to_the_chunks_that_show_it():
    chunks = torch.tensor([[1.0, 0.0], [0.0, 0.0], [9.0, 9.0]])
    notes = ContentAttention(2)(chunks, torch.tensor([[0, 1, -1], [-1, -1, -1]]))
    assert notes.tolist() == [[pytest.approx(np.e**5 / (np.e**5 + 1)), 0], [0, 0]]


def test_features_that_the_projection_ignores_do_not_decide_the_attention_that_is_shown(lm):
    encoder = NoteEncoder(backbone(lm("llama"), probed=False), TextSettings(), 8)
    encoder.project.weight.data[:, :4] = 0.5
    opening, finding = torch.ones(2, 128)
    opening[:4] = 0
    finding[4:] = 0
    shares = encoder.over_chunks.weights(
        torch.stack([opening, finding]), torch.tensor([[0, 1]]), encoder.feature_uses()
    )
    assert shares[0, 1] > 0.5
    assert shares.sum().item() == pytest.approx(1)


@pytest.mark.parametrize(
    ("text", "total", "depth"),
    [({}, 30, 6), ({}, 12, 4), ({}, 4, None), ({"pooling": "last"}, 30, None), ({"layers": None}, 30, None)],
)
def test_the_depth_that_is_chosen(text, total, depth):
    assert TextSettings(**text).depth(total) == depth


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_probe_gives_the_same_verdict_in_bf16(lm, architecture):
    assert backbone(lm(architecture), torch.bfloat16).layout == ARCHITECTURES[architecture][1]


def test_the_probe_yields_to_another_ranks_verdict(lm):
    verdicts = iter([False, False, True])
    assert choose_layout(backbone(lm("llama")), 64, CPU, lambda fits: next(verdicts)) == "padded"


def test_the_first_layers_give_the_whole_models_states_there(lm):
    whole = transformers.AutoModel.from_pretrained(lm("qwen3"))
    expected = whole.norm(whole(torch.tensor([TRUNK]), output_hidden_states=True).hidden_states[1][0])
    (states,) = token_states(backbone(lm("qwen3"), layers=1), Ragged.from_rows([TRUNK]), CPU)
    assert relative(states, expected) < 1e-5


def test_an_unknown_lora_target_is_refused(lm):
    with pytest.raises(InputError, match=r"no linear layer q_prj\. Did you mean q_proj"):
        backbone(lm("llama"), targets=["v_proj", "q_prj"], probed=False)


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=48), min_size=1, max_size=12))
def test_the_tree_has_one_node_per_prefix_and_each_sees_its_own_path(chunks):
    (pack,), places = pack_chunks(Ragged.from_rows(chunks), "tree", 1)
    assert len(pack.paths.unique()) == len({tuple(chunk[:n]) for chunk in chunks for n in range(1, len(chunk) + 1)})
    sight = pack.visibility
    keys, mask = sight.blocks.keys_BK, sight.blocks.mask_BQK
    paths = [path.tolist() for path in sight.keys.split(sight.key_counts)]
    queries = [node for path, count in zip(paths, sight.query_counts, strict=True) for node in path[-count:]]
    assert queries == list(range(pack.tokens_RL.shape[1]))
    assert (sight.query_starts.diff().tolist(), sight.key_starts.diff().tolist()) == (
        list(sight.query_counts),
        list(map(len, paths)),
    )
    for chunk, place in zip(chunks, places, strict=True):
        path = pack.paths[pack.path_starts[place] : pack.path_ends[place]].tolist()
        assert pack.tokens_RL[0, path].tolist() == chunk
        assert path == paths[place]
        for depth, node in enumerate(path):
            block, row = divmod(node, mask.shape[1])
            assert keys[block][mask[block, row]].tolist() == path[: depth + 1]
            assert pack.positions_RL[0, node] == depth
