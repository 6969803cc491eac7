"""The share of labelled nuclei and tissue that tissue detection keeps. Uses no test split.

PLUTO_DATA=... .venv/bin/python benchmarks/accuracy/tissue_recall.py [PART_OF_A_FOLDER_NAME...]
"""

import os
import sys
from pathlib import Path

import numpy as np
import shapely
from PIL import Image
from skimage.measure import regionprops

from napari_pluto.slide.opening import array_slide, open_slide
from napari_pluto.slide.slide import Slide
from napari_pluto.slide.tissue import detect_tissue
from napari_pluto.storage.tissue import Tissue

DATA = Path(os.environ["PLUTO_DATA"])
MPP_OF = {
    "nuclei/consep/train": 0.25,
    "nuclei/tnbc/train": 0.25,
    "nuclei/nuinsseg/train": 0.22,
    "cell-types/brca-m2c/train": 0.5,
    "cell-types/brca-m2c/val": 0.5,
    "ihc/bcdata/valid": 0.25,
    "glands/glas/train": 0.62,
    "regions/wsss4luad/val": 1.0,
    "regions/bcss": 0.25,
}
DENSITIES = (1, 0.4, 3)
GLASS, SCAN_MPP, SHEET_PX, RIM_PX = 243, 6.0, 200, 80
WIDEST_SQUARE_UM = 24.5
"""That of a slide 200,000 px wide at 0.5 mpp."""


def labelled_points(image: Path) -> np.ndarray:
    """The x and y of each nucleus; for glands and regions, of every 16th labelled pixel each way."""
    folder = image.parent.parent
    if (folder / "points").exists():
        return np.loadtxt(folder / "points" / f"{image.stem}.csv", delimiter=",", skiprows=1, usecols=(0, 1), ndmin=2)
    kind = "masks" if (folder / "masks").exists() else "instances"
    labels = np.asarray(Image.open(folder / kind / f"{image.stem}.png"))
    if "nuclei" in folder.relative_to(DATA).parts:
        return np.reshape([each.centroid for each in regionprops(labels)], (-1, 2))[:, ::-1] + 0.5
    return np.argwhere(labels[::16, ::16])[:, ::-1] * 16 + 0.5


def tissue_of(slide: Slide, **options: float) -> Tissue:
    mask = detect_tissue(slide, **options)
    return Tissue(mask, slide.width, slide.height, slide.require_mpp(), is_corrected=False)


def kept(image: Image.Image, mpp: float, points: np.ndarray, density: float) -> tuple[int, int]:
    """How many points are kept in the picture alone, and in a sheet of it on glass, read as a huge slide is."""
    image = image.point([round(255 * (value / 255) ** density) for value in range(256)] * 3)
    alone = tissue_of(array_slide(np.asarray(image), mpp, "picture")).region
    small = np.asarray(image.resize([round(side * mpp / SCAN_MPP) for side in image.size], Image.Resampling.BOX))
    more = [(0, max(0, SHEET_PX - side)) for side in small.shape[:2]]
    sheet = np.pad(np.pad(small, [*more, (0, 0)], "symmetric"), [(RIM_PX,) * 2] * 2 + [(0, 0)], constant_values=255)
    scan = array_slide((sheet * (GLASS / 255)).astype(np.uint8), SCAN_MPP, "scan")
    amid, moved = tissue_of(scan, square_um=WIDEST_SQUARE_UM).region, RIM_PX + points * small.shape[1::-1] / image.size
    return shapely.intersects_xy(alone, points).sum(), shapely.intersects_xy(amid, moved).sum()


def main() -> None:
    names = [f"{place}{density}×" for place in ("", "Sheet, ") for density in DENSITIES]
    print(f"| Data | Points | {' | '.join(names)} |")
    for folder, mpp in MPP_OF.items():
        if sys.argv[1:] and not any(part in folder for part in sys.argv[1:]):
            continue
        total, counts = 0, np.zeros((len(DENSITIES), 2))
        for path in sorted((DATA / folder / "images").iterdir()):
            image, points = Image.open(path).convert("RGB"), labelled_points(path)
            total += len(points)
            counts += [kept(image, mpp, points, density) for density in DENSITIES]
        shares = " | ".join(f"{100 * count / total:.2f}" for count in counts.T.ravel())
        print(f"| {folder} | {total:,} | {shares} |", flush=True)
    for path in sorted((DATA / "slides").glob("*.svs")):
        slide = open_slide(path)
        tissue = tissue_of(slide if slide.mpp else slide.with_mpp(2.0))
        print(f"{path.name}: {tissue.mask.mean():.1%} of the slide, {tissue.area_mm2:.2f} mm²")


if __name__ == "__main__":
    main()
