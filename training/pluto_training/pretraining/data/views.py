"""The views of a tile: cut at nearly its own scale, turned, flipped and restained."""

import numpy as np
from numpy.random import Generator
from PIL import Image

from napari_pluto.arrays import Pixels
from pluto_training.common.stains import background_density, degrade, jitter_stain
from pluto_training.pretraining.recipe import Views

_STRETCH = 0.05


def cut_view(tile: Pixels, size: int, patch_size: int, views: Views, random: Generator) -> Pixels:
    """Its side is `size`, rounded up to whole patches. A tile that is smaller than a global view is enlarged."""
    side = -(-size // patch_size) * patch_size
    room = np.array(tile.shape[1::-1])
    span = side * min(1, room.min() / views.global_size) * views.zoom ** random.uniform(-1, 1)
    spans = np.minimum(span * np.exp(random.uniform(-_STRETCH, _STRETCH, 2)), room * random.uniform(0.97, 1, 2))
    left, top = corner = random.uniform(0, room - spans)
    view = Image.fromarray(tile).resize((side, side), Image.Resampling.LANCZOS, (left, top, *(corner + spans)))
    return np.rot90(np.asarray(view)[:: random.choice([1, -1])], int(random.integers(4)))


def restain(view: Pixels, strength: float, random: Generator) -> Pixels:
    if not strength:
        return view
    view = np.ascontiguousarray(view)
    # A view may hold no glass, so only a little of its brightest density is taken for the lamp's.
    jittered = jitter_stain(view, background_density(view).clip(max=0.1), random)
    share = np.float32(random.uniform(0, strength))
    view = (share * jittered + (1 - share) * view).round().astype(np.uint8)
    return degrade(view, random) if random.random() < strength else view
