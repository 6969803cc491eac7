"""Teaching a map the user's own classes, from strokes on one slide or several. It runs no network."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely
from scipy.special import softmax

from napari_pluto.analysis.maps.analysis import MapTissue
from napari_pluto.analysis.maps.tiles import record_for
from napari_pluto.analysis.tissue.finding import find_tissue
from napari_pluto.arrays import Floats, Labels
from napari_pluto.colours import class_colours
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import Box
from napari_pluto.models.cards import SUFFIX, DataCredit, find_head_of_kind
from napari_pluto.models.heads.linear_fit import fit_linear
from napari_pluto.models.maps.card import DEFAULT_HEAD, FEATURES, KIND, MAX_CLASSES
from napari_pluto.models.maps.head_file import read_map_weights, write_map_weights
from napari_pluto.models.new_names import new_head_path
from napari_pluto.models.weights_file import Weights
from napari_pluto.progress import OnProgress, progress_for
from napari_pluto.project.project import Out, Project, store_for
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.maps.store import SIDE, MapRecord, TaughtLayer, Tile
from napari_pluto.storage.maps.strokes import StrokeFile, Strokes
from napari_pluto.storage.maps.taught import BACKGROUND, inputs_at
from napari_pluto.storage.maps.tissue_map import TissueMap
from napari_pluto.wording import option

_A_TILE, _A_CLASS = 300, 2500
"""The most squares of one class that are learnt from."""
_MOST_TILES, _ANCHOR_TILES = 64, 8
"""Of one slide: those that are read under a class's strokes, and those that show the network's own classes."""
_SURE = 200
"""In 255ths, the probability from which the network's class stands as an example."""
_PENALTY, _BLUNT_PENALTY, _STEPS = 0.02, 1.0, 60
_UNCONTESTED = 0.7
_NEW_CLASS_BIAS, _FIRMLY = -2.0, 8

_Examples = dict[str, Floats]
"""(N, inputs) by class."""
_Cache = dict[tuple[object, ...], _Examples]


@dataclass(frozen=True, eq=False)
class TaughtMap:
    head: Path
    """The one whose network it reads."""
    classes: tuple[str, ...]
    colours: dict[str, tuple[int, int, int]]
    layer: Weights
    squares: dict[str, int]
    """How many of each class's squares were learnt from."""
    slides: tuple[str, ...]

    def preview(self, store: SlideStore) -> TissueMap:
        """What the saved head will give on a slide, as far as it is mapped."""
        corrections = StrokeFile(store.folder, "corrections").read()
        return TissueMap(store.folder, self.record_for(store), find_tissue(store).region, corrections)

    def record_for(self, store: SlideStore) -> MapRecord:
        layer = TaughtLayer(weight=self.layer["weight"].tolist(), bias=self.layer["bias"].tolist())
        fields = {"classes": self.classes, "colours": self.colours, "taught": layer}
        return record_for(store, self.head).model_copy(update=fields)

    def save(self, name: str | os.PathLike[str], meant_for: str = "") -> Path:
        """Among the user's heads by name, or as a new .safetensors file. It maps no slide again."""
        if not os.fspath(name).endswith(SUFFIX):
            path = new_head_path(os.fspath(name))
        elif (path := Path(name)).exists():
            raise PlutoError(f"{path} is there already. Choose another name.")
        weights, slides = read_map_weights(self.head), ", ".join(self.slides)
        marked = ", ".join(f"{name} {count:,}" for name, count in self.squares.items())
        labels = f"Squares under the user's strokes: {marked}"
        credit = DataCredit(name=slides, credit="the user", licence="unstated", images=len(self.slides), labels=labels)
        fields = {
            "description": f"Taught by strokes on {slides}." + (f" Meant for {meant_for}." if meant_for else ""),
            "classes": self.classes,
            "taught_from": weights.card.network_classes,
            "colours": self.colours,
            "training_data": (*weights.card.training_data, credit),
            "limits": "Taught by strokes, and not validated. Check its map on every other slide.",
            "scores": {},
        }
        write_map_weights(path, weights.card.model_copy(update=fields), weights.network, self.layer)
        return path


class MapTeacher:
    """It keeps what it has read of each slide, so after a stroke it reads only the tiles that changed."""

    def __init__(self, head: Path) -> None:
        self.head, self._weights = head, read_map_weights(head)
        self._read: _Cache = {}

    def unmapped(self, store: SlideStore) -> shapely.Geometry | None:
        """The strokes whose tiles are missing, as a `view` for `MapTissue` with `tissue_only=False`."""
        found = TissueMap(store.folder, record_for(store, self.head))
        drawn = shapely.union_all(list(StrokeFile(store.folder, "examples").read().by_class.values()))
        return drawn if replace(found, area=drawn).missing_tiles() else None

    def fit(self, stores: Iterable[SlideStore], keeps_classes: bool = False) -> TaughtMap | None:
        """None until there is something to tell apart. Glass stays the background, unless strokes say otherwise.

        With `keeps_classes`, the strokes refine the network's own classes and add to them.
        """
        marked, anchors, used, slides = list[_Examples](), list[_Examples](), _Cache(), list[str]()
        colours: dict[str, tuple[int, int, int]] = {}
        for store in {each.folder: each for each in stores}.values():
            file = StrokeFile(store.folder, "examples")
            if len(strokes := file.read()):
                found = TissueMap(store.folder, record_for(store, self.head))
                marked += (drawn := [each for each in self._marked(found, strokes, used) if each])
                anchors += self._anchors(found, strokes, used) if keeps_classes else []
                colours |= file.colours()
                slides += [store.name] if drawn else []
        self._read, examples, network = used, _joined(marked), self._weights.card.network_classes
        kept = [name for name in network if keeps_classes or name == BACKGROUND]
        classes = tuple(dict.fromkeys([*kept, *examples]))
        if not examples or (not keeps_classes and len(examples) < 2):
            return None
        if len(classes) > MAX_CLASSES:
            raise PlutoError(f"A map can have {MAX_CLASSES - 1} classes at most. Merge or remove some.")
        start, own = _starting_layer(classes, network, kept), _joined(anchors)
        if own:
            # The network's examples include unpainted tissue of the user's classes. A blunt first fit finds it.
            blunt = _fitted(_beside(examples, own), start, classes, _BLUNT_PENALTY)
            said = {name: softmax(rows @ blunt["weight"].T + blunt["bias"], axis=1) for name, rows in own.items()}
            own = {name: rows[said[name][:, classes.index(name)] > _UNCONTESTED] for name, rows in own.items()}
        layer = _fitted(_beside(examples, own), start, classes, _PENALTY)
        own_colours = {name: colour for name, colour in self._weights.card.colours.items() if name in classes}
        colours = class_colours([name for name in classes if name != BACKGROUND], own_colours | colours)
        squares = {name: len(rows) for name, rows in examples.items()}
        return TaughtMap(self.head, classes, colours, layer, squares, tuple(slides))

    def _marked(self, found: TissueMap, strokes: Strokes, used: _Cache) -> Iterator[_Examples]:
        for name, shape in strokes.by_class.items():
            missing = set(replace(found, area=shape).missing_tiles())
            tiles = [tile for tile in found.tiles_under(shape) if tile not in missing]
            for tile in tiles[:: len(tiles) // _MOST_TILES + 1]:
                places = np.flatnonzero(_painted(found, tile, strokes, {name: 0}) == 0)
                yield self._at(found, tile, {name: _thinned(places, _A_TILE)}, used)

    def _anchors(self, found: TissueMap, strokes: Strokes, used: _Cache) -> Iterator[_Examples]:
        """Where the network is sure and no stroke says otherwise."""
        tiles = found.stored_tiles.stored()
        for tile in tiles[:: len(tiles) // _ANCHOR_TILES + 1]:
            is_free = _painted(found, tile, strokes, dict.fromkeys(strokes.classes, 0)) < 0
            chances = found.stored_tiles.read(tile, "probabilities")[:, : len(is_free), : is_free.shape[1]]
            sure = (_thinned(np.flatnonzero((each >= _SURE) & is_free), _A_TILE) for each in chances)
            yield self._at(found, tile, dict(zip(found.grid.classes, sure, strict=True)), used)

    def _at(self, found: TissueMap, tile: Tile, places: dict[str, Labels], used: _Cache) -> _Examples:
        stored, places = found.stored_tiles, {name: each for name, each in places.items() if len(each)}
        if not places:
            return {}
        key = (stored.folder, tile, *((name, each.tobytes()) for name, each in places.items()))
        if key not in self._read:
            width = found.squares_of(tile)[1].stop - tile[0] * SIDE
            rows, columns = np.divmod(np.concatenate(list(places.values())), width)
            chances = stored.read(tile, "probabilities")[:, rows, columns]
            inputs = inputs_at(stored.read(tile, "features"), chances, found.grid.classes, rows, columns)
            ends = np.cumsum([len(each) for each in places.values()])
            self._read[key] = dict(zip(places, np.split(inputs, ends[:-1]), strict=True))
        return used.setdefault(key, self._read[key])


def _painted(found: TissueMap, tile: Tile, strokes: Strokes, numbers: dict[str, int]) -> Labels:
    rows, columns = found.squares_of(tile)
    box = Box(columns.start, rows.start, columns.stop, rows.stop)
    return strokes.painted(box.scaled(found.square, found.square), (int(box.height), int(box.width)), numbers)


def _thinned(rows: np.ndarray, most: int) -> np.ndarray:
    return rows if len(rows) <= most else rows[np.sort(np.random.default_rng(0).choice(len(rows), most, False))]


def _joined(parts: Sequence[_Examples]) -> _Examples:
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: _thinned(np.concatenate([part[name] for part in parts if name in part]), _A_CLASS) for name in names}


def _beside(examples: _Examples, anchors: _Examples) -> _Examples:
    """A class that has strokes gets as many of the network's examples, so that neither drowns the other."""
    fewer = {name: _thinned(rows, len(examples.get(name, rows))) for name, rows in anchors.items() if len(rows)}
    return _joined([examples, fewer])


def _starting_layer(classes: Sequence[str], network: Sequence[str], kept: Sequence[str]) -> Weights:
    """A class that is kept starts as the network has it, and any other is as likely as tissue is."""
    weight = np.zeros((len(classes), 2 * FEATURES + len(network) + 1), np.float32)
    for row, name in zip(weight, classes, strict=True):
        row[2 * FEATURES + (network.index(name) if name in kept else len(network))] = 1
    is_added = [len(kept) > 1 and name not in kept for name in classes]
    return {"weight": weight, "bias": np.where(is_added, _NEW_CLASS_BIAS, 0).astype(np.float32)}


def _fitted(examples: _Examples, start: Weights, classes: Sequence[str], penalty: float) -> Weights:
    """A class with no examples is left out of the fit, which would only push it down. It stays where the network
    has it, and firmly, since the others have learnt nothing of such places."""
    learnt, inputs = [classes.index(name) for name in examples], np.concatenate(list(examples.values()))
    labels = np.repeat(np.arange(len(learnt)), [len(rows) for rows in examples.values()])
    # The fit standardises each input, so those of one kind must first be as wide as those of the other.
    scales = np.where(np.arange(inputs.shape[1]) < 2 * FEATURES, 1 / 24, 1 / 2).astype(np.float32)
    before = {"weight": start["weight"][learnt] / scales, "bias": start["bias"][learnt]}
    fit = fit_linear(inputs * scales, labels, len(learnt), penalty, _STEPS, before)
    layer = {"weight": _FIRMLY * start["weight"], "bias": np.full(len(classes), _FIRMLY * np.log(2), np.float32)}
    if BACKGROUND in classes:
        layer["weight"][classes.index(BACKGROUND), -1], layer["bias"][classes.index(BACKGROUND)] = -_FIRMLY, 0
    layer["weight"][learnt], layer["bias"][learnt] = fit["weight"] * scales, fit["bias"]
    return layer


def teach_map(
    slides: Iterable[Slide | str | os.PathLike[str]] | None = None,
    head: str | os.PathLike[str] = DEFAULT_HEAD,
    *,
    keeps_classes: bool = False,
    out: Out = None,
    device: str = "auto",
    on_progress: OnProgress | None = None,
) -> TaughtMap:
    """Learn the classes of the example strokes on these slides, or on all of the project's. Save the result as a head.

    Tiles under the strokes are mapped first, unless they are stored. With `keeps_classes`, the head's own classes stay.
    """
    progress, project = progress_for(on_progress), Project.open(out)
    stores = project.stores() if slides is None else [store_for(slide, out, progress) for slide in slides]
    stores = [store for store in stores if len(StrokeFile(store.folder, "examples").read())]
    teacher = MapTeacher(find_head_of_kind(project.find_head(head), KIND, "head"))
    for store in stores:
        if (view := teacher.unmapped(store)) is not None:
            MapTissue(head=teacher.head, view=view, tissue_only=False, device=device).run(store, progress)
    if (taught := teacher.fit(stores, keeps_classes)) is None:
        raise PlutoError(f"Paint examples of two classes, or of one with {option('keeps_classes', True)}.")
    return taught
