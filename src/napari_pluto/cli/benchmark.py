"""`benchmark`: the paper's benchmarks."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any

import typer
from filelock import FileLock, Timeout

from napari_pluto.atomic import replacing
from napari_pluto.cli.embedding_options import Backbone, PatchSize, given_embedding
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


def _of_outlines(name: str, runner: str, about: str) -> None:
    @app.command(name, help=about)
    def command(
        download: Download,
        out: Out,
        architecture: Network = None,
        head: Head = None,
        steps: Steps = None,
        recipe: Recipe = None,
        is_partial: Partial = False,
        device: Device = "auto",
    ) -> None:
        network = {"architecture": architecture, "head": None if head is None else find_head(head)}
        _run(resolve_name(runner), name, download, out, recipe, steps, is_partial, device, **network)


def _of_tiles(name: str, runner: str, about: str) -> None:
    @app.command(name, help=about)
    def command(
        download: Download,
        out: Out,
        backbone: Backbone = None,
        patch_size: Annotated[
            int | None, typer.Option(help="[default: the recipe's, or another backbone's own]")
        ] = None,
        steps: Steps = None,
        recipe: Recipe = None,
        is_partial: Partial = False,
        device: Device = "auto",
    ) -> None:
        embedding = given_embedding(backbone, patch_size)
        _run(resolve_name(runner), name, download, out, recipe, steps, is_partial, device, embedding=embedding)


_of_outlines(
    "glas",
    "pluto_training.paper.glas:run_glas",
    "Glands: Dice and IoU, and the challenge's F1, object Dice and Hausdorff distance.",
)
_of_outlines(
    "pannuke",
    "pluto_training.paper.pannuke:run_pannuke",
    "Nuclei in five classes: bPQ and mPQ over the three official splits.",
)
_of_tiles(
    "crc-100k",
    "pluto_training.paper.crc:run_crc",
    "Nine colorectal tissues, by a linear head: accuracy and balanced accuracy.",
)
_of_tiles(
    "camelyon17",
    "pluto_training.paper.camelyon:run_camelyon",
    "Lymph-node metastases (WILDS), by a linear head: accuracy at a hospital that it has not seen.",
)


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
    _run(
        work, "nsclc", download, out, recipe, steps, is_partial, device, embedding=given_embedding(backbone, patch_size)
    )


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
