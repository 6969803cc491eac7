"""The share of tiles that a head finds unlike its training data, on its own tissue and on others. Uses no test split.

PLUTO_DATA=... .venv/bin/python benchmarks/accuracy/unfamiliar_tiles.py [HEAD...]
"""

import os
import sys
from pathlib import Path

import numpy as np

from napari_pluto import Box, open_slide
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.models.backbone.encoder import load_encoder
from napari_pluto.models.cards import find_head
from napari_pluto.models.heads.classifier import load_classifier
from napari_pluto.models.heads.novelty import unfamiliar
from pluto_training.tiles.pictures import cut_tiles

DATA = Path(os.environ["PLUTO_DATA"])
COUNT = 50
PICTURES = {
    "lymph node (PatchCamelyon validation)": ("tiles/pcam/valid/*/*", 0.97),
    "colon (NCT-CRC training)": ("tiles/nct-crc/train/*/*", 0.5),
    "lung (WSSS4LUAD validation)": ("regions/wsss4luad/val/images/*", 1.0),
    "breast (BRCA-M2C training)": ("cell-types/brca-m2c/train/images/*", 0.5),
    "Ki-67 (BCData validation)": ("ihc/bcdata/valid/images/*", 0.25),
}


def picture_tiles(pattern: str, mpp: float, settings: EmbeddingSettings) -> np.ndarray:
    random, paths = np.random.default_rng(0), sorted(DATA.glob(pattern))
    chosen = np.resize(random.permutation(len(paths)), COUNT)
    return np.stack([random.choice(cut_tiles(paths[number], mpp, settings)) for number in chosen])


def skin_tiles(settings: EmbeddingSettings) -> np.ndarray:
    slide, side = open_slide(DATA / "slides" / "CMU-1-Small-Region.svs"), settings.tile_size
    pixels = slide.read(Box(0, 0, slide.width, slide.height), settings.tile_mpp)
    tops, lefts = (range(0, length - side, side) for length in pixels.shape[:2])
    tiles = np.stack([pixels[top : top + side, left : left + side] for top in tops for left in lefts])
    on_tissue = (tiles.min(axis=3) < 200).mean(axis=(1, 2)) > 0.2
    return np.random.default_rng(0).permutation(tiles[on_tissue])[:COUNT]


def main() -> None:
    for name in sys.argv[1:] or ("lymph-node", "colon-tissue"):
        head = load_classifier(find_head(name))
        settings = head.card.embedding
        encoder = load_encoder(settings)
        samples = {tissue: picture_tiles(*source, settings) for tissue, source in PICTURES.items()}
        for tissue, tiles in (samples | {"skin (the CMU slide)": skin_tiles(settings)}).items():
            print(f"{name}, {tissue}: {unfamiliar(head.weights, encoder.embed(tiles)).mean():.0%}", flush=True)


if __name__ == "__main__":
    main()
