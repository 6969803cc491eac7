import sys
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest
import shapely

import napari_pluto as pluto
from made import tissue, write_pyramid
from napari_pluto.analysis.lanes import in_lanes
from napari_pluto.analysis.segment.plan import plan_segmentation, sole_writer
from napari_pluto.models.cards import find_head
from napari_pluto.models.instances.segmenter import Segmenter
from napari_pluto.progress import Progress
from napari_pluto.project.project import store_for

pytestmark = pytest.mark.usefixtures("two_cores")


@pytest.fixture(scope="module")
def strip(tmp_path_factory):
    """Four tiles in a row."""
    return write_pyramid(tmp_path_factory.mktemp("strip") / "strip.tif", np.tile(tissue(90), (1, 40, 1)))


@pytest.fixture(scope="module")
def undisturbed(strip):
    table = pluto.segment(strip, out=strip.parent).table()
    assert len(table) > 100
    return table


def test_lanes_overlap_keep_order_and_take_few_tasks_ahead():
    together, taken = threading.Barrier(2, timeout=30), []

    def work(number, check):
        together.wait()
        return number

    with ThreadPoolExecutor(2) as pool:
        tasks = (taken.append(number) or number for number in range(100))
        for expected, number in enumerate(in_lanes(work, tasks, pool, 2, lambda: None)):
            assert number == expected
            assert len(taken) <= number + 8
    assert len(taken) == 100


def test_closing_the_lanes_stops_work_in_the_middle():
    began, stopped = threading.Event(), []

    def work(number, check):
        try:
            while number:
                began.set()
                check()
        except CancelledError:
            stopped.append(number)

    with ThreadPoolExecutor(1) as pool:
        results = in_lanes(work, range(10), pool, 1, lambda: None)
        next(results)
        assert began.wait(30)
        results.close()
    assert stopped == [1]


def test_a_cancelled_run_resumes_to_the_same_result(strip, undisturbed, tmp_path):
    """test_cluster.py kills a run, which must also free its lock."""

    def stop(done, total):
        if done == 3:
            raise CancelledError

    with pytest.raises(CancelledError):
        pluto.segment(strip, out=tmp_path, on_progress=stop)
    job, steps = plan_segmentation(store_for(strip, tmp_path), find_head("nuclei")), []
    assert job.tiles == [(3, 0)]
    (half_written := job.store.folder / "tiles" / ".0123.part").write_bytes(b"PAR1")
    assert pluto.segment(strip, out=tmp_path, on_progress=lambda *step: steps.append(step)).table() == undisturbed
    assert steps == [(0, 1), (1, 1)]
    assert not half_written.exists()


def test_a_second_run_waits_and_takes_nothing_from_the_first(strip, undisturbed, tmp_path):
    """The second has planned a corner of a tile which the first then does whole."""
    corner = plan_segmentation(store_for(strip, tmp_path), find_head("nuclei"), shapely.box(0, 0, 50, 50))
    is_waiting, second = threading.Event(), []

    class Waiting(Progress):
        def warn(self, text):
            assert text == "Another run is segmenting strip.tif. Waiting for it."
            is_waiting.set()

    def left_for_second():
        with sole_writer(corner, Waiting()) as job:
            return job.tiles

    def start_second(done, total):
        if done == 0:
            second.append(pool.submit(left_for_second))
            assert is_waiting.wait(30)

    with ThreadPoolExecutor(1) as pool:
        first = pluto.segment(strip, out=tmp_path, on_progress=start_second)
    assert (corner.tiles, second[0].result()) == ([(0, 0)], [])
    assert first.table() == undisturbed


def test_a_whole_slide_job_visits_tissue_alone(tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(232, 246, (2000, 2000, 3), np.uint8)
    pixels[1150:1450, 200:500] = tissue(300)
    slide, seen, instances = write_pyramid(tmp_path / "a.tif", pixels), [], Segmenter.instances
    monkeypatch.setattr(Segmenter, "instances", lambda *each: seen.append(each[1].size) or instances(*each))
    nuclei = pluto.segment(slide, out=tmp_path)
    assert nuclei.store.tiles() == [(0, 1)]
    assert sum(seen) < pixels.size / 8
    around = pluto.segment(slide, out=tmp_path / "other", region=shapely.box(0, 1000, 700, 1600))
    assert len(nuclei) == len(around) > 50


def test_a_slide_with_no_tissue_gives_a_warning(tmp_path):
    slide = write_pyramid(tmp_path / "glass.tif", np.full((600, 600, 3), 242, np.uint8))
    with pytest.warns(UserWarning, match="No tissue was found in glass.tif"):
        assert len(pluto.segment(slide, out=tmp_path)) == 0


def test_a_region_without_area_holds_no_nuclei(strip, tmp_path):
    assert len(pluto.segment(strip, region=shapely.LineString([(10, 10), (80, 80)]), out=tmp_path)) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere, every file name is valid Unicode.")
def test_a_slide_named_in_an_old_encoding_is_segmented(tmp_path):
    slide = write_pyramid(tmp_path / "a.tif", tissue(90)).rename(tmp_path / "M\udcfcller.tif")
    assert len(pluto.segment(slide, out=tmp_path)) > 0


def test_each_quality_has_its_own_results_and_finds_much_the_same(tmp_path):
    slide = write_pyramid(tmp_path / "a.tif", tissue(190))
    found = [pluto.segment(slide, out=tmp_path, quality=name) for name in ("Fast", "accurate", "balanced")]
    assert len({each.store.folder for each in found}) == 3
    *others, balanced = (shapely.union_all(each.polygons()) for each in found)
    for other in others:
        assert 0.65 < other.intersection(balanced).area / other.union(balanced).area < 1
    with pytest.raises(pluto.PlutoError, match="fast, balanced, accurate"):
        pluto.segment(slide, quality="best")
