"""What the viewer's model process does for each kind of request. Each returns a warning, if it has one."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import shapely

from napari_pluto.errors import Check
from napari_pluto.inference.cell_types import type_nuclei
from napari_pluto.inference.embed import complete, warm_encoder
from napari_pluto.inference.embed_plan import plan_embedding
from napari_pluto.inference.jobs import grid_for, plan_job, sole_writer
from napari_pluto.inference.measure import measure_nuclei
from napari_pluto.inference.messages import EmbedRequest, MeasureRequest, Request
from napari_pluto.inference.segment import first_glimpse, run_job, segment_tile, warm_segmenter
from napari_pluto.inference.stain_estimate import slide_stains
from napari_pluto.inference.tissue import erased_tissue, find_tissue
from napari_pluto.models.backbone_file import OnDownload
from napari_pluto.models.quality import find_quality
from napari_pluto.results.corrected import CorrectedStore
from napari_pluto.results.corrections import open_corrections
from napari_pluto.results.store import open_store
from napari_pluto.slide.opening import array_slide, open_slide

if TYPE_CHECKING:
    from napari_pluto.models.encoder import Encoder

_NO_TISSUE = "No tissue was found. Paint some in, or segment the current view or a drawn region."


@dataclass(frozen=True)
class Channel:
    report: Callable[..., None]
    """Takes the fields of a `Report`."""
    check: Check
    """Raises once the job is cancelled."""
    on_download: OnDownload
    """The same for every job, since warm models are looked up by it too."""

    def tell(self, kind: str, done: int = 0, total: int = 0) -> None:
        self.check()
        self.report(kind=kind, done=done, total=total)


def serve_segmentation(request: Request, channel: Channel) -> str:
    if request.head is None:
        return ""
    quality = find_quality(request.quality)
    segmenter = warm_segmenter(request.head, request.device, channel.on_download, quality)
    if (wanted := request.segment) is None:
        # First calls are slow, so make them before the user's click.
        noise = np.random.default_rng(0).integers(0, 255, (288, 288, 3), np.uint8)
        slide = array_slide(noise, segmenter.card.mpp, "noise")
        segment_tile(slide, grid_for(slide, segmenter.card), (0, 0), segmenter)
        return ""
    job = plan_job(
        open_slide(wanted.slide, wanted.mpp),
        request.head,
        wanted.root,
        shapely.from_wkb(wanted.region_wkb),
        view=shapely.from_wkb(wanted.view_wkb),
        start=wanted.start,
        quality=quality,
        on_tissue_progress=partial(channel.tell, "tissue"),
    )
    with (
        sole_writer(job, partial(channel.tell, "waiting")) as job,
        closing(run_job(job, segmenter, channel.check)) as parts,
    ):
        total = len(job.tiles)
        channel.report(kind="started", total=total, text=str(job.store.folder))
        if wanted.region_wkb is None and wanted.view_wkb is None:
            # The viewer counts and exports all that is stored, where the shell keeps to the tissue.
            for tile, part in job.without_area(erased_tissue(job.slide, wanted.root, lambda *_: channel.check())):
                job.store.write(tile, part)
                channel.report(kind="tile", total=total, tile=tile)
        if wanted.start and (glimpse := first_glimpse(job, segmenter, wanted.start, channel.check)):
            job.store.write(job.tiles[0], glimpse)
            channel.report(kind="tile", total=total, tile=job.tiles[0])
        for done, (tile, part) in enumerate(parts, start=1):
            job.store.write(tile, part)
            channel.report(kind="tile", done=done, total=total, tile=tile)
    return _NO_TISSUE if job.has_no_tissue else ""


def serve_embedding(wanted: EmbedRequest, device: str, channel: Channel) -> str:
    slide = open_slide(wanted.slide, wanted.mpp)
    job = plan_embedding(slide, wanted.settings, wanted.root, on_tissue_progress=partial(channel.tell, "tissue"))
    if wanted.region_wkb:
        job = job.within(shapely.from_wkb(wanted.region_wkb))

    def load() -> "Encoder":
        channel.tell("loading")
        return warm_encoder(wanted.settings, device, channel.on_download)

    complete(job, load, partial(channel.tell, "tile"), partial(channel.tell, "waiting"), channel.check)
    return ""


def serve_measuring(wanted: MeasureRequest, device: str, channel: Channel) -> str:
    slide, region = open_slide(wanted.slide, wanted.mpp), shapely.from_wkb(wanted.region_wkb)
    store = open_store(wanted.store) if wanted.store else None
    source = CorrectedStore(store, open_corrections(slide, "nuclei", wanted.root))
    find_tissue(slide, wanted.root, partial(channel.tell, "tissue"))
    slide_stains(slide, wanted.root, channel.check)
    measure_nuclei(slide, source, region, partial(channel.tell, "measuring"))
    if wanted.types_head:
        tell, check = partial(channel.tell, "typing"), channel.check
        type_nuclei(
            slide, source, wanted.types_head, region, device, tell, check=check, on_download=channel.on_download
        )
    return ""
