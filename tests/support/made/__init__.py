"""Small inputs that the tests write."""

import json

import numpy as np
import tifffile
from PIL import Image
from skimage import data, draw


def write_pyramid(path, pixels, mpp=0.5, factors=(4,)):
    resolution = {"resolution": (10_000 / mpp,) * 2, "resolutionunit": 3} if mpp else {}
    with tifffile.TiffWriter(path) as file:
        file.write(pixels, tile=(128, 128), photometric="rgb", metadata=None, **resolution)
        for factor in factors:
            size = (pixels.shape[1] // factor, pixels.shape[0] // factor)
            level = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BOX))
            file.write(level, tile=(128, 128), photometric="rgb", subfiletype=1, metadata=None)
    return path


def tissue(side=200):
    """Real stroma and glands, which need no data folder."""
    return np.ascontiguousarray(data.immunohistochemistry()[-side:, -side:])


def discs(centres, shape, radius=6):
    """Dark discs on pink, and their ids. Centres are (x, y)."""
    pixels, instances = np.full((*shape, 3), (235, 200, 220), np.uint8), np.zeros(shape, np.uint16)
    for number, (x, y) in enumerate(centres, start=1):
        disc = draw.disk((y - 0.5, x - 0.5), radius, shape=shape)
        pixels[disc], instances[disc] = (70, 40, 130), number
    return pixels, instances


def write_data_set(folder, count=3):
    random = np.random.default_rng(0)
    for name in ("images", "instances"):
        (folder / name).mkdir(parents=True)
    for number in range(count):
        centres = np.mgrid[16:96:22, 16:96:22].reshape(2, -1).T + random.uniform(-4, 4, (16, 2))
        pixels, instances = discs(centres, (96, 96))
        Image.fromarray(pixels).save(folder / "images" / f"{number}.png")
        Image.fromarray(instances).save(folder / "instances" / f"{number}.png")
    return folder


def features(path):
    return json.loads(path.read_text(encoding="utf-8"))["features"]
