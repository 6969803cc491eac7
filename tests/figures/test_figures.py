import re
import tracemalloc
from concurrent.futures import CancelledError
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image
from scipy import ndimage

import napari_pluto as pluto
from made.maps import blobs, stored_map
from made.projects import write_region
from made.stains import grid_of_nuclei, ihc_slide
from napari_pluto import PlutoError
from napari_pluto.colours import GRADE_COLOURS, GREEN, GREY_COLOUR, class_colours
from napari_pluto.figures.legend import Note, Swatches, legend_lines
from napari_pluto.slide.slide import Level, Slide
from napari_pluto.storage.embeddings.tiles import Tiles, TileScores

IHC = pluto.ScoreSettings(has_dab=True)


def plain_slide(width, height, mpp=0.25):
    """A pyramid of one colour, which is in no file."""

    def read(rows, columns):
        return np.full((rows.stop - rows.start, columns.stop - columns.start, 3), 200, np.uint8)

    levels = tuple(Level(width // step, height // step, read) for step in (1, 4, 16, 64) if step < height)
    return Slide(Path("plain.tif"), None, mpp, levels)


def is_colour(picture, colour):
    return (np.asarray(picture) == colour).all(axis=-1)


def bar_length(picture):
    """That of the widest black shape."""
    shapes = ndimage.find_objects(ndimage.label(np.asarray(picture).max(axis=-1) < 10)[0])
    return max(columns.stop - columns.start for _, columns in shapes)


@pytest.mark.parametrize(("span", "mpp", "bar_um"), [(777, 0.25, 20), (3001, 0.499, 200), (99_000, 0.2527, 5000)])
def test_the_scale_bar_of_a_4000_px_figure_is_right(span, mpp, bar_um):
    slide, region = plain_slide(100_000, 20_000, mpp), (5.5, 0, 5.5 + span, span / 10)
    picture = pluto.figure(slide, region=region, width=4000, show="none")
    assert picture.size == (4000, 400)
    assert bar_length(picture) * span * mpp / 4000 == pytest.approx(bar_um, rel=0.002)


def test_memory_goes_by_the_figure_and_not_by_the_slide():
    def peak(side):
        tracemalloc.start()
        pluto.figure(plain_slide(side, side), width=600, show="none")
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(600)
    assert peak(64_000) < 1.2 * peak(4000)


def test_nuclei_are_drawn_where_they_are_in_their_grades_colours(run):
    slide, _ = ihc_slide(Path("a.png"), "out")
    assert is_colour(pluto.figure(slide, out="out", width=880), GREEN).any()
    pluto.score(slide, types=None, settings=IHC, out="out")
    write_region("row.geojson", shapely.box(20, 20, 240, 180))
    assert run("figure", "a.png", "--out", "out", "--to", "f.png", "--region", "row.geojson", "--width", 1100)[0] == 0
    picture = Image.open("f.png")
    assert (picture.width, round(picture.info["dpi"][0]), picture.info["Description"]) == (
        1100,
        300,
        "0.1 um per pixel",
    )
    turns = np.linspace(0, 2 * np.pi, 12)
    for centre, grade in zip(shapely.centroid(grid_of_nuclei()[:5]), (0, 0, 1, 2, 3), strict=True):
        x, y = (5 * (at - 20 + 9 * wave(turns)) for at, wave in ((centre.x, np.cos), (centre.y, np.sin)))
        assert is_colour(picture, GRADE_COLOURS[grade])[y.astype(int), x.astype(int)].all()
    assert all(is_colour(picture, colour)[800:].any() for colour in GRADE_COLOURS)
    around = np.asarray(picture)[50:150, 50:150].reshape(-1, 3)
    assert len(np.unique(around[around[:, 2] > 250], axis=0)) > 5  # The line's edges are blended.

    whole = pluto.score(slide, types=None, settings=pluto.ScoreSettings(has_dab=True, cell_expansion_um=3), out="out")
    cells = is_colour(pluto.figure(slide, show=whole, region=(180, 20, 220, 60), width=1600), GRADE_COLOURS[3])
    edges = np.flatnonzero(np.diff(cells[800])).reshape(-1, 2).mean(axis=1) / 40 - 20
    assert edges == pytest.approx([-15, -9, 9, 15], abs=0.5)

    dots = pluto.figure(slide, out="out", width=200, legend=False)
    assert dots.size == (200, 200)
    assert is_colour(dots, GRADE_COLOURS[3])[round(40 / 2.2), round(200 / 2.2)]


def test_maps_cover_their_own_squares(tmp_path):
    labels, options = blobs((300, 280)), {"opacity": 1, "scale_bar": False, "legend": False}
    found, slide = stored_map(tmp_path, labels), plain_slide(2240, 2400, 0.5)
    colours = np.array([(200, 200, 200), *found.colours.values()])
    assert np.array_equal(
        pluto.figure(slide, show=found, width=1120, **options), colours[labels.repeat(4, 0).repeat(4, 1)]
    )
    part = pluto.figure(slide, show=found, region=(800, 400, 2240, 2400), width=360, **options)
    assert np.array_equal(np.asarray(part)[::2, ::2], colours[labels[50:, 100:]])

    values, unknown = np.array([[1, 0], [0, 1], [np.nan, np.nan]]), np.array([False, False, True])
    scores = TileScores(Tiles(np.array([(0.0, 0), (100, 0), (100, 200)]), 300, 100), ("a", "b"), values, unknown)
    result = pluto.Classification(scores, None, (), "tiles")
    picture = pluto.figure(slide, show=result, region=(0, 0, 400, 400), width=400, **options)
    for colour, (x, y) in zip([*class_colours("ab").values(), GREY_COLOUR], scores.tiles.square_corners, strict=True):
        rows, columns = np.nonzero(is_colour(picture, colour))
        assert (columns.min(), rows.min(), len(rows)) == (x, y, 100**2)


def test_long_names_stay_within_the_legend():
    names = {"a\nb $x^2$ " * 9: (0, 0, 0), "w" * 90: (9, 9, 9), "": (1, 1, 1)}
    strips = np.vstack(legend_lines([Swatches("t" * 50, names), Note("word " * 40)], 200, 11))
    assert len(strips) > 200
    assert strips[:, -3:].min() == 255


def test_wrong_input_is_refused_and_no_slide_or_old_figure_is_lost(run):
    slide, _ = ihc_slide(Path("a.png"), "out")
    ihc_slide(Path("b.png"), "out", dabs=0)
    Image.new("RGB", (9, 9)).save("scan.tif")
    for name in ("f.tif", "f.tif", "f.jpg"):
        pluto.figure(slide, name, out="out", width=200, dpi=600)
        assert Image.open(name).info["dpi"] == (600, 600)
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    for options, cause in (
        ({"to": "a.png", "out": "elsewhere", "show": "none"}, "the slide itself"),
        ({"to": "b.png"}, "is a slide of"),
        ({"to": "scan.tif"}, "may be a slide"),
        ({"to": "f.svs"}, "End its name"),
        ({"width": 9000}, "200 to 8,000 px wide, and not 9,000. Give width="),
        ({"region": (500, 0, 600, 99)}, "holds nothing"),
        ({"region": (0, 0, 2, 440)}, "too narrow"),
        ({"show": "grades"}, "some of: nuclei, none."),
        ({"show": "nuclei", "out": "elsewhere"}, "Give out="),
        ({"opacity": 50}, "opacity= from 0 to 1"),
    ):
        with pytest.raises(PlutoError, match=re.escape(cause)):
            pluto.figure(slide, **{"out": "out", "width": 200} | options)

    def cancel(done, total):
        if not total:
            raise CancelledError

    with pytest.raises(CancelledError):
        pluto.figure(slide, "f.tif", out="out", width=300, on_progress=cancel)
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before
    assert not Path("elsewhere").exists()
    code, _, errors = run("figure", "scan.tif", "--out", "out", "--to", "g.png", "--width", 200)
    assert (code, "no scale bar" in errors, "no results" in errors, len(pluto.open_project("out"))) == (
        0,
        True,
        True,
        2,
    )
