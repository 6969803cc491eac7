import numpy as np
import pytest
import shapely
from scipy import ndimage
from shapely.affinity import translate

from made.cells import scattered_nuclei, stained_cells
from made.stains import WHITE
from napari_pluto.analysis.cells.profiles import measure_cells
from napari_pluto.geometry import Box
from napari_pluto.storage.nuclei.measurements import CYTOPLASM, MEASURES, MEMBRANE, channels_of
from napari_pluto.storage.nuclei.staining import COMPLETE, is_ki67
from napari_pluto.storage.nuclei.stains import Stains
from napari_pluto.storage.nuclei.whole_cells import cell_outlines
from napari_pluto.storage.objects.objects import measure
from napari_pluto.storage.objects.outlines import rasterise, trace

MEMBRANES = {"membrane": (0, 0.25, 0.5, 0.7, 0.5), "completeness": (1, 1, 0.5, 0.75, 0.3, 1, 1)}
CYTOPLASMS = {"cytoplasm": (0, 0.15, 0.3, 0.5, 0.8)}


@pytest.mark.parametrize(
    ("mpp", "step_um", "stains"),
    [
        (0.5, 22, MEMBRANES | {"out_um": 6, "noise": 3}),
        (0.5, 12, MEMBRANES | {"out_um": 1}),
        (0.25, 20, MEMBRANES | {"noise": 3, "jpeg": 80}),
        (0.5, 22, MEMBRANES | {"out_um": 5, "width_um": 2, "cytoplasm": 0.1, "nucleus": 0.1}),
        (0.25, 12, {"membrane": 0.5, "out_um": 5}),
        (0.5, 20, CYTOPLASMS | {"out_um": 2.5, "noise": 6}),
        (0.5, 13, CYTOPLASMS | {"out_um": 5}),
        (0.5, 16, {"nucleus": (0, 0.3, 0.8), "noise": 8, "jpeg": 70}),
    ],
)
def test_known_stains_are_read_back(mpp, step_um, stains):
    nuclei = scattered_nuclei(5, 4, step_um, mpp=mpp)
    pixels, known = stained_cells(nuclei, mpp, **stains), Stains(white=WHITE)
    box = Box(0, 0, *pixels.shape[1::-1])
    stored = measure_cells(pixels, box, measure(nuclei, "nucleus", mpp, 1), len(nuclei), mpp, 5, known)
    stored |= {part: np.column_stack([stored[name] for name in channels_of(part)]) for part in (CYTOPLASM, MEMBRANE)}
    truth = {name: np.resize(stains.get(name, 0), len(nuclei)) for name in (CYTOPLASM, MEMBRANE)}
    for part, densities in truth.items():
        assert MEASURES[f"{part}_dab_od"].compute(stored, known) == pytest.approx(densities, abs=0.05)
    completeness = np.resize(stains.get("completeness", 1), len(nuclei)) * (truth[MEMBRANE] > 0)
    assert stored["membrane_completeness"] == pytest.approx(completeness, abs=0.1)


def test_a_sheet_of_stained_membranes_is_complete_though_its_nuclei_are_off_centre():
    """The outlines are moved by 1.75 µm, each in its own direction."""
    centred = scattered_nuclei(6, 6, 16, 3.5)
    turns = np.random.default_rng(0).uniform(0, 2 * np.pi, len(centred))
    moved = [translate(each, 3.5 * np.cos(turn), 3.5 * np.sin(turn)) for each, turn in zip(centred, turns, strict=True)]
    pixels = stained_cells(centred, membrane=0.6, out_um=6, width_um=0.75)
    box = Box(0, 0, *pixels.shape[1::-1])
    nuclei = measure(np.array(moved), "nucleus", 0.5, 1)
    stored = measure_cells(pixels, box, nuclei, len(moved), 0.5, 5, Stains(white=WHITE))
    assert np.mean(stored["membrane_completeness"] >= COMPLETE) > 0.85


@pytest.mark.parametrize("seed", range(3))
def test_cells_hold_their_nuclei_never_overlap_and_cover_what_is_near(seed):
    random, whole = np.random.default_rng(seed), Box(0, 0, 200, 200)
    blobs = shapely.buffer(shapely.points(random.uniform(0, 200, (50, 2))), random.uniform(2, 13, 50))
    # Each blob bites into the earlier ones, so the nuclei touch, and many are not convex.
    nuclei = trace(ids := rasterise(blobs, np.arange(1, 51), whole, (200, 200)), whole, whole)
    cells = cell_outlines(measure(nuclei, "nucleus", 0.5, 1), len(nuclei), 0.5, 5, shapely.box(*whole))
    assert shapely.is_valid(cells).all()
    assert shapely.area(shapely.difference(nuclei, cells)).max() < 0.1
    together = shapely.union_all(cells)
    assert shapely.box(*whole).covers(together)
    overlap = shapely.area(nuclei).sum() - shapely.union_all(nuclei).area
    assert shapely.area(cells).sum() - together.area < overlap + 1e-4 * together.area
    assert together.area == pytest.approx(np.sum(ndimage.distance_transform_edt(ids == 0) <= 10.5), rel=0.05)


def test_ki67_is_known_in_its_usual_spellings():
    assert all(
        map(is_ki67, ["Ki67", "ki-67", "KI 67", "Ki\N{EN DASH}67", "MIB-1", "mib1", "Ki-67 (MIB-1)", "anti-Ki67 30-9"])
    )
    assert not any(map(is_ki67, ["", "HER2", "p53", "Ki-1", "CD67", "not Ki-67", "p16/Ki-67"]))
