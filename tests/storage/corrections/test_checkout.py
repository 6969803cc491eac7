import tempfile
from pathlib import Path

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage import draw, measure

from made.results import made_corrections_in, made_store
from napari_pluto import PlutoError, Segmentation
from napari_pluto.geometry import Box
from napari_pluto.storage.corrections.checkout import MIN_PIECE_PIXELS, check_out
from napari_pluto.storage.corrections.corrected import CorrectedStore
from napari_pluto.storage.objects import objects
from napari_pluto.storage.objects.store import StoredTile

SIDE = 120
DISCS = [shapely.Point(x + 0.37, y + 0.21).buffer(11, 5) for x in (20, 50, 80) for y in (20, 50, 80)]


def shown_with(root, polygons, side=SIDE):
    store = made_store(root, side, side)
    polygons = shapely.transform(np.array(polygons, object), lambda points: points.round(2))
    store.write((0, 0), StoredTile(objects.measure(polygons, "nucleus", 0.25, 1), None))
    return CorrectedStore(store, made_corrections_in(root, side, side))


def outlines(shown):
    return list(Segmentation(shown.store, None, shown.corrections).polygons())


def pixels_of(polygon, step):
    side, (left, top, right, bottom) = int(SIDE / step), (np.array(polygon.bounds) // step).astype(int).clip(0)
    rows, columns = np.mgrid[top : min(bottom + 1, side), left : min(right + 1, side)]
    is_inside = shapely.contains_xy(polygon, (columns + 0.5) * step + 1e-6, (rows + 0.5) * step + 1e-6)
    return frozenset((rows * side + columns)[is_inside].tolist())


dabs = st.tuples(st.integers(10, 90), st.integers(10, 90), st.integers(3, 12), st.integers(0, 4))


@settings(max_examples=25)
@given(st.lists(dabs, max_size=4), st.sampled_from([0.5, 1, 2]), st.integers(0, 25))
def test_what_is_stored_is_what_was_painted_even_across_the_edge(strokes, step, margin):
    with tempfile.TemporaryDirectory() as folder:
        shown = shown_with(Path(folder), DISCS)
        before, checkout = outlines(shown), check_out(shown, Box(margin, margin, 84, 78), step)
        painted = checkout.labels.copy()
        for x, y, radius, number in strokes:
            centre = (np.array([y, x]) - checkout.box.left) / step
            painted[draw.disk(tuple(centre), radius / step, shape=painted.shape)] = number
        checkout.commit(painted)
        after = outlines(shown)

    whole = np.zeros((int(SIDE / step),) * 2, int)
    numbers = {polygon: number for number, polygon in enumerate(checkout.objects.polygons(), start=1)}
    for number, polygon in enumerate(before, start=100):
        whole.put(list(pixels_of(polygon, step)), numbers.get(polygon, number))
    left, top, right, bottom = (round(edge / step) for edge in checkout.box)
    whole[top:bottom, left:right] = painted
    pieces = measure.label(whole, connectivity=1)
    stored = [pixels_of(polygon, step) for polygon in after]
    expected = [frozenset(np.flatnonzero(pieces == each).tolist()) for each in range(1, pieces.max() + 1)]
    expected = [each for each in expected if len(each) >= MIN_PIECE_PIXELS]
    assert len(stored) == len(expected)
    for pixels in expected:  # A pinhole is filled.
        assert any(pixels <= each and len(each - pixels) < 2 * MIN_PIECE_PIXELS for each in stored)
    touched = {*painted[painted != checkout.labels], *checkout.labels[painted != checkout.labels]}
    assert all(polygon in after for polygon in before if numbers.get(polygon) not in touched)


def test_an_object_keeps_its_hole_and_what_a_neighbour_covers(tmp_path):
    shown = shown_with(tmp_path, [])
    ring, neighbour = shapely.box(10, 10, 60, 60).difference(shapely.box(20, 20, 30, 30)), shapely.box(50, 30, 90, 50)
    shown.corrections.add([ring, neighbour], ["gland", "other"])
    checkout = check_out(shown, Box(0, 0, SIDE, SIDE))
    painted = checkout.labels.copy()
    painted[5:10, 10:60] = painted[15, 15]
    checkout.commit(painted, "unused")
    table = shown.corrections.objects()
    assert table.table["class"].to_pylist() == ["other", "gland"]
    assert table.polygons()[1].symmetric_difference(ring.union(shapely.box(10, 5, 60, 10))).area < 2


def test_a_painted_ring_is_a_whole_new_object(tmp_path):
    checkout = check_out(shown := shown_with(tmp_path, []), Box(0, 0, SIDE, SIDE))
    painted = checkout.labels.copy()
    painted[10:40, 10:40], painted[13:37, 13:37] = 1, 0
    checkout.commit(painted, "tumour")
    assert [round(each.area) for each in outlines(shown)] == [pytest.approx(900, abs=1)]


def test_too_much_or_nothing_to_paint_is_refused(tmp_path):
    shown = shown_with(tmp_path, [shapely.box(0, 0, 9000, 9000)], side=10_000)
    for box, cause in ((Box(0, 0, 5000, 5000), "too large"), (Box(-50, -50, -10, -10), "outside the slide")):
        with pytest.raises(PlutoError, match=cause):
            check_out(shown, box)
    checkout = check_out(shown, Box(0, 0, 50, 50))
    with pytest.raises(PlutoError, match="object is too large"):
        checkout.commit(np.zeros_like(checkout.labels))
