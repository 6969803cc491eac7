"""From a HoVer head's maps to one id a nucleus. Every threshold is absolute, so tiles agree.

Each pixel climbs to a peak, and hills that no deep valley parts are joined. That gives a marked watershed's result
with no queue of pixels, so all but the joining is tensor work, which runs on the maps' own device.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from napari_pluto.arrays import Labels
from napari_pluto.models.instances.card import WatershedSettings
from napari_pluto.models.instances.hover import DEPTH, FOREGROUND, HORIZONTAL, VERTICAL
from napari_pluto.models.runtime.device import to_host

UPSAMPLING = 2
"""The maps are smooth, so outlines are drawn on a finer grid than the network's."""
_OUTSIDE = -1e9


def find_instances(maps: Tensor, settings: WatershedSettings, mpp: float) -> Labels:
    """(4, H, W) maps at `mpp` to (2H, 2W) ids, which need not be consecutive."""
    inside = maps[FOREGROUND] > settings.foreground
    height = (maps[DEPTH] - settings.ridge_weight * _ridges(maps)).masked_fill_(~inside, _OUTSIDE)
    # With a border, a pixel's neighbours are fixed steps away in the flattened map.
    height = functional.pad(height, (1, 1, 1, 1), value=_OUTSIDE)
    stride, flat = height.shape[1], height.flatten()
    pixels = (flat > _OUTSIDE).nonzero()[:, 0]
    uphill = functional.max_pool2d(height[None], 3, 1, 1, return_indices=True)[1].flatten()

    hills, peaks = _climb(uphill, pixels)
    nuclei = _join(flat[peaks].tolist(), _passes(hills, flat, pixels, stride), settings)
    areas = np.bincount(nuclei, torch.bincount(hills[pixels]).cpu().numpy() if len(pixels) else None)
    nuclei[areas[nuclei] * mpp**2 < settings.min_area_um2] = 0

    # A pixel just outside takes its neighbour's id, since a part of it may be inside on the finer grid.
    ids = torch.from_numpy(nuclei).to(maps.device).index_select(0, hills.index_select(0, uphill))
    fine = functional.interpolate(maps[None, FOREGROUND : FOREGROUND + 1], scale_factor=UPSAMPLING, mode="bilinear")
    return to_host(_doubled(ids.view_as(height)).mul_(fine[0, 0] > settings.foreground)).numpy()


def _ridges(maps: Tensor) -> Tensor:
    """The horizontal and vertical maps rise across a nucleus, and fall sharply where the next begins."""
    padded = functional.pad(maps[None, HORIZONTAL : VERTICAL + 1], (1, 1, 1, 1), mode="replicate")[0]
    across = padded[0, 1:-1, :-2] - padded[0, 1:-1, 2:]
    down = padded[1, :-2, 1:-1] - padded[1, 2:, 1:-1]
    return torch.maximum(across, down).clamp_(min=0)


def _climb(uphill: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor]:
    """For every pixel, the number from 1 of the peak that it leads to, or 0 if it is outside; and the peaks."""
    target = uphill.clone()
    reached = target[pixels]
    peaks = pixels[reached == pixels]
    while not torch.equal(further := target.index_select(0, reached), reached):
        target[pixels] = reached = further
    hills = torch.zeros_like(uphill, dtype=torch.int32)
    hills[peaks] = torch.arange(1, len(peaks) + 1, dtype=torch.int32, device=uphill.device)
    hills[pixels] = hills.index_select(0, reached)
    return hills, peaks


def _passes(hills: Tensor, height: Tensor, pixels: Tensor, stride: int) -> list[tuple[int, int, float]]:
    """Each two hills that touch and the highest way between them, from the highest way down."""
    neighbours = torch.stack([pixels + step for step in (1, stride - 1, stride, stride + 1)])
    here, there = hills.index_select(0, pixels), hills.index_select(0, neighbours.flatten()).view_as(neighbours)
    directions, places = ((there != here) & (there > 0)).nonzero().T
    ways = torch.stack([pixels[places], neighbours[directions, places]])
    levels = height[ways].amin(dim=0).cpu().numpy()
    order = np.argsort(-levels, kind="stable")
    first, second = np.sort(hills[ways].cpu().numpy()[:, order], axis=0).astype(np.int64)
    best = np.sort(np.unique(first << 32 | second, return_index=True)[1])
    return list(zip(first[best].tolist(), second[best].tolist(), levels[order[best]].tolist(), strict=True))


def _join(peaks: list[float], passes: list[tuple[int, int, float]], settings: WatershedSettings) -> Labels:
    """The nucleus of each hill, or 0. A plain threshold would merge crowded nuclei and shatter pale ones."""
    peaks = [_OUTSIDE, *peaks]
    parents = list(range(len(peaks)))

    def summit(hill: int) -> int:
        while parents[hill] != hill:
            parents[hill] = parents[parents[hill]]
            hill = parents[hill]
        return hill

    for first, second, level in passes:
        low, high = summit(first), summit(second)
        if peaks[low] > peaks[high]:
            low, high = high, low
        if peaks[low] <= settings.peak or peaks[low] - max(level, 0) < settings.prominence:
            parents[low] = high
    summits = np.array(parents, np.int32)
    while not np.array_equal(higher := summits[summits], summits):
        summits = higher
    return summits * (np.array(peaks)[summits] > settings.peak)


def _doubled(ids: Tensor) -> Tensor:
    """Bordered ids at twice the size, without the border. Corners are cut, or touching nuclei would meet in steps."""
    middle = ids[1:-1, 1:-1]
    fine = ids.new_empty(2 * middle.shape[0], 2 * middle.shape[1])
    for row, vertical in enumerate((ids[:-2, 1:-1], ids[2:, 1:-1])):
        for column, horizontal in enumerate((ids[1:-1, :-2], ids[1:-1, 2:])):
            torch.where(vertical == horizontal, vertical, middle, out=fine[row::2, column::2])
    return fine
