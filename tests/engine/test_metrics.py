import numpy as np
import pytest

from pluto_training.metrics import instance_scores

TRUTH = np.array([[1, 1, 1, 1, 0, 7, 7, 0, 3, 3, 0, 0]])
FOUND = np.array([[5, 5, 5, 0, 0, 0, 2, 2, 0, 0, 0, 9]])


def test_scores_match_a_case_worked_on_paper():
    # One match at an IoU of 3/4, one overlap at 1/3, one missed and one invented.
    assert instance_scores(TRUTH, FOUND) == pytest.approx(
        {"pq": 0.75 / 3, "f1": 1 / 3, "aji": (3 + 1) / (4 + 3 + 2 + 1), "dice": 8 / 14, "iou": 4 / 10}
    )


def test_only_reviewed_pixels_count():
    assert instance_scores(TRUTH, FOUND, np.arange(12)[None] < 5)["pq"] == 0.75


def test_empty_and_full_maps():
    assert set(instance_scores(TRUTH, TRUTH * 0).values()) == set(instance_scores(TRUTH * 0, FOUND).values()) == {0}
    assert set(instance_scores(TRUTH + 1, TRUTH + 5).values()) == {1}


def test_an_iou_of_exactly_one_half_is_no_match():
    assert instance_scores(np.array([[1, 1]]), np.array([[1, 2]]))["f1"] == 0
