import csv
import json
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import shapely

from made import tissue, write_pyramid
from made.embeddings import SMALL, write_features, write_head
from napari_pluto import EmbeddingSettings, PlutoError, classify, embed
from napari_pluto.analysis.classify.apply import apply_head
from napari_pluto.analysis.tissue.finding import save_correction
from napari_pluto.cli.main import main
from napari_pluto.models.backbone.starting_weights import FINGERPRINT, REPOSITORY, TISSUE
from napari_pluto.models.heads.novelty import fit_novelty
from napari_pluto.project.project import store_for
from napari_pluto.storage.embeddings.hdf5 import read_h5

OFF_GRID = [[3, 5], [35, 5], [67, 5], [3, 37], [50, 60]]
TRIDENT = {"patch_size": 16, "patch_size_level0": 32, "level0_magnification": 20, "target_magnification": 10}


@pytest.fixture(autouse=True)
def _slides(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    write_pyramid("a.tif", tissue(96))
    write_pyramid("b.tif", tissue(128))


@pytest.fixture
def run(monkeypatch, capfd):
    def run(line, code=0):
        monkeypatch.setattr(sys, "argv", ["napari-pluto", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = "".join(capfd.readouterr())
        assert (stop.value.code or 0) == code, printed
        return printed

    return run


def table(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def statuses():
    return [row["status"] for row in table("out/summary.csv")]


def test_embed_exports_tridents_layout_and_skips_what_is_finished(run, encoder):
    line = "embed a.tif b.tif --out out --tile-size 16 --tile-mpp 1 --export h5"
    run(line)
    with h5py.File("out/b.h5") as file:
        assert (file["features"].shape, file["features"].dtype, file["coords"].dtype) == ((16, 768), "f4", "i8")
        assert file["coords"][:].tolist() == [[x, y] for y in range(0, 128, 32) for x in range(0, 128, 32)]
        expected = TRIDENT | {"overlap": 0, "name": "b", "level0_width": 128, "level0_height": 128}
        assert dict(file["coords"].attrs) == expected
        assert file["features"].attrs["encoder"] == "dinov2-small-tissue"
    Path("out/a.h5").unlink()
    run(line)
    assert statuses() == ["done", "skipped"]
    save_correction(store_for("b.tif", "out"), np.array([[True, False]]))
    run(line)
    assert statuses() == ["skipped", "done"]
    assert (len(read_h5(Path("out/b.h5"))), sum(encoder.sizes)) == (8, 9 + 16)


def test_our_own_file_comes_back_as_it_left_and_spares_the_network(run, encoder):
    settings = EmbeddingSettings(tile_size=16, tile_mpp=0.7, stride=6)
    original = embed("a.tif", settings)
    original.export("a.h5")
    run("embed a.tif --out out --import-h5 a.h5")
    for back in (read_h5(Path("a.h5")), embed("a.tif", settings, out="out")):
        assert (back.origin, back.tiles.side, back.tiles.stride) == (original.origin, 16 * 1.4, 6 * 1.4)
        np.testing.assert_array_equal(back.tiles.corners, original.tiles.corners)
        np.testing.assert_array_equal(back.take([7, 2, 7, 30]), original.features()[[7, 2, 7, 30]])
    assert sum(encoder.sizes) == len(original)
    assert "another size than b.tif" in run("embed b.tif --out out --import-h5 a.h5", code=1)


def test_imported_features_are_classified_where_they_lie(run):
    features = write_features(Path("h5/a.h5"), OFF_GRID, encoder="uni_v1", **TRIDENT)
    settings = EmbeddingSettings(**read_h5(Path("h5/a.h5")).origin.settings)
    head = write_head(Path("uni.safetensors"), "tiles", settings, 12, backbone_identity="imported:uni_v1")
    assert "Import them with" in run("classify a.tif --out out --head uni.safetensors", code=1)
    assert "b.tif has no features in" in run("embed a.tif b.tif --out out --import-h5 h5", code=1)
    assert "Warning" not in run("classify a.tif --out out --head uni.safetensors")
    rows = np.loadtxt("out/a.uni.csv", delimiter=",", skiprows=1)
    assert rows[:, :4].tolist() == [[*corner, 32, 32] for corner in OFF_GRID]
    logits = features @ head.weights["weight"].T + head.weights["bias"]
    np.testing.assert_allclose(rows[:, 5], 1 / (1 + np.exp(logits[:, 0] - logits[:, 1])), rtol=1e-5)

    assert "skipped" in run("embed a.tif --out out --import-h5 h5")
    write_features(Path("h5/a.h5"), [[0, 0], [64, 0]], encoder="uni_v1", **TRIDENT | {"patch_size_level0": 64})
    run("embed a.tif --out out --import-h5 h5")
    assert "32 µm wide, but the head's were 16" in run("classify a.tif --out out --head uni.safetensors")
    assert len(table("out/a.uni.csv")) == 2


def test_a_mil_head_keeps_the_tiles_of_its_imported_features(run):
    for name in "ab":
        write_features(Path(f"h5/{name}.h5"), OFF_GRID, encoder="uni_v1", **TRIDENT)
    Path("labels.csv").write_text("slide,label\na.tif,x\nb.tif,y\n")
    run("embed labels.csv --out out --import-h5 h5")
    run("train mil labels.csv --backbone imported:uni_v1 --embeddings out --folds 0 --steps 1 --out h.safetensors")
    assert "µm wide" not in run("classify a.tif --out out --head h.safetensors")
    assert '"slides": 2' in run("evaluate h.safetensors labels.csv --embeddings out --json")
    write_features(Path("h5/b.h5"), [[0, 0], [64, 0]], encoder="uni_v1", **TRIDENT | {"patch_size_level0": 64})
    run("embed labels.csv --out out --import-h5 h5")
    assert "one magnification" in run("evaluate h.safetensors labels.csv --embeddings out", code=1)


def test_two_slides_of_one_stem_never_get_the_same_features(run):
    write_pyramid("a.tiff", tissue(128))
    for name in "ab":
        write_features(Path(f"h5/{name}.h5"), OFF_GRID, **TRIDENT)
    assert "shares its name" in run("embed a.tif a.tiff b.tif --out out --import-h5 h5", code=1)
    assert statuses() == ["failed", "failed", "done"]
    run("embed a.tiff --out out --import-h5 h5/a.h5")


def test_clams_files_get_their_tile_size_from_the_user_or_from_their_spacing(run):
    def tiles(name):
        return embed("a.tif", EmbeddingSettings(backbone=f"imported:{name}"), out="out").tiles

    write_features(Path("a.h5"), OFF_GRID)
    assert "their spacing of 32 level-0 px is used" in run("embed a.tif --out out --import-h5 a.h5")
    assert (tiles("unnamed").side, tiles("unnamed").stride) == (32, 32)
    options = "--backbone resnet --tile-size 32 --tile-mpp 1"
    assert "Warning" not in run(f"embed a.tif --out out --import-h5 a.h5 {options}")
    assert (tiles("resnet").side, tiles("resnet").stride) == (64, 32)
    assert "would write over" in run("embed a.tif --out . --import-h5 a.h5 --export h5", code=1)
    write_features(Path("a.h5"), [[0, 0]])
    assert "Give it with --tile-size" in run("embed a.tif --out out --import-h5 a.h5", code=1)
    write_features(Path("a.h5"), [[0, 0], [96, 0]])
    assert "1 of the 2 tiles of a.h5 lie off a.tif" in run("embed a.tif --out out --import-h5 a.h5", code=1)


@pytest.mark.parametrize(
    ("coords", "attributes", "stride"),
    [
        ([[0, 0], [24, 0], [48, 0]], TRIDENT | {"overlap": 4}, 24),
        ([[0, 0], [16, 0], [32, 0]], {"patch_size": 32, "patch_level": 0}, 16),
        ([[0, 0], [3, 0], [40, 9], [70, 50], [9, 61]], {"patch_size_level0": 32}, 32),
    ],
)
def test_overlap_is_read_from_the_file_or_from_a_regular_spacing(coords, attributes, stride):
    write_features(Path("a.h5"), coords, **attributes)
    tiles = read_h5(Path("a.h5")).tiles
    assert (tiles.side, tiles.stride) == (32, stride)


def _virtual(file):
    layout = h5py.VirtualLayout((5, 12), "f4")
    layout[:] = h5py.VirtualSource("other.h5", "features", (5, 12))
    file.create_virtual_dataset("features", layout)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda file: None, "coordinates but no features"),
        (lambda file: file.update(features=h5py.ExternalLink("other.h5", "features")), "is a link"),
        (_virtual, "not an array within the file"),
        (lambda file: file.create_dataset("features", (5, 1), "u1", external="a.tif"), "not an array within"),
        (lambda file: file.update(features=np.zeros((4, 12))), r"shape \(4, 12\)"),
        (lambda file: file.update(features=np.zeros(5)), "not a table of numbers"),
        (lambda file: file.update(features=np.full((5, 3), np.nan)), "not finite"),
        (lambda file: file.create_dataset("features", (10**9, 12), "f4", chunks=True), "more than 10,000,000 tiles"),
        (lambda file: file.create_dataset("features", (10**6, 1024), "f4", chunks=True), "never written"),
    ],
)
def test_a_faulty_file_is_named(spoil, cause):
    write_features(Path("other.h5"), OFF_GRID)
    with h5py.File("a.h5", "w") as file:
        file["coords"] = OFF_GRID
        spoil(file)
    with pytest.raises(PlutoError, match=cause):
        read_h5(Path("a.h5")).features()


def test_a_tile_head_writes_each_cell_and_the_area_of_each_class(run, encoder):
    settings = EmbeddingSettings(tile_size=16, stride=8)
    red = np.zeros((2, 16, 16, 3), np.float32)
    red[1, 8, 8, 0] = 1
    weights = {"weight": red.reshape(2, -1), "bias": np.array([150.5, 0], np.float32)}
    write_head(Path("red.safetensors"), "tiles", settings, extra=weights, classes=("=dark", "pale, red"))
    run("classify a.tif --out out --head red.safetensors --export csv")
    rows = table("out/a.red.csv")
    assert list(rows[0]) == ["x", "y", "width", "height", "'=dark", "pale, red"]
    assert [rows[1][name] for name in ("x", "y", "width", "height")] == ["4", "-4", "8", "8"]
    is_pale = np.pad(tissue(96)[..., 0], (0, 1), "symmetric")[::8, ::8].ravel() > 150
    assert [float(row["pale, red"]) > 0.5 for row in rows] == is_pale.tolist()
    (summary,) = table("out/summary.csv")
    sides_mm = np.array([0.002, *[0.004] * 11, 0.002])
    assert float(summary["pale_red_mm2"]) == pytest.approx(np.outer(sides_mm, sides_mm).ravel() @ is_pale, abs=1e-6)
    assert not Path("out/predictions.csv").exists()


def test_predictions_cover_earlier_runs_and_carry_their_warnings(run, encoder):
    familiar = fit_novelty(np.random.default_rng(0).normal(0, 1, (40, 768)))
    write_head(Path("m.safetensors"), "mil", extra=familiar, tissue="lymph nodes")
    write_pyramid("glass.tif", np.full((300, 300, 3), 245, np.uint8))
    run("classify a.tif --out out --head m.safetensors")
    run("classify b.tif glass.tif --out out --head m.safetensors")
    Path("out/predictions.csv").unlink()
    assert "It is for lymph nodes" in run("classify b.tif --out out --head m.safetensors")
    assert statuses() == ["skipped"]
    a, b, glass = table("out/predictions.csv")
    assert list(a) == ["slide", "prediction", "p_normal", "p_tumour", "warning"]
    assert (a["slide"], b["slide"], glass["prediction"], glass["p_tumour"]) == ("a.tif", "b.tif", "", "")
    assert a["warning"].startswith("100% of this slide's tiles are unlike")
    assert glass["warning"].startswith("No tissue")
    odds = np.exp(np.loadtxt("out/a.m.csv", delimiter=",", skiprows=1)[:, 4:].sum(axis=0))
    assert float(a["p_tumour"]) == pytest.approx(odds[1] / odds.sum(), abs=1e-5)
    with pytest.warns(UserWarning, match="It is for lymph nodes"):
        assert classify("a.tif", "m.safetensors", out="out").prediction == a["prediction"]

    write_head(Path("other.safetensors"), "mil")
    assert "now in predictions-m.csv" in run("classify b.tif --out out --head other.safetensors")
    assert (len(table("out/predictions.csv")), len(table("out/predictions-m.csv"))) == (1, 3)
    Path("out/predictions.csv").write_text("slide,label\n")
    run("classify b.tif --out out --head m.safetensors")
    assert [path.read_text() for path in Path("out/set-aside").iterdir()] == ["slide,label\n"]
    Path("predictions.csv").write_text("slide,label\n")
    assert "not a table that" in run("classify b.tif --out . --head m.safetensors", code=1)
    assert Path("predictions.csv").read_text() == "slide,label\n"


def test_a_head_is_refused_other_weights_and_other_settings(run, encoder):
    write_head(Path("stale.safetensors"), "tiles", backbone_identity="0" * 64)
    assert run("classify a.tif --out out --head stale.safetensors", code=1).count("\n") == 1
    assert not encoder.sizes
    head = write_head(Path("fine.safetensors"), "tiles", EmbeddingSettings(tile_size=16, patch_size=8))
    with pytest.raises(PlutoError, match="other settings"):
        apply_head(embed("a.tif", SMALL), head)
    other = EmbeddingSettings(backbone=REPOSITORY, tile_size=16)
    head = write_head(Path("mine.safetensors"), "tiles", other, backbone_identity=FINGERPRINT)
    with pytest.raises(PlutoError, match=f"trained on {REPOSITORY}, .* {TISSUE}"):
        apply_head(embed("a.tif", SMALL), head)


def test_a_region_never_replaces_the_exports_of_the_whole_slide(run, encoder):
    write_head(Path("t.safetensors"), "tiles")
    Path("corner.json").write_text(json.dumps(shapely.geometry.mapping(shapely.box(0, 0, 32, 32))))
    for region in ("", "--region corner.json"):
        run(f"embed a.tif --out out --tile-size 16 {region}")
        run(f"classify a.tif --out out --head t.safetensors {region}")
    assert [len(read_h5(Path("out", name))) for name in ("a.h5", "a.region.h5")] == [36, 4]
    assert [len(table(f"out/{name}")) for name in ("a.t.csv", "a.t.region.csv")] == [36, 4]


def test_with_no_slides_the_last_options_are_repeated_under_the_given_ones(run, encoder):
    write_head(Path("t.safetensors"), "tiles")
    run("embed a.tif b.tif --out out --tile-size 16 --tile-mpp 1")
    run("classify a.tif b.tif --out out --head t.safetensors")
    Path("t.safetensors").unlink()
    for command in ("embed", "classify"):
        assert run(f"{command} --out out").count("skipped") == 2
    run("embed --out out --tile-size 32")
    assert read_h5(Path("out/b.h5")).origin.settings.items() >= {"tile_size": 32, "stride": 32, "tile_mpp": 1}.items()


def test_with_no_head_a_slide_gets_the_one_that_was_chosen_for_it(run, encoder):
    write_head(Path("m.safetensors"), "mil")
    store_for("a.tif", "out").choose_head("classifier", Path("m.safetensors").absolute())
    assert "No classifier is chosen for b.tif" in run("classify a.tif b.tif --out out", code=1)
    (row,) = table("out/predictions.csv")
    assert (row["slide"], row["prediction"]) == ("a.tif", classify("a.tif", out="out").prediction)
    run("classify a.tif --out out --head m.safetensors")
    assert table("out/predictions.csv") == [row]


@pytest.mark.parametrize("kind", ["tiles", "mil"])
def test_a_classification_is_exported_without_its_head_its_embeddings_or_its_slide(run, encoder, kind):
    write_head(Path("h.safetensors"), kind)
    run("classify a.tif --out out --head h.safetensors")
    for path in [*Path().rglob("h.safetensors"), *Path("out").rglob("manifest.json"), Path("a.tif")]:
        if path.is_file():
            path.unlink()
    run("export out --to copy")
    for name in ["a.h.csv", "predictions.csv"] if kind == "mil" else ["a.h.csv"]:
        assert Path("copy", name).read_bytes() == Path("out", name).read_bytes()


def test_the_skin_slide_gets_no_metastasis_probability(run, cmu):
    Path("skin.svs").symlink_to(cmu)
    Path("dermis.json").write_text(json.dumps(shapely.geometry.mapping(shapely.box(1100, 1000, 1400, 1300))))
    printed = run("classify skin.svs --out out --head lymph-node-mil --region dermis.json")
    for text in (printed, table("out/predictions.csv")[0]["warning"], table("out/summary.csv")[0]["cause"]):
        assert "unlike those that the head was trained on" in text
        assert "lymph" in text
        assert "no prediction" in text
    assert [table("out/predictions.csv")[0][name] for name in ("prediction", "p_normal", "p_tumour")] == [""] * 3
