import csv
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import shapely
from shapely.geometry import shape

import napari_pluto as pluto
from made import features, tissue, write_pyramid
from napari_pluto.analysis.regions import read_region
from napari_pluto.atomic import replacing
from napari_pluto.slide.opening import array_slide
from napari_pluto.storage.objects.objects import measure
from napari_pluto.storage.objects.store import open_store
from napari_pluto.storage.segmentation.export import export


@pytest.fixture
def slide(tmp_path):
    return pluto.open_slide(write_pyramid(tmp_path / "case.tif", np.tile(tissue(100), (1, 11, 1))))


def test_three_calls_give_files_that_qupath_and_a_spreadsheet_take(slide, tmp_path):
    nuclei = pluto.segment(slide, "nuclei")
    nuclei.export(tmp_path / "case.geojson")
    nuclei.export(tmp_path / "case.csv")
    rows = list(csv.DictReader((tmp_path / "case.csv").read_text().splitlines()))
    assert len({row["id"] for row in rows}) == len(nuclei) > 50
    for feature, row in zip(features(tmp_path / "case.geojson"), rows, strict=True):
        polygon, (ring,) = shape(feature["geometry"]), feature["geometry"]["coordinates"]
        assert polygon.is_valid
        assert ring[0] == ring[-1]
        assert feature["properties"] == {
            "objectType": "detection",
            "classification": {"name": "nucleus", "color": [0, 255, 80]},
            "measurements": {"area_um2": pytest.approx(polygon.area / 4, abs=0.001)},
        }
        assert (float(row["x"]), float(row["y"])) == pytest.approx(polygon.centroid.coords[0], abs=0.01)
    tile = pq.read_table(next(nuclei.store.folder.glob("tiles/*.parquet")))
    assert json.loads(tile.schema.metadata[b"geo"])["columns"]["geometry"]["encoding"] == "WKB"


def test_a_stopped_or_damaged_run_is_finished_with_the_same_result(slide, tmp_path):
    def stop(done, total):
        if done:
            raise KeyboardInterrupt

    expected = pluto.segment(slide, out=tmp_path / "whole").table()
    with pytest.raises(KeyboardInterrupt):
        pluto.segment(slide, on_progress=stop)
    calls = []
    nuclei = pluto.segment(slide, on_progress=lambda *call: calls.append(call))
    assert calls == [(0, 1), (1, 1)]
    assert nuclei.table() == expected
    next(nuclei.store.folder.glob("tiles/*.parquet")).write_bytes(b"PAR1")
    with pytest.raises(pluto.PlutoError, match="damaged"):
        nuclei.table()
    assert pluto.segment(slide).table() == expected


def test_regions_add_up_to_the_whole(slide, tmp_path):
    left, right = shapely.box(0, 0, 250, 200), shapely.box(250, 0, 1100, 200)
    first = pluto.segment(slide, region=left)
    assert len(pluto.Segmentation(first.store)) == len(first) > 0
    second = pluto.segment(slide, region=right)
    whole = pluto.segment(slide, out=tmp_path / "whole")
    assert len(first) + len(second) == len(whole)
    assert pluto.Segmentation(first.store).table() == whole.table()
    with pytest.raises(pluto.PlutoError, match="outside"):
        pluto.segment(slide, region=shapely.box(1900, 0, 1999, 99))


def test_another_mpp_never_reuses_results_and_a_newer_format_is_refused(slide):
    region = shapely.box(0, 0, 50, 50)
    store = pluto.segment(slide, region=region).store
    assert pluto.segment(slide.with_mpp(0.25), region=region).store.folder != store.folder
    manifest = store.folder / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(pluto.PlutoError, match="newer"):
        open_store(store.folder)


def test_glass_exports_as_an_empty_collection(tmp_path):
    glass = write_pyramid(tmp_path / "glass.tif", np.full((64, 64, 3), 244, np.uint8))
    pluto.segment(glass).export(tmp_path / "glass.geojson")
    assert features(tmp_path / "glass.geojson") == []


def test_a_class_name_stays_text_and_a_slide_is_never_the_target(tmp_path):
    objects = measure(np.array([shapely.box(0, 0, 2, 2)]), "=1+1", 0.5, first_id=1)
    export([objects], tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().splitlines()[1] == "1,'=1+1,1.0,1.0,1.0"
    with pytest.raises(pluto.PlutoError, match="geojson"):
        export([objects], tmp_path / "a.svs")


def test_a_full_disk_leaves_the_old_file(tmp_path):
    def fill_disk():
        with replacing(tmp_path / "a.csv") as scratch:
            scratch.write_text("half")
            raise OSError(28, "No space left on device")

    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(OSError, match=r"a\.csv"):
        fill_disk()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("name", ["brush", "ellipse", "polygon", "rectangle", "wand"])
def test_qupaths_own_regions_open(data, name):
    path = data / "annotations" / "qupath" / f"qupath-{name}.json"
    content = json.loads(path.read_bytes())
    (feature,) = content if isinstance(content, list) else content.get("features", [content])
    assert pluto.read_annotations(path).objects[0].geometry.area == pytest.approx(shape(feature["geometry"]).area)


@pytest.mark.parametrize(
    "text", ["", "[" * 100_000, '{"type": "Point", "coordinates": [1, 2]}', '{"type": "Polygon"}'], ids=range(4)
)
def test_a_file_without_regions_is_named(tmp_path, text):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(pluto.PlutoError, match=r"r\.json"):
        read_region(tmp_path / "r.json", array_slide(np.zeros((9, 9, 3), np.uint8), 0.5, "a"))
