import csv
import json
import sys

import numpy as np
import pytest
from gestures import PATIENCE, click
from PIL import Image
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog

from made import tissue, write_pyramid
from napari_pluto import locations, open_slide
from napari_pluto.inference.embed_plan import plan_embedding
from napari_pluto.models.additive_mil import weight_shapes
from napari_pluto.models.cards import find_head
from napari_pluto.models.classifier import Classifier, ClassifierCard, save_classifier
from napari_pluto.models.embedding_settings import EmbeddingSettings, backbone_identity
from napari_pluto.models.novelty import fit_novelty
from napari_pluto.plugin.canvas_places import centre_on
from napari_pluto.plugin.classify_heads import last_head, remember_head
from napari_pluto.plugin.heatmap_colours import class_colours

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


def embedded_slide(path, tumour_columns, rows=4):
    """4 × 6 cells. Those on the left speak for tumour, by a logit of 1 + their row; the others against, by 1."""
    write_pyramid(path, np.roll(tissue(384)[-256:], tumour_columns, axis=1))
    job = plan_embedding(open_slide(path), SETTINGS, locations.results_dir())
    assert job.wanted.all()
    row, column = np.mgrid[:rows, :6].reshape(2, -1)
    features = np.zeros((len(row), 4))
    features[:, 0], features[:, 1] = column >= tumour_columns, (column < tumour_columns) * (1 + row)
    job.store.appended([(64.0 * np.column_stack([column, row]), features)])
    return path


def figures(qtbot, section):
    qtbot.waitUntil(lambda: not section.recalling.is_running, timeout=PATIENCE)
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
    with qtbot.waitSignal(panel.classifying.results.said, timeout=PATIENCE):
        panel.classifying.results.export_to(path)
    return panel.message.text()


def test_a_tile_head_maps_measures_and_exports_each_slide_apart(qtbot, viewer, panel, tmp_path, monkeypatch):
    section, results = panel.classifying, panel.classifying.results
    first, second = embedded_slide(tmp_path / "a.tif", 2), embedded_slide(tmp_path / "b.tif", 5)
    head = write_head(tmp_path / "mine.safetensors", "tiles", TILE_WEIGHTS)
    panel.show_tab("Classify")
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(head), ""))
    click(qtbot, section.heads.open_button)
    assert section.about.text() == "For lymph nodes. Its data are small."
    document = panel.slides.open(first)
    assert figures(qtbot, section) == {"normal": f"{16 * CELL_MM2:.3f} mm²", "tumour": f"{8 * CELL_MM2:.4f} mm²"}
    assert results.heatmap.layer.data[0, :, :3].tolist() == class_colours(2)[[1, 1, 0, 0, 0, 0]].tolist()
    point_at(viewer, 70, 130)
    assert results.hover_label.text() == f"Here: tumour, probability {1 / (1 + np.exp(-3)):.2f}"

    results.threshold.setValue(90)
    qtbot.waitUntil(lambda: figures(qtbot, section) == {"normal": "0 mm²", "tumour": f"{4 * CELL_MM2:.4f} mm²"})
    results.opacity.setValue(100)
    assert export(qtbot, panel, tmp_path / "map.png").startswith("Exported")
    picture = np.asarray(Image.open(tmp_path / "map.png"))[: 1600 * 256 // 384]
    coloured = np.argwhere((picture == class_colours(2)[1]).all(axis=2))
    assert np.abs(np.percentile(coloured, (0, 100), axis=0) - np.divide([[128, 0], [256, 128]], 384 / 1600)).max() < 2
    export(qtbot, panel, tmp_path / "map.csv")
    with (tmp_path / "map.csv").open() as file:
        tumour = {(row["x"], row["y"]) for row in csv.DictReader(file) if float(row["tumour"]) > 0.9}
    assert tumour == {(x, y) for x in ("0", "64") for y in ("128", "192")}
    assert "End its name with" in export(qtbot, panel, tmp_path / "map.doc")
    assert "is the slide itself" in export(qtbot, panel, first)
    results.chooser.setCurrentText("normal")
    results.threshold.setValue(50)
    qtbot.waitUntil(lambda: np.count_nonzero(results.heatmap.layer.data[..., 3]) == 16)
    assert results.colour_bar.isVisible()

    heatmap = results.heatmap
    panel.slides.open(second)
    assert not results.isVisible()
    assert figures(qtbot, section)["tumour"] == f"{20 * CELL_MM2:.2g} mm²"
    assert (heatmap.is_shown, results.heatmap.is_shown) == (False, True)
    panel.slides.open(first)
    assert figures(qtbot, section)["tumour"] == f"{8 * CELL_MM2:.4f} mm²"

    # The slide's head is remembered, and one that is saved again under its name is applied again.
    classify(qtbot, panel, "Whole slide")
    viewer.layers.remove(document.image)
    qtbot.waitUntil(lambda: len(panel.slides.documents) == 1)
    panel.exploring.head_saved.emit(write_head(locations.heads_dir() / "other.safetensors", "mil", MIL_WEIGHTS))
    assert section.heads.combo.currentText() == "other"
    panel.slides.open(first)
    assert figures(qtbot, section)["tumour"] == f"{8 * CELL_MM2:.4f} mm²"
    panel.exploring.head_saved.emit(write_head(head, "tiles", TILE_WEIGHTS, ("<b>a", "b")))
    assert list(figures(qtbot, section)) == ["<b>a", "b"]
    qtbot.keyClicks(panel.slides.mpp_edit, "1")
    qtbot.keyClick(panel.slides.mpp_edit, Qt.Key.Key_Return)
    qtbot.waitUntil(lambda: not section.recalling.is_running, timeout=PATIENCE)
    assert section.outcome is None
    assert not results.isVisible()


def test_a_mil_head_shows_its_evidence_and_never_a_bare_doubtful_figure(qtbot, viewer, panel, tmp_path):
    section, results = panel.classifying, panel.classifying.results
    section.heads.choose(write_head(tmp_path / "mil.safetensors", "mil", MIL_WEIGHTS))
    document = panel.slides.open(embedded_slide(tmp_path / "a.tif", 2))
    panel.show_tab("Classify")
    assert figures(qtbot, section)["tumour"] == f"{1 / (1 + np.exp(-(20 - 16) / 24)):.1%}"
    assert "all the tissue" in results.coverage.text()
    assert not section.warning.isVisible()
    assert results.chooser.currentText() == "tumour"
    point_at(viewer, 300, 10)
    assert results.hover_label.text() == f"Here: {-0.5 / 24:+.3g}, against tumour"
    qtbot.waitUntil(lambda: not results.gallery.reading.is_running, timeout=PATIENCE)
    assert [round(48 * find.value) for find in results.gallery.finds[0]] == [4, 4, 3, 3, 2]
    click(qtbot, results.gallery.buttons[0][1])
    assert document.view().centre == pytest.approx((96, 224))
    results.chooser.setCurrentText("normal")
    qtbot.waitUntil(lambda: not results.gallery.reading.is_running, timeout=PATIENCE)
    assert [round(48 * find.value) for find in results.gallery.finds[1]] == [-4, -4, -3, -3, -2]

    section.scope.setCurrentText("Drawn regions")
    click(qtbot, section.classify_button)
    assert "No region is drawn" in panel.message.text()
    document.regions.add_rectangles(np.array([[200, 10], [240, 100]]))
    classify(qtbot, panel, "Drawn regions")
    assert figures(qtbot, section)["tumour"] == f"{1 / (1 + np.exp(-4)):.1%}"
    assert results.coverage.text().startswith("Only part of the slide")

    novelty = fit_novelty(np.random.default_rng(0).normal(50, 1, (100, 4)))
    section.heads.choose(write_head(tmp_path / "far.safetensors", "mil", MIL_WEIGHTS | novelty))
    assert all(figure.endswith("unreliable") for figure in figures(qtbot, section).values())
    assert section.warning.isVisible()
    assert "unlike those that the head was trained on" in section.warning.text()
    qtbot.wait(50)
    assert panel.scroller.verticalScrollBar().maximum() == 0
    export(qtbot, panel, tmp_path / "map.png")
    assert (np.asarray(Image.open(tmp_path / "map.png"))[:, 0] == (255, 210, 77)).all(axis=1).sum() > 40

    panel.slides.open(embedded_slide(tmp_path / "half.tif", 3, rows=2))
    figures(qtbot, section)
    assert results.coverage.text().endswith("50% of its tissue")


def test_a_slide_keeps_the_version_of_the_shipped_head_that_classified_it(panel, tmp_path):
    document, shipped = panel.slides.open(write_pyramid(tmp_path / "a.tif", tissue(128))), find_head("lymph-node")
    remember_head(document, shipped)
    assert last_head(document) == shipped
    (stored,) = document.root.glob("*/classified.json")
    stored.write_text(json.dumps({"format_version": 1, "head": str(shipped)}))
    assert last_head(document) == find_head("lymph-node-v1")


def test_a_coarse_slide_or_a_wrong_file_is_told_before_any_work(qtbot, panel, tmp_path):
    section = panel.classifying
    panel.show_tab("Classify")
    section.heads.choose(write_head(tmp_path / "mine.safetensors", "tiles", TILE_WEIGHTS))
    for path, cause in ((panel.segmenting.heads.currentData(), "outlines nuclei"), (tmp_path / "gone", "damaged")):
        section.heads.choose(path)
        assert cause in panel.message.text()
        assert section.heads.combo.currentText() == "mine"
    for mpp, warning, is_allowed in ((29, "too coarse at 29", False), (1, "much coarser", True)):
        panel.slides.open(write_pyramid(tmp_path / f"{mpp}.tif", tissue(100 + mpp), mpp=mpp))
        assert warning in section.warning.text()
        assert section.warning.isVisible()
        assert section.classify_button.isEnabled() == is_allowed


def test_one_click_embeds_the_tissue_in_view_in_the_models_process(qtbot, viewer, panel, tmp_path):
    section, pixels = panel.classifying, np.full((640, 1280, 3), 245, np.uint8)
    pixels[:384, :384] = pixels[:384, -384:] = tissue(384)
    weights = {"weight": np.zeros((2, 768)), "bias": np.array([0, 1])}
    section.heads.choose(write_head(tmp_path / "mine.safetensors", "tiles", weights))
    document = panel.slides.open(write_pyramid(tmp_path / "a.tif", pixels))
    panel.show_tab("Classify")
    viewer.scene.camera.zoom = max(viewer.canvas.size) / 320
    centre_on(document, (320, 320))
    with qtbot.waitSignal(panel.segmenting.process.busy_changed, timeout=PATIENCE):
        click(qtbot, section.classify_button)
    panel.show_tab("Nuclei")
    assert not panel.segmenting.segment_button.isEnabled()
    assert panel.busy_label.text() == "The model is busy in the Classify tab."
    panel.show_tab("Classify")
    click(qtbot, section.progress.cancel_button)
    assert panel.message.text().startswith("Cancelled")
    assert panel.segmenting.segment_button.isEnabled()

    classify(qtbot, panel, "Current view")
    corners = section.outcome.classification.scores.tiles.corners
    assert 30 <= len(corners) <= 49
    assert corners.max() <= 384
    assert figures(qtbot, section)["tumour"] == f"{len(corners) * CELL_MM2:.2g} mm²"
    assert section.results.coverage.text().startswith("Only part")
    assert "torch" not in sys.modules
