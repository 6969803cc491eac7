"""The `pretrain` command."""

import signal
import threading
from pathlib import Path
from typing import Annotated

import typer

from napari_pluto.cli.terminal import Device, Mpp, say

_STOPPED = 130


def pretrain(
    data: Annotated[
        list[Path], typer.Argument(help="Slides, CSV lists, and folders of slides or images at any depth.")
    ],
    out: Annotated[Path, typer.Option(help="The run's folder. Given again, the run carries on.")],
    backbone: Annotated[
        str | None, typer.Option(metavar="ID|FILE", help="The weights to start from, or 'scratch'.")
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Schedules and warm-ups scale with it.")] = None,
    recipe: Annotated[
        Path | None, typer.Option(help="A TOML file, or pretrain-cpu, pretrain-gpu or pretrain-paper.")
    ] = None,
    probe: Annotated[
        Path | None, typer.Option(help="Labelled tiles, one folder a class, that pick the backbone to keep.")
    ] = None,
    probe_validation: Annotated[
        Path | None, typer.Option(help="Other such tiles, to score the probe on. By default, a part of the first.")
    ] = None,
    annotated_share: Annotated[
        float | None, typer.Option(min=0, max=1, help="The share of slides' tiles that lie on their annotations.")
    ] = None,
    mpp: Mpp = None,
    device: Device = "auto",
) -> None:
    """Pretrain the backbone on unlabelled tissue, and write OUT/backbone.safetensors."""
    from pluto_training.job_folder import LOG_FILE
    from pluto_training.job_log import Log
    from pluto_training.job_report import Reporter, Stopped
    from pluto_training.pretraining.plan import Changes, Plan, find_recipe, make_plan, settled_recipe
    from pluto_training.pretraining.ranks import launched_ranks
    from pluto_training.pretraining.survey import survey

    def plan_for(on_cpu: bool) -> Plan:
        changes = Changes(backbone, steps, probe, probe_validation, annotated_share)
        return make_plan(data, settled_recipe(find_recipe(recipe, on_cpu), changes, out), mpp)

    # Torch is slow to import, so the mistakes that do not depend on the device come first.
    is_first = launched_ranks().own == 0
    if is_first:
        say(survey(plan_for(on_cpu=True)))

    from napari_pluto.models.device import choose_device
    from pluto_training.pretraining import pretrain as pretraining

    plan = plan_for(on_cpu=choose_device(device).type == "cpu")
    reporter = Reporter(out, Log(out / LOG_FILE, say).narrate) if is_first else None
    stopping = reporter.stopping if reporter else threading.Event()

    def ask_to_stop(number: int, frame: object) -> None:
        stopping.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A second Ctrl-C does not wait.

    usual = {number: signal.signal(number, ask_to_stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        outcome = pretraining.pretrain(plan, out, device, stopping, reporter)
    except Stopped:
        if reporter:
            say("Stopped. The same command carries on.")
        raise typer.Exit(_STOPPED) from None
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
    if reporter:
        say(f"{outcome.verdict}\nWrote {out / outcome.made}")
