"""Whole runs, and the backbones that they write."""

import json
import multiprocessing
import os
import socket
import subprocess
import sys
import time
from itertools import compress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import made.pretraining
from made import tissue, write_data_set
from made.pretraining import write_classes, write_recipe
from napari_pluto.cli.main import app
from napari_pluto.errors import ModelError, PlutoError
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.models.backbone.encoder.encoder import load_encoder
from napari_pluto.models.instances.card import read_card
from napari_pluto.models.instances.segmenter import load_segmenter
from pluto_training.common.loop import loading
from pluto_training.common.recipe_files import RECIPES_DIR
from pluto_training.jobs.folder_reporter import FolderReporter
from pluto_training.jobs.history import History
from pluto_training.pretraining import loop, processes
from pluto_training.pretraining.networks.starting_point import starting_encoder
from pluto_training.pretraining.plan import Changes, find_recipe, make_plan, settled_recipe
from pluto_training.pretraining.probe import embed
from pluto_training.pretraining.processes import count_workers
from pluto_training.pretraining.ranks import Ranks, launched_ranks
from windows_rules import is_open, refuse_to_move_open_files


@pytest.fixture
def words(tmp_path):
    return ["pretrain", write_classes(tmp_path / "tissue"), "--recipe", write_recipe(tmp_path / "tiny.toml")]


@pytest.fixture
def one_thread():
    """Sums round by the number of threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def start(folder, words, kill_at=0, **environment):
    command = [sys.executable, made.pretraining.__file__, str(kill_at), folder, *words]
    return subprocess.Popen(command, cwd=folder, env=os.environ | {"OMP_NUM_THREADS": "1"} | environment)


def test_a_run_that_is_killed_and_then_stopped_ends_as_an_unbroken_one(run, words, tmp_path, monkeypatch, one_thread):
    write_recipe(tmp_path / "tiny.toml", ("[network]", "[network]\ndrop_path = 0.3"))
    assert run(*words, "--out", "whole")[0] == 0
    assert start(tmp_path, [*words, "--out", "broken"], kill_at=3).wait(timeout=300) == -9
    time.sleep(1)  # TensorBoard orders the runs' files by the second in which they began.
    refuse_to_move_open_files(monkeypatch)  # Each resumed step replaces the checkpoint that was loaded.
    with monkeypatch.context() as patch:
        step = FolderReporter.step
        patch.setattr(
            FolderReporter, "step", lambda self, at, *rest: (at == 5 and self.stopping.set()) or step(self, at, *rest)
        )
        code, _, said = run(*words, "--out", "broken")
    assert (code, "Pretraining, 3 of 8" in said, said.endswith("The same command carries on.\n")) == (130, True, True)
    time.sleep(1)
    code, _, said = run(*words, "--out", "broken")
    assert (code, "Pretraining, 6 of 8" in said) == (0, True)
    for name in ("checkpoint.safetensors", "backbone.safetensors"):
        torch.testing.assert_close(*(load_file(tmp_path / each / name) for each in ("whole", "broken")), atol=0, rtol=0)
    assert (tmp_path / "broken/backbone-step-4.safetensors").is_file()  # A head may have been trained on it.
    board = EventAccumulator(str(tmp_path / "broken/tensorboard")).Reload()
    assert [each.step for each in board.Scalars("Losses/Fourier")] == list(range(1, 9))
    assert board.Tags()["images"] == [f"Tile, Masked, Reconstructed/Patch {size}" for size in (8, 16)]


@pytest.mark.parametrize("is_from_weights", [False, True])
def test_two_processes_stay_in_step_and_learn_what_one_would(run, words, tmp_path, is_from_weights):
    with socket.create_server(("127.0.0.1", 0)) as free:
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    shared |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "GROUP_RANK": "0"}  # As torchrun sets them.
    words += ["--device", "cpu", "--probe", write_classes(tmp_path / "labelled")]
    if is_from_weights:  # The heads are then fitted first.
        assert run(*words, "--steps", 1, "--out", "start")[0] == 0
        words += ["--backbone", tmp_path / "start/backbone.safetensors"]
    words.append("--out")
    write_recipe(tmp_path / "tiny.toml", ("at_once = 4", "at_once = 2"))
    ranks = [start(tmp_path, [*words, "two"], RANK=rank, LOCAL_RANK=rank, **shared) for rank in "01"]
    try:
        assert run(*words, "one")[0] == 0
        assert [each.wait(timeout=300) for each in ranks] == [0, 0]
    finally:
        for each in ranks:
            each.kill()
    first, second = ((tmp_path / f"rank{rank}.txt").read_text().split() for rank in "01")
    assert (first, len(set(first))) == (second, 8)
    one, two = (History(tmp_path / each) for each in ("one", "two"))
    for history in (one, two):
        history.read(1000)
    for name, curve in one.losses.items():
        assert two.losses[name].values == pytest.approx(curve.values, rel=2e-3)


def test_workers_load_the_same_tiles_and_end_with_a_run_that_fails(run, words, tmp_path, monkeypatch):
    assert run(*words, "--out", ".", "--steps", 2)[0] == 0
    monkeypatch.setattr(loop, "count_workers", lambda device: 2)
    assert run(*words, "--out", "workers", "--steps", 2)[0] == 0
    torch.testing.assert_close(load_file("backbone.safetensors"), load_file("workers/backbone.safetensors"))
    with monkeypatch.context() as patch:
        for module in (loading, processes):
            patch.setattr(module, "sys", SimpleNamespace(platform="darwin"))
        patch.delattr(os, "fork")
        assert count_workers(torch.device("mps")) > 1
        assert run(*words, "--out", "threads", "--steps", 2)[0] == 0
    torch.testing.assert_close(load_file("backbone.safetensors"), load_file("threads/backbone.safetensors"))
    before = set(multiprocessing.active_children())
    monkeypatch.setattr(FolderReporter, "step", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError) as kept:
        app([*map(str, words), "--out", "failing"], standalone_mode=False)
    assert kept.tb
    assert set(multiprocessing.active_children()) <= before


def test_only_srun_and_torchrun_mean_several_processes(monkeypatch):
    monkeypatch.setattr(os, "environ", {"SLURM_NTASKS": "64", "SLURM_PROCID": "0"})
    assert launched_ranks() == Ranks()
    os.environ.update(SLURM_STEP_NUM_TASKS="64", SLURM_STEP_NUM_NODES="8", SLURM_PROCID="11")
    assert launched_ranks() == Ranks(own=11, count=64, on_node=8)


@pytest.mark.parametrize(("cores", "given"), [(15, "15"), (128, "15"), (120, "")])
def test_each_of_a_nodes_tasks_loads_on_its_own_cores(monkeypatch, cores, given):
    slurm = {"SLURM_STEP_NUM_TASKS": "64", "SLURM_STEP_NUM_NODES": "8", "SLURM_PROCID": "0"}
    monkeypatch.setattr(os, "environ", slurm | {"SLURM_CPUS_PER_TASK": given})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores))
    assert count_workers(torch.device("cuda")) == 14


def test_a_recipe_takes_the_rest_from_its_base_and_a_run_folder_hides_no_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pretrain-cpu").mkdir()
    usual = settled_recipe(find_recipe(Path("pretrain-cpu"), on_cpu=True), Changes())
    (mine := Path("mine.toml")).write_text('base = "pretrain-cpu"\n[losses]\nmae = 0')
    without = usual.losses.model_copy(update={"mae": 0})
    assert settled_recipe(mine, Changes()) == usual.model_copy(update={"losses": without})
    mine.write_text('base = "mine"')
    with pytest.raises(PlutoError, match="Give one of pretrain-cpu"):
        settled_recipe(mine, Changes())


def test_scored_tiles_are_not_trained_on_through_links(words, tmp_path):
    (tmp_path / "labelled").mkdir()
    for name in ("blue", "brown"):
        (tmp_path / "labelled" / name).symlink_to(words[1] / name)
    plan = make_plan([words[1]], settled_recipe(words[3], Changes(probe=tmp_path / "labelled")), None)
    scored = {each.resolve() for each in compress(plan.probe.pictures, plan.probe.is_held_out)}
    assert len(scored) == 8
    assert {each.path for each in plan.files(0)} == set(words[1].glob("*/*")) - scored


def test_a_log_that_cannot_be_written_costs_no_step(run, words, tmp_path, monkeypatch):
    def full(self, step, *_):
        if step == 3:
            raise OSError(28, "No space left on device")

    write_recipe(tmp_path / "tiny.toml", ("checkpoint_seconds = 0", ""))
    with monkeypatch.context() as patch:
        patch.setattr(loop.Dashboard, "step", full)
        assert run(*words, "--out", "run")[0] == 1
    assert "Pretraining, 4 of 8" in run(*words, "--out", "run")[2]


def test_the_probe_picks_the_teacher_to_keep_and_its_tiles_are_not_trained_on(run, words, tmp_path, monkeypatch):
    seen, real, scores = [], loop.run_probe, iter([0.8, 0.7, 0.6])

    def probe(encoder, *arguments):
        seen.append({name: each.clone() for name, each in encoder.vit.state_dict().items()})
        assert real(encoder, *arguments)["auroc"] > 0.8  # Colour tells these classes apart.
        return {"auroc": next(scores)}

    monkeypatch.setattr(loop, "run_probe", probe)
    code, _, said = run(*words, "--probe", write_classes(tmp_path / "tissue/labelled"), "--out", "tissue/run")
    assert (code, said.splitlines()[0]) == (0, "Images: 20. The probe has 20 tiles.")
    assert "worse than its start: the probe's AUROC went from 0.800 to 0.700 on 8 held-out tiles, at step 4." in said
    torch.testing.assert_close(load_file(tmp_path / "tissue/run/backbone.safetensors"), seen[1], atol=0, rtol=0)


def test_a_backbone_embeds_as_it_was_trained_and_its_heads_stay_tied_to_it(run, words, tmp_path, pluto_home):
    assert run(*words, "--out", "run")[0] == 0
    backbone, tiles = tmp_path / "run/backbone.safetensors", tissue(64)[None]
    trained, _ = starting_encoder(settled_recipe(tmp_path / "tiny.toml", Changes(backbone=str(backbone))))
    for asked, patch_size in ((None, 16), (8, 8), (32, 32)):
        found = load_encoder(EmbeddingSettings(backbone=backbone, tile_size=64, patch_size=asked), "cpu").embed(tiles)
        np.testing.assert_allclose(found, embed(trained, tiles, patch_size), atol=0.05)
    assert not is_open(backbone)  # On Windows, a resumed run could not replace it.

    write_data_set(tmp_path / "nuclei")
    (tmp_path / "head.toml").write_text("[network]\nblocks = [1, 2]\n[schedule]\nbatch_size = 2\nvalidations = 1")
    options = "--mpp", 0.5, "--backbone", backbone, "--steps", 1
    assert run("train", "nuclei", "nuclei", "--out", "n.safetensors", "--recipe", "head.toml", *options)[0] == 0
    assert read_card(tmp_path / "n.safetensors").backbone.id == str(backbone)
    assert run("train", "tiles", "tissue", "--out", "t.safetensors", "--tile-size", 48, *options)[0] == 0
    Image.fromarray(tissue()).save("field.png")
    classify = "classify", "field.png", "--head", "t.safetensors", "--mpp", 0.5, "--out", "results"
    assert run(*classify)[0] == 0

    code, _, said = run(*words, "--out", "run", "--steps", 10)
    assert (code, "Pretraining, 9 of 10" in said, "backbone-step-8.safetensors" in said) == (0, True, True)
    assert "trained on other weights" in run(*classify)[2]
    with pytest.raises(ModelError, match="not those that the head was trained on"):
        load_segmenter(tmp_path / "n.safetensors", "cpu")
    backbone.unlink()
    (pluto_home / "backbones").mkdir(parents=True)
    (tmp_path / "run/backbone-step-8.safetensors").rename(pluto_home / "backbones/backbone.safetensors")
    assert run(*classify)[0] == 0
    assert load_segmenter(tmp_path / "n.safetensors", "cpu").backbone.width == 32

    code, _, said = run(*words, "--out", "again", "--backbone", "backbone", "--steps", 2)
    assert (code, "Fitting the heads" in said) == (0, True)
    assert json.loads((tmp_path / "again/pretraining.json").read_text())["format_version"] == 1


def test_mistakes_get_one_line_and_no_run_is_written_over(run, words, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "bad.svs").write_text("no slide")
    write_recipe(tmp_path / "idle.toml", ("[probe]", "[losses]\ndino = 0\nibot = 0\nmae = 0\nfourier = 0\n[probe]"))
    assert run(*words, "--out", "run", "--steps", 1)[0] == 0
    (tmp_path / "stray").mkdir()
    (tmp_path / "stray/bad.svs").write_text("no slide")
    Image.fromarray(tissue(64)).save(tmp_path / "stray/label.png")
    kept = (tmp_path / "run/backbone.safetensors").read_bytes()
    for cause, arguments in {
        "does not exist": ["pretrain", "nowhere"],
        "holds no slides or images": ["pretrain", "empty"],
        "bad.svs is not an image": ["pretrain", "bad.svs"],
        "No slide can be used": ["pretrain", "stray"],
        "switch on at least one": [*words[:2], "--recipe", "idle.toml"],
        "besides those that the probe scores": [*words, "--probe", "tissue"],
        "other data or settings": [*words, "--mpp", 1],
        "no backbone at": [*words, "--backbone", "./lost.safetensors"],
    }.items():
        code, _, said = run(*arguments, "--out", "run")
        assert (code, cause in said.splitlines()[-1]) == (1, True), said
    assert (tmp_path / "run/backbone.safetensors").read_bytes() == kept


@pytest.mark.parametrize("path", sorted(RECIPES_DIR.glob("pretrain-*.toml")), ids=lambda path: path.stem)
def test_a_shipped_recipe_is_found_by_name_and_trains_on_nothing_that_is_scored(path):
    recipe = settled_recipe(find_recipe(type(path)(path.stem), on_cpu=True), Changes())
    assert recipe.losses.reconstructs
    assert not any(
        word in source.path for source in recipe.train for word in ("test", "valid", "kather", "nct", "ucsb")
    )
