import shutil

import numpy as np
import pytest
import shapely

import napari_pluto as pluto
from made import tissue, write_pyramid
from napari_pluto.analysis.contract import run_analysis
from napari_pluto.analysis.segment.analysis import Segment
from napari_pluto.analysis.tissue.finding import save_correction
from napari_pluto.models.cards import find_head
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.project import Project, store_for
from napari_pluto.storage.objects.store import store_in

LEFT_HALF = np.tile(np.arange(100) < 50, (100, 1))


class Recorded(Progress):
    def __init__(self):
        self.warnings, self.tiles = [], []

    def warn(self, text):
        self.warnings.append(text)

    def stored(self, folder, tile=None):
        self.tiles.append(tile)


@pytest.fixture
def store(tmp_path):
    return store_for(write_pyramid(tmp_path / "a.tif", tissue()), tmp_path / "study")


def segmented(store, **options):
    return pluto.segment(store.path, out=store.project.folder, **options)


def test_erased_tissue_loses_its_stored_nuclei_unless_corrections_are_left_out(store):
    whole = segmented(store).table()
    save_correction(store, LEFT_HALF)
    half = segmented(store)
    assert 0 < len(half) == len(pluto.Segmentation(half.store)) == (whole["x"].to_numpy() < 100).sum() < len(whole)
    assert segmented(store, is_corrected=False).table() == whole


def test_the_viewer_is_told_of_the_store_a_first_glimpse_and_each_tile(store):
    analysis, progress = Segment(view=shapely.box(0, 0, 50, 50), start=(25, 25)), Recorded()
    found = run_analysis(analysis, store, progress)
    assert progress.tiles == [None, (0, 0), (0, 0)]
    assert store.last_options("segment") == []
    assert found.table() == segmented(store).table()


def test_the_slides_own_head_and_quality_apply_where_none_is_given(store, tmp_path):
    store.choose_head("nuclei", shutil.copy(find_head("nuclei"), tmp_path / "mine.safetensors"))
    store.choose(quality="fast")
    made = segmented(store).store.manifest
    assert (made.head_name, made.quality) == ("mine", "fast")
    assert segmented(store, quality="balanced").store.manifest.quality == "balanced"


def test_stored_results_open_without_the_head_or_the_slide(store, tmp_path):
    head = shutil.copy(find_head("nuclei"), tmp_path / "mine.safetensors")
    expected = segmented(store, head=head).table()
    shutil.rmtree(store.project.heads.folder)
    head.unlink()
    store.path.unlink()
    (store,) = Project.open(store.project.folder).stores()
    remembered = Segment.from_remembered(*store.last_options("segment"), store.project)
    for analysis in (remembered, *Segment.found_in(store)):
        assert analysis.subject == "segment mine"
        assert analysis.stored(store, SILENT).table() == expected
    assert Segment().stored(store, SILENT).table() == expected, "The shipped head has the same hash."
    assert Segment(quality="fast").stored(store, SILENT) is None


@pytest.mark.parametrize("name", ["nuclei", "nuclei-v1"])
def test_results_of_a_replaced_head_open_until_the_new_version_is_run(store, name):
    new = segmented(store).store
    old = store_in(store.folder, new.manifest.model_copy(update={"head_name": name, "head_sha256": "1" * 64}))
    old.write((0, 0), new.read((0, 0)))
    shutil.rmtree(new.folder)
    assert Segment().stored(store, SILENT).store.folder == old.folder
    progress = Recorded()
    for _ in range(2):
        assert Segment().run(store, progress).store.folder == new.folder
    (warning,) = progress.warnings
    assert "earlier version of the head 'nuclei'" in warning
    assert Segment().stored(store, SILENT).store.folder == new.folder


def test_inputs_follow_edits_and_missing_tiles_and_are_the_same_in_a_copy(store, tmp_path):
    found = segmented(store)
    first, uncorrected = Segment().inputs(store), Segment(is_corrected=False).inputs(store)
    assert first["missing tiles"] == "0"
    store.corrections().delete(found.touching(shapely.box(0, 0, 50, 50)))
    corrected = Segment().inputs(store)
    save_correction(store, LEFT_HALF)
    assert first != corrected != Segment().inputs(store)
    assert Segment(is_corrected=False).inputs(store) == uncorrected
    (copy,) = Project.open(shutil.copytree(store.project.folder, tmp_path / "copy", copy_function=shutil.copy)).stores()
    assert Segment().inputs(copy) == Segment().inputs(store)
    next(found.store.folder.glob("tiles/*.parquet")).unlink()
    assert Segment().inputs(store)["missing tiles"] == "1"


def test_an_export_of_a_slide_that_is_partly_segmented_says_so(store):
    segmented(store, region=shapely.box(0, 0, 50, 50))
    progress = Recorded()
    Segment().exports(Segment().stored(store, progress), progress)
    assert progress.warnings == ["Only part of a.tif is segmented, so objects are missing."]
