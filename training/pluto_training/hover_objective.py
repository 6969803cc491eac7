"""The HoVer head's batches and losses."""

from torch import Tensor, nn

from napari_pluto.models.backbone import Backbone
from napari_pluto.models.cards import HeadCard
from napari_pluto.models.hover import HoverHead
from pluto_training.crops import Batch, NucleiBatches
from pluto_training.hover_targets import hover_losses, twin_loss
from pluto_training.objective import Objective, Sources
from pluto_training.recipe import InstanceRecipe


def objective(head: HoverHead, backbone: Backbone, card: HeadCard, sources: Sources, recipe: InstanceRecipe) -> Objective:
    def losses(model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        # Rolling the crop moves the window's border into it, at no cost in tokens.
        rows, columns = (pixels // head.patch_size for pixels in batch.seam)
        rolled = batch.pixels.roll((rows * head.patch_size, columns * head.patch_size), dims=(2, 3))
        maps = model(batch.pixels, head.read_tokens(backbone, rolled).roll((-rows, -columns), dims=(2, 3)))
        return hover_losses(maps, batch.targets, batch.reviewed) | {"twins": twin_loss(maps, batch.twins, batch.shift)}

    return Objective(NucleiBatches(sources, recipe), losses)
