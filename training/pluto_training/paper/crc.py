"""CRC-100K (Kather, Halama and Marx, 2018): two archives, each of one folder a class."""

from pluto_training.paper.benchmark import BenchmarkResult, BenchmarkRun
from pluto_training.paper.downloads import find_one
from pluto_training.paper.linear import TRAINING, LinearRecipe, Tiles, run_linear
from pluto_training.tiles.folders import read_tile_folder

CLASSES = {
    "ADI": "adipose",
    "BACK": "background",
    "DEB": "debris",
    "LYM": "lymphocytes",
    "MUC": "mucus",
    "MUS": "muscle",
    "NORM": "mucosa",
    "STR": "stroma",
    "TUM": "tumour",
}
_FOLDERS = {"test": "CRC-VAL-HE-7K", TRAINING: "NCT-CRC-HE-100K"}


def run_crc(run: BenchmarkRun) -> BenchmarkResult:
    recipe, classes = run.read_recipe(LinearRecipe), tuple(CLASSES.values())
    parts = {}
    for part, name in _FOLDERS.items():
        folder = read_tile_folder(find_one(run.download, name, recipe.expected), CLASSES, classes)
        parts[part] = Tiles(folder.pictures, folder.labels)
    return run_linear(run, recipe, classes, parts)
