"""Reading and writing other tools' files."""

import gzip
import json
import math
import tracemalloc
import uuid
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from shapely.geometry import shape

import made.slides
import napari_pluto as pluto
from made.annotations import asap, detection, feature, imagescope_layer, square, write_geojson
from napari_pluto.slide.opening import array_slide
from napari_pluto.storage.annotations import files, label_image, unpacking
from napari_pluto.storage.annotations.geojson import json_stream
from napari_pluto.storage.annotations.model import ConversionNotes

RING = shapely.box(0, 0, 100, 100) - shapely.box(40, 40, 60, 60)
TUMOUR = feature(RING, objectType="detection", classification={"name": "Tumor", "color": [200, 0, 0]})


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.geojson", slide=None):
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return pluto.read_annotations(tmp_path / name, slide)

    return read


def as_qupath_would(path):
    """The features, after the checks on which QuPath's import stops."""
    text = path.read_bytes().decode("utf-8")
    features = json.loads(text, parse_constant=pytest.fail)["features"]
    for each in features:
        properties = each["properties"]
        assert None not in properties.values()
        assert properties["objectType"] in ("annotation", "detection", "cell", "tile")
        assert "id" not in each or uuid.UUID(each["id"])
        assert len(properties.get("classification", {"color": "rgb"})["color"]) == 3
        assert all(map(math.isfinite, properties.get("measurements", {}).values()))
        for geometry in filter(None, (each["geometry"], each.get("nucleusGeometry"))):
            assert geometry["type"] != "GeometryCollection"
            points = shapely.get_coordinates(
                parsed := shapely.from_geojson(json.dumps(geometry))
            )  # Needs closed rings.
            assert parsed.is_valid
            assert (points == points.round(2)).all()
    return features


@st.composite
def shapes(draw):
    """Pixel blobs have holes, islands and parts that touch at a corner; stars have slanted edges."""
    random, kind = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.integers(0, 5))
    if kind < 3:
        x, y = np.nonzero((random.random((7, 7)) < 0.7) | np.eye(7, dtype=bool))
        made = shapely.union_all(shapely.box(x, y, x + 1, y + 1))
    elif kind == 3:
        angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
        made = shapely.Polygon((random.uniform(10, 40, 12) * [np.cos(angles), np.sin(angles)]).T)
        made -= shapely.Point(random.uniform(-3, 3, 2)).buffer(3, 2)
    else:
        points = random.uniform(0, 50, (draw(st.integers(2, 5)), 2))
        made = shapely.LineString(points) if kind == 4 else shapely.MultiPoint(points)
    corner = random.uniform(-10, 200_000, 2).round(2)
    return shapely.transform(made, lambda points: (points + corner).round(2))


CLASSES = {"": None, "Tumor": (200, 0, 0), "Tumor: Positive": (1, 2, 3), '<é & "它" \'>': (0, 255, 7)}


@pytest.mark.parametrize("name", ["a.geojson", "a.geojson.gz", "a.xml"])
@settings(max_examples=25)
@given(st.lists(st.tuples(shapes(), st.sampled_from(list(CLASSES)), st.sampled_from(["annotation", "detection"]))))
def test_export_then_import_gives_the_same_objects_and_classes(tmp_path_factory, name, drawn):
    objects = [pluto.Annotation(each, of, CLASSES[of], kind, f"no. {len(of)}") for each, of, kind in drawn]
    path = tmp_path_factory.getbasetemp() / name
    pluto.write_annotations(objects, path)
    for before, after in zip(objects, pluto.read_annotations(path), strict=True):
        assert after.geometry.equals(before.geometry)
        for field in ("class_name", "class_colour", "object_type", "name"):
            assert getattr(after, field) == getattr(before, field)


@settings(max_examples=40)
@given(st.lists(st.tuples(*[st.integers(0, 12).map(lambda n: n / 300) | st.floats(0, 9)] * 2), min_size=3, max_size=9))
def test_any_scribble_is_written_as_one_feature_that_qupath_takes(tmp_path_factory, corners):
    path = tmp_path_factory.getbasetemp() / "scribble.geojson"
    pluto.write_annotations([pluto.Annotation(shapely.Polygon([*corners, corners[0]]), "a")], path)
    assert len(as_qupath_would(path)) == 1


def test_what_would_stop_qupath_is_mended_and_reported(tmp_path):
    corner_to_corner = shapely.Polygon([(0, 0), (1, 0), (1, 1), (2, 1), (2, 2), (1, 2), (1, 1), (0, 1)])
    objects = [
        pluto.Annotation(corner_to_corner, "Tumor: Positive", measurements={"a": math.nan, "µ": 2}),
        pluto.Annotation(shapely.Polygon([(0, 0), (5, 0), (5, 0.001)])),
        pluto.Annotation(shapely.GeometryCollection([RING, shapely.Point(500, 5)])),
    ]
    notes = " ".join(pluto.write_annotations(objects, tmp_path / "a.geojson"))
    blobs, thread, mixed = as_qupath_would(tmp_path / "a.geojson")
    assert (shape(blobs["geometry"]).area, shape(thread["geometry"]).bounds) == (2, (0, 0, 5, 0))
    assert shape(mixed["geometry"]).equals(RING)
    assert blobs["properties"]["classification"]["names"] == ["Tumor", "Positive"]
    assert blobs["properties"]["measurements"] == {"µ": 2}
    assert all(word in notes for word in ("Repaired", "enclose nothing", "Dropped lines or points", "NaN", "colour"))


@pytest.mark.parametrize(
    "content",
    [
        {"features": [TUMOUR], "type": "FeatureCollection"},
        [TUMOUR],
        TUMOUR,
        json.dumps([TUMOUR], indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
        json.dumps([TUMOUR]).encode("utf-16"),
        gzip.compress(json.dumps([TUMOUR]).encode()),
        feature(RING, object_type="detection", classification={"name": "Tumor", "colorRGB": -3670016}),
        feature(RING, classification={"name": "Tumor", "colorRGB": -3670016}) | {"id": "PathDetectionObject"},
    ],
    ids=["collection", "list", "feature", "windows", "utf-16", "gzip", "0.3", "0.2"],
)
def test_every_form_of_qupaths_geojson_gives_the_same_object(read, content):
    result = read(content)
    assert (list(result), result.notes) == ([pluto.Annotation(RING, "Tumor", (200, 0, 0), "detection")], ())


def test_a_zip_is_read_without_what_macos_adds(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__MACOSX/._a.geojson", b"\0\5")
        archive.writestr("a.geojson", json.dumps([TUMOUR]))
    assert [each.geometry for each in pluto.read_annotations(tmp_path / "a.zip")] == [RING]


def test_a_cell_keeps_its_own_geometry_its_nucleus_and_its_measurements(read, tmp_path):
    measurements = [
        {"name": "Area µm^2", "value": 6.5},
        {"name": "a", "value": math.nan},
        {"name": "b", "value": "NaN"},
    ]
    nucleus, identity = feature(shapely.box(5, 5, 9, 9))["geometry"], str(uuid.UUID(int=5))
    cell = feature(RING, classification="Stroma", measurements=measurements, name=None, isLocked=True)
    notes = pluto.write_annotations(read(cell | {"nucleusGeometry": nucleus, "id": identity}), tmp_path / "b.geojson")
    (written,) = as_qupath_would(tmp_path / "b.geojson")
    assert (written["geometry"], written["nucleusGeometry"], written["id"]) == (cell["geometry"], nucleus, identity)
    assert written["properties"].pop("classification")["name"] == "Stroma"
    assert written["properties"] == {"objectType": "cell", "isLocked": True, "measurements": {"Area µm^2": 6.5}}
    assert "Dropped measurements that are NaN or infinite (2)." in notes
    notes = " ".join(pluto.write_annotations(pluto.read_annotations(tmp_path / "b.geojson"), tmp_path / "b.xml"))
    assert all(word in notes for word in ("measurements", "nuclei of cells", "ids", "no holes"))


@pytest.mark.parametrize("chunk", [1, 7, 50])
def test_a_stream_gives_what_the_whole_text_does_wherever_it_is_cut(read, monkeypatch, chunk):
    content = [feature(RING, name='a "[{,\\ \U0001f52c' * 9, measurements={"x": -1.25e-7}, isLocked=True)] * 3
    expected = list(read(content))
    monkeypatch.setattr(json_stream, "CHUNK_BYTES", chunk)
    assert list(read({"version": 1234567890.5, "features": content, "type": "FeatureCollection"})) == expected
    assert expected[2].name == content[0]["properties"]["name"]


def test_asaps_types_are_read_in_their_order_with_decimal_commas(read):
    corners = [(f"{x},5", y) for x, y in [*square(0, 0, 10), (-5, 5)]] + [("0,5", 0)] * 7
    kinds = [("Polygon", "Tumor", corners), ("Spline", "None", square(0, 0, 3)), ("Rectangle", "None", square(0, 0, 2))]
    kinds += [
        ("Dot", "None", [(1, 2)]),
        ("PointSet", "None", square(0, 0, 1)),
        ("Measurement", "None", [(0, 0), (3, 4)]),
    ]
    result = read(asap(*kinds, groups='<Group Name="Tumor" PartOfGroup="None" Color="#64fe2e"/>'), "a.xml")
    polygon, spline, rectangle, dot, points, ruler = (each.geometry for each in result)
    assert polygon.equals(shapely.Polygon([(0.5, 0), (10.5, 0), (10.5, 10), (0.5, 10), (-5.5, 5)]))
    assert (spline.area, rectangle.area, dot.wkt, len(points.geoms), ruler.length) == (9, 4, "POINT (1 2)", 4, 5)
    classes = [(each.class_name, each.class_colour) for each in result.objects[:2]]
    assert classes == [("Tumor", (100, 254, 46)), ("", None)]
    assert result.notes == ("Read splines as polygons through their points (1).",)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "windows-1252"])
def test_xml_is_read_in_the_encoding_that_it_states(read, encoding):
    text = f'<?xml version="1.0" encoding="{encoding.removesuffix("-sig")}"?>\r\n{asap(("Dot", "Nécrose", [(1, 2)]))}'
    assert [each.class_name for each in read(text.encode(encoding), "a.xml")] == ["Nécrose"]


def test_a_hole_written_for_asap_is_a_hole_to_tools_that_know_none(tmp_path):
    pluto.write_annotations([pluto.Annotation(RING)], tmp_path / "a.xml")
    corners = ElementTree.parse(tmp_path / "a.xml").iter("Coordinate")
    path = shapely.Polygon([(float(each.get("X")), float(each.get("Y"))) for each in corners])
    assert path.area == RING.area
    assert shapely.contains_xy(path, [50, 80], [50, 50]).tolist() == [False, True]


def test_imagescopes_layers_are_classes_and_its_negative_regions_holes(read):
    hole, stray = (0, True, square(40, 40, 20)), (0, True, square(900, 900, 5))
    first = imagescope_layer('Id="1" Name="Tumor" LineColor="255"', hole, (0, False, square(0, 0, 100)), stray)
    kinds = [(kind, False, [(0, 0), (60, 80)]) for kind in (1, 2, 3, 4)]
    second = imagescope_layer('Id="2" Name="" LineColor="16711680"', *kinds)
    result = read(f"<Annotations>{first}{second}</Annotations>", "a.xml")
    ring, rectangle, ellipse, arrow, ruler = result
    assert (ring.geometry.equals(RING), ring.class_name, ring.class_colour) == (True, "Tumor", (255, 0, 0))
    assert (rectangle.geometry.area, rectangle.class_name, rectangle.class_colour) == (4800, "Layer 2", (0, 0, 255))
    assert ellipse.geometry.area == pytest.approx(math.pi * 30 * 40, rel=1e-3)
    assert (arrow.geometry.length, ruler.geometry.length) == (100, 100)
    assert "Dropped negative regions that lie in no region of their layer (1)." in result.notes


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_label_images_objects_are_exactly_their_pixels(tmp_path, name):
    labels = np.random.default_rng(0).choice(np.array([0, 1, 300, 65535], np.uint16), (12, 16))
    Image.fromarray(labels).save(tmp_path / name)
    rows, columns = np.indices(labels.shape)
    for scale, slide in ((1, None), (4, array_slide(np.zeros((48, 64, 3), np.uint8), 0.5, "a"))):
        objects = pluto.read_annotations(tmp_path / name, slide)
        assert [each.name for each in objects] == ["1", "300", "65535"]
        for each in objects:
            inside = shapely.contains_xy(each.geometry, (columns + 0.5) * scale, (rows + 0.5) * scale)
            assert (inside == (labels == int(each.name))).all()
            assert each.geometry.area == inside.sum() * scale**2
    with pytest.raises(pluto.PlutoError, match="16 × 12 px and the slide 50 × 50"):
        pluto.read_annotations(tmp_path / name, array_slide(np.zeros((50, 50, 3), np.uint8), 0.5, "a"))


@pytest.mark.parametrize("name", ["a.png", "a.bmp", "a.tif"])
def test_a_palette_gives_each_value_its_colour(tmp_path, name):
    image = Image.fromarray(np.pad(np.array([[1, 1, 2, 0, 2]], np.uint8), 9))
    image.putpalette([255, 255, 255, 200, 0, 0, 1, 2, 3])
    image.save(tmp_path / name)
    result = pluto.read_annotations(tmp_path / name)
    assert [(each.name, each.colour, each.geometry.area) for each in result] == [
        ("1", (200, 0, 0), 2),
        ("2", (1, 2, 3), 2),
    ]
    assert result.notes == ("Made one object of separate pieces that have the same value (1).",)


def test_a_large_mask_is_read_from_its_pyramid_or_refused(tmp_path, monkeypatch):
    mask = np.zeros((256, 512), np.uint8)
    mask[64:192, 32:96] = 1
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for step in (1, 2, 4):
            file.write(mask[::step, ::step], tile=(32, 32), subfiletype=int(step > 1), metadata=None)
    Image.fromarray(mask).save(tmp_path / "a.png")
    monkeypatch.setattr(label_image, "MAX_PIXELS", mask.size // 4)
    result = pluto.read_annotations(tmp_path / "a.tif")
    assert ([each.geometry.bounds for each in result], "2 times coarser" in result.notes[0]) == (
        [(32, 64, 96, 192)],
        True,
    )
    monkeypatch.setattr(label_image, "MAX_PIXELS", 100)
    for name in ("a.png", "a.tif"):
        with pytest.raises(pluto.PlutoError, match="lower resolution"):
            pluto.read_annotations(tmp_path / name)


def test_masks_and_pictures_are_told_from_instances(tmp_path):
    mask = np.zeros((40, 40), np.uint8)
    mask[2:6, 2:6] = mask[20:24, 20:24] = 255
    tifffile.imwrite(tmp_path / "mask.tif", mask)
    result = pluto.read_annotations(tmp_path / "mask.tif")
    assert [each.geometry.bounds for each in result] == [(2, 2, 6, 6), (20, 20, 24, 24)]
    assert "binary mask" in result.notes[0]
    Image.fromarray(np.dstack([mask, np.triu(mask, -1) * (np.arange(40) < 9), 0 * mask])).save(tmp_path / "classes.png")
    assert {each.class_colour for each in pluto.read_annotations(tmp_path / "classes.png")} == {
        (255, 0, 0),
        (255, 255, 0),
    }
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (40, 40, 3), np.uint8)).save(tmp_path / "photo.png")
    with pytest.raises(pluto.PlutoError, match="it is a picture"):
        pluto.read_annotations(tmp_path / "photo.png")


@pytest.mark.parametrize(
    ("name", "write", "origin"),
    [("a.mrxs", made.slides.write_mrxs, (192, 128)), ("a.scn", made.slides.write_scn, (400, 240))],
)
def test_on_a_scan_with_bounds_qupaths_and_asaps_shapes_land_on_the_same_tissue(read, tmp_path, name, write, origin):
    pixels = np.full((256, 256, 3), 230, np.uint8)
    pixels[32:64, 96:128] = 20
    slide = pluto.open_slide(write(tmp_path / name, pixels))
    from_qupath = read(feature(shapely.box(96, 32, 128, 64)), slide=slide)
    from_asap = read(asap(("Polygon", "None", square(96 + origin[0], 32 + origin[1], 32))), "a.xml", slide)
    for (each,) in (from_qupath, from_asap):
        left, top, right, bottom = map(int, each.geometry.bounds)
        assert slide.levels[0].read(slice(top, bottom), slice(left, right)).mean() < 30
    assert (from_qupath.notes, "offset" in from_asap.notes[0]) == ((), True)
    for out, (x, y) in (("b.geojson", (0, 0)), ("b.xml", origin)):
        pluto.write_annotations(from_asap, tmp_path / out, slide)
        assert pluto.read_annotations(tmp_path / out).objects[0].geometry.bounds[:2] == (96 + x, 32 + y)
    assert "off the slide" in read(feature(shapely.box(400, 300, 420, 320)), slide=slide).notes[0]


LAUGHS = '<!DOCTYPE a [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;&a;">]><ASAP_Annotations Name="&b;"/>'
REFUSED = {
    "entities": LAUGHS,
    "XML entities": '<!DOCTYPE a [<!ENTITY a SYSTEM "other.txt">]><Annotations>&a;</Annotations>',
    "nested over 64": "[" * 100_000,
    "depth": "<Annotations>" + "<a>" * 100_000,
    "is empty": "",
    "cut off": json.dumps([TUMOUR])[:-30],
    "cut off at line 2": asap(("Dot", "None", [(1, 2)]))[:-19],
    "neither JSON nor XML": "x,y\n1,2",
    "of no format that is read": "<svg/>",
    "not UTF-8": json.dumps(feature(RING, name="é"), ensure_ascii=False).encode("cp1252"),
    "line 1 is not UTF-8": asap(("Dot", "é", [(1, 2)])).encode("cp1252"),
    "line 1: X is '1.234,5'": asap(("Dot", "None", [("1.234,5", 2)])),
    "object 2: 'Circle'": [TUMOUR, {"type": "Circle", "coordinates": [1, 2]}],
    "not a number": {"type": "Point", "coordinates": [math.nan, 2]},
    "no 'features'": {"name": "a project"},
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(read, cause):
    with pytest.raises(pluto.PlutoError, match=rf"a\.geojson.*{cause}"):
        read(REFUSED[cause])


@pytest.mark.parametrize(
    ("module", "limit", "cause"),
    [
        (unpacking, "MAX_BYTES", "larger than"),
        (unpacking, "_ANY_RATIO_BYTES", "unpacks to over"),
        (json_stream, "MAX_OBJECT_BYTES", "one object takes more"),
        (files, "MAX_OBJECTS", "holds over"),
    ],
)
def test_each_limit_is_held(read, monkeypatch, module, limit, cause):
    content = gzip.compress(json.dumps([feature(RING, name=" " * 600_000)] * 3).encode())
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(pluto.PlutoError, match=cause):
        read(content)


@pytest.mark.parametrize("name", ["a.geojson", "a.xml"])
def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch, name):
    monkeypatch.setattr("napari_pluto.storage.annotations.model._BATCH", 20)
    for module in ("geojson.json_stream", "unpacking"):
        monkeypatch.setattr(f"napari_pluto.storage.annotations.{module}.CHUNK_BYTES", 4096)
    one, peaks = pluto.read_annotations(write_geojson(tmp_path / "one.json", detection(0, 0))).objects, []
    for count in (150, 900):
        pluto.write_annotations(one * count, tmp_path / name)
        tracemalloc.start()
        assert sum(map(len, files.read_batches(tmp_path / name, None, ConversionNotes()))) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_large_outlines_are_parsed_a_few_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr("napari_pluto.storage.annotations.model._BATCH_CORNERS", 1000)
    monkeypatch.setattr(json_stream, "CHUNK_BYTES", 4096)
    circle, peaks = feature(shapely.Point(0, 0).buffer(900, 250)), []
    for count in (5, 30):
        path = write_geojson(tmp_path / "a.geojson", *[circle] * count)
        tracemalloc.start()
        assert len(pluto.read_annotations(path)) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 2 * peaks[0]


def test_every_real_file_opens_and_keeps_its_objects_through_both_formats(data, tmp_path):
    paths = sorted(path for path in (data / "annotations").rglob("*") if path.is_file())
    assert len(paths) >= 20
    for path in paths:
        objects = pluto.read_annotations(path)
        if path.suffix == ".xml":
            root = ElementTree.parse(path).getroot()
            assert len(objects) == len(root.findall(".//Region") or root.findall(".//Annotation")), path
        else:
            content = json.loads(path.read_bytes())
            features = content if isinstance(content, list) else content.get("features", [content])
            for each, original in zip(objects, features, strict=True):
                assert each.geometry.equals(shape(original["geometry"])), path
                assert each.class_name == original["properties"].get("classification", {}).get("name", "")
        for name in ("a.xml", "a.geojson"):
            pluto.write_annotations(objects, tmp_path / name)
            for before, after in zip(objects, pluto.read_annotations(tmp_path / name), strict=True):
                assert after.class_name == before.class_name
                assert after.geometry.bounds == pytest.approx(before.geometry.bounds, abs=0.01), path
                assert after.geometry.area == pytest.approx(before.geometry.area, rel=1e-3), path
        assert len(as_qupath_would(tmp_path / "a.geojson")) == len(objects)
