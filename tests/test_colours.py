"""Classes keep their colours, and the colours can be told apart."""

from itertools import combinations, product

import numpy as np
import pytest
from skimage.color import deltaE_ciede2000, rgb2lab

from napari_pluto.analysis.teach.examples import TrainingExamples
from napari_pluto.colours import GRADE_COLOURS, class_colour, class_colours, distinct_colours, from_hex

# Machado, Oliveira and Fernandes (2009), at full severity, for linear RGB.
VISION = {
    "normal": np.eye(3),
    "protanopia": [[0.152286, 1.052583, -0.204868], [0.114503, 0.786281, 0.099216], [-0.003882, -0.048116, 1.051998]],
    "deuteranopia": [[0.367322, 0.860646, -0.227968], [0.280085, 0.672501, 0.047413], [-0.01182, 0.04294, 0.968881]],
    "tritanopia": [[1.255528, -0.076749, -0.178779], [-0.078411, 0.930809, 0.147602], [0.004733, 0.691367, 0.3039]],
}
USUAL = [class_colour(name) for name in ("tumour", "stroma", "lymphocytes", "normal", "fat", "debris")]


def least_difference(pairs, vision="normal"):
    linear = (np.array(list(pairs)) / 255) ** 2.2 @ np.transpose(VISION[vision])
    seen = rgb2lab(linear.clip(0, 1) ** (1 / 2.2))
    return np.linalg.norm(seen[:, 0] - seen[:, 1], axis=1).min()


@pytest.mark.parametrize("vision", VISION)
def test_classes_and_grades_stay_apart_for_colour_blind_readers(vision):
    assert least_difference(combinations(USUAL, 2), vision) > 20
    assert least_difference(combinations(GRADE_COLOURS, 2), vision) > 20


def test_stroma_is_not_taken_for_a_nucleus_with_no_type():
    stromal, nucleus, unknown = map(class_colour, ("stromal", "nucleus", "unknown"))
    # Plain distances overrate the differences between strong greens.
    assert deltaE_ciede2000(*rgb2lab(np.array([stromal, nucleus]) / 255)) > 30
    for vision in VISION:
        assert least_difference([(stromal, nucleus), (stromal, unknown)], vision) > 20


def test_no_usual_class_looks_like_a_grade_or_like_eosin():
    assert least_difference(product(USUAL, GRADE_COLOURS)) > 20
    assert least_difference(product(USUAL, [(235, 160, 200), (215, 90, 150)])) > 50


def test_a_meaning_has_one_colour_however_it_is_spelt():
    for names in (
        ["Tumor", "tumour-or-epithelial", "epithelium", "adenocarcinoma", "Neoplastic cells"],
        ["stromal", "Stroma"],
        ["lymphocyte", "Lymphocytes", "lymphocyte-rich", "Immune cells"],
    ):
        assert len({class_colour(name) for name in names}) == 1
    assert class_colour("non-tumour") != class_colour("tumour")
    taught = TrainingExamples(classes=(), drawings=()).with_new_class().renamed(0, "Tumour")
    assert from_hex(taught.classes[0].colour) == class_colour("tumour")


def test_classes_that_are_drawn_together_never_share_a_colour():
    colours = class_colours(["a", "tumour", "epithelium", *map(str, range(252))], {"a": (1, 2, 3)})
    assert (len(set(colours.values())), colours["a"], colours["tumour"]) == (255, (1, 2, 3), class_colour("tumour"))
    assert len(set(distinct_colours(255))) == 255
