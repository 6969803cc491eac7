"""HALO's and NDP.view's files, the formats that are only named, and GeoJSON's limits."""

import io
import json
import math
import tracemalloc
import zipfile

import numpy as np
import openslide
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

import made.slides
import napari_pluto as pluto
from made.annotations import asap, feature, freehand, halo_layer, imagescope_layer, ndpa, square
from napari_pluto.storage.annotations import xml_tags
from napari_pluto.storage.annotations.geojson import json_stream

OFFSET = (4_000_000, -1_500_000)


def written(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def test_halos_types_are_read(tmp_path):
    box, hole = ("Rectangle", False, [(100, 100), (0, 0)]), ("Polygon", True, square(40, 40, 20))
    others = ("Ellipse", False, [(0, 0), (60, 80)]), ("Ruler", False, [(0, 0), (3, 4)]), ("Pin", False, [(-6, 7)])
    text = f"<Annotations>{halo_layer('Tumor', box, hole)}{halo_layer('Layer 1', *others)}</Annotations>"
    ring, oval, ruler, pin = pluto.read_annotations(written(tmp_path / "a.annotations", text))
    assert ring.geometry.equals(shapely.box(0, 0, 100, 100) - shapely.box(40, 40, 60, 60))
    assert (ring.class_name, ring.class_colour, oval.class_name) == ("Tumor", (255, 255, 0), "Layer 1")
    assert oval.geometry.area == pytest.approx(math.pi * 30 * 40, rel=1e-3)
    assert (ruler.geometry.length, pin.geometry.wkt) == (5, "POINT (-6 7)")


def test_on_a_mirax_scan_halo_counts_from_a_whole_tile_and_imagescope_does_not(tmp_path):
    slide = pluto.open_slide(made.slides.write_mrxs(tmp_path / "a.mrxs", np.zeros((256, 256, 3), np.uint8), 256, 64))
    layers = halo_layer("a", ("Polygon", False, square(10, 74, 5))), imagescope_layer("", (0, False, square(10, 10, 5)))
    for layer in layers:
        (each,) = pluto.read_annotations(written(tmp_path / "a.xml", f"<Annotations>{layer}</Annotations>"), slide)
        assert each.geometry.bounds == (10, 10, 15, 15)


def test_ndp_views_shapes_land_where_openslides_properties_put_them(tmp_path):
    scan = made.slides.write_ndpi(tmp_path / "a.ndpi", np.zeros((256, 512, 3), np.uint8), OFFSET)
    with openslide.OpenSlide(scan) as oracle:
        centre = np.array([int(oracle.properties[f"hamamatsu.{axis}OffsetFromSlideCentre"]) for axis in "XY"])
        step = 1000 * float(oracle.properties["openslide.mpp-x"])
        corner = centre - step * np.array(oracle.dimensions) / 2

    def nm(*points):
        return (corner + step * np.array(points)).astype(int).tolist()

    (x, y), (x2, y2) = nm((100, 50), (103, 54))
    text = ndpa(
        ("Tumour", "freehand", freehand(nm(*square(10, 20, 30)))),
        ("", "freehand", freehand(nm((0, 0), (9, 0), (9, 9)), is_closed=False)),
        ("", "circle", f"<x>{x}</x><y>{y}</y><radius>{20 * step:.0f}</radius>"),
        ("", "pin", f"<x>{x}</x><y>{y}</y><icon>pinred</icon>"),
        ("", "linearmeasure", f"<x1>{x}</x1><y1>{y}</y1><x2>{x2}</x2><y2>{y2}</y2>"),
    )
    path = written(tmp_path / "a.ndpi.ndpa", text)
    for slide in (pluto.open_slide(scan, mpp=1), None):
        area, line, circle, pin, ruler = pluto.read_annotations(path, slide)
        assert (area.geometry.bounds, area.class_name) == (pytest.approx((10, 20, 40, 50)), "Tumour")
        assert circle.geometry.bounds == pytest.approx((80, 30, 120, 70))
        assert (line.geometry.length, ruler.geometry.length, pin.geometry.x) == pytest.approx((18, 5, 100))
    scan.unlink()
    with pytest.raises(pluto.PlutoError, match="only the NDPI that it was drawn on"):
        pluto.read_annotations(path)


def zipped(name, content):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return file.getvalue()


ROI = b"Iout\0\xe4\0\0" + bytes(56)
ELEMENTS = [{"type": "polyline", "closed": True, "points": [[0, 0, 0], [9, 0, 0], [9, 9, 0]]}]
COCO = [{"image_id": 1, "category_id": 1, "segmentation": [[0, 0, 9, 0, 9, 9]]}]


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("a.xml", '\ufeff<?xml version="1.0"?><session software="PathCore"><image/></session>', "Sedeen"),
        ("a.xml", '<annotations><version>1.1</version><image id="0"><box/></image></annotations>', "CVAT"),
        ("a.json", json.dumps({"name": "a", "elements": ELEMENTS}), "DSA"),
        ("a.json", json.dumps([{"_id": "1", "annotation": {"elements": ELEMENTS}}]), "DSA"),
        ("a.json", json.dumps({"images": [], "annotations": COCO, "categories": []}), "COCO"),
        ("a.json", json.dumps(COCO), "COCO"),
        ("a.roi", ROI, "ImageJ"),
        ("RoiSet.zip", zipped("0001-0002.roi", ROI), "ImageJ"),
        ("data.qpdata", b"\xac\xed\0\5", "QuPath project"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 15 else "",
)
def test_a_format_that_is_not_read_is_named_with_the_way_round(tmp_path, name, content, named):
    with pytest.raises(pluto.PlutoError, match=f"{named}.*GeoJSON") as refusal:
        pluto.read_annotations(written(tmp_path / name, content))
    assert "again" not in str(refusal.value)


def test_geojson_with_another_formats_words_is_still_read(tmp_path):
    content = feature(shapely.box(0, 0, 9, 9), category_id=1, elements="a")
    assert len(pluto.read_annotations(written(tmp_path / "a.json", json.dumps(content)))) == 1


@pytest.mark.parametrize(
    ("given_class", "classification"),
    [("Tumor:Positive", ["Tumor", "Positive"]), ("a : b:", ["a", "b"]), ("Tumor:", "Tumor"), ("a\nb", "a b")],
)
def test_no_class_is_written_with_a_colon_or_a_line_break(tmp_path, given_class, classification):
    pluto.write_annotations([pluto.Annotation(shapely.box(0, 0, 9, 9), given_class)], tmp_path / "a.geojson")
    found = json.loads((tmp_path / "a.geojson").read_text())["features"][0]["properties"]["classification"]
    assert found.get("names", found.get("name")) == classification


def test_xml_that_has_been_read_is_freed():
    file = io.BufferedReader(io.BytesIO(asap(*[("Dot", "None", [(1, 2)])] * 5000).encode()))
    held = [len(tag._element.getparent()) for tag in xml_tags.xml_tags(file, "annotation")]
    assert (len(held), max(held) < 500) == (5000, True)


TEXTS = st.text('{}[]"\\ aé', max_size=40)
VALUES = st.recursive(TEXTS | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner))


@settings(max_examples=60)
@given(st.lists(VALUES, max_size=4), st.integers(1, 9))
def test_a_large_value_is_parsed_as_the_standard_parser_does(values, chunk):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "CHUNK_BYTES", chunk)
        patch.setattr(json_stream, "_LARGE_BYTES", 2)
        assert list(json_stream.json_objects(io.StringIO(json.dumps(values, ensure_ascii=False)))) == values


@pytest.mark.parametrize("outer", ['[{"geometry":{"coordinates":%s}}]', '{"type":"Polygon","coordinates":%s}'])
def test_an_object_past_the_limit_is_refused_before_it_is_parsed_or_held(tmp_path, monkeypatch, outer):
    path = written(tmp_path / "a.geojson", outer % f"[[{'[1234.5,6789.5],' * 500_000}[0,0]]]")
    monkeypatch.setattr(json_stream, "MAX_OBJECT_BYTES", 7_000_000)
    monkeypatch.setattr(json_stream, "_LARGE_BYTES", 1000)
    tracemalloc.start()
    with pytest.raises(pluto.PlutoError, match="one object takes more than 7 MB"):
        pluto.read_annotations(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size
