import csv
import json
import sys

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog

import napari_pluto as pluto
from gestures import PATIENCE, click, drag, rectangle
from made import tissue, write_pyramid
from napari_pluto import locations, open_slide
from napari_pluto.analysis.embed.plan import plan_embedding
from napari_pluto.colours import class_colour
from napari_pluto.figures.scales import UNKNOWN_COLOUR, robust_limit
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings, backbone_identity
from napari_pluto.models.cards import file_digest, find_head
from napari_pluto.models.heads.additive_mil import weight_shapes
from napari_pluto.models.heads.classifier import Classifier, ClassifierCard, save_classifier
from napari_pluto.models.heads.known_tissue import fit_known_tissue
from napari_pluto.models.heads.novelty import fit_novelty
from napari_pluto.plugin.canvas.places import centre_on
from napari_pluto.plugin.tabs.classify.gallery import strongest
from napari_pluto.project.project import Project
from napari_pluto.storage.embeddings.tiles import Tiles

SETTINGS = EmbeddingSettings(tile_size=64, patch_size=32, depth=1)
CELL_MM2 = 0.032**2
TILE_WEIGHTS = {"weight": np.eye(2, 4), "bias": np.zeros(2)}
# Attention is even, and a tile's evidence for each class is one of its first two features.
MIL_WEIGHTS = {name: np.zeros(shape) for name, shape in weight_shapes(4, 2, 2).items()} | {
    "scale": np.ones(4),
    "project.weight": np.eye(2, 4),
    "score_hidden.weight": np.eye(2),
    "score.weight": np.eye(2),
}


def write_head(path, kind, weights, classes=("normal", "tumour")):
    card = ClassifierCard(
        kind=kind,
        tissue="lymph nodes",
        limits="Its data are small.",
        classes=classes,
        embedding=SETTINGS,
        backbone_identity=backbone_identity(SETTINGS.backbone),
    )
    save_classifier(path, Classifier(card, {name: array.astype(np.float32) for name, array in weights.items()}))
    return path


def embedded_slide(path, tumour_columns, rows=4, out=None):
    """4 × 6 cells. Those on the left speak for tumour, by a logit of 1 + their row; the others against, by 1."""
    write_pyramid(path, np.roll(tissue(384)[-256:], tumour_columns, axis=1))
    job = plan_embedding(Project.open(out).store(open_slide(path)), SETTINGS)
    assert job.wanted.all()
    row, column = np.mgrid[:rows, :6].reshape(2, -1)
    features = np.zeros((len(row), 4))
    features[:, 0], features[:, 1] = column >= tumour_columns, (column < tumour_columns) * (1 + row)
    job.store.appended([(64.0 * np.column_stack([column, row]), features)])
    return path


def class_results(qtbot, section):
    qtbot.waitUntil(lambda: not section.loading.is_running, timeout=PATIENCE)
    assert section.results.isVisible()
    return {name: figure for name, _, figure in section.results.legend.entries}


def classify(qtbot, panel, scope):
    panel.classifying.scope.setCurrentText(scope)
    with qtbot.waitSignal(panel.classifying.ended, timeout=PATIENCE) as ended:
        click(qtbot, panel.classifying.classify_button)
    assert ended.args == [True], panel.message.text()


def point_at(viewer, x, y):
    viewer.cursor.position = ((y - 0.5) * 0.5, (x - 0.5) * 0.5)


def export(qtbot, panel, path):
    with qtbot.waitSignal(panel.classifying.results.exporting.ended, timeout=PATIENCE):
        panel.classifying.results.export_to(path)
    return panel.message.text()


def test_a_tile_head_maps_measures_and_exports_each_slide_apart(qtbot, viewer, panel, tmp_path, monkeypatch):
    section, results = panel.classifying, panel.classifying.results
    first, second = embedded_slide(tmp_path / "a.tif", 2), embedded_slide(tmp_path / "b.tif", 5)
    head = write_head(tmp_path / "mine.safetensors", "tiles", TILE_WEIGHTS)
    panel.show_tab("Classify")
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(head), ""))
    click(qtbot, section.open_button)
    assert section.about.text() == "For lymph nodes. Its data are small."
    document = panel.controller.open(first)
    assert class_results(qtbot, section) == {"normal": f"{16 * CELL_MM2:.3f} mm²", "tumour": f"{8 * CELL_MM2:.4f} mm²"}
    assert results.heatmap.layer.data[0, :, :3].tolist() == [
        list(class_colour(name)) for name in 2 * ["tumour"] + 4 * ["normal"]
    ]
    point_at(viewer, 70, 130)
    assert results.hover_label.text() == f"Here: tumour, probability {1 / (1 + np.exp(-3)):.2f}"

    results.threshold.setValue(90)
    qtbot.waitUntil(lambda: class_results(qtbot, section) == {"normal": "0 mm²", "tumour": f"{4 * CELL_MM2:.4f} mm²"})
    results.controls.opacity.setValue(100)
    assert export(qtbot, panel, tmp_path / "map.png").startswith("Exported")
    picture = np.asarray(Image.open(tmp_path / "map.png"))[: 1600 * 256 // 384]
    coloured = np.argwhere((picture == class_colour("tumour")).all(axis=2))
    assert np.abs(np.percentile(coloured, (0, 100), axis=0) - np.divide([[128, 0], [256, 128]], 384 / 1600)).max() < 2
    export(qtbot, panel, tmp_path / "map.csv")
    with (tmp_path / "map.csv").open() as file:
        tumour = {(row["x"], row["y"]) for row in csv.DictReader(file) if float(row["tumour"]) > 0.9}
    assert tumour == {(x, y) for x in ("0", "64") for y in ("128", "192")}
    assert "End its name with" in export(qtbot, panel, tmp_path / "map.doc")
    assert "is the slide itself" in export(qtbot, panel, first)
    Image.fromarray(tissue(64)).save(other := tmp_path / "other.png")
    panel.controller.project.store(open_slide(other, 0.5))
    assert "is a slide of" in export(qtbot, panel, other)
    results.chooser.setCurrentText("normal")
    results.threshold.setValue(50)
    qtbot.waitUntil(lambda: np.count_nonzero(results.heatmap.layer.data[..., 3]) == 16)
    assert results.colour_bar.isVisible()

    heatmap = results.heatmap
    panel.controller.open(second)
    assert not results.isVisible()
    assert section.heads.currentText() != "mine"
    section.heads.choose(head)
    assert class_results(qtbot, section)["tumour"] == f"{20 * CELL_MM2:.2g} mm²"
    assert (heatmap.is_shown, results.heatmap.is_shown) == (False, True)
    panel.controller.open(first)
    assert class_results(qtbot, section)["tumour"] == f"{8 * CELL_MM2:.4f} mm²"

    # The slide's head is remembered, and one that is saved again under its name is applied again.
    classify(qtbot, panel, "Whole slide")
    viewer.layers.remove(document.image)
    qtbot.waitUntil(lambda: len(panel.controller.documents) == 1)
    panel.exploring.head_saved.emit(write_head(locations.heads_dir() / "other.safetensors", "mil", MIL_WEIGHTS))
    assert section.heads.currentText() == "other"
    panel.controller.open(first)
    assert class_results(qtbot, section)["tumour"] == f"{8 * CELL_MM2:.4f} mm²"
    panel.exploring.head_saved.emit(write_head(head, "tiles", TILE_WEIGHTS, ("<b>a", "b")))
    assert list(class_results(qtbot, section)) == ["<b>a", "b"]
    qtbot.keyClicks(panel.slides.mpp_edit, "1")
    qtbot.keyClick(panel.slides.mpp_edit, Qt.Key.Key_Return)
    qtbot.waitUntil(lambda: not section.loading.is_running, timeout=PATIENCE)
    assert section.outcome is None
    assert not results.isVisible()


def test_a_mil_head_shows_its_evidence_and_never_a_bare_doubtful_figure(qtbot, viewer, panel, tmp_path):
    section, results = panel.classifying, panel.classifying.results
    section.heads.choose(write_head(tmp_path / "mil.safetensors", "mil", MIL_WEIGHTS))
    document = panel.controller.open(embedded_slide(tmp_path / "a.tif", 2))
    panel.show_tab("Classify")
    assert class_results(qtbot, section)["tumour"] == f"{1 / (1 + np.exp(-(20 - 16) / 24)):.1%}"
    assert "all the tissue" in results.coverage.text()
    assert not section.warning.isVisible()
    assert results.chooser.currentText() == "tumour"
    point_at(viewer, 300, 10)
    assert results.hover_label.text() == f"Here: {-0.5 / 24:+.3g}, against tumour"
    qtbot.waitUntil(lambda: not results.gallery.reading.is_running, timeout=PATIENCE)
    assert [round(48 * find.value) for find in results.gallery.thumbnails[0]] == [4, 4, 3, 3, 2]
    click(qtbot, results.gallery.buttons[0][1])
    assert document.view().centre == pytest.approx((96, 224))
    results.chooser.setCurrentText("normal")
    qtbot.waitUntil(lambda: not results.gallery.reading.is_running, timeout=PATIENCE)
    assert [round(48 * find.value) for find in results.gallery.thumbnails[1]] == [-4, -4, -3, -3, -2]

    section.scope.setCurrentText("Drawn regions")
    click(qtbot, section.classify_button)
    assert "No region is drawn" in panel.message.text()
    document.fit_view()
    drag(qtbot, panel, rectangle(10, 200, 100, 240))
    classify(qtbot, panel, "Drawn regions")
    assert class_results(qtbot, section)["tumour"] == f"{1 / (1 + np.exp(-4)):.1%}"
    assert results.coverage.text().startswith("Only part of the slide")

    novelty = fit_novelty(np.random.default_rng(0).normal(50, 1, (100, 4)))
    section.heads.choose(write_head(tmp_path / "far.safetensors", "mil", MIL_WEIGHTS | novelty))
    assert all(figure.endswith("unreliable") for figure in class_results(qtbot, section).values())
    assert section.warning.isVisible()
    assert "unlike those that the head was trained on" in section.warning.text()
    qtbot.wait(50)
    assert panel.scroller.verticalScrollBar().maximum() == 0
    export(qtbot, panel, tmp_path / "map.png")
    assert (np.asarray(Image.open(tmp_path / "map.png"))[:, 0] == (255, 210, 77)).all(axis=1).sum() > 40

    panel.controller.open(embedded_slide(tmp_path / "half.tif", 3, rows=2))
    section.heads.choose(tmp_path / "mil.safetensors")
    class_results(qtbot, section)
    assert results.coverage.text().endswith("50% of its tissue")


def test_unknown_tissue_is_grey_and_gives_no_figure(qtbot, viewer, panel, tmp_path):
    section, results = panel.classifying, panel.classifying.results
    # The heads know only tiles that speak against tumour.
    known = fit_known_tissue(np.random.default_rng(0).normal((1, 0, 0, 0), 0.01, (100, 4)), None)
    section.heads.choose(write_head(tmp_path / "tiles.safetensors", "tiles", TILE_WEIGHTS | known))
    panel.controller.open(embedded_slide(tmp_path / "a.tif", 2))
    panel.show_tab("Classify")
    assert class_results(qtbot, section) == {"normal": f"{16 * CELL_MM2:.3f} mm²", "tumour": "0 mm²"}
    assert results.unknown_note.text().startswith(f"Grey is unknown tissue, {8 * CELL_MM2:.4f} mm²")
    for shown in ("Class map", "tumour"):
        results.chooser.setCurrentText(shown)
        assert (results.heatmap.layer.data[0] == UNKNOWN_COLOUR).all(axis=1).tolist() == [True] * 2 + [False] * 4
    point_at(viewer, 70, 130)
    assert results.hover_label.text() == "Here: tissue that this head does not know"

    panel.controller.open(embedded_slide(tmp_path / "b.tif", 5))
    for head in (tmp_path / "tiles.safetensors", write_head(tmp_path / "mil.safetensors", "mil", MIL_WEIGHTS | known)):
        section.heads.choose(head)
        assert set(class_results(qtbot, section).values()) == {"no answer"}
    assert not results.gallery.isVisible()
    results.controls.opacity.setValue(100)
    export(qtbot, panel, tmp_path / "map.png")
    assert (np.asarray(Image.open(tmp_path / "map.png"))[:900] == UNKNOWN_COLOUR[:3]).all()


def test_the_last_classification_shows_whoever_made_it_and_without_its_head(qtbot, viewer, panel, tmp_path):
    section, out = panel.classifying, tmp_path / "project"
    path = embedded_slide(tmp_path / "a.tif", 2, out=out)
    tiles = write_head(tmp_path / "tiles.safetensors", "tiles", TILE_WEIGHTS)
    mil = write_head(tmp_path / "mil.safetensors", "mil", MIL_WEIGHTS)
    area, probability = f"{8 * CELL_MM2:.4f} mm²", f"{1 / (1 + np.exp(-(20 - 16) / 24)):.1%}"
    panel.show_tab("Classify")

    def tumour_on_reopening():
        viewer.layers.clear()
        qtbot.waitUntil(lambda: not panel.controller.documents)
        assert panel.controller.open(path).store.project.folder == out
        return class_results(qtbot, section)["tumour"]

    pluto.classify(path, mil, out=out)
    assert (tumour_on_reopening(), section.heads.currentText()) == (probability, "mil")
    section.heads.choose(tiles)
    assert (tumour_on_reopening(), section.heads.currentText()) == (area, "tiles")
    assert pluto.open_project(out).slide_table()["results"].tolist() == ["classify mil"]

    with pytest.warns(UserWarning, match="Only a region"):
        pluto.classify(path, mil, region=shapely.box(10, 200, 100, 240), out=out)
    for head in (mil, *Project.open(out).heads.files()):
        head.unlink()
    assert tumour_on_reopening() == f"{1 / (1 + np.exp(-4)):.1%}"
    assert section.results.coverage.text().endswith("8% of its tissue")
    assert "'mil', which was since replaced or removed" in section.about.text()
    assert export(qtbot, panel, tmp_path / "map.png").startswith("Exported")
    assert panel.controller.job is None


def test_a_slide_that_version_1_classified_in_the_viewer_shows_that_result(qtbot, panel, tmp_path):
    path, head = embedded_slide(tmp_path / "a.tif", 2), write_head(tmp_path / "old.safetensors", "tiles", TILE_WEIGHTS)
    choice = {"format_version": 1, "head": str(head), "digest": file_digest(head)}
    (Project.open().store(open_slide(path)).folder / "classified.json").write_text(json.dumps(choice))
    panel.controller.open(path)
    panel.show_tab("Classify")
    assert class_results(qtbot, panel.classifying)["tumour"] == f"{8 * CELL_MM2:.4f} mm²"
    assert panel.classifying.heads.head == head


def test_a_coarse_slide_or_a_wrong_file_is_told_before_any_work(qtbot, panel, tmp_path):
    section = panel.classifying
    panel.show_tab("Classify")
    section.heads.choose(write_head(tmp_path / "mine.safetensors", "tiles", TILE_WEIGHTS))
    for path, cause in ((find_head("nuclei"), "outlines nuclei"), (tmp_path / "gone", "damaged")):
        section.heads.choose(path)
        assert cause in panel.message.text()
        assert section.heads.currentText() == "mine"
    for mpp, warning, is_allowed in ((29, "too coarse at 29", False), (1, "much coarser", True)):
        panel.controller.open(write_pyramid(tmp_path / f"{mpp}.tif", tissue(100 + mpp), mpp=mpp))
        section.heads.choose(tmp_path / "mine.safetensors")
        assert warning in section.warning.text()
        assert section.warning.isVisible()
        assert section.classify_button.isEnabled() == is_allowed


def test_one_click_embeds_the_tissue_in_view_in_the_models_process(qtbot, viewer, panel, tmp_path):
    section, pixels = panel.classifying, np.full((640, 1280, 3), 245, np.uint8)
    pixels[:384, :384] = pixels[:384, -384:] = tissue(384)
    weights = {"weight": np.zeros((2, 768)), "bias": np.array([0, 1])}
    section.heads.choose(write_head(tmp_path / "mine.safetensors", "tiles", weights))
    document = panel.controller.open(write_pyramid(tmp_path / "a.tif", pixels))
    panel.show_tab("Classify")
    viewer.scene.camera.zoom = max(viewer.canvas.size) / 320
    centre_on(document, (320, 320))
    with qtbot.waitSignal(panel.controller.busy_changed, timeout=PATIENCE):
        click(qtbot, section.classify_button)
    panel.show_tab("Segment")
    assert not panel.segmenting.segment_button.isEnabled()
    assert panel.busy_label.text() == "The model is busy in the Classify tab."
    panel.show_tab("Classify")
    click(qtbot, section.progress.cancel_button)
    assert panel.message.text().startswith("Cancelled")
    assert panel.segmenting.segment_button.isEnabled()

    classify(qtbot, panel, "Current view")
    class_results(qtbot, section)
    corners = section.outcome.classification.scores.tiles.corners
    assert 30 <= len(corners) <= 49
    assert corners.max() <= 384
    assert class_results(qtbot, section)["tumour"] == f"{len(corners) * CELL_MM2:.2g} mm²"
    assert section.results.coverage.text().startswith("Only part")
    assert "torch" not in sys.modules


def test_one_loud_tile_does_not_wash_out_the_scale():
    values = np.linspace(-1, 1, 500)[:, None] * [1, -1]
    values[0] = (50, -50)
    assert robust_limit(values) == pytest.approx(1, abs=0.02)
    assert robust_limit(np.zeros((3, 2))) > 0


@given(st.integers(0, 999), st.sampled_from([32, 48, 96]))
def test_the_gallery_takes_the_strongest_tiles_that_do_not_overlap(seed, stride):
    tiles = Tiles(np.mgrid[:7, :7].reshape(2, -1).T * stride * 1.94, 96 * 1.94, stride * 1.94)
    values = np.random.default_rng(seed).normal(-0.8, 1, len(tiles))
    expected = []
    for tile in np.argsort(-values):
        apart = (np.abs(np.subtract(divmod(tile, 7), divmod(other, 7))).max() * stride >= 96 for other in expected)
        if values[tile] > 0 and all(apart):
            expected.append(tile)
    assert strongest(tiles, values, 5) == expected[:5]
