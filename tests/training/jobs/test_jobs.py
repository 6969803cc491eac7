"""Run folders, detached jobs, their histories, and their command lines."""

import json
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from made.job import installed
from napari_pluto.cli.training.jobs import app
from napari_pluto.errors import PlutoError
from napari_pluto.kinds import HEAD_KINDS
from napari_pluto.log import log_path
from napari_pluto.models.cards import SHIPPED_DIR, find_head
from pluto_training.common.recipe_files import read_recipe_as
from pluto_training.jobs.command import settings_from_words, shell_line
from pluto_training.jobs.folder import job_folders, new_job, read_job
from pluto_training.jobs.folder_reporter import FolderReporter, Line
from pluto_training.jobs.history import History
from pluto_training.jobs.kinds import job_kinds
from pluto_training.jobs.process import delete_job, launch, run_here, stop
from pluto_training.jobs.settings import list_settings, make_settings

RECIPES = Path(__file__).parents[3] / "training" / "recipes"
pytestmark = pytest.mark.filterwarnings("always")


@pytest.fixture
def counting(tmp_path, monkeypatch):
    with installed(tmp_path / "site", monkeypatch) as kind:
        yield kind


def job_of(kind, data, **values):
    return new_job(kind, make_settings(kind, {"data": data, **values}))


def history_of(job):
    (history := History(job.folder)).read()
    return history


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_job_outlives_its_starter_and_carries_on_after_a_stop_and_a_kill(counting, tmp_path):
    job = job_of(counting, tmp_path, wait_at=8)
    starter = (
        "import os, sys, pathlib; from pluto_training.jobs.process import launch, read_job;"
        "launch(read_job(pathlib.Path(sys.argv[1]))); os.killpg(0, 9)"
    )
    assert subprocess.run([sys.executable, "-c", starter, job.folder], start_new_session=True).returncode == -9
    wait_for(lambda: history_of(job).step == 8)
    (found,) = map(read_job, job_folders())
    assert (found, found.status().state) == (job, "running")
    for action in (launch, run_here, delete_job):
        with pytest.raises(PlutoError, match="counting-1 is running"):
            action(job)
    app(["stop", "counting-1"], standalone_mode=False)
    wait_for(lambda: job.status().state == "stopped")
    assert ((job.folder / "checkpoint").read_text(), job.status().cause) == ("8", "")

    (job.folder / "checkpoint").write_text("5")
    process = launch(job)
    assert job.status().state == "running"
    wait_for(lambda: (job.folder / "metrics.jsonl").read_text().count('"number": 8') == 2)
    process.kill()
    wait_for(lambda: job.status().state == "interrupted")

    with (job.folder / "metrics.jsonl").open("a") as file:
        file.write('{"event": "step", "ti')
    (tmp_path / "go").touch()
    assert run_here(job).outcome == job.status().outcome
    history = history_of(job)
    assert history.losses["DINO"].values == [1 / step for step in range(1, 13)]
    assert (history.scores["Probe"].steps, "Lost" in history.losses) == ([0, 3, 6, 9, 12], False)
    assert history.notes == ["All is there.", "The data is made up."]
    assert "Finished. It is worse." in (job.folder / "log.txt").read_text()
    delete_job(job)
    assert not job.folder.exists()


def test_a_job_that_does_not_listen_is_ended_and_a_schedulers_signal_saves_a_checkpoint(counting, tmp_path):
    deaf, waiting = job_of(counting, tmp_path, way="deaf"), job_of(counting, tmp_path, wait_at=2)
    processes = launch(deaf), launch(waiting)
    wait_for(lambda: len(history_of(deaf).notes) == 2 and history_of(waiting).step == 2)
    stop(deaf)
    processes[1].terminate()
    wait_for(lambda: all(process.returncode is not None for process in processes))
    assert [job.status().state for job in (deaf, waiting)] == ["stopped", "stopped"]
    assert (waiting.folder / "checkpoint").read_text() == "2"


def test_a_failure_is_one_line_and_its_traceback_is_in_the_log(counting, tmp_path, monkeypatch):
    run_here(job := job_of(counting, tmp_path, way="crash"))
    cause = f"Something went wrong (KeyError: 'up\\nwards'). The details are in {log_path()}."
    assert (job.status().state, job.status().cause) == ("failed", cause)
    assert "Traceback" in log_path().read_text()
    assert "Traceback" in (job.folder / "log.txt").read_text()
    assert run_here(job_of(counting, tmp_path / "gone")).cause.startswith("gone is no folder.")
    monkeypatch.setenv("PYTHONHOME", str(tmp_path))
    launch(job)
    wait_for(lambda: not job.status().is_active)
    assert "could not start" in job.status().cause


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format_version": 2}', "newer"),
        ('{"kind": "count', "damaged"),
        ("[" * 100_000, "damaged"),
        ("[1]", "damaged"),
    ],
    ids=range(4),
)
def test_a_run_folder_that_cannot_be_read_says_why(counting, tmp_path, text, message):
    job = job_of(counting, tmp_path)
    for name in ("settings.json", "outcome.json"):
        (job.folder / name).write_text(text)
    assert message in job.status().cause
    with pytest.raises(PlutoError, match=message):
        read_job(job.folder)


def test_time_left_follows_the_pace_since_the_last_start(tmp_path):
    def after(*lines):
        with (tmp_path / "metrics.jsonl").open("a") as file:
            for event, seconds, number in lines:
                print(Line(event=event, time=seconds, number=number, total=100).model_dump_json(), file=file)
        history.read()
        return history.seconds_left

    history = History(tmp_path)
    assert after(("stage", 0, 0), ("stage", 1, 50)) == 1
    assert after(("step", 10, 1)) is None
    assert after(("step", 12, 2), ("stage", 13, 0), ("step", 16, 3)) == 3 * 97
    assert after(("start", 900, 0), ("step", 1000, 4), ("step", 1001, 5)) == 95


def test_a_pictures_title_never_leads_out_of_its_folder(tmp_path):
    FolderReporter(tmp_path / "run").picture("../../a", {"/b": np.zeros((2, 2, 3), np.uint8)})
    (history := History(tmp_path / "run")).read()
    assert (
        [history.pictures["../../a"]["/b"]]
        == [*(tmp_path / "run" / "pictures").iterdir()]
        == [*tmp_path.rglob("*.png")]
    )


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20)
@given(
    text=st.text() | st.sampled_from(["null", "1", '"a"', "$(b) `c` 'd' \\ ~ * ;", "--out", "a=b", "NaN", " "]),
    rate=st.floats(1e-12, 1e12),
    widths=st.lists(st.integers(), max_size=3),
    seed=st.none() | st.integers(),
)
def test_the_copied_line_gives_the_same_settings_through_a_real_shell(counting, text, rate, widths, seed):
    values = {"description": text, "pace.rate": rate, "pace.widths": widths, "pace.seed": seed, "is_loud": True}
    given = make_settings(
        counting,
        {"data": f"/a b/{text}", "start_from": "colon-tissue"} | {f"recipe.{k}": v for k, v in values.items()},
    )
    line = shell_line(counting, given, "it's")
    printed = subprocess.run(["sh", "-c", f"printf '%s\\0' {line}"], capture_output=True, check=True).stdout
    words = printed.decode().split("\0")[:-1]
    assert words[:6] == ["napari-pluto", "job", "run", "counting", "--out", "./it's"]
    assert settings_from_words(counting, words[6:]) == given
    assert (line.isprintable(), "steps=" in line, str(SHIPPED_DIR) in line) == (True, False, False)


@pytest.mark.parametrize(("name", "recipe"), [("tiles", "colon-tissue"), ("mil", "lymph-node-mil")])
def test_a_shipped_recipe_survives_the_command_line(name, recipe):
    kind = job_kinds()[name]
    given = settings_from_words(kind, ["data=/d"], path := RECIPES / f"{recipe}.toml")
    assert given.recipe == read_recipe_as(type(given.recipe), path)
    assert settings_from_words(kind, shlex.split(shell_line(kind, given, "a"))[6:]) == given


@pytest.mark.parametrize("name", job_kinds())
def test_every_kind_keeps_the_contract(name, tmp_path):
    kind = job_kinds()[name]
    listed, given = list_settings(kind), make_settings(kind, {"data": tmp_path})
    assert all(listed[each].field.description for each in kind.up_front)
    assert all(any(f"{each}.".startswith(f"{group}.") for each in listed) for group in kind.left_out)
    assert read_job(new_job(kind, given).folder).settings == given
    assert settings_from_words(kind, shlex.split(shell_line(kind, given, "a"))[6:]) == given
    with pytest.raises(PlutoError):
        kind.check(given)


def test_the_command_runs_a_job_once_and_names_each_mistake(counting, tmp_path, capsys):
    def run(*words):
        app(["run", "counting", "--out", str(tmp_path / "run"), *words], standalone_mode=False)
        return capsys.readouterr()

    data = f"data={tmp_path}"
    for words, message in {
        (): "Data is not given. Give data=VALUE",
        ("folder",): "as in data=folder",
        (data, "rate=1"): "Perhaps recipe.pace.rate?",
        (data, "recipe.pace.rate=0"): "Rate: Input should be greater than 0",
        (data, "start_from=lost"): "no head 'lost'",
        ("data=lost",): "lost is no folder. Give data= another",
    }.items():
        with pytest.raises(PlutoError, match=message):
            run(*words)
    first = run(data, "steps=3")
    assert ("Probe: 0.500 before, 0.380 after" in first.out, "Alarm: The <b>" in first.err) == (True, True)
    assert run(data, "steps=3", "device=cpu") == (first.out.replace("Looking.\n", ""), "")
    assert json.loads((tmp_path / "run" / "settings.json").read_text())["settings"]["recipe"]["pace"]["widths"] == [3]
    with pytest.raises(PlutoError, match="other settings"):
        run(data)
    with pytest.raises(PlutoError, match="holds something else"):
        app(["run", "counting", "--out", str(tmp_path), data], standalone_mode=False)


@pytest.mark.parametrize("link", [None, "symlink_to", "hardlink_to"])
@pytest.mark.parametrize("kind", HEAD_KINDS)
def test_no_kind_writes_over_the_head_that_it_starts_from(run, kind, link):
    shipped = find_head({"regions": "tissue-map", "tiles": "lymph-node", "mil": "lymph-node-mil"}.get(kind, kind))
    out = start = Path(shutil.copy(shipped, "start.safetensors"))
    if link:
        getattr(out := Path("link.safetensors"), link)(start)
    refusal = "Error: --out is the head to start from, which would be lost. Give another name.\n"
    for one, other in {(out, start), (start, out)}:
        assert run("train", kind, ".", "--out", one, "--start-from", other.absolute()) == (1, "", refusal)
    assert start.read_bytes() == shipped.read_bytes()


@pytest.mark.parametrize("kind", HEAD_KINDS)
def test_both_doors_refuse_a_head_of_another_kind_to_start_from(run, kind):
    other = "glands" if kind == "nuclei" else "nuclei"
    refusal = f"Error: {other} outlines {other}. Give %s a head that {HEAD_KINDS[kind].does}.\n"
    assert run("train", kind, ".", "--out", "a.safetensors", "--start-from", other)[2] == refusal % "--start-from"
    assert run("job", "run", kind, "--out", "run", "data=.", f"start_from={other}")[2] == refusal % "start_from="
