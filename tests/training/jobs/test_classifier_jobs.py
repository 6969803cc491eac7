"""Tile and MIL heads as jobs: their scores before and after, and their heads. Kills at every write."""

import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest
from PIL import Image
from skimage.data import immunohistochemistry

from made import write_data_set
from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import list_heads
from pluto_training.common import reporter as job_report
from pluto_training.instances.job import NUCLEI
from pluto_training.jobs.folder import new_job
from pluto_training.jobs.heads import adopt_head
from pluto_training.jobs.history import History
from pluto_training.jobs.process import run_here
from pluto_training.jobs.settings import make_settings
from pluto_training.jobs.verdict import judge_classifier, paired_margin, unpaired_margin
from pluto_training.mil.settings import MIL
from pluto_training.tiles.head import evaluate_head
from pluto_training.tiles.settings import TILES

pytestmark = pytest.mark.filterwarnings("always")

KILL_AT_EACH_WRITE = """
import itertools, os, pathlib, sys
import pluto_training.tiles.job, pluto_training.instances.tuning
from safetensors.numpy import load_file
from napari_pluto import locations
from pluto_training.jobs.folder import read_job
from pluto_training.jobs.heads import adopt_head
from pluto_training.jobs.process import run_here

def strike(file):
    if os.fstat(file).st_size >= int(least_bytes) and next(writes) == fatal:
        os.ftruncate(file, 99)
        os.kill(os.getpid(), 9)

for folder, least_bytes in zip(sys.argv[1::2], sys.argv[2::2]):
    job = read_job(pathlib.Path(folder))
    for fatal in itertools.count():
        if not os.fork():
            writes, os.fsync = itertools.count(), strike
            adopt_head(job, run_here(job).outcome)
            os._exit(0)
        was_killed = os.WIFSIGNALED(os.wait()[1])
        heads = [*job.folder.glob("*.safetensors"), *locations.heads_dir().glob(job.name + "*")]
        print(job.status().state, sum(bool(load_file(head)) for head in heads))
        if not was_killed:
            break
"""


def job_of(kind, **values):
    return new_job(kind, make_settings(kind, values))


def finish(job):
    ending, history = run_here(job), History(job.folder)
    assert ending.state == "finished", ending.cause
    history.read()
    return ending.outcome, history


@pytest.fixture
def tiles(tmp_path):
    tissue = immunohistochemistry()
    for name, channels in {"blue": [2, 1, 0], "brown": [0, 1, 2]}.items():
        (tmp_path / "tiles" / name).mkdir(parents=True)
        for left in range(0, 80, 20):
            Image.fromarray(tissue[:32, left : left + 32, channels]).save(tmp_path / "tiles" / name / f"{left}.png")
    return tmp_path / "tiles"


def test_a_kill_in_the_middle_of_a_write_leaves_no_half_of_a_head(tiles, tmp_path, pluto_home):
    """The tile job dies at each write in turn; the slower nuclei job at those of its checkpoint and its head."""
    tile_job = job_of(TILES, data=tiles, mpp=1, **{"recipe.penalties": [0.1]})
    data = write_data_set(tmp_path / "nuclei", count=1)
    nuclei_job = job_of(NUCLEI, data=data, mpp=0.5, start_from="nuclei", steps=1, batch_size=2, hold_out=0)
    command = [sys.executable, "-c", KILL_AT_EACH_WRITE, tile_job.folder, "0", nuclei_job.folder, "1000000"]
    killed = subprocess.run(command, capture_output=True, text=True)
    of_tiles = ["interrupted 0", *["interrupted 1"] * 3, "finished 1", "finished 2"]
    assert killed.stdout.splitlines() == [*of_tiles, "interrupted 0", "interrupted 0", "finished 2"], killed.stderr
    assert not list((pluto_home / "jobs").rglob("*.part"))
    assert sorted(path.stem for path in (pluto_home / "heads").glob("[!.]*")) == ["nuclei-1", "tiles-1"]


def test_a_tile_head_is_compared_with_the_one_that_it_started_from(tiles, tmp_path):
    values = {"data": tiles, "mpp": 1, "recipe.penalties": [0.1, 0.01]}
    outcome, history = finish(job := job_of(TILES, **values))
    assert outcome.verdict == "The new head's balanced accuracy is 1.000 on 8 held-out pictures."
    assert history.losses["Held-out loss"].steps == history.scores["AUROC"].steps == [1, 2]
    first = adopt_head(job, outcome)

    swapped = tmp_path / "swapped"
    shutil.copytree(tiles / "blue", swapped / "Brown")
    shutil.copytree(tiles / "brown", swapped / "Blue")
    outcome, history = finish(job := job_of(TILES, **values | {"data": swapped, "start_from": "tiles-1"}))
    assert outcome.before["Balanced accuracy"] == evaluate_head(first, swapped, mpp=1)["auroc"] == 0
    assert outcome.verdict.startswith("The new head is better than tiles-1: balanced accuracy went from 0.000 to")
    before, after = (Image.open(path).getpixel((0, 0)) for path in history.pictures["Held-out Blue"].values())
    assert (np.argmax(before), np.argmax(after)) == (0, 1)

    namesake = shutil.copy(first, first.with_stem("TILES-2"))
    assert adopt_head(job, outcome).stem == "tiles-3"
    with pytest.raises(PlutoError, match="There is a head 'tiles-1' already"):
        adopt_head(job, outcome, "tiles-1")
    assert adopt_head(job, outcome, " mine ") == adopt_head(job, outcome, "mine") == first.with_stem("mine")
    assert {first, namesake} < set(list_heads("tiles"))
    assert namesake.read_bytes() == first.read_bytes()


def test_a_mil_job_resumes_without_doubled_steps_and_scores_its_first_head(tmp_path, monkeypatch):
    random, lines = np.random.default_rng(0), ["slide,label"]
    for number in range(8):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file["features"] = random.normal(size=(10, 6)) + 3 * (number % 2)
            file["coords"] = np.column_stack([np.arange(10) * 256, np.zeros(10, int)])
        lines.append(f"{number}.h5,{'ab'[number % 2]}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    values = {"data": tmp_path / "labels.csv", "recipe.folds": 2, "recipe.schedule.steps": 20}
    job = job_of(MIL, **values)

    def stop_in_the_second_fold(reporter):
        (history := History(job.folder)).read()
        if history.step == 25:
            raise job_report.Stopped

    with monkeypatch.context() as patch:
        patch.setattr(job_report.Reporter, "check", stop_in_the_second_fold)
        assert run_here(job).state == "stopped"
    outcome, history = finish(job)
    assert (history.losses["Loss"].steps, history.scores["AUROC"].steps) == ([*range(1, 61)], [20, 40])
    assert (outcome.after["AUROC"], outcome.before, (job.folder / outcome.report).is_file()) == (1, {}, True)
    assert [[*views] for views in history.pictures.values()] == [["ROC", "Confusion"]]

    values |= {"start_from": job.folder / outcome.made, "recipe.schedule.steps": 1}
    outcome, history = finish(job_of(MIL, **values))
    assert (outcome.before["AUROC"], outcome.verdict.startswith("Too few to tell")) == (1, True)
    assert "flatter" in history.notes[-1]


@pytest.mark.parametrize(
    ("count", "words"), [(20, "Too few to tell whether"), (2000, "The new head is worse than old")]
)
def test_a_head_is_called_worse_only_on_enough_evidence(count, words):
    truth, rank = np.arange(count) % 2, np.arange(count) / count
    before, after = {"balanced_accuracy": 0.9}, {"balanced_accuracy": 0.8}
    margins = paired_margin(truth, rank < 0.9, rank < 0.8), unpaired_margin(truth, before, after)
    if count == 2000:
        assert margins == pytest.approx(1.96 * np.sqrt(np.array([0.09, 0.09 + 0.16]) / count), rel=0.02)
    for margin in margins:
        outcome = judge_classifier(before, after, "the slides", "old", margin=margin)
        assert outcome.is_worse == (count == 2000)
        assert outcome.verdict.startswith(words)
        assert "balanced accuracy went from 0.900 to 0.800 on the slides. The change's 95%" in outcome.verdict
