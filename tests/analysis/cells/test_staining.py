import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import shapely
from PIL import Image

import napari_pluto as pluto
from made import features
from made.cells import cells_slide, scattered_nuclei
from napari_pluto.analysis.score.analysis import Score
from napari_pluto.analysis.score.counts import Scorer
from napari_pluto.analysis.score.tables import SCORE_COLUMNS
from napari_pluto.progress import SILENT
from napari_pluto.storage.nuclei.columns import features_folder
from napari_pluto.storage.nuclei.table import CellTypePredictions

GRADED = (0, 0.3, 0.5, 0.8)
SIXTEEN = scattered_nuclei(4, 4)


def score(slide, **options):
    analysis = Score(types="none", map="none", settings=options)
    return analysis.run(pluto.open_project(slide.path.parent / "out").store(slide), SILENT)


def made(folder, nuclei=SIXTEEN, **stains):
    return cells_slide(folder / "a.png", nuclei, out=folder / "out", **stains)


def as_tumour(scoring, **settings):
    table = scoring.table
    types = CellTypePredictions(table.key, np.zeros(len(table), int), ("tumour",), tumour="tumour")
    scorer = Scorer(table.with_types(types), scoring.areas)
    return replace(scoring, scorer=scorer, settings=scoring.settings.model_copy(update=settings))


def row_of(scoring):
    return dict(zip(SCORE_COLUMNS, scoring.score_rows("a")[-1], strict=True))


@pytest.mark.parametrize(
    ("stains", "staining", "grades"),
    [
        ({"nucleus": GRADED, "cytoplasm": 0.12}, "nuclear", (4, 4, 4, 4)),
        ({"cytoplasm": GRADED, "nucleus": 0.1, "noise": 4}, "cytoplasmic", (4, 4, 4, 4)),
        ({"cytoplasm": 0.25, "out_um": 7}, "cytoplasmic", (0, 16, 0, 0)),
        ({"cytoplasm": 0.5, "out_um": 99}, "cytoplasmic", (0, 0, 16, 0)),
        ({"membrane": GRADED, "completeness": 0.4, "out_um": 1}, "membranous", (4, 4, 4, 4)),
        ({"membrane": 0.8, "cytoplasm": 0.3, "jpeg": 80}, "membranous", (0, 0, 0, 16)),
        ({"noise": 5}, "nuclear", (16, 0, 0, 0)),
        ({"nucleus": (0.5, 0), "cytoplasm": (0, 0.5)}, None, (0, 0, 0, 0)),
    ],
)
def test_the_slide_tells_where_its_dab_is(tmp_path, stains, staining, grades):
    scoring = score(made(tmp_path, **stains))
    assert (scoring.staining, scoring.scores[0].count, scoring.scores[0].grades) == (staining, 16, grades)
    assert any("Where should DAB be scored?" in note for note in scoring.notes) == (staining is None)
    if staining is None:
        assert as_tumour(scoring, staining="cytoplasmic").scores[0].grades == (8, 0, 8, 0)
        assert as_tumour(scoring, marker="Ki67").staining == "nuclear"
    if staining is None or not any(grades[1:]):
        assert {as_tumour(scoring, marker=each).staining for each in ("Her-2/neu", "PD-L1 22C3")} == {"membranous"}
    else:
        assert as_tumour(scoring, marker="HER2").staining == staining


def test_only_ki67_has_an_index_and_it_is_called_so_only_when_it_is_named(tmp_path):
    scoring = score(made(tmp_path, nucleus=GRADED))
    for settings, index, name in (
        ({}, 75, "Percent positive"),
        ({"marker": "MIB-1"}, 75, "Ki-67 index"),
        ({"marker": "ER"}, None, "Percent positive"),
        ({"marker": "Ki-67", "staining": "cytoplasmic"}, None, "Percent positive"),
    ):
        (headline,) = (tumour := as_tumour(scoring, **settings)).headlines
        assert (row_of(tumour)["ki67_index"], headline.type, headline.positivity_name) == (index, "tumour", name)
    pluto.write_report(scoring.slide_store.slide, as_tumour(scoring), tmp_path / "a.html")
    assert "Ki-67" not in (tmp_path / "a.html").read_text(encoding="utf-8")


def test_membranes_are_shared_out_reported_and_exported_as_cells(tmp_path):
    slide = made(tmp_path, membrane=GRADED, completeness=[1] * 12 + [0.5] * 4)
    scoring = as_tumour(score(slide, marker="HER2"))
    row = row_of(scoring)
    assert (row["staining"], row["marker"], row["ki67_index"], row["h_score"]) == ("membranous", "HER2", None, 150)
    assert (row["strong_complete_percent"], row["weak_incomplete_percent"]) == (18.75, 6.25)
    pixels = np.array(Image.open(slide.path)).astype(float)
    is_brown = scoring.stains.density(-np.log10(pixels / 255), "dab") >= 0.2
    assert row["dab_area_percent"] == pytest.approx(100 * is_brown.sum() / 4e6 / row["area_mm2"], abs=0.7)
    pluto.write_report(slide, scoring, tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("HER2", "18.8", "pathologists"))

    scoring.export(tmp_path / "a.geojson")
    cells = features(tmp_path / "a.geojson")
    assert {each["properties"]["objectType"] for each in cells} == {"cell"}
    inner, outer = (
        [shapely.from_geojson(json.dumps(each[name])) for each in cells] for name in ("nucleusGeometry", "geometry")
    )
    assert shapely.equals(inner, SIXTEEN).all()
    assert shapely.area(outer) == pytest.approx(shapely.area(shapely.buffer(SIXTEEN, 10)), rel=0.02)
    areas = [each["properties"]["measurements"]["cell_area_um2"] for each in cells]
    assert areas == pytest.approx(shapely.area(outer) / 4, rel=0.02)
    pluto.import_annotations(tmp_path / "a.geojson", slide, out=tmp_path / "other")
    imported = pluto.Segmentation(None, corrections=pluto.open_corrections(slide, out=tmp_path / "other"))
    assert sorted(shapely.area(imported.polygons())) == pytest.approx(sorted(shapely.area(SIXTEEN)))


def test_cells_meet_across_a_seam_and_follow_corrections(tmp_path):
    slide = made(tmp_path, nuclei := scattered_nuclei(42, 2, 12), cytoplasm=0.5, out_um=5)
    scoring, source = (first := score(slide)), first.segmentation.source
    assert len(source.tiles()) > 1
    scoring.export(tmp_path / "a.geojson")
    cells = np.array([shapely.geometry.shape(each["geometry"]) for each in features(tmp_path / "a.geojson")])
    assert shapely.union_all(cells).area == pytest.approx(shapely.area(cells).sum(), rel=1e-4)
    assert sorted(scoring.values("cell_area_um2")) == pytest.approx(sorted(shapely.area(cells) / 4), rel=0.03)

    corrections = pluto.open_corrections(slide, out=tmp_path / "out")
    corrections.delete(source.at(*nuclei[shapely.distance(nuclei, shapely.Point(965, 24)).argmin()].centroid.coords[0]))
    after = score(slide)
    gains = after.values("cell_area_um2") - first.values("cell_area_um2")[first.table.rows_of(after.table.id)]
    assert gains.min() == 0
    assert {x < 960 for x in after.table.x[gains > 10]} == {True, False}
    corrections.undo()
    assert np.array_equal(score(slide).values("cell_area_um2"), first.values("cell_area_um2"))


def test_h_and_e_has_cells_only_on_request_and_older_measurements_need_no_slide(tmp_path):
    slide = made(tmp_path, nucleus=GRADED)
    scoring = score(slide, has_dab=False)
    assert [each.name for each in features_folder(scoring.segmentation.source).iterdir()] == ["measurements"]
    assert "cell_area_um2" not in scoring.nuclei_frame()
    assert score(slide, has_dab=False, cell_expansion_um=2).nuclei_frame().cell_area_um2.mean() == pytest.approx(
        114, abs=2
    )
    shutil.rmtree(features_folder(scoring.segmentation.source) / "colours-v1")
    slide.path.unlink()
    project = pluto.open_project(tmp_path / "out")
    stored = Score(types="none", map="none").stored(project.stores()[0], SILENT)
    assert (stored.staining, stored.scores[0].grades, stored.dab_area_percents) == ("nuclear", (4, 4, 4, 4), [None])
