"""`train mil`, `compare` and `evaluate`, and the label tables that they read."""

import base64
import csv
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import f1_score, roc_auc_score

import napari_pluto as pluto
from made import discs, tissue, write_pyramid
from napari_pluto.cli.main import app
from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import find_head
from napari_pluto.models.heads.classifier import load_classifier
from pluto_training.common.recipe_files import read_recipe_as
from pluto_training.mil.labels import read_labels
from pluto_training.mil.recipe import MilRecipe

ODD = "=<b>$x^$ 腫瘍"


def run(*arguments):
    assert not app([*map(str, arguments)], standalone_mode=False)


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def table(folder, text, files=("a.svs", "b.1.svs"), name="labels.csv"):
    for file in files:
        (folder / file).parent.mkdir(exist_ok=True, parents=True)
        (folder / file).touch()
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize(
    "text",
    [
        "slide,label,group\na.svs,0,P1\nb.1.svs,1,P2\n",
        "case_id,slide_id,label\nP1,a,0\nP2,b.1,1\n",
        ",Case ID,Slide ID,label,group\n0,P1,A,0.0,arm\n1,P2,b.1,1.0,arm\n",
        "\ufeffOur cohort\r\nSlide; Label ;Group\r\n.\\a.svs;0,0;P1\r\n;;\r\nb.1.svs; 1 ;P2\r\n",
        "slide,label,group\na.svs,0,P1\nb.1.svs,1,P2\na,0.0,p1\nlost.svs,,P3\nother.svs,NA\n",
    ],
)
def test_tables_as_people_save_them_mean_the_same(tmp_path, text):
    found = read_labels(table(tmp_path, text))
    assert found.classes == ("0", "1")
    assert [(each.path, each.label, each.group) for each in found.slides] == [
        (tmp_path / "a.svs", "0", "P1"),
        (tmp_path / "b.1.svs", "1", "P2"),
    ]


def test_labels_take_their_commonest_spelling_and_slides_are_found_at_any_depth(tmp_path):
    text = "slide_id,label,patient\na,grade  10,1\nb,Grade 10,2\nc,Grade 10,3\nc,\uff27rade\u200b10,3\nd,Grade 2,4\n"
    path = table(tmp_path, text, ("all/x/a.svs", "all/x/._a.svs", "all/y/z/b.NDPI", "all/c.h5", "all/d.zarr/.zattrs"))
    with pytest.warns(UserWarning, match="column patient .* is ignored|repeat an earlier one") as warned:
        found = read_labels(path, tmp_path / "all")
    assert len(warned) == 2
    assert found.classes == ("Grade 2", "Grade 10")
    assert [each.path.name for each in found.slides] == ["a.svs", "b.NDPI", "c.h5", "d.zarr"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("slide,label\na.svs,x\na,y\n", r"two labels: 'x' \(labels.csv, line 2\) and 'y' \(labels.csv, line 3\)"),
        ("slide,label,group\na.svs,x,1\na.svs,x,2\n", "two patients"),
        ("slide,label,group\na.svs,x,1\nb.svs,y,\n", "line 3 has no group"),
        ("slide,label,mpp\na.svs,x,400\n", "line 2: 400 microns"),
        ("slide,label\na.svs,x\nb.svs,X\n", "Every slide .* has the label 'x'"),
        ("slide,label\na.svs,x\n,y\n", "line 3 names no slide"),
        ("slide,label\nb,x\n", "b could be b.h5 or b.svs"),
        ("file,label\na.svs,x\n", "no column of slides"),
        ("slide,label\n", "lists no slides"),
    ],
)
def test_an_unclear_table_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(PlutoError, match=message):
        read_labels(table(tmp_path, text, ("a.svs", "b.svs", "b.h5")))


def test_every_missing_slide_and_short_class_is_named_before_any_work(tmp_path):
    train = table(tmp_path, "slide,label,group\na.svs,x,1\nb.1.svs,x,2\ngone.svs,y,3\nlost,y,3\n")
    test = table(tmp_path, "slide,label\naway.svs,x\na.svs,y\n", name="test.csv")
    with pytest.raises(PlutoError, match=r"gone.svs, lost\..*away.svs.*trained on: a.svs.*'y' has only 1 patient"):
        run("train", "mil", train, "--test", test, "--out", tmp_path / "out" / "head.safetensors")
    train = table(tmp_path, "slide,label\na.svs,x\nb.1.svs,y\n")
    with pytest.raises(PlutoError, match=r"a.svs is empty.*The same goes for b.1.svs"):
        run("train", "mil", train, "--folds", 0, "--out", tmp_path / "out" / "head.safetensors")
    assert not (tmp_path / "out").exists()


def feature_table(folder, name, count, width=6):
    """As CLAM leaves them. Each patient has two slides."""
    random, lines = np.random.default_rng(count), ["case_id,slide_id,label"]
    (folder / "h5_files").mkdir(exist_ok=True)
    for number in range(count):
        size, label = 10 + number, number // 2 % 2
        with h5py.File(folder / "h5_files" / f"{name}{number}.h5", "w") as file:
            file["features"] = random.normal(size=(size, width)) + 3 * label * (np.arange(size) < 5)[:, None]
            file["coords"] = np.column_stack([np.arange(size) * 256, np.zeros(size, int)])
        lines.append(f"{name}-{number // 2},{name}{number},{(ODD, 'normal')[1 - label]}")
    return table(folder, "\n".join(lines), (), f"{name}.csv")


def test_feature_files_give_a_head_a_report_and_scores_that_can_be_checked(tmp_path, capsys):
    train, test, head = feature_table(tmp_path, "in", 20), feature_table(tmp_path, "ex", 8), tmp_path / "h.safetensors"
    run("train", "mil", train, "--test", test, "--slides", tmp_path, "--out", head, "--steps", 150, "--folds", 2)
    found, held_out = load_classifier(head), rows(tmp_path / "h.out-of-fold.csv")
    assert found.card.classes == (ODD, "normal")
    assert "novelty.limit" in found.weights
    assert len({(row["group"], row["fold"]) for row in held_out}) == 10
    assert held_out[2]["label"] == f"'{ODD}"
    truth, scores = [row["label"] for row in held_out], found.card.scores["in.csv, out of fold"]
    auroc = roc_auc_score([label == "normal" for label in truth], [float(row["p_normal"]) for row in held_out])
    assert scores["auroc"] == pytest.approx(auroc)
    assert scores["f1"] == pytest.approx(f1_score(truth, [row["prediction"] for row in held_out], average="macro"))
    assert auroc > 0.9

    report = (tmp_path / "h.report.html").read_text(encoding="utf-8")
    plots = [ElementTree.fromstring(base64.b64decode(text)) for text in re.findall(r'base64,([^"]+)', report)]
    assert "<b>" not in report
    assert [ODD in "".join(plot.itertext()) for plot in plots] == [False, True, False, True]

    capsys.readouterr()
    run("evaluate", head, test.rename(tmp_path / "h5_files" / test.name), "--json")
    assert json.loads(capsys.readouterr().out) == pytest.approx(found.card.scores["ex.csv"] | {"slides": 8})

    tuned = tmp_path / "tuned.safetensors"
    run("train", "mil", train, "--slides", tmp_path, "--out", tuned, "--steps", 1, "--folds", 0, "--start-from", head)
    assert load_classifier(tuned).weights["score.weight"] == pytest.approx(found.weights["score.weight"], abs=0.002)

    feature_table(tmp_path, "in", 1, width=7)
    with pytest.raises(PlutoError, match="different backbones"):
        run(
            "train",
            "mil",
            table(tmp_path, "slide,label\nin0,a\nin1,b", ()),
            "--slides",
            tmp_path,
            "--out",
            head,
            "--folds",
            0,
        )


def test_compare_embeds_only_what_is_new_and_its_heads_classify_as_it_scored_them(tmp_path, capsys):
    lines = []
    for number in range(6):
        pixels = tissue(128 + number)[:128, :128] if number % 2 else discs([(20 + 9 * number, 40)], (128, 128), 15)[0]
        lines.append(f"{write_pyramid(tmp_path / f'{number}.tif', pixels).name},{'ab'[number % 2]}")
    train = table(tmp_path, "\n".join(["slide,label", *lines[:4]]), ())
    test = table(tmp_path, "\n".join(["slide,label", *lines[4:]]), (), "test.csv")
    stored, out = tmp_path / "stored", tmp_path / "out"
    run("embed", train, "--out", stored, "--tile-size", 64, "--patch-size", 32)
    capsys.readouterr()
    sizes = ("--tile-size", 64, "--patch-size", 32, "--patch-size", 16)
    run("compare", train, "--test", test, "--out", out, "--embeddings", stored, "--folds", 2, "--steps", 10, *sizes)

    printed, compared = capsys.readouterr(), rows(out / "comparison.csv")
    assert re.findall(r"Embedding (\d) slides", printed.err) == ["2", "6"]
    assert printed.out == (out / "comparison.txt").read_text(encoding="utf-8")
    assert [row["patch_size"] for row in compared] == ["32", "16"]
    assert printed.out.rstrip().endswith(f"{100 * float(compared[1]['ood_auroc']):.1f} (0.0)")
    head = out / compared[0]["head"]
    result = pluto.classify(tmp_path / "5.tif", head, out=stored)
    assert result.probabilities[1] == pytest.approx(float(rows(head.with_suffix(".test-predictions.csv"))[1]["p_b"]))


def test_the_shipped_head_follows_its_recipe_and_shares_the_tile_heads_embeddings():
    recipe = read_recipe_as(MilRecipe, Path(__file__).parents[3] / "training" / "recipes" / "lymph-node-mil.toml")
    card = load_classifier(find_head("lymph-node-mil")).card
    assert card.embedding == recipe.embedding == load_classifier(find_head("lymph-node")).card.embedding
    assert card.limits == recipe.limits
    assert "Not validated on whole slides" in card.limits


def test_cases_of_pictures_become_bags_that_keep_each_case_in_one_fold(tmp_path):
    pixels, lines = tissue(384), ["file,case,diagnosis", "lost.png,0,unsure"]
    for number in range(12):
        Image.fromarray(pixels[32 * number :, :64][:32]).save(tmp_path / f"{number}.png")
        lines.append(f"{number}.png,{number // 3},{('Normal', 'polyp', 'cancer')[number % 3]}")
    (tmp_path / "files.csv").write_text("\n".join(lines))
    (tmp_path / "r.toml").write_text(
        "embedding = {tile_size = 32, tile_mpp = 1, depth = 1}\n[cases]\nname = 'Made'\ntable = 'files.csv'\nmpp = 1\n"
        "classes = {benign = ['normal', 'polyp'], malignant = ['cancer']}"
    )
    out = tmp_path / "h.safetensors"
    run("train", "mil", tmp_path, "--recipe", tmp_path / "r.toml", "--folds", 2, "--steps", 2, "--out", out)
    held_out, card = rows(out.with_suffix(".out-of-fold.csv")), load_classifier(out).card
    assert (len(held_out), len({(row["group"], row["fold"]) for row in held_out})) == (8, 4)
    assert (card.classes, card.training_data[0].images) == (("benign", "malignant"), 12)


def test_colon_mil_follows_its_recipe_grades_another_laboratorys_colon_and_refuses_skin(data, cmu):
    recipe = read_recipe_as(MilRecipe, Path(__file__).parents[3] / "training" / "recipes" / "colon-mil.toml")
    card = load_classifier(find_head("colon-mil")).card
    assert (card.embedding, card.limits, card.classes) == (
        recipe.embedding,
        recipe.limits,
        ("benign", "adenocarcinoma"),
    )
    for name, grade in {"train_2": "benign", "train_1": "adenocarcinoma"}.items():
        slide = pluto.open_slide(data / "glands/glas/train/images" / f"{name}.jpg", 0.62)
        assert pluto.classify(slide, "colon-mil").prediction == grade
    with pytest.warns(UserWarning, match="It gives no prediction"):
        assert pluto.classify(cmu, "colon-mil").probabilities is None
