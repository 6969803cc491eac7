import math
from statistics import mean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pluto_training.instances.scoring.metrics import (
    class_layers,
    class_scores,
    glas_sums,
    instance_scores,
    pannuke_image_scores,
    pannuke_scores,
    pool_glas,
)

TRUTH = np.array([[1, 1, 1, 1, 0, 7, 7, 0, 3, 3, 0, 0]])
FOUND = np.array([[5, 5, 5, 0, 0, 0, 2, 2, 0, 0, 0, 9]])


def glas_scores(images):
    return pool_glas(glas_sums(truth, found) for truth, found in images)


def test_scores_match_a_case_worked_on_paper():
    # One match at an IoU of 3/4, one overlap at 1/3, one missed and one invented.
    assert instance_scores(TRUTH, FOUND) == pytest.approx(
        {"pq": 0.75 / 3, "sq": 0.75, "f1": 1 / 3, "aji": (3 + 1) / (4 + 3 + 2 + 1), "dice": 8 / 14, "iou": 4 / 10}
    )


def test_only_reviewed_pixels_count():
    assert instance_scores(TRUTH, FOUND, np.arange(12)[None] < 5)["pq"] == 0.75


def test_empty_and_full_maps():
    assert set(instance_scores(TRUTH, TRUTH * 0).values()) == set(instance_scores(TRUTH * 0, FOUND).values()) == {0}
    assert set(instance_scores(TRUTH + 1, TRUTH + 5).values()) == {1}


def test_an_iou_of_exactly_one_half_is_no_match():
    assert instance_scores(np.array([[1, 1]]), np.array([[1, 2]]))["f1"] == 0


def test_glas_scores_match_a_case_worked_on_paper():
    # 5 covers 3/4 of gland 1 and 2 covers just half of gland 7: two hits. 3 is missed and 9 is invented.
    # Dice is 6/7 and 1/2 for those pairs. Each pair is 1 px apart; gland 3 is 2 px from 2, and 9 is 3 px from gland 3.
    assert glas_scores([(TRUTH, FOUND)]) == pytest.approx(
        {
            "object_f1": 2 / 3,
            "object_dice": ((4 * 6 / 7 + 2 / 2) / 8 + (3 * 6 / 7 + 2 / 2) / 6) / 2,
            "object_hausdorff": ((4 + 2 + 2 * 2) / 8 + (3 + 2 + 3) / 6) / 2,
        }
    )


def test_glas_pools_objects_and_not_images():
    large, small = np.ones((3, 3), int), np.pad([[1]], ((0, 2), (0, 3)))
    # The small gland is missed in an image of 3 × 4 px, whose diagonal is 5.
    assert glas_scores([(large, large), (small, small * 0)]) == pytest.approx(
        {"object_f1": 2 / 3, "object_dice": (9 / 10 + 1) / 2, "object_hausdorff": (5 / 10 + 0) / 2}
    )
    assert glas_scores([(small, small * 0)]) == {"object_f1": 0, "object_dice": 0, "object_hausdorff": 5}
    assert glas_scores([(small * 0, small * 0)]) == {"object_f1": 1, "object_dice": 1, "object_hausdorff": 0}


def test_hausdorff_distance_counts_a_filled_lumen():
    filled, ring = np.ones((7, 7), int), np.pad(np.zeros((5, 5), int), 1, constant_values=1)
    assert glas_scores([(ring, filled)])["object_hausdorff"] == 3


def test_class_scores_leave_out_classes_that_the_truth_lacks():
    truth = class_layers(TRUTH, np.where(TRUTH == 1, 1, 2), 3)
    found = class_layers(FOUND, np.where(FOUND == 5, 1, 3), 3)
    assert class_scores(truth, found, "abc") == {"pq_a": 0.75, "pq_b": 0, "mpq": 0.375}
    assert class_scores(truth, found, "abc", np.arange(12)[None] < 5) == {"pq_a": 0.75, "mpq": 0.75}


def test_pannuke_scores_match_a_case_worked_on_paper():
    left, right, none = np.array([[1, 1, 0, 0]]), np.array([[0, 0, 1, 1]]), np.zeros((1, 4), int)
    images = [
        ("Skin", [left, right], [left, right]),  # bPQ 1, mPQ 1; both layers use the id 1.
        ("Skin", [left, none], [none, left]),  # The wrong class: bPQ 1, mPQ 0.
        ("Skin", [none, none], [left, none]),  # No true nucleus: left out.
        ("Lung", [left, right], [left, none]),  # One of two: bPQ 2/3, mPQ 1/2.
        ("Liver", [none, none], [none, none]),  # A tissue with no scores is left out too.
    ]
    rows = [pannuke_image_scores(truth, found, "ab") for _, truth, found in images]
    assert pannuke_scores(rows, [tissue for tissue, _, _ in images]) == pytest.approx(
        {"bpq": (1 + 2 / 3) / 2, "mpq": (1 / 2 + 1 / 2) / 2, "pq_a": 2 / 3, "pq_b": 1 / 2}
    )


def random_map(random):
    ids = np.zeros((9, 11), int)
    for number in random.choice(900, random.integers(5), replace=False):
        top, left, height, width = random.integers((0, 0, 1, 1), (9, 11, 7, 7))
        ids[top : top + height, left : left + width] = number + 1
    return ids


def random_pair(random):
    truth, clutter = random_map(random), random_map(random)
    near = np.roll(truth, random.integers(2), axis=1) * random.integers(2)
    return truth, np.where(clutter > 0, clutter, near)


def pixel_sets(ids):
    return [frozenset(map(tuple, np.argwhere(ids == number).tolist())) for number in np.unique(ids) if number]


def hausdorff_of_sets(first, second):
    return max(min(math.dist(p, q) for q in b) for a, b in ((first, second), (second, first)) for p in a)


def most_overlapping(one, others):
    return max((other for other in others if one & other), key=lambda other: len(one & other), default=None)


def pq_of_sets(truth, found):
    ious = [len(a & b) / len(a | b) for a in truth for b in found if len(a & b) / len(a | b) > 0.5]
    return sum(ious) / (len(ious) + (len(truth) - len(ious)) / 2 + (len(found) - len(ious)) / 2)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 2**32))
def test_glas_scores_equal_the_definitions_on_sets_of_pixels(seed):
    random = np.random.default_rng(seed)
    images = [random_pair(random) for _ in range(3)] + [(TRUTH, FOUND)]
    sets = [(pixel_sets(truth), pixel_sets(found)) for truth, found in images]
    dice = distance = 0
    for side in (0, 1):
        area = sum(len(one) for image in sets for one in image[side])
        for image in sets:
            for one in image[side]:
                partner = most_overlapping(one, image[1 - side])
                dice += len(one) / area * (2 * len(one & partner) / (len(one) + len(partner)) if partner else 0) / 2
                apart = [hausdorff_of_sets(one, other) for other in ([partner] if partner else image[1 - side])]
                distance += len(one) / area * min(apart, default=math.hypot(9, 11)) / 2
    hits = [
        (number, gland)
        for number, (truth, found) in enumerate(sets)
        for one in found
        if (gland := most_overlapping(one, truth)) and len(one & gland) >= len(gland) / 2
    ]
    precision = len(hits) / sum(len(found) for _, found in sets)
    recall = len(hits) / (len(hits) + sum(len(truth) for truth, _ in sets) - len(set(hits)))
    assert glas_scores(images) == pytest.approx(
        {"object_f1": 2 * precision * recall / (precision + recall), "object_dice": dice, "object_hausdorff": distance}
    )


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 2**32))
def test_pannuke_scores_equal_the_definitions_on_sets_of_pixels(seed):
    random = np.random.default_rng(seed)
    pairs = [random_pair(random) for _ in range(6)] + [(TRUTH, FOUND)]
    tissues = random.choice(["Skin", "Lung", "Liver"], len(pairs)).tolist()
    layers = [[class_layers(ids, ids % 3 + 1, 3) for ids in pair] for pair in pairs]
    binary, by_class = {}, {}
    for tissue, (truth, found), (true_layers, found_layers) in zip(tissues, pairs, layers, strict=True):
        if truth.any():
            binary.setdefault(tissue, []).append(pq_of_sets(pixel_sets(truth), pixel_sets(found)))
            present = [(a, b) for a, b in zip(true_layers, found_layers, strict=True) if a.any()]
            by_class.setdefault(tissue, []).append(mean(pq_of_sets(pixel_sets(a), pixel_sets(b)) for a, b in present))
    scores = pannuke_scores([pannuke_image_scores(truth, found, "abc") for truth, found in layers], tissues)
    assert scores["bpq"] == pytest.approx(mean(map(mean, binary.values())))
    assert scores["mpq"] == pytest.approx(mean(map(mean, by_class.values())))
