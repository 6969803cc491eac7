import os
import re
import subprocess
import sys

import dask.array
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from qtpy.QtCore import Qt

from made import write_pyramid
from made.results import made_store, squares
from napari_pluto import PlutoError, open_slide
from napari_pluto.plugin.layers.overlay import Overlay
from napari_pluto.storage.objects.store import StoredTile


def put(overlay, store, tiles):
    for tile, objects in tiles.items():
        store.write(tile, StoredTile(objects, None))
    overlay.put({tile: store.summary(tile) for tile in tiles})


def overlay_of(store, tiles):
    overlay = Overlay(store.manifest.width, store.manifest.height, store.manifest.mpp, pytest.fail)
    overlay.show(store)
    put(overlay, store, tiles)
    return overlay


@pytest.fixture
def stored(panel, tmp_path):
    """A blank slide of 1 mm², and an empty store for it."""
    path = write_pyramid(tmp_path / "blank.tif", np.full((2000, 2000, 3), 250, np.uint8))
    return path, made_store(panel.controller.project.store(open_slide(path)).folder, 2000, 2000, 0.5)


def test_the_reader_gives_a_lazy_multiscale_layer_in_microns(viewer, cmu):
    (layer,) = viewer.open(cmu, plugin="napari-pluto")
    assert layer.multiscale
    assert all(isinstance(level, dask.array.Array) for level in layer.data)
    assert (tuple(layer.scale), str(layer.units[0])) == ((0.499, 0.499), "micrometer")
    assert viewer.canvas.overlays.scale_bar.visible


def test_the_bundled_sample_is_in_naparis_menu(viewer):
    (layer,) = viewer.open_sample("napari-pluto", "ihc")
    assert layer.data[0].shape == (512, 512, 3)


def test_a_nucleus_in_the_far_corner_is_in_its_place_on_every_level(tmp_path):
    store = made_store(tmp_path, 200_001, 150_003)
    overlay = overlay_of(store, {(0, 0): squares((199_000, 149_000))})
    for level in overlay.levels[:-2]:  # On the last two, one nucleus is too few to tint a pixel.
        step = np.divide((150_003, 200_001), level.shape)
        top, left = np.array([149_008, 199_008]) // step - 100
        window = level[int(top) : int(top) + 200, int(left) : int(left) + 200]
        centre = (np.argwhere(window).mean(axis=0) + 0.5 + [top, left]) * step
        slack = store.density_grid.side / 2 if overlay.shows_density(level.shape) else 0
        assert centre == pytest.approx([149_008, 199_008], abs=step[0] / 2 + slack)
    with pytest.raises(PlutoError, match="too much"):
        np.asarray(overlay.levels[0])


@given(st.slices(300), st.slices(400))
def test_the_overlay_is_indexed_as_an_array_is(tmp_path_factory, rows, columns):
    store, expected = made_store(tmp_path_factory.mktemp("store"), 400, 300), np.zeros((300, 400), bool)
    overlay = overlay_of(store, {})
    assert not overlay.levels[0][rows, columns].any()
    put(overlay, store, {(0, 0): squares((248, 250)), (1, 0): squares((0, 10))})
    expected[250:266, 248:264] = expected[10:26, 0:16] = True
    assert np.array_equal(overlay.levels[0][rows, columns] > 0, expected[rows, columns])


def test_what_is_drawn_piecemeal_while_tiles_change_is_what_is_drawn_afresh(tmp_path):
    store, random = made_store(tmp_path, 40_000, 40_000), np.random.default_rng(0)
    overlay, tiles = overlay_of(store, {}), {}
    for number in range(8):
        tile = number % 3, 0
        corners = random.integers(0, 16, (60, 2)) * 40 + np.array([tile[0] * 640, 0]) + 0.3
        tiles[tile] = squares(*np.unique(corners, axis=0))
        put(overlay, store, {tile: tiles[tile]})
        for level in overlay.levels:
            row, column = random.integers(0, level.shape[0] // 30, 2)
            assert level[row : row + 150, column : column + 150].shape == (150, 150)
    afresh = overlay_of(store, tiles)
    assert overlay.count == sum(map(len, tiles.values()))
    for level, expected in zip(overlay.levels, afresh.levels, strict=True):
        assert expected[:600, :600].any()
        assert np.array_equal(level[:600, :600], expected[:600, :600])


def test_density_shows_from_far_out_on_the_tissue_and_follows_the_store(qtbot, viewer, panel, stored):
    path, store = stored
    # 15,625 a mm², in the top right quarter.
    store.write((1, 0), StoredTile(squares(*np.mgrid[1008:2000:16, 8:1000:16].reshape(2, -1).T - 8), None))
    document = panel.controller.open(path)
    qtbot.waitUntil(lambda: not document.is_loading)
    assert document.nuclei.count == 62 * 62
    assert not panel.results.legend.isVisible()
    viewer.scene.camera.zoom = 1 / 5

    def tinted_quarters():
        picture = viewer.screenshot(canvas_only=True, flash=False)
        row, column = np.floor_divide(picture.shape[:2], 2)
        return [bool(picture[row + y, column + x, 2] < 200) for y in (-50, 50) for x in (-50, 50)]

    assert tinted_quarters() == [False, True, False, False]
    assert panel.results.legend.isVisible()
    viewer.cursor.position = (250, 750)
    shown = re.fullmatch(r"Nuclei here: ([\d,]+) per mm²", panel.results.hover_label.text())
    assert int(shown[1].replace(",", "")) == pytest.approx(15_625, abs=10)

    store.write((0, 1), StoredTile(squares(*np.mgrid[8:1000:16, 1008:2000:16].reshape(2, -1).T - 8), None))
    document.nuclei.show_tiles([(0, 1)])
    qtbot.waitUntil(lambda: not document.is_loading)
    assert tinted_quarters() == [False, True, True, False]
    qtbot.keyClick(viewer.window._qt_viewer.canvas.native, Qt.Key.Key_H)
    assert tinted_quarters() == [False] * 4
    assert not panel.results.legend.isVisible()


def test_an_open_viewer_notices_a_tile_that_a_script_repairs_or_removes(qtbot, panel, stored):
    path, store = stored
    store.write((0, 0), StoredTile(squares((100, 100)), None))
    store.write((1, 0), StoredTile(squares((1500, 100)), None))
    (store.folder / "tiles" / "00000_00000.parquet").write_bytes(b"PAR1")
    document = panel.controller.open(path)
    qtbot.waitUntil(lambda: not document.is_loading)
    assert document.nuclei.count == 1
    assert "00000_00000.parquet is damaged" in panel.message.text()
    store.write((0, 0), StoredTile(squares((100, 100), (200, 200)), None))
    (store.folder / "tiles" / "00000_00001.parquet").unlink()
    qtbot.waitUntil(lambda: document.nuclei.count == 2, timeout=30_000)
    repaired, removed = (document.nuclei.overlay.object_at(*point) for point in ((208, 208), (1508, 108)))
    assert (repaired.table["area_um2"].to_pylist(), removed) == ([16], None)


def test_an_attached_layer_keeps_to_its_slide(qtbot, viewer, panel, stored):
    document = panel.controller.open(stored[0])
    mask = viewer.add_image(np.zeros((10, 10)), scale=(8, 8), translate=(3.75, 23.75), units=("um", "um"))
    document.attach(mask)
    place = document.to_slide(mask.data_to_world((3, 7)))
    document.set_mpp(0.3)
    assert document.to_slide(mask.data_to_world((3, 7))) == pytest.approx(place)
    document.nuclei.show_outlines(False)
    for shown in (False, False, True):
        document.set_shown(shown)
        assert (document.image.visible, mask.visible, document.nuclei.outlines.visible) == (shown, shown, False)
    viewer.layers.remove(document.image)
    qtbot.waitUntil(lambda: len(viewer.layers) == 0)


def test_the_demo_draws_outlines_in_a_fresh_process_without_a_display(tmp_path):
    """Import order can hide the crash of timm beside Mesa, so this starts afresh."""
    environment = {name: value for name, value in os.environ.items() if name not in ("DISPLAY", "XAUTHORITY")}
    command = [sys.executable, "-m", "napari_pluto", "demo", "--screenshot", "out.png"]
    subprocess.run(command, env=environment, cwd=tmp_path, check=True, timeout=300)
    picture = np.asarray(Image.open(tmp_path / "out.png"))
    assert (picture == (0, 255, 80)).all(axis=2).sum() > 10_000
