import csv
import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from shapely.geometry import shape

from made import features
from made.results import made_store, squares
from napari_pluto import PlutoError, Segmentation
from napari_pluto.geometry import Box
from napari_pluto.storage.objects.density import Density, DensityGrid
from napari_pluto.storage.objects.objects import measure
from napari_pluto.storage.objects.rings import fill, rings_of
from napari_pluto.storage.objects.store import ObjectStore, StoredTile, open_store
from napari_pluto.storage.segmentation.export import export

HALF = shapely.box(1000, 0, 1500, 1000)


@pytest.fixture
def store(tmp_path):
    store, random = made_store(tmp_path, 3000, 1000), np.random.default_rng(0)
    store.write((0, 0), StoredTile(squares(*random.uniform(0, 980, (300, 2))), None))
    store.write((1, 0), StoredTile(squares(*random.uniform((1000, 0), (1480, 980), (200, 2))), HALF))
    store.write((2, 0), StoredTile(squares(), None))
    return store


def count(store):
    """As another process would find it."""
    return len(Segmentation(open_store(store.folder)))


def forbid_reading(monkeypatch):
    monkeypatch.setattr(ObjectStore, "read", lambda *_: pytest.fail("A whole tile was read."))


def test_counting_and_planning_read_no_geometry(store, monkeypatch):
    region, centres = shapely.Point(700, 500).buffer(450), Segmentation(store).table().select(["x", "y"])
    forbid_reading(monkeypatch)
    store = open_store(store.folder)
    assert [store.covered((column, 0)) for column in range(4)] == [None, HALF, None, shapely.Polygon()]
    assert len(Segmentation(store)) == 500
    assert len(Segmentation(store, region)) == shapely.contains_xy(region, *map(np.array, centres)).sum()
    assert len(Segmentation(store, shapely.box(-9, -9, 3000, 1009))) == 500
    assert len(Segmentation(store, shapely.Polygon())) == 0


@pytest.mark.parametrize(
    "spoil",
    [lambda text: b"", lambda text: text[:-40], lambda text: text.replace(b",300,", b",301,"), lambda text: text[::-1]],
    ids=["emptied", "torn", "altered", "noise"],
)
def test_a_spoilt_index_is_not_believed_and_mends_itself(store, monkeypatch, spoil):
    (index,) = store.folder.glob("index-*")
    index.write_bytes(spoil(index.read_bytes()))
    assert count(store) == 500
    forbid_reading(monkeypatch)
    assert count(store) == 500


def test_results_open_where_no_index_can_be_kept(store):
    (index,) = store.folder.glob("index-*")
    index.unlink()
    index.mkdir()  # Unlike permissions, this stops root too.
    assert count(store) == 500
    assert open_store(store.folder).covered((1, 0)) == HALF


def test_tiles_that_a_script_changes_behind_the_index_are_counted_anew(store):
    first, second, _ = sorted(store.folder.glob("tiles/*.parquet"))
    pq.write_table(pq.read_table(first).slice(0, 7), first)
    assert len(Segmentation(store)) == count(store) == 207
    shutil.copy(first, first.with_name("00001_00000.parquet"))
    second.unlink()
    assert len(Segmentation(store)) == count(store) == 14


@pytest.mark.parametrize("keeps_its_time", [False, True])
def test_a_tile_with_one_wrong_byte_is_done_again(store, keeps_its_time):
    path = store.folder / "tiles" / "00000_00000.parquet"
    before, content = path.stat(), bytearray(path.read_bytes())
    content[pq.read_metadata(path).row_group(0).column(9).data_page_offset + 2000] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns + (0 if keeps_its_time else 10**9)))
    if keeps_its_time:
        with pytest.raises(PlutoError, match="damaged"):
            open_store(store.folder).read((0, 0))
    assert store.covered((0, 0)).is_empty


def test_exports_hold_a_regions_rows_and_report_progress(store, tmp_path):
    nuclei, calls = Segmentation(store, shapely.box(500, 0, 1200, 600)), []
    nuclei.export(tmp_path / "a.geojson", lambda *call: calls.append(call))
    nuclei.export(tmp_path / "a.csv")
    assert calls == [(0, 2), (1, 2)]
    assert [shape(each["geometry"]) for each in features(tmp_path / "a.geojson")] == list(nuclei.polygons())
    rows = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert [float(row["x"]) for row in rows] == nuclei.table()["x"].to_pylist() != []


@pytest.mark.parametrize("hole", [shapely.Polygon(), shapely.box(4, 4, 5, 5)])
def test_geojson_keeps_every_digit_and_any_hole(tmp_path, hole):
    polygons = [shapely.box(-0.25, 1e-7, 199_999.99, 1 / 3), shapely.box(0, 0, 9, 9).difference(hole)]
    export([squares(), measure(np.array(polygons), 'a "b"', 0.5, 1)], tmp_path / "a.geojson")
    assert [shape(each["geometry"]) for each in features(tmp_path / "a.geojson")] == polygons


@pytest.mark.parametrize(("width", "mpp"), [(4112, 0.25), (3000, 0.5), (150_000, 0.5)])
def test_an_even_spread_has_its_density_up_to_the_slides_edges(width, mpp):
    grid, gap = DensityGrid(width, 2000, mpp), 4 / mpp
    density = Density(grid)
    density.add(grid.tally(np.mgrid[gap / 2 : width : gap, gap / 2 : 2000 : gap].reshape(2, -1).T))
    assert density.per_mm2(Box(0, 0, width, 2000), (50, 70)) == pytest.approx(62_500, rel=0.06)
    assert not density.per_mm2(Box(width + 1, 0, width + 99, 99), (5, 5)).any()


@pytest.mark.parametrize("pixels", [20, 300])
def test_a_density_map_adds_up_to_the_count_and_centres_on_the_objects(pixels):
    centres = np.random.default_rng(0).normal((5000, 3000), 500, (4000, 2))
    grid = DensityGrid(10_000, 10_000, 0.25)
    density = Density(grid)
    density.add(grid.tally(centres))
    counts = density.per_mm2(Box(0, 0, 10_000, 10_000), (pixels, pixels)) * (2.5 / pixels) ** 2
    places = (np.arange(pixels) + 0.5) * 10_000 / pixels
    assert counts.sum() == pytest.approx(4000, rel=0.01)
    assert [np.average(places, weights=counts.sum(axis=axis)) for axis in (0, 1)] == pytest.approx(
        centres.mean(axis=0), abs=10
    )


@given(st.integers(0, 10_000), st.booleans(), st.sampled_from([0, 1]))
def test_filled_rings_are_the_pixels_whose_centres_shapely_finds_inside(seed, has_holes, byte_order):
    random, polygons = np.random.default_rng(seed), []
    for centre in np.mgrid[0:90:30, 0:60:30].reshape(2, -1).T:
        turns = np.exp(2j * np.pi * np.arange(12) / 12) * random.uniform(5, 14, 12)
        polygon = shapely.Polygon(centre + np.column_stack([turns.real, turns.imag]))
        polygons.append(polygon.difference(shapely.Point(centre).buffer(3.1)) if has_holes else polygon)
    labels, left, top = np.zeros((50, 40), int), *random.uniform(-10, 10, 2)
    wkb = pa.array(shapely.to_wkb(polygons, byte_order=byte_order), pa.binary())[1:]
    fill(labels, Box(left, top, left + 60, top + 40), rings_of(wkb), np.arange(1, 6))
    x, y = np.meshgrid(left + (np.arange(40) + 0.5) * 1.5, top + (np.arange(50) + 0.5) * 0.8)
    assert (labels == sum(number * shapely.contains_xy(polygons[number], x, y) for number in range(1, 6))).all()
