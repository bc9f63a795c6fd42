"""Comparators that cut each variable into patches, here its windows: Crossformer and PatchTST."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from chartfuse.data.base.sizes import Sizes
from chartfuse.data.batching.batch import Batch, Series
from chartfuse.data.features.settings import Needs
from chartfuse.fusion.comparators.crossmodal import Block, learned_positions
from chartfuse.fusion.comparators.streams import Streams
from chartfuse.fusion.settings import ModelSettings
from chartfuse.fusion.towers import before_cutoff, head_count, step_inputs

NARROWING = 4
"""A patch's vector is this much narrower than a tower's, because a stay has hundreds of patches."""
ROUTERS = 4


class TwoStages(nn.Module):
    """Attention across time within each variable, then across the variables through a few routers."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.across_time = Block(width)
        self.to_routers = Block(width)
        self.from_routers = Block(width)
        self.routers = learned_positions(1, ROUTERS, width)

    def forward(self, patches_SVWD: Tensor, valid_SW: Tensor) -> Tensor:
        samples, variables, windows, width = patches_SVWD.shape
        rows = patches_SVWD.flatten(0, 1)
        rows = self.across_time(rows, rows, valid_SW.repeat_interleave(variables, dim=0))
        columns = rows.view(patches_SVWD.shape).transpose(1, 2).flatten(0, 1)
        routers = self.to_routers(self.routers.expand(len(columns), -1, -1), columns)
        routed: Tensor = self.from_routers(columns, routers)
        return routed.view(samples, windows, variables, width).transpose(1, 2) * valid_SW[:, None, :, None]


class Crossformer(nn.Module):
    """Two scales, the second of merged pairs of patches. The notes and the static table are one more variable each."""

    def __init__(self, settings: ModelSettings, needs: Needs, sizes: Sizes) -> None:
        super().__init__()
        self.streams = Streams(settings, replace(needs, temporal_table=False), sizes)
        self._steps = sizes.window_steps
        self.width = settings.width
        width = settings.width // NARROWING
        variables = 1 + sizes.variables
        if needs.notes:
            variables += 2  # the static notes and the temporal notes
        self.embed = nn.Linear(3 * self._steps, width) if needs.temporal_table else None
        self.embed_others = nn.Linear(settings.width, width)
        self.positions = learned_positions(variables, sizes.windows, width)
        self.fine = TwoStages(width)
        self.merge = nn.Linear(2 * width, width)
        self.coarse = TwoStages(width)
        self.output = nn.Sequential(nn.Linear(2 * variables * width, self.width), nn.GELU())

    def forward(self, batch: Batch, notes_ND: Tensor | None) -> Tensor:
        patches, valid = self._patches(batch, notes_ND)
        fine = self.fine(patches + self.positions, valid)

        pairs = functional.pad(fine, (0, 0, 0, fine.shape[2] % 2)).unflatten(2, (-1, 2)).flatten(3)
        valid_pairs = valid[:, ::2]
        coarse = self.coarse(self.merge(pairs), valid_pairs)

        means = [_mean_over_time(fine, valid), _mean_over_time(coarse, valid_pairs)]
        vectors: Tensor = self.output(torch.cat(means, dim=1))
        return vectors

    def _patches(self, batch: Batch, notes_ND: Tensor | None) -> tuple[Tensor, Tensor]:
        """A vector for each variable and window, and which windows start before the cut-off."""
        static, timed, valid_slots = self.streams(batch, notes_ND)
        valid = valid_slots[:, 1 :: self._steps]
        others = [static.vectors[:, None]]
        if notes := timed.get("notes"):
            others.append(notes.vectors[:, :1])
            others.append(notes.vectors[:, 1:].unflatten(1, (-1, self._steps)).sum(dim=2))
        by_window = [variable.expand(-1, valid.shape[1], -1) for variable in others]
        patches = [self.embed_others(torch.stack(by_window, dim=1))]

        if self.embed is not None and batch.series is not None:
            steps = step_inputs(batch.series) * valid_slots[:, 1:, None, None]
            patches.append(self.embed(steps.transpose(1, 2).unflatten(2, (-1, self._steps)).flatten(3)))
        return torch.cat(patches, dim=1), valid


def _mean_over_time(patches_SVWD: Tensor, valid_SW: Tensor) -> Tensor:
    return patches_SVWD.sum(dim=2).flatten(1) / valid_SW.sum(dim=1, keepdim=True)


class PatchTst(nn.Module):
    """Transformers' PatchTST reads each variable alone. The notes' mean and the static table join its output."""

    def __init__(self, settings: ModelSettings, needs: Needs, sizes: Sizes) -> None:
        import transformers

        super().__init__()
        self.streams = Streams(settings, replace(needs, temporal_table=False), sizes)
        self._patch = sizes.window_steps
        width = max(settings.width // NARROWING, 2)
        config = transformers.PatchTSTConfig(
            num_input_channels=sizes.variables,
            context_length=sizes.steps + self._patch,  # it needs more than one patch
            patch_length=self._patch,
            patch_stride=self._patch,
            d_model=width,
            ffn_dim=4 * width,
            num_hidden_layers=2,
            num_attention_heads=head_count(width),
            positional_encoding_type="random",
            init_std=width**-0.5,
            norm_type="layernorm",  # its BatchNorm would mix patients
            scaling=None,  # scaling each stay by itself would erase its level
        )
        self.patches = transformers.PatchTSTModel(config) if needs.temporal_table else None
        joined = settings.width + sizes.variables * width
        if needs.notes:
            joined += settings.width
        self.width = settings.width
        self.output = nn.Sequential(nn.Linear(joined, settings.width), nn.GELU())

    def forward(self, batch: Batch, notes_ND: Tensor | None) -> Tensor:
        static, timed, _ = self.streams(batch, notes_ND)
        vectors = [static.vectors]
        if notes := timed.get("notes"):
            vectors.append(notes.vectors.sum(dim=1) / notes.present.sum(dim=1, keepdim=True).clamp_min(1))
        if self.patches is not None and batch.series is not None:
            states = self.patches(self._ending_at_cutoff(batch.series, batch.steps_S)).last_hidden_state
            vectors.append(states.mean(dim=2).flatten(1))
        joined: Tensor = self.output(torch.cat(vectors, dim=1))
        return joined

    def _ending_at_cutoff(self, series: Series, steps_S: Tensor) -> Tensor:
        """PatchTST takes no mask, so a short stay starts later, after zeros."""
        values = functional.pad(series.values_STV.nan_to_num(), (0, 0, 0, self._patch))
        length = values.shape[1]
        places = (torch.arange(length, device=values.device) + steps_S[:, None]) % length
        return (values * before_cutoff(steps_S, length)[..., None]).take_along_dim(places[..., None], dim=1)
