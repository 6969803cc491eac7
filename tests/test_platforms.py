"""What Windows and other Pythons do otherwise, imposed here."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from made import tissue, write_pyramid
from napari_pluto import atomic
from napari_pluto.cli.wildcards import expand_wildcards
from napari_pluto.locations import is_reserved_name
from napari_pluto.log import explain
from napari_pluto.slide.listing import list_slides
from windows_rules import refuse_to_move_open_files

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it lists open and mapped files as Linux does")


@on_linux
def test_a_replace_waits_for_a_reader_and_names_one_that_stays(tmp_path, monkeypatch):
    refuse_to_move_open_files(monkeypatch)
    (path := tmp_path / "scores.csv").write_text("old")
    (new := tmp_path / "new.csv").write_text("new")
    with path.open() as reader:
        monkeypatch.setattr(atomic.time, "sleep", lambda seconds: None)
        with pytest.raises(PermissionError) as refusal:
            atomic.copy_whole(new, path)
        assert explain(refusal.value).startswith(f"{path}: It is open in another program")
        assert (refusal.value.errno, path.read_text(), len(list(tmp_path.iterdir()))) == (errno.EACCES, "old", 2)
        monkeypatch.setattr(atomic.time, "sleep", lambda seconds: reader.close())
        atomic.copy_whole(new, path)
    assert path.read_text() == "new"


def test_wildcards_are_expanded_and_brackets_are_plain(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("b.svs", "a[1].svs", "a1.svs", "c.tif"):
        Path(name).touch()
    assert expand_wildcards(["segment", "*.svs", "--out", "o"])[1:-2] == ["a1.svs", "a[1].svs", "b.svs"]
    assert expand_wildcards(["a[1].sv?", str(tmp_path / "*.tif")]) == ["a[1].svs", str(tmp_path / "c.tif")]
    assert expand_wildcards(kept := ["*.ndpi", "Tumour?", "--out=*", "a[1].svs"]) == kept


def test_a_command_takes_a_pattern_that_its_shell_left_alone(run):
    write_pyramid(Path("only.tif"), tissue(64))
    assert run("info", "*.tif")[:2] == run("info", "only.tif")[:2]


def test_a_list_that_is_printed_to_a_file_is_utf_8_whatever_the_code_page(run, monkeypatch):
    assert run("project", "add", "study", write_pyramid(Path("Łódź.tif"), tissue(64)))[0] == 0
    with Path("list.csv").open("w", encoding="cp1252") as file, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", file)
        assert run("project", "list", "study")[0] == 0
    assert [each.path.name for each in list_slides([Path("list.csv")])] == ["Łódź.tif"]


def test_windows_device_names_are_known_on_every_python():
    assert all(map(is_reserved_name, ["CON", "nul.txt", "Aux .tar.gz", "COM1", "lpt9", "COM²", "conin$"]))
    assert not any(map(is_reserved_name, ["console", "COM10", "COM0", "a.nul", "tumour"]))


def test_no_child_of_the_model_process_shares_its_requests():
    """On Windows such a child hangs at its start, while the model process waits for a request."""
    child = "import sys; print(repr(sys.stdin.read()))"
    code = (
        "import subprocess, sys; from napari_pluto.runner.model_process import take_standard_input; "
        f"requests = take_standard_input(); subprocess.run([sys.executable, '-c', {child!r}]); print(requests.read())"
    )
    said = subprocess.run([sys.executable, "-c", code], input="request", capture_output=True, text=True, check=True)
    assert said.stdout.split() == ["''", "b'request'"]


@pytest.mark.parametrize(
    "text",
    [
        "MPS backend out of memory (MPS allocated: 9.02 GB)",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "DefaultCPUAllocator: not enough memory: you tried to allocate 4294967296 bytes.",
    ],
)
def test_a_plain_error_about_memory_is_not_called_a_bug(text, pluto_home):
    assert "run out of memory" in explain(RuntimeError(text))
    assert not os.path.lexists(pluto_home)
