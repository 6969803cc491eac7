"""Stored maps from label arrays, and a small untrained head."""

import math
from itertools import product

import numpy as np
from scipy import ndimage

from napari_pluto.storage.maps.store import SIDE, MapGrid, MapRecord
from napari_pluto.storage.maps.tissue_map import TissueMap

CLASSES = ("background", "epithelium", "stroma")


def blobs(shape, count=3, seed=0, width=6):
    """Labels from 0, in winding patches."""
    noise = np.random.default_rng(seed).random((count, *shape))
    return ndimage.gaussian_filter(noise, width, axes=(1, 2)).argmax(axis=0).astype(np.uint8)


def store_labels(found, labels, features=None):
    """Write the tiles of a map. `features` is (64, patches down, patches across)."""
    from napari_pluto.analysis.maps.tiles import with_margin

    labels = np.pad(labels, [(0, -side % 4) for side in labels.shape], "edge")
    count = len(found.grid.classes)
    chances = np.where(labels == np.arange(count)[:, None, None], 255 - 5 * (count - 1), 5).astype(np.uint8)
    features = with_margin(np.zeros((64, *np.floor_divide(labels.shape, 4)), np.int8) if features is None else features)
    for column, row in product(*map(range, found.grid.tiles_across)):
        own = chances[:, row * SIDE :, column * SIDE :][:, :SIDE, :SIDE]
        found.stored_tiles.write((column, row), own, features[:, row * 64 :, column * 64 :][:, :70, :70])
    return found


def stored_map(folder, labels, square=8.0, cut=(0, 0), mpp=0.5):
    """`cut` pixels are missing from the last column and row."""
    rows, columns = labels.shape
    width, height = math.floor(columns * square) - cut[0], math.floor(rows * square) - cut[1]
    size = {"width": width, "height": height, "rows": rows, "columns": columns}
    grid = MapGrid(**size, mpp=mpp, square=square, network="0" * 12, classes=CLASSES)
    return store_labels(
        TissueMap(folder, MapRecord(head_name="made", head_sha256="", grid=grid, classes=CLASSES)), labels
    )


def write_small_head(path, seed=0):
    """One block, with random weights that give every class somewhere."""
    import torch

    from napari_pluto.models.backbone.for_heads import open_backbone
    from napari_pluto.models.maps.card import MapCard, MapNetwork
    from napari_pluto.models.maps.network import MapHead, save_map_head

    torch.manual_seed(seed)
    backbone, network = open_backbone("dinov2-small-tissue"), MapNetwork(blocks=(1,), widths=(4, 4, 8, 8))
    head = MapHead(network, backbone.width, len(CLASSES))
    with torch.no_grad():
        head.feature_axes.normal_(0, 2)
        for layer in head.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1
        pixels = torch.from_numpy(mottled((256, 256))).permute(2, 0, 1)[None] / 255
        head.to_logits.bias -= head(pixels, head.read_tokens(backbone, pixels)).mean(dim=(0, 2, 3))
    save_map_head(path, head, MapCard(classes=CLASSES, network=network, backbone=backbone.record))
    return path


def mottled(shape, seed=0):
    """Pink and purple patches, with no glass."""
    colours = np.array([(225, 130, 190), (120, 60, 160), (190, 100, 180)])
    small = blobs([-(-side // 4) for side in shape], seed=seed, width=4)
    pixels = colours[small].repeat(4, 0).repeat(4, 1)[: shape[0], : shape[1]]
    return (pixels + np.random.default_rng(seed).integers(-20, 20, (*shape, 1))).astype(np.uint8)


def write_hollow_head(path, classes=CLASSES, seed=0):
    """A head whose stored maps can be read and taught with no torch. It cannot run."""
    from napari_pluto.models.cards import BackboneRecord
    from napari_pluto.models.maps.card import MapCard
    from napari_pluto.models.maps.head_file import write_map_weights

    card = MapCard(classes=classes, backbone=BackboneRecord(id="none", revision="", fingerprint=""))
    write_map_weights(path, card, {"seed": np.array([seed], np.float32)})
    return path
