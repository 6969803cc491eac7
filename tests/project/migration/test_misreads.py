"""What release 0.1.0 stored for a slide that it misread is withdrawn, and the user's edits stay on their tissue.

The released `edited.tif` is given the tags of each fault here, and keeps its released fingerprint.
"""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import shapely
import tifffile

import napari_pluto as pluto
from napari_pluto.analysis.resolution import with_given_mpp
from napari_pluto.project.migration import misreads
from napari_pluto.project.project import Project
from napari_pluto.runner.stored_exports import export_stored
from napari_pluto.slide.identity import PixelSource
from napari_pluto.slide.listing import list_slides
from napari_pluto.storage.objects.store import stores_of
from napari_pluto.storage.tissue import correction_path, read_mask
from released.copies import copy_lab, expected

from .checks import Told, rows_of, store_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def lab(tmp_path, monkeypatch):
    lab, true_fingerprint = copy_lab(tmp_path / "lab"), PixelSource.released_fingerprint
    monkeypatch.setenv("PLUTO_HOME", str(lab / "home"))
    kept = expected()["slides"]["edited.tif"]["fingerprint"]
    monkeypatch.setattr(
        PixelSource,
        "released_fingerprint",
        lambda self: kept if "edited" in self.files[0].name else true_fingerprint(self),
    )
    return lab


def spoil(lab, fault):
    pixels = tifffile.imread(path := lab / "slides" / "edited.tif")
    options = {"photometric": "rgb", "metadata": None, "resolution": (20_000,) * 2, "resolutionunit": 3}
    options |= {
        "turned": {"extratags": [(274, 3, 1, 6, False)]},
        "resolution": {"description": "<image>Aperio|MPP = 0.5</image>", "resolution": (10_000,) * 2},
    }.get(fault, {})
    with tifffile.TiffWriter(path) as file:
        file.write((255 - pixels) // 8 if fault == "fluorescence" else pixels, **options)
        if fault == "scenes":
            file.write(pixels[:150, :400], **options)
    return path


def edits_of(store):
    corrections = store.corrections()
    areas = [*corrections.reviewed(), *corrections.unsure(), *(each.geometry for each in corrections.regions())]
    drawings = json.loads((store.folder / "teaching" / "lesson.json").read_text())["drawings"]
    points = np.concatenate([each["points"] for each in drawings])
    return np.concatenate([shapely.get_coordinates([*corrections.objects().polygons(), *areas]), points])


@pytest.fixture
def before(tmp_path, monkeypatch):
    """The same work on the slide as it was."""
    with monkeypatch.context() as patch:
        patch.setenv("PLUTO_HOME", str(copy_lab(tmp_path / "control") / "home"))
        return store_of(Project.open(None), "edited.tif")


@pytest.mark.parametrize("fault", ["turned", "scenes", "resolution"])
def test_results_are_withdrawn_and_edits_stay_on_their_tissue(lab, before, tmp_path, fault):
    path, told, rows = spoil(lab, fault), Told(), rows_of(lab / "out" / "scores.csv")
    project = Project.open(lab / "out", told)
    assert sum("misread edited.tif" in text for text in told.warnings) == 2  # Once for each project.
    assert not list(project.folder.glob("edited.*"))
    assert list(project.folder.glob("set-aside/edited.*"))
    assert rows_of(lab / "out" / "scores.csv") == [row for row in rows if row["slide"] == "plain.tif"] != []
    assert set(pluto.open_project(lab / "out").table().slide) == {"plain.tif"}
    exported = export_stored(project, tmp_path / "to", ["csv"], Told())
    assert {file.name.split(".")[0] for file in exported.files} == {"plain", "scores", "hotspots", "predictions"}

    x, y = edits_of(before).T
    mask = read_mask(correction_path(before.folder))
    for each in (project, Project.open(None), Project.open(tmp_path / "new")):
        store = each.store(pluto.open_slide(path))
        assert not stores_of(store.folder)
        assert store.mpp == (1 if fault == "resolution" else 0.5)
        assert edits_of(store) == pytest.approx(np.c_[before.height - y, x] if fault == "turned" else np.c_[x, y])
        assert store.corrections().history() == before.corrections().history()
        moved = read_mask(correction_path(store.folder))
        if fault == "scenes":
            moved = moved[:, : round(moved.shape[1] * before.width / store.width)]
            assert moved.mean() == pytest.approx(mask.mean(), abs=0.02)
        else:
            assert (moved == (np.rot90(mask, -1) if fault == "turned" else mask)).all()
        assert not each.projects_with_unseen_edits(store)
    assert stores_of(store_of(project, "plain.tif").folder)


def test_a_slide_that_is_now_refused_keeps_only_its_edits(lab, before):
    spoil(lab, "fluorescence")
    store = store_of(Project.open(lab / "out"), "edited.tif")
    assert not stores_of(store.folder)
    assert (edits_of(store) == edits_of(before)).all()


@pytest.mark.parametrize("name", ["edited.tif", "edited and moved.tif"])
def test_a_slide_that_is_away_at_the_upgrade_is_checked_when_it_returns(lab, before, tmp_path, name):
    away = spoil(lab, "turned").rename(tmp_path / "away")
    assert stores_of(store_of(Project.open(lab / "out"), "edited.tif").folder)
    path = away.rename(lab / "slides" / name)
    project = Project.open(lab / "out")
    store = store_of(project, name) if name == "edited.tif" else project.store(pluto.open_slide(path))
    assert not stores_of(store.folder)
    assert edits_of(store)[:, 1] == pytest.approx(edits_of(before)[:, 0])


@pytest.mark.parametrize("step", ["_carry_edits", "_withdraw_exports"])
def test_edits_are_turned_once_though_the_first_try_is_killed(lab, before, monkeypatch, step):
    def die(*_):
        raise KeyboardInterrupt

    spoil(lab, "turned")
    with monkeypatch.context() as patch:
        patch.setattr(misreads, step, die)
        with pytest.raises(KeyboardInterrupt):
            Project.open(None)
    assert edits_of(store_of(Project.open(None), "edited.tif"))[:, 1] == pytest.approx(edits_of(before)[:, 0])


def test_a_read_only_project_leaves_the_slide_out(lab, monkeypatch):
    path, told = spoil(lab, "turned"), Told()
    monkeypatch.setattr(os, "access", lambda file, mode: mode != os.W_OK or lab / "out" not in Path(file).parents)
    monkeypatch.setattr(Project, "create", lambda _: None)
    project = Project.open(lab / "out", told)
    assert [store.name for store in project.stores()] == ["plain.tif"]
    with pytest.raises(pluto.PlutoError, match="misread"):
        project.store(pluto.open_slide(path))
    opened = []
    monkeypatch.setattr(misreads, "open_slide", lambda file, **_: opened.append(file.name) or pluto.open_slide(file))
    assert [store.name for store in Project.open(lab / "out").stores()] == ["plain.tif"]
    assert opened == ["edited.tif"]


def test_a_check_that_is_cancelled_goes_on_from_there(lab, monkeypatch):
    def open_one(path, **_):
        opened.append(path)
        if len(opened) == 2:
            raise KeyboardInterrupt
        return pluto.open_slide(path)

    opened = []
    Project.open(None)
    monkeypatch.setattr(misreads, "open_slide", open_one)
    with pytest.raises(KeyboardInterrupt):
        Project.open(lab / "out")
    Project.open(lab / "out")
    assert opened.count(opened[0]) == 1
    assert opened.count(opened[1]) == 2


def test_slides_that_were_read_rightly_are_looked_at_once(lab, monkeypatch):
    Project.open(lab / "out")
    monkeypatch.setattr(misreads, "open_slide", pytest.fail)
    assert all(stores_of(store.folder) for store in Project.open(lab / "out").stores())


def test_a_given_mpp_is_for_the_slides_that_have_none_if_there_are_any(lab, tmp_path):
    for name in ("plain.tif", "photo.png"):
        shutil.copy(lab / "slides" / name, tmp_path)
    told, project = Told(), pluto.open_project(tmp_path / "study")
    project.add(tmp_path / "photo.png", tmp_path / "plain.tif", mpp=0.25)
    assert project.slide_table().mpp.tolist() == [0.25, 0.5]
    assert [each.mpp for each in with_given_mpp(list_slides([tmp_path / "plain.tif"]), 0.25, told)] == [0.25]
    assert "overrides the microns per pixel of plain.tif (0.5)" in told.warnings[0]
