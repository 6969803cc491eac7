"""Runs over the cases. Their results are stored already, so no model is needed."""

import shutil

import numpy as np
import pytest

import napari_pluto as pluto
from gestures import click
from made.maps import store_labels, write_hollow_head
from made.stains import grid_of_nuclei, ihc_slide, store_nuclei
from napari_pluto.analysis.maps.analysis import MapTissue
from napari_pluto.analysis.maps.tiles import record_for
from napari_pluto.models.cards import find_head
from napari_pluto.plugin.dock.panel import Panel
from napari_pluto.plugin.tabs.cases.model import RESULT, STATUS
from napari_pluto.project.entry import Settings
from napari_pluto.project.project import Project
from napari_pluto.runner.messages import Reply, Request
from napari_pluto.runner.model_process import _Server
from napari_pluto.storage.maps.store import write_record
from napari_pluto.storage.maps.tissue_map import TissueMap

from .test_cases_tab import column, settle


@pytest.fixture
def project(tmp_path):
    project = Project.open(tmp_path / "study")
    for name, columns in (("a", 4), ("b", 5)):
        ihc_slide(tmp_path / f"{name}.png", project.folder, columns=columns, rows=4, step=20)
    return project


@pytest.fixture
def panel(viewer, project, qtbot, monkeypatch):
    viewer.window.add_dock_widget(panel := Panel(viewer, project.folder))
    panel.show_tab("Cases")
    panel.requests = []
    monkeypatch.setattr(panel.controller.process, "_ensure_started", lambda: None)
    monkeypatch.setattr(panel.controller.process._process, "write", panel.requests.append)
    settle(qtbot, panel.cases)
    yield panel
    panel.close()


def run_for_all(qtbot, panel, title):
    """The model process's work is done on this thread, so that a test can step in at a known point."""
    panel.cases.running.analysis.setCurrentText(title)
    click(qtbot, panel.cases.running.all_button)
    server, request = _Server(None), Request.model_validate_json(panel.requests.pop())
    server.latest_job = request.job
    server.report = lambda **fields: panel.controller.process.replied.emit(Reply(**fields))
    server.report(kind="finished", job=request.job, summary=server._run(request))
    settle(qtbot, panel.cases)
    return panel.message.text()


def test_a_head_that_is_chosen_during_the_run_outdates_its_case_alone(qtbot, panel, project, tmp_path, monkeypatch):
    old, new = (write_hollow_head(tmp_path / f"{name}.safetensors", seed=at) for at, name in enumerate(["old", "new"]))
    for store in project.stores():
        for label, head in enumerate((old, new), start=1):
            write_record(store.folder, record := record_for(store, head))
            store_labels(found := TissueMap(store.folder, record), np.full(found.shape, label))
    project.choose(Settings(heads={"regions": project.heads.keep(old)}))
    panel.cases.list.step(1)
    run = MapTissue.run

    def run_and_choose(analysis, store, progress):
        found = run(analysis, store, progress)
        if store.name == "a.png":
            assert panel.mapping.heads.isEnabled()
            panel.mapping.heads.choose(new)
        return found

    def has_epithelium():
        return [case.results["map tissue-map: epithelium_mm2"] > 0 for case in panel.cases.list.listed]

    with monkeypatch.context() as patch:
        patch.setattr(MapTissue, "run", run_and_choose)
        assert run_for_all(qtbot, panel, "Map the tissue").startswith("Cases: 2 done.")
    assert (column(panel.cases, STATUS), has_epithelium()) == (["outdated *", "done"], [True, True])
    assert run_for_all(qtbot, panel, "Map the tissue") == "Cases: 1 done, 1 up to date already."
    assert (column(panel.cases, STATUS), has_epithelium()) == (["done *", "done"], [False, True])


def test_glands_of_the_users_head_are_listed_and_nuclei_can_follow(qtbot, panel, project, tmp_path):
    shutil.copy(find_head("glands"), head := tmp_path / "mine.safetensors")
    project.choose(Settings(heads={"glands": project.heads.keep(head)}))
    for store in project.stores():
        store_nuclei(store.slide, grid_of_nuclei(1, 1, 50, 30), project.folder, head)
    for title, counts in (("Segment glands", ["1", "1"]), ("Segment nuclei", ["16", "20"])):
        assert run_for_all(qtbot, panel, title) == "Cases: 2 done."
        assert (column(panel.cases, STATUS), column(panel.cases, RESULT)) == (["done", "done"], counts)


def test_heads_that_a_command_was_given_are_listed_and_run_again(qtbot, panel, project, tmp_path):
    nuclei, glands = (
        shutil.copy(find_head(kind), tmp_path / f"my-{kind}.safetensors") for kind in ("nuclei", "glands")
    )
    project.choose(Settings(heads={"nuclei": project.heads.keep(nuclei)}))
    for store in project.stores():
        store_nuclei(store.slide, grid_of_nuclei(1, 1, 50, 30), project.folder, glands)
    for head in (glands, nuclei):
        pluto.open_project(project.folder).segment(head)
    panel.cases.study.refresh()
    settle(qtbot, panel.cases)
    for title, counts in (("Segment glands", ["1", "1"]), ("Segment nuclei", ["16", "20"])):
        panel.cases.running.analysis.setCurrentText(title)
        assert (column(panel.cases, STATUS), column(panel.cases, RESULT)) == (["done *", "done *"], counts)
        assert run_for_all(qtbot, panel, title) == "Cases: 2 up to date already."


def test_a_case_with_its_own_head_is_listed_beside_the_others(qtbot, panel, project, tmp_path):
    first, second = project.stores()
    for kind in ("glands", "nuclei"):
        shutil.copy(find_head(kind), tmp_path / f"my {kind}.safetensors")
    first.choose_head("glands", tmp_path / "my glands.safetensors")
    for store, count, head in ((first, 2, tmp_path / "my glands.safetensors"), (second, 1, find_head("glands"))):
        store_nuclei(store.slide, grid_of_nuclei(count, 1, 30, 10), project.folder, head)
    pluto.segment(first.slide, tmp_path / "my nuclei.safetensors", out=project.folder)
    panel.cases.study.refresh()
    settle(qtbot, panel.cases)
    for title, counts in (("Segment glands", ["2", "1"]), ("Segment nuclei", ["16", "20"])):
        assert run_for_all(qtbot, panel, title) == "Cases: 2 done."
        assert (column(panel.cases, STATUS), column(panel.cases, RESULT)) == (["done *", "done"], counts)
