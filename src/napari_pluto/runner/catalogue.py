"""The built-in analyses. One that is not listed here still runs anywhere, but `export` does not know it."""

from typing import Any

from napari_pluto.analysis.classify.analysis import Classify
from napari_pluto.analysis.contract import Analysis
from napari_pluto.analysis.embed.analysis import Embed
from napari_pluto.analysis.maps.analysis import MapTissue
from napari_pluto.analysis.score.analysis import Score
from napari_pluto.analysis.segment.analysis import Segment

ANALYSES: tuple[type[Analysis[Any]], ...] = (Segment, Score, Embed, Classify, MapTissue)
