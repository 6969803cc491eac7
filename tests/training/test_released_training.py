"""Training carries on from the data sets, runs and heads that release 0.1.0 stored."""

import pytest

from napari_pluto.models.cards import head_kind, list_heads, read_any_card
from napari_pluto.models.cell_types.head import load_types_head
from napari_pluto.models.heads.classifier import load_classifier
from napari_pluto.models.instances.segmenter import load_segmenter
from pluto_training.common.datasets import read_samples
from pluto_training.common.hold_out import by_origin
from pluto_training.jobs.folder import read_job
from pluto_training.jobs.history import History
from pluto_training.jobs.process import run_here
from pluto_training.tiles.folders import read_groups, read_tile_folder
from released.copies import copy_lab


@pytest.fixture
def lab(tmp_path, monkeypatch):
    lab = copy_lab(tmp_path / "lab")
    monkeypatch.setenv("PLUTO_HOME", str(lab / "home"))
    return lab


def test_a_stopped_job_carries_on_from_its_checkpoint(lab):
    job = read_job(lab / "home/jobs/nuclei-1")
    assert (job.status().state, run_here(job).state) == ("stopped", "finished")
    (history := History(job.folder)).read()
    assert history.losses["Loss"].steps == [1, 2, 3, 4]
    assert (job.folder / "metrics.jsonl").read_text().count('"event": "step"') == 4
    assert [read_job(lab / "home/jobs" / name).status().state for name in ("tiles-1", "mil-1")] == ["finished"] * 2


def test_the_same_train_command_finds_its_checkpoint(lab, run):
    words = ["--recipe", lab / "recipes/nuclei.toml", "--backbone", "facebook/dinov2-small", "--hold-out", 0]
    out = lab / "trained/old-nuclei.safetensors"
    code, _, errors = run("train", "nuclei", lab / "home/datasets/nuclei", *words, "--out", out)
    assert code == 0, errors
    assert [path.name for path in out.with_suffix(".runs").iterdir()] == ["c63e1c71b869"]


def test_data_sets_are_still_held_out_by_slide(lab):
    split = by_origin(read_samples(lab / "home/datasets/nuclei", None), 0.3)
    assert split.about == "1 of 2 slides"
    assert {each.name.split("_")[0] for each in split.training}.isdisjoint(
        each.name.split("_")[0] for each in split.held_out
    )
    assert len(set(read_groups(read_tile_folder(lab / "home/datasets/tiles", {})))) == 1


def test_every_head_of_the_users_loads(lab):
    loaders = {"cell-types": load_types_head, "tiles": load_classifier, "mil": load_classifier}
    heads = [path for path in list_heads() if lab in path.parents] + [lab / "trained/old-nuclei.safetensors"]
    assert len(heads) == 11
    for path in heads:
        assert loaders.get(head_kind(path), load_segmenter)(path).card == read_any_card(path)
