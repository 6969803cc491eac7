import inspect
import pickle
import subprocess
import sys
from pathlib import Path
from typing import get_args

import anndata
import geopandas
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image

import napari_pluto as pluto
from made import write_pyramid
from made.maps import mottled
from made.projects import write_region
from made.stains import DABS, grid_of_nuclei, ihc_slide, stained, store_nuclei
from manual import commands, examples


@pytest.fixture
def no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def test_the_examples_run_and_their_files_open(run, no_windows):
    nuclei = grid_of_nuclei()
    Path("slides").mkdir()
    path = write_pyramid(Path("slides/a.tif"), stained(nuclei, (440, 440), 0.5, DABS, (235, 215, 225)), mpp=0.5)
    store_nuclei(pluto.open_slide(path), nuclei, "study")
    write_region("front.geojson", shapely.box(0, 0, 440, 60))
    for number in range(10):
        Path(f"pictures/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(mottled((224, 224), number) // (1 + number % 2)).save(f"pictures/{number % 2}/{number}.png")
    made = {}
    for code in (*examples("notebooks.md", "python"), *examples("reference/figures.md", "python")):
        exec(code, made)
    for command in commands("reference/figures.md"):
        assert run(*(word.replace("4000", "400") for word in command))[0] == 0

    scoring, cells, table = made["scoring"], made["cells"], pd.read_csv("study/a.nuclei.csv")
    pd.testing.assert_frame_equal(scoring.nuclei_frame(), table, check_dtype=False)
    scores = made["table"].drop(columns="slide")
    pd.testing.assert_frame_equal(scoring.scores_frame()[scores.columns], scores, check_dtype=False)
    with pytest.warns(UserWarning, match="crs"):
        cells.to_file("cells.gpkg")
    for read in (geopandas.read_parquet("cells.parquet"), geopandas.read_file("cells.gpkg")):
        assert read["positivity"].tolist() == table["positivity"].tolist()
        assert shapely.equals(read.geometry.to_numpy(), nuclei).all()

    cells = anndata.read_h5ad("cells.h5ad")
    assert np.allclose(cells.X, table[cells.var_names], equal_nan=True)
    assert np.array_equal(cells.obsm["spatial"], table[["x", "y"]])
    assert cells.obs["type"].tolist() == table["type"].tolist()
    assert cells.obs["positivity"].cat.categories.tolist() == ["Negative", "1+", "2+", "3+"]
    assert len(cells.uns["positivity_colors"]) == 4
    assert cells.uns["spatial"]["a"]["images"]["hires"].shape == (440, 440, 3)
    assert cells.uns["spatial"]["a"]["scalefactors"]["spot_diameter_fullres"] == pytest.approx(18, rel=0.01)

    slide, tissue = made["slide"], made["tissue"]
    areas = tissue.to_geodataframe().groupby("class")["area_mm2"].sum()
    assert np.allclose(areas, tissue.to_dataframe().set_index("class")["area_mm2"][areas.index])
    assert made["ax"].get_xlim() == (0, 300)
    embeddings, classified = pluto.embed(slide, out="study"), pluto.classify(slide, made["head"], out="study")
    assert np.array_equal(made["tiles"].X, embeddings.features())
    for result in (pickle.loads(pickle.dumps(embeddings)), classified, pluto.segment(slide, out="study")):
        result.to_anndata().write_h5ad("other.h5ad")
        result.to_geodataframe().to_parquet("other.parquet")
        centres = geopandas.read_parquet("other.parquet").centroid.get_coordinates()
        assert np.allclose(anndata.read_h5ad("other.h5ad").obsm["spatial"], centres, atol=0.01)
        assert result.plot(width=200).get_xlim() == (0, 440)
        assert len(repr(result).splitlines()[0]) < 120
    assert repr(slide) == "<Slide a.tif: 440 × 440 px, 0.5 µm a pixel>"
    assert repr(scoring).startswith("<Scoring of a.tif; tissue: ")
    assert pluto.read_annotations("front.geojson").to_geodataframe().area.tolist() == [440 * 60]


def test_no_cells_give_empty_frames_and_errors_name_arguments(tmp_path, monkeypatch):
    slide, _ = ihc_slide(tmp_path / "a.png")
    scoring = pluto.score(slide, shapely.box(0, 0, 20, 20), types=None)
    scoring.to_anndata().write_h5ad(tmp_path / "none.h5ad")
    scoring.to_geodataframe().to_parquet(tmp_path / "none.parquet")
    assert len(anndata.read_h5ad(tmp_path / "none.h5ad")) == len(geopandas.read_parquet(tmp_path / "none.parquet")) == 0
    assert slide.thumbnail(110).size == (110, 110)
    assert set(pluto.list_heads("regions")["name"]) == {"tissue-map"}
    for kind, name, options, cause in (
        ("tiles", "a.png", {}, "out= is a.png"),
        ("tiles", "a.safetensors", {"step": 3}, "no step=. Perhaps steps="),
        ("tiles", "a.safetensors", {"steps": -1}, "Check steps="),
        ("pretrain", "a.safetensors", {}, "makes no head"),
    ):
        with pytest.raises(pluto.PlutoError, match=cause):
            pluto.train(kind, tmp_path, tmp_path / name, **options)
    monkeypatch.setitem(sys.modules, "geopandas", None)
    with pytest.raises(pluto.PlutoError, match=r"\[notebook\]"):
        scoring.to_geodataframe()


def test_the_package_is_quick_to_import_and_exports_what_its_functions_give():
    code = "import napari_pluto as p, sys; assert p.__version__ and 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    exported = [getattr(pluto, name) for name in dir(pluto)]
    for function in filter(inspect.isfunction, exported):
        given = inspect.signature(function).return_annotation
        for each in get_args(given) or [given]:
            assert each in exported or not getattr(each, "__module__", "").startswith("napari_pluto"), function
