"""`benchmark`: the paper's benchmarks."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any

import typer
from filelock import FileLock, Timeout

from napari_pluto.cli.options import given_embedding
from napari_pluto.cli.terminal import aligned, say
from napari_pluto.cli.training.options import CLUSTER, optional, steps_option, with_options
from napari_pluto.cli.training.terminal import print_and_save, terminal_reporter
from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import find_head

app = typer.Typer(
    help="Run one of the paper's benchmarks on its data set's download. The same command resumes a stopped run.",
    rich_markup_mode=None,
)


def _add_command(name: str, runner: str, about: str, *shared: str, **own: Any) -> None:
    @app.command(name, help=about)
    @with_options(
        *shared,
        "device",
        steps=steps_option("The steps of each head's training. [default: the recipe's]"),
        recipe=optional(Path, "A changed copy of the benchmark's TOML file."),
        **own,
    )
    def command(
        download: Annotated[Path, typer.Argument(help="The folder in which the official download was unpacked.")],
        out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the head, the table and the JSON.")],
        allows_partial: Annotated[
            bool,
            typer.Option("--partial", help="Run on part of the data set. The scores are then not the benchmark's."),
        ] = False,
        **options: Any,
    ) -> None:
        _run(name, runner, download, out, allows_partial=allows_partial, **options)


_HEAD = optional(str, "Score this head, by name or file, and train none.")
_PATCH_SIZE = optional(int, "[default: the recipe's, or another backbone's own]")
_add_command(
    "glas",
    "pluto_training.paper.glas:run_glas",
    "Glands: Dice and IoU, and the challenge's F1, object Dice and Hausdorff distance.",
    "architecture",
    head=_HEAD,
)
_add_command(
    "pannuke",
    "pluto_training.paper.pannuke:run_pannuke",
    "Nuclei in five classes: bPQ and mPQ over the three official splits.",
    "architecture",
    head=_HEAD,
)
_add_command(
    "crc-100k",
    "pluto_training.paper.crc:run_crc",
    "Nine colorectal tissues, by a linear head: accuracy and balanced accuracy.",
    "backbone",
    patch_size=_PATCH_SIZE,
)
_add_command(
    "camelyon17",
    "pluto_training.paper.camelyon:run_camelyon",
    "Lymph-node metastases (WILDS), by a linear head: accuracy at a hospital that it has not seen.",
    "backbone",
    patch_size=_PATCH_SIZE,
)
_add_command(
    "nsclc",
    "pluto_training.paper.nsclc:run_nsclc",
    "TCGA lung cancer, LUAD against LUSC, by AdditiveMIL: F1 and AUROC.",
    *("backbone", "patch_size", *CLUSTER),
    embeddings=optional(Path, "The --out of 'embed', to reuse. [default: --out/embeddings]", metavar="DIR"),
)


def _run(
    name: str,
    runner: str,
    download: Path,
    out: Path,
    head: str | None = None,
    backbone: str | None = None,
    patch_size: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> None:
    from pluto_training.paper.benchmark import BenchmarkRun
    from pluto_training.paper.report import notes, table_rows, write_json

    options["head"] = None if head is None else find_head(head)
    options["embedding"] = given_embedding(backbone, patch_size)
    if out.is_file():
        raise PlutoError(f"--out is the file {out}. Give a folder.")
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / ".benchmark.lock").acquire(blocking=False)
    except Timeout as error:
        raise PlutoError(f"Another benchmark is running in {out}. Wait for it, or give another --out.") from error
    with lock, terminal_reporter(out, workers, scheduler) as reporter:
        run = BenchmarkRun(name, download, out, reporter=reporter, **options)
        result = resolve_name(runner)(run)
    write_json(out / f"{result.name}.json", result)
    print_and_save(out / f"{result.name}.txt", "\n".join([aligned(table_rows(result)), "", *notes(result)]))
    say(f"The scores are in {out / result.name}.json.")
