"""A batch of H&E crops as other laboratories would stain and photograph it, and as Ki-67 IHC. Sizes suit 0.5 mpp.

Made IHC hides what marks a tumour cell on H&E, its cytoplasm, and browns nuclei whatever their type.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pluto_training.cell_types.network.scenes import Crops
from pluto_training.common.draws import Draws, blurred, mean_where, widened
from pluto_training.common.stains import BLUE_COUNTERSTAIN, DAB, HAEMATOXYLIN, MIX

_TABLE = 1021
"""Nuclei share their random amounts when their ids differ by this."""
_MIDDLING_AREA = 130


class _Dyes(NamedTuple):
    mix: Tensor
    unmix: Tensor
    violet: Tensor
    blue: Tensor
    brown: Tensor
    greyer_brown: Tensor
    warm: Tensor


@cache
def _dyes(device: torch.device) -> _Dyes:
    colours = (HAEMATOXYLIN, BLUE_COUNTERSTAIN, DAB, (1, 0.3, -0.6), (0.1, 0.25, 1))
    arrays = (MIX.T, np.linalg.inv(MIX).T, *(np.reshape(colour, (3, 1, 1)) for colour in colours))
    return _Dyes(*(torch.tensor(array, dtype=torch.float32, device=device) for array in arrays))


def as_h_and_e(light: Tensor) -> Tensor:
    """Bytes, like all the stained crops."""
    draw, dyes = Draws(light), _dyes(light.device)
    amounts = torch.cat([draw.normal(deviation) for deviation in (0.2, 0.35, 0.3)], dim=1).exp()[..., 0]
    leaks = torch.eye(3, device=light.device) + draw.normal(0.06, 9).view(-1, 3, 3)
    density = _mixed(leaks @ dyes.mix @ (amounts * dyes.unmix), _density(light, draw)).clamp(min=1e-6)
    density = (density / 0.6) ** draw.log_uniform(0.8, 1.35) * (0.6 * draw.log_uniform(0.45, 1.6))
    density = density.lerp(density.mean(dim=1, keepdim=True), draw.happens(0.15) * draw.uniform(0, 1))
    return _photographed(density, draw, camera=0.1)


class Tissue(NamedTuple):
    """What a crop's stainings share."""

    nuclear: Tensor
    """From 0 to 1."""
    chromatin: Tensor
    """About 1 in the nuclei."""
    between: Tensor
    """The haematoxylin outside the nuclei, on the same scale."""
    cytoplasm: Tensor
    instances: Tensor
    haematoxylin: Tensor
    """As it lay on the H&E, with no step at the outlines."""
    is_worn: Tensor


def tissue_of(crops: Crops, wear: float) -> Tissue:
    """In a share `wear` of the crops, nuclei shrink apart and some are lost, as after antigen retrieval."""
    draw, ids = Draws(crops.light), crops.instances
    density, inside, is_worn = _density(crops.light, draw), (ids > 0).float(), draw.happens(wear)
    haematoxylin, eosin = _mixed(_dyes(ids.device).unmix[:2], density).clamp(min=0).split(1, dim=1)
    haematoxylin = haematoxylin / mean_where(haematoxylin, inside).clamp(min=0.15)
    eosin = eosin / eosin.mean(dim=(2, 3), keepdim=True).clamp(min=0.2)

    apart = inside * (widened(ids) == ids)
    depth = blurred(apart, draw.uniform(1.4, 1.8)) + draw.field(4) * draw.uniform(0, 0.1)
    eroded = ((depth - draw.uniform(0.3, 0.75)) * 5 + 0.5).clamp(0, 1)
    loses = draw.happens(0.6) * is_worn
    is_lost = _for_nuclei(ids, 1) < loses * draw.uniform(0, 0.5)
    present = 1 - (draw.field(45) * 6 - draw.uniform(0, 8)).clamp(0, 1) * loses * draw.happens(0.5)
    nuclear = inside * torch.lerp(inside, eroded, is_worn) * ~is_lost * present

    outside = haematoxylin.lerp(mean_where(haematoxylin, 1 - inside), inside * is_worn)
    between = outside.clamp(max=1.5) ** draw.uniform(1, 2.5) * present
    # A light counterstain does not saturate as H&E does: large nuclei, and the middles of all, are paler.
    dilution = (crops.areas / _MIDDLING_AREA).clamp(0.4, 3) ** draw.uniform(-0.7, 0)
    hollow = 1 - (depth * 2.5 - 1.5).clamp(0, 1) * draw.uniform(-0.2, 0.5).clamp(min=0)
    return Tissue(
        nuclear,
        haematoxylin * dilution * hollow,
        between,
        (eosin + outside) / 2 * present,
        ids,
        haematoxylin * hollow,
        is_worn,
    )


def as_ki67(tissue: Tissue) -> tuple[Tensor, Tensor]:
    """The crops, and how much DAB the nucleus of each pixel got."""
    draw, dyes = Draws(tissue.nuclear), _dyes(tissue.nuclear.device)
    is_positive, own_brown, own_blue, own_speckling = _for_nuclei(tissue.instances, 4).split(1, dim=1)
    chromatin = blurred(tissue.chromatin, draw.uniform(0.2, 1.2)).clamp(min=1e-6) ** draw.uniform(0.6, 1.4)
    chromatin = chromatin * (draw.field(3) * draw.uniform(0, 0.2)).exp()
    nuclear = blurred(tissue.nuclear, draw.uniform(0.4, 1))
    cytoplasm = (1 - nuclear) * tissue.cytoplasm

    strength = draw.log_uniform(0.25, 1.6)
    between = (1 - nuclear) * tissue.between * draw.log_uniform(0.06, 0.8) + cytoplasm * draw.log_uniform(0.01, 0.3)
    drawn = nuclear * chromatin * ((own_blue - 0.5) * draw.uniform(0.2, 1)).exp() + between
    # Nuclei that were always drawn from their outlines would be told from real ones by their edges.
    natural = (tissue.haematoxylin * 1.1 - draw.uniform(0, 0.3)).clamp(1e-6, 1.6) ** draw.log_uniform(0.85, 2)
    blue = strength * drawn.lerp(natural, (1 - tissue.is_worn) * draw.uniform(0.3, 2).clamp(max=1))

    amounts = draw.log_uniform(1.2, 8) * ((own_brown - 0.6) * draw.uniform(1.5, 4)).exp()
    amounts = amounts.clamp(0.25, 12) * (is_positive < draw.uniform(-0.1, 0.8)) * (tissue.instances > 0)
    speckles = (draw.field(3) + chromatin - draw.uniform(0.5, 1.5)).clamp(0, 2)
    texture = chromatin.sqrt().lerp(speckles, ((own_speckling - draw.uniform(0.2, 1)) * 4).clamp(0, 0.9))
    brown = amounts * texture * tissue.nuclear
    # DAB spreads past the nucleus, which then looks larger than a blue one of its type.
    brown = blurred(brown.lerp(widened(brown), draw.uniform(-0.5, 0.8).clamp(min=0)), draw.uniform(0.4, 1.3))
    blue = blue * (1 - brown.clamp(max=1) * draw.uniform(0, 1))
    seep = blurred(brown, draw.uniform(2, 4), 7) * draw.uniform(0, 0.3)
    patches = (draw.field(40) + draw.uniform(-0.8, 0.8)).clamp(0, 1) * draw.happens(0.2) * draw.log_uniform(0.1, 1.2)
    grains = (draw.field(3) + draw.field(24) / 2 - draw.uniform(2.5, 4)).clamp(0, 1) * draw.happens(0.2) * 2
    brown = brown + cytoplasm * (draw.log_uniform(0.005, 0.15) + seep + patches) + grains

    # Unstained fibres still bend the light, and dense DAB is black, not a deeper orange.
    grey = cytoplasm * draw.log_uniform(0.03, 0.4) * strength.clamp(max=0.4) + brown.square() * draw.uniform(0, 0.15)
    counterstain = dyes.violet + draw.uniform(-1, 1.4) * (dyes.blue - dyes.violet) + draw.normal(0.03, 3)
    counterstain = counterstain.lerp(counterstain.mean(dim=1, keepdim=True), draw.log_uniform(0.3, 1.3) - 0.7)
    dab = dyes.brown + draw.uniform(-0.1, 0.12) * dyes.greyer_brown + draw.normal(0.03, 3)
    return _photographed(blue * counterstain + brown * dab + grey, draw, camera=0.5), amounts


def _photographed(density: Tensor, draw: Draws, camera: float) -> Tensor:
    """A share `camera` is soft, flat and warm, as through a camera on a microscope."""
    is_camera, light = draw.happens(camera), (-density).exp()
    soft = blurred(light, torch.lerp(draw.log_uniform(0.15, 0.8), draw.uniform(0.5, 1.5), is_camera))
    # JPEG keeps colours at half size, and scanners sharpen.
    wide = blurred(soft, draw.uniform(0.4, 1.3))
    detail = (soft - wide).mean(dim=1, keepdim=True)
    light = wide + detail * (1 + draw.happens(0.3) * draw.uniform(0, 1.5))
    light = light.lerp(light.mean(dim=1, keepdim=True), is_camera * draw.uniform(-0.5, 0.4))
    flare = draw.uniform(-0.05, 0.08) + is_camera * draw.uniform(0, 0.2)
    light = (light + flare * (1 - light)).clamp(min=1e-6) ** draw.log_uniform(0.8, 1.3)
    tint = (is_camera + draw.happens(0.15)).clamp(max=1) * draw.uniform(-0.03, 0.35) * _dyes(light.device).warm
    lamp = (-tint - draw.uniform(-0.03, 0.1) - draw.happens(0.3) * draw.uniform(0, 0.2) + draw.normal(0.02, 3)).exp()
    noise = torch.randn_like(light[:, :1]) * draw.log_uniform(0.2, 4)
    return (light * (255 * lamp) + noise).round().clamp(0, 255).to(torch.uint8)


def _density(light: Tensor, draw: Draws) -> Tensor:
    """A crop may hold no glass, so its lightest pixel is taken only in part for the background."""
    density = -(light + 1 / 256).log()
    return (density - density.amin(dim=(2, 3), keepdim=True) * draw.uniform(0.3, 1)).clamp(min=0)


def _mixed(matrices: Tensor, density: Tensor) -> Tensor:
    return (matrices @ density.flatten(2)).unflatten(2, density.shape[-2:])


def _for_nuclei(instances: Tensor, count: int) -> Tensor:
    """That many maps, in which each nucleus has one number from 0 to 1."""
    table = torch.rand(len(instances), count, _TABLE, device=instances.device)
    rows = (instances.flatten(2) % _TABLE).long().expand(-1, count, -1)
    return table.gather(2, rows).unflatten(2, instances.shape[-2:])
