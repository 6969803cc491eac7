"""Bags from cases that are each several small pictures, such as camera fields, and not one slide."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from napari_pluto.arrays import Labels
from napari_pluto.errors import PlutoError
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.progress import Progress
from napari_pluto.tables import read_table
from pluto_training.mil.bags import ArrayBag, LabelledBags
from pluto_training.mil.recipe import Cases
from pluto_training.tiles.features import embed_tiles
from pluto_training.tiles.pictures import check_pictures

CasePictures = dict[tuple[str, str], list[Path]]
"""By case and class. A case with pictures of two classes gives two bags, which share a fold."""


def read_cases(data: Path, cases: Cases, folder: str) -> CasePictures:
    """The pictures in that folder whose diagnosis has a class."""
    table, found = data / cases.table, defaultdict(list)
    if not table.is_file():
        raise PlutoError(f"There is no table {table}. Correct the recipe, or the data folder.")
    class_of = {diagnosis.casefold(): name for name, diagnoses in cases.classes.items() for diagnosis in diagnoses}
    for row in read_table(table, ("file", "case", "diagnosis")):
        file, name = Path(row.cells.get("file", "").replace("\\", "/")), row.cells.get("diagnosis", "").casefold()
        if name in class_of and file.is_relative_to(folder):
            if not row.cells.get("case"):
                raise PlutoError(f"{row.place} has no case. Fill it in.")
            found[row.cells["case"], class_of[name]].append(table.parent / file)
    if lacking := sorted(set(cases.classes) - {name for _, name in found}):
        raise PlutoError(f"{table} lists no picture of '{lacking[0]}' in {folder}. Correct the recipe's classes.")
    return dict(found)


def case_numbers(pictures: CasePictures, cases: Cases) -> tuple[Labels, Labels]:
    """Each bag's class and case."""
    labels = np.array([list(cases.classes).index(name) for _, name in pictures])
    return labels, np.unique([case for case, _ in pictures], return_inverse=True)[1]


def case_bags(
    pictures: CasePictures, cases: Cases, settings: EmbeddingSettings, device: str, progress: Progress
) -> LabelledBags:
    paths = [path for each in pictures.values() for path in each]
    check_pictures(paths, cases.mpp, settings, progress)
    embedded = embed_tiles(paths, cases.mpp, settings, device, progress, f"Embedding {cases.name}")
    bag_of_picture = np.repeat(np.arange(len(pictures)), [len(each) for each in pictures.values()])
    features, owners = np.concatenate(embedded), np.repeat(bag_of_picture, [len(tiles) for tiles in embedded])
    return LabelledBags(
        cases.name,
        tuple(cases.classes),
        [f"case {case}, {name}" for case, name in pictures],
        [ArrayBag(features, np.flatnonzero(owners == bag)) for bag in range(len(pictures))],
        *case_numbers(pictures, cases),
        [case for case, _ in pictures],
    )
