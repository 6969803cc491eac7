"""Batches in which each crop is stained twice, and the losses that have both get the right type, and the same one."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_pluto.models.backbone.vit import Backbone
from napari_pluto.models.heads.types_network import IS_BROWN, IS_IHC, LOG_AREA, Described, TypesNetwork
from pluto_training.cell_types.job import NetworkTraining
from pluto_training.cell_types.network.restain import Tissue, as_h_and_e, as_ki67, tissue_of, with_blank_glass
from pluto_training.cell_types.network.scenes import Scenes

_SHIFT = 20
"""A crop's twin lies up to this many pixels aside, so that its tokens differ."""
_POINTS_A_WINDOW = 24
_USUAL_AREA = 150
_SMOOTHING, _APPEARANCE = 0.05, 0.2


class Twins(NamedTuple):
    """The second half of the crops repeats the first. All but the pixels are (B, points)."""

    pixels: Tensor
    points: Tensor
    labels: Tensor
    weights: Tensor
    """0 for the points that only fill a crop's row."""
    is_ihc: Tensor
    is_brown: Tensor
    areas: Tensor


@dataclass(frozen=True)
class Objective:
    scenes: Scenes
    backbone: Backbone
    network: TypesNetwork
    training: NetworkTraining

    def draw(self) -> Twins:
        training, layout = self.training, self.network.layout
        side, size = training.windows * layout.window, training.schedule.batch_size
        count = _POINTS_A_WINDOW * training.windows**2
        made = min(max(1, round(size * training.ihc)), size - 1)
        plain = self.scenes.cut(size - made, side + _SHIFT, training.zooms)
        ihc = self.scenes.cut(made, side + _SHIFT, training.ihc_zooms, training.wear)
        tissue = tissue_of(ihc, training.wear)
        ki67, dab = as_ki67(Tissue(*(part.repeat(2, 1, 1, 1) for part in tissue)))
        h_and_e = as_h_and_e(plain.light.repeat(2, 1, 1, 1))

        # The points are pixels near the centres of the nuclei that both twins show.
        down, across = torch.randint(_SHIFT + 1, (2,)).tolist()
        cores = torch.cat([plain.cores, ihc.cores * (tissue.nuclear > 0.3)])
        shared = functional.pad(cores[..., down:side, across:side], (across, _SHIFT, down, _SHIFT)).flatten(1)
        is_core = shared > 0
        chances, picked = (torch.rand(shared.shape, device=shared.device) * is_core).topk(count, sorted=False)
        weights = (chances > 0) * (is_core.sum(dim=1, keepdim=True) / count).clamp(min=1).sqrt()
        columns, rows = picked % (side + _SHIFT), picked // (side + _SHIFT)

        is_tissue = torch.cat([plain.is_tissue, ihc.is_tissue])
        first, second = (
            with_blank_glass(torch.cat(pair), is_tissue) for pair in zip(h_and_e.chunk(2), ki67.chunk(2), strict=True)
        )
        is_ihc = (torch.arange(size, device=picked.device) >= size - made)[:, None].expand_as(picked)
        amounts = [
            functional.pad(half.flatten(1).gather(1, picked[-made:]), (0, 0, size - made, 0)) for half in dab.chunk(2)
        ]
        return Twins(
            torch.cat([first[..., :side, :side], second[..., down : down + side, across : across + side]]),
            torch.cat([torch.stack([columns, rows], dim=2), torch.stack([columns - across, rows - down], dim=2)]),
            (shared.gather(1, picked).long() - 1).clamp(min=0).repeat(2, 1),
            weights.repeat(2, 1),
            is_ihc.repeat(2, 1),
            torch.cat(amounts) > 0,
            torch.cat([plain.areas, ihc.areas]).flatten(1).gather(1, picked).repeat(2, 1),
        )

    def losses(self, model: nn.Module, _: object) -> dict[str, Tensor]:
        """The loop seeds torch at each step, so a resumed run draws the same crops."""
        with torch.no_grad():
            twins = self.draw()
            tokens = self.network.read_tokens(self.backbone, twins.pixels)
        sees_tokens = torch.rand(len(tokens), device=tokens.device) >= self.training.token_dropout
        found = Described(*model(twins.pixels, tokens, twins.points, sees_tokens))
        shares = twins.weights / twins.weights.sum().clamp(min=1)
        wrong = functional.cross_entropy(found.logits.mT, twins.labels, reduction="none", label_smoothing=_SMOOTHING)

        (first, second), (one, other) = found.logits.log_softmax(dim=2).chunk(2), found.embedding.chunk(2)
        apart = ((first.exp() - second.exp()) * (first - second)).sum(dim=2) / 2
        apart = apart + 1 - functional.cosine_similarity(one, other, dim=2)

        truths = torch.stack([twins.is_ihc, twins.is_brown], dim=2).float()
        seen = found.appearance
        stain = functional.binary_cross_entropy_with_logits(seen[..., IS_IHC : IS_BROWN + 1], truths, reduction="none")
        # A point may lie just outside its nucleus's outline, in the "area" of the background.
        is_outlined = twins.areas < 20 * _USUAL_AREA
        area = (seen[..., LOG_AREA] - (twins.areas.clamp(min=1) / _USUAL_AREA).log()).abs() * is_outlined
        return {
            "type": (wrong * shares).sum(),
            "agreement": self.training.agreement * (apart.repeat(2, 1) * shares).sum(),
            "appearance": _APPEARANCE * ((stain.sum(dim=2) + area) * shares).sum(),
        }
