import shutil

import numpy as np
import pytest
from qtpy.QtCore import QObject, Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QLineEdit

import gestures
import made
from gestures import PATIENCE
from made.scene import SETTINGS, kinds_at, store_stripes
from napari_pluto import classify
from napari_pluto.analysis.teach.examples import Drawing, examples_path, read_examples
from napari_pluto.errors import PlutoError
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.compat.window import canvas_widget
from napari_pluto.plugin.tabs.explore.section import ExploreSection
from napari_pluto.plugin.teaching.head_dialog import HeadDialog
from napari_pluto.plugin.teaching.history import ExampleHistory
from napari_pluto.plugin.widgets import column_layout
from napari_pluto.plugin.widgets.tab import Tab
from napari_pluto.project.project import Project
from napari_pluto.slide.opening import open_slide

STRIPES = (150, 200), (470, 200), (790, 200)
GLASS = (470, 490)


@pytest.fixture
def tab(shared_viewer, qtbot):
    host = Tab()
    controller = Controller(shared_viewer, None, "cpu", host)
    column_layout(host, tab := ExploreSection(controller))
    tab.controller, tab.messages = controller, []
    host.said.connect(tab.messages.append)
    dock = shared_viewer.window.add_dock_widget(host)
    qtbot.waitUntil(tab.isVisible)
    yield tab
    host.shut_down()
    controller.close()
    shared_viewer.window.remove_dock_widget(dock)
    shared_viewer.layers.clear()


def write_slide(path, shade=240):
    return made.write_pyramid(path, np.full((512, 960, 3), shade, np.uint8))


def settle(qtbot, tab):
    parts = (tab.embedding, tab.embedding.finding, tab.mapping, tab.teaching.saving)
    qtbot.waitUntil(lambda: not any(part.is_running for part in parts), timeout=30_000)


def open_embedded(qtbot, tab, path, shade=240):
    store_stripes(Project.open().store(open_slide(write_slide(path, shade))), seed=shade)
    document = tab.controller.open(path)
    settle(qtbot, tab)
    return document


def drag(qtbot, tab, *points):
    gestures.drag(qtbot, tab, points, pause_ms=25)
    settle(qtbot, tab)


def teach_stripes(qtbot, tab, *points):
    tab.choose(tab.teaching)
    tab.teaching.tools["stroke"].click()
    for owner, point in enumerate(points):
        tab.teaching.classes.choose(owner)
        drag(qtbot, tab, point)


def colour_at(tab, point):
    layer = tab.embedded.heatmap.layer
    row, column = np.rint(layer.world_to_data(tab.controller.current.image.data_to_world(point[::-1]))).astype(int)
    return f"#{layer.data[row, column, :3].tobytes().hex()}"


def classes_shown(tab):
    colours = [each.colour for each in tab.teaching.history.examples.classes]
    return [colours.index(colour_at(tab, point)) for point in STRIPES]


def pans(qtbot, tab):
    before = tab.controller.viewer.scene.camera.center
    drag(qtbot, tab, (300, 100), (320, 120), (340, 140), (360, 160))
    has_moved = not np.allclose(tab.controller.viewer.scene.camera.center, before)
    tab.controller.current.fit_view()
    return has_moved


def test_stored_embeddings_give_colours_clusters_and_similar_tiles(tab, qtbot, tmp_path):
    open_embedded(qtbot, tab, tmp_path / "a.tif")
    assert tab.embedding.chooser.currentText() == "420 tiles at 0.5 mpp, 32 px"
    assert tab.embedded.heatmap.is_shown
    assert not tab.controller.process.pid
    tab.choose(tab.clusters)
    tab.clusters.count.setValue(3)
    settle(qtbot, tab)
    assert len({colour_at(tab, point) for point in STRIPES}) == 3
    assert [area for _, _, area in tab.clusters.legend.entries] == [f"{140 * 0.016**2:.2g} mm²"] * 3

    tab.choose(tab.similar)
    assert not tab.embedded.heatmap.is_shown
    drag(qtbot, tab, STRIPES[1])
    assert np.array_equal(tab.similar.values > 0.5, kinds_at(tab.embedded.features.tiles.centres) == 1)
    assert pans(qtbot, tab)
    drag(qtbot, tab, GLASS)
    assert "No tile" in tab.messages[-1]
    assert tab.similar.marker.square.getRect() == (448, 192, 32, 32)
    assert tab.embedded.heatmap.is_shown
    for page in (tab.colours, tab.clusters, tab.similar, tab.teaching):
        tab.choose(page)
        assert tab.minimumSizeHint().width() <= 277
        assert tab.minimumSizeHint().height() <= 380


def test_the_map_follows_drawing_moving_erasing_and_undoing(tab, qtbot, tmp_path):
    document, page = open_embedded(qtbot, tab, tmp_path / "a.tif"), tab.teaching
    canvas = canvas_widget(document.viewer)
    teach_stripes(qtbot, tab, STRIPES[0])
    assert "two classes" in page.save_button.toolTip()
    assert not tab.embedded.heatmap.is_shown
    page.classes.choose(1)
    page.tools["region"].click()
    drag(qtbot, tab, (330, 20), (950, 20), (950, 300), (330, 300))
    assert classes_shown(tab) == [0, 1, 1]
    assert page.classes.topLevelItem(1).text(1) == f"{280 * 0.016**2:.2g} mm²"
    assert document.drawn_region().is_empty

    page.tools["erase"].click()
    drag(qtbot, tab, STRIPES[1])
    assert not tab.embedded.heatmap.is_shown
    page.tools["stroke"].click()
    drag(qtbot, tab, STRIPES[1], (500, 250))
    page.tools["move"].click()
    drag(qtbot, tab, STRIPES[0], (500, 100), STRIPES[2])
    assert page.history.examples.drawings[0].points[0] == pytest.approx(STRIPES[2], abs=1)
    assert classes_shown(tab)[1:] == [1, 0]
    for _ in range(3):
        QTest.keyClick(canvas, Qt.Key.Key_Z, Qt.KeyboardModifier.ControlModifier)
    settle(qtbot, tab)
    assert classes_shown(tab) == [0, 1, 1]
    page.redo_button.click()
    assert len(page.history.examples.drawings) == 1

    page.tools["stroke"].click()
    QTest.keyPress(canvas, Qt.Key.Key_Space)
    assert pans(qtbot, tab)
    QTest.keyRelease(canvas, Qt.Key.Key_Space)
    drag(qtbot, tab, GLASS)
    assert "teaches nothing" in page.hint.text()
    tab.choose(tab.colours)
    assert pans(qtbot, tab)
    assert len(page.history.examples.drawings) == 2


def test_lessons_stay_with_their_slides_come_back_and_become_heads(tab, qtbot, tmp_path, no_organ_reader):
    first, page = open_embedded(qtbot, tab, tmp_path / "a.tif"), tab.teaching
    teach_stripes(qtbot, tab, *STRIPES[:2])
    page.classes.topLevelItem(0).setText(0, "Tumour")
    page.classes.topLevelItem(1).setText(0, "tumour")
    assert "already" in tab.messages[-1]
    assert page.classes.topLevelItem(1).text(0) == "Class 2"
    page.add_button.click()
    editor = page.classes.findChild(QLineEdit)
    QTest.keyClicks(editor, "Fat")
    settle(qtbot, tab)
    assert editor.text() == "Fat"
    second = open_embedded(qtbot, tab, tmp_path / "b.tif", 241)
    assert not page.history.examples.drawings
    teach_stripes(qtbot, tab, *STRIPES[1::-1])
    assert classes_shown(tab)[:2] == [1, 0]
    for document in (first, second):
        document.viewer.layers.remove(document.image)
    qtbot.waitUntil(lambda: not first.viewer.layers)

    tab.choose(tab.colours)
    first = tab.controller.open(tmp_path / "a.tif")
    settle(qtbot, tab)
    assert classes_shown(tab)[:2] == [0, 1]
    with qtbot.waitSignal(tab.head_saved):
        page.save_head("mine")
    scores = classify(first.slide, "mine").scores
    assert scores.classes == ("Tumour", "Class 2")
    assert np.array_equal(scores.values.argmax(axis=1), page.taught.winners)
    dialog = HeadDialog(page)
    dialog.name.setText("Mine")
    dialog.accept()
    assert "already" in dialog.note.text()
    assert not dialog.result()


def test_a_damaged_lesson_is_left_alone_and_a_failed_save_is_tried_again(tab, qtbot, tmp_path):
    path = examples_path(Project.open().store(open_slide(write_slide(tmp_path / "a.tif"))).folder)
    path.parent.mkdir(parents=True)
    path.write_text("{")
    open_embedded(qtbot, tab, tmp_path / "a.tif")
    assert "is damaged" in tab.teaching.hint.text()
    assert not tab.teaching.tools["stroke"].isEnabled()
    assert path.read_text() == "{"

    document = open_embedded(qtbot, tab, tmp_path / "b.tif", 241)
    (path := examples_path(document.store.folder)).mkdir(parents=True)
    teach_stripes(qtbot, tab, STRIPES[0])
    qtbot.waitUntil(lambda: any("could not be saved" in message for message in tab.messages))
    path.rmdir()
    document.viewer.layers.remove(document.image)
    qtbot.waitUntil(path.is_file)
    assert len(read_examples(path).drawings) == 1


def test_two_windows_keep_each_others_drawings(qtbot, tmp_path):
    path, parent = tmp_path / "lesson.json", QObject()
    first, second = ExampleHistory(path, parent), ExampleHistory(path, parent)

    def draw(history, name, x):
        examples = history.examples.with_new_class()
        examples = examples.renamed(owner := len(examples.classes) - 1, name)
        history.change(
            examples.with_drawings(*examples.drawings, Drawing(owner=owner, kind="stroke", points=((x, 0),)))
        )

    def wait_for(*expected):
        def stored():
            examples = read_examples(path)
            return sorted((examples.classes[each.owner].name, each.points[0][0]) for each in examples.drawings)

        qtbot.waitUntil(lambda: first.is_saved and second.is_saved, timeout=PATIENCE)
        assert stored() == [*expected]

    draw(first, "a", 1)
    wait_for(("a", 1))
    draw(second, "b", 2)
    wait_for(("a", 1), ("b", 2))
    first.undo()
    wait_for(("b", 2))
    draw(second, "c", 3)
    wait_for(("b", 2), ("c", 3))
    assert [each.name for each in second.examples.classes] == ["b", "c"]


def test_settings_export_and_import(tab, qtbot, tmp_path):
    box, form = tab.embedding, tab.embedding.form
    assert box.embed_button.toolTip() == "Open a slide first."
    assert form.settings() == EmbeddingSettings()
    for text, mpp in (("0,75", 0.75), ("2 µm", 2), (form.resolution.itemText(0), 0.25)):
        form.resolution.setEditText(text)
        assert form.settings().tile_mpp == mpp
    for text in ("20x", "", "900", "nan"):
        form.resolution.setEditText(text)
        with pytest.raises(PlutoError):
            form.settings()

    document = open_embedded(qtbot, tab, tmp_path / "a.tif")
    assert form.settings() == SETTINGS
    coarse = store_stripes(document.store, EmbeddingSettings(tile_size=32, tile_mpp=1))
    form.resolution.setEditText("1")
    box.embed_button.click()
    settle(qtbot, tab)
    assert len(tab.embedded.features.tiles) == len(coarse)
    box.export_to(tmp_path / "a.h5")
    settle(qtbot, tab)

    document.viewer.layers.remove(document.image)
    qtbot.waitUntil(lambda: tab.embedded is None)
    shutil.rmtree(document.store.folder / "embeddings")
    tab.controller.open(tmp_path / "a.tif")
    settle(qtbot, tab)
    assert box.export_button.toolTip() == "Embed the slide first."
    box.import_from(tmp_path / "a.tif")
    settle(qtbot, tab)
    assert "cannot be read" in tab.messages[-1]
    box.import_from(tmp_path / "a.h5")
    settle(qtbot, tab)
    assert np.array_equal(box.embeddings.features(), coarse.features())
    assert tab.embedded.heatmap.is_shown
