import csv
import json

import numpy as np
import pytest
import shapely
from PIL import Image

import napari_pluto as pluto
from made.artefacts import inked, inked_slide, negative_ihc
from made.stains import store_nuclei
from napari_pluto.analysis.segment.analysis import Segment
from napari_pluto.errors import PlutoError
from napari_pluto.progress import SILENT
from napari_pluto.project.project import store_for
from napari_pluto.slide.opening import array_slide
from napari_pluto.storage.artefacts import EDIT_FILE, ArtefactEdit, write_edit
from napari_pluto.storage.segmentation.segmentation import Segmentation

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SHELL = ("--out", "out", "--mpp", 0.5)
SETTINGS = pluto.ScoreSettings(hotspot_diameter_um=100, hotspot_min_cells=10, staining="nuclear")


@pytest.fixture
def slide(tmp_path):
    return inked_slide(tmp_path / "a.png", tmp_path / "out")


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_ink_is_neither_positive_nor_a_hotspot_and_its_area_is_told(slide, tmp_path):
    options = {"types": None, "settings": SETTINGS, "out": tmp_path / "out"}
    with pytest.warns(UserWarning, match=r"Left out as artefacts: ink \(0.04\d* mm²\)"):
        scoring = pluto.score(slide, **options)
    kept = pluto.score(slide, keeps_artefacts=True, **options)
    assert (scoring.scores[0].positive, scoring.hotspots) == (0, [])
    assert (kept.scores[0].count, kept.areas[0].artefact_mm2) == (576, None)
    assert kept.scores[0].positive_percent > 15
    assert scoring.areas[0].area_mm2 + scoring.areas[0].artefact_mm2 == pytest.approx(kept.areas[0].area_mm2)
    assert scoring.scores[0].per_mm2 == pytest.approx(kept.scores[0].per_mm2, rel=0.03)
    assert len(pluto.segment(slide, out=tmp_path / "out")) == scoring.scores[0].count == len(scoring.segmentation)
    assert len(pluto.segment(slide, out=tmp_path / "out", tissue_only=False)) == scoring.scores[0].count


@pytest.mark.parametrize("scope", [{"view": shapely.box(0, 0, 20, 20)}, {"tissue_only": False}], ids=["view", "all"])
def test_no_outlines_are_stored_in_ink_until_it_is_kept(tmp_path, scope):
    pixels, ink = inked(negative_ihc()[0][:288, :480], 0.5, "black", 80, 0.5)
    store = store_for(array_slide(pixels, 0.5, "a"), tmp_path)
    shares = []
    for keeps in (None, True):
        stored = Segmentation(Segment(keeps_artefacts=keeps, **scope).run(store, SILENT).store).table()
        shares.append(ink[stored["y"].to_numpy().astype(int), stored["x"].to_numpy().astype(int)].mean())
    assert shares[0] == 0 < shares[1]


def test_each_region_has_its_own_share_and_one_under_ink_has_no_score(slide, tmp_path):
    boxes = shapely.box(0, 0, 150, 800), shapely.box(380, 380, 440, 420)
    scoring = pluto.score(slide, [pluto.NamedRegion(box) for box in boxes], types=None, out=tmp_path / "out")
    assert [area.artefact_mm2 for area in scoring.areas] == [0, pytest.approx(0.0006)]
    assert [score.is_scored for score in scoring.scores] == [True, False]


def test_the_shell_reports_them_and_they_export_without_the_slide(run, slide, tmp_path):
    assert "--keep-artefacts" in run("score", "a.png", *SHELL, "--types", "none", "--report")[2]
    (row,) = rows_of(tmp_path / "out/scores.csv")
    assert (row["positive"], row["edited"]) == ("0", "0")
    assert 0.033 < float(row["artefact_mm2"]) < 0.05
    assert len(rows_of(tmp_path / "out/a.nuclei.csv")) == int(row["count"])
    page = (tmp_path / "out/a.report.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("Left out as artefacts: ink", "Artefact: ink", "ink in red"))
    assert "skipped" in run("score", "--out", "out")[1]
    slide.path.rename(tmp_path / "away.png")
    assert run("export", "out", "--to", "to")[0] == 0
    assert rows_of(tmp_path / "to/scores.csv") == [row]
    (tmp_path / "away.png").rename(slide.path)
    run("score", "--out", "out", "--keep-artefacts")
    assert [(each["count"], each["artefact_mm2"]) for each in rows_of(tmp_path / "out/scores.csv")] == [("576", "")]


def test_what_the_user_keeps_is_an_edit_that_follows_the_slide(tmp_path):
    slide = inked_slide(tmp_path / "a.png")
    folder, found = store_for(slide, None).folder, pluto.score(slide, types=None).areas[0].artefact_mm2
    write_edit(folder, ArtefactEdit(kept=shapely.box(0, 0, 800, 400).wkb_hex))
    scoring = pluto.score(slide, types=None, out=tmp_path / "other")
    assert (scoring.areas[0].artefact_mm2, scoring.edits) == (pytest.approx(found / 2, rel=0.1), ["artefacts"])
    write_edit(folder, ArtefactEdit(keeps_all=True))
    assert len(pluto.segment(slide)) == 576
    assert pluto.score(slide, types=None, is_corrected=False).areas[0].artefact_mm2 == found
    assert len(pluto.segment(slide, keeps_artefacts=False)) < 576
    (folder / EDIT_FILE).write_text('{"format_version": 1, "kept": "nonsense"}')
    with pytest.raises(PlutoError, match="Delete it"):
        pluto.segment(slide)


def test_outlines_that_follow_a_slide_bring_its_artefacts_and_its_estimated_stains(run, tmp_path):
    slide = inked_slide(tmp_path / "a.png")
    folder = store_for(slide, None).folder
    write_edit(folder, ArtefactEdit(kept=shapely.box(0, 0, 800, 200).wkb_hex))
    store_for(slide, None).choose_score_settings(SETTINGS)  # Kept ink leaves the staining unclear.
    pluto.score(slide, types=None)
    (estimate,) = folder.glob("scoring/stains-v*.json")
    estimate.write_text(json.dumps(json.loads(estimate.read_text()) | {"least_dab": 0.27}))  # As by another version.
    (score,) = pluto.score(slide, types=None).scores
    store_for(slide, tmp_path / "study")
    assert run("export", "study", "--to", "to")[0] == 0
    (row,) = rows_of(tmp_path / "to/scores.csv")
    assert (int(row["count"]), int(row["positive"]), row["threshold_1"]) == (score.count, score.positive, "0.27")
    assert score.count < 576


def test_the_glass_between_blotchy_strokes_does_not_thin_out_the_density(tmp_path):
    pixels, nuclei = negative_ihc()
    stroke = inked(np.full((800, 400, 3), pixels[0, 0]), 0.5, "violet", 70, blotches=0.25)[0]
    glass, areas = np.full((800, 500, 3), pixels[0, 0]), []
    for name, beside in (("clean", [glass]), ("marked", [glass, stroke, stroke, glass])):
        Image.fromarray(np.hstack([pixels, *beside])).save(tmp_path / f"{name}.png")
        store_nuclei(slide := pluto.open_slide(tmp_path / f"{name}.png", 0.5), nuclei)
        areas.append(pluto.score(slide, types=None).areas[0])
    assert areas[1].artefact_mm2 > 0.05
    assert areas[1].area_mm2 == pytest.approx(areas[0].area_mm2, rel=0.03)
