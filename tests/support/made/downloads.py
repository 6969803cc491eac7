"""Small data sets in the layouts of the paper's official downloads."""

import uuid

import numpy as np
from PIL import Image

from made import discs, tissue, write_pyramid

CORNERS = [(16, 16), (48, 16), (16, 48), (48, 48)]


def save(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(values).save(path)


def tinted(side, channel, number):
    """Tissue whose class is plain from its colour, and that differs from every other number's."""
    pixels = tissue(side + number)[:side, :side].copy()
    pixels[..., channel] //= 3
    return pixels


def write_glas(top, names=("train_1", "train_2", "train_3", "testA_1", "testA_2", "testB_1")):
    folder, lines = top / "Warwick QU Dataset (Released 2016_07_08)", ["name,patient ID, grade (GlaS), grade (2015)"]
    for number, name in enumerate(names):
        pixels, glands = discs([(40 + number, 40), (110, 70)], (112, 160), radius=25)
        save(folder / f"{name}.bmp", pixels)
        save(folder / f"{name}_anno.bmp", glands.astype(np.uint8))
        lines.append(f"{name},{number}, {'malignant' if number % 2 else 'benign'}, healthy")
    (folder / "Grade.csv").write_bytes("\r".join(lines).encode())
    return folder


def write_pannuke(top, tissues=("Breast", "Colon", "Colon")):
    """Fold N's images have N + 1 nuclei, each of its own class and with the id 3000. Each fold's last has none."""
    for fold in (1, 2, 3):
        images, masks = np.zeros((len(tissues), 64, 64, 3)), np.zeros((len(tissues), 64, 64, 6))
        for index in range(len(tissues)):
            images[index], ids = discs(CORNERS[: fold + 1] if index < len(tissues) - 1 else [], (64, 64), 9 + index)
            masks[index] = np.dstack([*((ids == number) * 3000 for number in range(1, 6)), ids == 0])
        for kind, name, values in (
            ("images", "images", images),
            ("images", "types", tissues),
            ("masks", "masks", masks),
        ):
            folder = top / f"Fold {fold}" / kind / f"fold{fold}"
            folder.mkdir(parents=True, exist_ok=True)
            np.save(folder / f"{name}.npy", values)
    return top


def write_crc(top, side=224):
    for archive, numbers in (("NCT-CRC-HE-100K", range(3)), ("CRC-VAL-HE-7K", range(3, 5))):
        for channel, name in enumerate(("ADI", "TUM")):
            for number in numbers:
                save(top / archive / name / f"{name}-AAAA{number}.tif", tinted(side, channel, number))
    return top


def write_camelyon(top, side=96):
    """Four patches from each hospital, of which the last two have the split 1."""
    folder, lines = top / "camelyon17_v1.0", [",patient,node,x_coord,y_coord,tumor,slide,center,split"]
    for number in range(20):
        centre, tumour, split = number // 4, number % 2, number // 2 % 2
        slide = f"patient_{20 * centre + 4:03}_node_1"
        save(folder / "patches" / slide / f"patch_{slide}_x_{number}_y_96.png", tinted(side, tumour, number))
        lines.append(f"{number},{20 * centre + 4:03},1,{number},96,{tumour},{centre},{centre},{split}")
    (folder / "metadata.csv").write_text("\n".join(lines))
    return folder


def write_gdc(top, barcodes, side=64):
    """`barcodes` gives each slide's project. There is a sample sheet, and a manifest for each project."""
    sheet = ["File ID\tFile Name\tData Category\tData Type\tProject ID\tCase ID\tSample ID\tSample Type"]
    manifests = {project: ["id\tfilename\tmd5\tsize\tstate"] for project in barcodes.values()}
    paths = []
    for number, (barcode, project) in enumerate(barcodes.items()):
        key = uuid.UUID(int=number)
        (top / str(key) / "logs").mkdir(parents=True)
        path = write_pyramid(top / str(key) / f"{barcode}.{key}.svs", tinted(side, int(project == "LUSC"), number))
        sheet.append(
            f"{key}\t{path.name}\tBiospecimen\tSlide Image\tTCGA-{project}\t{barcode[:12]}\t{barcode[:16]}\tTumor"
        )
        manifests[project].append(f"{key}\t{path.name}\t0\t{path.stat().st_size}\treleased")
        paths.append(path)
    (top / "gdc_sample_sheet.2024-05-01.tsv").write_text("\n".join(sheet))
    for project, lines in manifests.items():
        (top / f"gdc_manifest_{project.lower()}.txt").write_text("\n".join(lines))
    return paths
