"""GlaS (Sirinukunwattana et al., 2017): `Grade.csv` beside `train_1.bmp`, `train_1_anno.bmp` and so on."""

import shutil
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import SUFFIX
from napari_pluto.tables import read_table
from pluto_training.common.datasets import IMAGE_SUFFIXES, files_by_stem, read_samples
from pluto_training.common.reporter import counted
from pluto_training.instances.scoring.metrics import glas_sums, instance_scores, mean_scores, pool_glas
from pluto_training.paper.benchmark import BenchmarkResult, BenchmarkRun, check_counts
from pluto_training.paper.downloads import find_one
from pluto_training.paper.outlines import (
    OutlinesRecipe,
    given_segmenter,
    leakage_notes,
    staging,
    trained_segmenter,
    training_recipe,
)

PARTS = {"train": "training", "testa": "test A", "testb": "test B"}
_GRADE = "grade (glas)"


@dataclass(frozen=True)
class GlasImage:
    part: str
    grade: str
    picture: Path
    glands: Path


def run_glas(run: BenchmarkRun) -> BenchmarkResult:
    recipe = run.read_recipe(OutlinesRecipe)
    images = read_glas(find_one(run.download, "Grade.csv", recipe.expected))
    counts = {part: sum(image.part == part for image in images.values()) for part in PARTS.values()}
    check_counts(run, recipe, counts)
    are_copies = any(image.picture.suffix.lower() != ".bmp" for image in images.values())
    notes = ["The images are copies, not the published BMP files."] if are_copies else []

    with staging(run) as folder:
        for stem, image in images.items():
            _copy(image, folder / ("training" if image.part == "training" else "test"), stem)
        samples = read_samples(folder / "test", recipe.mpp)
        if run.head:
            name, segmenter = f"{run.benchmark}-{run.head.stem}", given_segmenter(run, run.head, "glands")
            settings = segmenter.card.model_dump(mode="json")
            notes += leakage_notes(run.head, samples)
        else:
            training = training_recipe(run, recipe, "glands")
            name, settings = f"{run.benchmark}-{training.architecture}", training.model_dump(mode="json")
            segmenter = trained_segmenter(run, "Training", folder / "training", run.out / f"{name}{SUFFIX}", training)

    from pluto_training.instances.scoring.evaluate import found_maps

    by_image, sums = {}, {}
    groups: dict[str, list[str]] = defaultdict(list, {"test A and B": [], "test A": [], "test B": []})
    for sample in counted(samples, "Scoring", run.reporter):
        found, _ = found_maps(segmenter, sample)
        by_image[sample.name] = instance_scores(sample.instances, found)
        sums[sample.name] = glas_sums(sample.instances, found)
        for group in filter(None, ("test A and B", images[sample.name].part, images[sample.name].grade)):
            groups[group].append(sample.name)
    scores = {
        group: mean_scores(by_image[each] for each in names) | pool_glas(sums[each] for each in names)
        for group, names in groups.items()
    }
    return BenchmarkResult(name, recipe, counts, settings, scores, by_image, notes=notes)


def read_glas(grades: Path) -> dict[str, GlasImage]:
    """The listed images that exist and have labels. A part may also be a folder in the layout of `train glands`."""
    files: dict[str, Path] = {}
    folders = [(folder, "") for folder in grades.parent.glob("*/images")]
    folders += [(folder, "_anno") for folder in grades.parent.glob("*/instances")]
    for folder, ending in [*folders, (grades.parent, "")]:
        files |= {f"{stem}{ending}".lower(): path for stem, path in files_by_stem(folder, IMAGE_SUFFIXES).items()}
    images = {}
    for row in read_table(grades, ("name", _GRADE)):
        name = row.cells.get("name", "").lower()
        part = PARTS.get(name.rpartition("_")[0])
        if part is None:
            raise PlutoError(f"{row.place}: '{name}' is no image of GlaS. Use the file as it was downloaded.")
        if (picture := files.get(name)) and (glands := files.get(f"{name}_anno")):
            images[picture.stem] = GlasImage(part, row.cells.get(_GRADE, "").lower(), picture, glands)
    return images


def _copy(image: GlasImage, folder: Path, stem: str) -> None:
    for kind, path in (("images", image.picture), ("instances", image.glands)):
        (folder / kind).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / kind / f"{stem}{path.suffix}")
