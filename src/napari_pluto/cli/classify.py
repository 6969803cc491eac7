"""`classify`."""

from pathlib import Path
from typing import Annotated

import typer

from napari_pluto.cli.annotations import RegionFile, region_of
from napari_pluto.cli.embedding_options import AllArea
from napari_pluto.cli.terminal import Device, Mpp, Scheduler, Slides, Workers, export_formats, say
from napari_pluto.models.cards import file_digest, find_head


def classify(
    slides: Slides,
    out: Annotated[Path, typer.Option(help="The folder for the results.")],
    head: Annotated[str, typer.Option(help="The name or file of a tile head or a MIL head.")],
    export: Annotated[str, typer.Option(help="csv for each tile's scores, or none.")] = "csv",
    region: RegionFile = None,
    all_area: AllArea = False,
    mpp: Mpp = None,
    device: Device = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Classify the tiles of slides, or whole slides with a MIL head. Slides are embedded unless that is stored."""
    from napari_pluto.cli.cohort import run_cohort
    from napari_pluto.inference.classify import load_usable_head
    from napari_pluto.inference.classify_task import ClassifyTask, require_room_for_predictions, write_predictions
    from napari_pluto.inference.embed_task import EmbedTask

    formats, head_file = export_formats(export, ("csv",)), find_head(head)
    classifier, area = load_usable_head(head_file), region_of(region, slides)
    if is_mil := classifier.card.kind == "mil":
        require_room_for_predictions(out)
    embedding = EmbedTask(classifier.card.embedding, out.absolute(), (), area, not all_area, device)
    task = ClassifyTask(classifier, head_file.stem, file_digest(head_file), embedding, out.absolute(), formats)
    try:
        run_cohort(task, slides, out, mpp=mpp, device=device, workers=workers, scheduler=scheduler)
    except typer.Exit:
        if is_mil and (paths := write_predictions(task)):
            moved = f" Another head's are now in {paths[1].name}." if paths[1:] else ""
            say(f"The slides' predictions are in {out / paths[0].name}.{moved}")
        raise
