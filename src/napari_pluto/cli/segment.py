"""`segment`."""

from pathlib import Path
from typing import Annotated

import typer

from napari_pluto.cli.terminal import Device, Mpp, progress_bar, say
from napari_pluto.errors import ModelError, PlutoError, one_line
from napari_pluto.models.cards import find_head, read_card


def segment(
    slides: Annotated[list[Path], typer.Argument(help="Slides, folders of them, or CSV lists.")],
    out: Annotated[Path, typer.Option(help="The folder for the results.")],
    head: Annotated[str, typer.Option(help="A head's name or file.")] = "nuclei",
    region: Annotated[Path | None, typer.Option(help="GeoJSON of the areas to segment, in level-0 pixels.")] = None,
    export: Annotated[str, typer.Option(help="geojson, csv, both with a comma, or none.")] = "geojson,csv",
    mpp: Mpp = None,
    device: Device = "auto",
) -> None:
    """Find the nuclei of slides. A run that was stopped carries on where it was."""
    from napari_pluto.inference import segment as engine
    from napari_pluto.results.names import claim_stem
    from napari_pluto.results.regions import read_region
    from napari_pluto.slide.listing import ListedSlide, list_slides
    from napari_pluto.slide.opening import open_slide

    formats, head_file = _formats(export), find_head(head)
    read_card(head_file)
    area = read_region(region) if region else None
    listed = list_slides(slides)
    out.mkdir(parents=True, exist_ok=True)

    def run(entry: ListedSlide) -> str:
        slide = open_slide(entry.path, mpp or entry.mpp)
        with progress_bar() as bar:
            task = bar.add_task(slide.path.name, total=None)
            found = engine.segment(
                slide,
                head_file,
                region=area,
                out=out,
                device=device,
                on_progress=lambda done, total: bar.update(task, completed=done, total=total),
            )
        name = f"{claim_stem(engine.store_root(out), slide.path, slide.fingerprint)}.{head_file.stem}"
        files = [out / f"{name}.{suffix}" for suffix in formats]
        for file in files:
            found.export(file)
        return f"{slide.path.name}: {len(found):,} nuclei, in {' and '.join(map(str, files or [found.store.folder]))}"

    failed = []
    for entry in listed:
        try:
            say(run(entry))
        except ModelError:
            raise
        except Exception as error:  # Such as memory running out: the next slide may still succeed.
            text = one_line(error)
            say(f"Error: {text}" if entry.path.name in text else f"Error: {entry.path.name}: {text}")
            failed.append(entry.path.name)
    if failed and len(listed) > 1:
        say(f"{len(failed)} of {len(listed)} slides failed: {', '.join(failed)}")
    raise typer.Exit(int(bool(failed)))


def _formats(export: str) -> list[str]:
    from napari_pluto.results.export import FORMATS

    formats = [name for name in export.lower().replace(",", " ").split() if name != "none"]
    if unknown := set(formats) - set(FORMATS):
        raise PlutoError(f"--export does not know '{min(unknown)}'. Give {', '.join(FORMATS)} or none.")
    return list(dict.fromkeys(formats))
