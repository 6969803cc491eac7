import json

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import cosine_similarity

import made
from made.scene import SETTINGS, kinds_at, store_stripes, striped_features
from napari_pluto.analysis.classify.api import classify
from napari_pluto.analysis.embed.listing import list_embeddings
from napari_pluto.analysis.explore.features import FeatureCache
from napari_pluto.analysis.explore.maps import clusters, colour_map, principal_axes, similarity
from napari_pluto.analysis.teach.examples import Drawing, TaughtClass, TrainingExamples, read_examples, write_examples
from napari_pluto.analysis.teach.fit import teach, tiles_under
from napari_pluto.analysis.teach.head import save_taught_head
from napari_pluto.errors import PlutoError
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.models.heads.classifier import load_classifier
from napari_pluto.models.new_names import new_head_path
from napari_pluto.project.project import store_for
from napari_pluto.slide.opening import open_slide
from napari_pluto.storage.embeddings.embeddings import Embeddings, Origin
from napari_pluto.storage.embeddings.tiles import Tiles


class Held:
    def __init__(self, values):
        self.values, self.width, self.largest_read = values, values.shape[1], 0

    def read(self, rows):
        self.largest_read = max(self.largest_read, len(rows))
        return self.values[rows]


def grid(columns, rows):
    return Tiles(32.0 * np.mgrid[:rows, :columns][::-1].reshape(2, -1).T, 32, 32)


def features_of(tiles, values, **options):
    origin = Origin(settings={}, backbone_identity="")
    return FeatureCache(Embeddings(tiles, origin, Held(values), np.arange(len(tiles))), **options)


def lesson_of(*drawings, names="abc"):
    classes = tuple(TaughtClass(name=name, colour="#102030") for name in names)
    return TrainingExamples(classes=classes, drawings=drawings)


def stroke(owner, *points):
    return Drawing(owner=owner, kind="stroke", points=points)


def region(owner, *box):
    return Drawing(owner=owner, kind="region", points=tuple(shapely.box(*box).exterior.coords))


def blank_slide(path, shade=240):
    return open_slide(made.write_pyramid(path, np.full((512, 960, 3), shade, np.uint8)))


@pytest.fixture(scope="module")
def stripes():
    tiles = grid(36, 20)
    return features_of(tiles, striped_features(tiles.centres))


def test_the_axes_are_those_of_scikit_learn():
    values = (np.random.default_rng(0).normal(size=(500, 60)) * 0.8 ** np.arange(60) + 5).astype(np.float32)
    assert np.abs(PCA(3).fit(values).components_ @ principal_axes(values, 3)) == pytest.approx(np.eye(3), abs=1e-2)


def test_an_odd_tile_does_not_wash_out_the_colours(stripes):
    values = stripes.hold().copy()
    values[0] += 20 * (values[0] - values[15])
    colours, kinds = colour_map(features_of(stripes.tiles, values)), kinds_at(stripes.tiles.centres)
    means = np.array([colours[kinds == kind].mean(axis=0) for kind in range(3)])
    assert np.linalg.norm(means - np.roll(means, 1, axis=0), axis=1).min() > 150


def test_clusters_find_the_stripes_largest_first_and_the_same_each_time(stripes):
    found = clusters(stripes, 3)
    assert adjusted_rand_score(found, kinds_at(stripes.tiles.centres)) == 1
    assert np.bincount(found).tolist() == [320, 200, 200]
    assert np.array_equal(clusters(stripes, 9), clusters(stripes, 9))


def test_similarity_is_the_centred_cosine(stripes):
    centred = stripes.hold() - stripes.hold().mean(axis=0)
    assert similarity(stripes, 7) == pytest.approx(cosine_similarity(centred, centred[7:8])[:, 0], abs=1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [1, 2, 40])
def test_tiles_that_are_all_alike_give_plain_maps(count):
    features = features_of(grid(count, 1), np.full((count, 24), 0.3, np.float32))
    assert np.ptp(colour_map(features), axis=0).max() <= 1
    assert not clusters(features, 5).any()
    assert np.isfinite(similarity(features, 0)).all()


def test_embeddings_that_are_not_held_give_the_same_maps():
    tiles = grid(90, 100)
    values = striped_features(tiles.centres, width=512)
    held, streamed = features_of(tiles, values), features_of(tiles, values, held_bytes=10**6)
    examples = lesson_of(region(0, 0, 0, 320, 3200), stroke(1, (400, 9)), region(2, 640, 0, 960, 3200))
    for question in (lambda each: teach(each, examples).winners, lambda each: colour_map(each) // 1.0):
        assert question(streamed) == pytest.approx(question(held), abs=1e-6)
    assert streamed.embeddings.source.largest_read < len(tiles)


POINTS = st.lists(st.tuples(st.floats(-100, 400), st.floats(-100, 400)), min_size=1, max_size=6)


@given(POINTS)
def test_a_stroke_marks_the_cells_that_it_crosses(points):
    tiles, drawing = grid(8, 6), stroke(0, *points)
    marked = np.isin(np.arange(len(tiles)), tiles_under(tiles.raster(), drawing))
    cells = shapely.box(*tiles.corners.T, *(tiles.corners + 32).T)
    assert marked[shapely.intersects(shapely.buffer(cells, -1.5), drawing.line())].all()
    assert not marked[shapely.distance(cells, drawing.line()) > 1e-6].any()


def test_a_region_marks_the_centres_in_it_or_else_the_cell_that_it_is_in():
    raster = grid(8, 6).raster()
    assert tiles_under(raster, region(0, 20, -500, 100, 50)).tolist() == [1, 2, 9, 10]
    assert tiles_under(raster, region(0, 33, 33, 36, 36)).tolist() == [9]
    assert not len(tiles_under(raster, region(0, 900, 900, 990, 990)))
    crossed = Drawing(owner=0, kind="region", points=((0, 0), (256, 192), (256, 0), (0, 192)))
    assert {24, 31} <= set(tiles_under(raster, crossed)) - {3, 4}


def test_a_region_marks_each_tile_once_where_they_lie_on_no_grid():
    tiles = Tiles(np.array([[0.0, 0.0], [40.0, 8.0]]), 32, 32)
    assert tiles_under(tiles.raster(), region(0, -9, -9, 99, 99)).tolist() == [0, 1]


def test_three_dots_teach_the_whole_slide_and_a_class_without_any_is_left_out(stripes):
    dots = [stroke(0, (10, 10)), stroke(1, (400, 10), (402, 12)), stroke(3, (700, 10)), stroke(2, (-50, -50))]
    taught = teach(stripes, lesson_of(*dots, names="abcd"))
    assert np.array_equal(taught.winners, np.take([0, 1, 3], kinds_at(stripes.tiles.centres)))
    assert (taught.marked.tolist(), taught.idle) == ([1, 1, 0, 1], (3,))
    assert teach(stripes, lesson_of(dots[0])).winners is None


def test_a_dot_counts_beside_and_inside_regions_of_thousands_of_tiles():
    tiles = grid(30, 400)
    features, kinds = features_of(tiles, striped_features(tiles.centres)), kinds_at(tiles.centres)
    large = [region(0, 0, 0, 320, 12800), region(1, 320, 0, 640, 12800)]
    for owner in (0, 1):
        taught = teach(features, lesson_of(*large, stroke(owner, (700, 10))))
        assert (taught.winners[kinds == 2] == owner).mean() > 0.99
        assert taught.examples <= 2000
    assert teach(features, lesson_of(stroke(1, (10, 10)), large[0])).marked.tolist() == [3999, 1, 0]


def test_a_lesson_comes_back_and_a_bad_file_is_named(tmp_path):
    path, examples = tmp_path / "lesson.json", lesson_of(stroke(0, (1, 2)), stroke(1, (3, 4)), region(2, 0, 0, 9.5, 9))
    write_examples(path, examples := examples.renamed(2, " Tumör  <b> ").without_class(1))
    assert read_examples(path) == examples
    assert [examples.classes[each.owner].name for each in examples.drawings] == ["a", "Tumör <b>"]
    fields = examples.model_dump()
    for content, cause in (
        (json.dumps(fields | {"format_version": 2}), "newer"),
        (json.dumps(fields | {"classes": []}), "belongs to no class"),
        (path.read_text()[:-9], "is damaged"),
        ("3", "is damaged"),
    ):
        path.write_text(content)
        with pytest.raises(PlutoError, match=cause):
            read_examples(path)
    for name in ("", "A", "x", "a\0b", "long" * 20):
        with pytest.raises(PlutoError, match="name"):
            examples.renamed(1, name)


@pytest.mark.parametrize("name", ["", "../up", "a/b", "a\\b", ".hidden", "-flag", "end.", "NUL", "com1.x", "Nuclei"])
def test_unsafe_and_taken_names_are_refused(name):
    with pytest.raises(PlutoError):
        new_head_path(name)


def test_a_taught_head_gives_the_shown_map_and_works_on_another_slide(tmp_path, no_organ_reader):
    first, second = blank_slide(tmp_path / "a.tif"), blank_slide(tmp_path / "b.tif", 241)
    features = FeatureCache(store_stripes(store_for(first, None)))
    other = store_stripes(store_for(second, None), seed=5)
    examples = lesson_of(stroke(0, (10, 10), (90, 10)), stroke(2, (400, 10)))
    taught = teach(features, examples)
    path = save_taught_head("Mine 1.2", "", first.path, features, examples, taught)
    card = load_classifier(path).card
    assert card.classes == ("a", "c")
    assert "4 tiles of a.tif" in card.description
    assert "not validated" in card.limits
    again, elsewhere = classify(first, "Mine 1.2"), classify(second, "Mine 1.2")
    assert np.array_equal(2 * again.scores.values.argmax(axis=1), taught.winners)
    kinds = kinds_at(other.tiles.centres)
    assert np.array_equal(elsewhere.scores.values.argmax(axis=1)[kinds < 2], kinds[kinds < 2])
    assert not again.warnings
    with pytest.raises(PlutoError, match="already"):
        save_taught_head("mine 1.2", "", first.path, features, examples, taught)


def test_whole_embeddings_are_offered_first_and_damage_spoils_no_others(tmp_path):
    slide, coarse = blank_slide(tmp_path / "a.tif"), EmbeddingSettings(tile_size=32, tile_mpp=1)
    store_stripes(store_for(slide, tmp_path))
    store_stripes(store_for(slide, tmp_path), coarse, share=0.5)
    store_stripes(store_for(slide.with_mpp(0.25), tmp_path))
    damaged = store_for(slide, tmp_path).folder / "embeddings" / "damaged"
    damaged.mkdir()
    (damaged / "manifest.json").write_text("{")
    found, faults = list_embeddings(store_for(slide, tmp_path))
    assert [(each.settings, len(each.embeddings), each.is_whole) for each in found] == [
        (SETTINGS, 420, True),
        (coarse, 52, False),
    ]
    assert "damaged" in faults[0]
