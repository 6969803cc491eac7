"""`train` and `evaluate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from napari_pluto.cli.describe import describe_head, describe_scores
from napari_pluto.cli.terminal import AsJson, Device, Mpp, QualityName, progress_bar, require_suffix, say
from napari_pluto.models.cards import SUFFIX, find_head
from napari_pluto.models.quality import find_quality

app = typer.Typer(help="Train a head on the frozen backbone.", rich_markup_mode=None)

Data = Annotated[Path, typer.Argument(help="A folder with images/ and instances/.")]


@app.command()
def nuclei(
    data: Annotated[
        Path, typer.Argument(help="A folder with images/ and instances/, or the root of a recipe's paths.")
    ],
    out: Annotated[Path, typer.Option(help="The head to write: NAME.safetensors.")],
    recipe: Annotated[Path | None, typer.Option(help="A TOML file of settings.")] = None,
    start_from: Annotated[str | None, typer.Option(help="A head to carry on from, by name or file.")] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="The schedule is stretched to this length.")] = None,
    mpp: Mpp = None,
    device: Device = "auto",
) -> None:
    """Train a nuclei head. The same command resumes a run that was stopped."""
    from pluto_training.recipe import default_recipe, overridden, read_recipe

    require_suffix(out.name, SUFFIX, "--out")
    start = find_head(start_from) if start_from else None
    given = read_recipe(recipe) if recipe else None

    from napari_pluto.models.device import choose_device
    from pluto_training.loop import Step
    from pluto_training.nuclei import train_nuclei

    settings = given or default_recipe(on_cpu=choose_device(device).type == "cpu", is_tuning=start is not None)
    settings = overridden(settings, steps, mpp)
    with progress_bar() as bar:
        task = bar.add_task("Training", total=settings.schedule.steps)

        def on_step(step: Step) -> None:
            bar.update(task, completed=step.number, description=f"Training, loss {step.loss:.3f}")
            for name, scores in (step.validation or {}).items():
                say(f"Step {step.number} of {step.total}, {name}: {describe_scores(scores)}")

        card = train_nuclei(data, out, settings, start, device, on_step)
    if settings.test:
        from pluto_training.evaluate import add_test_scores

        say("Scoring the test sets")
        card = add_test_scores(out, data, settings.test, device)
    print(describe_head(out, card))


def evaluate(
    head: Annotated[str, typer.Argument(help="A head's name or file.")],
    data: Data,
    as_json: AsJson = False,
    mpp: Mpp = None,
    device: Device = "auto",
    quality: QualityName = "balanced",
) -> None:
    """Score a head's outlines against labelled images: PQ, AJI, Dice, IoU and F1."""
    from napari_pluto.inference.segment import warm_segmenter
    from pluto_training.datasets import read_samples

    head_file, samples = find_head(head), read_samples(data, mpp)
    segmenter = warm_segmenter(head_file, device, quality=find_quality(quality))

    from pluto_training.evaluate import evaluate as score

    with progress_bar() as bar:
        scores = score(segmenter, bar.track(samples, description="Scoring"))
    print(json.dumps(scores | {"images": len(samples)}) if as_json else describe_scores(scores))
