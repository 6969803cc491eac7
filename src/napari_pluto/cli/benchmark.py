"""`benchmark`: the paper's benchmarks."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from filelock import FileLock, Timeout

from napari_pluto.atomic import replacing
from napari_pluto.cli.embedding_options import Backbone, PatchSize, embedding_settings
from napari_pluto.cli.mil import aligned, embed_all, showing_steps
from napari_pluto.cli.terminal import Device, Scheduler, Workers, say
from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import Architecture, find_head

if TYPE_CHECKING:
    from pluto_training.paper.benchmark import Result, Run

app = typer.Typer(
    help="Run one of the paper's benchmarks on its data set's download. The same command resumes a stopped run.",
    rich_markup_mode=None,
)

Download = Annotated[Path, typer.Argument(help="The folder in which the official download was unpacked.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the head, the table and the JSON.")]
Network = Annotated[
    Architecture | None, typer.Option(case_sensitive=False, help="Of the head to train. [default: hover]")
]
Head = Annotated[str | None, typer.Option(help="Score this head, by name or file, and train none.")]
Steps = Annotated[int | None, typer.Option(min=1, help="Of each head's training. [default: the recipe's]")]
Recipe = Annotated[Path | None, typer.Option(help="A changed copy of the benchmark's TOML file.")]
Partial = Annotated[
    bool, typer.Option("--partial", help="Run on part of the data set. The scores are then not the benchmark's.")
]


@app.command()
def glas(
    download: Download,
    out: Out,
    architecture: Network = None,
    head: Head = None,
    steps: Steps = None,
    recipe: Recipe = None,
    is_partial: Partial = False,
    device: Device = "auto",
) -> None:
    """Glands: Dice and IoU, and the challenge's F1, object Dice and Hausdorff distance."""
    from pluto_training.paper.glas import run_glas

    _run(run_glas, "glas", download, out, recipe, steps, is_partial, device, **_network(architecture, head))


@app.command()
def pannuke(
    download: Download,
    out: Out,
    architecture: Network = None,
    head: Head = None,
    steps: Steps = None,
    recipe: Recipe = None,
    is_partial: Partial = False,
    device: Device = "auto",
) -> None:
    """Nuclei in five classes: bPQ and mPQ over the three official splits."""
    from pluto_training.paper.pannuke import run_pannuke

    _run(run_pannuke, "pannuke", download, out, recipe, steps, is_partial, device, **_network(architecture, head))


@app.command("crc-100k")
def crc_100k(
    download: Download,
    out: Out,
    backbone: Backbone = None,
    patch_size: PatchSize = None,
    steps: Steps = None,
    recipe: Recipe = None,
    is_partial: Partial = False,
    device: Device = "auto",
) -> None:
    """Nine colorectal tissues, by a linear head: accuracy and balanced accuracy."""
    from pluto_training.paper.crc import run_crc

    embedding = _embedding(backbone, patch_size)
    _run(run_crc, "crc-100k", download, out, recipe, steps, is_partial, device, embedding=embedding)


@app.command()
def camelyon17(
    download: Download,
    out: Out,
    backbone: Backbone = None,
    patch_size: Annotated[int | None, typer.Option(help="[default: 8, or another backbone's own]")] = None,
    steps: Steps = None,
    recipe: Recipe = None,
    is_partial: Partial = False,
    device: Device = "auto",
) -> None:
    """Lymph-node metastases (WILDS), by a linear head: accuracy at a hospital that it has not seen."""
    from pluto_training.paper.camelyon import run_camelyon

    embedding = _embedding(backbone, patch_size)
    _run(run_camelyon, "camelyon17", download, out, recipe, steps, is_partial, device, embedding=embedding)


@app.command()
def nsclc(
    download: Download,
    out: Out,
    backbone: Backbone = None,
    patch_size: PatchSize = None,
    steps: Steps = None,
    recipe: Recipe = None,
    is_partial: Partial = False,
    embeddings: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The --out of 'embed', to reuse. [default: --out/embeddings]")
    ] = None,
    device: Device = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """TCGA lung cancer, LUAD against LUSC, by AdditiveMIL: F1 and AUROC."""
    from pluto_training.paper.nsclc import run_nsclc

    work = partial(run_nsclc, embeddings=embeddings, embedder=lambda job: partial(embed_all, job, workers, scheduler))
    _run(work, "nsclc", download, out, recipe, steps, is_partial, device, embedding=_embedding(backbone, patch_size))


def _network(architecture: Architecture | None, head: str | None) -> dict[str, Any]:
    return {"architecture": architecture, "head": None if head is None else find_head(head)}


def _embedding(backbone: str | None, patch_size: int | None) -> dict[str, Any]:
    fields = {
        "backbone": backbone and embedding_settings(backbone, None, None, None).backbone,
        "patch_size": patch_size,
    }
    return {name: value for name, value in fields.items() if value is not None}


def _run(
    work: "Callable[[Run], Result]",
    name: str,
    download: Path,
    out: Path,
    recipe: Path | None,
    steps: int | None,
    is_partial: bool,
    device: str,
    **choices: Any,
) -> None:
    from pluto_training.paper.benchmark import Run
    from pluto_training.paper.report import notes, table_rows, write_json

    if out.is_file():
        raise PlutoError(f"--out is the file {out}. Give a folder.")
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / ".benchmark.lock").acquire(blocking=False)
    except Timeout as error:
        raise PlutoError(f"Another benchmark is running in {out}. Wait for it, or give another --out.") from error
    with lock, showing_steps() as on_step:
        result = work(Run(name, download, out, recipe, steps, is_partial, device, on_step, **choices))
    text = "\n".join([aligned(table_rows(result)), "", *notes(result)])
    write_json(out / f"{result.name}.json", result)
    with replacing(out / f"{result.name}.txt") as scratch:
        scratch.write_text(f"{text}\n", encoding="utf-8")
    print(text)
    say(f"The scores are in {out / result.name}.json.")
