import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from made.maps import CLASSES, blobs, write_small_head
from napari_pluto import PlutoError
from napari_pluto.models.maps.card import read_map_card
from napari_pluto.models.weights_file import read_weights
from napari_pluto.progress import Progress
from pluto_training.common.recipe_files import RECIPES_DIR, read_recipe_as
from pluto_training.common.reporter import Reporter, Stopped
from pluto_training.maps.job import REGIONS, RegionsSettings, plan_regions
from pluto_training.maps.labels import LabelledPicture, bits_of, grow_regions
from pluto_training.maps.mosaics import Mosaics
from pluto_training.maps.recipe import Augmentation, Growth, MapRecipe, MapSource
from pluto_training.maps.scores import overlaps, pooled_dice
from pluto_training.maps.sources import Part, read_part

COLOURS = np.array([(240, 240, 240), (110, 50, 160), (230, 130, 180)], np.uint8)
SMALL = """
network = { blocks = [1], widths = [8, 8, 8, 8] }
schedule = { batch_size = 1, rate = 0.03, validations = 2 }
augmentation = { stain = 0.1, ihc = 0, artefacts = 0 }
"""


class Warnings(Progress, list):
    def warn(self, text):
        self.append(text)


def write_masks(folder, count=4, values=(0, 1, 2), side=128):
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for seed in range(count):
        labels = blobs((side, side), seed=seed, width=12)
        Image.fromarray(COLOURS[labels]).save(folder / "images" / f"{seed}.png")
        Image.fromarray(np.uint8(values)[labels]).save(folder / "masks" / f"{seed}.png")
    return folder


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    return write_small_head(tmp_path_factory.mktemp("head") / "small.safetensors")


def test_a_head_learns_masks_is_scored_and_is_fine_tuned(run, tmp_path):
    write_masks(tmp_path / "data"), Path("small.toml").write_text(SMALL)
    common = ("data", "--mpp", 1, "--classes", "tumour,stroma")
    code, said, _ = run("train", "regions", *common, "--out", "a.safetensors", "--recipe", "small.toml", "--steps", 40)
    card = read_map_card(Path("a.safetensors"))
    assert (code, card.classes, "1 of 4 images" in said) == (0, ("background", "tumour", "stroma"), True)
    scores = json.loads(run("evaluate", "a.safetensors", *common, "--json")[1])
    assert min(scores["dice of tumour"], scores["dice of stroma"], card.scores["held out"]["dice"]) > 0.75
    assert np.abs(read_weights(Path("a.safetensors"))["feature_axes"]).sum(axis=1).all()
    assert "has no class 'x'" in run("evaluate", "a.safetensors", "data", "--mpp", 1, "--classes", "x,-")[2]
    tuning = ("--start-from", "a.safetensors", "--recipe", "small.toml", "--steps", 2)
    assert "Dice went from" in run("train", "regions", *common, "--out", "b.safetensors", *tuning)[1]


def test_a_stopped_run_resumes_to_the_same_weights(tmp_path, start):
    class Stopping(Reporter):
        def step(self, number, *_):
            if number == 1:
                raise Stopped

    (recipe := tmp_path / "ihc.toml").write_text("schedule.batch_size = 1\naugmentation = { ihc = 1, artefacts = 1 }")
    data = write_masks(tmp_path / "data", 1)
    job = RegionsSettings(data=data, mpp=1, steps=2, start_from=start, recipe=recipe, classes="stroma,epithelium")
    with pytest.raises(Stopped):
        REGIONS.run(job, Stopping(tmp_path / "stopped"))
    for reporter in (Stopping(tmp_path / "stopped"), Reporter(tmp_path / "whole")):
        assert "one end of the image" in REGIONS.run(job, reporter).verdict
    np.testing.assert_equal(*(read_weights(tmp_path / each / "head.safetensors") for each in ("stopped", "whole")))


@pytest.mark.parametrize(
    ("values", "names", "is_tuned", "classes", "choices"),
    [
        ((0, 255, 0), None, False, ("Class 1",), {1, 2}),
        ((0, 255, 0), None, True, ("epithelium", "stroma"), {5, 2}),
        ((0, 1, 255), "Stroma", True, ("epithelium", "stroma"), {3, 4, 7}),
        ((0, 1, 2), "-,necrosis", True, ("necrosis",), {1, 2, 3}),
    ],
)
def test_masks_are_read_as_people_save_them(tmp_path, start, values, names, is_tuned, classes, choices):
    data, warnings = write_masks(tmp_path, 2, values), Warnings()
    plan = plan_regions(
        RegionsSettings(data=data, mpp=1, classes=names, start_from=start if is_tuned else None), warnings
    )
    assert (plan.recipe.classes[1:], set(np.unique(plan.parts[0].training[0].choices))) == (classes, choices)
    assert any("255 as epithelium" in text for text in warnings) == (is_tuned and not names)


def test_faults_in_the_masks_are_named(tmp_path):
    def refusal(**settings):
        with pytest.raises(PlutoError) as caught:
            REGIONS.check(RegionsSettings(**{"data": tmp_path, "mpp": 1} | settings))
        return str(caught.value)

    assert "images/ and masks/" in refusal()
    write_masks(tmp_path, 2)
    assert ("go up to 2" in refusal(classes="a"), "unknown" in refusal(mpp=None), "coarse" in refusal(mpp=9)) == (
        True,
    ) * 3
    Image.fromarray(np.arange(128 * 128).reshape(128, 128).astype(np.uint8)).save(tmp_path / "masks" / "0.png")
    assert "254 values" in refusal()
    (tmp_path / "masks" / "0.png").unlink()
    assert "0.png has no mask" in refusal()


def test_a_crops_labels_stay_on_their_pixels():
    pictures = [
        LabelledPicture("", mpp, COLOURS[labels], 1 << labels.astype(np.int32), "")
        for side, mpp in ((300, 0.7), (60, 1.0))
        for labels in [blobs((side, side + 30), width=10)]
    ]
    parts = [Part(MapSource(), "", [each], []) for each in pictures]
    crops = Mosaics(parts, 1.0, Augmentation(mixed=0.5), torch.device("cpu")).draw(4, np.random.default_rng(0))
    expected = COLOURS[np.log2(crops.choices[:, 0].numpy()).astype(int)]
    assert (np.abs(crops.pixels.movedim(1, 3).numpy() * 255 - expected).max(axis=3) < 40).mean() > 0.95


def test_a_nest_takes_in_its_lymphocytes_and_an_aggregate_is_its_own():
    classes = read_recipe_as(MapRecipe, RECIPES_DIR / "tissue-map.toml").classes
    nest, crowd = np.mgrid[20:100:12, 20:100:12].reshape(2, -1).T, np.mgrid[20:100:8, 200:280:8].reshape(2, -1).T
    places, types = np.vstack([nest, crowd, [(50, 50)]]), ["e"] * len(nest) + ["l"] * (len(crowd) + 1)
    pixels = np.full((120, 300, 3), (230, 150, 190), np.uint8)
    choices = grow_regions(pixels, 1.0, places, types, Growth(epithelial="e", lymphocyte="l"), classes)
    assert (choices[50, 50], choices[50, 240]) == (
        bits_of(["epithelium"], classes),
        bits_of(["lymphocyte-rich"], classes),
    )
    assert not choices[50, 140] & bits_of(["epithelium"], classes)


def test_collagen_between_two_nests_is_told_by_its_colour():
    classes = read_recipe_as(MapRecipe, RECIPES_DIR / "tissue-map.toml").classes
    places = np.array([(row, column) for row in range(5, 120, 10) for column in (15, 25, 35, 45, 69, 79, 89, 99)])
    pixels, growth = np.full((120, 200, 3), (230, 150, 190), np.uint8), Growth(epithelial="e", lymphocyte="l")
    for nests, is_between in ((np.r_[10:49, 65:104], False), (np.r_[10:104], True)):
        pixels[:, nests] = 130, 90, 160
        choices = grow_regions(pixels, 1.0, places, ["e"] * len(places), growth, classes)
        assert (choices[60, [40, 57, 80]] == bits_of(["epithelium"], classes)).tolist() == [True, is_between, True]


def test_pictures_are_labelled_by_picks_and_by_outlines(tmp_path):
    for name in "abc":
        Image.new("RGB", (16, 16)).save(tmp_path / f"{name}.png")
    source = MapSource(mpp=1, pictures={"*": ("x",), "{odd}.png": ("y",)}, picks={"odd": "a\nc"}, hold_out=0)
    pictures = read_part(tmp_path, source, MapRecipe(classes=("x", "y"))).training
    assert {each.name: each.choices[0, 0] for each in pictures} == {"a": 2, "b": 1, "c": 2}
    outlines = [{"classes": ["y"], "corners": [2, 4, 11, 4, 2, 9]}]
    source = MapSource(mpp=1, pictures={"a.png": ()}, outlines=outlines, hold_out=0)
    (picture,) = read_part(tmp_path, source, MapRecipe(classes=("x", "y"))).training
    assert (picture.pixels.shape, picture.choices[0, 0], picture.choices[-1, -1]) == ((6, 10, 3), 2, 3)


def test_a_recipes_offset_moves_its_class_alone(tmp_path, start):
    write_masks(data := tmp_path / "data")
    biases = []
    for offset in (0, -0.5):
        (recipe := tmp_path / "r.toml").write_text(f"schedule.batch_size = 1\noffsets.stroma = {offset}")
        job = RegionsSettings(
            data=data, mpp=1, steps=1, hold_out=0, start_from=start, recipe=recipe, classes="stroma,epithelium"
        )
        REGIONS.run(job, reporter := Reporter(tmp_path / str(offset)))
        biases.append(read_weights(reporter.head)["to_logits.bias"])
    assert biases[1] - biases[0] == pytest.approx([0, 0, -0.5], abs=1e-3)


def test_an_offset_of_no_class_is_refused(tmp_path):
    (recipe := tmp_path / "r.toml").write_text("offsets.stoma = 1")
    with pytest.raises(PlutoError, match="offsets name stoma"):
        plan_regions(RegionsSettings(data=write_masks(tmp_path / "data"), mpp=1, classes="a,stroma", recipe=recipe))


def test_rows_that_lack_their_last_cell_are_read(tmp_path):
    write_masks(tmp_path, 2), (tmp_path / "points").mkdir()
    for number in range(2):
        (tmp_path / "points" / f"{number}.csv").write_text("x,y,class\n20,20,e\n100,100")
    (tmp_path / "cases.csv").write_text("file,case\nimages/0.png,first\nimages/1.png")
    source = MapSource(mpp=1, grow=Growth(epithelial="e", lymphocyte="l"), groups="cases.csv", hold_out=0)
    recipe = MapRecipe(classes=read_recipe_as(MapRecipe, RECIPES_DIR / "tissue-map.toml").classes)
    assert [each.group for each in read_part(tmp_path, source, recipe).training] == ["first", "1"]


def test_dice_counts_only_what_the_labels_settle():
    counts = overlaps(np.array([1, 1, 1, 1, 2, 0]), np.array([2, 2, 5, 7, 2, 1]), 3)
    assert pooled_dice([counts], CLASSES) == pytest.approx(
        {"dice": 2 / 3, "dice of background": 1, "dice of epithelium": 2 / 3}
    )
