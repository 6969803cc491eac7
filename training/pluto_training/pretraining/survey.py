"""A quick look at a run's data, so that what would leave it without tiles is said before it starts."""

from itertools import islice

from napari_pluto.errors import PlutoError, one_line
from napari_pluto.progress import SILENT, Progress
from napari_pluto.slide.opening import open_slide
from pluto_training.pretraining.data.finding import TissueFile
from pluto_training.pretraining.plan import Plan

_COUNTED, _OPENED = 10_000, 20
"""How many files of each source are counted, and how many are opened."""


def survey(plan: Plan, progress: Progress = SILENT) -> str:
    found: list[TissueFile] = []
    is_cut_short = False
    for source, mpp in enumerate(plan.mpps):
        files = list(islice(plan.files(source), _COUNTED))
        is_cut_short |= len(files) == _COUNTED
        found += files
        tried = files[:: -(-len(files) // _OPENED)]
        faults = [fault for each in tried if (fault := _fault(each, mpp))]
        if len(faults) == len(files):
            raise PlutoError(faults[0])
        slides = [each for each in files if not each.is_image]
        # Or a stray thumbnail beside them would be all that the run sees.
        if 0 < len(files) - len(slides) <= len(slides) and all(_fault(each, mpp) for each in slides):
            raise PlutoError(f"No slide can be used. {_fault(slides[0], mpp)}")
        if faults:
            progress.warn(f"{len(faults)} of {len(tried)} files that were tried will be skipped. {faults[0]}")
    images, annotated = sum(each.is_image for each in found), sum(bool(each.annotations) for each in found)
    counts = {"slides": len(found) - images, "images": images, "annotation files": annotated}
    listed = ", ".join(f"{name}: {count:,}" for name, count in counts.items() if count)
    probe = f"The probe has {len(plan.probe.labels):,} tiles." if plan.probe else "There is no probe."
    return f"{listed.capitalize()}{' or more' * is_cut_short}. {probe}"


def _fault(found: TissueFile, mpp: float | None) -> str:
    try:
        slide = open_slide(found.path, mpp or found.mpp)
        if not found.is_image:
            slide.require_mpp()
    except PlutoError as error:
        return one_line(error)
    return ""
