"""Teaching cell types by clicks, on made features."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import napari_pluto as pluto
from made.cell_types import CENTRES, GROUPS, SHIPPED_TYPES, featured_store, shipped_typing
from napari_pluto.analysis.cell_types.heads import classifier_of
from napari_pluto.analysis.cell_types.taught_files import (
    digest_of,
    save_taught_types,
    taught_classifier,
    types_examples_path,
)
from napari_pluto.analysis.cell_types.teach import NucleiInMemory, load_typed_nuclei, starting_examples, teach_types
from napari_pluto.analysis.teach.examples import Drawing, write_examples
from napari_pluto.colours import class_colours
from napari_pluto.models.cards import find_head
from napari_pluto.models.cell_types.head import load_types_head
from napari_pluto.project.project import store_for
from napari_pluto.storage.nuclei.cell_types import stored_types
from napari_pluto.versioned import write_versioned


@pytest.fixture(scope="module")
def head():
    return shipped_typing()


@pytest.fixture
def store(tmp_path):
    return featured_store(tmp_path)


def clicks(group, owner, count):
    return [Drawing(owner=owner, kind="stroke", points=((x + 4, y),)) for x, y in CENTRES[group == GROUPS][:count]]


def test_a_few_clicks_add_a_type_and_leave_the_others(store, head):
    examples = starting_examples(head).with_new_class().renamed(3, "endothelial").recoloured(3, "#010203")
    nuclei = load_typed_nuclei(store, head)
    assert teach_types(nuclei, head, examples).classifier == head
    taught = teach_types(nuclei, head, examples.with_drawings(*clicks(3, 3, 8)))
    types = stored_types(store, taught.classifier)
    assert (types.names, types.colours["endothelial"]) == ((*SHIPPED_TYPES, "endothelial"), (1, 2, 3))
    assert np.mean(types.codes == GROUPS) > 0.95
    assert (types.tumour, types.is_from_h_and_e, taught.marked["endothelial"]) == (SHIPPED_TYPES[0], False, 8)


def test_clicks_overrule_the_head(store, head, tmp_path):
    examples = starting_examples(head).with_drawings(*clicks(3, 0, 8))
    codes = stored_types(store, taught_classifier(tmp_path, store, head, examples)).codes
    assert np.mean(codes == GROUPS % 3) > 0.95


def test_types_from_h_and_e_count_as_taught_once_tumour_and_another_have_five_clicks(store, head):
    head = head.model_copy(update={"is_from_h_and_e": True})
    nuclei, examples = load_typed_nuclei(store, head), starting_examples(head)
    taught = (
        teach_types(nuclei, head, examples.with_drawings(*clicks(0, 0, 5), *clicks(2, 2, count))) for count in (4, 5)
    )
    assert [each.classifier.is_from_h_and_e for each in taught] == [True, False]


@pytest.mark.parametrize("known_by", ["the head", "measurement"])
def test_clicks_on_brown_tumour_and_blue_stroma_do_not_teach_that_brown_is_tumour(head, known_by):
    random, places = np.random.default_rng(0), np.arange(600, dtype=np.float32)
    is_brown, is_tumour = np.arange(600) % 2 == 0, np.arange(600) % 4 < 2
    features = random.normal(0, 12, (600, 128))
    features[:, 0] += 10 * is_tumour
    features[:, 3:20] += 50 * is_brown[:, None] - 25
    # A head takes greyish negative nuclei for brown too, and then only the measurements tell them apart.
    features[:, -1] = 50 * is_brown - 25 if known_by == "the head" else 50
    dab = 0.6 * is_brown + (random.normal(0, 0.03, 600) if known_by == "measurement" else np.nan)
    keys = random.integers(-(2**63), 2**63 - 1, 600)
    nuclei = NucleiInMemory(keys, features.clip(-127, 127).astype(np.int8), places, places * 0, places * 0 + 0.4, dab)
    owners = {0: np.flatnonzero(is_brown & is_tumour)[:10], 2: np.flatnonzero(~is_brown & ~is_tumour)[:10]}
    drawings = [Drawing(owner=at, kind="stroke", points=((row, 0),)) for at, rows in owners.items() for row in rows]

    def percent_positive(start):
        taught = teach_types(nuclei, start, starting_examples(start).with_drawings(*drawings)).classifier
        return 100 * is_brown[taught.codes(nuclei.features) == 0].mean()

    assert percent_positive(head) == pytest.approx(50, abs=5)
    assert percent_positive(head.model_copy(update={"sees_dab": False})) > 65


def test_brown_clicks_hardly_move_a_real_index_and_segmenting_first_changes_nothing(data, head, tmp_path):
    slide = pluto.open_slide(data / "ihc/bcdata/valid/images/14.jpg", 0.25)
    untaught = pluto.score(slide, out=tmp_path / "plain")
    table, is_positive = untaught.table, untaught.grades > 0
    owners = {0: is_positive & (table.type_codes == 0), 2: ~is_positive}
    drawings = [
        Drawing(owner=owner, kind="stroke", points=((table.x[row], table.y[row]),))
        for owner, is_one in owners.items()
        for row in np.random.default_rng(0).permutation(np.flatnonzero(is_one))[:10]
    ]

    def taught_index(out, segments_first):
        path = types_examples_path(store_for(slide, out).folder, find_head("cell-types"))
        write_examples(path, starting_examples(head).with_drawings(*drawings))
        if segments_first:
            pluto.segment(slide, "cell-types", out=out)
        scoring = pluto.score(slide, out=out)
        assert scoring.table.types.is_taught
        return scoring.headlines[0].positive_percent

    index = taught_index(tmp_path / "plain", False)
    assert index == taught_index(tmp_path / "segmented", True)
    assert index == pytest.approx(untaught.headlines[0].positive_percent, abs=6)


def test_a_fit_is_kept_beside_the_clicks_and_one_of_the_first_release_is_read(store, head, tmp_path):
    examples = starting_examples(head).with_drawings(*clicks(3, 0, 8))
    taught = taught_classifier(tmp_path, store, head, examples)
    shutil.rmtree(store.folder / "facts-v1")
    assert taught_classifier(tmp_path, store, head, examples) == taught != head
    shutil.rmtree(tmp_path / "teaching")
    assert taught_classifier(tmp_path, store, head, examples) == head
    write_versioned(store.folder / f"facts-v1/taught-{digest_of(head)}/{digest_of(examples)}.json", taught)
    assert taught_classifier(tmp_path, store, head, examples) == taught


def test_each_drawing_marks_the_nuclei_that_it_is_on(store, head):
    lasso = Drawing(owner=0, kind="region", points=((0, 0), (65, 0), (65, 65), (0, 65)))
    line = Drawing(owner=1, kind="stroke", points=((110, 22), (170, 22)))
    within, between = (Drawing(owner=2, kind="stroke", points=(point,)) for point in ((50, 50), (95, 95)))
    taught = teach_types(
        load_typed_nuclei(store, head), head, starting_examples(head).with_drawings(within, lasso, line, between)
    )
    assert (list(taught.marked.values()), taught.idle) == ([3, 3, 1], (3,))


def test_a_saved_head_gives_the_taught_types_on_another_slide(store, head, tmp_path):
    examples = starting_examples(head).without_class(0).without_class(0).renamed(0, "other").with_new_class()
    examples = examples.renamed(1, "DCIS").with_tumour(1).with_drawings(*clicks(3, 1, 8), *clicks(2, 0, 5))
    taught = teach_types(load_typed_nuclei(store, head), head, examples)
    path = save_taught_types("own", "Ki-67", find_head("cell-types"), Path("a.svs"), taught, is_ihc=True)
    on_h_and_e = save_taught_types("other", "", find_head("cell-types"), Path("a.svs"), taught, is_ihc=False)
    assert load_types_head(on_h_and_e).card.stain == "H&E"
    assert load_types_head(path).card.stain == "IHC"
    saved = classifier_of(load_types_head(find_head("own")), path.stem)
    types = stored_types(featured_store(tmp_path / "other", "1" * 64), saved)
    assert (types.names, types.tumour, types.is_from_h_and_e) == (("other", "DCIS"), "DCIS", False)
    assert np.array_equal(types.codes, stored_types(store, taught.classifier).codes)
    assert np.array_equal(types.codes[GROUPS > 1], GROUPS[GROUPS > 1] - 2)


def test_types_have_different_colours():
    colours = class_colours(["a", "Tumour", "neoplastic", "stromal", "b"], {"b": (255, 225, 0)})
    assert (len(set(colours.values())), colours["Tumour"], colours["b"]) == (5, (255, 170, 0), (255, 225, 0))
