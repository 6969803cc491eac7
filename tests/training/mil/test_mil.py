"""AdditiveMIL on arrays: the model, its scores, its folds and its training."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from napari_pluto.errors import PlutoError
from napari_pluto.models.heads.additive_mil import pool_bag, weight_shapes
from pluto_training.common.reporter import Reporter
from pluto_training.common.scores import class_scores
from pluto_training.mil.bags import ArrayBag, BagFile
from pluto_training.mil.cross_validation import train_mil
from pluto_training.mil.folds import assign_folds
from pluto_training.mil.made_bags import draw_bags
from pluto_training.mil.network import AdditiveMil, bag_logits
from pluto_training.mil.recipe import MadeBags, MilRecipe, MilSchedule
from pluto_training.mil.scores import bootstrap

seeds, sizes, class_counts = st.integers(0, 2**32 - 1), st.integers(1, 60), st.integers(2, 5)


def random_head(seed, size, classes):
    random = np.random.default_rng(seed)
    shapes = weight_shapes(6, 8, classes)
    weights = {name: random.normal(0, 0.6, shape).astype(np.float32) for name, shape in shapes.items()}
    return weights | {"scale": 1 + np.abs(weights["scale"])}, random.normal(size=(size, 6)).astype(np.float32)


@given(seeds, sizes, class_counts)
def test_centred_contributions_add_up_to_the_logits_of_the_published_formula(seed, size, classes):
    weights, tiles = random_head(seed, size, classes)
    found = pool_bag(weights, [tiles])

    hidden = np.maximum(
        (tiles - weights["mean"]) / weights["scale"] @ weights["project.weight"].T + weights["project.bias"], 0
    )
    odds = np.exp(
        np.tanh(hidden @ weights["attend_hidden.weight"].T + weights["attend_hidden.bias"]) @ weights["attend.weight"].T
    )
    attended = odds / odds.sum() * hidden
    logits = (np.maximum(attended @ weights["score_hidden.weight"].T, 0) @ weights["score.weight"].T).sum(axis=0)

    assert found.contributions.sum(axis=1) == pytest.approx(0, abs=1e-4)
    assert found.contributions.sum(axis=0) == pytest.approx(found.logits, abs=1e-4)
    assert found.logits == pytest.approx(logits - logits.mean(), abs=1e-4)
    assert found.probabilities == pytest.approx(np.exp(logits) / np.exp(logits).sum(), abs=1e-4)


@given(seeds, sizes, class_counts, st.integers(2, 9))
def test_repeating_every_tile_changes_no_prediction(seed, size, classes, times):
    weights, tiles = random_head(seed, size, classes)
    once, repeated = pool_bag(weights, [tiles]), pool_bag(weights, [np.repeat(tiles, times, axis=0)])
    assert repeated.logits == pytest.approx(once.logits, abs=1e-4)
    assert repeated.contributions[::times] * times == pytest.approx(once.contributions, abs=1e-4)


@given(seeds, sizes, st.integers(1, 70))
def test_neither_the_order_of_tiles_nor_their_batches_matter(seed, size, batches):
    weights, tiles = random_head(seed, size, 3)
    order = np.random.default_rng(seed).permutation(size)
    whole, shuffled = pool_bag(weights, [tiles]), pool_bag(weights, np.array_split(tiles[order], batches))
    assert shuffled.logits == pytest.approx(whole.logits, abs=1e-4)
    assert shuffled.contributions == pytest.approx(whole.contributions[order], abs=1e-4)


@given(seeds, sizes, class_counts)
def test_the_torch_twin_agrees_whatever_the_padding(seed, size, classes):
    weights, tiles = random_head(seed, size + 3, classes)
    network = AdditiveMil(6, 8, classes, dropout=0.5).eval()
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    with torch.no_grad():
        attention, evidence = network(torch.tensor(tiles)[None], torch.arange(size + 3)[None] < size)
    logits, found = bag_logits(attention, evidence)[0].numpy(), pool_bag(weights, [tiles[:size]])
    assert found.logits == pytest.approx(logits - logits.mean(), abs=1e-4)
    assert found.attention == pytest.approx(attention[0, :size].numpy(), abs=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_scores_are_those_of_scikit_learn_on_the_resampled_slides(seed):
    random, classes = np.random.default_rng(seed), 2 + seed % 3
    truth, counts = np.arange(30) % classes, random.integers(0, 4, 30) + (np.arange(30) < classes)
    votes = random.integers(1, 4, (30, classes))  # With many ties.
    probabilities = votes / votes.sum(axis=1, keepdims=True)
    drawn, odds = np.repeat(truth, counts), np.repeat(probabilities, counts, axis=0)
    assert class_scores(truth, probabilities, counts) == pytest.approx(
        {
            "auroc": metrics.roc_auc_score(drawn, odds[:, 1] if classes == 2 else odds, multi_class="ovr"),
            "f1": metrics.f1_score(drawn, odds.argmax(axis=1), average="macro"),
            "balanced_accuracy": metrics.balanced_accuracy_score(drawn, odds.argmax(axis=1)),
        }
    )


def test_a_class_that_is_predicted_but_never_labelled_costs_recall_and_adds_no_term_to_f1():
    truth, predicted = np.array([0, 0, 1, 1]), np.array([0, 2, 1, 1])
    expected = metrics.f1_score(truth, predicted, labels=[0, 1], average="macro")
    assert class_scores(truth, np.eye(3)[predicted])["f1"] == pytest.approx(expected) == pytest.approx(5 / 6)


def test_the_bootstrap_has_the_binomial_spread_and_counts_patients_and_not_slides():
    truth = np.arange(200) % 2
    probabilities = np.eye(2)[np.where(np.arange(200) < 160, truth, 1 - truth)]
    single = bootstrap(truth, probabilities, np.arange(200))["balanced_accuracy"]
    assert (single.value, single.mean) == pytest.approx((0.8, 0.8), abs=0.004)
    assert single.deviation == pytest.approx(np.sqrt(0.8 * 0.2 / 200), rel=0.08)
    assert single.high - single.low == pytest.approx(2 * 1.96 * single.deviation, rel=0.08)

    copies = np.repeat(np.arange(200), 4)
    assert bootstrap(truth[copies], probabilities[copies], copies)["balanced_accuracy"] == single


@pytest.mark.parametrize("seed", range(10))
def test_folds_keep_patients_whole_and_share_each_class_out(seed):
    random = np.random.default_rng(seed)
    groups = np.repeat(np.arange(40), random.integers(1, 4, 40))
    labels = random.permutation(np.repeat([0, 1, 2], [25, 10, 5]))[groups]
    folds = assign_folds(labels, groups, "abc", None, seed)
    assert all(len(set(folds[groups == group])) == 1 for group in range(40))
    for label in range(3):
        shares = np.bincount(folds[labels == label], minlength=5)
        assert len(shares) == 5
        assert shares.min() >= 1
        assert np.ptp(shares) <= 3


def test_a_rare_class_lowers_the_default_folds_and_refuses_those_that_were_asked_for():
    labels, groups = np.repeat([0, 1], [9, 3]), np.arange(12)
    with pytest.warns(UserWarning, match="using 3"):
        assert set(assign_folds(labels, groups, ("common", "rare"), None)) == {0, 1, 2}
    with pytest.raises(PlutoError, match=r"'rare' has only 3 patients\. Give folds=3"):
        assign_folds(labels, groups, ("common", "rare"), 5)
    # Each pair of these three patients holds every class, but none does alone.
    with pytest.raises(PlutoError, match=r"fold \d has no"):
        assign_folds(np.array([0, 1, 1, 2, 2, 0]), np.array([0, 0, 1, 1, 2, 2]), "abc", 2)


def test_the_bag_file_draws_each_tile_of_the_right_bag_equally_often():
    features, bag_file, random = np.arange(60.0).reshape(30, 2), BagFile(io.BytesIO(), 2), np.random.default_rng(0)
    for rows in np.split(np.arange(30), [5, 25]):
        bag_file.add("bag", ArrayBag(features, rows))
    assert sorted(bag_file.draw(2, 99, random).tolist()) == features[25:].tolist()
    draws = np.array([bag_file.draw(1, 5, random)[:, 0] for _ in range(2000)], int) // 2
    assert np.bincount(draws.ravel(), minlength=30) / 2000 == pytest.approx(
        np.repeat([0, 0.25, 0], [5, 20, 5]), abs=0.04
    )
    assert bag_file.mean_and_scale(np.array([0]))[0] == pytest.approx(features[:5].mean(axis=0))
    with pytest.raises(PlutoError, match="huge has features"):
        bag_file.add("huge", ArrayBag(features * 1e6, np.arange(3)))


def witness_bags(seed, count=60):
    """A tenth of the tiles of a `sick` bag stand out."""
    tile_labels = np.arange(4000) % 2
    features = (np.random.default_rng(seed).normal(size=(4000, 8)) + 2 * tile_labels[:, None]).astype(np.float32)
    made = MadeBags(name="", train="", validation="", mpp=1, background="well", count=count, size=30, shares=(0.1,))
    return draw_bags("bags", features, tile_labels, ("well", "sick"), made, seed), tile_labels


QUICK = MilRecipe(hidden=16, schedule=MilSchedule(steps=80, learning_rate=0.01))


def test_bag_labels_alone_teach_which_tiles_matter(tmp_path):
    (train, _), (test, tile_labels) = witness_bags(0), witness_bags(1)
    trained = train_mil(train, None, test, QUICK, tmp_path, device="cpu")
    assert trained.test.scores["auroc"] > 0.95
    bag = test.bags[1]
    contributions = pool_bag(trained.weights, bag.batches()).contributions
    assert metrics.roc_auc_score(tile_labels[bag.rows], contributions[:, 1]) > 0.95


def test_class_weights_keep_a_rare_class_from_being_outvoted(tmp_path):
    bags, _ = witness_bags(0, 40)
    same = replace(bags, bags=[bags.bags[0]] * 40, labels=(np.arange(40) < 8).astype(int))
    trained = train_mil(same, None, same, QUICK, tmp_path, device="cpu")
    assert trained.test.probabilities[0, 1] == pytest.approx(0.5, abs=0.1)


def test_a_held_out_fold_has_no_say_in_its_own_predictions(tmp_path):
    (bags, _), folds = witness_bags(0, 12), np.arange(12) // 6
    recipe = MilRecipe(hidden=8, schedule=MilSchedule(steps=8))
    first = train_mil(bags, folds, None, recipe, tmp_path, device="cpu").out_of_fold.probabilities
    wild = ArrayBag(bags.bags[0].features * 50, bags.bags[0].rows)
    changed = replace(bags, bags=[wild, *bags.bags[1:]], labels=np.where(folds == 0, 1 - bags.labels, bags.labels))
    second = train_mil(changed, folds, None, recipe, tmp_path, device="cpu").out_of_fold.probabilities
    assert np.array_equal(first[1:6], second[1:6])
    assert not np.allclose(first[6:], second[6:])


def test_a_stopped_run_keeps_its_finished_folds_and_ends_the_same(tmp_path):
    (bags, _), folds, steps = witness_bags(0, 12), np.arange(12) // 6, []
    recipe = MilRecipe(hidden=8, schedule=MilSchedule(steps=8, bag_size=20))

    class StopsOnce(Reporter):
        def step(self, number, *_):
            steps.append(number)
            if len(steps) == 12:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_mil(bags, folds, None, recipe, tmp_path / "stopped", device="cpu", reporter=StopsOnce(tmp_path))
    resumed = train_mil(bags, folds, None, recipe, tmp_path / "stopped", device="cpu", reporter=StopsOnce(tmp_path))
    whole = train_mil(bags, folds, None, recipe, tmp_path / "whole", device="cpu")
    assert steps[12:] == list(range(9, 25))
    assert np.array_equal(resumed.out_of_fold.probabilities, whole.out_of_fold.probabilities)
    assert all(np.array_equal(resumed.weights[name], array) for name, array in whole.weights.items())
