"""Other stains, cameras, glass and ink, made on the training device. No openly licensed IHC has regions."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pluto_training.common.stains import BLUE_COUNTERSTAIN, DAB, HAEMATOXYLIN, MIX
from pluto_training.maps.mosaics import SIDE, Crops, smooth_noise
from pluto_training.maps.recipe import Augmentation


class Restainer:
    def __init__(self, settings: Augmentation, background: int, device: torch.device) -> None:
        """`background` is that class's bit, or 0 if there is none."""
        self._settings, self._background, self._device = settings, background, device
        self._mix, self._unmix = (
            torch.tensor(each, dtype=torch.float32).to(device) for each in (MIX, np.linalg.inv(MIX))
        )
        colours = np.stack([HAEMATOXYLIN, BLUE_COUNTERSTAIN, DAB, [0.15, 0.15, 1.0]])[..., None, None]
        self._purple, self._blue, self._dab, self._warm = torch.tensor(colours, dtype=torch.float32).to(device)

    def __call__(self, crops: Crops) -> tuple[Tensor, Tensor]:
        """The pixels, and their choices of class."""
        count, settings = len(crops.pixels), self._settings
        density = -crops.pixels.clamp(min=1 / 256).log()
        # Crops come in a random order, so the first ones are as good as any.
        ihc = int((torch.rand(()) + settings.ihc * count).clamp(max=count))
        bare = (density - crops.glass).clamp(min=0)
        density = self._jittered(torch.lerp(density, bare, self._uniform(count, 0, 1)))
        if ihc:
            density[:ihc] = self._as_ihc(bare[:ihc], crops.nuclear_red[:ihc], crops.choices[:ihc])
        choices = crops.choices
        if self._background and settings.artefacts:
            area, artefact = self._artefacts(count)
            density, choices = torch.lerp(density, artefact, area), choices.masked_fill(area > 0.5, self._background)
        return self._photographed(density), choices

    def _jittered(self, density: Tensor) -> Tensor:
        count, spread = len(density), self._settings.stain * self._uniform(len(density), 0.2, 1.3)
        amounts = (0.3 * spread[:, 0] * self._normal(count, 3)[..., 0]).exp()
        colours = self._mix + 0.09 * spread[:, 0] * torch.randn(count, 3, 3, device=self._device)
        density = torch.einsum("bihw,bij->bjhw", density, self._unmix @ (amounts * colours)).clamp(min=1e-6)
        density = 0.6 * (density / 0.6) ** (0.18 * spread * self._normal(count)).exp()
        return density * (0.3 * spread * self._normal(count)).exp()

    def _as_ihc(self, density: Tensor, nuclear_red: Tensor, choices: Tensor) -> Tensor:
        count = len(density)
        # Eosin absorbs little red, so nuclei are where red is dark and darker than around.
        chromatin = (density[:, :1] / nuclear_red).clamp(1e-6, 1.5)
        smooth = _blurred(chromatin, 1.3)
        level = (_blurred(chromatin, 6) * self._uniform(count, 0.95, 1.15)).clamp(min=0.25)
        nuclear = torch.sigmoid((torch.lerp(chromatin, smooth, 0.6) - level) / 0.04)
        cytoplasm = (1 - nuclear) * (density.mean(dim=1, keepdim=True) / nuclear_red).clamp(max=1.5)

        strength = self._log_uniform(count, 0.35, 1.6)
        between = self._uniform(count, 0.15, 1)
        blue = strength * chromatin ** self._uniform(count, 0.7, 1.6) * (nuclear + (1 - nuclear) * between)
        # Each class has its own share of brown nuclei, so that brown says nothing about the class.
        first_class = (choices & -choices).float().log2().round().long().flatten(1)
        by_class = torch.rand(count, 32, device=self._device).gather(1, first_class).view_as(nuclear)
        share = self._uniform(count, -0.1, 0.9) * torch.lerp(
            torch.ones_like(by_class), by_class, self._chance(count, 0.6)
        )
        peaks = _peaks(smooth)
        draw, depth = (torch.rand_like(nuclear).flatten(1).gather(1, peaks).view_as(nuclear) for _ in range(2))
        amount = (draw < share) * self._log_uniform(count, 0.8, 4.5) * (1.8 * depth - 1.2).exp()
        brown = _blurred(amount * nuclear, 0.6) * (0.5 + 0.6 * chromatin)
        blue = blue * (1 - brown.clamp(max=1) * self._uniform(count, 0, 1))
        stained = torch.lerp(smooth_noise(count, 64, density), 4 * by_class - 2, self._chance(count, 0.5)).clamp(0, 1)
        haze = (
            self._log_uniform(count, 0.01, 0.25) + self._chance(count, 0.25) * self._uniform(count, 0.4, 2.5) * stained
        )
        brown = brown + cytoplasm * haze

        counterstain = torch.lerp(self._purple, self._blue, self._uniform(count, -0.4, 1.4))
        counterstain = torch.lerp(counterstain, counterstain.mean(1, keepdim=True), self._log_uniform(count, 0.03, 0.7))
        # Unstained fibres still bend the light, and dense DAB is black, not a deeper orange.
        grey = cytoplasm * strength * self._uniform(count, 0, 0.25) + brown.square() * self._uniform(count, 0, 0.12)
        dab = self._dab + 0.04 * self._normal(count, 3)
        return blue * (counterstain + 0.03 * self._normal(count, 3)) + brown * dab + grey

    def _artefacts(self, count: int) -> tuple[Tensor, Tensor]:
        """Where glass or a marker's ink takes the tissue's place, and its density."""
        like = self._mix
        height = smooth_noise(count, 128, like) + 0.08 * smooth_noise(count, 8, like) + self._uniform(count, -0.8, 1.6)
        area = (0.5 + 25 * height).clamp(0, 1) * self._chance(count, self._settings.artefacts)
        grains = torch.lerp(smooth_noise(count, 4, like), smooth_noise(count, 16, like), self._uniform(count, 0, 1))
        dirt = (grains - self._uniform(count, 1.8, 3.5)).clamp(0, 1) * self._log_uniform(count, 0.2, 4)
        glass = dirt + grains.abs() * self._log_uniform(count, 0.002, 0.03)
        colour = torch.lerp(self._uniform(count, 0.03, 1, 3), like.new_ones(()), self._chance(count, 0.25))
        ink = colour * self._log_uniform(count, 0.6, 5) * (grains * self._uniform(count, 0.03, 0.6)).exp()
        ink = ink * (2 * smooth_noise(count, 64, like) + grains + self._uniform(count, 0, 5)).clamp(0, 1)
        return area, glass + ink * self._chance(count, 0.5)

    def _photographed(self, density: Tensor) -> Tensor:
        count, stain = len(density), min(1.0, self._settings.stain)
        lamp = self._uniform(count, -0.02, 0.1) + 0.015 * self._normal(count, 3)
        cast = self._uniform(count, -0.08, 0.35) * self._warm + self._uniform(count, 0, 0.25)
        light = (-density).exp()
        light = torch.lerp(light, light.new_ones(()), stain * self._log_uniform(count, 0.005, 0.25))
        grey = light.mean(dim=1, keepdim=True)
        light = torch.lerp(grey, light, 1 + stain * self._uniform(count, -0.4, 0.25))
        light = light * (-stain * (lamp + self._chance(count, 0.3) * cast)).exp()
        # Below 0 this sharpens, which makes up for the blur of turning a picture.
        light = torch.lerp(light, _blurred(light, 1.0), self._uniform(count, -1.0, 0.9))
        return (light + torch.randn_like(light) * self._log_uniform(count, 0.001, 0.02)).clamp(0, 1)

    def _uniform(self, count: int, low: float, high: float, channels: int = 1) -> Tensor:
        return torch.empty(count, channels, 1, 1, device=self._device).uniform_(low, high)

    def _log_uniform(self, count: int, low: float, high: float) -> Tensor:
        return self._uniform(count, math.log(low), math.log(high)).exp()

    def _normal(self, count: int, channels: int = 1) -> Tensor:
        return torch.randn(count, channels, 1, 1, device=self._device)

    def _chance(self, count: int, share: float) -> Tensor:
        return torch.empty(count, 1, 1, 1, device=self._device).bernoulli_(share)


def _blurred(maps: Tensor, deviation: float) -> Tensor:
    """As two products with a matrix, which is quicker on a GPU than convolving single channels."""
    steps = torch.arange(SIDE, device=maps.device)
    weights = (-0.5 * ((steps[:, None] - steps) / deviation).square()).clamp(min=-30).softmax(dim=1)
    return weights @ maps @ weights.T


def _peaks(heights: Tensor) -> Tensor:
    """For each pixel, the flat index of the peak that it climbs to: nearly a nucleus's id."""
    uphill = functional.max_pool2d(heights, 3, 1, 1, return_indices=True)[1].flatten(1)
    for _ in range(3):
        uphill = uphill.gather(1, uphill)
    return uphill
