import os
import sys
from pathlib import Path

import pytest

import light_task
from napari_pluto.cli.main import main


@pytest.fixture(autouse=True)
def _working_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(light_task.__file__).parent), prepend=os.pathsep)


@pytest.fixture
def segment(monkeypatch, capfd):
    def segment(*arguments):
        monkeypatch.setattr(sys, "argv", ["napari-pluto", "segment", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return (stop.value.code or 0, *capfd.readouterr())

    return segment
