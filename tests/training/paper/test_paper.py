"""The paper's benchmarks, on small files in the layouts of their downloads."""

import json
import shutil
from collections import Counter
from types import SimpleNamespace
from unittest.mock import ANY

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from made import tissue, write_pyramid
from made.downloads import save, write_camelyon, write_crc, write_gdc, write_glas, write_pannuke
from napari_pluto.cli.training.benchmark import app
from napari_pluto.errors import PlutoError
from napari_pluto.models.heads.classifier import load_classifier
from napari_pluto.models.instances.card import read_card
from napari_pluto.wording import worded_for
from pluto_training.common.datasets import read_samples
from pluto_training.common.recipe_files import RECIPES_DIR
from pluto_training.instances.scoring import evaluate
from pluto_training.paper import glas, pannuke
from pluto_training.paper.camelyon import read_camelyon
from pluto_training.paper.gdc import GdcSlide, read_gdc
from pluto_training.paper.nsclc import draw_parts
from pluto_training.paper.pannuke_folds import CLASSES, read_folds

LUNGS = {f"TCGA-{site}-000{n}-01Z-00-DX1": name for site, name in (("05", "LUAD"), ("18", "LUSC")) for n in range(4)}
TINY_SETTINGS = (
    "schedule = { steps = 2, batch_size = 2, validations = 1 }",
    "network = { blocks = [1], window = 32, widths = [8, 8, 8, 8] }",
)


@pytest.fixture(autouse=True)
def shell_wording():
    with worded_for("shell"):
        yield


def benchmark(name, download, *options):
    """Its JSON."""
    out = download.parent / f"{download.name}-out"
    assert not app([name, str(download), "--out", str(out), *map(str, options)], standalone_mode=False)
    table = max(out.glob("*.txt"), key=lambda path: path.stat().st_mtime_ns)
    return json.loads(table.with_suffix(".json").read_text())


def changed_recipe(folder, name, *changes):
    text = (RECIPES_DIR / f"paper-{name}.toml").read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (folder / "recipe.toml").write_text(text)
    return folder / "recipe.toml"


@pytest.fixture
def download(tmp_path):
    (tmp_path / "download").mkdir()
    return tmp_path / "download"


@pytest.mark.parametrize("name", ["glas", "pannuke", "crc-100k", "camelyon17", "nsclc"])
def test_a_wrong_folder_is_named_with_its_cure(download, name):
    (download / "all.zip").touch()
    with pytest.raises(PlutoError, match=r"holds no .* Unpack all\.zip, or give .* https://"):
        benchmark(name, download)
    with pytest.raises(PlutoError, match=r"not a folder\. Unpack it"):
        benchmark(name, download / "all.zip")


@pytest.mark.parametrize(
    ("name", "write", "lack"),
    [
        ("glas", write_glas, "3 of the 85 in 'training'"),
        ("pannuke", write_pannuke, "3 of the 2,523 in 'fold 2'"),
        ("crc-100k", write_crc, "4 of the 7,180 in 'test'"),
        ("camelyon17", write_camelyon, "6 of the 302,436 in 'training'"),
        ("nsclc", lambda top: write_gdc(top, LUNGS), "2 of the 128 in 'test LUAD'"),
    ],
)
def test_part_of_a_data_set_is_not_run_unasked(download, name, write, lack):
    write(download)
    with pytest.raises(PlutoError, match=f"{lack}.*--partial"):
        benchmark(name, download)


@pytest.mark.parametrize("architecture", ["hover", "mask-rcnn", "mask2former"])
def test_glas_trains_on_its_training_images_and_scores_the_others(download, monkeypatch, capsys, architecture):
    def train(run, stage, data, head, recipe):
        (source,) = recipe.train
        assert (recipe.kind, recipe.architecture, recipe.schedule.steps) == ("glands", architecture, 7)
        assert [each.name for each in read_samples(data / source.path, source.mpp)] == ["train_1", "train_2", "train_3"]

    def find(segmenter, sample):
        """Both glands in test A, and one of the two in test B."""
        return sample.instances * ((sample.instances == 1) | ("A" in sample.name)), None

    monkeypatch.setattr(glas, "trained_segmenter", train)
    monkeypatch.setattr(evaluate, "found_maps", find)
    write_glas(download)
    result = benchmark("glas", download, "--partial", "--architecture", architecture, "--steps", 7)
    f1 = {name: scores["object_f1"] for name, scores in result["scores"].items()}
    assert f1 == pytest.approx({"test A and B": 10 / 11, "test A": 1, "test B": 2 / 3, "benign": 1, "malignant": 6 / 7})
    assert result["scores"]["test A and B"]["dice"] == pytest.approx((1 + 1 + 2 / 3) / 3)
    assert (result["format_version"], result["is_whole"]) == (1, False)
    table = capsys.readouterr().out
    assert table.splitlines()[1].split()[:7] == ["Partial:", "test", "A", "and", "B", "88.9", "83.3"]
    assert "91.2" in table
    assert "This is not the benchmark" in table


def test_pannuke_follows_the_official_splits_and_resumes(download, monkeypatch):
    trained = []

    def train(run, stage, data, head, recipe):
        samples = read_samples(data, 0.25)
        # A fold's number is one less than its images' count of nuclei.
        folds = {each.name: len(np.unique(each.instances)) - 2 for each in samples}
        trained.append((folds["training_0000"], folds["validation_0000"]))
        assert np.unique(samples[0].classes).tolist() == list(range(trained[-1][0] + 2))
        head.touch()
        if len(trained) == 2:
            raise PlutoError("Stopped")
        return SimpleNamespace(card=SimpleNamespace(classes=recipe.classes))

    def find(segmenter, sample):
        """Every nucleus, with only the first in its true class."""
        return sample.instances, np.sign(sample.instances)

    monkeypatch.setattr(pannuke, "trained_segmenter", train)
    monkeypatch.setattr(evaluate, "found_maps", find)
    with pytest.raises(PlutoError, match="Stopped"):
        benchmark("pannuke", write_pannuke(download), "--partial")
    scores = benchmark("pannuke", download, "--partial")["scores"]
    assert trained == [(1, 2), (2, 1), (2, 1), (3, 2)]
    # With n nuclei, the first class has a PQ of 2 / (n + 1) and the others 0. Folds 3, 3 and 1 are tested.
    by_split = [2 / (n + 1) / n for n in (4, 4, 2)]
    assert [each["mpq"] for each in scores.values()] == pytest.approx([np.mean(by_split), *by_split])
    assert scores["three splits"]["bpq"] == 1


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("masks", lambda path: path.write_bytes(path.read_bytes()[:-8]), "cut short"),
        ("masks", lambda path: path.write_bytes(b""), "cut short"),
        ("masks", lambda path: path.unlink(), "no masks.npy of Fold 2"),
        ("masks", lambda path: np.save(path, np.load(path)[..., :5]), r"needs numbers of shape \(3, 64, 64, 6\)"),
        ("images", lambda path: np.save(path, np.load(path)[:2]), r"needs numbers of shape \(3, 64, 64, 3\)"),
        ("images", lambda path: np.save(path, np.load(path) / 255), "scaled to 1"),
        ("masks", lambda path: np.save(path, np.load(path) * np.nan), "values outside 0 to"),
        ("types", lambda path: np.save(path, np.load(path).astype(object)), "no plain array"),
    ],
)
def test_a_damaged_pannuke_file_is_named(download, name, spoil, message):
    spoil(next((write_pannuke(download) / "Fold 2").rglob(f"{name}.npy")))
    with pytest.raises(PlutoError, match=message):
        read_folds(download, "its page")[2].sample(0, 0.25)


def test_camelyon_holds_out_whole_hospitals(download):
    folder = write_camelyon(download, side=16)
    next(folder.rglob("*_x_0_*")).unlink()
    parts = read_camelyon(folder / "metadata.csv")
    numbers = {name: [int(path.stem.split("_")[-3]) for path in part.pictures] for name, part in parts.items()}
    assert numbers == {
        "training": [1, 12, 13, 16, 17],
        "validation, in domain": [2, 3, 14, 15, 18, 19],
        "validation, out of domain": [4, 5, 6, 7],
        "test, out of domain": [8, 9, 10, 11],
    }
    assert all(part.labels.tolist() == [number % 2 for number in numbers[name]] for name, part in parts.items())
    # A spreadsheet drops the patients' leading zeros.
    (folder / "metadata.csv").write_text((folder / "metadata.csv").read_text().replace(",0", ",", 1).replace(",", ";"))
    assert read_camelyon(folder / "metadata.csv")["training"].pictures == parts["training"].pictures


def test_crc_runs_to_a_head_and_a_table(download, capsys):
    write_crc(download / "unzipped", side=32)
    whole = ("100_000", "6"), ("7_180", "4"), ("tile_size = 224", "tile_size = 32\ndepth = 1")
    result = benchmark("crc-100k", download, "--recipe", changed_recipe(download, "crc-100k", *whole))
    assert result["is_whole"]
    assert capsys.readouterr().out.splitlines()[1].split() == ["Ours:", "test", "100.0", "100.0"]
    assert load_classifier(download.parent / "download-out" / "crc-100k.safetensors").card.scores == result["scores"]
    shutil.copytree(download / "unzipped", download / "again")
    with pytest.raises(PlutoError, match="holds both"):
        benchmark("crc-100k", download)


def test_a_sample_sheet_and_manifests_list_the_same_diagnostic_slides(download):
    others = {"TCGA-05-0000-01A-01-TS1": "LUAD", "TCGA-05-0000-11Z-00-DX1": "LUAD", "TCGA-A1-0000-01Z-00-DX1": "BRCA"}
    paths = write_gdc(download, LUNGS | others)
    (download / "gdc_manifest_brca.txt").unlink()
    paths[0].write_bytes(paths[0].read_bytes()[:-1])
    paths[1].rename(paths[1].with_suffix(".svs.partial"))
    slides = read_gdc(download, "the portal")
    assert [(each.patient, each.label) for each in slides] == [(name[:12], label) for name, label in LUNGS.items()]
    assert [each.path for each in slides] == [None, None, *paths[2:8]]
    with pytest.raises(PlutoError, match="2 of the 8 listed slides are missing"):
        benchmark("nsclc", download)
    next(download.glob("*sheet*")).unlink()
    assert read_gdc(download, "the portal") == slides
    (download / "gdc_manifest_lusc.txt").rename(download / "gdc_manifest.txt")
    with pytest.raises(PlutoError, match="does not say which slides are LUAD"):
        read_gdc(download, "the portal")
    (download / "gdc_manifest.txt").write_text("filename\tsize\nslide.svs\t98,784")
    with pytest.raises(PlutoError, match="line 2: size is '98,784'"):
        read_gdc(download, "the portal")


@settings(max_examples=20)
@given(st.lists(st.integers(1, 4), max_size=30), st.integers(0, 9))
def test_no_patient_is_in_two_parts(sizes, seed):
    counts = {"test LUAD": 5, "test LUSC": 4, "development LUAD": 8, "development LUSC": 9}
    slides = [
        GdcSlide(f"{patient} {number}", str(patient), ("LUAD", "LUSC")[patient % 2], None)
        for patient, size in enumerate([*sizes, *[1] * 30])
        for number in range(size)
    ]
    parts = draw_parts(slides, counts, seed)
    owned = Counter(slide.patient for slide in slides)
    patients = [Counter(slide.patient for slide in part) for part in parts.values()]
    assert all(owned[patient] == count for part in patients for patient, count in part.items())
    assert sum(map(len, patients)) == len(set().union(*patients))
    assert all(len(parts[name]) <= count for name, count in counts.items())
    assert all(name.endswith(slide.label) for name, part in parts.items() for slide in part)
    assert [set(part) for part in draw_parts(slides[::-1], counts, seed).values()] == [*map(set, parts.values())]


def test_nsclc_runs_without_the_slides_that_have_no_resolution(download, capsys):
    paths = write_gdc(download, LUNGS)
    write_pyramid(paths[0], tissue(64), mpp=None)
    (download / "gdc_manifest_luad.txt").unlink()
    recipe = changed_recipe(download, "nsclc", ("tile_size = 224", "tile_size = 32\ndepth = 1"))
    result = benchmark("nsclc", download, "--partial", "--recipe", recipe, "--steps", 30)
    assert "Warning: These slides record no resolution" in capsys.readouterr().err
    assert result["left_out"] == [paths[0].name]
    assert result["scores"]["test, in domain"]["auroc"] == 1


def test_camelyon_runs_to_the_score_of_the_unseen_hospital(download):
    write_camelyon(download, side=32)
    recipe = changed_recipe(download, "camelyon17", ("tile_size = 96", "tile_size = 32\ndepth = 1"))
    result = benchmark("camelyon17", download, "--partial", "--recipe", recipe)
    assert next(iter(result["scores"])) == "test, out of domain"
    assert result["scores"]["test, out of domain"]["accuracy"] == 1


def test_a_glas_head_is_trained_and_then_scored_alike_on_a_copy(download):
    folder = write_glas(download)
    recipe = changed_recipe(download, "glas", ('"glands-hover.toml"', f"{{ {', '.join(TINY_SETTINGS)} }}"))
    trained = benchmark("glas", download, "--partial", "--recipe", recipe)
    head = download.parent / "download-out" / "glas-hover.safetensors"
    assert read_card(head).licence.startswith("Research only")
    copy = download.parent / "copy"
    for path in folder.glob("*.bmp"):
        name, kind = path.stem.removesuffix("_anno"), "instances" if "_anno" in path.stem else "images"
        with Image.open(path) as image:
            save(copy / name.split("_")[0] / kind / f"{name}.png", np.asarray(image))
    shutil.copy(folder / "Grade.csv", copy)
    scored = benchmark("glas", copy, "--partial", "--head", head)
    assert scored["scores"] == trained["scores"]
    assert scored["notes"] == [trained["notes"][0], "The images are copies, not the published BMP files.", ANY]
    for number, name in enumerate(("testA_1", "testA_2", "testB_1"), start=1):
        shutil.copy(folder / f"train_{number}.bmp", folder / f"{name}.bmp")
    # The third was held out.
    assert "trained on 2 of the scored" in benchmark("glas", download, "--partial", "--head", head)["notes"][1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--head", "nuclei"], "Give --head a head that outlines glands"),
        (["--head", "nuclei", "--steps", 5], "Leave out"),
    ],
)
def test_a_head_that_cannot_be_scored_is_refused(download, options, message):
    with pytest.raises(PlutoError, match=message):
        benchmark("glas", write_glas(download), "--partial", *options)


def test_pannuke_trains_a_head_with_its_classes(download, monkeypatch):
    monkeypatch.setattr(pannuke, "SPLITS", pannuke.SPLITS[:1])
    schedule = "[training.hover]\nschedule = { steps = 10_000, batch_size = 32 }"
    recipe = changed_recipe(download, "pannuke", (schedule, "\n".join(["[training.hover]", *TINY_SETTINGS])))
    result = benchmark("pannuke", write_pannuke(download), "--partial", "--recipe", recipe)
    heads = sorted((download.parent / "download-out").glob("*.safetensors"))
    assert [read_card(head).classes for head in heads] == [CLASSES]
    assert {"bpq", "mpq", "pq_neoplastic"} <= set(result["scores"]["three splits"])
    assert list(result["details"]) == ["Breast", "Colon"]


def test_a_head_without_pannukes_classes_gets_bpq_alone(download, monkeypatch):
    monkeypatch.setattr(pannuke, "SPLITS", pannuke.SPLITS[:1])
    scores = benchmark("pannuke", write_pannuke(download), "--partial", "--head", "nuclei")["scores"]
    assert scores["three splits"] == {"bpq": pytest.approx(1, abs=0.3)}
