"""The `pretrain` command."""

import signal
from pathlib import Path
from typing import Annotated, Any

import typer

from napari_pluto.cli.terminal import STOPPED_CODE, TERMINAL, say
from napari_pluto.cli.training.options import optional, steps_option, with_options


@with_options(
    "mpp",
    "device",
    backbone=optional(str, "The weights to start from, or 'scratch'.", metavar="ID|FILE"),
    steps=steps_option("Schedules and warm-ups scale with it."),
    recipe=optional(Path, "A TOML file, or pretrain-cpu, pretrain-gpu or pretrain-paper."),
    probe=optional(Path, "Labelled tiles, one folder a class, that pick the backbone to keep."),
    probe_validation=optional(Path, "Other such tiles, to score the probe on. By default, a part of the first."),
    annotated_share=optional(float, "The share of slides' tiles that lie on their annotations.", min=0, max=1),
)
def pretrain(
    data: Annotated[
        list[Path], typer.Argument(help="Slides, CSV lists, and folders of slides or images at any depth.")
    ],
    out: Annotated[Path, typer.Option(help="The run's folder. Given again, the run carries on.")],
    **options: Any,
) -> None:
    """Pretrain the backbone on unlabelled tissue, and write OUT/backbone.safetensors."""
    from pluto_training.common.reporter import Reporter, Stopped
    from pluto_training.jobs.command import settings_from_options
    from pluto_training.jobs.folder import LOG_FILE
    from pluto_training.jobs.folder_reporter import FolderReporter
    from pluto_training.jobs.log import Log
    from pluto_training.pretraining.job import PRETRAIN
    from pluto_training.pretraining.ranks import launched_ranks

    settings = settings_from_options(PRETRAIN, options | {"data": data[0], "more_data": data[1:]})
    reporter = Reporter(out)
    if is_first := launched_ranks().own == 0:  # Of several processes, only the first checks and writes.
        say(PRETRAIN.check(settings, TERMINAL))
        reporter = FolderReporter(out, Log(out / LOG_FILE, say).narrate)

    def ask_to_stop(number: int, frame: object) -> None:
        reporter.stopping.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A second Ctrl-C does not wait.

    usual = {number: signal.signal(number, ask_to_stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        outcome = PRETRAIN.run(settings, reporter)
    except Stopped:
        if is_first:
            say("Stopped. The same command carries on.")
        raise typer.Exit(STOPPED_CODE) from None
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
    if is_first:
        say(f"{outcome.verdict}\nWrote {out / outcome.made}")
