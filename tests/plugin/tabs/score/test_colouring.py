"""The colours of a scored slide's nuclei, in the layer and under other tabs."""

import numpy as np
import pytest
import shapely

from gestures import click_slide
from made.stains import ihc_slide
from napari_pluto.colours import GRADE_COLOURS, GREEN, class_colour
from napari_pluto.plugin.canvas.heatmap import Heatmap
from napari_pluto.plugin.layers import palette
from napari_pluto.plugin.layers.colouring import Colouring
from napari_pluto.plugin.layers.overlay import Overlay
from napari_pluto.storage.embeddings.tiles import Tiles
from napari_pluto.storage.nuclei.table import NucleusLoader

from .scored import PATIENCE, colour_at, scored, settle


def test_the_correct_tab_shows_the_types_and_no_heatmap(qtbot, panel):
    document, tab = scored(qtbot, panel, is_typed=True), panel.correcting
    heatmap, tumour, stromal = Heatmap(document, "Classes"), class_colour("tumour"), class_colour("stromal")
    heatmap.show_classes(Tiles(np.zeros((1, 2)), 400, 400), np.zeros(1, int), [tumour])
    panel.show_tab("Correct")
    qtbot.waitUntil(lambda: [colour_at(document, x, 40) for x in (80, 200)] == [tumour, stromal], timeout=PATIENCE)
    assert [entry[0] for entry in tab.classes.list.entries] == ["nucleus", "tumour", "stromal"]
    assert not heatmap.is_shown
    heatmap.set_shown(True)  # As a job does when it ends.
    assert not heatmap.is_shown
    tab.classes.pick(1)
    click_slide(qtbot, panel, (200, 40))
    qtbot.waitUntil(lambda: colour_at(document, 200, 40) == tumour, timeout=PATIENCE)
    panel.show_tab("Segment")
    assert (heatmap.is_shown, document.nuclei.type_colours) == (True, {})


def test_the_cases_tab_shows_the_grades_and_starts_no_job(qtbot, panel):
    document = scored(qtbot, panel, is_typed=True)
    panel.show_tab("Segment")
    qtbot.waitUntil(lambda: colour_at(document, 200, 40) == GREEN, timeout=PATIENCE)
    document.nuclei.corrections.add([shapely.Point(220, 60).buffer(7)])  # The Score tab would have it typed.
    document.show_corrections()
    panel.show_tab("Cases")
    settle(qtbot, panel)
    assert [colour_at(document, x, 40) for x in (80, 120, 160, 200)] == list(GRADE_COLOURS)
    assert not panel.requests


def test_a_colouring_shows_on_every_level_and_new_colours_draw_nothing_again(tmp_path, monkeypatch):
    _, store = ihc_slide(tmp_path / "a.png", tmp_path, columns=2, rows=1, step=300)
    overlay, table = Overlay(40_000, 40_000, 0.5, pytest.fail), NucleusLoader(store).load()
    overlay.show(store)
    overlay.put({tile: store.summary(tile) for tile in store.tiles()})

    def codes_on_each_level(codes, is_shown=None):
        overlay.colour(Colouring(table, np.array(codes), np.zeros((9, 3), np.uint8), is_shown))
        drawings = [level[:700, :1300] for level in overlay.levels]
        return {tuple(np.unique((labels[labels > 0] - 1) % palette.SIZE).tolist()) for labels in drawings}

    assert codes_on_each_level([3, 5], np.array([False, True])) == {(5,)}
    assert codes_on_each_level([3, 5]) == {(3, 5)}
    monkeypatch.setattr(overlay, "_draw_block", pytest.fail)
    assert codes_on_each_level([8, -1]) == {(8, palette.GREY)}
