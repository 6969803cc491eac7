"""Fine-tuning: what is held out, what counts, what is refused, and what is said at the end."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from made import discs, write_data_set
from napari_pluto import PlutoError
from napari_pluto.models.cards import find_head
from napari_pluto.models.instances.card import read_card
from napari_pluto.models.instances.hover import HoverHead
from napari_pluto.models.instances.segmenter import Segmenter, load_segmenter
from pluto_training.common.datasets import Sample, count_objects, fingerprint, read_samples
from pluto_training.common.hold_out import by_origin
from pluto_training.common.loop.schedule import Schedule
from pluto_training.common.recipe_files import RECIPES_DIR
from pluto_training.instances.job import NUCLEI, GlandsSettings, NucleiSettings, check, recipe_of
from pluto_training.instances.recipe import InstanceRecipe, Source, read_recipe
from pluto_training.instances.run import _carry_over, train_instances
from pluto_training.instances.run_key import run_key
from pluto_training.instances.scoring.evaluate import evaluate
from pluto_training.instances.scoring.margin import gain_margin
from pluto_training.instances.scoring.metrics import instance_scores
from pluto_training.instances.thresholds import fit_thresholds
from pluto_training.instances.training_data import TrainingData, read_training_data
from pluto_training.instances.verdict import judge
from pluto_training.jobs.folder import new_job
from pluto_training.jobs.folder_reporter import FolderReporter
from pluto_training.jobs.history import History
from pluto_training.jobs.process import run_here


@pytest.fixture
def folder(tmp_path):
    return write_data_set(tmp_path / "data")


def rewrite(folder, source, target, change):
    (folder / target).mkdir(exist_ok=True)
    for path in sorted((folder / source).iterdir()):
        Image.fromarray(change(np.asarray(Image.open(path)))).save(folder / target / path.name)


def sample_of(count, name, slide="", region=""):
    pixels, instances = discs([(10 + 16 * at, 10) for at in range(count)], (20, 16 * count + 10))
    return Sample(name, 0.5, pixels, instances.astype(np.int32), np.ones(instances.shape, bool), None, slide, region)


@pytest.mark.parametrize(
    ("origins", "about"),
    [
        ([(10, slide, region) for slide in "abcde" for region in "12"], "1 of 5 slides"),
        ([(10, "a", region) for region in "1122334455"], "1 of 5 regions"),
        ([(10, "", "")] * 10, "2 of 10 images"),
        ([*((20, "a", region) for region in "12345"), (1, "b", "1")], "of 6 regions"),
        ([(count, "", "") for count in (3, 3, 3, 10, 31)], "1 of 5 images"),
        ([(20, "a", "1")], "one end"),
    ],
)
def test_whole_slides_or_regions_are_held_out(origins, about):
    samples = [sample_of(count, str(number), *origin) for number, (count, *origin) in enumerate(origins)]
    split = by_origin(samples, 0.2)
    assert about in split.about
    assert sum(map(count_objects, split.held_out)) / sum(map(count_objects, samples)) == pytest.approx(0.2, abs=0.06)
    for whole in samples:
        uses = sum(each.reviewed.astype(int) for each in split.training + split.held_out if each.name == whole.name)
        assert (uses == 1).all()


def test_images_that_the_head_has_learnt_are_not_held_out():
    samples = [sample_of(8 + number, str(number)) for number in range(5)]
    for new in samples:
        learnt = {fingerprint(each) for each in samples if each is not new}
        assert [each.name for each in by_origin(samples, 0.2, learnt).held_out] == [new.name]


def test_labels_outside_the_reviewed_pixels_change_no_weight_or_score(folder, tmp_path):
    is_reviewed = np.indices((96, 96))[1] < 49
    rewrite(folder, "instances", "reviewed", lambda ids: is_reviewed.astype(np.uint8))
    rewrite(folder, "instances", "instances", lambda ids: ids * ~np.isin(ids, ids[~is_reviewed]))
    spoilt, noise = shutil.copytree(folder, tmp_path / "other" / "data"), np.random.default_rng(0)
    rewrite(
        spoilt,
        "instances",
        "instances",
        lambda ids: np.where(is_reviewed, ids, noise.integers(99, 103, ids.shape, np.uint16)),
    )
    recipe = InstanceRecipe(schedule=Schedule(steps=2, batch_size=2, validations=1), train=(Source(mpp=0.5),))
    heads = [tmp_path / "a.safetensors", tmp_path / "b.safetensors"]
    first, second = (
        train_instances(*paths, recipe, find_head("nuclei")) for paths in zip((folder, spoilt), heads, strict=True)
    )
    assert first == second
    assert first.scores["data validation"]["pq"] > 0.6
    torch.testing.assert_close(*map(load_file, heads), rtol=0, atol=0)


def test_thresholds_follow_the_way_that_somebody_draws():
    centres = np.mgrid[16:96:22, 16:96:22].reshape(2, -1).T
    (pixels, _), (_, tight) = discs(centres, (96, 96), 7), discs(centres, (96, 96), 6)
    samples = [Sample("a", 0.5, pixels, tight.astype(np.int32), np.ones((96, 96), bool))]
    segmenter = load_segmenter(find_head("nuclei"), "cpu")
    before, fitted = evaluate(segmenter, samples), fit_thresholds(segmenter, samples, lambda: None)
    assert fitted.foreground > segmenter.card.watershed.foreground
    segmenter.card = segmenter.card.model_copy(update={"watershed": fitted})
    assert evaluate(segmenter, samples)["pq"] > before["pq"]


def test_a_single_image_tunes_a_head_with_classes_from_the_shell(run, tmp_path):
    folder, head = write_data_set(tmp_path / "data", count=1), tmp_path / "mine.safetensors"
    rewrite(folder, "instances", "classes", lambda ids: ((1 + ids % 2) * (ids > 0)).astype(np.uint8))
    (tmp_path / "r.toml").write_text("[schedule]\nsteps = 2\nbatch_size = 2\nvalidations = 1\nlearning_rate = 1e-4")
    options = ("--mpp", 0.5, "--start-from", "nuclei", "--classes", "odd, even", "--recipe", tmp_path / "r.toml")
    code, out, _ = run("train", "nuclei", folder, "--out", head, *options)
    assert code == 0
    assert all(words in out for words in ("before", "went from", "one end of", "Counting a wrong class"))
    assert Image.open(tmp_path / "mine.runs" / "held-out.png").width > 3 * 96
    assert (read_card(head).classes, read_card(head).licence) == (("odd", "even"), "Apache-2.0")
    scores = json.loads(run("evaluate", head, folder, "--mpp", 0.5, "--json")[1])
    assert scores["pq"] > 0.6
    assert scores["mpq"] == pytest.approx((scores["pq_odd"] + scores["pq_even"]) / 2)


def test_a_stopped_job_leaves_no_head_resumes_and_owns_up_to_a_worse_one(folder, monkeypatch):
    settings = {"mpp": 0.5, "start_from": find_head("nuclei"), "steps": 4, "batch_size": 2, "learning_rate": 1.0}
    job, steps, report = new_job(NUCLEI, NucleiSettings(data=folder, **settings)), [], FolderReporter.step

    def step(reporter, number, *more):
        steps.append(number)
        if steps == [1, 2]:
            reporter.stopping.set()
        report(reporter, number, *more)

    monkeypatch.setattr(FolderReporter, "step", step)
    assert run_here(job).state == "stopped"
    assert not list(job.folder.glob("*.safetensors"))
    outcome = run_here(job).outcome
    assert steps == [1, 2, 3, 4]
    assert outcome.is_worse
    assert outcome.verdict.startswith("The new head is worse than 'nuclei'")
    assert outcome.after["PQ"] == read_card(job.folder / outcome.made).scores["data validation"]["pq"]
    (history := History(job.folder)).read()
    assert [list(views) for views in history.pictures.values()] == [["Before", "After", "Your labels"]]


def judged(before, after, margin=0.004):
    return judge(before, after, margin, TrainingData([], ("nucleus",), 0), 500, "nuclei", "'old'")


@pytest.mark.parametrize(
    ("after", "margin", "words"),
    [
        (0.6, 0.05, "The new head is better than"),
        (0.502, 0.001, "The new head is no better"),
        (0.506, 0.01, "The new head is no better"),
        (0.49, 0.004, "The new head is worse"),
        (0.511, 0.03, "Too few to tell"),
        (0.45, 0.06, "Too few to tell"),
    ],
)
def test_the_verdict_is_plain_and_rests_on_an_interval(after, margin, words):
    outcome = judged({"pq": 0.5, "f1": 0.65}, {"pq": after, "f1": 0.65}, margin)
    assert outcome.verdict.startswith(words)
    assert f"{after - 0.5 - margin:+.3f} to {after - 0.5 + margin:+.3f}" in outcome.verdict
    assert outcome.is_worse == ("worse" in words)


def test_a_gain_on_under_100_nuclei_is_too_few_to_tell_however_large():
    outcome = judge({"pq": 0.63}, {"pq": 0.68}, 0.046, TrainingData([], ("nucleus",), 0), 76, "nuclei", "'old'")
    assert outcome.verdict.startswith("Too few to tell")


def test_one_more_nucleus_of_88_is_chance_and_twenty_more_are_not():
    sample = sample_of(88, "a")

    def margin(missed_before, missed_after):
        found = [[sample.instances * ~np.isin(sample.instances, ids)] for ids in (missed_before, missed_after)]
        return gain_margin([sample], *found, "f1")

    assert margin([], []) > 0.02
    assert margin([5], []) > 0.02
    assert margin(range(4, 84, 4), []) < 0.1 < 1 - 68 / 78


def test_the_margin_is_as_wide_as_the_gains_spread_over_fresh_draws():
    sample, random = sample_of(300, "a"), np.random.default_rng(0)
    draws = [[sample.instances * (random.random(301) < 0.8)[sample.instances] for _ in "ab"] for _ in range(60)]
    gains = [np.diff([instance_scores(sample.instances, each)["pq"] for each in pair]) for pair in draws]
    assert gain_margin([sample], *zip(draws[0]), "pq") == pytest.approx(1.96 * np.std(gains), rel=0.25)


@pytest.mark.parametrize(("foreground", "kept"), [(0.9999, False), (0.500001, True)])
def test_fitted_thresholds_are_kept_only_if_no_worse_on_held_out_images(folder, monkeypatch, foreground, kept):
    fitted = read_card(find_head("nuclei")).watershed.model_copy(update={"foreground": foreground})
    monkeypatch.setattr("pluto_training.instances.run.fit_thresholds", lambda *_: fitted)
    recipe = InstanceRecipe(schedule=Schedule(steps=1, batch_size=2, learning_rate=1e-6), train=(Source(mpp=0.5),))
    card = train_instances(folder, folder / "a.safetensors", recipe, find_head("nuclei"))
    assert (card.watershed == fitted) == kept


def test_the_old_head_does_not_win_by_having_drawn_the_labels():
    outcome = judged({"pq": 0.86, "f1": 0.9, "sq": 0.95}, {"pq": 0.83, "f1": 0.95})
    assert outcome.verdict.startswith("The new head is better than 'old': F1 went from 0.900 to 0.950")
    assert judged({"pq": 0.86, "f1": 0.9, "sq": 0.95}, {"pq": 0.8, "f1": 0.88}).is_worse


@pytest.mark.parametrize(
    ("source", "target", "change", "message"),
    [
        ("instances", "instances", np.zeros_like, "no labelled nuclei"),
        ("instances", "reviewed", np.zeros_like, "No pixel of .* is reviewed"),
        ("instances", "instances", lambda ids: ids[:90], "96 × 90 px, but its image is 96 × 96"),
        ("instances", "reviewed", lambda ids: ids[:, :90], "90 × 96 px, but its image is 96 × 96"),
        ("images", "instances", lambda pixels: pixels, "colour picture"),
    ],
)
def test_faulty_labels_are_refused_before_training(folder, source, target, change, message):
    rewrite(folder, source, target, change)
    with pytest.raises(PlutoError, match=message):
        check(NucleiSettings(data=folder, mpp=0.5))


def test_doubtful_data_and_settings_are_named_before_training(folder, tmp_path):
    assert check(NucleiSettings(data=folder, mpp=0.5)) == "32 nuclei to learn from. Held out: 1 of 3 images."
    for job, message in [
        (NucleiSettings(data=tmp_path, mpp=0.5), "has no images"),
        (NucleiSettings(data=folder, mpp=40), "too coarse at 40"),
        (NucleiSettings(data=folder), "resolution of .* is unknown"),
        (NucleiSettings(data=folder, mpp=0.5, classes="a, b"), "the data has no classes"),
        (
            NucleiSettings(data=folder, mpp=0.5, start_from="nuclei", architecture="mask-rcnn"),
            "tuning keeps its network",
        ),
        (GlandsSettings(data=folder, mpp=0.5, start_from="nuclei"), "a head that outlines glands"),
    ]:
        with pytest.raises(PlutoError, match=message):
            check(job)
    with pytest.warns(UserWarning, match="about 24 µm across"):
        check(NucleiSettings(data=folder, mpp=2))
    rewrite(folder, "instances", "instances", lambda ids: ids > 0)
    with pytest.warns(UserWarning, match="is a binary mask, like 2 more"):
        check(NucleiSettings(data=folder, mpp=0.5))


@pytest.mark.filterwarnings("error")
def test_one_object_in_pieces_is_no_binary_mask_beside_images_with_ids(folder):
    path = folder / "instances" / "0.png"
    Image.fromarray((np.asarray(Image.open(path)) > 0).astype(np.uint16)).save(path)
    assert list(map(count_objects, read_samples(folder, 0.5))) == [1, 16, 16]


def test_classes_that_nobody_has_named_are_not_learnt(folder):
    rewrite(folder, "instances", "classes", lambda ids: ((1 + ids % 2) * (ids > 0)).astype(np.uint8))
    with pytest.warns(UserWarning, match="Name them with classes="):
        assert "classes" not in check(NucleiSettings(data=folder, mpp=0.5))


def test_a_head_keeps_its_classes_by_name_beside_a_new_one(folder, monkeypatch):
    rewrite(folder, "instances", "classes", lambda ids: ((1 + ids % 2) * (ids > 0)).astype(np.uint8))
    monkeypatch.setattr("pluto_training.instances.training_data.class_names", lambda folder: ("necrosis", "lymphocyte"))
    card = read_card(find_head("nuclei")).model_copy(update={"classes": ("tumour", "lymphocyte")})
    with pytest.warns(UserWarning, match="class tumour"):
        classes = read_training_data(folder, InstanceRecipe(train=(Source(mpp=0.5),)), card).classes
    assert classes == ("tumour", "lymphocyte", "necrosis")
    old, new = (HoverHead(card.network, 16, 384, count) for count in (2, 3))
    untrained = _carry_over(Segmenter(None, old, card), new, classes[::-1])
    assert torch.equal(new.to_classes.to_logits[1].weight[[2, 1]], old.to_classes.to_logits[1].weight)
    assert torch.equal(new.to_maps.weight, old.to_maps.weight)
    assert untrained == {f"{new.CLASS_LAYER}weight", f"{new.CLASS_LAYER}bias"}


@pytest.mark.parametrize("patch_size", [8, 24, 40])
def test_a_patch_size_that_does_not_fit_is_refused(folder, patch_size):
    (folder / "r.toml").write_text(f"patch_size = {patch_size}")
    with pytest.raises(PlutoError, match="multiple of 16 that divides"):
        recipe_of(GlandsSettings(data=folder, recipe=folder / "r.toml"), on_cpu=True)


def test_a_recipe_with_a_schedule_takes_no_defaults_of_fine_tuning(folder):
    path = RECIPES_DIR / "nuclei.toml"
    assert recipe_of(NucleiSettings(data=folder, recipe=path, start_from="nuclei"), on_cpu=False) == read_recipe(path)


def test_a_checkpoint_keeps_its_name_until_something_that_shapes_the_weights_changes(folder):
    recipe = InstanceRecipe(train=(Source(mpp=0.5, validation=("1",)),))
    (part,) = read_training_data(folder, recipe, None).parts

    def key(part=part, **changes):
        return run_key(recipe.model_copy(update=changes), [part], ["nucleus"], None)

    assert key() == key(description="Other words") == "63d27985f580"  # As the first release named it.
    other = replace(part, split=replace(part.split, training=read_samples(folder, 0.5)))
    assert len({key(), key(other), key(crop=192), key(schedule=Schedule(optimizer="adamw")), key(mpp=1.0)}) == 5


def test_an_anchor_keeps_the_statistics_and_a_share_of_the_starting_weights(folder, tmp_path):
    head = find_head("nuclei")

    def tuned(anchor, start=head):
        schedule = {"steps": 2, "batch_size": 2, "validations": 1, "learning_rate": 0.05, "anchor": anchor}
        recipe = InstanceRecipe(schedule=schedule, watershed={}, train=[{"mpp": 0.5}])
        train_instances(folder, out := tmp_path / f"{anchor}.safetensors", recipe, start, "cpu")
        return load_file(out)

    start, loose, tight = load_file(head), tuned(0.2), tuned(0.6)
    assert all(torch.equal(tight[name], start[name]) for name in start if "running" in name)
    moves = [(each["to_maps.weight"] - start["to_maps.weight"]).norm().item() for each in (loose, tight)]
    assert moves[0] == pytest.approx(2 * moves[1], rel=0.05)
    assert moves[1] > 0.01
    with pytest.raises(PlutoError, match="anchor is for fine-tuning"):
        tuned(0.2, None)
