import json
import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import shapely
from PIL import Image
from shapely.geometry import shape
from skimage.draw import polygon as fill

from made import features, tissue, write_data_set, write_pyramid
from napari_pluto.models.cards import find_head
from pluto_training.instances.scoring.metrics import instance_scores, mean_scores


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)


def test_info_and_heads(run, tmp_path):
    info = json.loads(run("info", write_pyramid(tmp_path / "a.tif", tissue()[:100], mpp=None), "--json")[1])
    assert (info["width"], info["height"], info["mpp"], len(info["levels"])) == (200, 100, None, 2)
    assert all(word in run("heads")[1] for word in ("nuclei", "Apache-2.0", "PQ"))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("info missing.svs", "does not exist"),
        ("info text.svs", "not an image"),
        ("info cut.tif", "cut off"),
        ("view text.svs", "not an image"),
        ("segment a.png --out o", "--mpp"),
        ("segment a.png --out o --mpp nan", "not believable"),
        ("segment a.png --out o --mpp 29", "too coarse"),
        ("segment a.png --out o --mpp fine", "--mpp"),
        ("segment a.png --out o --mpp 1 --head text.svs", "damaged head"),
        ("segment a.png --out o --mpp 1 --head glans", "no head"),
        ("segment a.png --out o --mpp 1 --device tpu", "no device"),
        ("segment a.png --out o --mpp 1 --export xls", "--export"),
        ("segment a.png --out o --mpp 1 --device tpu --workers 2", "no device"),
        ("segment a.png --out o --mpp 1 --quality best", "no quality"),
        ("segment a.png --out o --mpp 1 --workers 0", "--workers"),
        ("segment a.png --out o --mpp 1 --workers 2 --scheduler x", "only one"),
        ("segment a.png --out a.png --mpp 1", "a.png"),
        ("segment a.png", "--out"),
        ("segment a.png --out o --mpp 1 --head glands --types cell-types", "only nuclei"),
        ("evaluate nuclei . --mpp 1", "no images"),
        ("train nuclei . --out a.png", ".safetensors"),
        ("demo --screenshot a.svs", ".png"),
    ],
)
def test_a_mistake_gets_one_line(run, tmp_path, command, cause):
    Image.fromarray(tissue()).save(tmp_path / "a.png")
    (tmp_path / "text.svs").write_text("not a slide")
    (tmp_path / "cut.tif").write_bytes(write_pyramid(tmp_path / "a.tif", tissue()).read_bytes()[:9000])
    code, out, err = run(*command.split())
    assert code
    assert not out
    (line,) = err.splitlines()
    assert cause in line


def test_a_bad_slide_stops_no_other_and_one_stem_overwrites_nothing(run, tmp_path):
    for name, side in (("one", 120), ("two", 200)):
        (tmp_path / name).mkdir()
        write_pyramid(tmp_path / name / "case.tif", tissue(side))
    (tmp_path / "one" / "broken.svs").write_text("")
    code, _, err = run("segment", "one", "two", "--out", "o")
    assert code == 1
    assert "1 of 3 slides failed: broken.svs" in err
    before = {path.name: path.read_text() for path in (tmp_path / "o").glob("*.nuclei.*")}
    assert len(set(before.values())) == 4
    assert {"case.nuclei.geojson", "case.nuclei.csv"} < set(before)
    assert run("segment", "two", "--out", "o")[0] == 0
    assert {path.name: path.read_text() for path in (tmp_path / "o").glob("*.nuclei.*")} == before


def test_a_region_limits_the_export(run, tmp_path):
    (tmp_path / "r.geojson").write_text(shapely.to_geojson(shapely.box(100, 0, 200, 200)))
    run("segment", write_pyramid(tmp_path / "a.tif", tissue()), "--out", "o", "--region", "r.geojson")
    assert min(shape(each["geometry"]).centroid.x for each in features(tmp_path / "o/a.nuclei.geojson")) >= 100


def test_a_trained_head_is_listed_and_evaluated(run, tmp_path, pluto_home):
    data, head = write_data_set(tmp_path / "data"), pluto_home / "heads" / "mine.safetensors"
    assert run("train", "nuclei", data, "--out", head, "--start-from", "nuclei", "--steps", 2, "--mpp", 0.5)[0] == 0
    assert "mine: " in run("heads")[1]
    scores = json.loads(run("evaluate", "mine", data, "--mpp", 0.5, "--json")[1])
    assert min(scores[name] for name in ("pq", "aji", "dice", "f1")) > 0.6


@pytest.mark.parametrize(("name", "bar"), [("monuseg", 0.62), ("consep", 0.44), ("tnbc", 0.63)])
def test_exported_polygons_keep_their_accuracy(run, data, tmp_path, name, bar):
    """Drawn by scikit-image, so that `evaluate` is not its own judge."""
    folder, scores = data / "nuclei" / name / "test", []
    assert run("segment", folder / "images", "--out", "o", "--mpp", 0.25)[0] == 0
    for path in (folder / "instances").iterdir():
        truth = np.asarray(Image.open(path))
        found = np.zeros(truth.shape, int)
        for number, feature in enumerate(features(tmp_path / "o" / f"{path.stem}.nuclei.geojson"), start=1):
            assert shape(feature["geometry"]).is_valid
            x, y = np.transpose(feature["geometry"]["coordinates"][0]) - 0.5
            found[fill(y, x, truth.shape)] = number
        scores.append(instance_scores(truth, found))
    assert mean_scores(scores)["pq"] >= bar


def test_offline_the_message_says_how_to_supply_the_backbone(run, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.delenv("PLUTO_BACKBONE", raising=False)
    head = shutil.copy(find_head("nuclei"), tmp_path)  # Under its own path it may be loaded already.
    (line,) = run("segment", write_pyramid(tmp_path / "a.tif", tissue()), "--out", "o", "--head", head)[2].splitlines()
    assert "PLUTO_BACKBONE" in line
    assert "huggingface.co/facebook/dinov2-small" in line


def test_importing_the_package_imports_neither_torch_nor_qt():
    code = "import sys; from napari_pluto import *; print({'torch', 'qtpy', 'napari'} & set(sys.modules))"
    assert python("-c", code).stdout == "set()\n"


def test_the_wheel_runs_outside_the_checkout(tmp_path, pytestconfig, monkeypatch):
    monkeypatch.chdir(pytestconfig.rootpath)
    assert python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path).returncode == 0
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {"napari_pluto/napari.yaml", "pluto_training/instances/run.py"} < set(wheel.namelist())
        wheel.extractall(tmp_path / "site")
    monkeypatch.chdir(tmp_path)
    listing = python("-m", "napari_pluto", "heads", PYTHONPATH=str(tmp_path / "site")).stdout
    assert str(tmp_path / "site/napari_pluto/weights/nuclei.safetensors") in listing
