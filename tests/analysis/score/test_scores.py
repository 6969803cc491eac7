import csv
import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import shapely
from PIL import Image

import napari_pluto as pluto
from made import features
from made.stains import DABS, WHITE, grid_of_nuclei, ihc_slide, stained, store_nuclei
from napari_pluto import NamedRegion, ScoreSettings, Stains
from napari_pluto.analysis.contract import run_analysis
from napari_pluto.analysis.score.analysis import ExistingNuclei, Score
from napari_pluto.analysis.score.areas import Area
from napari_pluto.analysis.score.counts import Scorer
from napari_pluto.analysis.score.hotspots import find_hotspots
from napari_pluto.analysis.score.measure import measure_nuclei
from napari_pluto.analysis.score.stored import scoring_of
from napari_pluto.progress import SILENT, progress_for
from napari_pluto.project.project import store_for
from napari_pluto.slide.opening import array_slide
from napari_pluto.storage.nuclei.columns import ObjectFeatures
from napari_pluto.storage.nuclei.measurements import MEASURES
from napari_pluto.storage.nuclei.table import MEASUREMENTS_FOLDER, CellTypePredictions, NucleusLoader, is_tumour
from napari_pluto.storage.objects.store import StoredTile, open_store
from napari_pluto.tables import read_table

WHOLE = shapely.box(0, 0, 440, 440)


@pytest.fixture
def slide(tmp_path):
    return ihc_slide(tmp_path / "a.png")[0]


def score(slide, regions=WHOLE, **options):
    return pluto.score(slide, regions, types=None, **options)


def counted(slide, store):
    """As the viewer does, with nothing measured first."""
    found = pluto.Segmentation(store)
    return Score(types="none").count(store_for(slide, None), found, NucleusLoader(found.source).load())


def typed(scoring, names=("tumour", "stroma"), **fields):
    """The first five rows of nuclei have the first type, the next four the second, and the last none."""
    table = scoring.table
    types = CellTypePredictions(table.key[:90], (table.y[:90] > 220).astype(int), names, **fields)
    return replace(scoring, scorer=Scorer(table.with_types(types), scoring.areas))


def test_the_figures_and_other_thresholds_and_stains(slide):
    (total,) = (scoring := score(slide)).scores
    assert (total.count, total.grades, total.positive_percent, total.h_score) == (100, (40, 20, 20, 20), 60, 120)
    assert total.per_mm2 == pytest.approx(100 / 0.22**2)
    assert total.positivity_name == "Percent positive"
    assert replace(scoring, settings=ScoreSettings(thresholds=(0.05, 0.6, 0.9))).scores[0].grades == (20, 60, 20, 0)
    assert replace(scoring, stains=Stains(white=np.multiply(WHITE, 0.3).tolist())).scores[0].positive == 20
    assert scoring.scorer.histogram(scoring.table.values("dab_od", scoring.stains), [0, 0.2, 0.4]).tolist() == [40, 60]


def test_adjoining_regions_add_up_with_centres_on_their_edges(slide):
    quarters = [shapely.box(x, y, x + 200, y + 200) for x in (0, 200, 400) for y in (0, 200, 400)]
    corners = [(0, 0), (440, 0), (440, 440), (0, 440)]
    slices = [shapely.Polygon([(200, 200), corners[at - 1], corners[at]]) for at in range(4)]
    ring = [WHOLE - shapely.box(80, 80, 280, 280), shapely.box(80, 80, 280, 280)]
    (whole,) = score(slide).scores
    for parts in (quarters, slices, ring):
        together = score(slide, [NamedRegion(part) for part in parts]).scores
        assert tuple(np.sum([each.grades for each in together], axis=0)) == whole.grades
        assert sum(each.area_mm2 for each in together) == pytest.approx(whole.area_mm2)
    assert [score(slide, part).scores[0].grades for part in ring] == [each.grades for each in together]


def test_regions_have_names_and_holes(slide):
    left, fold = shapely.box(0, 0, 220, 440), shapely.box(20, 20, 100, 100)
    regions = [
        NamedRegion(left, class_name="Tumor"),
        NamedRegion(shapely.box(220, -99, 999, 220), class_name="Tumor"),
        NamedRegion(left, "Tumor 1"),
        NamedRegion(shapely.box(900, 0, 999, 99)),
        NamedRegion(fold, class_name="Ignore*"),
        NamedRegion(shapely.box(20, 380, 60, 420), "necrosis"),
    ]
    scoring = score(slide, regions)
    found = [(each.region, each.count) for each in scoring.scores]
    assert found == [("Tumor 2", 45), ("Tumor 3", 25), ("Tumor 1", 45), ("Region 1", 0)]
    assert [area.area_mm2 * 4e6 for area in scoring.areas] == pytest.approx([left.area - 8000, 220**2, 88800, 0])
    assert scoring.scores[3].per_mm2 is None
    assert "'Region 1'" in scoring.notes[0]
    assert scoring.notes[1] == "Left out: 'Ignore' (0.0016 mm²), 'necrosis' (0.0004 mm²)."
    assert [(each.region, each.count) for each in score(slide, regions[4:]).scores] == [("tissue", 95)]
    with pytest.raises(pluto.PlutoError, match="outside"):
        score(slide, regions[3:])


def test_tissue_is_the_whole_of_a_full_picture_and_has_no_margin_on_glass(slide, tmp_path):
    assert score(slide, None).areas[0].area_mm2 == pytest.approx(0.22**2)
    pixels = np.full((1000, 1000, 3), 245, np.uint8)
    pixels[300:700, 300:700] = (200, 150, 190)
    island = array_slide(pixels, 1.0, "island")
    found = pluto.Segmentation(None, corrections=pluto.open_corrections(island))
    (area,) = scoring_of(store_for(island, None), found, [], ScoreSettings(), NucleusLoader(found.source).load()).areas
    assert area.area_mm2 == pytest.approx(0.16, rel=0.07)
    assert area.geometry.area / 1e6 > 0.19


def test_what_is_not_segmented_is_no_part_of_the_area(tmp_path):
    slide, store = ihc_slide(tmp_path / "a.png")
    half = shapely.box(0, 0, 220, 440)
    store.write((0, 0), StoredTile(store.read((0, 0)).objects.within(half), half))
    assert Score(types="none").stored(store_for(slide, None), SILENT) is None
    measure_nuclei(store_for(slide, None), store, shapely.box(0, 0, 220, 220))
    scoring = counted(slide, store)
    (total,) = scoring.scores
    assert (total.count, total.measured, total.per_mm2) == (50, 25, pytest.approx(100 / 0.22**2))
    assert "0.0242 mm²" in scoring.notes[0]
    assert "25" in scoring.notes[1]


def test_glass_that_was_not_searched_makes_no_region_scored_and_thins_no_density(tmp_path):
    left = grid_of_nuclei(12, 12, 24)
    pieces = np.concatenate([left, shapely.transform(left, lambda points: points + np.array([600, 0]))])
    Image.fromarray(stained(pieces, (500, 950), 0.5, DABS)).save(tmp_path / "a.png")
    store = store_nuclei(slide := pluto.open_slide(tmp_path / "a.png", 0.5), left)
    store.write((0, 0), StoredTile(store.read((0, 0)).objects, first := shapely.box(0, 0, 400, 500)))
    measure_nuclei(store_for(slide, None), store)
    shapes = {"first": first, "second": shapely.box(500, 0, 950, 500), "both": shapely.box(0, 0, 950, 500)}
    pluto.open_corrections(slide).change_regions([NamedRegion(shape, name) for name, shape in shapes.items()])
    scoring = counted(slide, store)
    assert [each.per_mm2 for each in scoring.scores] == [pytest.approx(2880), None, pytest.approx(2880)]
    assert scoring.score_rows("a")[1][3:12] == [None] * 9
    _, second, both = (area.unsegmented_mm2 for area in scoring.areas)
    assert 0.02 < second < 0.05
    assert scoring.notes == [
        f"Not segmented, and so not counted: 'second' ({second:.3g} mm²), 'both' ({both:.3g} mm²).",
        "Only the regions that are drawn on this slide are scored: 'first', 'second', 'both'.",
    ]


def test_only_tumour_cells_on_ihc_have_a_ki67_index(slide):
    scoring = typed(score(slide), tumour="tumour")
    found = [(each.type, each.count, each.is_ki67_index) for each in scoring.scores]
    assert found == [("all", 100, False), ("tumour", 50, True), ("stroma", 40, False), ("untyped", 10, False)]
    assert scoring.hotspot_type == "tumour"
    assert (scoring.headlines, scoring.score_rows("a")[1][13]) == ([scoring.scores[1]], 60)
    assert scoring.notes[0].endswith("only in the total: 10.")
    assert "under 100 tumour cells" in scoring.notes[1]
    untaught = typed(scoring, tumour="tumour", is_from_h_and_e=True)
    assert (untaught.headlines, untaught.hotspot_type) == ([scoring.scores[0]], "all")
    assert [row[13] for row in untaught.score_rows("a")] == [None] * 4
    assert "learned on H&E" in untaught.notes[0]
    on_h_and_e = replace(untaught, stains=Stains(dab=None))
    assert on_h_and_e.notes == scoring.notes[:1]
    assert not on_h_and_e.hotspots
    assert [(each.is_ki67_index, each.h_score) for each in on_h_and_e.scores] == [(False, None)] * 4
    clashing = typed(scoring, ("all", "b"))
    assert [each.type for each in clashing.scores[:2]] == ["all", "all (type)"]
    assert all(len(clashing.scorer.rows(0, each.type)) == each.count for each in clashing.scores[:3])
    assert all(map(is_tumour, ["Tumor", "tumour-or-epithelial", "Invasive carcinoma", "neoplastic cells"]))
    assert not any(map(is_tumour, ["non-tumour", "tumour stroma", "epithelial", "tumor infiltrating lymphocyte"]))


def test_the_table_follows_corrections(slide):
    scoring, corrections = typed(score(slide), tumour="tumour"), pluto.open_corrections(slide)
    source, types = scoring.segmentation.source, scoring.table.types
    loader = NucleusLoader(source)
    loader.load()
    corrections.delete(source.at(40, 40))
    corrections.reclassify(source.at(200, 280), "Tumor")
    corrections.replace(source.at(200, 40), np.array([shapely.box(195, 35, 205, 45)]), ["nucleus"])
    corrections.mark_reviewed(area := shapely.box(20, 60, 420, 100), source.touching(area))
    table = loader.load(types)
    assert len(table) == 99
    assert table.area_um2[~table.is_measured].tolist() == [25]
    assert np.bincount(table.type_codes + 1).tolist() == [11, 49, 39]
    measure_nuclei(store_for(slide, None), source)
    table = loader.load()
    assert table.values("dab_od", scoring.stains)[table.area_um2 == 25] == pytest.approx(0.8, abs=0.03)
    assert np.array_equal(table.rows_of(np.append(table.id, 0)), [*range(99), -1])
    for _ in range(4):
        corrections.undo()
    assert np.array_equal(loader.load().stored["absorbance"], scoring.table.stored["absorbance"])


def test_measuring_an_older_store_carries_on_after_a_stop_or_damage(tmp_path):
    slide, store = ihc_slide(tmp_path / "a.png", columns=50, rows=2)
    fields = json.loads((store.folder / "manifest.json").read_text())
    older = {name: value for name, value in fields.items() if name not in ("balance", "tile_width", "quality")}
    (store.folder / "manifest.json").write_text(json.dumps(older))
    store, told = open_store(store.folder), []

    def stop(done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        measure_nuclei(store_for(slide, None), store, None, progress_for(stop))
    assert NucleusLoader(store).load().is_measured.sum() == 46
    measure_nuclei(store_for(slide, None), store, None, progress_for(lambda *counts: told.append(counts)))
    assert told[-1] == (2, 2)
    next(ObjectFeatures(store, MEASUREMENTS_FOLDER).folder.iterdir()).write_bytes(b"PAR1")
    assert not NucleusLoader(store).load().is_measured.all()
    measure_nuclei(store_for(slide, None), store)
    scoring = counted(slide, store)
    assert scoring.scores[0].grades == (40, 20, 20, 20)
    assert not scoring.notes


def test_a_hotspot_needs_enough_cells_and_is_counted_exactly(slide):
    random = np.random.default_rng(0)
    x, y = np.hstack([random.uniform(0, 4000, (2, 20_000)), random.uniform(7000, 7050, (2, 20))])
    is_positive = (random.random(len(x)) < np.where(np.hypot(x - 1000, y - 3000) < 300, 0.7, 0.1)) | (x > 5000)
    table = replace(score(slide).table, x=x, y=y, stored={"perimeter_um": x}, width=8000, height=8000)
    rows = np.arange(len(x))

    def found(shape, is_positive=is_positive, cells=100):
        return find_hotspots(table, [Area("a", shape, 1)], rows, is_positive, 300, cells)

    best, *others = spots = found(whole := shapely.box(0, 0, 8000, 8000))
    assert np.hypot(best.x - 1000, best.y - 3000) < 60
    assert len(others) == 2
    for spot in spots:
        inside = np.hypot(x - spot.x, y - spot.y) <= 300
        assert (spot.count, spot.positive) == (inside.sum(), is_positive[inside].sum())
        assert spot.count >= 100
    assert not any(best.geometry.intersection(other.geometry).area for other in others)
    assert found(whole, cells=10)[0].count == 20
    assert found(whole, cells=1000) == found(whole, x < 0, 1) == []

    # A circle fits in what is scored, though it may lie over a lumen.
    for shape in (shapely.box(1000, 0, 1615, 4000), whole - shapely.Point(1000, 3000).buffer(150)):
        assert [shape.covers(spot.geometry) for spot in found(shape)] == [True] * 3
    assert found(shapely.box(700, 0, 1290, 4000)) == []
    assert found(whole - shapely.Point(1000, 3000).buffer(30))[0] == best


def test_exports_add_measurements_type_and_positivity(slide, tmp_path):
    scoring = typed(score(slide), ("=tumour", "stroma"))
    for suffix in ("csv", "geojson", "parquet"):
        scoring.export(tmp_path / f"a.{suffix}")
    with (tmp_path / "a.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[:5] == ["id", "class", "x", "y", "area_um2"]
    assert (rows[3]["class"], rows[3]["type"], rows[3]["positivity"], rows[99]["type"]) == (
        "nucleus",
        "'=tumour",
        "2+",
        "",
    )
    properties = features(tmp_path / "a.geojson")[3]["properties"]
    assert properties["classification"]["names"] == ["=tumour", "2+"]
    table = pq.read_table(tmp_path / "a.parquet")
    assert json.loads(table.schema.metadata[b"geo"])["primary_column"] == "geometry"
    stored = table.to_pylist()[3]
    assert shapely.from_wkb(stored["geometry"]).area / 4 == pytest.approx(stored["area_um2"], abs=1e-3)
    for name, value in {"dab_od": 0.5, "haematoxylin_od": 0.5, "perimeter_um": 28.23, "circularity": 1}.items():
        assert (
            float(rows[3][name]) == properties["measurements"][name] == stored[name] == pytest.approx(value, abs=0.02)
        )
    score(slide, shapely.box(0, 0, 9, 9)).export(tmp_path / "none.parquet")
    assert pq.read_table(tmp_path / "none.parquet").schema.names == table.schema.names
    scoring.segmentation.export(tmp_path / "plain.parquet")
    assert pq.read_table(tmp_path / "plain.parquet").shape == (100, 7)


def test_exports_name_each_nucleus_s_regions(slide, tmp_path):
    regions = [NamedRegion(shapely.box(0, 0, 220, 440), "left"), NamedRegion(shapely.box(0, 0, 440, 60), "top")]
    score(slide, regions).export(tmp_path / "a.csv")
    names = Counter(row.cells["region"] for row in read_table(tmp_path / "a.csv", ("region",)))
    assert names == {"left": 45, "left; top": 5, "top": 5}


def test_the_viewers_job_measures_a_region_and_then_the_rest(tmp_path):
    slide, store = ihc_slide(tmp_path / "a.png")
    reports = []
    for region, measured in ((shapely.box(0, 0, 220, 220), 25), (None, 100)):
        analysis = Score(types="none", existing=ExistingNuclei(outlines=store.folder.name, region=region))
        sent = Score.model_validate_json(analysis.model_dump_json())
        run_analysis(sent, store_for(slide, None), progress_for(lambda *counts: reports.append(counts)))
        assert NucleusLoader(store).load().is_measured.sum() == measured
    assert reports[-1] == (1, 1)
    assert store_for(slide, None).last_options("score") == []


def test_positivity_is_of_a_named_column_and_h_and_e_has_no_dab_column(slide):
    scoring = score(slide)
    assert scoring.graded.label == "DAB (OD)"
    assert replace(scoring, settings=ScoreSettings(staining="cytoplasmic")).scores[0].grades == (100, 0, 0, 0)
    assert [each.name for each in scoring.measures] == list(MEASURES)
    assert set(MEASURES) - {each.name for each in replace(scoring, stains=Stains(dab=None)).measures} == {
        "dab_od",
        "cytoplasm_dab_od",
        "membrane_dab_od",
        "membrane_completeness",
    }


def test_a_real_ki67_picture_is_scored_near_its_points_and_its_halves_add_up(data):
    slide = pluto.open_slide(data / "ihc/bcdata/valid/images/0.jpg", 0.25)
    points = read_table(data / "ihc/bcdata/valid/points/0.csv", ("class",))
    (whole,) = score(slide, None).scores
    assert whole.staining == "nuclear"
    assert whole.positive_percent == pytest.approx(
        100 * np.mean([row.cells["class"] == "positive" for row in points]), abs=8
    )
    halves = [NamedRegion(shapely.box(left, 0, left + 320, 640)) for left in (0, 320)]
    assert tuple(np.sum([each.grades for each in score(slide, halves).scores], axis=0)) == whole.grades
