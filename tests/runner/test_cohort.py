"""Checking, skipping and summing up the slides of a cohort."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import shapely

from light_task import LightAnalysis, command
from made import features, tissue, write_pyramid
from made.cohorts import plain, statuses, summary
from napari_pluto import PlutoError, open_slide
from napari_pluto.log import log_path
from napari_pluto.models.cards import find_head
from napari_pluto.project.project import Project
from napari_pluto.project.slide_list import Enrolment
from napari_pluto.runner.cohort import Cohort
from napari_pluto.runner.events import Status
from napari_pluto.slide.listing import list_slides
from napari_pluto.storage.tissue import correction_path, write_mask


def test_every_fault_is_named_before_any_compute(segment, tmp_path):
    write_pyramid(tmp_path / "good.tif", tissue())
    write_pyramid(tmp_path / "no-mpp.tif", tissue(), mpp=None)
    write_pyramid(tmp_path / "coarse.tif", tissue(), mpp=30)
    write_pyramid(tmp_path / "small.tif", tissue(90))
    Path("text.svs").write_text("no slide")
    Path("r.json").write_text(shapely.to_geojson(shapely.box(100, 100, 200, 200)))
    causes = {
        "no-mpp.tif": "--mpp",
        "coarse.tif": "too coarse",
        "small.tif": "outside",
        "text.svs": "",
        "gone.svs": "exist",
    }
    code, table, err = segment("good.tif", *causes, "--out", "o", "--region", "r.json")
    assert code == 1
    for line, row, (name, cause) in zip(err.splitlines()[:5], summary()[1:], causes.items(), strict=True):
        assert line == f"Error: {row['cause']}"
        assert name in line
        assert cause in line
    assert statuses() == [("good.tif", "done"), *((name, "failed") for name in causes)]
    count = len(features(tmp_path / "o/good.nuclei.geojson"))
    assert int(summary()[0]["nuclei"]) == count > 0
    assert table.splitlines()[1].split()[:3] == ["good.tif", "done", str(count)]


def test_a_slide_is_finished_only_while_nothing_changes(segment, tmp_path):
    slide, head = write_pyramid(tmp_path / "a.tif", tissue()), Path(shutil.copy(find_head("nuclei"), "."))
    Path("r.json").write_text(shapely.to_geojson(shapely.box(0, 0, 100, 200)))
    geojson = Path("o/a.nuclei.geojson")

    def redoes(*options):
        """Once, and not twice."""
        assert segment(slide, "--out", "o", "--head", head, *options)[0] == 0
        (first,), written = summary(), geojson.stat().st_mtime_ns
        assert segment(slide, "--out", "o", "--head", head, *options)[0] == 0
        # Warnings about the result are repeated, but not the news that an earlier file was renamed.
        cause = "" if first["cause"].startswith("The earlier a.nuclei.") else first["cause"]
        assert summary() == [first | {"status": "skipped", "seconds": "", "cause": cause}]
        assert geojson.stat().st_mtime_ns == written
        own = Path("o/a.nuclei.regions.geojson") if "--region" in options else geojson
        assert int(first["nuclei"]) == len(features(own))
        return first["status"] == "done"

    assert redoes("--export", "geojson")
    assert redoes()
    whole = geojson.read_bytes()
    for options in (["--mpp", 0.4], ["--region", "r.json"], ["--quality", "fast"]):
        assert redoes(*options)
        assert (geojson.read_bytes() == whole) == ("--region" in options)
        # A region's result is kept beside the whole slide's, which is still finished.
        assert redoes() == ("--region" not in options)
        assert geojson.read_bytes() == whole
    geojson.unlink()
    assert redoes()
    for tile in Path("o").rglob("*.parquet"):
        tile.unlink()
    assert redoes()
    write_mask(correction_path(Project("o").store(open_slide(slide)).folder), np.eye(2, dtype=bool))
    assert redoes()
    assert float(summary()[0]["tissue_mm2"]) == pytest.approx(0.1 * 0.1 / 2)
    assert redoes("--all-area")
    head.write_bytes(head.read_bytes().replace(b"Apache-2.0", b"Apache-2.1"))
    assert redoes("--all-area")

    script = "import atexit, sys, napari_pluto.cli.main as m; atexit.register(lambda: print(*sys.modules)); m.main()"
    arguments = ["segment", slide, "--out", "o", "--head", head, "--all-area", "--workers", "2"]
    printed = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    assert {"skipped", "torch", "distributed"} & set(printed.stdout.split()) == {"skipped"}


def test_a_fault_that_ends_the_run_still_sums_up_what_was_finished(tmp_path, capfd):
    assert command(tmp_path / "o", plain("a.tif"), plain("fatal.tif"), plain("z.tif")) == 1
    assert statuses() == [("a.tif", "done"), ("fatal.tif", "failed"), ("z.tif", "failed")]
    assert capfd.readouterr().err.count("The head is unfit.") == 1


def test_a_thousand_slides_take_flat_memory_and_hold_no_handles(tmp_path):
    content = plain("model.tif", red=7).read_bytes()
    unfit = write_pyramid(tmp_path / "unfit.tif", tissue(16), mpp=None).read_bytes()
    Path("slides").mkdir()
    for number in range(1000):
        Path(f"slides/{number:03}.tif").write_bytes(
            content[:20] if number == 500 else unfit if number > 900 else content
        )
    me, handles, held = psutil.Process(), [], []

    def note(event):
        handles.append(me.num_fds())
        held.append(me.memory_info().rss)

    before = me.num_fds()
    outcomes = Cohort(LightAnalysis(out=tmp_path / "o"), Project("o"), note).run(list_slides([Path("slides")]))
    assert outcomes[500].status == Status.FAILED
    assert [each.summary["red"] for each in outcomes if each.status == Status.DONE] == [7] * 900
    assert max(handles) <= before + 2
    assert max(held) - held[100] < 20e6


def test_the_summary_spares_a_slide_list_and_keeps_text_as_text(tmp_path, capfd):
    plain("o/=1+1.tif")
    plain("o/bell\a.tif")
    Path("o/summary.csv").write_text(listing := "slide,status\n=1+1.tif,new\nbell\a.tif,new\n")
    for _ in range(2):
        assert command(tmp_path / "o", Path("o/summary.csv")) == 0
    assert Path("o/summary.csv").read_text() == listing
    assert sorted(path.name for path in Path("o").glob("*.csv")) == ["summary-2.csv", "summary.csv"]
    assert summary("o/summary-2.csv")[0]["slide_name"] == "'=1+1.tif"
    assert "\a" not in "".join(capfd.readouterr())
    with pytest.raises(PlutoError, match="slide"):
        list_slides([Path("o/summary-2.csv")])


def test_the_table_is_printed_even_if_a_spreadsheet_holds_the_summary(tmp_path, capfd, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr("napari_pluto.cli.cohort.write_summary", refuse)
    plain("a.tif")
    with pytest.raises(PermissionError):
        command(tmp_path / "o", Path("a.tif"))
    assert capfd.readouterr().out.splitlines()[1].split()[:2] == ["a.tif", "done"]


def test_a_slide_listed_with_two_resolutions_is_done_at_the_first(tmp_path):
    plain("a.tif")
    Path("list.csv").write_text("slide,mpp\na.tif,\na.tif,0.5\na.tif,0.25\n")
    assert command(tmp_path / "o", Path("list.csv")) == 1
    assert statuses() == [("a.tif", "done"), ("a.tif", "failed")]


def test_runs_at_once_never_take_one_name(tmp_path):
    def stem_for(path):
        return Enrolment(Project("o").slides).add(open_slide(path)).stem

    paths = [plain(f"{number}/Case.tif", red=number) for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        stems = list(pool.map(stem_for, paths))
    assert len(set(stems)) == 8
    assert [stem_for(path) for path in paths] == stems
    suffixed = max(stems)
    assert stem_for(plain(f"{suffixed.lower()}.tif", red=9)).casefold() != suffixed.casefold()


def test_a_bug_gets_one_line_and_the_log_keeps_its_traceback(tmp_path, capfd):
    assert command(tmp_path / "o", plain("buggy.tif")) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert "KeyError" in line
    assert str(log_path()) in line
    assert 'return {}["name"]' in log_path().read_text()
