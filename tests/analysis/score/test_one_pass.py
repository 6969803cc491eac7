"""Scoring in one pass reads each pixel once, and its numbers are those of any other route."""

from collections import Counter
from concurrent.futures import CancelledError
from dataclasses import replace

import numpy as np
import pytest
import shapely
import torch
from pandas.testing import assert_frame_equal

import napari_pluto as pluto
from made import tissue, write_pyramid
from napari_pluto.analysis.maps.analysis import MapTissue
from napari_pluto.analysis.score.analysis import Score
from napari_pluto.analysis.segment.analysis import SEGMENTING
from napari_pluto.models.backbone.known_tokens import KnownTokens, Reading
from napari_pluto.models.cell_types.network import TypesNetwork
from napari_pluto.models.runtime.device import CPU
from napari_pluto.models.runtime.fallback import Placement
from napari_pluto.progress import QUIET, Progress
from napari_pluto.project.project import store_for
from napari_pluto.storage.nuclei.cell_types import StoredFeatures, last_classifier

pytestmark = [pytest.mark.usefixtures("two_cores"), pytest.mark.filterwarnings("ignore::UserWarning")]


class Watching(Progress):
    def __init__(self, stops_after=None):
        self.stops_after, self.steps, self.tiles = stops_after, Counter(), []

    def stage(self, title, done=0, total=0):
        self.steps[title] = max(self.steps[title], total)
        if (title, done) == (SEGMENTING, self.stops_after):
            raise CancelledError

    def stored(self, folder, tile=None):
        if tile and (folder / "manifest.json").exists() and tile not in self.tiles:
            self.tiles.append(tile)


def numbers(scoring):
    """Each nucleus's columns and features, and the map's tiles."""
    source, store = scoring.segmentation.source, scoring.slide_store
    batches = StoredFeatures(source, last_classifier(source)).batches()
    features = {key: row.tobytes() for _, keys, rows in batches for key, row in zip(keys, rows, strict=True)}
    nuclei = scoring.nuclei_frame().drop(columns=["id", "region"]).set_index(["x", "y"]).sort_index()
    files = MapTissue().stored(store).stored_tiles.folder.glob("*.npz")
    tiles = {(path.name, name): array.tobytes() for path in files for name, array in np.load(path).items()}
    return nuclei, features, tiles


def assert_same(found, expected):
    assert_frame_equal(found[0], expected[0], check_exact=True)
    assert found[1:] == expected[1:]


@pytest.fixture(scope="module")
def strip(tmp_path_factory):
    """It is seven tiles of nuclei long, and four of the map."""
    pixels = np.pad(tissue(500)[:90], [(0, 0), (0, 5700), (0, 0)], "symmetric")
    return pluto.open_slide(write_pyramid(tmp_path_factory.mktemp("strip") / "a.tif", pixels))


@pytest.fixture(scope="module")
def at_once(strip, two_cores):
    """The numbers, the progress, how often each pixel was read, and the windows that typing gave the backbone."""
    reads, windows, read_tokens = np.zeros((strip.height, strip.width), int), [], TypesNetwork.read_tokens
    store, progress = store_for(strip, strip.path.parent), Watching()

    def read(rows, columns):
        reads[rows, columns] += 1
        return strip.levels[0].read(rows, columns)

    def counted(network, backbone, pixels, *others):
        windows.extend(others[:1])  # The picture on which ranges are measured comes without a batch size.
        return read_tokens(network, backbone, pixels, *others)

    store.slide = replace(store.slide, levels=(replace(strip.levels[0], read=read), *strip.levels[1:]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TypesNetwork, "read_tokens", counted)
        return numbers(Score().run(store, progress)), progress, reads, windows


def test_one_pass_shares_pixels_and_tokens_and_leaves_the_stages_nothing(at_once):
    (nuclei, features, tiles), progress, reads, windows = at_once
    assert len(nuclei) == len(features) > 200
    assert nuclei[["type", "dab_od", "cell_area_um2", "compartment"]].notna().all(axis=None)
    assert len({name for name, _ in tiles}) == 4
    assert (reads.min(), reads.max(), windows) == (1, 1, [])
    assert [progress.steps[each] for each in ("Measuring nuclei", "Typing nuclei", "Mapping the tissue")] == [0, 0, 0]


def test_segmenting_first_gives_the_same_numbers(strip, at_once, tmp_path):
    pluto.segment(strip, out=tmp_path)
    assert_same(numbers(pluto.score(strip, out=tmp_path)), at_once[0])


def test_a_run_from_the_middle_that_is_stopped_and_resumed_gives_the_same_numbers(strip, at_once, tmp_path):
    store, first, second = store_for(strip, tmp_path), Watching(stops_after=3), Watching()
    with pytest.raises(CancelledError):
        Score(start=(3400, 45)).run(store, first)
    assert first.tiles == [(3, 0), (4, 0), (2, 0)]
    assert_same(numbers(Score().run(store, second)), at_once[0])
    assert (second.steps[SEGMENTING], second.steps["Typing nuclei"]) == (4, 0)


def test_a_region_has_the_numbers_that_it_has_in_the_whole_slide(strip, at_once, tmp_path):
    nuclei, features, tiles = numbers(pluto.score(strip, shapely.box(700, 20, 1300, 70), out=tmp_path))
    all_nuclei, all_features, all_tiles = at_once[0]
    expected = all_nuclei.query("700 <= x < 1300 and 20 <= y < 70")
    assert len(expected) > 10
    assert_frame_equal(nuclei, expected, check_exact=True)
    assert features.items() <= all_features.items()
    assert tiles.items() <= all_tiles.items()


def test_types_do_not_depend_on_the_route_where_the_nuclei_head_sees_other_pixels(tmp_path):
    slide = pluto.open_slide(write_pyramid(tmp_path / "a.tif", tissue(150)))
    pluto.segment(slide, out=tmp_path / "first", quality="fast")
    stores = store_for(slide, tmp_path / "first"), store_for(slide, tmp_path / "at-once")
    assert_same(*(numbers(Score(quality="fast").run(store, QUIET)) for store in stores))


def test_tokens_are_shared_only_for_the_same_pixels_read_in_the_same_way():
    reading, known, computed = Reading("backbone", Placement(CPU), 2, (2, 4), 4), KnownTokens(), []
    pixels = np.random.default_rng(0).integers(0, 255, (8, 12, 3), np.uint8)

    def tokens(pixels):
        computed.append(pixels.size // 48)
        return torch.tensor(pixels[::2, ::2].copy()).permute(2, 0, 1)[None]

    known.keep(reading, pixels, tokens(pixels))
    changed = pixels.copy()
    changed[4, 4, 0] += 1
    in_int8 = reading._replace(placement=Placement(CPU, is_int8=True))
    for way, seen, count in ((reading, pixels[:, 4:], 0), (reading, changed, 1), (in_int8, pixels, 6)):
        expected = tokens(seen)
        computed.clear()
        assert torch.equal(known.of(way, seen, tokens), expected)
        assert sum(computed) == count
