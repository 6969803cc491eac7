import json

import numpy as np
import pytest
import shapely

import napari_pluto as pluto
from gestures import PATIENCE, click, click_slide, drag, press, rectangle
from made import tissue, write_pyramid
from made.maps import store_labels, write_hollow_head
from napari_pluto.analysis.maps.analysis import MapTissue
from napari_pluto.analysis.maps.tiles import record_for
from napari_pluto.analysis.tissue.finding import save_correction
from napari_pluto.plugin.canvas.places import centre_on
from napari_pluto.plugin.tabs.map.picture import CLASS_CODE, FINE
from napari_pluto.project.project import store_for
from napari_pluto.storage.maps.tissue_map import TissueMap

WIDTH, HEIGHT = 1277, 382
"""At 1 µm a pixel: two tiles, whose last squares reach past the slide."""
NETWORK = np.repeat([0, 1, 2], [16, 48, 32])[:, None].repeat(320, 1)
"""From the top: glass, epithelium and stroma."""
IS_ODD = np.broadcast_to(np.arange(320) // 40 % 2 == 1, NETWORK.shape)
"""Stripes of 160 px that only the features show."""
AREAS = {"epithelium": 192 * WIDTH / 1e6, "stroma": 126 * WIDTH / 1e6}
EVEN, ODD = [(80, 100), (80, 350)], [(240, 100), (240, 350)]


@pytest.fixture
def head(tmp_path):
    return write_hollow_head(tmp_path / "hollow.safetensors")


@pytest.fixture
def mapped(tmp_path, head):
    """Makes a slide that was mapped in Python."""

    def make(seed=0, **options):
        pixels = np.full((HEIGHT, WIDTH, 3), (200, 100 + seed, 180), np.uint8)
        store = store_for(path := write_pyramid(tmp_path / f"case{seed}.tif", pixels, mpp=1.0), None)
        save_correction(store, np.ones((8, 8), bool))
        features = np.random.default_rng(seed).normal(0, 15, (64, 24, 80))
        features[:8] += 40 * IS_ODD[::4, ::4]
        store_labels(TissueMap(store.folder, record_for(store, head)), NETWORK, features.astype(np.int8))
        pluto.classify(path, head, **options)
        return path

    return make


def settle(qtbot, panel):
    qtbot.waitUntil(lambda: panel.mapping.is_settled, timeout=PATIENCE)


def opened(qtbot, panel, path, page=None):
    panel.controller.open(path)
    panel.show_tab("Map")
    settle(qtbot, panel)
    if page:
        click(qtbot, panel.mapping.page_buttons[page])
        settle(qtbot, panel)
    return panel.mapping.shown


def drawn(shown):
    """The labels that the layer holds, at each of the slide's pixels."""
    return np.asarray(shown.layer.data[0]).astype(int).clip(CLASS_CODE) - CLASS_CODE


def paint(qtbot, panel, page, index, points, tool="stroke"):
    page.classes.choose(index)
    page.tool.take(tool)
    drag(qtbot, panel, points)
    settle(qtbot, panel)


def names(page):
    return [name for name, *_ in page.classes.entries]


def assert_fits(qtbot, panel):
    qtbot.waitUntil(lambda: not panel.scroller.verticalScrollBar().maximum())
    assert panel.scroller.widget().width() <= panel.scroller.viewport().width()


def test_a_stored_map_shows_with_its_areas_heatmaps_and_export(qtbot, viewer, panel, mapped, tmp_path):
    shown, page = opened(qtbot, panel, mapped()), panel.mapping.areas
    np.testing.assert_array_equal(drawn(shown), NETWORK.repeat(4, 0).repeat(4, 1)[:HEIGHT, :WIDTH])
    np.testing.assert_array_equal(shown.layer.extent.world, shown.document.image.extent.world)
    assert [(name, *texts) for name, _, *texts in page.legend.entries] == [
        ("epithelium", "0.25 mm²", "60%"),
        ("stroma", "0.16 mm²", "40%"),
    ]
    for label, (_, colour, *_) in enumerate(page.legend.entries, start=1):
        np.testing.assert_allclose(255 * shown.layer.get_color(CLASS_CODE + label), [*colour, 255], atol=0.5)
    viewer.cursor.position = (300, 500)
    assert page.pointed.text() == "Here: stroma"

    page.legend.picked.emit(1)
    settle(qtbot, panel)
    assert np.asarray(shown.layer.data[0])[[100, 300], 5].tolist() == [2, 96]
    viewer.cursor.position = (300, 600)
    assert (page.view.currentText(), page.pointed.text()) == ("Probability of stroma", "Here: 96% stroma")
    assert_fits(qtbot, panel)

    with qtbot.waitSignal(page.exporting.finished, timeout=PATIENCE):
        page.export_to(tmp_path / "map.geojson")
    features = json.loads((tmp_path / "map.geojson").read_text(encoding="utf-8"))["features"]
    exported = {
        each["properties"]["classification"]["name"]: shapely.geometry.shape(each["geometry"]).area / 1e6
        for each in features
    }
    assert exported == pytest.approx(AREAS) == shown.areas_mm2


def test_a_map_covers_the_tissue_only_while_its_tab_is_in_front(qtbot, panel, mapped):
    panel.controller.open(mapped())
    qtbot.waitUntil(lambda: panel.mapping.shown is not None, timeout=PATIENCE)
    for tab in ("Segment", "Map", "Correct", "Map"):
        panel.show_tab(tab)
        settle(qtbot, panel)
        assert panel.mapping.shown.heatmap.is_shown == (tab == "Map")
    np.testing.assert_array_equal(drawn(panel.mapping.shown), NETWORK.repeat(4, 0).repeat(4, 1)[:HEIGHT, :WIDTH])


def test_a_class_of_the_map_becomes_a_region(qtbot, panel, mapped, monkeypatch):
    document, tools = panel.controller.open(mapped()), panel.scoring.regions
    monkeypatch.setattr("qtpy.QtWidgets.QInputDialog.getItem", lambda *given, **_: (given[3][1], True))
    tools.menu.refresh()
    tools.menu.map_action.trigger()
    qtbot.waitUntil(lambda: not tools.editor.work.is_running, timeout=PATIENCE)
    (region,) = document.nuclei.snapshot.regions
    assert (region.name, region.geometry.area / 1e6) == ("stroma", pytest.approx(AREAS["stroma"]))


def test_a_map_is_shown_as_it_was_made_and_follows_the_tissue(qtbot, viewer, panel, mapped, head):
    shown = opened(qtbot, panel, mapped(0))
    qtbot.waitUntil(lambda: panel.tissue.current is not None)
    layer = panel.tissue.current.layer
    layer.data = layer.data * (np.arange(8) < 4).astype(np.uint8)
    qtbot.waitUntil(lambda: (shown.areas_mm2 or AREAS) == pytest.approx({n: a / 2 for n, a in AREAS.items()}, 0.02))

    path = mapped(1, region=shapely.box(0, 200, 400, 300))
    head.unlink()
    other = opened(qtbot, panel, path)
    assert other.areas_mm2 == pytest.approx({"epithelium": 400 * 56e-6, "stroma": 400 * 44e-6})
    assert (shown.layer.visible, other.layer.visible) == (False, True)
    viewer.layers.remove(other.document.image)
    qtbot.waitUntil(lambda: panel.mapping.shown is shown)
    assert (shown.layer.visible, other.layer in viewer.layers) == (True, False)


def test_corrections_are_saved_at_once_and_the_areas_follow(qtbot, panel, mapped, head, pluto_home):
    path, page = mapped(), panel.mapping.correcting
    shown = opened(qtbot, panel, path, page)
    assert names(page) == ["epithelium", "stroma", "background"]
    paint(qtbot, panel, page, 1, rectangle(900, 100, 1100, 200), "region")
    corrected = {"epithelium": AREAS["epithelium"] - 0.02, "stroma": AREAS["stroma"] + 0.02}
    assert shown.areas_mm2 == pytest.approx(corrected) == pluto.classify(path, head).areas_mm2
    assert page.classes.entries[1][2] == "0.18 mm²"
    paint(qtbot, panel, page, 2, [(100, 300), (300, 300)])
    paint(qtbot, panel, page, 0, [(1000, 150)], "erase")
    assert drawn(shown)[[300, 150, 150], [200, 1000, 1080]].tolist() == [0, 1, 2]
    paint(qtbot, panel, page, 0, rectangle(800, 70, 1200, 370), "reviewed")
    assert page.history.reviewed.area == pytest.approx(120_000)
    assert_fits(qtbot, panel)

    for _ in range(3):
        press(panel, "Ctrl+Z")
    settle(qtbot, panel)
    assert (page.history.reviewed, shown.areas_mm2) == (None, pytest.approx(corrected))
    for _ in range(3):
        click(qtbot, page.redo_button)
    click_slide(qtbot, panel, (1000, 300))
    assert page.history.reviewed is None
    click(qtbot, page.undo_button)

    with qtbot.waitSignal(panel.map_dataset.exported, timeout=PATIENCE):
        click(qtbot, panel.map_dataset.export_button)
    settings = panel.training.new.form.settings()
    assert (panel.training.isVisible(), settings.data) == (True, pluto_home / "datasets" / "regions")
    assert settings.start_from.name == head.name


def test_damaged_files_are_named_and_never_written_over(qtbot, panel, mapped):
    path, page = mapped(), panel.mapping.teaching
    (file := pluto.open_strokes(path, "examples").path).write_text("{", encoding="utf-8")
    next(file.parent.glob("*/0_0.npz")).write_bytes(b"")
    shown = opened(qtbot, panel, path, page)
    assert "0_0.npz is damaged" in panel.message.text()
    assert (drawn(shown)[100, [0, 1100]].tolist(), shown.areas_mm2) == ([0, 1], None)
    assert "examples.json" in page.hint.text()
    assert not any(button.isEnabled() for button in (*page.tools.values(), page.add_button, page.save_button))
    assert file.read_text(encoding="utf-8") == "{"


def test_teaching_on_two_slides_and_saving_a_head(qtbot, viewer, panel, mapped, pluto_home):
    first, second, page = mapped(1), mapped(2), panel.mapping.teaching
    stripes = ((1 + IS_ODD) * (NETWORK > 0)).repeat(4, 0).repeat(4, 1)[:HEIGHT, :WIDTH]
    opened(qtbot, panel, first, page)
    page.classes.renamed.emit(0, "even")
    paint(qtbot, panel, page, 0, EVEN)
    assert (names(page), page.save_button.isEnabled(), page.others_box.isEnabled()) == (
        ["even", "Class 2"],
        False,
        False,
    )

    shown = opened(qtbot, panel, second)
    click(qtbot, page.others_box)
    click(qtbot, page.add_button)
    page.classes.renamed.emit(1, "odd")
    paint(qtbot, panel, page, 1, ODD)
    assert shown.found.classes == ("odd", "even")
    assert (np.array([0, 2, 1])[drawn(shown)] == stripes).mean() > 0.9
    assert {name: tuple(colour) for name, colour, _ in page.classes.entries} == shown.colours
    assert_fits(qtbot, panel)

    # What is taught changes no result until it is saved.
    panel.show_tab("Segment")
    settle(qtbot, panel)
    assert shown.areas_mm2 == pytest.approx(AREAS)
    panel.show_tab("Map")
    page.classes.renamed.emit(0, "plain")
    assert pluto.open_strokes(first, "examples").read().classes == ("plain",)
    settle(qtbot, panel)
    taught = drawn(shown)
    with qtbot.waitSignal(page.head_saved, timeout=PATIENCE):
        page.save_head("stripes")
    settle(qtbot, panel)
    assert (panel.mapping.heads.currentText(), panel.mapping.areas.isVisible()) == ("stripes", True)
    assert_fits(qtbot, panel)

    viewer.layers.clear()
    qtbot.waitUntil(lambda: panel.controller.current is None)
    shown = opened(qtbot, panel, second)
    assert shown.found.classes == ("odd", "plain")
    np.testing.assert_array_equal(drawn(shown), taught)
    assert opened(qtbot, panel, first).found.classes == ("epithelium", "stroma")


def test_one_class_is_added_to_the_heads_own(qtbot, panel, mapped):
    page = panel.mapping.teaching
    shown = opened(qtbot, panel, mapped(), page)
    click(qtbot, page.keep_box)
    assert names(page) == (kept := ["epithelium", "stroma", "background"])
    click(qtbot, page.remove_button)
    assert "is one of the map's own classes" in panel.message.text()
    click(qtbot, page.add_button)
    paint(qtbot, panel, page, 3, [(240, 100), (240, 230)])
    assert shown.found.classes == ("epithelium", "stroma", "Class 4")
    assert len(set(shown.colours.values())) == 3
    assert drawn(shown)[[150, 300], [240, 80]].tolist() == [3, 2]
    click(qtbot, page.remove_button)
    settle(qtbot, panel)
    assert (names(page), shown.found.classes) == (kept, ("epithelium", "stroma"))
    click(qtbot, page.undo_button)
    settle(qtbot, panel)
    assert (names(page), shown.found.classes) == ([*kept, "Class 4"], ("epithelium", "stroma", "Class 4"))

    page.keep_box.setChecked(False)  # As in a new window.
    for each in (panel.mapping.areas, page):
        panel.mapping.choose(each)
        settle(qtbot, panel)
    assert (page.keep_box.isChecked(), names(page)) == (True, [*kept, "Class 4"])


def test_a_trained_head_reaches_the_picker(qtbot, panel, mapped, tmp_path):
    shown = opened(qtbot, panel, mapped())
    panel.show_tab("Train")
    panel.training.head_chosen.emit(write_hollow_head(tmp_path / "tuned.safetensors", seed=1), "regions")
    settle(qtbot, panel)
    assert (panel.mapping.isVisible(), panel.mapping.heads.currentText()) == (True, "tuned")
    assert shown.document.store.head("regions").stem == "tuned"
    assert "This map is of 'hollow'. Click Map tissue for that of 'tuned'." in panel.mapping.areas.note.text()


def test_map_tissue_runs_from_the_middle_of_the_view_and_can_be_cancelled(qtbot, viewer, panel, tmp_path):
    document = panel.controller.open(write_pyramid(tmp_path / "case.tif", np.tile(tissue(64), (1, 18, 1)), mpp=2.0))
    tab, tiles = panel.mapping, []
    document.stored.connect(lambda _, tile: tile and tiles.append(tuple(tile)))
    panel.segmenting.scope.setCurrentText("Whole slide")
    click(qtbot, panel.segmenting.map_button)
    assert (tab.isVisible(), tab.map_button.isEnabled()) == (True, False)
    with qtbot.waitSignal(tab.ended) as ended:
        click(qtbot, tab.progress.cancel_button)
    assert ended.args == [False]

    viewer.scene.camera.zoom = 4
    centre_on(document, (1100, 32))
    tab.scope.setCurrentText("Current view")
    click(qtbot, tab.map_button)
    settle(qtbot, panel)
    assert tiles == [(2, 0)], panel.message.text()
    assert "Only part of the tissue is mapped" in tab.areas.note.text()
    assert tab.shown.picture.tiles[FINE][2, 0].any()

    tab.scope.setCurrentText("Whole slide")
    click(qtbot, tab.map_button)
    settle(qtbot, panel)
    assert tiles == [(2, 0), (1, 0), (0, 0)]
    assert not tab.project_button.isVisible()
    assert "Only part" not in tab.areas.note.text()
    assert tab.shown.areas_mm2 == pytest.approx(MapTissue().stored(document.store).areas_mm2)
