import numpy as np
from scipy import ndimage

from made import write_pyramid
from napari_pluto.figures.scales import DIVERGING, value_colours
from napari_pluto.plugin.canvas.heatmap import Heatmap
from napari_pluto.plugin.canvas.places import centre_on
from napari_pluto.storage.embeddings.tiles import Tiles

GREEN = [(0, 255, 0)]


def edges(viewer, is_wanted):
    """Top, bottom, left and right on the screen, of the patch of such a colour in the canvas's middle."""
    picture = viewer.screenshot(canvas_only=True, flash=False).astype(int)
    patches, _ = ndimage.label(is_wanted(*np.moveaxis(picture[..., :3], 2, 0)))
    number = patches[picture.shape[0] // 2, picture.shape[1] // 2]
    assert number
    rows, columns = ndimage.find_objects(patches)[number - 1]
    return np.array([rows.start, rows.stop, columns.start, columns.stop])


def assert_covers_the_mark(heatmap, centre, screen_px_a_pixel):
    viewer = heatmap.document.viewer
    viewer.scene.camera.zoom = screen_px_a_pixel / heatmap.document.slide.mpp
    centre_on(heatmap.document, centre)
    heatmap.set_shown(False)
    mark = edges(viewer, lambda red, green, blue: (red > 200) & (green < 128))
    heatmap.set_shown(True)
    assert np.abs(edges(viewer, lambda red, green, blue: (red < 50) & (green > 200)) - mark).max() <= 1


def test_a_cell_lies_on_its_tissue_to_a_screen_pixel(viewer, panel, tmp_path):
    pixels = np.full((704, 24_064, 3), 255, np.uint8)
    cells = np.array([[32, 64], [24_000, 640]])
    for x, y in cells:
        pixels[y : y + 32, x : x + 32] = (255, 0, 0)
    document = panel.controller.open(write_pyramid(tmp_path / "marks.tif", pixels, mpp=0.2527))
    heatmap = Heatmap(document, "Test")
    heatmap.layer.opacity = 1
    heatmap.show_classes(Tiles(cells.astype(float), 32, 32), np.zeros(2, int), GREEN)
    assert_covers_the_mark(heatmap, cells[0] + 16, 12)
    heatmap.show_classes(Tiles(cells - 32.0, 96, 32), np.zeros(2, int), GREEN)
    for zoom in (0.2, 1, 12):
        assert_covers_the_mark(heatmap, cells[1] + 16, zoom)
    assert [heatmap.tile_at(x, 650) for x in (-1e9, 23_999.9, 24_000, 24_031.9, 24_032)] == [None, None, 1, 1, None]

    document.set_mpp(0.61)
    assert_covers_the_mark(heatmap, cells[1] + 16, 12)
    # Far more cells than a texture can hold, of which only the mark's are green.
    corners = np.mgrid[0:24_064:0.5, 640:672:0.5].reshape(2, -1).T
    corners = corners[(corners[:, 0] < 1) | (corners[:, 0] > 23_000)]
    heatmap.show_classes(Tiles(corners, 0.5, 0.5), np.where(np.abs(corners[:, 0] - 24_015.75) < 16, 0, -1), GREEN)
    assert heatmap.layer.data.shape[1] > 2**15
    assert_covers_the_mark(heatmap, cells[1] + 16, 12)


def test_squares_at_the_edge_end_with_the_slide(viewer, panel, tmp_path):
    document = panel.controller.open(write_pyramid(tmp_path / "red.tif", np.full((300, 400, 3), (255, 0, 0), np.uint8)))
    heatmap = Heatmap(document, "Test")
    heatmap.layer.opacity = 1
    heatmap.show_classes(Tiles(np.mgrid[-56:400:224, -56:300:224].reshape(2, -1).T, 224, 224), np.zeros(6, int), GREEN)
    assert_covers_the_mark(heatmap, (200, 150), 1)


def test_one_heatmap_shows_at_a_time_under_the_outlines_and_goes_with_its_slide(qtbot, viewer, panel, tmp_path):
    paths = [write_pyramid(tmp_path / f"{grey}.tif", np.full((64, 64, 3), grey, np.uint8)) for grey in (100, 200)]
    document, tiles = panel.controller.open(paths[0]), Tiles(np.zeros((1, 2)), 32, 32)
    first, second = Heatmap(document, "First"), Heatmap(document, "Second")
    for heatmap in (first, second):
        heatmap.show_colours(tiles, np.array(GREEN, np.uint8))
    assert list(viewer.layers) == [document.image, first.layer, second.layer, document.nuclei.outlines]
    assert (first.is_shown, second.is_shown) == (False, True)
    first.layer.visible = True
    assert (first.is_shown, second.is_shown) == (True, False)
    viewer.layers.remove(first.layer)
    first.set_shown(True)
    assert first.is_shown

    panel.controller.open(paths[1])
    second.show_colours(tiles, np.array(GREEN, np.uint8))
    assert (first.is_shown, second.is_shown) == (False, False)
    panel.controller.open(paths[0])
    assert (first.is_shown, second.is_shown) == (False, True)
    viewer.layers.remove(document.image)
    qtbot.waitUntil(lambda: len(viewer.layers) == 2)


def test_the_diverging_scale_is_clear_at_zero_and_alike_on_both_sides():
    values = np.array([-9, -2, -0.5, -0.05, 0, 0.05, 0.5, 2, 9, np.nan])
    colours = value_colours(values, DIVERGING, (-2, 2), None).astype(int)
    assert colours[:-1, 3].tolist() == colours[-2::-1, 3].tolist()
    assert (colours[:, 3] > 0).tolist() == [1, 1, 1, 0, 0, 0, 1, 1, 1, 0]
    assert np.sign(colours[[0, 2, 6, 8], 0] - colours[[0, 2, 6, 8], 2]).tolist() == [-1, -1, 1, 1]
    assert np.flatnonzero(value_colours(values, DIVERGING, (-2, 2), 1)[:, 3]).tolist() == [0, 1, 7, 8]
    assert np.flatnonzero(value_colours(values, "viridis", (-2, 2), 1)[:, 3]).tolist() == [7, 8]
