import csv
from collections import Counter
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest
import shapely
from scipy.spatial.distance import cdist

import napari_pluto as pluto
from made.maps import blobs, store_labels, write_hollow_head
from made.stains import ihc_slide
from napari_pluto import NamedRegion, ScoreSettings
from napari_pluto.analysis.maps.tiles import record_for
from napari_pluto.analysis.score.spatial.parts import density_curves
from napari_pluto.analysis.score.stored import scoring_of
from napari_pluto.project.project import store_for
from napari_pluto.storage.maps.tissue_map import TissueMap
from napari_pluto.storage.nuclei.table import CellTypePredictions

CLASSES = ("background", "epithelium", "stroma", "lymphocyte-rich")
WHOLE = shapely.box(0, 0, 1240, 1240)
"""At a micron a pixel, it has four tiles of the map."""
STRIPES = np.repeat([1, 2, 3, 0], [105, 100, 50, 55])[None].repeat(310, 0)
"""Epithelium up to x = 420, stroma to 820, lymphocytes to 1020, and glass. Nuclei stand at each multiple of 40."""


class Study:
    def __init__(self, folder):
        self.out = folder / "out"
        self.slide = ihc_slide(folder / "a.png", self.out, mpp=1, columns=30, rows=30)[0]
        self.store = store_for(self.slide, self.out)
        self.head = write_hollow_head(folder / "made.safetensors", CLASSES)
        self.map(STRIPES)

    def map(self, labels):
        return store_labels(TissueMap(self.store.folder, record_for(self.store, self.head)), labels)

    def score(self, regions=WHOLE, **settings):
        options = {"types": None, "map": self.head, "out": self.out}
        return pluto.score(self.slide, regions, settings=ScoreSettings(**settings), **options)


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


def with_settings(scoring, **settings):
    return replace(scoring, settings=ScoreSettings(**settings))


def assert_adds_up(scoring, parts):
    for whole in scoring.scores:
        own = [each for each in parts if (each.region, each.type) == (whole.region, whole.type)]
        assert sum(each.count for each in own) == whole.count
        assert tuple(sum(np.array(each.grades) for each in own) + np.zeros(4)) == whole.grades
        assert sum(each.area_mm2 for each in own) == pytest.approx(whole.area_mm2, rel=1e-9)


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_distances_and_areas_agree_with_shapely_and_parts_add_up(study):
    first = study.score()
    for seed in range(4):
        random = np.random.default_rng(seed)
        labels = blobs((310, 310), 4, seed, width=(2, 6, 14, 30)[seed])
        labels.flat[random.integers(0, labels.size, 20)] = 1
        (found := study.map(labels)).export(study.out / "map.csv")
        outlines = {name: [] for name in found.classes}
        for each in found.annotations():
            outlines[each.class_name].append(each.geometry)
        shapes = {name: shapely.MultiPolygon(each) for name, each in outlines.items()}
        drawn = shapely.MultiPoint(random.uniform(100, 1100, (3, 2))).buffer(170)
        shapes["regions:Tumor"] = drawn = drawn & WHOLE
        sliver = shapely.box(500.1, 0, 500.9, 1240)
        regions = [NamedRegion(WHOLE, "All"), NamedRegion(drawn, "", "Tumor"), NamedRegion(sliver, "Sliver")]
        x, y = random.uniform(0, 1240, (2, 900))
        types = CellTypePredictions(
            first.table.key[:800], np.arange(800) % 2, ("tumour", "lymphocyte"), tumour="tumour"
        )
        table = replace(first.table, x=x, y=y).with_types(types)
        scoring = scoring_of(study.store, first.segmentation, regions, ScoreSettings(), table, tissue_map=found)

        for target, shape in shapes.items():
            true = shapely.distance(shape.boundary, shapely.points(x, y))
            true[shapely.contains_xy(shape, x, y)] *= -1
            measured = scoring.distances(target).um
            assert np.abs(measured - true).max() <= 2
            assert (np.sign(measured) == np.sign(true)).all()
        apart = cdist(*[np.column_stack([x, y])] * 2) + np.diag(np.full(900, np.inf))
        assert scoring.distances("cells:Lymphocytes").um == pytest.approx(apart[:, 1:800:2].min(axis=1), abs=0.011)

        for each in scoring.compartments:
            if each.type == "all" and each.compartment in shapes and each.region != "Sliver":
                true = shapes[each.compartment] & (WHOLE if each.region == "All" else drawn)
                assert each.count == shapely.contains_xy(true, x, y).sum()
                assert each.area_mm2 * 1e6 == pytest.approx(true.area, rel=1e-9 if each.region == "All" else 0.02)
        for band in with_settings(scoring, distance_to="regions:tumour", band_um=50).bands:
            if (band.region, band.type) == ("All", "all") and band.from_um in (-50, 0, 50):
                true = (drawn.buffer(band.to_um) - drawn.buffer(band.from_um)) & WHOLE
                assert band.area_mm2 * 1e6 == pytest.approx(true.area, rel=0.01)
        for target in ("epithelium", "regions:Tumor", "cells:tumour"):
            for filters in ({}, {"within_um": 33}):
                other = with_settings(scoring, distance_to=target, band_um=int(random.integers(20, 500)), **filters)
                assert_adds_up(other, other.compartments)
                assert_adds_up(other, other.bands)
        assert scoring.compositions[0].tumour_cellularity == 50


def test_the_ratio_follows_corrections_and_filters_narrow_every_number(study):
    scoring = study.score()
    counts = [(each.compartment, each.count, round(each.area_mm2 / 1.24, 6)) for each in scoring.compartments]
    assert counts == [
        ("epithelium", 300, 0.42),
        ("stroma", 300, 0.4),
        ("lymphocyte-rich", 150, 0.2),
        ("background", 150, 0.22),
    ]
    (made_of,) = scoring.compositions
    assert (made_of.tumour_stroma_ratio, made_of.stroma_percent) == pytest.approx((420 / 600, 100 * 600 / 1020))
    assert made_of.tumour_cellularity is None
    assert made_of.per_mm2("all") == pytest.approx([300 / (0.42 * 1.24), 450 / (0.6 * 1.24)])
    edges, (densities,) = density_curves(scoring, 0, ["all"])
    assert densities[edges[1:] % 40 == 20][-5:] == pytest.approx([30 / (0.01 * 1.24)] * 5, rel=0.1)

    near = with_settings(scoring, within_um=60)
    assert (near.scores[0].count, near.scores[0].area_mm2) == (360, pytest.approx(0.48 * 1.24, rel=0.002))
    assert near.notes == ["Filters keep 360 of 900 nuclei: within 60 µm of epithelium."]
    assert replace(near, settings=near.settings.model_copy(update={"thresholds": (1, 2, 3)})).scorer is near.scorer
    assert with_settings(near).scores == scoring.scores
    assert with_settings(near, filters={"area_um2": (200, 300), "circularity": (0.9, None)}).scores == scoring.scores
    assert with_settings(near, filters={"area_um2": (None, 200)}).scores[0].count == 0
    lacking = with_settings(near, distance_to="regions:Tumor", within_um=60)
    assert not lacking.scores[0].is_scored
    assert "'regions:Tumor' cannot be measured" in lacking.notes[0]

    pluto.open_strokes(study.slide, out=study.out).paint(shapely.box(420, 0, 620, 1240), "epithelium")
    corrected = study.score()
    assert corrected.compositions[0].tumour_stroma_ratio == pytest.approx(620 / 400)
    assert corrected.edits == ["tissue map"]
    assert corrected.nuclei_frame().query("x == 640").distance_to_epithelium_um.tolist() == [20] * 30


def test_a_region_needs_the_map_around_it_and_no_distance_is_guessed(study):
    small = NamedRegion(shapely.box(1100, 0, 1240, 100))
    scoring = study.score([small])
    assert scoring.nuclei_frame().distance_to_epithelium_um.isna().all()
    assert scoring.nuclei_frame().compartment.tolist() == ["background"] * 6
    beside = study.score([NamedRegion(shapely.box(500, 0, 540, 100))])
    assert beside.nuclei_frame().distance_to_epithelium_um.tolist() == [100, 100]

    found = study.map(STRIPES)
    (found.stored_tiles.folder / "0_0.npz").unlink()
    found = replace(found, area=WHOLE)
    unmapped = scoring_of(study.store, scoring.segmentation, [small], ScoreSettings(), scoring.table, tissue_map=found)
    assert (unmapped.compartments, unmapped.compositions[0].stroma_percent) == ([], None)
    assert "compartment" not in unmapped.nuclei_frame()


def test_the_command_python_an_export_and_the_report_agree(study, run, tmp_path):
    shapes = shapely.box(0, 0, 700, 620), shapely.box(0, 420, 700, 1240), shapely.box(700, 0, 1240, 1240)
    regions = [pluto.Annotation(shape, name) for shape, name in zip(shapes, ("Tumor", "Tumor", "Margin"), strict=True)]
    pluto.write_annotations(regions, tmp_path / "regions.geojson")
    start = "score", study.slide.path, "--out", study.out, "--mpp", 1, "--types", "none", "--map", study.head
    options = "--within", "400um", "--bands", 100, "--filter", "Area=10..", "--report"
    code, _, errors = run(*start, "--region", "regions.geojson", *options)
    assert code == 0, errors

    scoring = pluto.score(study.slide, out=study.out)
    assert run("export", study.out, "--to", "again")[0] == 0
    for name in ("scores.csv", "compartments.csv", "bands.csv", "totals.csv"):
        scoring.write_scores(tmp_path / name, name)
        tables = [rows_of(folder / name) for folder in (study.out, tmp_path / "again", tmp_path)]
        assert all(
            [row | {"slide": ""} for row in each] == [row | {"slide": ""} for row in tables[0]] for each in tables
        )
    scores, parts = rows_of(study.out / "scores.csv"), rows_of(study.out / "compartments.csv")
    assert list(parts[0])[:7] == ["slide", "region", "compartment", "class", "count", "area_mm2", "per_mm2"]
    added = [sum(int(row["count"]) for row in rows) for _, rows in groupby(parts, lambda row: row["region"])]
    assert added == [int(row["count"]) for row in scores] == [17 * 15, 17 * 20, 3 * 30]
    assert (scores[0]["map_head"], scores[0]["filters"]) == ("made", "area from 10 µm²; within 400 µm of epithelium")
    total = rows_of(study.out / "totals.csv")[0]
    assert [total[name] for name in ("region_class", "compartment", "count")] == ["Tumor", "all", str(17 * 30)]
    assert float(total["tumour_stroma_ratio"]) == 1.5
    (cells,) = map(rows_of, study.out.glob("a.nuclei*.csv"))
    assert Counter(row["compartment"] for row in cells if float(row["counted"])) == {"epithelium": 300, "stroma": 300}
    assert all((row["compartment"] == "epithelium") == (float(row["distance_to_epithelium_um"]) < 0) for row in cells)
    page = (study.out / "a.report.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("tumour or normal", "1.50", "Filters keep 600 of 900", "100 to 200"))

    assert run("score", "--out", study.out, "--within", "none", "--bands", "none", "--filter", "none")[0] == 0
    assert [row["filters"] for row in rows_of(study.out / "scores.csv")] == [""] * 3
    assert not rows_of(study.out / "bands.csv")
    for flag, value in ("within", "far"), ("within", 501), ("bands", 0), ("filter", "area=9..1"), ("filter", "x=1.."):
        code, _, errors = run(*start, f"--{flag}", value)
        assert code
        assert f"--{flag}" in errors
