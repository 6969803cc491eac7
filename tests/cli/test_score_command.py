import csv
import json
import pickle

import numpy as np
import pytest
import shapely

import napari_pluto as pluto
from made.cell_types import shipped_typing
from made.stains import DABS, ihc_slide
from napari_pluto.analysis.cell_types.taught_files import taught_classifier, types_examples_path
from napari_pluto.analysis.cell_types.teach import starting_examples
from napari_pluto.analysis.score.analysis import Score
from napari_pluto.analysis.teach.examples import Drawing, write_examples
from napari_pluto.analysis.tissue.finding import save_correction
from napari_pluto.models.cards import file_digest, find_head
from napari_pluto.project.project import store_for
from napari_pluto.storage.nuclei.cell_types import StoredFeatures, stored_types
from napari_pluto.storage.nuclei.columns import keys_of
from napari_pluto.storage.nuclei.score_settings import read_settings, settings_path, write_settings

PLAIN = ("--out", "out", "--mpp", 0.5, "--types", "none")
SMALL_HOTSPOTS = "--hotspot-diameter", 200, "--hotspot-cells", 50


@pytest.fixture
def slides(tmp_path):
    return [
        ihc_slide(tmp_path / name, tmp_path / "out", dabs=dabs)[0] for name, dabs in (("a.png", [0, 0.3]), ("b.png", 0))
    ]


def table(tmp_path, *columns, name="scores.csv"):
    with (tmp_path / "out" / name).open(newline="") as file:
        return [tuple(row[column] for column in columns) for row in csv.DictReader(file)]


def write_regions(path, *regions):
    features = [
        {"type": "Feature", "geometry": shapely.box(*box).__geo_interface__, "properties": properties}
        for box, properties in regions
    ]
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def test_a_cohort_is_scored_past_a_bad_slide_and_not_twice(run, slides, tmp_path):
    (tmp_path / "bad.svs").write_bytes(b"nothing")
    code, _, errors = run("score", "a.png", "bad.svs", "b.png", *PLAIN, "--stain", "h-dab", *SMALL_HOTSPOTS)
    assert code == 1
    assert "bad.svs" in errors
    assert "Warning" not in errors
    lines = (tmp_path / "out/scores.csv").read_text().splitlines()
    assert lines[0].startswith("slide,region,class,count,positive,positive_percent,h_score,per_mm2,")
    assert lines[1].startswith("a.png,tissue,all,100,50,50.0,50.0,2066.116,")
    assert lines[2].startswith("b.png,tissue,all,100,0,0.0,0.0,")
    assert table(tmp_path, "slide", "rank", name="hotspots.csv")[0] == ("a.png", "1")
    assert table(tmp_path, "positivity", name="a.nuclei.csv")[:2] == [("Negative",), ("1+",)]
    (tmp_path / "out/scores.csv").unlink()
    code, output, _ = run("score", "b.png", *PLAIN, "--stain", "h-dab", *SMALL_HOTSPOTS)
    assert code == 0
    assert "skipped" in output
    assert (tmp_path / "out/scores.csv").read_text().splitlines() == lines
    run("score", "a.png", *PLAIN, "--thresholds", "0.1,0.15,0.2", "--white", "244,238,226")
    assert table(tmp_path, "slide", "h_score", "threshold_1") == [("a.png", "150.0", "0.1"), ("b.png", "0.0", "0.2")]
    run("score", "a.png", *PLAIN, "--stain", "h-e")
    assert table(tmp_path, "count", "positive", "positive_percent") == [("100", "", ""), ("100", "0", "0.0")]


def test_regions_come_from_a_file_a_folder_or_the_viewer(run, slides, tmp_path):
    hole = (20, 20, 100, 100), {"classification": {"name": "Ignore*"}}
    write_regions(tmp_path / "regions/a.geojson", ((0, 0, 220, 440), {"name": "=Left"}), hole)
    assert run("score", "a.png", "b.png", *PLAIN, "--region", "regions/a.geojson")[0] == 0
    assert table(tmp_path, "region", "count") == [("'=Left", "46")] * 2
    code, _, errors = run("score", "a.png", "b.png", *PLAIN, "--region", "regions")
    assert code == 1
    assert "b.geojson" in errors
    assert table(tmp_path, "slide") == [("a.png",)]
    pluto.import_annotations(tmp_path / "regions/a.geojson", slides[0], "regions", out="out")
    write_settings(store_for(slides[0], "out").folder, pluto.ScoreSettings(thresholds=(0.5, 0.6, 0.7)))
    assert "regions and settings from the viewer" in run("score", "a.png", *PLAIN)[2]
    assert table(tmp_path, "region", "count", "positive", "threshold_1")[0] == ("'=Left", "46", "0", "0.5")
    run("score", "a.png", *PLAIN, "--no-corrections")
    assert table(tmp_path, "region", "count", "positive")[0] == ("tissue", "100", "50")


def test_a_slide_that_fails_loses_its_rows_for_good(run, slides, tmp_path):
    write_regions(tmp_path / "regions/a.geojson", ((900, 0, 999, 99), {}))
    write_regions(tmp_path / "regions/b.geojson", ((0, 0, 99, 99), {}))
    run("score", "a.png", *PLAIN)
    assert run("score", "a.png", "b.png", *PLAIN, "--region", "regions")[0] == 1
    assert (table(tmp_path, "slide"), table(tmp_path, "slide", name="hotspots.csv")) == ([("b.png",)], [])
    assert "next to no DAB" in run("score", "b.png", *PLAIN)[2]
    assert table(tmp_path, "slide") == [("b.png",)]


def test_a_hole_is_named_and_regions_do_not_replace_a_whole_slides_export(run, slides, tmp_path):
    write_regions(tmp_path / "r.geojson", ((0, 0, 220, 440), {"name": "L"}), ((220, 0, 420, 400), {"name": "Fold"}))
    run("segment", "a.png", *PLAIN[:4])
    assert "Left out: 'Fold' (0.02 mm²)" in run("score", "a.png", *PLAIN, "--region", "r.geojson")[2]
    assert [len(table(tmp_path, "x", name=f"a.nuclei{part}.csv")) for part in ("", ".regions")] == [100, 50]


def test_clicks_in_the_viewer_give_the_same_types_here_even_outside_the_region(run, tmp_path):
    (slide, viewers), head, top = ihc_slide(tmp_path / "a.png"), shipped_typing(), shapely.box(0, 0, 440, 220)
    features = np.random.default_rng(0).normal(0, 20, (100, 128)).astype(np.int8)
    StoredFeatures(viewers, head).put((0, 0), keys_of(viewers.read((0, 0)).objects), features)
    clicks = [Drawing(owner=y % 2, kind="stroke", points=((40 * x, 40 * y),)) for x in range(1, 11) for y in (7, 8)]
    examples, folder = starting_examples(head).with_drawings(*clicks), store_for(slide, None).folder
    write_examples(types_examples_path(folder, find_head("cell-types")), examples)
    taught = stored_types(viewers, taught_classifier(folder, viewers, head, examples))
    counts = [50, *np.bincount(taught.codes[:50], minlength=3)]
    untaught = [50, *np.bincount(head.codes(features[:50]), minlength=3)]
    write_regions(tmp_path / "r.geojson", (top.bounds, {}))
    command = ("score", "a.png", *PLAIN[:4], "--region", "r.geojson", "--export", "none")
    assert "taught types from the viewer" in run(*command)[2]
    assert table(tmp_path, "count", "types_head", "edited") == [(str(count), taught.head, "1") for count in counts]
    scoring = pluto.score(slide, top)
    assert [each.count for each in scoring.scores] == counts != untaught
    assert scoring.table.types.sha256 == file_digest(find_head("cell-types"))
    run(*command, "--no-corrections")
    index = str(round(100 * np.mean(np.resize(DABS, 50)[head.codes(features[:50]) == 0] > 0.2), 3))
    assert table(tmp_path, "count", "ki67_index") == list(zip(map(str, untaught), ["", index, "", ""], strict=True))


def test_painted_tissue_is_named_in_the_report_and_left_out_without_corrections(run, slides, tmp_path):
    save_correction(store_for(slides[0], "out"), np.arange(440)[None].repeat(440, axis=0) < 220)
    assert "tissue edits" in run("score", "a.png", *PLAIN, "--report")[2]
    assert table(tmp_path, "count", "edited") == [("50", "1")]
    assert "Corrected by hand</th><td>yes: tissue" in (tmp_path / "out/a.report.html").read_text(encoding="utf-8")
    run("score", "a.png", *PLAIN, "--report", "--no-corrections")
    columns = "count", "edited", "mpp", "nuclei_head", "quality"
    assert table(tmp_path, *columns) == [("100", "0", "0.5", "nuclei", "balanced")]
    assert "Corrected by hand</th><td>no" in (tmp_path / "out/a.report.html").read_text(encoding="utf-8")


def test_every_door_names_the_drawn_regions_that_it_scored(run, slides, tmp_path):
    pluto.open_corrections(slides[0], out="out").change_regions([pluto.NamedRegion(shapely.box(0, 0, 220, 440), "L")])
    with pytest.warns(UserWarning, match="drawn on this slide are scored: 'L'"):
        scoring = pluto.score(slides[0], types=None, out="out")
    assert (scoring.scores[0].count, scoring.notes) == (50, [scoring.regions_note])
    assert pluto.score(slides[0], [], types=None, out="out").scores[0].count == 100
    for said in ("done", "skipped"):
        _, output, errors = run("score", "a.png", *PLAIN)
        assert said in output
        assert scoring.regions_note in errors


def test_no_slides_repeat_the_last_options_under_the_given_ones_and_so_does_python(run, slides, tmp_path):
    run("score", "a.png", *PLAIN, "--thresholds", "0.1,0.15,0.2")
    assert run("score", "--out", "out", *SMALL_HOTSPOTS)[0] == 0
    assert table(tmp_path, "slide", "h_score", "types_head")[0] == ("a.png", "150.0", "")
    assert table(tmp_path, "min_cells", name="hotspots.csv")[0] == ("50",)
    assert pluto.score(slides[0], out="out").scores[0].h_score == 150
    assert pluto.score(slides[0], out="out", settings=pluto.ScoreSettings()).scores[0].h_score == 50


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--stain", "pas"], "h-dab"),
        (["--thresholds", "0.6,0.4,0.2"], "rising"),
        (["--thresholds", "0,2;0,4"], "three numbers"),
        (["--white", "300,1,1"], "--white"),
        (["--dab", "0.65,0.7,0.3"], "too alike"),
        (["--hotspot-cells", "0"], "--hotspot-cells"),
        (["--head", "glands"], "nuclei head"),
        (["--region", "absent.geojson"], "does not exist"),
    ],
)
def test_a_mistake_gets_one_line(run, options, cause):
    code, _, errors = run("score", "a.png", *PLAIN, *options)
    assert code == 1
    assert cause in errors
    assert errors.count("\n") == 1


def test_a_version_in_quotes_is_named(tmp_path):
    write_settings(tmp_path, pluto.ScoreSettings())
    settings_path(tmp_path).write_text('{"format_version": "1"}')
    with pytest.raises(pluto.PlutoError, match="format_version"):
        read_settings(tmp_path)


def test_a_table_of_the_users_is_not_written_over(run, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/scores.csv").write_text("slide,grade\n")
    assert "Move it" in run("score", "a.png", *PLAIN)[2]


def test_a_task_can_be_sent_to_a_worker(tmp_path):
    task = Score(head=find_head("nuclei"), types="none", regions=[pluto.NamedRegion(shapely.box(0, 0, 9, 9), "a")])
    assert pickle.loads(pickle.dumps(task)) == Score.model_validate_json(task.model_dump_json()) == task
