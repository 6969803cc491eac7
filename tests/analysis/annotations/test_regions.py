"""What a file of regions leaves out, whether it fits its slide, and whose it is."""

import csv
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import shapely

import made
import made.slides
import napari_pluto as pluto
from made.annotations import (
    asap,
    detection,
    feature,
    freehand,
    halo_layer,
    imagescope_layer,
    ndpa,
    square,
    write_geojson,
)
from made.stains import grid_of_nuclei, ihc_slide
from napari_pluto.analysis.dataset.tiles import _areas_by_folder
from napari_pluto.analysis.regions import read_region
from napari_pluto.slide.opening import array_slide
from napari_pluto.storage.annotations.regions import read_named_regions
from pluto_training.pretraining.data.finding import TissueFile
from pluto_training.pretraining.data.open_files import _with_places

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

OUTER, INNER = square(0, 0, 384), square(128, 128, 128)
RING = shapely.Polygon(OUTER, [INNER])
PLAIN = ("--out", "out", "--mpp", 0.5)


def qupath(*regions):
    return json.dumps([feature(shapely.Polygon(corners), classification=name) for name, corners in regions])


def camelyon(kept, left_out):
    return asap(("Polygon", left_out, INNER), ("Polygon", kept, OUTER))


def layers(*each):
    return f"<Annotations>{''.join(each)}</Annotations>"


WITH_A_HOLE = {
    "inner ring": json.dumps(feature(RING)),
    "Ignore*": qupath(("Tumor", OUTER), ("Ignore*", INNER)),
    "any starred class": qupath(("Region*", OUTER), ("Ink*", INNER)),
    "derived class": qupath(("Tumor", OUTER), ({"names": ["Ignore*", "Fold"]}, INNER)),
    "Necrosis": qupath(("Tumor", OUTER), ("Necrosis", INNER)),
    "Exclusion": camelyon("Tumor", "Exclusion"),
    "Normal in Metastases": camelyon("Metastases", "Normal"),
    "group within Exclusion": asap(
        ("Polygon", "Tumor", OUTER),
        ("Polygon", "Ink", INNER),
        groups='<Group Name="Ink" PartOfGroup="Exclusion"/><Group Name="Exclusion" PartOfGroup="None"/>',
    ),
    "CAMELYON16": camelyon("_0", "_2"),
    "CAMELYON17": camelyon("metastases", "normal"),
    "ImageScope": layers(imagescope_layer('Name="a"', (0, False, OUTER), (0, True, INNER))),
    "negative layer": layers(imagescope_layer('Id="1"', (0, False, OUTER)), imagescope_layer("", (0, True, INNER))),
    "HALO": layers(halo_layer("a", ("Polygon", False, OUTER), ("Polygon", True, INNER))),
}


@pytest.fixture
def slide(tmp_path):
    """It has a stored grid of nuclei, so no model is run."""
    return ihc_slide(tmp_path / "a.png", tmp_path / "out")[0]


def column(name, table):
    with Path("out", table).open(newline="") as file:
        return [row[name] for row in csv.DictReader(file)]


@pytest.mark.parametrize("form", WITH_A_HOLE)
def test_every_form_of_hole_is_left_out_of_the_region_and_of_an_import(slide, tmp_path, form):
    (path := tmp_path / "r.json").write_text(WITH_A_HOLE[form])
    assert read_region(path, slide).equals(RING)
    if form not in ("inner ring", "any starred class"):  # An import keeps only regions with a class or a name.
        pluto.import_annotations(path, slide, "regions", out=tmp_path / "out")
        (area,) = pluto.score(slide, types=None, out=tmp_path / "out").areas
        assert area.geometry.equals(RING)


def test_ndp_views_titles_leave_out_too(tmp_path):
    slide = pluto.open_slide(made.slides.write_ndpi(tmp_path / "a.ndpi", made.tissue(512)))
    drawings = [
        (title, "freehand", freehand((np.array(each) - 256) * 250))
        for title, each in (("a", OUTER), ("Exclude 1", INNER))
    ]
    (tmp_path / "a.ndpi.ndpa").write_text(ndpa(*drawings))
    assert read_region(tmp_path, slide).symmetric_difference(RING).area < 1e-6


def test_normal_tissue_beside_a_metastasis_is_a_region(slide, tmp_path):
    (tmp_path / "r.xml").write_text(asap(("Polygon", "metastases", INNER), ("Polygon", "normal", square(300, 300, 50))))
    assert read_region(tmp_path / "r.xml", slide).area == 128**2 + 50**2


@pytest.mark.parametrize("has_outline", [True, False])
def test_every_command_and_python_count_the_same(run, slide, encoder, has_outline):
    Path("r.geojson").write_text(qupath(*[("Tumor", OUTER)] * has_outline, ("Ignore*", INNER)))
    area = RING if has_outline else shapely.box(0, 0, slide.width, slide.height) - shapely.Polygon(INNER)
    expected = int(shapely.contains(area, shapely.centroid(grid_of_nuclei())).sum())
    assert expected == (81 if has_outline else 100) - 9
    assert len(pluto.segment(slide, region="r.geojson", out="out")) == expected
    assert pluto.score(slide, "r.geojson", types=None, out="out").scores[0].count == expected
    for arguments in (("a.png", *PLAIN, "--region", "r.geojson"), ("--out", "out")):  # The second repeats the first.
        assert run("segment", *arguments)[0] == 0
        assert str(expected) in column("nuclei", "summary.csv")
    assert run("score", "a.png", *PLAIN, "--types", "none", "--region", "r.geojson")[0] == 0
    assert column("count", "scores.csv") == [str(expected)]
    tiles = pluto.embed(slide, pluto.EmbeddingSettings(tile_size=64, tile_mpp=0.5), region="r.geojson").tiles
    assert len(tiles) == (36 if has_outline else 49) - 4
    assert not shapely.contains_xy(shapely.Polygon(INNER), *tiles.centres.T).any()


@pytest.mark.parametrize("has_outline", [True, False])
def test_pretraining_takes_no_place_from_a_hole(tmp_path, has_outline):
    slide = pluto.open_slide(made.write_pyramid(tmp_path / "a.tif", made.tissue(400)))
    (path := tmp_path / "a.geojson").write_text(qupath(*[("Tumor", OUTER)] * has_outline, ("Ignore*", INNER)))
    opened, random = _with_places(slide, TissueFile(slide.path, False, None, path)), np.random.default_rng(0)
    places = np.array([opened.place(random) for _ in range(200)])
    assert not shapely.contains_xy(shapely.Polygon(INNER).buffer(-16), *places.T).any()


def test_an_exclusion_is_a_hole_in_tiles_and_no_class(slide, tmp_path):
    regions = [pluto.NamedRegion(shapely.box(100, 50, 440, 440), class_name="Exclusion")]
    regions += [pluto.NamedRegion(shapely.Polygon(OUTER) - shapely.box(0, 192, 400, 400), class_name="Tumor")]
    (corrections := pluto.open_corrections(slide)).change_regions(regions)
    areas = _areas_by_folder(corrections, SimpleNamespace(classes=[]))
    assert list(areas) == ["Tumor"]
    assert areas["Tumor"].equals(regions[1].geometry - regions[0].geometry)


def test_holes_are_kept_when_a_file_is_imported_as_objects(slide, tmp_path):
    regions = json.loads(qupath(("Tumor", OUTER), ("Ignore*", INNER)))
    pluto.import_annotations(
        write_geojson(tmp_path / "a.geojson", *regions, detection(10, 10)), slide, out=tmp_path / "out"
    )
    assert pluto.score(slide, types=None, out=tmp_path / "out").areas[0].geometry.equals(RING)


def test_a_derived_class_and_its_grade_are_written_as_separate_names(run, slide):
    pluto.import_annotations(write_geojson(Path("a.geojson"), detection(14, 14, "Tumor: Positive")), slide, out="out")
    assert run("score", "a.png", *PLAIN, "--types", "none", "--stain", "h-dab")[0] == 0
    names = [each["properties"]["classification"]["names"] for each in made.features(Path("out/a.nuclei.geojson"))]
    assert [each[:-1] for each in names if "Tumor" in each[0]] == [["Tumor", "Positive"]]


@pytest.fixture(scope="module")
def section():
    """Tissue from 600 to 1,000 on glass of 1,200 px."""
    return array_slide(np.pad(made.tissue(400), ((600, 200), (600, 200), (0, 0)), constant_values=243), 0.5, "a")


@pytest.mark.parametrize(
    ("bounds", "cause"),
    [
        ((1190, 600, 3190, 1000), r"99\.5% outside.*another slide's"),
        ((0, 0, 4000, 4000), "91% outside"),
        ((2400, 2400, 4000, 4000), "finer scan"),
        ((150, 150, 250, 250), "At 4 times their scale"),
        ((300, 300, 500, 500), "At 2 times their scale.*microns"),
        ((0.5, 0.5, 0.8, 0.8), "fractions"),
    ],
)
def test_regions_that_do_not_fit_are_refused_with_the_likely_cause(section, tmp_path, bounds, cause):
    path = write_geojson(tmp_path / "r.geojson", feature(shapely.box(*bounds), classification="Tumor"))
    for use in (pluto.score, lambda slide, file: pluto.import_annotations(file, slide, "regions"), pluto.segment):
        with pytest.raises(pluto.PlutoError, match=cause):
            use(section, region=path) if use is pluto.segment else use(section, path)


@pytest.mark.parametrize(
    "bounds", [(600, 600, 1000, 1000), (800, 800, 1300, 1300), (-99, -99, 1999, 1999), (9, 700, 99, 799)]
)
def test_regions_that_overhang_or_lie_on_glass_for_no_other_reason_are_taken(section, tmp_path, bounds):
    assert read_region(write_geojson(tmp_path / "r.geojson", feature(shapely.box(*bounds))), section).bounds == bounds


def test_regions_on_tissue_in_the_top_left_corner_are_taken_with_a_note(tmp_path):
    slide = array_slide(made.tissue(400), 0.5, "a")
    for side, is_noted in ((100, True), (200, False)):
        path, told = write_geojson(tmp_path / "r.geojson", feature(shapely.box(0, 0, side, side))), []
        assert read_named_regions(
            path, slide, SimpleNamespace(warn=told.append, stage=lambda *_: None, check=lambda: None)
        )
        assert ["reduced image" in line for line in told] == [True] * is_noted


def test_a_region_around_the_slide_is_refused_if_its_holes_could_be_misplaced(section, tmp_path):
    (tmp_path / "r.json").write_text(qupath(("Tumor", square(0, 0, 2400)), ("Ignore*", square(1400, 1400, 200))))
    with pytest.raises(pluto.PlutoError, match="75% outside"):
        read_region(tmp_path / "r.json", section)


def test_a_shape_is_refused_only_if_next_to_none_of_it_is_on_the_slide(section):
    assert read_region(shapely.box(0, 0, 1e6, 1e6), section).area == 1e12
    with pytest.raises(pluto.PlutoError, match=r"99\.5% outside"):
        pluto.score(section, shapely.box(1190, 600, 3190, 1000))


def test_a_file_that_records_its_scale_must_have_the_slides(tmp_path):
    slide = pluto.open_slide(made.write_pyramid(tmp_path / "a.tif", made.tissue(400), mpp=0.25))
    forms = (
        lambda mpp: json.dumps(feature(RING, measurements={"Area µm^2": RING.area * mpp**2})),
        lambda mpp: f'<Annotations MicronsPerPixel="{mpp}">{imagescope_layer("", (0, False, OUTER))}</Annotations>',
    )
    for form in forms:
        (path := tmp_path / "r.json").write_text(form(0.2527))
        assert read_region(path, slide).bounds == RING.bounds
        path.write_text(form(1))
        with pytest.raises(pluto.PlutoError, match=r"drawn at 1 microns per pixel, and a\.tif has 0\.25"):
            read_region(path, slide)


def test_regions_in_openslides_coordinates_are_told_their_offset(tmp_path):
    slide = pluto.open_slide(made.slides.write_mrxs(tmp_path / "a.mrxs", made.tissue(256)))
    with pytest.raises(pluto.PlutoError, match=r"whole glass.*Subtract \(192, 128\)"):
        read_region(write_geojson(tmp_path / "r.geojson", feature(shapely.box(192, 128, 448, 384))), slide)


@pytest.mark.parametrize("command", [("score", "--types", "none"), ("segment",)])
def test_one_file_is_not_taken_for_two_slides_of_one_name(run, tmp_path, command):
    for folder, dabs in (("a", 0), ("b", 0.3)):
        Path("regions", folder).mkdir(parents=True)
        Path(folder).mkdir()
        ihc_slide(tmp_path / folder / "s1.png", tmp_path / "out", dabs=dabs)
    write_geojson(Path("regions/s1.geojson"), feature(RING))
    both = ("a/s1.png", "b/s1.png")
    for slides, given in ((both, "regions"), (both, "regions/s1.geojson"), (both[1:], "regions")):
        code, _, errors = run(*command, *slides, *PLAIN, "--region", given)
        assert (code, errors.count("share their name"), "b/s1.geojson" in errors) == (1, len(slides), True)
    for folder, side in (("a", 100), ("b", 180)):
        write_geojson(Path("regions", folder, "s1.geojson"), feature(shapely.box(0, 0, side, side)))
    assert run(*command, *both, *PLAIN, "--region", "regions")[0] == 0
    assert column("nuclei", "summary.csv") == ["4", "16"]
