"""Running a detector over an image of any size, so that each object comes out once and whole.

A detector finds a few hundred objects at most, so the image is cut into windows, each of which is seen with a margin.
Two windows have found the same object if their masks agree where both see. An object that some window sees whole is
taken from the one in which it is most central. A larger one is put together from each window's own pixels.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
import torch
from scipy import ndimage
from scipy.cluster.hierarchy import DisjointSet
from torch.nn import functional

from napari_pluto.arrays import Labels, Pixels
from napari_pluto.errors import Check
from napari_pluto.models.backbone.vit import Backbone
from napari_pluto.models.instances.card import DetectorSettings
from napari_pluto.models.instances.detector import Detections, Detector
from napari_pluto.models.instances.feature_pyramid import STRIDES
from napari_pluto.models.instances.found import Instances

UPSAMPLING = 2
"""Masks are smooth, so outlines are drawn on a finer grid than the network's."""
_PIXELS_IN_BATCH_UNIT = 64 * 64
_LEAST_SIDE = 2 * STRIDES[-1]
"""A map of one cell cannot be normalised."""
_SAME_OBJECT_IOU = 0.4


@dataclass(frozen=True)
class Span:
    """A window along one axis: it sees from `start` to `stop`, and owns from `first` to `last`."""

    start: int
    first: int
    last: int
    stop: int

    def scaled(self, factor: int) -> "Span":
        return Span(self.start * factor, self.first * factor, self.last * factor, self.stop * factor)


@dataclass(frozen=True)
class Window:
    spans: tuple[Span, Span]
    labels: Labels
    """Of all that it sees, with ids from 1."""
    classes: list[int]
    """That of id 1 is first."""


def detect_in_windows(
    backbone: Backbone, head: Detector, pixels: Pixels, lead: tuple[int, int], mpp: float, batch: int, check: Check
) -> Instances:
    """The first window begins `lead` rows and columns before the pixels. `batch` bounds the memory that is used."""
    settings = head.settings
    axes = [
        spans(size, before, settings.window, settings.margin) for size, before in zip(pixels.shape, lead, strict=False)
    ]
    windows = {}
    for (row, column), found in _detect(backbone, head, pixels, axes, batch, check):
        down, across = axes[0][row].scaled(UPSAMPLING), axes[1][column].scaled(UPSAMPLING)
        labels = _flatten(found, settings)[: down.stop - down.start, : across.stop - across.start]
        windows[row, column] = Window((down, across), labels, found.classes.tolist())
    labels, classes = stitch(windows, (pixels.shape[0] * UPSAMPLING, pixels.shape[1] * UPSAMPLING))
    areas_um2 = np.bincount(labels.ravel()) * (mpp / UPSAMPLING) ** 2
    labels[(areas_um2 < settings.min_area_um2)[labels]] = 0
    return Instances(labels, np.array(classes) if head.class_count > 1 else None)


def spans(size: int, lead: int, window: int, margin: int) -> list[Span]:
    if size <= window + 2 * margin:
        return [Span(0, 0, size, size)]
    # The window beside it sees the whole of a sliver at either end.
    cuts = [cut for cut in range(-lead % window, size, window) if margin < cut < size - margin]
    return [
        Span(max(0, first - margin), first, last, min(size, last + margin))
        for first, last in pairwise([0, *cuts, size])
    ]


def _detect(
    backbone: Backbone, head: Detector, pixels: Pixels, axes: list[list[Span]], batch: int, check: Check
) -> Iterator[tuple[tuple[int, int], Detections]]:
    multiple, device = math.lcm(STRIDES[-1], head.patch_size), next(head.parameters()).device
    by_shape = defaultdict(list)
    for (row, down), (column, across) in product(*map(enumerate, axes)):
        seen = pixels[down.start : down.stop, across.start : across.stop]
        extra = [math.ceil(max(side, _LEAST_SIDE) / multiple) * multiple - side for side in seen.shape[:2]]
        seen = np.pad(seen, [(0, extra[0]), (0, extra[1]), (0, 0)], mode="symmetric")
        by_shape[seen.shape].append(((row, column), seen))
    dtype = backbone.dtype
    for (height, width, _), alike in by_shape.items():
        at_once = max(1, batch * _PIXELS_IN_BATCH_UNIT // (height * width))
        for first in range(0, len(alike), at_once):
            places, views = zip(*alike[first : first + at_once], strict=True)
            images = torch.from_numpy(np.stack(views)).to(device).permute(0, 3, 1, 2) / 255
            with torch.no_grad(), torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                found = head.detect(backbone, images, check)
            yield from zip(places, found, strict=True)


def _flatten(found: Detections, settings: DetectorSettings) -> Labels:
    """Ids on the finer grid. Where masks overlap, a pixel goes to that which is surest of it."""
    masks, scores = found.masks.float(), found.scores.float()
    inside = (masks > settings.mask_threshold).flatten(1)
    taken, ids = inside.new_zeros(inside.shape[1]), []
    for index in scores.argsort(descending=True, stable=True).tolist():
        if (inside[index] & ~taken).sum() > settings.min_unhidden * inside[index].sum():
            taken |= inside[index]
            ids.append(index + 1)
    if not ids:
        return np.zeros([side * UPSAMPLING for side in masks.shape[1:]], np.int32)
    kept = torch.tensor(ids, device=masks.device)
    fine = functional.interpolate(masks[None, kept - 1], scale_factor=UPSAMPLING, mode="bilinear")[0]
    surety, surest = (fine * (fine > settings.mask_threshold) * scores[kept - 1, None, None]).max(dim=0)
    return (kept[surest] * (surety > 0)).int().cpu().numpy()


@dataclass(frozen=True)
class _Piece:
    """One window's view of an object."""

    window: Window
    id: int
    box: tuple[slice, slice]
    """In the window."""
    is_cut: bool
    depth: float
    """How far its box's centre is within the window's own pixels. Negative outside them."""


def stitch(windows: dict[tuple[int, int], Window], shape: tuple[int, int]) -> tuple[Labels, list[int]]:
    """One map from those of windows, by row and column; and the class of each of its ids, from 0."""
    pieces = {(place, piece.id): piece for place, window in windows.items() for piece in _pieces(window, shape)}
    objects = DisjointSet(pieces)
    for (row, column), window in windows.items():
        for other in ((row, column + 1), (row + 1, column - 1), (row + 1, column), (row + 1, column + 1)):
            if other in windows:
                for here, there in _same_objects(window, windows[other]):
                    objects.merge(((row, column), here), (other, there))
    labels, classes = np.zeros(shape, np.int32), [0]
    for keys in objects.subsets():
        views = [pieces[key] for key in sorted(keys)]
        central = max(views, key=lambda piece: piece.depth)
        if central.depth < 0 and len(views) == 1:  # The window that owns its centre saw nothing there.
            continue
        whole = max((piece for piece in views if not piece.is_cut), key=lambda piece: piece.depth, default=None)
        for piece in [whole] if whole else views:
            _paint(labels, piece, len(classes), own_pixels_only=len(views) > 1 and whole is None)
        classes.append(central.window.classes[central.id - 1])
    return labels, classes


def _pieces(window: Window, shape: tuple[int, int]) -> Iterator[_Piece]:
    for id, box in enumerate(ndimage.find_objects(window.labels), start=1):
        if box is None:
            continue
        is_cut, depth = False, math.inf
        for side, span, size in zip(box, window.spans, shape, strict=True):
            start, stop = span.start + side.start, span.start + side.stop
            # A mask fades towards the end of what is seen, so one that comes near it may go on.
            reach = STRIDES[0] * UPSAMPLING
            is_cut |= (span.start > 0 and start < span.start + reach) or (stop > span.stop - reach and span.stop < size)
            depth = min(depth, (start + stop) / 2 - span.first, span.last - (start + stop) / 2)
        yield _Piece(window, id, box, is_cut, depth)


def _same_objects(first: Window, second: Window) -> list[tuple[int, int]]:
    shared = [(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first.spans, second.spans, strict=True)]
    here, there = (_part(window, shared).ravel() for window in (first, second))
    both = (here > 0) & (there > 0)
    base = len(second.classes) + 1
    pairs, overlaps = np.unique(here[both].astype(np.int64) * base + there[both], return_counts=True)
    ours, theirs = np.divmod(pairs, base)
    agree = overlaps > _SAME_OBJECT_IOU * (np.bincount(here)[ours] + np.bincount(there)[theirs] - overlaps)
    return list(zip(ours[agree].tolist(), theirs[agree].tolist(), strict=True))


def _part(window: Window, limits: list[tuple[int, int]]) -> Labels:
    """The window's ids between the image's rows and columns `limits`."""
    rows, columns = (slice(low - s.start, high - s.start) for (low, high), s in zip(limits, window.spans, strict=True))
    return window.labels[rows, columns]


def _paint(labels: Labels, piece: _Piece, id: int, own_pixels_only: bool) -> None:
    limits = []
    for side, span in zip(piece.box, piece.window.spans, strict=True):
        low, high = span.start + side.start, span.start + side.stop
        limits.append((max(low, span.first), min(high, span.last)) if own_pixels_only else (low, high))
    target = labels[slice(*limits[0]), slice(*limits[1])]
    target[(_part(piece.window, limits) == piece.id) & (target == 0)] = id
