import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# A shell's background jobs ignore Ctrl-C, and so would the processes that the tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The viewer's tests run only when they are named, since they need a process that never imports timm.
collect_ignore = ["plugin"]
QUICK = ("slide/", "storage/", "project/", "figures/", "test_")
"""The tests under these paths need no viewer, no training and no cluster."""


def pytest_itemcollected(item):
    if item.path.relative_to(Path(__file__).parent).as_posix().startswith(QUICK):
        item.add_marker("quick")


@pytest.fixture(scope="session", autouse=True)
def _no_real_home(tmp_path_factory):
    """Fixtures that outlast a test must not see or write the user's own work, or their last project."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLUTO_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(autouse=True)
def pluto_home(tmp_path, monkeypatch):
    monkeypatch.setenv("PLUTO_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("PLUTO_DATA"):
        pytest.skip("PLUTO_DATA does not name the folder of real data")
    return Path(os.environ["PLUTO_DATA"])


@pytest.fixture(scope="session")
def cmu(data):
    return data / "slides" / "CMU-1-Small-Region.svs"


@pytest.fixture(scope="module")
def two_cores():
    """So that tiles run in two lanes, however many threads the tests were given."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def encoder(monkeypatch):
    from made.embeddings import PixelEncoder

    encoder = PixelEncoder()
    monkeypatch.setattr("napari_pluto.analysis.embed.encoding.warm_encoder", lambda *_: encoder)
    return encoder


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs a command in this process and in the test's folder. Gives its exit code, output and errors."""
    from napari_pluto.cli.main import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["napari-pluto", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return (stop.value.code or 0, *capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    return run


@pytest.fixture
def no_organ_reader(monkeypatch):
    """For made embeddings, which are narrower than those of the backbone that they name."""
    monkeypatch.setattr("napari_pluto.analysis.teach.head.organ_reader", lambda *_: None)
