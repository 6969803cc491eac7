"""From a few clicked nuclei to a type for every nucleus, on stored features. Free of torch."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import shapely
from threadpoolctl import threadpool_limits

from napari_pluto.analysis.cell_types.stain_blind import StainEraser, is_mostly_measured, looks_like_ihc
from napari_pluto.analysis.teach.examples import Drawing, TaughtClass, TrainingExamples
from napari_pluto.arrays import Floats, Labels
from napari_pluto.colours import from_hex, to_hex
from napari_pluto.models.heads.linear_fit import fit_linear
from napari_pluto.models.weights_file import Weights
from napari_pluto.progress import SILENT, Progress
from napari_pluto.storage.nuclei.cell_types import CellTypeClassifier, Features, StoredFeatures
from napari_pluto.storage.nuclei.columns import KEY_COLUMNS, Keys, ObjectFeatures, Source, find_keys, keys_of
from napari_pluto.storage.nuclei.measurements import ABSORBANCE
from napari_pluto.storage.nuclei.stains import Stains
from napari_pluto.storage.nuclei.table import MEASUREMENTS_FOLDER, columns_for
from napari_pluto.storage.objects.objects import NO_OBJECTS, Objects

ENOUGH_CLICKS = 5
"""With this many in the tumour type and one other, the types count as taught on the slide's own stain."""
_REACH_UM = 2.0
"""How far outside a nucleus's radius a click still counts as on it."""
_AROUND_CLICKS_UM = 25
_MOST_EXAMPLES = 500
_SAMPLED = 600
_STAND_INS = 40
_STAND_INS_A_CLICK = 4
_DOUBT_A_CLICK = 0.1
_DECAY = 0.5
_PENALTY, _FIT_STEPS = 0.5, 50


@dataclass(frozen=True, eq=False)
class NucleiInMemory:
    """All of a slide's nuclei that have features, in memory."""

    keys: Keys
    features: Features
    x: Floats
    y: Floats
    reach: Floats
    """In level-0 pixels, like `x` and `y`. All three are NaN for a nucleus that was deleted."""
    dab: Floats
    """By the standard stains, against pure white. It is NaN for a nucleus that is not measured."""
    _under: dict[Drawing, Labels] = field(default_factory=dict)

    def under(self, drawing: Drawing) -> Labels:
        """The rows of the nucleus nearest to a click, or of those that a line crosses or encloses."""
        if drawing not in self._under:
            shape = drawing.line() if (inside := drawing.inside()).is_empty else inside
            left, top, right, bottom = shape.bounds
            rows = np.flatnonzero((self.x >= left - self.reach) & (self.x <= right + self.reach))
            rows = rows[(self.y[rows] >= top - self.reach[rows]) & (self.y[rows] <= bottom + self.reach[rows])]
            if inside.is_empty:
                distances = shapely.distance(shape, shapely.points(self.x[rows], self.y[rows])) / self.reach[rows]
                rows = rows[np.argsort(distances)[: np.count_nonzero(distances <= 1)]]
                # A hand that slips a little has still clicked one nucleus.
                rows = rows[:1] if len(rows) and shape.length <= self.reach[rows[0]] else rows
            else:
                rows = rows[shapely.contains_xy(inside, self.x[rows], self.y[rows])]
            self._under[drawing] = rows
        return self._under[drawing]


def load_typed_nuclei(
    source: Source, classifier: CellTypeClassifier, progress: Progress = SILENT
) -> NucleiInMemory | None:
    if not (batches := list(StoredFeatures(source, classifier).batches(progress))):
        return None
    _, keys, features = zip(*batches, strict=True)
    places = []
    for tile in [*source.tiles(), None]:
        progress.check()
        objects = NO_OBJECTS if tile is None else source.read_columns(tile, KEY_COLUMNS)
        places.append((keys_of(objects), _places(objects, source.density_grid.mpp)))
    known, found = map(np.concatenate, zip(*places, strict=True))
    joined = np.concatenate(keys)
    x, y, reach = np.vstack([found, np.full((1, 3), np.nan, np.float32)])[find_keys(known, joined)].T.copy()
    measured = columns_for(ObjectFeatures(source, MEASUREMENTS_FOLDER).table(progress), joined, (), (ABSORBANCE,))
    return NucleiInMemory(joined, np.concatenate(features), x, y, reach, Stains().density(measured[ABSORBANCE], "dab"))


def clicked_area(training_examples: TrainingExamples, mpp: float) -> shapely.Geometry:
    """An area that holds the centre of every nucleus that the drawings can be on."""
    shapes = [
        shapely.union(drawing.line().buffer(_AROUND_CLICKS_UM / mpp), drawing.inside())
        for drawing in training_examples.drawings
    ]
    return shapely.union_all([shapely.Polygon(), *shapes])


def _places(objects: Objects, mpp: float) -> Floats:
    radii_um = np.sqrt(np.nan_to_num(objects.table["area_um2"].to_numpy()) / np.pi)
    return np.column_stack([objects.centres, (radii_um + _REACH_UM) / mpp]).astype(np.float32)


def starting_examples(head: CellTypeClassifier) -> TrainingExamples:
    """The head's own types, and no clicks."""
    classes = (
        TaughtClass(name=name, colour=to_hex(colour), stands_for=name, is_tumour=name == head.tumour)
        for name, colour in zip(head.names, head.colours, strict=True)
    )
    return TrainingExamples(classes=tuple(classes), drawings=())


@dataclass(frozen=True)
class TaughtTypes:
    classifier: CellTypeClassifier
    """Of the types that the head knows, or that have clicks. If there are none, the head's."""
    marked: Counter[str]
    """How many nuclei each type was given."""
    idle: tuple[int, ...]
    """The drawings that are on no nucleus."""
    awaits_dab: bool = False
    """Whether the fit will change once the nuclei are measured. Such a fit is not kept."""


def teach_types(nuclei: NucleiInMemory, head: CellTypeClassifier, training_examples: TrainingExamples) -> TaughtTypes:
    under, owners = (
        [nuclei.under(drawing) for drawing in training_examples.drawings],
        np.full(len(nuclei.keys), -1, np.int8),
    )
    # A nucleus under several drawings goes to the one with the fewest, or else the latest.
    for at in sorted(range(len(under)), key=lambda at: -len(under[at])):
        owners[under[at]] = training_examples.drawings[at].owner
    rows = np.flatnonzero(owners >= 0)
    rows = rows[np.unique(nuclei.keys[rows], return_index=True)[1]]
    clicked = {each: rows[owners[rows] == at] for at, each in enumerate(training_examples.classes)}
    clicked = {each: some for each, some in clicked.items() if len(some) or each.stands_for in head.names}
    marked = Counter({each.name: len(some) for each, some in clicked.items()})
    idle = tuple(at for at, some in enumerate(under) if not len(some))
    if not clicked:
        return TaughtTypes(head, marked, idle)
    layer = _inherited_layer(head, list(clicked))
    tumour = next((each.name for each in clicked if each.is_tumour), "")
    erases_dab = bool(tumour) and head.sees_dab and looks_like_ihc(nuclei.features)
    if len(rows) and len(clicked) > 1:
        # numpy and scipy each have BLAS threads, which spin against each other over such small steps.
        with threadpool_limits(1, "blas"):
            layer = _fitted_layer(nuclei, head, clicked, layer, erases_dab)
    learnt = [name for name, count in marked.items() if count >= ENOUGH_CLICKS]
    changes = {
        "clicks": len(rows),
        "names": [each.name for each in clicked],
        "colours": [from_hex(each.colour) for each in clicked],
        "tumour": tumour,
        "is_from_h_and_e": head.is_from_h_and_e and (len(learnt) < 2 or tumour not in ("", *learnt)),
    }
    classifier = CellTypeClassifier.model_validate(
        head.model_dump() | changes | {name: each.tolist() for name, each in layer.items()}
    )
    return TaughtTypes(classifier, marked, idle, erases_dab and not is_mostly_measured(nuclei.dab))


def _inherited_layer(head: CellTypeClassifier, classes: list[TaughtClass]) -> Weights:
    """A new type starts as the mean of the head's."""
    rows = [(*head.names, each.stands_for).index(each.stands_for) for each in classes]
    layer = {"weight": np.array(head.weight), "bias": np.array(head.bias)}
    return {name: np.concatenate([array, array.mean(axis=0, keepdims=True)])[rows] for name, array in layer.items()}


def _fitted_layer(
    nuclei: NucleiInMemory,
    head: CellTypeClassifier,
    clicked: dict[TaughtClass, Labels],
    start: Weights,
    erases_dab: bool,
) -> Weights:
    """A type that the head knows but that has few clicks would vanish, so nuclei of that type stand in for them."""
    # A head's features come in order of use, its own answers first.
    importance = np.arange(1, nuclei.features.shape[1] + 1, dtype=np.float32).clip(min=3) ** -_DECAY
    importance /= np.sqrt(np.mean(importance**2))

    def shuffled(rows: Labels) -> Labels:
        """Keys are hashes, so this order is random, and the same however the nuclei were stored."""
        return rows[np.argsort(nuclei.keys[rows])]

    last_sampled = np.uint64(2**64 // -(-len(nuclei.keys) // _SAMPLED) - 1)
    sample = shuffled(np.flatnonzero(nuclei.keys.view(np.uint64) <= last_sampled))
    unmarked = nuclei.features[sample[~np.isin(sample, np.concatenate(list(clicked.values())))]]
    marked = {each: nuclei.features[shuffled(rows)[:_MOST_EXAMPLES]] for each, rows in clicked.items()}
    examples = []
    for each, own in marked.items():
        overruled = [_predicted_as(head, each.stands_for, some) for other, some in marked.items() if other != each]
        stand_ins = _least_like(_predicted_as(head, each.stands_for, unmarked), overruled, importance)
        repeats = _STAND_INS_A_CLICK if len(own) < _STAND_INS else 1
        examples.append(np.concatenate([own.repeat(repeats, axis=0), stand_ins[: max(0, _STAND_INS - len(own))]]))
    labels = np.repeat(np.arange(len(examples)), [len(each) for each in examples])
    features = np.concatenate(examples).astype(np.float32)

    def fitted(inputs: Floats) -> Weights:
        return fit_linear(inputs, labels, len(examples), _PENALTY, _FIT_STEPS, start, importance)

    if not erases_dab:
        return fitted(features)
    sampled = nuclei.features[sample]
    eraser = StainEraser.of(sampled, head.codes(sampled), nuclei.dab[sample])
    return eraser.folded_into(fitted(eraser.erased(features)), start)


def _predicted_as(head: CellTypeClassifier, name: str, features: Features) -> Features:
    return features[np.array(head.names)[head.codes(features)] == name]


def _least_like(features: Features, overruled: list[Features], importance: Floats) -> Features:
    """Drop the stand-ins that are most like nuclei which the user took from this type. More clicks drop more."""
    for some in filter(len, overruled):
        if len(features):
            likeness = features @ ((some.mean(axis=0) - features.mean(axis=0)) * importance**2)
            features = features[likeness <= np.quantile(likeness, (1 - _DOUBT_A_CLICK) ** len(some))]
    return features
