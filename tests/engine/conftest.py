import sys

import pytest

from made_embeddings import PixelEncoder
from napari_pluto.cli.main import main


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
    encoder = PixelEncoder()
    monkeypatch.setattr("napari_pluto.analysis.embed.encoding.warm_encoder", lambda *_: encoder)
    return encoder


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs a command in this process and in the test's folder. Gives its exit code, output and errors."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["napari-pluto", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return (stop.value.code or 0, *capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    return run
