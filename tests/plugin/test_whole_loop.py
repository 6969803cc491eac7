"""From a slide to a tuned head and back, through the widgets, with the real model and a real job."""

import sys

import numpy as np
import shapely
from PIL import Image
from qtpy.QtWidgets import QFileDialog, QInputDialog

from gestures import PATIENCE, circle, click, click_slide, drag, rectangle, segment
from made import tissue, write_pyramid
from napari_pluto import Segmentation
from napari_pluto.models.cards import file_digest, find_head
from napari_pluto.models.instances.card import read_card
from napari_pluto.storage.datasets.manifest import read_manifest

REVIEWED = (8, 8, 140, 192)
"""The rest of the slide is left to each head."""


def classes_by_outline(document):
    nuclei = Segmentation(document.nuclei.store)
    return dict(zip(nuclei.polygons(), nuclei.table()["class"].to_pylist(), strict=True))


def inside(nuclei, *box):
    return {outline: name for outline, name in nuclei.items() if shapely.box(*box).contains(outline)}


def middle(outline):
    return outline.point_on_surface().coords[0]


def exported_class_at(data, point):
    """None for background."""
    manifest = read_manifest(data)
    ((stem, image),) = manifest.images.items()
    x, y = ((np.array(point) - image.box[:2]) * 0.5 / image.mpp).astype(int)
    instance, number, reviewed = (
        np.asarray(Image.open(data / folder / f"{stem}.png"))[y, x] for folder in ("instances", "classes", "reviewed")
    )
    assert reviewed
    return manifest.classes[number - 1] if instance else None


def test_segment_correct_review_export_train_and_use_the_new_head(
    qtbot, viewer, panel, tmp_path, pluto_home, monkeypatch
):
    path = write_pyramid(tmp_path / "case.tif", tissue(200))
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(path), ""))
    monkeypatch.setattr(QInputDialog, "getText", lambda *_, **__: ("stromal", True))
    click(qtbot, panel.slides.open_button)
    segment(qtbot, panel)
    document = panel.controller.current
    found = classes_by_outline(document)

    panel.show_tab("Correct")
    tools, by_size = panel.correcting.buttons, sorted(inside(found, *REVIEWED), key=lambda outline: -outline.area)
    deleted, kept, *reclassified = map(middle, by_size[:6])
    free = shapely.box(*REVIEWED).difference(shapely.union_all([*found]))
    added = shapely.maximum_inscribed_circle(free).coords[0]
    click(qtbot, tools["delete"])
    click_slide(qtbot, panel, deleted)
    click(qtbot, tools["add"])
    drag(qtbot, panel, circle(*added, 6))
    click(qtbot, panel.correcting.classes.add_button)
    click(qtbot, tools["delete"])
    click(qtbot, tools["class"])
    for point in reclassified:
        click_slide(qtbot, panel, point)
    click(qtbot, tools["reviewed"])
    drag(qtbot, panel, rectangle(*REVIEWED))
    corrected = inside(classes_by_outline(document), *REVIEWED)

    click(qtbot, panel.dataset.export_button)
    qtbot.waitUntil(panel.training.isVisible, timeout=PATIENCE)
    data, old = pluto_home / "datasets" / "nuclei", find_head("nuclei")
    exported = [exported_class_at(data, point) for point in (deleted, added, kept, *reclassified)]
    assert exported == [None, "nucleus", "nucleus", *["stromal"] * 4]

    form, view = panel.training.new.form, panel.training.view
    assert (form.settings().data, form.settings().start_from) == (data, old)
    form.more_box.setChecked(True)
    for name in ("steps", "batch_size"):
        qtbot.keyClicks(form.fields[name].native, "2")
    click(qtbot, panel.training.new.start_button)
    qtbot.waitUntil(lambda: not panel.training.new.checking.is_running, timeout=PATIENCE)
    assert panel.training.chosen, panel.training.new.note.text()
    qtbot.waitUntil(lambda: not view.stop_button.isVisible(), timeout=PATIENCE)
    assert "went from" in view.outcome.verdict.text(), view.alarm_label.text()
    assert all(words in view.outcome.scores.text() for words in ("Before", "After", "PQ"))
    assert [name for name, picture in view.views.views.items() if picture.width()] == ["Before", "After", "Your labels"]
    assert view.history.losses["Loss"].steps == [1, 2]

    view.name_edit.setText("mine")
    click(qtbot, view.use_button)
    heads, new = panel.segmenting.pickers["nuclei"], pluto_home / "heads" / "mine.safetensors"
    assert [heads.itemData(row) for row in range(heads.count())] == [old, new]
    assert (heads.isVisible(), heads.currentText()) == (True, "mine")
    assert set(read_card(new).classes) == {"nucleus", "stromal"}
    assert read_card(new).training_steps == read_card(old).training_steps + 2

    segment(qtbot, panel)
    assert document.nuclei.store.manifest.head_sha256 == file_digest(new) != file_digest(old)
    again = classes_by_outline(document)
    assert inside(again, *REVIEWED) == corrected
    old_rest, new_rest = (inside(each, REVIEWED[2] + 1, 0, 200, 200).keys() for each in (found, again))
    assert new_rest != old_rest
    assert len(new_rest) > len(old_rest) / 2

    viewer.window.remove_dock_widget(panel)
    _, reopened = viewer.window.add_plugin_dock_widget("napari-pluto", "Slide analysis")
    qtbot.waitUntil(lambda: reopened.segmenting.pickers["nuclei"].currentData() == new, timeout=PATIENCE)
    reopened.show_tab("Train")
    qtbot.waitUntil(reopened.training.view.use_button.isVisible, timeout=PATIENCE)
    click(qtbot, reopened.training.new_button)
    settings = reopened.training.new.form.settings()
    assert (settings.data, settings.start_from) == (data, new)
    reopened.close()
    assert "torch" not in sys.modules
