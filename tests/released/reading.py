"""How `expected.json` was read from a copy. Like make.py, it runs only at release 0.1.0."""

import csv
import hashlib
import json
import os
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from copies import HERE, copy_lab, summarise, write_big_slide
from PIL import Image
from work import opened

import napari_pluto as pluto
from napari_pluto.inference.explore_stored import stored_on
from napari_pluto.inference.stored_scoring import stored_scoring
from napari_pluto.inference.teach_lesson import read_lesson
from napari_pluto.inference.tissue import find_tissue
from napari_pluto.models.cards import file_digest, find_head, head_kind, read_card
from napari_pluto.models.segmenter import load_segmenter
from napari_pluto.plugin.classify_heads import last_head
from napari_pluto.results.score_settings import read_settings
from napari_pluto.results.store import stores_of
from napari_pluto.results.stored_types import stored_types
from pluto_training.job_folder import job_folders, read_job
from pluto_training.job_history import History

SLIDES = ("edited.tif", "former.tif", "twice.tif", "plain.tif", "other/plain.tif", "photo.png", "big.tif")
ROOTS = ("home/results", *(f"{out}/pluto-results" for out in ("out", "out-own", "out-v1", "out-namesakes")))


def rounded(values):
    return np.asarray(values, float).round(5).tolist()


def exported(write):
    write(path := Path("export.csv"))
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_corrections(slide, root, kind):
    edits = pluto.open_corrections(slide, kind, root)
    remarks = edits.remarks()
    return {
        "file": edits.path.relative_to(Path.cwd()).as_posix(),
        "label": remarks.label,
        "patient": remarks.group,
        "undo_and_redo": remarks.history,
        "colours": edits.colours(),
        "own_objects": summarise(edits.objects().table),
        "reviewed": [area.wkt for area in remarks.reviewed],
        "unsure": [area.wkt for area in remarks.unsure],
        "regions": [[each.name, each.class_name, each.geometry.wkt] for each in remarks.regions],
    }


def read_outlines(slide, root, store):
    """All that is stored, as the viewer shows it."""
    found = pluto.Segmentation(store)
    read = {"folder": store.folder.name, "model": summarise(found.uncorrected().table())}
    read["corrected"] = summarise(found.table())
    if store.manifest.kind == "glands":
        read["exported"] = exported(found.export)
    if types := stored_types(found.source):
        read["typed"] = summarise(replace(found, types=types).table())
    if store.manifest.kind == "nuclei" and (scoring := stored_scoring(slide, root, found, types)):
        read["scores"] = exported(scoring.write_scores)
    return read


def read_embeddings(stored):
    found = stored.embeddings
    order = np.lexsort(found.tiles.corners.T)
    return {
        "settings": found.origin.settings,
        "shape": [len(found), found.width],
        "is_whole": stored.is_whole,
        "features_sha256": hashlib.sha256(found.features()[order].astype("<f4").tobytes()).hexdigest(),
    }


def read_slide(slide, root):
    tissue, (embeddings, faults) = find_tissue(slide, root), stored_on(slide, root, lambda *_: None)
    assert not faults
    stores, lessons = stores_of(root, slide.fingerprint), (root / slide.fingerprint[:16]).glob("teaching/*.json")
    read = {
        "tissue": {"is_corrected": tissue.is_corrected, "area_mm2": round(tissue.area_mm2, 6)},
        "score_settings": read_settings(root, slide.fingerprint).model_dump(),
        "latest_first": [store.manifest.head_name for store in stores],
        "outlines": {store.manifest.head_name: read_outlines(slide, root, store) for store in stores},
        "embeddings": [*map(read_embeddings, embeddings)],
        "drawings": {
            path.name: Counter(lesson.classes[each.owner].name for each in lesson.drawings)
            for path in sorted(lessons)
            if (lesson := read_lesson(path))
        },
    }
    if pluto.open_corrections(slide, root=root).revision():
        kinds = sorted({"nuclei", *(store.manifest.kind for store in stores)})
        read["corrections"] = {kind: read_corrections(slide, root, kind) for kind in kinds}
    if (path := root / slide.fingerprint[:16] / "classified.json").exists():
        # The path of a shipped head leads into the installation that wrote it, which a later one cannot follow.
        head = last_head(SimpleNamespace(root=root, slide=slide)) if slide.path.name != "twice.tif" else None
        head = head or find_head(Path(json.loads(path.read_text())["head"]).stem)
        read["classified"] = {"head": head.stem} | read_classification(pluto.classify(slide, head))
    return read


def read_classification(result):
    scores = result.scores
    rows = np.column_stack([scores.tiles.corners, scores.values])[np.lexsort(scores.tiles.corners.T)]
    slide = None if result.probabilities is None else rounded(result.probabilities)
    return {"classes": scores.classes, "slide": slide, "tiles": [" ".join(map(str, row)) for row in rounded(rows)]}


def read_head(path):
    """What it makes of all of slides/probe.png at 0.5 mpp."""
    probe, kind = pluto.open_slide("slides/probe.png", 0.5), head_kind(path)
    options = {"out": "probed", "device": "cpu", "tissue_only": False}
    if kind in ("tiles", "mil"):
        return {"kind": kind} | read_classification(pluto.classify(probe, path, **options))
    found = summarise(pluto.segment(probe, path, **options).table())
    read = {"kind": kind, "count": found["count"], "classes": found["classes"]}
    if kind != "cell-types":
        maps = load_segmenter(path, "cpu").maps(np.asarray(Image.open("slides/probe.png"))).float()
        read |= {"backbone": read_card(path).backbone.id, "mean_maps": rounded(maps.flatten(-2).mean(-1).ravel())}
    return read


def read_job_folder(folder):
    job, history = read_job(folder), History(folder)
    history.read()
    status = job.status()
    return {"kind": job.kind.name, "state": status.state, "step": history.step}


def read_lab():
    """From a fresh copy, so this also shows that the copy is whole."""
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(lab := copy_lab(Path(scratch, "lab"), has_big_slide=True))
        os.environ["PLUTO_HOME"] = str(lab / "home")
        slides = {name: opened(name) for name in SLIDES}
        assert pluto.open_slide(write_big_slide("twin.tif", is_twin=True)).fingerprint == slides["big.tif"].fingerprint

        def read_root(root):
            present = {name: slide for name, slide in slides.items() if (root / slide.fingerprint[:16]).exists()}
            return {name: read_slide(slide, root) for name, slide in present.items()}

        read = {
            "slides": {
                name: {"fingerprint": slide.fingerprint, "sha256": file_digest(slide.path), "mpp": slide.mpp}
                for name, slide in slides.items()
            },
            "results": {root.split("/")[0]: read_root(lab / root) for root in ROOTS},
            "heads": {
                path.as_posix(): read_head(lab / path)
                for path in sorted([*Path().glob("home/heads/*.safetensors"), *Path().glob("trained/*.safetensors")])
            },
            "jobs": {folder.name: read_job_folder(folder) for folder in sorted(job_folders())},
            "datasets": {
                path.parent.name: {key: len(json.loads(path.read_text())[key]) for key in ("slides", "images")}
                for path in sorted(Path().glob("home/datasets/*/manifest.json"))
            },
        }
        os.environ["PLUTO_HOME"] = str(lab / "empty")
        read["results_with_empty_home"] = {"out": read_root(lab / "out" / "pluto-results")}
        os.chdir(HERE)
    return json.loads(json.dumps(read))
