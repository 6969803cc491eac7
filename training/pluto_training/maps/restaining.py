"""Other stains, cameras, glass and ink, made on the training device. No openly licensed IHC has regions."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pluto_training.common.draws import Draws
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
        count, draw, settings = len(crops.pixels), Draws(crops.pixels), self._settings
        density = -crops.pixels.clamp(min=1 / 256).log()
        # Crops come in a random order, so the first ones are as good as any.
        ihc = int((torch.rand(()) + settings.ihc * count).clamp(max=count))
        bare = (density - crops.glass).clamp(min=0)
        density = self._jittered(torch.lerp(density, bare, draw.uniform(0, 1)))
        if ihc:
            density[:ihc] = self._as_ihc(bare[:ihc], crops.nuclear_red[:ihc], crops.choices[:ihc])
        choices = crops.choices
        if self._background and settings.artefacts:
            area, artefact = self._artefacts(density)
            density, choices = torch.lerp(density, artefact, area), choices.masked_fill(area > 0.5, self._background)
        return self._photographed(density), choices

    def _jittered(self, density: Tensor) -> Tensor:
        count, draw = len(density), Draws(density)
        spread = self._settings.stain * draw.uniform(0.2, 1.3)
        amounts = (0.3 * spread[:, 0] * draw.normal(1, 3)[..., 0]).exp()
        colours = self._mix + 0.09 * spread[:, 0] * torch.randn(count, 3, 3, device=self._device)
        density = torch.einsum("bihw,bij->bjhw", density, self._unmix @ (amounts * colours)).clamp(min=1e-6)
        density = 0.6 * (density / 0.6) ** (0.18 * spread * draw.normal(1)).exp()
        return density * (0.3 * spread * draw.normal(1)).exp()

    def _as_ihc(self, density: Tensor, nuclear_red: Tensor, choices: Tensor) -> Tensor:
        count, draw = len(density), Draws(density)
        # Eosin absorbs little red, so nuclei are where red is dark and darker than around.
        chromatin = (density[:, :1] / nuclear_red).clamp(1e-6, 1.5)
        smooth = _blurred(chromatin, 1.3)
        level = (_blurred(chromatin, 6) * draw.uniform(0.95, 1.15)).clamp(min=0.25)
        nuclear = torch.sigmoid((torch.lerp(chromatin, smooth, 0.6) - level) / 0.04)
        cytoplasm = (1 - nuclear) * (density.mean(dim=1, keepdim=True) / nuclear_red).clamp(max=1.5)

        strength = draw.log_uniform(0.35, 1.6)
        between = draw.uniform(0.15, 1)
        blue = strength * chromatin ** draw.uniform(0.7, 1.6) * (nuclear + (1 - nuclear) * between)
        # Each class has its own share of brown nuclei, so that brown says nothing about the class.
        first_class = (choices & -choices).float().log2().round().long().flatten(1)
        by_class = torch.rand(count, 32, device=self._device).gather(1, first_class).view_as(nuclear)
        share = draw.uniform(-0.1, 0.9) * torch.lerp(torch.ones_like(by_class), by_class, draw.happens(0.6))
        peaks = _peaks(smooth)
        chance, depth = (torch.rand_like(nuclear).flatten(1).gather(1, peaks).view_as(nuclear) for _ in range(2))
        amount = (chance < share) * draw.log_uniform(0.8, 4.5) * (1.8 * depth - 1.2).exp()
        brown = _blurred(amount * nuclear, 0.6) * (0.5 + 0.6 * chromatin)
        blue = blue * (1 - brown.clamp(max=1) * draw.uniform(0, 1))
        stained = torch.lerp(smooth_noise(count, 64, density), 4 * by_class - 2, draw.happens(0.5)).clamp(0, 1)
        haze = draw.log_uniform(0.01, 0.25) + draw.happens(0.25) * draw.uniform(0.4, 2.5) * stained
        brown = brown + cytoplasm * haze

        counterstain = torch.lerp(self._purple, self._blue, draw.uniform(-0.4, 1.4))
        counterstain = torch.lerp(counterstain, counterstain.mean(1, keepdim=True), draw.log_uniform(0.03, 0.7))
        # Unstained fibres still bend the light, and dense DAB is black, not a deeper orange.
        grey = cytoplasm * strength * draw.uniform(0, 0.25) + brown.square() * draw.uniform(0, 0.12)
        dab = self._dab + draw.normal(0.04, 3)
        return blue * (counterstain + draw.normal(0.03, 3)) + brown * dab + grey

    def _artefacts(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """Where glass or a marker's ink takes the tissue's place, and its density."""
        count, draw = len(like), Draws(like)
        height = smooth_noise(count, 128, like) + 0.08 * smooth_noise(count, 8, like) + draw.uniform(-0.8, 1.6)
        area = (0.5 + 25 * height).clamp(0, 1) * draw.happens(self._settings.artefacts)
        grains = torch.lerp(smooth_noise(count, 4, like), smooth_noise(count, 16, like), draw.uniform(0, 1))
        dirt = (grains - draw.uniform(1.8, 3.5)).clamp(0, 1) * draw.log_uniform(0.2, 4)
        glass = dirt + grains.abs() * draw.log_uniform(0.002, 0.03)
        colour = torch.lerp(draw.uniform(0.03, 1, 3), like.new_ones(()), draw.happens(0.25))
        ink = colour * draw.log_uniform(0.6, 5) * (grains * draw.uniform(0.03, 0.6)).exp()
        ink = ink * (2 * smooth_noise(count, 64, like) + grains + draw.uniform(0, 5)).clamp(0, 1)
        return area, glass + ink * draw.happens(0.5)

    def _photographed(self, density: Tensor) -> Tensor:
        draw, stain = Draws(density), min(1.0, self._settings.stain)
        lamp = draw.uniform(-0.02, 0.1) + draw.normal(0.015, 3)
        cast = draw.uniform(-0.08, 0.35) * self._warm + draw.uniform(0, 0.25)
        light = (-density).exp()
        light = torch.lerp(light, light.new_ones(()), stain * draw.log_uniform(0.005, 0.25))
        grey = light.mean(dim=1, keepdim=True)
        light = torch.lerp(grey, light, 1 + stain * draw.uniform(-0.4, 0.25))
        light = light * (-stain * (lamp + draw.happens(0.3) * cast)).exp()
        # Below 0 this sharpens, which makes up for the blur of turning a picture.
        light = torch.lerp(light, _blurred(light, 1.0), draw.uniform(-1.0, 0.9))
        return (light + torch.randn_like(light) * draw.log_uniform(0.001, 0.02)).clamp(0, 1)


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
