"""Comparing an upgraded project with what release 0.1.0 read from it."""

import csv
import hashlib
from collections import Counter

import numpy as np
import pytest

import napari_pluto as pluto
from napari_pluto.analysis.embed.listing import list_embeddings
from napari_pluto.analysis.teach.examples import read_examples
from napari_pluto.analysis.tissue.finding import find_tissue
from napari_pluto.progress import Progress
from napari_pluto.storage.nuclei.score_settings import read_settings
from napari_pluto.storage.objects.store import stores_of
from napari_pluto.storage.positivity import USUAL_THRESHOLDS
from released.copies import expected, summarise

EXPECTED = expected()


class Told(Progress):
    def __init__(self):
        self.warnings = []

    def warn(self, text):
        self.warnings.append(text)


def store_of(project, name):
    fingerprint = EXPECTED["slides"][name]["fingerprint"]
    (store,) = [each for each in project.stores() if each.entry.released_fingerprint == fingerprint]
    return store


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def assert_has_rows(rows, released):
    """Later versions may add columns. What is computed again in single precision rounds otherwise on another CPU."""
    assert len(rows) == len(released)
    for row, old in zip(rows, released, strict=True):
        for name, text in old.items():
            if name.endswith("_od") and text:
                assert float(row[name]) == pytest.approx(float(text), abs=1.01e-4), name
            elif name.startswith("p_") or ("width" in old and "." in text):
                assert float(row[name]) == pytest.approx(float(text), abs=1e-5), name
            else:
                assert row[name] == text, name


def assert_whole(store, released):
    tissue = find_tissue(store)
    assert {"is_corrected": tissue.is_corrected, "area_mm2": round(tissue.area_mm2, 6)} == released["tissue"]
    settings = read_settings(store.folder).model_dump(mode="json")
    settings["thresholds"] = settings["thresholds"] or list(USUAL_THRESHOLDS)  # The release filled them in.
    assert {name: settings[name] for name in released["score_settings"]} == released["score_settings"]
    outlines = {each.manifest.head_name: pluto.Segmentation(each) for each in stores_of(store.folder)}
    assert list(outlines) == released["latest_first"]
    for head, found in outlines.items():
        assert summarise(found.uncorrected().table()) == released["outlines"][head]["model"]
        assert summarise(found.table()) == released["outlines"][head]["corrected"]
    embeddings, faults = list_embeddings(store)
    features = (each.embeddings.features()[np.lexsort(each.embeddings.tiles.corners.T)] for each in embeddings)
    digests = {hashlib.sha256(each.astype("<f4").tobytes()).hexdigest() for each in features}
    assert (digests, faults) == ({each["features_sha256"] for each in released["embeddings"]}, [])
    for name, counts in released["drawings"].items():
        examples = read_examples(store.folder / "teaching" / name)
        assert Counter(examples.classes[each.owner].name for each in examples.drawings) == counts
    for kind, old in released.get("corrections", {}).items():
        corrections = store.corrections(kind)
        assert (store.label, store.patient) == (old["label"], old["patient"])
        assert list(corrections.history()) == old["undo_and_redo"]
        assert summarise(corrections.objects().table) == old["own_objects"]
        assert [area.wkt for area in (*corrections.reviewed(), *corrections.unsure())] == old["reviewed"] + old[
            "unsure"
        ]
        assert [[each.name, each.class_name, each.geometry.wkt] for each in corrections.regions()] == old["regions"]
