"""The commands, and one line for each mistake. Commands import what they need, so `--help` is quick."""

import io
import logging
import sys
import warnings
from typing import Any

import typer

from napari_pluto.cli import (
    annotations,
    classify,
    dataset,
    describe,
    doctor,
    embed,
    figure,
    project,
    score,
    segment,
    viewer,
)
from napari_pluto.cli.terminal import say
from napari_pluto.cli.training import benchmark, jobs, pretrain, train
from napari_pluto.cli.wildcards import expand_wildcards
from napari_pluto.log import explain
from napari_pluto.models.runtime.start_up import own_the_process
from napari_pluto.wording import worded_for

app = typer.Typer(
    help="Whole-slide pathology analysis. For research, not diagnosis.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    viewer.demo,
    viewer.view,
    describe.info,
    describe.heads,
    doctor.doctor,
    segment.segment,
    embed.embed,
    classify.classify,
    score.score,
    figure.figure,
    project.export,
    annotations.annotations,
    dataset.dataset,
    pretrain.pretrain,
    train.evaluate,
    train.compare,
):
    app.command()(command)
app.add_typer(train.app, name="train")
app.add_typer(project.app, name="project")
app.add_typer(jobs.app, name="job")
app.add_typer(benchmark.app, name="benchmark")


def main() -> None:
    own_the_process()
    if isinstance(sys.stdout, io.TextIOWrapper):  # On Windows, a file would get a code page that lacks most letters.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    # These log the faults that we go on to report in one line.
    for library in ("tifffile", "huggingface_hub", "pooch"):
        logging.getLogger(library).addHandler(logging.NullHandler())
    warnings.showwarning = _show_warning
    try:
        with worded_for("shell"):
            sys.exit(app(expand_wildcards(sys.argv[1:]) or ["--help"], standalone_mode=False))
    except typer.TyperException as error:
        say(f"Error: {' '.join(error.format_message().split())} See --help.")
        sys.exit(2)
    except Exception as error:
        say(f"Error: {explain(error)}")
        sys.exit(1)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    say(f"Warning: {message}")
