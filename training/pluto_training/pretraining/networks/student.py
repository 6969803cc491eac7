"""The student: the encoder with all that only pretraining needs, and the losses of one batch."""

import torch
from torch import Tensor, nn

from pluto_training.pretraining.data.batches import Batch
from pluto_training.pretraining.losses.dino import dino_loss
from pluto_training.pretraining.losses.fourier import fourier_loss
from pluto_training.pretraining.losses.ibot import ibot_loss
from pluto_training.pretraining.losses.koleo import koleo_loss
from pluto_training.pretraining.losses.mae import Decoder, hidden_pixels, mae_loss
from pluto_training.pretraining.networks.flexible_vit import FlexibleVit
from pluto_training.pretraining.networks.prototypes import PrototypeHead
from pluto_training.pretraining.networks.teacher import Targets
from pluto_training.pretraining.recipe import PretrainRecipe

LOSS_TITLES = {"dino": "DINO", "ibot": "iBOT", "koleo": "KoLeo", "mae": "MAE", "fourier": "Fourier"}


class Student(nn.Module):
    """It holds nothing for a loss that is off, so every parameter gets a gradient, as several processes need."""

    def __init__(self, encoder: FlexibleVit, recipe: PretrainRecipe) -> None:
        super().__init__()
        self.encoder, self.recipe = encoder, recipe
        network, losses = recipe.network, recipe.losses
        self.weights: dict[str, float] = {name: weight for name in LOSS_TITLES if (weight := getattr(losses, name))}
        self.heads = nn.ModuleDict(
            {name: PrototypeHead(encoder.width, network) for name in ("dino", "ibot") if name in self.weights}
        )
        self.mask_token = nn.Parameter(torch.zeros(encoder.width)) if losses.ibot else None
        sizes = encoder.width, network.decoder_width, network.decoder_depth, max(recipe.views.patch_sizes)
        self.decoder = Decoder(*sizes) if losses.reconstructs else None

    def forward(self, batch: Batch, targets: Targets) -> dict[str, Tensor]:
        """Each loss that is on, before its weight."""
        found, losses = self._agreement(batch, targets), self.recipe.losses
        if self.decoder:
            painted, truth, hidden = self.reconstruct(batch)
            if losses.mae:
                found["mae"] = mae_loss(painted, truth, hidden)
            if losses.fourier:
                bands = losses.fourier_low, losses.fourier_high, losses.fourier_cutoff
                found["fourier"] = fourier_loss(painted, truth, hidden, *bands)
        return found

    def reconstruct(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The first global view as the decoder paints it and as it is, and where it was hidden."""
        assert self.decoder
        pixels, size = batch.global_views[0], batch.patch_size
        grid = pixels.shape[1] // size
        painted = self.decoder(*self.encoder(self.encoder.patches(pixels, size), batch.kept), batch.kept, grid, size)
        return painted, self.encoder.normalised(pixels), hidden_pixels(batch.kept, grid, size)

    def _agreement(self, batch: Batch, targets: Targets) -> dict[str, Tensor]:
        losses, found = self.recipe.losses, {}
        if not (self.heads or losses.koleo):
            return {}
        patches = self.encoder.patches(batch.global_views.flatten(0, 1), batch.patch_size)
        if self.mask_token is not None:
            patches = torch.where(batch.hidden.flatten(0, 1)[..., None], self.mask_token, patches)
        cls, patches = self.encoder(patches)
        by_view = cls.unflatten(0, batch.global_views.shape[:2])
        if losses.dino:
            if len(batch.local_views):
                local, _ = self.encoder(self.encoder.patches(batch.local_views.flatten(0, 1), batch.patch_size))
                cls = torch.cat([cls, local])
            logits = self.heads["dino"](cls).unflatten(0, (-1, by_view.shape[1]))
        if losses.ibot:
            counted = targets.patch_weights > 0
            patch_logits = self.heads["ibot"](patches[counted])
        with torch.autocast(cls.device.type, enabled=False):
            if losses.dino:
                is_same = self.recipe.views.teacher == "same"
                found["dino"] = dino_loss(logits, targets.shares["dino"], losses.student_temperature, is_same)
            if losses.ibot:
                weights = targets.patch_weights[counted]
                found["ibot"] = ibot_loss(patch_logits, targets.shares["ibot"], weights, losses.student_temperature)
            if losses.koleo:
                # View by view, or a tile's nearest neighbour would be itself.
                found["koleo"] = torch.stack([koleo_loss(view) for view in by_view]).mean()
        return found
