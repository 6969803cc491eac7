"""The table of a whole study, the project's settings, and slides that have moved."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image

import napari_pluto as pluto
from made.projects import FIRST_ROW, PLAIN, two_slides
from napari_pluto import NamedRegion, ScoreSettings
from napari_pluto.analysis.score.analysis import GivenRegion, Score
from napari_pluto.plots import as_svg
from napari_pluto.progress import SILENT
from napari_pluto.project.columns import set_cell
from napari_pluto.project.entry import Settings
from napari_pluto.project.overrides import choose_for_project, follow_project
from napari_pluto.project.receipts import Receipt, Table
from napari_pluto.runner.cases.plot import result_plot
from napari_pluto.runner.cases.scores import pooled_scores
from napari_pluto.runner.cases.table import case_rows, count_stored, read_cases
from napari_pluto.runner.cohort import Cohort
from napari_pluto.runner.events import Outcome, Status, Stopped
from pluto_training.mil.job import check
from pluto_training.mil.labels import read_labels
from pluto_training.mil.recipe import MilRecipe
from pluto_training.mil.settings import MilSettings


def cells(project, *columns):
    return [tuple(row[name] for name in columns) for row in case_rows(read_cases(project))]


def test_the_table_pools_regions_and_follows_edits_and_settings(run):
    first, second = two_slides()
    project = pluto.open_project("out")
    assert cells(project, "slide", "status") == [("a.png", "not run"), ("b.png", "not run")]
    assert run("score", "slides", *PLAIN, "--map", "none")[0] == 0
    assert cells(project, "status", "count", "positive_percent") == [("done", 100, 50), ("done", 100, 0)]
    assert cells(project, "own_settings") == [("stain; choice of no types; choice of no map",)] * 2

    # The first column has ten negative nuclei, and the second and third have ten of each.
    corrections = pluto.open_corrections(first, out="out")
    corrections.change_regions([NamedRegion(shapely.box(0, 0, 60, 440)), NamedRegion(shapely.box(60, 0, 140, 440))])
    assert cells(project, "status") == [("outdated",), ("done",)]
    exported = Path("out/scores.csv").read_bytes()
    count_stored(project, "a", SILENT)
    assert cells(project, "status", "regions", "count", "positive_percent")[0] == ("not exported", 2, 30, 33.333)
    assert Path("out/scores.csv").read_bytes() == exported
    project.score()
    assert cells(project, "status", "regions", "count", "positive_percent")[0] == ("done", 2, 30, 33.333)
    corrections.change_regions([NamedRegion(FIRST_ROW)])
    project.score()
    assert cells(project, "regions", "count", "positive_percent")[0] == (3, None, None)

    choose_for_project(project, Settings(scoring={"thresholds": [0.4, 0.5, 0.6]}))
    assert cells(project, "status") == [("outdated",)] * 2
    store = project.store(second)
    assert store.score_settings().thresholds == (0.4, 0.5, 0.6)
    store.choose_score_settings(ScoreSettings(hotspot_min_cells=5))
    assert store.score_settings() == ScoreSettings(hotspot_min_cells=5)
    assert "thresholds" in cells(project, "own_settings")[1][0]
    follow_project(project, store.entry)
    assert cells(project, "own_settings")[1] == ("",)
    assert project.store(second).score_settings() == ScoreSettings(thresholds=(0.4, 0.5, 0.6))

    corrections.set_label("typed in a tab", "P1")
    for entry, label in zip(project.slides.entries(), ("+", "$x$ <b>"), strict=True):
        set_cell(project, set_cell(project, entry, "label", label), "count", "7")
    assert cells(project, "label", "patient", "count (yours)") == [("+", "P1", "7"), ("$x$ <b>", "", "7")]
    assert list(project.case_table().label) == ["+", "$x$ <b>"]
    assert ",'+," in run("project", "table", "out")[1]
    assert b"$x$ &lt;b&gt;" in as_svg(result_plot(case_rows(read_cases(project)), "count", "label"))
    labelled = [(each.path, each.label, each.group, each.mpp) for each in read_labels(Path("out")).slides]
    assert labelled == [(first.path, "+", "P1", 0.5), (second.path, "$x$ <b>", "b.png", 0.5)]
    job = MilSettings(data=project.folder, recipe=MilRecipe(folds=0))
    assert (check(job, SILENT), job.project) == ("2 slides of 2 classes.", project.folder)


def test_chosen_cases_run_in_their_order_and_a_stop_keeps_the_finished(run):
    two_slides()
    project, ended = pluto.open_project("out"), []

    def stop_after_one():
        if any(isinstance(event, Outcome) for event in ended):
            raise Stopped

    chosen = {entry.id: {} for entry in reversed(project.slides.entries())}
    score = Score(types="none", map="none", settings={"has_dab": True})
    outcomes = Cohort(score, project, ended.append, chosen=chosen, check=stop_after_one).run(None)
    assert [(each.case.path.name, each.status) for each in outcomes] == [
        ("b.png", Status.DONE),
        ("a.png", Status.STOPPED),
    ]
    assert cells(project, "status") == [("not run",), ("done",)]
    assert set(project.table().slide) == {"b.png"}

    off_the_slide = score.model_copy(update={"regions": (GivenRegion(geometry=shapely.box(900, 900, 999, 999)),)})
    cause = Cohort(off_the_slide, project, ended.append).run(None)[0].cause
    assert cells(project, "status") == [("failed",), ("done",)]
    assert cells(project, "warnings")[0] == (cause,)
    Cohort(score, project, ended.append).run(None)
    choose_for_project(project, Settings())
    assert cells(project, "status") == [("done",)] * 2


def test_regions_pool_their_tissue_before_the_ratio_is_taken():
    columns = "class", "count", "area_mm2", "epithelium_mm2", "stroma_mm2", "tumour_stroma_ratio", "per_mm2_in_stroma"
    rows = [
        *(("all", 100, 4, 3, 1, 3, 40), ("lymphocyte", 30, 4, 3, 1, 3, 20)),
        *(("all", 50, 3, 0, 3, 0, 16), ("lymphocyte", 12, 3, 0, 3, 0, 4)),
    ]
    table = Table(name="scores.csv", columns=columns, rows=[dict(zip(columns, row, strict=True)) for row in rows])
    pooled = pooled_scores(Receipt(inputs={}, summary={"nuclei": 150}, tables=[table]))
    wanted = {"tumour_stroma_ratio": 0.75, "stroma_mm2": 4, "per_mm2_in_stroma": 22, "lymphocyte per_mm2_in_stroma": 8}
    assert {name: pooled[name] for name in wanted} == wanted


def test_a_region_with_no_untyped_cells_counts_towards_their_density():
    columns = "class", "count", "area_mm2", "per_mm2"
    rows = [("all", 100, 1, 100), ("untyped", 20, 1, 20), ("all", 60, 3, 20)]
    table = Table(name="scores.csv", columns=columns, rows=[dict(zip(columns, row, strict=True)) for row in rows])
    pooled = pooled_scores(Receipt(inputs={}, summary={"nuclei": 160}, tables=[table]))
    assert (pooled["per_mm2"], pooled["untyped count"], pooled["untyped per_mm2"]) == (40, 20, 5)


@pytest.mark.parametrize(("names", "found"), [(("x", "y"), 2), (("p", "q"), 0)])
def test_namesakes_that_were_never_opened_do_not_swap_labels(tmp_path, names, found):
    project = pluto.open_project(tmp_path / "study")
    for shade, name in enumerate("xy"):
        (tmp_path / "old" / name).mkdir(parents=True)
        Image.fromarray(np.full((40, 40, 3), shade, np.uint8)).save(path := tmp_path / "old" / name / "1.png")
        project.add(path)
        set_cell(project, project.slides.at_path(path), "label", name)
    for old, new in zip("xy", names, strict=True):
        shutil.move(tmp_path / "old" / old, tmp_path / "new" / new)
    assert project.find_moved(tmp_path / "new") == found
    assert all(case.path.parent.name == case.label and case.is_missing != bool(found) for case in read_cases(project))
