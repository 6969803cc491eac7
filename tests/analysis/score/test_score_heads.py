"""Which cell-types head a slide is scored with, and what outlives a head."""

import shutil

import numpy as np
import pytest
import shapely

import napari_pluto as pluto
from made import tissue, write_pyramid
from made.cell_types import shipped_typing
from made.stains import ihc_slide
from napari_pluto.analysis.cell_types.taught_files import types_examples_path
from napari_pluto.analysis.cell_types.teach import starting_examples
from napari_pluto.analysis.score.analysis import Score
from napari_pluto.analysis.teach.examples import Drawing, write_examples
from napari_pluto.models.cards import find_head
from napari_pluto.models.cell_types.head import TypesHead, load_types_head, save_types_head
from napari_pluto.models.instances.card import read_card
from napari_pluto.models.weights_file import read_weights, write_weights
from napari_pluto.progress import SILENT
from napari_pluto.project.entry import Settings
from napari_pluto.project.project import Project, store_for
from napari_pluto.storage.nuclei.cell_types import StoredFeatures
from napari_pluto.storage.nuclei.columns import keys_of
from napari_pluto.storage.nuclei.score_settings import write_settings


def types_head(path, stain="H&E", shift=0):
    """With a `shift`, it shares no stored features with the shipped head."""
    head = load_types_head(find_head("cell-types"))
    weights = head.weights | {"shift": head.weights["shift"] + shift}
    save_types_head(path, TypesHead(head.card.model_copy(update={"stain": stain}), weights))
    return path


def typed_slide(path, out):
    slide, outlines = ihc_slide(path, out)
    features = np.random.default_rng(0).normal(0, 20, (100, 128)).astype(np.int8)
    StoredFeatures(outlines, shipped_typing()).put((0, 0), keys_of(outlines.read((0, 0)).objects), features)
    return slide


@pytest.mark.parametrize(("stain", "learned_dab"), [("IHC", True), ("", True), ("H&E", False)])
def test_the_projects_head_is_not_used_on_another_stain_unless_the_slide_chooses_it(tmp_path, stain, learned_dab):
    out, own = tmp_path / "out", types_head(tmp_path / "own.safetensors", stain)
    slide, project = typed_slide(tmp_path / "a.png", out), Project.open(out)
    project.choose(Settings(heads={"cell-types": project.heads.keep(own)}))
    write_settings(store_for(slide, out).folder, pluto.ScoreSettings(has_dab=learned_dab))
    assert pluto.score(slide, out=out).table.types.head == "own"
    write_settings(store_for(slide, out).folder, pluto.ScoreSettings(has_dab=not learned_dab))
    with pytest.warns(UserWarning, match=f"taught on {'IHC' if learned_dab else 'H&E'} and this slide is"):
        assert pluto.score(slide, out=out).table.types.head == "cell-types"
    store_for(slide, out).choose_head("cell-types", own)
    assert pluto.score(slide, out=out).table.types.head == "own"
    assert pluto.score(slide, out=out, is_corrected=False).table.types.head == "own"


def test_stored_scores_need_neither_the_head_nor_the_slide(tmp_path):
    out = tmp_path / "out"
    slide = typed_slide(tmp_path / "a.png", out)
    clicks = [Drawing(owner=x % 2, kind="stroke", points=((40 * x, 40),)) for x in range(1, 11)]
    own, folder = types_head(tmp_path / "own.safetensors"), store_for(slide, out).folder
    write_examples(types_examples_path(folder, own), starting_examples(shipped_typing()).with_drawings(*clicks))
    scoring = pluto.score(slide, types=own, out=out, settings=pluto.ScoreSettings(thresholds=(0.4, 0.5, 0.6)))
    assert scoring.table.types.head == "own, taught on 10 nuclei of this slide"
    own.unlink()
    slide.path.unlink()
    shutil.rmtree(Project(out).heads.folder)
    (store,) = Project.open(out).stores()
    assert Score.in_force(store).stored(store, SILENT).score_rows("a") == scoring.score_rows("a")
    (found,) = Score.found_in(store)
    assert [each.count for each in found.stored(store, SILENT).scores] == [each.count for each in scoring.scores]


def test_clicks_outside_the_scored_region_outlive_new_versions_of_both_heads(tmp_path):
    slide, out = pluto.open_slide(write_pyramid(tmp_path / "a.tif", tissue(256))), tmp_path / "out"
    (new := tmp_path / "new").mkdir()
    first = pluto.score(slide, shapely.box(128, 0, 256, 256), out=out).table
    rows = np.argsort(first.area_um2 * (first.x > 170))[-4:]
    clicks = [Drawing(owner=3, kind="stroke", points=((first.x[row], first.y[row]),)) for row in rows]
    examples = starting_examples(shipped_typing()).with_new_class().with_drawings(*clicks)
    write_examples(types_examples_path(store_for(slide, out).folder, find_head("cell-types")), examples)
    left, taught = shapely.box(0, 0, 64, 256), "cell-types, taught on 4 nuclei of this slide"
    assert pluto.score(slide, left, out=out).table.types.head == taught

    card = read_card(find_head("nuclei")).model_copy(update={"description": "A new version."})
    write_weights(nuclei := new / "nuclei.safetensors", read_weights(find_head("nuclei")), card)
    assert pluto.score(slide, left, head=nuclei, out=out).table.types.head == taught
    types = types_head(new / "cell-types.safetensors", shift=1)
    table = pluto.score(slide, left, head=nuclei, types=types, out=out).table
    assert (table.types.head, table.types.sha256) == (taught, load_types_head(types).sha256)
    nearest = [np.hypot(table.x - first.x[row], table.y - first.y[row]).argmin() for row in rows]
    assert {table.type_names[code] for code in table.type_codes[nearest]} == {"Class 4"}
