"""Training nuclei and gland heads as the panel and `train` ask for it. Free of torch."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import find_head_of_kind
from napari_pluto.models.instances.card import (
    ARCHITECTURE_NAMES,
    Architecture,
    HeadCard,
    InstanceKind,
    read_card,
    require_architecture,
)
from napari_pluto.progress import SILENT, Progress
from pluto_training.common.recipe_files import Tables, laid_over, read_tables, recipe_faults
from pluto_training.instances.default_recipes import default_tables
from pluto_training.instances.recipe import InstanceRecipe, inherited, overridden
from pluto_training.jobs.kind import Chooser, JobKind, JobSettings


class NucleiSettings(JobSettings):
    """What is left at None comes from the recipe, or else suits the device and the head."""

    kind: ClassVar[InstanceKind] = "nuclei"

    data: Path = Field(title="Data set")
    """An exported data set, or any folder with images/ and instances/."""
    start_from: Annotated[Path | None, Chooser("head", "nuclei")] = Field(None, title="Start from")
    """The head to fine-tune. With none, a new one is trained, which takes far more data and time."""
    steps: PositiveInt | None = None
    """By default, fine-tuning takes under five minutes on two cores."""
    architecture: Architecture | None = Field(
        None, json_schema_extra={str(name): title for name, title in ARCHITECTURE_NAMES.items()}
    )
    """Of a new head. A tuned head keeps that of the one it starts from."""
    pyramid: Literal["adapter", "plain"] | None = Field(
        None, json_schema_extra={"adapter": "ViT-Adapter", "plain": "Plain feature pyramid"}
    )
    """What a new Mask R-CNN or Mask2Former reads: a ViT-Adapter, or a plain feature pyramid."""
    backbone: str | None = None
    """A hub id, a timm name or a file. By default, that of the head to start from, which is moved onto any other."""
    mpp: float | None = Field(None, ge=0.05, le=100, title="Microns per pixel")
    """The images' resolution. An exported data set records its own."""
    hold_out: float | None = Field(None, ge=0, le=0.5, title="Held-out share")
    """About this share of the objects is only scored. At 0 the head learns from all, and gets no score."""
    classes: str | None = None
    """Names for the values 1, 2, ... in classes/, between commas, or "none". An exported data set has its own."""
    learning_rate: PositiveFloat | None = None
    batch_size: int | None = Field(None, ge=2, le=4096)
    seed: int | None = Field(None, ge=0, lt=2**32)
    recipe: Annotated[Path | None, Chooser("file", "*.toml")] = None
    """A TOML file with any other settings."""


class GlandsSettings(NucleiSettings):
    kind: ClassVar[InstanceKind] = "glands"

    start_from: Annotated[Path | None, Chooser("head", "glands")] = Field(None, title="Start from")
    """The head to fine-tune. With none, a new one is trained, which takes far more data and time."""


def recipe_of(job: NucleiSettings, on_cpu: bool) -> InstanceRecipe:
    """The job's own settings, over its recipe's, over the defaults.

    A recipe means the same on every device, and one with a schedule of its own takes none of fine-tuning's defaults.
    """
    start, written = start_card(job), read_tables(job.recipe) if job.recipe else {}
    if written.get("kind", job.kind) != job.kind:
        raise PlutoError(f"The recipe's kind is {written['kind']}, not {job.kind}. Choose the one that it is for.")
    with recipe_faults(job.recipe):
        architecture = job.architecture or InstanceRecipe.model_validate(_only(written, "architecture")).architecture
    if start:
        _refuse_changes(start, job.architecture or written.get("architecture"), job.pyramid)
        architecture = start.architecture
        written.pop("network", None)
    elif job.pyramid and architecture == "hover":
        raise PlutoError("A HoVer head has no pyramid. Leave that out, or choose mask-rcnn or mask2former.")
    require_architecture(architecture)
    sets_pace = "schedule" in written
    defaults = default_tables(job.kind, architecture, on_cpu or job.recipe is not None, bool(start) and not sets_pace)
    if start:
        defaults.pop("watershed", None)
    if sets_pace:
        del defaults["schedule"]
    with recipe_faults(job.recipe):
        recipe = InstanceRecipe.model_validate(laid_over(defaults, written, _own_tables(job)))
    recipe = overridden(recipe, job.steps, job.mpp)
    if not recipe.description and job.start_from:
        description = f"Fine-tuned from {job.start_from.stem} on {job.data.resolve().name}."
        recipe = recipe.model_copy(update={"description": description})
    return inherited(recipe, start) if start else recipe


def start_card(job: NucleiSettings) -> HeadCard | None:
    return read_card(find_head_of_kind(job.start_from, job.kind)) if job.start_from else None


def _refuse_changes(start: HeadCard, architecture: str | None, pyramid: str | None) -> None:
    if architecture not in (None, start.architecture) or pyramid not in (None, getattr(start.network, "pyramid", None)):
        raise PlutoError(
            f"The head to start from is a {ARCHITECTURE_NAMES[start.architecture]}, and tuning keeps its network. "
            "Leave out the architecture and the pyramid, or start from no head."
        )


def _own_tables(job: NucleiSettings) -> Tables:
    given = job.model_dump(exclude_none=True)
    tables = _only(given, "architecture", "backbone", "hold_out")
    tables["schedule"] = _only(given, "learning_rate", "batch_size", "seed")
    tables["network"] = _only(given, "pyramid")
    if names := (job.classes or "").strip():
        tables["classes"] = () if names.lower() == "none" else [name.strip() for name in names.split(",")]
    return tables


def _only(tables: Tables, *names: str) -> Tables:
    return {name: tables[name] for name in names if name in tables}


def check(job: NucleiSettings, progress: Progress = SILENT) -> str:
    from pluto_training.common.datasets import count_objects
    from pluto_training.instances.training_data import read_training_data

    data = read_training_data(job.data, recipe_of(job, on_cpu=True), start_card(job), progress)
    objects = sum(count_objects(sample) for part in data.parts for sample in part.split.training)
    classes = f" in {len(data.classes)} classes" if len(data.classes) > 1 else ""
    return f"{objects:,} {job.kind}{classes} to learn from. Held out: {data.about_held_out}."


NUCLEI = JobKind(
    "nuclei",
    "Nuclei",
    NucleiSettings,
    up_front=("data", "start_from", "steps"),
    checker=f"{__name__}:check",
    runner="pluto_training.instances.tuning:run_job",
    head_kind="nuclei",
    evaluator="pluto_training.instances.scoring.command:evaluate_head",
    settled_by_start=("architecture", "pyramid"),
)
GLANDS = replace(NUCLEI, name="glands", title="Glands", settings=GlandsSettings, head_kind="glands")
