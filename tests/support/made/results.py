"""Stores that need no model."""

import numpy as np
import shapely

from napari_pluto.storage.corrections.corrections import corrections_in
from napari_pluto.storage.corrections.database import SlideRecord
from napari_pluto.storage.objects.objects import measure
from napari_pluto.storage.objects.store import Manifest, store_in


def squares(*corners):
    return measure(np.array([shapely.box(x, y, x + 16, y + 16) for x, y in corners], object), "nucleus", 0.25, 1)


def made_store(folder, width, height, mpp=0.25, fingerprint="0" * 64):
    """`folder` is the slide's: a SlideStore's `folder`, or any."""
    slide = {"slide_name": "a.svs", "slide_fingerprint": fingerprint, "width": width, "height": height, "mpp": mpp}
    head = {"head_name": "nuclei", "head_sha256": "0", "head_mpp": 0.5, "backbone": "none"}
    return store_in(folder, Manifest(**slide, **head, tile_side=960, tile_margin=48))


def made_corrections_in(folder, width, height, mpp=0.25, kind="nuclei"):
    slide = SlideRecord(uri="file:///a.svs", fingerprint="0" * 64, width=width, height=height, mpp=mpp)
    return corrections_in(folder, slide, kind)
