"""Results as pandas, geopandas and anndata hold them. All three are slow to import, and the last two optional."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_pluto.arrays import Floats
from napari_pluto.colours import GREY_COLOUR, Colour, class_colours, to_hex
from napari_pluto.errors import PlutoError

if TYPE_CHECKING:
    from anndata import AnnData
    from geopandas import GeoDataFrame
    from pandas import DataFrame, Index

    from napari_pluto.slide.slide import Slide

_IMAGE_SIDE = 2000
"""That of a Visium `hires` picture."""
_MISSING = "none"


def table_frame(rows: Sequence[Any], columns: Sequence[str] | None = None) -> "DataFrame":
    import pandas as pd

    frame = pd.DataFrame(rows, columns=columns)
    # A column with nothing in it is of numbers, as when pandas reads the file.
    return frame.astype({name: float for name in frame if frame[name].isna().all()})


def side_by_side(left: "DataFrame", right: "DataFrame", suffix: str) -> "DataFrame":
    """A column of `right` whose name is taken gets the suffix."""
    return left.merge(right, left_index=True, right_index=True, suffixes=("", suffix))


def geo_frame(frame: "DataFrame", shapes: Any) -> "GeoDataFrame":
    """The shapes are in level-0 pixels, so there is no coordinate system."""
    return _optional("geopandas").GeoDataFrame(frame, geometry=np.array(shapes, object))


def objects_matrix(
    frame: "DataFrame",
    measures: Sequence[str],
    mpp: float | None,
    slide: "Slide | None",
    colours: Mapping[str, Mapping[str, Colour]],
) -> "AnnData":
    """From the rows of a CSV file of objects. Columns that are not `measures` describe them."""
    frame = frame.set_axis(frame["id"].to_numpy())
    diameter = 2 * np.sqrt(frame["area_um2"].median() / np.pi) / (mpp or 1) if len(frame) else 1
    about = frame.drop(columns=list(measures))
    return annotated_matrix(frame[list(measures)], about, frame[["x", "y"]].to_numpy(), diameter, slide, colours)


def annotated_matrix(
    values: "DataFrame",
    about: "DataFrame",
    places: Floats,
    diameter: float,
    slide: "Slide | None",
    colours: Mapping[str, Mapping[str, Colour]] = {},
) -> "AnnData":
    """In the layout that scanpy and squidpy read. `colours` has those of each column of words in `about`."""
    import pandas as pd

    anndata = _optional("anndata")
    obs, uns = about.set_axis(_names(about.index)), dict[str, Any]()
    for name in obs.select_dtypes(exclude=["number", "bool"]):
        # squidpy's statistics fail on a missing category.
        words, known = obs[name].astype(object).fillna(_MISSING), {**colours.get(name, {}), _MISSING: GREY_COLOUR}
        present = set(words)
        order = [*(word for word in known if word in present), *sorted(present - known.keys())]
        obs[name] = pd.Categorical(words, _names(order))
        uns[f"{name}_colors"] = [to_hex(colour) for colour in class_colours(order, known).values()]
    if slide is not None:
        image = slide.thumbnail(_IMAGE_SIDE)
        factors = {"tissue_hires_scalef": image.width / slide.width, "spot_diameter_fullres": float(diameter)}
        uns["spatial"] = {slide.path.stem: {"images": {"hires": np.array(image)}, "scalefactors": factors}}
        uns |= {"mpp": slide.mpp} if slide.mpp else {}
    var = pd.DataFrame(index=_names(values.columns))
    matrix = values.to_numpy(np.float32, copy=True)
    return anndata.AnnData(matrix, obs, var, uns, obsm={"spatial": np.array(places, float)})


def _names(items: Any) -> "Index":
    """Of plain Python strings, since anndata does not write pandas' own kind by default."""
    import pandas as pd

    return pd.Index([*map(str, items)], dtype=object)


def _optional(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise PlutoError(f"This needs {name}. Install it with: pip install 'napari-pluto[notebook]'") from error
