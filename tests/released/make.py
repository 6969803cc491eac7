"""How `stored/`, `files.json` and `expected.json` were made. It runs only at commit 1fa4ba3, release 0.1.0.

It is a record: do not port it to newer code, and do not make the files again. README.md has the commands.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
from copies import HERE, STORED, expected
from reading import read_lab
from work import LAB, STEPS

import napari_pluto as pluto


def make():
    assert Path(pluto.__file__).is_relative_to(LAB.parent), "The shipped heads' paths are stored, so must be neutral."
    LAB.mkdir()
    os.chdir(LAB)
    os.environ["PLUTO_HOME"] = str(LAB / "home")
    for step in STEPS:
        step()
    Path("slides/big.tif").unlink()
    shutil.rmtree("home/cache")
    times = {
        path.relative_to(LAB).as_posix() + ("/" if path.is_dir() else ""): path.stat().st_mtime_ns
        for path in sorted(LAB.rglob("*"))
    }
    chunks = {path.as_posix(): path.stat().st_size for path in sorted(Path().glob("**/features.zarr/c.*"))}
    for path in map(Path, chunks):
        values = np.fromfile(path, "<f4")
        values[: np.count_nonzero(~np.isnan(values))].tofile(path)
    write_json(HERE / "files.json", {"times_ns": times, "chunk_bytes": chunks})
    shutil.copytree(LAB, STORED)
    os.chdir(HERE)
    shutil.rmtree(LAB)


def write_json(path, value):
    path.write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["make"]:
            make()
        case ["expect"]:
            write_json(HERE / "expected.json", read_lab())
        case ["check"]:
            sys.exit(0 if read_lab() == expected() else "A fresh copy does not read as expected.json says.")
        case _:
            sys.exit("Give make, expect or check.")
