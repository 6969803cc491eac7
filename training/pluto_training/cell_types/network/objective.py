"""Batches of crops, and the losses that have each nucleus get its type, whichever nuclei are brown."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_pluto.models.backbone.vit import Backbone
from napari_pluto.models.cell_types.network import IS_BROWN, IS_IHC, LOG_AREA, Described, TypesNetwork
from pluto_training.cell_types.network.restain import as_h_and_e, as_ki67, tissue_of
from pluto_training.cell_types.network.scenes import Scenes
from pluto_training.cell_types.recipe import NetworkTraining

_SHIFT = 20
"""Made IHC is stained twice. The twin lies up to this many pixels aside, so that its tokens differ."""
_POINTS_A_WINDOW = 24
_USUAL_AREA = 150
_SMOOTHING, _APPEARANCE = 0.05, 0.2


class Batch(NamedTuple):
    """Crops of H&E, then of made IHC, then the twins of those. All but the pixels are (B, points)."""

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

    @property
    def twins(self) -> int:
        size = self.training.schedule.batch_size
        return min(max(1, round(size * self.training.ihc)), size - 1)

    def draw(self) -> Batch:
        training, side = self.training, self.training.windows * self.network.layout.window
        plain = self.scenes.cut(training.schedule.batch_size - self.twins, side, training.zooms)
        parts = [self._labelled(as_h_and_e(plain.light), plain.cores, plain.areas, *self._points(plain.cores))]

        ihc = self.scenes.cut(self.twins, side + _SHIFT, training.ihc_zooms, training.wear)
        tissue, (down, across) = tissue_of(ihc, training.wear), torch.randint(_SHIFT + 1, (2,)).tolist()
        shown = (ihc.cores * (tissue.nuclear > 0.3))[..., down:side, across:side]
        cores = functional.pad(shown, (across, _SHIFT, down, _SHIFT))
        picked, weights = self._points(cores)
        for left, top in ((0, 0), (across, down)):
            pixels, dab = as_ki67(tissue)
            whole = self._labelled(pixels, cores, ihc.areas, picked, weights, dab)
            points = whole.points - whole.points.new_tensor([left, top])
            parts.append(whole._replace(pixels=whole.pixels[..., top : top + side, left : left + side], points=points))
        return Batch(*map(torch.cat, zip(*parts, strict=True)))

    def _points(self, cores: Tensor) -> tuple[Tensor, Tensor]:
        """The numbers of some pixels near nuclei's centres, and their weights."""
        is_core, count = cores.flatten(1) > 0, _POINTS_A_WINDOW * self.training.windows**2
        chances, picked = (torch.rand(is_core.shape, device=cores.device) * is_core).topk(count, sorted=False)
        return picked, (chances > 0) * (is_core.sum(dim=1, keepdim=True) / count).clamp(min=1).sqrt()

    @staticmethod
    def _labelled(
        pixels: Tensor, cores: Tensor, areas: Tensor, picked: Tensor, weights: Tensor, dab: Tensor | None = None
    ) -> Batch:
        def at_points(values: Tensor) -> Tensor:
            return values.flatten(1).gather(1, picked)

        points = torch.stack([picked % pixels.shape[-1], picked // pixels.shape[-1]], dim=2)
        is_ihc = torch.full_like(picked, dab is not None, dtype=torch.bool)
        is_brown = is_ihc if dab is None else at_points(dab) > 0
        labels = (at_points(cores).long() - 1).clamp(min=0)
        return Batch(pixels, points, labels, weights, is_ihc, is_brown, at_points(areas))

    def losses(self, model: nn.Module, _: object) -> dict[str, Tensor]:
        """The loop seeds torch at each step, so a resumed run draws the same crops."""
        with torch.no_grad():
            batch = self.draw()
            tokens = self.network.read_tokens(self.backbone, batch.pixels)
        sees_tokens = torch.rand(len(tokens), device=tokens.device) >= self.training.token_dropout
        found = Described(*model(batch.pixels, tokens, batch.points, sees_tokens))
        shares = batch.weights / batch.weights.sum().clamp(min=1)
        wrong = functional.cross_entropy(found.logits.mT, batch.labels, reduction="none", label_smoothing=_SMOOTHING)

        made = slice(-2 * self.twins, None)
        (first, second), (one, other) = found.logits[made].log_softmax(dim=2).chunk(2), found.embedding[made].chunk(2)
        apart = ((first.exp() - second.exp()) * (first - second)).sum(dim=2) / 2
        apart = apart + 1 - functional.cosine_similarity(one, other, dim=2)

        truths = torch.stack([batch.is_ihc, batch.is_brown], dim=2).float()
        seen = found.appearance
        stain = functional.binary_cross_entropy_with_logits(seen[..., IS_IHC : IS_BROWN + 1], truths, reduction="none")
        # A point may lie just outside its nucleus's outline, in the "area" of the background.
        is_outlined = batch.areas < 20 * _USUAL_AREA
        area = (seen[..., LOG_AREA] - (batch.areas.clamp(min=1) / _USUAL_AREA).log()).abs() * is_outlined
        return {
            "type": (wrong * shares).sum(),
            "agreement": self.training.agreement * (apart.repeat(2, 1) * shares[made]).sum(),
            "appearance": _APPEARANCE * ((stain.sum(dim=2) + area) * shares).sum(),
        }
