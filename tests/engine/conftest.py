import sys

import pytest

from napari_pluto.cli.main import main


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
