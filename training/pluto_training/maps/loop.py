"""The steps of training a head that maps regions."""

import copy
import math
from collections import deque
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from napari_pluto.arrays import Floats, Pixels
from napari_pluto.models.backbone.vit import Backbone
from napari_pluto.models.maps.card import BACKGROUND, FEATURES, PATCH, STRIDE
from napari_pluto.models.maps.network import MapHead, to_windows
from napari_pluto.models.runtime.device import to_device
from pluto_training.common.loop.backbone import autocast_on, speed_up
from pluto_training.maps.mosaics import Mosaics
from pluto_training.maps.recipe import MapRecipe
from pluto_training.maps.restaining import Restainer
from pluto_training.maps.sources import Part, resized

_WARM_UP, _SELF_TRAINING_FROM = 0.04, 0.3
"""Shares of the run."""
_KEPT_CROPS = 600
_MARGIN = 32
"""Mirrored pixels around a held-out picture."""
_FEATURE_BATCHES = 16
_FEATURE_DEVIATION = 24
"""That of the middle feature, which leaves room in a byte for the first ones."""


class Trainer:
    """`averaged` follows the trained head's weights, and is the one to score and keep.

    A head that `is_tuned` keeps its batch statistics, which a few small batches would only spoil.
    """

    def __init__(
        self,
        backbone: Backbone,
        head: MapHead,
        parts: Sequence[Part],
        recipe: MapRecipe,
        device: torch.device,
        is_tuned: bool = False,
    ) -> None:
        self.recipe, self.device = recipe, device
        speed_up(backbone, head.settings.blocks, device, PATCH, head.settings.window)
        self.backbone, self._kept = backbone, deque[tuple[Tensor, ...]](maxlen=_KEPT_CROPS)
        self.head = head.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        for layer in head.modules():
            layer.training = not (is_tuned and isinstance(layer, torch.nn.BatchNorm2d))
        self.averaged: MapHead = copy.deepcopy(head).eval().requires_grad_(False)
        self.optimiser = torch.optim.AdamW(head.parameters(), weight_decay=recipe.schedule.weight_decay)
        self._mosaics = Mosaics(parts, head.settings.mpp, recipe.augmentation, device)
        background = 1 << recipe.classes.index(BACKGROUND) if BACKGROUND in recipe.classes else 0
        self._restain = Restainer(recipe.augmentation, background, device)
        self._bits = (1 << torch.arange(len(recipe.classes), device=device, dtype=torch.int32))[:, None, None]
        self._followers, self._leaders = (
            [tensor for tensor in each.state_dict().values() if tensor.is_floating_point()]
            for each in (self.averaged, self.head)
        )

    def step(self, number: int, done: float) -> Tensor:
        """One step, `done` of the way through the run. It gives the loss, without waiting for the device."""
        schedule = self.recipe.schedule
        pixels, tokens, is_allowed, guessed = self._batch(self._seeded(number), done)
        log_odds = self._logits(self.head, pixels, tokens).log_softmax(dim=1)
        is_labelled, is_open = ~is_allowed.all(dim=1), is_allowed.sum(dim=1) > 1
        loss = -log_odds.masked_fill(~is_allowed, -1e4).logsumexp(dim=1).sum() / is_labelled.sum().clamp(min=1)
        loss = loss - schedule.self_training * ((guessed * log_odds).sum(dim=1) * is_open).mean()

        for group in self.optimiser.param_groups:
            group["lr"] = schedule.rate * min(1.0, done / _WARM_UP) * (0.51 + 0.49 * math.cos(math.pi * done))
        self.optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.head.parameters(), 2.0)
        self.optimiser.step()
        torch._foreach_lerp_(self._followers, self._leaders, min(1.0, 8 / number))
        return loss.detach()

    @torch.no_grad()
    def probabilities(self, pixels: Pixels, mpp: float) -> Floats:
        """(classes, H, W), on the picture's own grid."""
        settings = self.averaged.settings
        seen = resized(pixels, mpp / settings.mpp)
        height, width = seen.shape[:2]
        padding = [(_MARGIN, _MARGIN + -(side + 2 * _MARGIN) % settings.window) for side in (height, width)]
        padded = to_device(torch.from_numpy(np.pad(seen, [*padding, (0, 0)], "symmetric")), self.device)
        maps = self._logits(self.averaged, padded.permute(2, 0, 1)[None] / 255).softmax(dim=1)
        maps = functional.interpolate(maps, scale_factor=STRIDE, mode="bilinear")
        maps = maps[..., _MARGIN : _MARGIN + height, _MARGIN : _MARGIN + width]
        return functional.interpolate(maps, pixels.shape[:2], mode="bilinear")[0].cpu().numpy()

    def add_offsets(self) -> None:
        bias = self.averaged.to_logits.get_parameter("bias")
        bias.add_(bias.new_tensor([self.recipe.offsets.get(name, 0) for name in self.recipe.classes]))

    @torch.no_grad()
    def fit_features(self) -> None:
        """Give `averaged` the main axes of the tokens of plain and restained crops."""
        head, random, found = self.averaged, self._seeded(0), []
        for number in range(_FEATURE_BATCHES):
            crops = self._mosaics.draw(self.recipe.schedule.batch_size, random)
            pixels = crops.pixels if number % 2 else self._restain(crops)[0]
            found.append(head.window_tokens(self.backbone, to_windows(pixels, head.settings.window)))
        tokens = torch.cat(found).float()
        means = tokens.mean(dim=0)
        rows = (tokens - means).movedim(1, -1).flatten(0, 2)
        deviations = rows.std(dim=0).clamp(min=1e-4)
        rows /= deviations
        variances, axes = torch.linalg.eigh((rows.T @ rows / len(rows)).cpu())
        spreads = variances[-FEATURES:].flip(0).clamp(min=1e-6).sqrt()
        # Nearly whitened: the first axes keep a little of their lead.
        scales = _FEATURE_DEVIATION / (spreads**0.8 * spreads.median() ** 0.2)
        head.feature_axes.copy_((axes[:, -FEATURES:].flip(1) * scales).T.to(self.device) / deviations)
        head.feature_means.copy_(torch.einsum("fc,chw->fhw", head.feature_axes, means))

    @torch.no_grad()
    def _batch(self, random: np.random.Generator, done: float) -> Sequence[Tensor]:
        """Restained crops, their tokens, their allowed classes, and the averaged head's own labels or zeros."""
        schedule = self.recipe.schedule
        count = max(math.ceil(schedule.batch_size / schedule.reuse), schedule.batch_size - len(self._kept))
        crops = self._mosaics.draw(count, random)
        pixels, choices = self._restain(crops)
        is_allowed = choices[..., STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE] & self._bits != 0
        guessed = torch.zeros_like(is_allowed, dtype=torch.float32)
        if schedule.self_training and done > _SELF_TRAINING_FROM:
            guessed = (2 * self._logits(self.averaged, crops.pixels)).masked_fill(~is_allowed, -1e4).softmax(dim=1)
        fresh = pixels, self.head.read_tokens(self.backbone, pixels), is_allowed, guessed
        if schedule.reuse == 1:
            return fresh
        kept = [self._kept[each] for each in random.choice(len(self._kept), schedule.batch_size - count, False)]
        self._kept.extend(zip(*(each.half().split(1) for each in fresh), strict=True))
        return [torch.cat([new, *(each.to(new.dtype) for each in old)]) for new, *old in zip(fresh, *kept, strict=True)]

    def _logits(self, head: MapHead, pixels: Tensor, tokens: Tensor | None = None) -> Tensor:
        tokens = head.read_tokens(self.backbone, pixels) if tokens is None else tokens
        with autocast_on(self.device):
            return head(pixels, tokens).float()

    def _seeded(self, number: int) -> np.random.Generator:
        """Each step has its own seed, so a run that is resumed draws the same crops."""
        random = np.random.default_rng([self.recipe.seed, number])
        torch.manual_seed(int(random.integers(2**63)))
        return random
