"""The commands and Python of the README, the guide and the page on clusters, as they are written."""

import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
from distributed import LocalCluster
from PIL import Image

from made import write_pyramid
from made.maps import mottled
from made.stains import DABS, grid_of_nuclei, stained
from manual import DOCS, commands, examples
from napari_pluto.models.cards import find_head

GUIDE = ("first-slide", "ki67-study", "tumour-and-stroma", "classifiers", "correcting", "figures", "sharing")


def write_slide(name, pixels):
    Path(name).parent.mkdir(exist_ok=True)
    write_pyramid(Path(name), pixels, mpp=0.5)


def stained_field(dabs):
    return stained(grid_of_nuclei(4, 4), (200, 200), 0.5, dabs, (235, 215, 225))


def follow(run, page):
    for command in commands(page):
        code, _, errors = run(*command, *(("--steps", 30) if command[0] == "train" else ()))
        assert code == 0, (page, command, errors)


def test_the_guide_and_the_readme_can_be_followed(run, monkeypatch, pluto_home):
    viewed = []
    launch = SimpleNamespace(view=lambda *given: viewed.append(given))  # Qt and timm cannot share a process.
    monkeypatch.setattr("napari_pluto.cli.viewer._launcher", lambda: launch)
    write_slide("ki67-slides/a.tif", stained_field(DABS))
    for name in ("slides/a.tif", "breast/case-1.tif"):
        write_slide(name, stained_field(0))
    for number in range(4):
        write_slide(f"colon/{number}.tif", mottled((224, 224), number) // (1 + number % 2))
    rows = [f"colon/{number}.tif,{'ab'[number % 2]},{number}" for number in range(4)]
    Path("labels.csv").write_text("\n".join(["slide,label,patient", *rows]))
    (pluto_home / "heads").mkdir(parents=True)
    shutil.copy(find_head("nuclei"), pluto_home / "heads" / "skin.safetensors")

    assert {page.stem for page in (DOCS / "guide").iterdir()} == set(GUIDE)
    for page in (*(f"guide/{name}.md" for name in GUIDE), "../README.md"):
        follow(run, page)
        for code in examples(page, "python"):
            exec(code, {})

    assert viewed
    scores = pd.read_csv("ki67/scores.csv").set_index("class")
    assert scores.loc["all", ["count", "marker"]].tolist() == [16, "Ki-67"]
    assert "tumour_stroma_ratio" in pd.read_csv("stroma/scores.csv")
    assert pd.read_csv("subtypes/predictions.csv")["prediction"].tolist() == list("abab")
    assert Image.open("case-1.png").width == 1000
    written = "ki67/a.report.html", "stroma/bands.csv", "results/a.skin.csv", "ki67.zip", "for-qupath/a.nuclei.geojson"
    assert [name for name in written if not Path(name).exists()] == []


def test_the_page_on_clusters_can_be_followed_with_a_local_one(run, monkeypatch):
    def local_cluster(**_):
        private = {"protocol": "tcp", "host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
        return LocalCluster(n_workers=1, processes=False, dashboard_address=None, **private)

    monkeypatch.setitem(sys.modules, "dask_jobqueue", SimpleNamespace(SLURMCluster=local_cluster))
    # Closing scales to 0, which must still stop the worker.
    scale = LocalCluster.scale
    monkeypatch.setattr(LocalCluster, "scale", lambda cluster, n=1, jobs=None: scale(cluster, n))
    write_slide("slides/a.tif", stained_field(DABS))
    Path("slides.csv").write_text("slide,label\nslides/a.tif,high\n")
    follow(run, "clusters.md")
    assert pd.read_csv("cohort/summary.csv")["status"].tolist() == ["skipped"]
    made = {}
    exec(*examples("clusters.md", "python"), made)
    assert made["summary"]["status"].tolist() == ["done"]
