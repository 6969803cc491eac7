"""Outlines for images in which people marked each nucleus with a point, drawn by an earlier head.

The points correct that head: they split what it merged, and recover what it saw only faintly. Where the two
still disagree, the pixels do not count in the loss.
"""

from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from skimage.segmentation import expand_labels, watershed
from torch.nn import functional

from napari_pluto.arrays import Floats, Labels, Mask
from napari_pluto.models.instances.hover import DEPTH, FOREGROUND, HORIZONTAL, VERTICAL
from napari_pluto.models.instances.segmenter import Segmenter
from napari_pluto.models.instances.watershed import UPSAMPLING, find_instances
from napari_pluto.tables import read_table
from pluto_training.common.datasets import Sample, read_pixels, resample
from pluto_training.common.point_files import images_with_points, places_of

_FAINT = 0.2
_SNAP_UM = 1.5
"""A point this near a nucleus marks that nucleus."""
_RADIUS_UM = 5.0


def outline_points(folder: Path, mpp: float, segmenter: Segmenter) -> list[Sample]:
    samples = []
    for image, table in images_with_points(folder).items():
        pixels = read_pixels(image)
        blank = np.zeros(pixels.shape[:2], np.int32)
        coarse = resample(Sample(image.stem, mpp, pixels, blank, blank == 0), segmenter.card.mpp)
        fine_mpp = segmenter.card.mpp / UPSAMPLING
        maps = _steady_maps(segmenter, coarse)
        found = find_instances(maps, segmenter.card.watershed, segmenter.card.mpp)
        fine = functional.interpolate(maps[None], scale_factor=UPSAMPLING, mode="bilinear")[0].cpu().numpy()
        points = (places_of(read_table(table, required=("x", "y"))) + 0.5) * mpp / fine_mpp
        instances, reviewed = reconcile(found, fine[FOREGROUND], fine[DEPTH], points, fine_mpp)
        samples.append(Sample(image.stem, fine_mpp, resample(coarse, fine_mpp).pixels, instances, reviewed))
    return samples


def reconcile(found: Labels, probability: Floats, depth: Floats, points: Floats, mpp: float) -> tuple[Labels, Mask]:
    """Instances and the pixels that count, from a head's nuclei and (N, 2) points given as row and column."""
    points = points[((points >= 0) & (points < found.shape)).all(axis=1)]
    at = tuple(points.astype(int).T)
    markers = np.zeros(found.shape, np.int32)
    markers[at] = found.max() + 1 + np.arange(len(points))
    hit = expand_labels(found, _SNAP_UM / mpp)[at]
    hits = np.bincount(hit, minlength=found.max() + 1)
    hits[0] = 0
    markers[tuple(axis[hits[hit] == 1] for axis in at)] = 0

    reach = expand_labels(markers, _RADIUS_UM / mpp)
    missed = (found == 0) & np.isin(reach, markers[at][hit == 0]) & (reach > 0)
    contested = (hits[found] > 1) | (missed & (probability > _FAINT))
    # Compactness keeps one point from taking all of a nucleus that the head saw as smooth.
    split = watershed(-depth, expand_labels(markers, _SNAP_UM / mpp) * contested, mask=contested, compactness=0.05)
    instances = np.where(split > 0, split, found).astype(np.int32)

    unmarked = (found > 0) & (hits[found] == 0)
    # A nucleus that leans on an unmarked one may be only a piece of itself.
    contact = np.bincount(instances[ndimage.binary_dilation(unmarked)], minlength=instances.max() + 1)
    unmarked |= (instances > 0) & (contact > 0.7 * np.sqrt(np.bincount(instances.ravel())))[instances]
    lost = np.isin(reach, np.setdiff1d(markers, split)) & (reach > 0) & (instances == 0)
    doubtful = ndimage.binary_dilation(unmarked | lost, iterations=2) & ((instances == 0) | unmarked)
    return instances, ~doubtful


def _steady_maps(segmenter: Segmenter, sample: Sample) -> torch.Tensor:
    """The mean over the image and its half turn, cut into different windows."""
    upright = segmenter.maps(sample.pixels, ((0, 0), (0, 0)))
    turned = segmenter.maps(sample.pixels[::-1, ::-1], ((8, 0), (8, 0))).flip(1, 2)
    turned[[HORIZONTAL, VERTICAL]] *= -1
    return (upright + turned) / 2
