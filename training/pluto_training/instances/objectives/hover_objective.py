"""The HoVer head's batches and losses."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from napari_pluto.models.backbone.vit import Backbone
from napari_pluto.models.instances.card import HeadCard
from napari_pluto.models.instances.hover import HoverHead
from napari_pluto.models.runtime.device import has_bfloat16
from pluto_training.instances.objectives.hover_batches import Batch, HoverBatches
from pluto_training.instances.objectives.hover_targets import class_loss, hover_losses, twin_loss
from pluto_training.instances.objectives.objective import Objective, Sources
from pluto_training.instances.objectives.varied_crops import varied
from pluto_training.instances.recipe import InstanceRecipe


def objective(
    head: HoverHead, backbone: Backbone, card: HeadCard, sources: Sources, recipe: InstanceRecipe
) -> Objective:
    batches, augmentation = HoverBatches(sources, recipe), recipe.augmentation
    kept: dict[int, Sequence[Tensor]] = {}
    """The crops of the steps that later ones reuse, with their tokens unless they are varied."""

    def on_device(batch: Batch) -> Sequence[Tensor]:
        device = head.to_maps.weight.device
        return [part.to(device) for part in (batch.pixels, batch.targets, batch.reviewed, batch.classes)]

    def with_tokens(batch: Batch) -> Sequence[Tensor]:
        pixels, *labels = on_device(batch)
        # Rolling the crop moves the window's border into it, at no cost in tokens.
        rows, columns = (place // head.patch_size for place in batch.seam)
        rolled = pixels.roll((rows * head.patch_size, columns * head.patch_size), dims=(2, 3))
        with torch.autocast(pixels.device.type, torch.bfloat16, enabled=has_bfloat16(pixels.device)):
            tokens = head.read_tokens(backbone, rolled)
        return pixels, tokens.roll((-rows, -columns), dims=(2, 3)), *labels

    def uses(batch: Batch, prepare: Callable[[Batch], Sequence[Tensor]]) -> list[Sequence[Tensor]]:
        """This step's crops, and then those of the earlier steps that it learns from too."""
        earlier = batches.steps_to_reuse(batch.step)
        kept[batch.step] = prepare(batch)
        kept.update({step: prepare(batches[step]) for step in earlier if step not in kept})  # After a resume.
        used = [kept[step] for step in (batch.step, *earlier)]
        kept.pop(batch.step - batches.steps_kept, None)
        return used

    def losses(model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        if augmentation.vary_reused:
            batch = varied(batch, uses(batch, on_device), augmentation.twins, head.settings.stride)
            pixels, tokens, targets, reviewed, classes = with_tokens(batch)
        else:
            pixels, tokens, targets, reviewed, classes = map(torch.cat, zip(*uses(batch, with_tokens), strict=True))

        maps = model(pixels, tokens)
        terms = hover_losses(maps, targets, reviewed)
        if batch.twins:
            terms["twins"] = augmentation.twin_weight * twin_loss(maps, batch.twins, batch.shift)
        if len(card.classes) > 1:
            terms["classes"] = class_loss(maps, classes, reviewed)
        return terms

    return Objective(batches, losses)
