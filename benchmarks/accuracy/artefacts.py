"""How much clean tissue is taken for an artefact, and how much made ink, folds and blur is found. Uses no test split.

PLUTO_DATA=... PYTHONPATH=tests/support .venv/bin/python benchmarks/accuracy/artefacts.py
"""

import os
from functools import partial
from pathlib import Path

import numpy as np
import shapely
from PIL import Image

from made.artefacts import PENS, blurred, folded, inked
from napari_pluto.analysis.artefacts.finding import tile_codes, tiles_over
from napari_pluto.geometry import Box
from napari_pluto.slide.opening import array_slide, open_slide

DATA = Path(os.environ["PLUTO_DATA"])
IHC = {"ihc/bcdata/valid": 0.25, "ihc/shidc/valid": 0.2}
H_AND_E = {"cell-types/brca-m2c/val": 0.5, "glands/glas/train": 0.62, "regions/wsss4luad/val": 1.0}
OTHERS = {
    "cell-types/brca-m2c/train": 0.5,
    "nuclei/consep/train": 0.25,
    "nuclei/tnbc/train": 0.25,
    "nuclei/nuinsseg/train": 0.22,
    "regions/ebhi/train": 1.2,
    "bags/ucsb-breast": 0.5,
}
SIDE, PICTURES_A_SET = 400, 6
SPOILERS = {
    **{
        f"{pen.capitalize()} pen, {words}": partial(inked, pen=pen, width_um=width, depth=depth)
        for pen in PENS
        for words, width, depth in (("150 µm", 150, 1), ("pale", 150, 0.45), ("20 µm", 20, 1))
    },
    **{f"Fold of {layers} layers": partial(folded, width_um=70, layers=layers) for layers in (2, 3)},
    **{f"Blur of {sigma:g} µm": partial(blurred, sigma_um=sigma) for sigma in (0.5, 1, 1.5, 2, 4, 10)},
}


def pictures(folder: str, mpp: float, most: int | None = None) -> list[np.ndarray]:
    """At 1 µm, as the detector reads them."""
    images = (Image.open(path).convert("RGB") for path in sorted((DATA / folder / "images").iterdir())[:most])
    lanczos = Image.Resampling.LANCZOS
    return [np.asarray(image.resize([round(side * mpp) for side in image.size], lanczos)) for image in images]


def flags(pixels: np.ndarray) -> np.ndarray:
    """For each square, tile after tile."""
    slide = array_slide(pixels.astype(np.uint8), 1, "picture")
    tiles = tiles_over(slide, shapely.box(0, 0, slide.width, slide.height))
    return np.concatenate([codes.ravel() > 0 for _, codes in tile_codes(slide, tiles)])


def print_false_alarms(name: str, clean: list[np.ndarray]) -> None:
    found = [[flags(change(each)) for each in clean] for change in (np.asarray, lambda each: 255 * (each / 255) ** 2)]
    shares = " | ".join(f"{100 * np.concatenate(each).mean():.2f} ({sum(map(np.any, each))})" for each in found)
    print(f"| {name} | {len(clean):,} | {shares} |", flush=True)


def main() -> None:
    print("| Data | Pictures | % flagged (pictures) | At twice the density |")
    for folder, mpp in (IHC | H_AND_E | OTHERS).items():
        print_false_alarms(folder, pictures(folder, mpp))
    for path in (*DATA.glob("slides/CMU*.svs"), *DATA.glob("slides/TCGA*.svs")):
        slide = open_slide(path)
        slide = slide if slide.mpp else slide.with_mpp(1)
        print_false_alarms(path.name, [slide.read(Box(0, 0, slide.width, slide.height), 1)])
    grounds = [
        [
            np.pad(each, ((0, SIDE), (0, SIDE), (0, 0)), "symmetric")[:SIDE, :SIDE]
            for folder, mpp in sets.items()
            for each in pictures(folder, mpp, PICTURES_A_SET)
        ]
        for sets in (IHC, H_AND_E)
    ]
    print("\n| Made | % found on IHC | On H&E | On glass |")
    for name, spoil in SPOILERS.items():
        glass = [[np.full((SIDE, SIDE, 3), 243, np.uint8)]] if "pen" in name else []
        spoiled = ((spoil(each, 1) for each in ground) for ground in grounds + glass)
        shares = (
            np.mean([flags(pixels)[mask[4::8, 4::8].ravel()].mean() for pixels, mask in each]) for each in spoiled
        )
        print(f"| {name} | {' | '.join(f'{100 * share:.0f}' for share in shares)} |", flush=True)


if __name__ == "__main__":
    main()
