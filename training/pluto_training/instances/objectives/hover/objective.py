"""The HoVer head's batches and losses."""

import torch
from torch import Tensor, nn

from napari_pluto.models.backbone.vit import Backbone
from napari_pluto.models.instances.card import HeadCard
from napari_pluto.models.instances.hover import HoverHead
from pluto_training.common.loop.backbone import autocast_on
from pluto_training.instances.objectives.hover.batches import Batch, HoverBatches
from pluto_training.instances.objectives.hover.targets import class_loss, hover_losses, twin_loss
from pluto_training.instances.objectives.objective import Objective, Sources
from pluto_training.instances.recipe import InstanceRecipe


def objective(
    head: HoverHead, backbone: Backbone, card: HeadCard, sources: Sources, recipe: InstanceRecipe
) -> Objective:
    batches = HoverBatches(sources, recipe)
    kept: dict[int, tuple[Tensor, ...]] = {}
    """The crops and tokens of the steps that later ones reuse."""

    def with_tokens(batch: Batch) -> tuple[Tensor, ...]:
        device = head.to_maps.weight.device
        pixels, *labels = (part.to(device) for part in (batch.pixels, batch.targets, batch.reviewed, batch.classes))
        # Rolling the crop moves the window's border into it, at no cost in tokens.
        rows, columns = (place // head.patch_size for place in batch.seam)
        rolled = pixels.roll((rows * head.patch_size, columns * head.patch_size), dims=(2, 3))
        with autocast_on(device):
            tokens = head.read_tokens(backbone, rolled)
        return pixels, tokens.roll((-rows, -columns), dims=(2, 3)), *labels

    def losses(model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        earlier = batches.steps_to_reuse(batch.step)
        kept[batch.step] = with_tokens(batch)
        kept.update({step: with_tokens(batches[step]) for step in earlier if step not in kept})  # After a resume.
        parts = zip(*(kept[step] for step in (batch.step, *earlier)), strict=True)
        pixels, tokens, targets, reviewed, classes = map(torch.cat, parts)
        kept.pop(batch.step - batches.steps_kept, None)

        maps = model(pixels, tokens)
        terms = hover_losses(maps, targets, reviewed)
        if batch.twins:
            terms["twins"] = twin_loss(maps, batch.twins, batch.shift)
        if len(card.classes) > 1:
            terms["classes"] = class_loss(maps, classes, reviewed)
        return terms

    return Objective(batches, losses)
