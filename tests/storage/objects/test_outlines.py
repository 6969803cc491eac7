import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage
from skimage.measure import find_contours, regionprops

from made import discs
from napari_pluto import Box
from napari_pluto.storage.objects.outlines import rasterise, trace
from napari_pluto.storage.objects.pixel_sides import find_runs
from napari_pluto.storage.objects.rings import wkb_of


@given(arrays(np.int32, (12, 12), elements=st.integers(0, 3), fill=st.nothing()), st.floats(0.02, 4))
def test_any_map_gives_valid_polygons(labels, scale):
    box = Box(100_000, 7, 100_012, 19).scaled(scale, scale)
    polygons = trace(labels, box, box)
    assert shapely.is_valid(polygons).all()
    assert all(polygon.geom_type == "Polygon" for polygon in polygons)
    assert (shapely.get_coordinates(polygons) == shapely.get_coordinates(polygons).round(2)).all()


@given(st.integers(0, 1000))
def test_a_polygon_holds_exactly_its_pixels(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(40, 50)), 1.5)
    labels, count = ndimage.label(ndimage.binary_fill_holes(noise > 0.1), np.ones((3, 3)))
    box = Box(10, 20, 60, 60)
    assert (rasterise(trace(labels, box, box), np.arange(1, count + 1), box, labels.shape) == labels).all()


@given(arrays(np.int32, (9, 11), elements=st.integers(0, 3), fill=st.nothing()))
def test_outlines_and_centres_are_scikit_images(labels):
    runs, objects = find_runs(labels), regionprops(labels)
    assert runs.centres() == pytest.approx(np.reshape([each.centroid[::-1] for each in objects], (-1, 2)) + 0.5)
    points, offsets = runs.outer_rings(np.ones(len(objects), bool))
    for corners, each in zip(np.split(points, offsets)[1:-1], objects, strict=True):
        contours = find_contours(np.pad(labels == each.label, 1), 0.5, fully_connected="high")
        rings = [shapely.Polygon(contour[:, ::-1] - 0.5) for contour in contours]
        assert any(ring.equals(shapely.Polygon(corners)) for ring in rings)
        assert shapely.Polygon(corners).area == max(ring.area for ring in rings)


def test_a_small_nucleus_keeps_its_area():
    _, labels = discs([(20.3, 20.1)], (40, 40), radius=6)
    (polygon,) = trace(labels, Box(0, 0, 40, 40), Box(0, 0, 40, 40))
    assert polygon.area == pytest.approx(labels.sum(), rel=0.02)


@given(st.integers(0, 1000))
def test_rasterising_agrees_with_shapely(seed):
    random = np.random.default_rng(seed)
    polygon = shapely.MultiPoint(random.uniform(-10, 40, (6, 2))).buffer(9).union(shapely.box(3.2, 3.2, 9.1, 9.1))
    polygon = polygon.difference(shapely.Point(random.uniform(5, 25, 2)).buffer(3))
    parts = shapely.get_parts(polygon)
    rows, columns = np.indices((15, 60))
    drawn = rasterise(parts, np.ones(len(parts), int), Box(0, 0, 30, 30), (15, 60))
    assert (drawn == shapely.contains_xy(polygon, (columns + 0.5) / 2, (rows + 0.5) * 2)).all()


def test_polygons_are_written_as_shapely_writes_them():
    plain = [shapely.box(0, 0, 9.25, 9), shapely.Point(1, 2).buffer(3)]
    odd = [plain[0] - shapely.box(1, 1, 2, 2), shapely.Polygon(), shapely.MultiPolygon(plain), None]
    for shapes in ([], plain, *([*plain, each] for each in (*odd, shapely.force_3d(plain[0])))):
        assert wkb_of(np.array(shapes, object)).to_pylist() == [shapely.to_wkb(each) for each in shapes]
