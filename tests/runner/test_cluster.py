"""Cohorts on a local cluster, and on one that is joined."""

import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import Client

import light_task
from light_task import command
from made import features, tissue, write_pyramid
from made.cohorts import plain, statuses, summary
from napari_pluto import PlutoError
from napari_pluto.errors import ModelError
from napari_pluto.runner import cluster
from napari_pluto.runner.local_workers import worker_environments

ON_LOOPBACK = ["--no-dashboard", "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def scheduler_process(start, tmp_path):
    options = ["--port", 0, "--scheduler-file", tmp_path / "scheduler.json", *ON_LOOPBACK]
    return start("-m", "distributed.cli.dask_scheduler", *options, stderr=subprocess.DEVNULL)


@pytest.fixture
def scheduler(scheduler_process, tmp_path):
    file = tmp_path / "scheduler.json"
    until(lambda: file.exists() and file.read_text().endswith("}"))
    return json.loads(file.read_text())["address"]


@pytest.fixture
def start(tmp_path):
    """Starts Python processes, in a folder of their own, that do not outlive the test."""
    processes = []
    (tmp_path / "elsewhere").mkdir()

    def start(*arguments, **options):
        processes.append(psutil.Popen([sys.executable, *map(str, arguments)], cwd=tmp_path / "elsewhere", **options))
        return processes[-1]

    yield start
    for process in processes:
        if process.poll() is None:
            process.kill()
        process.communicate()


@pytest.fixture
def start_worker(start, scheduler, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    options = ["--no-nanny", *ON_LOOPBACK]
    return lambda: start("-m", "distributed.cli.dask_worker", scheduler, *options, stderr=subprocess.DEVNULL)


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def exports(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.nuclei.*")}


def test_two_workers_through_the_command(segment, tmp_path):
    """With a slide that is listed twice, a copy of it under the same stem, and one of bare glass."""
    slide = write_pyramid(tmp_path / "a.tif", tissue())
    Path("copy").mkdir()
    shutil.copy(slide, "copy")
    write_pyramid(tmp_path / "glass.tif", np.full((600, 600, 3), 245, np.uint8))
    before = set(psutil.Process().children())
    code, table, err = segment("a.tif", "copy", slide, "glass.tif", "--out", "o", "--workers", 2)
    assert code == 0
    assert statuses() == [("a.tif", "done"), ("a.tif", "done"), ("glass.tif", "done")]
    first, copy, glass = summary()
    assert (first["stem"], first["path"], glass["nuclei"]) == ("a", str(slide), "0")
    assert f"(as {copy['stem']})" in table
    assert features(Path("o/a.nuclei.geojson")) == features(Path(f"o/{copy['stem']}.nuclei.geojson")) != []
    assert any(line.startswith("Warning: ") and "glass.tif" in line and "tissue" in line for line in err.splitlines())
    assert all(line.startswith(("Warning: ", "a.tif: ", "glass.tif: ", "The results")) for line in err.splitlines())
    assert set(psutil.Process().children()) <= before
    assert segment("glass.tif", "--out", "o")[0] == 0
    assert summary() == [glass | {"status": "skipped", "seconds": ""}]


def test_a_killed_workers_slide_resumes_on_another(segment, scheduler, start_worker, tmp_path):
    write_pyramid(tmp_path / "a.tif", np.tile(tissue()[:90], (1, 24, 1)))

    def tiles():
        return {path: path.stat().st_mtime_ns for path in Path("o").rglob("*.parquet")}

    def kill_one_and_start_another():
        first = start_worker()
        try:
            until(tiles)
            first.kill()
            first.wait()
            return tiles()
        finally:
            start_worker()

    with ThreadPoolExecutor() as pool:
        killing = pool.submit(kill_one_and_start_another)
        code, _, err = segment("a.tif", "--out", "o", "--scheduler", scheduler)
    assert code == 0
    assert "worker died" in err
    assert "no workers yet" in err
    assert "Traceback" not in err
    assert killing.result().items() < tiles().items()
    assert segment("a.tif", "--out", "calm", "--scheduler", scheduler)[0] == 0
    assert exports("o") == exports("calm")
    assert len(features(Path("o/a.nuclei.geojson"))) > 20


def test_a_slide_that_kills_every_worker_fails_alone(tmp_path, capfd):
    names = ["deadly", "a", "faulty", "odd", "b", "c"]
    assert command(tmp_path / "o", *(plain(f"{name}.tif", red) for red, name in enumerate(names)), workers=2) == 1
    assert [row["red"] for row in summary()] == ["", "1", "", "3", "4", "5"]
    assert "died 3 times" in summary()[0]["cause"]
    assert 1 <= int(summary()[1]["threads"]) <= max(1, (os.cpu_count() + 1) // 2)
    err = capfd.readouterr().err
    assert err.count("Warning: odd.tif: It looks odd.") == err.count("Error: faulty.tif: MemoryError") == 1
    assert "distributed" not in err
    assert Path("o/prepared").read_text() == "once"


def test_a_joined_cluster_outlives_a_fatal_fault_and_ctrl_c(scheduler, start, start_worker, tmp_path):
    worker = start_worker()
    with pytest.raises(ModelError, match="unfit"):
        command(tmp_path / "o", plain("fatal.tif"), scheduler=scheduler)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = start(light_task.__file__, tmp_path / "o", plain("endless.tif").absolute(), scheduler, **pipes)
    until(Path("o/running").exists)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1]
    assert (process.returncode, statuses()) == (130, [("endless.tif", "stopped")])
    with Client(scheduler) as client:
        until(lambda: not any(client.run(lambda dask_worker: dask_worker.state.executing_count).values()))
    assert command(tmp_path / "o", plain("a.tif"), scheduler=scheduler) == 0
    assert worker.poll() is None


def assert_only_its_own_key_is_answered(worker, ports):
    def is_greeted(port, context):
        """dask greets each connection that it accepts with its versions."""
        with (
            suppress(OSError),
            socket.create_connection(("127.0.0.1", port), timeout=10 if context is own else 1) as plain,
            context.wrap_socket(plain) if context else nullcontext(plain) as connection,
        ):
            return b"pickle-protocol" in connection.recv(4096)

    def answers(context):
        with ThreadPoolExecutor() as pool:
            return sum(map(bool, pool.map(is_greeted, ports, [context] * len(ports))))

    given = dict(word.split("=") for word in worker.cmdline() if word.startswith("--tls-"))
    assert Path(given["--tls-key"]).parent.stat().st_mode & 0o077 == 0
    own, keyless = (ssl.create_default_context(cafile=given["--tls-ca-file"]) for _ in range(2))
    own.load_cert_chain(given["--tls-cert"], given["--tls-key"])
    own.check_hostname = keyless.check_hostname = False
    assert (answers(own), answers(keyless), answers(None)) == (2, 0, 0)  # The scheduler and the worker.


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_local_cluster_stays_on_loopback_needs_its_key_and_leaves_no_worker(start, tmp_path, stop):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = start(light_task.__file__, tmp_path / "o", plain("endless.tif").absolute(), 1, **pipes)
    until(Path("o/running").exists)
    workers = process.children(recursive=True)
    sockets = [each for one in (process, *workers) for each in one.net_connections() if each.status == "LISTEN"]
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
    if stop == signal.SIGINT:
        assert_only_its_own_key_is_answered(workers[0], [each.laddr.port for each in sockets])
    process.send_signal(stop)
    assert "Traceback" not in process.communicate()[1]
    assert workers
    until(lambda: not any(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in workers))


def test_an_unreachable_scheduler_gets_one_line(segment, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{silent.getsockname()[1]}", "pigeon://127.0.0.1:x"):
            code, _, err = segment(plain("a.tif"), "--out", "o", "--scheduler", address)
            (line,) = err.splitlines()
            assert code == 1
            assert f"No dask scheduler answers at {address}" in line


def test_losing_the_scheduler_ends_the_run(scheduler, scheduler_process, start_worker, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 2)
    start_worker()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(command, tmp_path / "o", plain("endless.tif"), scheduler=scheduler)
        until(Path("o/running").exists)
        scheduler_process.kill()
        with pytest.raises(PlutoError, match="scheduler was lost"):
            running.result()


def test_workers_that_cannot_start_end_the_run(tmp_path, monkeypatch):
    Path("distributed.py").write_text("raise SystemExit('a broken installation')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(PlutoError, match=r"workers\.log"):
        command(tmp_path / "o", plain("a.tif"), workers=1)
    assert "a broken installation" in Path("o/pluto-results/workers.log").read_text()


@pytest.mark.parametrize(
    ("wanted", "cores", "device", "gpus", "visible", "expected"),
    [
        (3, 8, "cpu", 0, None, [(None, 3), (None, 3), (None, 2)]),
        (3, 2, "cpu", 2, None, [(None, 1)] * 3),
        (8, 16, "cuda", 2, None, [("0", 8), ("1", 8)]),
        (1, 16, "cuda", 4, None, [("0", 16)]),
        (4, 6, "cuda", 2, "5, GPU-8932f937", [("5", 3), ("GPU-8932f937", 3)]),
        (4, 6, "cuda", 1, "2,-1,3", [("2", 6)]),
        (4, 6, "cuda:1", 2, "2,3", [(None, 6)]),
        (2, 8, "mps", 0, None, [(None, 8)]),
    ],
)
def test_workers_share_the_cores_and_get_a_gpu_each(wanted, cores, device, gpus, visible, expected):
    environments = worker_environments(wanted, cores, device, range(gpus), visible)
    assert [(each.get("CUDA_VISIBLE_DEVICES"), int(each["OMP_NUM_THREADS"])) for each in environments] == expected


def test_a_card_without_kernels_gets_no_worker():
    assert [each["CUDA_VISIBLE_DEVICES"] for each in worker_environments(3, 6, "cuda", [0, 2], "4,5,6")] == ["4", "6"]
