"""A project's exports and tables are current or gone, and nothing of the user's is lost."""

import os
from pathlib import Path

import pytest

from made import features
from made.projects import PLAIN, delete_nuclei, rows, scores, two_slides, write_region
from made.stains import ihc_slide

BOTH = [("a.png", "100", "50.0"), ("b.png", "100", "0.0")]
SEGMENT = ("segment", "slides/a.png", "--out", "out", "--mpp", 0.5)


@pytest.fixture
def slides(run):
    return two_slides()


def names(pattern="a.*"):
    return sorted(path.name for path in Path("out").glob(pattern))


def test_files_that_the_user_changed_are_set_aside(run, slides):
    run("score", "slides", *PLAIN)
    table, outlines = Path("out/scores.csv"), Path("out/a.nuclei.geojson")
    table.write_text(with_column := table.read_text().replace("\n", ",mine\n").replace(",", ";"))
    outlines.write_text(of_same_size := outlines.read_text().replace("Negative", "Doubtful", 1))
    code, _, errors = run("score", "slides", *PLAIN)
    assert (code, scores()) == (0, BOTH)
    assert {path.read_text() for path in Path("out/set-aside").iterdir()} == {with_column, of_same_size}
    assert errors.count("kept as set-aside/") == 2
    assert "Doubtful" not in outlines.read_text()


def test_a_file_that_was_only_copied_is_still_ours(run, slides):
    run("score", "slides", *PLAIN)
    for path in Path("out").glob("*.*"):
        os.utime(path, (1, 1))
    assert run("score", "slides", *PLAIN)[1].count("skipped") == 2
    run("score", "slides", *PLAIN, "--thresholds", "0.35,0.4,0.6")
    assert not Path("out/set-aside").exists()


def test_a_renamed_slide_has_one_row_and_its_files_follow(run, slides):
    run("score", "slides", *PLAIN, "--report")
    Path("slides/a.png").rename("slides/c.png")
    assert run("score", "slides", *PLAIN)[0] == 0
    assert scores() == [BOTH[1], ("c.png", "100", "50.0")]
    assert (names(), names("c.*")) == ([], ["c.nuclei.csv", "c.nuclei.geojson", "c.report.html"])


@pytest.mark.parametrize("named", ["slides", "slides/a.png"])
def test_a_slide_that_fails_loses_its_row_until_it_is_sound_again(run, slides, named):
    run("score", "slides", *PLAIN)
    sound = Path("slides/a.png").read_bytes()
    Path("slides/a.png").write_bytes(b"damaged")
    assert (run("score", named, *PLAIN)[0], scores()) == (1, BOTH[1:])
    Path("slides/a.png").write_bytes(sound)
    assert (run("score", named, *PLAIN)[0], scores()) == (0, BOTH)


def test_other_pixels_under_the_same_name_replace_all_of_the_results(run, slides):
    run("score", "slides", *PLAIN, "--report")
    ihc_slide(Path("slides/a.png"), "out", dabs=0.5)
    run("score", "slides", *PLAIN, "--export", "csv")
    assert (scores()[0], names()) == (("a.png", "100", "100.0"), ["a.nuclei.csv"])


def test_a_wrong_region_folder_or_unplugged_slides_leave_the_table_alone(run, slides):
    run("score", "slides", *PLAIN)
    before = {name: Path("out", name).read_bytes() for name in ("scores.csv", "a.nuclei.csv")}
    write_region("regions/another.geojson")
    assert run("score", "slides", *PLAIN, "--region", "regions")[0] == 1
    Path("slides").rename("away")
    assert run("score", "--out", "out")[0] == 1
    assert {name: Path("out", name).read_bytes() for name in before} == before


def test_a_report_goes_when_the_thresholds_change_and_stays_while_they_do_not(run, slides):
    run("score", "slides/a.png", *PLAIN, "--report")
    run("score", "slides/a.png", *PLAIN, "--export", "parquet")
    assert names() == ["a.nuclei.csv", "a.nuclei.geojson", "a.nuclei.parquet", "a.report.html"]
    run("score", "slides/a.png", *PLAIN, "--thresholds", "0.35,0.4,0.6", "--export", "csv")
    assert (scores(), names()) == ([("a.png", "100", "0.0")], ["a.nuclei.csv"])


def test_exports_and_rows_at_another_mpp_go(run, slides):
    ihc_slide(Path("slides/a.png"), "out", mpp=0.4, dabs=[0, 0.3])
    run("score", "slides", *PLAIN, "--report")
    _, _, errors = run(*SEGMENT[:-1], 0.4, "--export", "csv")
    assert (names(), scores()) == (["a.nuclei.csv"], BOTH[1:])
    assert "Run 'score' again" in errors


def test_segment_after_a_correction_withdraws_the_scores_that_lack_it(run, slides):
    run("score", "slides", *PLAIN, "--report")
    delete_nuclei(slides[0], out="out")
    run(*SEGMENT)
    assert (len(features(Path("out/a.nuclei.geojson"))), scores()) == (90, BOTH[1:])
    assert "a.report.html" not in names()


@pytest.mark.parametrize("is_scored_first", [True, False])
def test_segment_and_score_share_the_fuller_export(run, slides, is_scored_first):
    commands = [("score", "slides/a.png", *PLAIN), SEGMENT]
    for command in commands if is_scored_first else reversed(commands):
        run(*command)
    assert names() == ["a.nuclei.csv", "a.nuclei.geojson"]
    assert len(rows("out/a.nuclei.csv", "dab_od")) == 100
    assert all("skipped" in run(*command)[1] for command in commands)


@pytest.mark.parametrize("is_whole_first", [True, False])
def test_a_regions_scores_never_replace_the_whole_slides_nuclei(run, slides, is_whole_first):
    commands = [SEGMENT, ("score", "slides/a.png", *PLAIN, "--region", write_region("row.geojson"))]
    for command in commands if is_whole_first else reversed(commands):
        run(*command)
    assert (len(rows("out/a.nuclei.csv")), len(rows("out/a.nuclei.regions.csv", "dab_od"))) == (100, 10)
    assert scores() == [("a.png", "10", "50.0")]


def test_a_region_never_replaces_the_whole_slide(run, slides):
    run(*SEGMENT)
    _, _, errors = run(*SEGMENT, "--region", write_region("row.geojson"))
    assert (len(rows("out/a.nuclei.csv")), len(rows("out/a.nuclei.regions.csv"))) == (100, 10)
    assert "is in a.nuclei.regions.csv" in errors
    delete_nuclei(slides[0], out="out")
    run(*SEGMENT, "--region", "row.geojson")
    assert (names(), rows("out/a.nuclei.csv")) == (["a.nuclei.csv", "a.nuclei.geojson"], [])


def test_scoring_a_region_sets_the_whole_slides_scored_nuclei_aside(run, slides):
    run("score", "slides/a.png", *PLAIN, "--export", "csv")
    run("score", "slides/a.png", *PLAIN, "--export", "csv", "--region", write_region("row.geojson"))
    (kept,) = Path("out/set-aside").iterdir()
    assert (len(rows("out/a.nuclei.csv")), len(rows(kept, "dab_od"))) == (10, 100)


def test_a_full_disk_leaves_the_exports_as_they_were(run, slides, monkeypatch):
    run("score", "slides/a.png", *PLAIN)
    before = {name: Path("out", name).read_bytes() for name in names()}

    def fill(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("napari_pluto.storage.segmentation.export._write_csv", fill)
    assert run("score", "slides/a.png", *PLAIN, "--thresholds", "0.35,0.4,0.6")[0] == 1
    assert ({name: Path("out", name).read_bytes() for name in names()}, scores()) == (before, BOTH[:1])
