"""A project decides every figure, wherever it is opened."""

import inspect
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile

import napari_pluto as pluto
from made.projects import PLAIN, delete_nuclei, rows, scores, two_slides, write_region
from made.stains import grid_of_nuclei, ihc_slide, stained, store_nuclei
from napari_pluto.analysis.contract import run_analysis
from napari_pluto.models.cards import find_head
from napari_pluto.project.project import Project
from toy_analysis import DarkArea

SECOND_ROW = shapely.box(0, 60, 440, 100)


@pytest.fixture
def slides(run):
    return two_slides()


@pytest.fixture
def corrected_in_the_viewer(run):
    slides = two_slides(out=None)
    delete_nuclei(slides[0])
    return slides[0]


@pytest.fixture
def another_machine(monkeypatch, tmp_path):
    """Call it to go on with an empty PLUTO_HOME, and no model."""

    def move():
        monkeypatch.setenv("PLUTO_HOME", str(tmp_path / "another-home"))
        monkeypatch.setattr("napari_pluto.analysis.segment.analysis.warm_segmenter", None)

    return move


def write_large(path, first_dab, description="Patient: Doe"):
    """48 MB and uncompressed. Its only nuclei are in one small fragment, between the blocks that version 1 sampled."""
    nuclei = grid_of_nuclei(columns=5, rows=1)
    pixels = np.full((4000, 4000, 3), (244, 238, 226), np.uint8)
    pixels[:80, :256] = stained(nuclei, (80, 256), 0.5, [first_dab, 0, 0, 0, 0])
    pixels = np.roll(pixels, 1792, axis=1)
    tifffile.imwrite(path, pixels, tile=(256, 256), description=description, metadata=None)
    slide = pluto.open_slide(path, 0.5)
    store_nuclei(slide, shapely.transform(nuclei, lambda points: np.add(points, [1792, 0])), "out")
    return slide


def test_large_slides_that_differ_in_one_fragment_share_nothing(run):
    first, second = write_large("a.tif", 0.5), write_large("b.tif", 0)
    pluto.open_corrections(first, out="out").set_label("tumour", "P1")
    run("score", "a.tif", "b.tif", *PLAIN, "--region", write_region("r.geojson", shapely.box(1792, 0, 2048, 80)))
    assert first.released_fingerprint() == second.released_fingerprint()
    assert scores() == [("a.tif", "5", "20.0"), ("b.tif", "5", "0.0")]
    table = pluto.open_project("out").slide_table()
    assert table[["label", "patient"]].to_numpy().tolist() == [["tumour", "P1"], ["", ""]]


def test_work_is_kept_when_a_tag_is_changed_in_place(run):
    slide, area = write_large("a.tif", 0.5), shapely.box(1792, 0, 1932, 80)
    pluto.open_corrections(slide, out="out").change_regions([pluto.NamedRegion(area, "edge")])
    with tifffile.TiffFile("a.tif", mode="r+") as file:
        file.pages.first.tags["ImageDescription"].overwrite("Patient: XXX")
    run("score", "a.tif", *PLAIN)
    assert rows("out/scores.csv", "region", "count", "positive") == [("edge", "3", "1")]


def test_corrections_follow_a_slide_in_once_and_travel_with_the_project(run, corrected_in_the_viewer, another_machine):
    command = ("score", "slides/a.png", *PLAIN)
    assert "copied into this project: corrections" in run(*command)[2]
    assert "copied into" not in run(*command)[2]
    delete_nuclei(corrected_in_the_viewer, SECOND_ROW)
    assert "project import" in run(*command)[2]
    assert scores() == [("a.png", "90", "50.0")]

    shutil.copytree("out", "handed/out")
    shutil.copytree("slides", "handed/slides")
    assert "corrections" in run("project", "import", "out")[2]
    assert "project import" not in run(*command)[2]
    assert scores() == [("a.png", "80", "50.0")]

    another_machine()
    shutil.rmtree("slides")
    assert "skipped" in run("score", "--out", "handed/out")[1]
    assert run("score", "--out", "handed/out", "--thresholds", "0.35,0.4,0.6")[0] == 0
    assert scores("handed/out") == [("a.png", "90", "0.0")]


def test_importing_brings_only_what_changed_elsewhere_and_keeps_what_it_replaces(run, corrected_in_the_viewer):
    run("score", "slides/a.png", *PLAIN)
    delete_nuclei(corrected_in_the_viewer, SECOND_ROW, out="out")
    assert "no other edits" in run("project", "import", "out")[2]
    pluto.open_corrections(corrected_in_the_viewer).undo()
    assert "--replace" in run("project", "import", "out")[2]
    assert len(pluto.segment(corrected_in_the_viewer, out="out")) == 80
    run("project", "import", "out", "a.png", "--replace")
    assert len(pluto.segment(corrected_in_the_viewer, out="out")) == 100
    assert len(list(Path("out").rglob("replaced/*/corrections.sqlite"))) == 1


def test_corrections_made_from_python_are_used_by_that_project_alone(run, slides):
    delete_nuclei(slides[0], out=Path("out"))
    run("segment", "slides/a.png", "--out", "out")
    assert len(rows("out/a.nuclei.csv")) == 90
    with pytest.warns(UserWarning, match="other edits"):
        assert pluto.open_corrections(slides[0]).revision() == 0


def test_a_command_with_no_slides_repeats_each_slide_as_it_was_last_set(run, slides):
    region = write_region("row.geojson")
    run("score", "slides/a.png", *PLAIN, "--region", region, "--thresholds", "0.35,0.4,0.6")
    run("score", "slides/b.png", *PLAIN)
    Path(region).unlink()
    expected = [("a.png", "10", "0.0"), ("b.png", "100", "0.0")]
    assert (run("score", "--out", "out")[1].count("skipped"), scores()) == (2, expected)
    assert pluto.score("slides/a.png", out="out").scores[0].positive_percent == 0

    ihc_slide(Path("c.png"), "out", dabs=0.3)
    assert run("score", "--out", "out", "--hotspot-cells", 50)[0] == 0
    assert scores() == [*expected, ("c.png", "100", "100.0")]
    run("score", "slides/a.png", *PLAIN)
    assert scores()[0] == ("a.png", "100", "50.0")


def test_a_users_head_is_copied_in_and_named(run, another_machine, pluto_home):
    (pluto_home / "heads").mkdir(parents=True)
    (head := pluto_home / "heads/mine.safetensors").write_bytes(
        find_head("nuclei").read_bytes().replace(b"Apache-2.0", b"Apache-2.1")
    )
    nuclei = grid_of_nuclei()
    tifffile.imwrite("a.tif", stained(nuclei, (440, 440), 0.5, 0.3))
    store_nuclei(pluto.open_slide("a.tif", 0.5), nuclei, "out", head)
    run("score", "a.tif", *PLAIN, "--head", "mine")
    shutil.rmtree(pluto_home)
    another_machine()
    for command in (("score", "--out", "out"), ("score", "a.tif", *PLAIN, "--head", "mine")):
        assert "skipped" in run(*command)[1]
    assert rows("out/scores.csv", "nuclei_head", "mpp", "edited") == [("mine", "0.5", "0")]


def test_a_study_from_python_is_the_one_from_the_shell(run, slides):
    Path("list.csv").write_text("Slide;Label;Patient;Ward\nslides/a.png;high;P1;=7A\nslides/b.png;low;P2;\n")
    project = pluto.open_project("out")
    project.add("list.csv", mpp=0.5)
    with pytest.warns(UserWarning, match="b.png"):
        table = project.score(types=None)
    pd.testing.assert_frame_equal(table, pd.read_csv("out/scores.csv"))
    assert table["positive_percent"][0] == 50
    assert run("score", "--out", "out")[1].count("skipped") == 2
    assert run("project", "list", "out")[1].splitlines()[1].endswith("a.png,0.5,high,P1,found,score,'=7A")

    assert run("project", "remove", "out", "a")[0] == 0
    assert ([row[0] for row in scores()], list(Path("out").glob("a.*"))) == (["b.png"], [])
    assert Path("slides/a.png").exists()
    with pytest.raises(pluto.PlutoError, match=r"gone\.png does not exist"):
        project.add(["gone.png", "slides/a.png"])
    assert len(project) == 2


def test_export_needs_neither_a_model_nor_the_slides(run, slides, another_machine):
    run("score", "slides/a.png", *PLAIN)
    run("segment", "slides/a.png", "--out", "out")
    delete_nuclei(slides[0], out="out")
    shutil.rmtree("slides")
    another_machine()
    assert run("export", "out", "--to", "files")[0] == 0
    assert sorted(path.name for path in Path("files").glob("?.*")) == [
        *("a.nuclei.csv", "a.nuclei.geojson", "a.tissue-map.csv", "a.tissue-map.geojson"),
        *("b.nuclei.csv", "b.nuclei.geojson"),
    ]
    assert (len(rows("files/a.nuclei.csv", "dab_od")), len(rows("files/b.nuclei.csv"))) == (90, 100)
    assert scores("files") == [("a.png", "90", "50.0")]
    Path("files/b.nuclei.csv").write_text("my notes")
    run("export", "out", "--to", "files")
    assert [path.read_text() for path in Path("files/set-aside").iterdir()] == ["my notes"]
    assert "project itself" in run("export", "out", "--to", "out")[2]


def test_a_slide_that_was_only_scored_exports_the_nuclei_that_were_counted(run, slides):
    run("score", "slides/a.png", *PLAIN, "--map", "none", "--region", write_region("row.geojson"))
    assert run("export", "out", "--to", "files")[0] == 0
    assert sorted(path.name for path in Path("files").glob("a.*")) == ["a.nuclei.csv", "a.nuclei.geojson"]
    assert len(rows("files/a.nuclei.csv", "dab_od")) == 10


@pytest.mark.parametrize("with_slides", [True, False])
def test_a_packed_project_opens_anywhere(run, slides, another_machine, with_slides):
    delete_nuclei(slides[0], out="out")
    run("score", "slides", *PLAIN)
    shutil.copy("slides/a.png", "out/private.png")
    assert run("project", "pack", "out", "--slides" if with_slides else "--no-slides")[0] == 0
    with zipfile.ZipFile("out.zip") as archive:
        archive.extractall("theirs")
    assert sorted(path.name for path in Path("theirs").rglob("?.png")) == ["a.png", "b.png"] * with_slides
    assert not Path("theirs/out/private.png").exists()
    Path("slides").rename("moved")
    another_machine()
    assert run("score", *([] if with_slides else ["moved", *PLAIN]), "--out", "theirs/out")[1].count("skipped") == 2
    assert scores("theirs/out") == scores()


def test_a_finished_slide_is_not_hashed_again(run, slides, another_machine, monkeypatch):
    run("score", "slides", *PLAIN)
    another_machine()
    monkeypatch.setattr(pluto.Slide, "identity", None)
    assert run("score", "slides", *PLAIN)[1].count("skipped") == 2


def test_the_viewer_is_sent_to_the_project_where_a_slide_was_last_worked_on(run, slides):
    identity = slides[0].identity()
    assert Project.last_used(identity).folder == Path("out").absolute()
    shutil.rmtree("out")
    assert Project.last_used(identity).is_default


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (("score", "--out", "nowhere"), "no project with slides"),
        (("export", "nowhere", "--to", "x"), "not a project"),
        (("project", "remove", "out", "z.png"), "no slide named"),
        (("project", "pack", "out", "--to", "slides/a.png"), "must end in .zip"),
        (("segment", "slides", "--out", "slides/a.png"), "is a file"),
        (("segment", "--out", "out", "--mpp", 0.3), "every slide"),
    ],
)
def test_a_mistake_gets_one_line(run, slides, command, cause):
    code, _, errors = run(*command)
    assert (code, len(errors.splitlines())) == (1, 1)
    assert cause in errors
    assert not Path("nowhere").exists()


def test_a_newer_project_is_refused_and_left_alone(run, slides):
    Path("out/pluto-results/project.json").write_text(newer := '{"format_version": 2}')
    assert "newer napari-pluto" in run("score", "--out", "out")[2]
    assert Path("out/pluto-results/project.json").read_text() == newer


def test_an_analysis_from_outside_the_package_runs_from_python_and_in_a_cohort(run, slides):
    assert len(Path(inspect.getfile(DarkArea)).read_text().splitlines()) <= 120
    project = pluto.open_project("out")
    alone = run_analysis(DarkArea(threshold=200), project.store(slides[0]))
    assert 5 < alone.percent < 30  # The nuclei cover 13% of the slide.
    assert [each.status for each in project.run(DarkArea(threshold=200))] == ["done", "done"]
    assert rows("out/dark.csv", "slide", "dark_percent")[0] == ("a.png", str(alone.percent))
    assert len(rows("out/b.dark.csv")) == 256
    assert [each.status for each in project.run(DarkArea())] == ["skipped", "skipped"]


def test_slides_that_swap_names_keep_their_patients(run, slides):
    Path("list.csv").write_text("slide,patient\nslides/a.png,P1\nslides/b.png,P2\n")
    run("score", "list.csv", *PLAIN)
    for old, new in (("a", "c"), ("b", "a"), ("c", "b")):
        Path(f"slides/{old}.png").rename(f"slides/{new}.png")
    code, _, errors = run("score", "--out", "out")
    assert (code, errors.count("has other pixels")) == (1, 2)
    run("score", "slides", *PLAIN)
    assert scores() == [("a.png", "100", "0.0"), ("b.png", "100", "50.0")]
    assert list(pluto.open_project("out").slide_table()["patient"]) == ["P2", "P1"]


def test_a_removed_slide_returns_with_its_mpp_and_label(run, slides):
    Path("list.csv").write_text("slide,label\nslides/a.png,high\n")
    run("score", "list.csv", *PLAIN)
    run("project", "remove", "out", "a.png")
    assert len(pluto.segment("slides/a.png", out="out")) == 100
    assert pluto.open_project("out").slide_table()["label"][0] == "high"


def test_a_new_slide_is_not_scored_in_another_slides_region(run, slides):
    run("score", "slides/a.png", *PLAIN, "--region", write_region("row.geojson"))
    run("score", "--out", "out")
    assert scores() == [("a.png", "10", "50.0"), ("b.png", "100", "0.0")]


def test_a_region_and_the_whole_slide_are_both_repeated_and_exported(run, slides):
    run("segment", "slides/a.png", "--out", "out")
    run("segment", "slides/a.png", "--out", "out", "--region", write_region("row.geojson"))
    delete_nuclei(slides[0], SECOND_ROW, out="out")
    pluto.open_corrections(pluto.open_slide("slides/a.png", 0.25), out="out")
    assert run("segment", "--out", "out")[0] == run("export", "out", "--to", "files")[0] == 0
    for folder in ("out", "files"):
        assert [len(rows(f"{folder}/a.nuclei{end}.csv")) for end in ("", ".regions")] == [90, 10]


def test_rows_that_are_older_than_their_slides_edits_are_named(run, slides):
    run("score", "slides", *PLAIN)
    delete_nuclei(slides[0], out="out")
    assert "such as a.png" in run("score", "slides/b.png", *PLAIN)[2]
    Path("slides/b.png").unlink()
    assert "such as" not in run("score", "--out", "out")[2]
    assert scores() == [("a.png", "90", "50.0"), ("b.png", "100", "0.0")]
