"""What a run is asked to do, checked and settled before any training. Free of torch."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, islice
from pathlib import Path
from typing import Any

from napari_pluto.analysis.resolution import with_given_mpp
from napari_pluto.errors import PlutoError
from napari_pluto.models.backbone.embedding_settings import DEFAULT_BACKBONE, backbone_identity
from napari_pluto.models.backbone.files import canonical_name
from napari_pluto.models.backbone.starting_weights import REPOSITORY
from napari_pluto.models.cards import Record
from napari_pluto.progress import QUIET, Progress
from napari_pluto.slide.listing import ListedSlide
from napari_pluto.slide.opening import open_slide
from napari_pluto.versioned import read_versioned, write_versioned
from napari_pluto.wording import valid_unicode
from pluto_training.common.recipe_files import RECIPES_DIR, Tables, laid_over, read_tables, recipe_faults
from pluto_training.pretraining.data.finding import TissueFile, find_tissue_files
from pluto_training.pretraining.probe_tiles import ProbePlan, plan_probe
from pluto_training.pretraining.recipe import SCRATCH, PretrainRecipe
from pluto_training.pretraining.run_files import CHECKPOINT_FILE, RUN_FILE

FORMAT_VERSION = 1
_FREE_TO_CHANGE: dict[str, Any] = {
    **dict.fromkeys(("description", "licence", "start"), True),
    "schedule": {"steps", "at_once", "precision", "checkpoint_seconds"},
    "probe": {"times"},
}


@dataclass(frozen=True)
class Changes:
    """What a command line or a form sets, over the recipe."""

    backbone: str | None = None
    steps: int | None = None
    probe: Path | None = None
    probe_validation: Path | None = None
    annotated_share: float | None = None


def find_recipe(name: Path | None, on_cpu: bool) -> Path:
    """A file, or a shipped recipe's name. By default, the one for the device."""
    name = name or Path("pretrain-cpu" if on_cpu else "pretrain-gpu")
    shipped = RECIPES_DIR / f"{name.stem}.toml"
    return shipped if not name.is_file() and len(name.parts) == 1 and shipped.is_file() else name


def _read_with_base(path: Path) -> Tables:
    """`base` names a shipped recipe, for the settings that the file leaves out."""
    tables = read_tables(path)
    if (base := tables.pop("base", None)) is None:
        return tables
    shipped = {each.stem: each for each in sorted(RECIPES_DIR.glob("pretrain-*.toml"))}
    if (name := str(base).strip().lower().removesuffix(".toml")) not in shipped:
        raise PlutoError(f"{path.name} names a base that is not shipped. Give one of {', '.join(shipped)}.")
    return laid_over(read_tables(shipped[name]), tables)


def settled_recipe(path: Path, changes: Changes, folder: Path | None = None) -> PretrainRecipe:
    """`folder` is the run's, if it may have begun."""
    with recipe_faults(path):
        fields = PretrainRecipe.model_validate(_read_with_base(path)).model_dump()
    start = (changes.backbone or fields["start"] or _usual_start(folder)).strip()
    fields["start"] = SCRATCH if start.lower() == SCRATCH else canonical_name(start)
    if changes.steps:
        fields["schedule"]["steps"] = changes.steps
    if changes.probe:
        fields["probe"] |= {"train": str(changes.probe.resolve()), "validation": ""}
    if changes.probe_validation:
        fields["probe"]["validation"] = str(changes.probe_validation.resolve())
    if fields["probe"]["validation"] and not fields["probe"]["train"]:
        raise PlutoError("The probe has tiles to score, but none to learn from. Give it those too.")
    if changes.annotated_share is not None:
        fields["tiles"]["annotated_share"] = changes.annotated_share
    with recipe_faults(None):
        return PretrainRecipe.model_validate(fields)


def _usual_start(folder: Path | None) -> str:
    """A run that began on the starting weights carries on from there, though they are not the default."""
    if folder and (folder / CHECKPOINT_FILE).exists() and _read_record(folder).recipe.get("start") == REPOSITORY:
        return REPOSITORY
    return DEFAULT_BACKBONE


@dataclass(frozen=True)
class Plan:
    recipe: PretrainRecipe
    paths: list[list[Path]]
    """The paths of each source."""
    weights: list[float]
    mpps: list[float | None]
    probe: ProbePlan | None

    def files(self, source: int) -> Iterator[TissueFile]:
        """A source's files, without those on which the probe is scored."""
        folder, scored = None, set[Path]()
        if probe := self.probe:  # Its pictures may be links to the data's.
            folder = probe.scored_folder.resolve()
            scored = {each.resolve() for each in compress(probe.pictures, probe.is_held_out)}
        for path in self.paths[source]:
            yield from (each for each in find_tissue_files(path, folder) if not scored or each.real_path not in scored)

    def files_with_mpp(self, source: int, progress: Progress) -> Iterator[TissueFile]:
        """A source's files, each with the resolution that it is read at. A given one applies as it does in a cohort."""
        settled = {}
        if given := self.mpps[source]:
            progress.stage("Reading the files' resolutions")
            # Pictures that record no resolution may be millions, so one stands for them all.
            plain = islice((each for each in self.files(source) if not _may_have_mpp(each)), 1)
            listed = [ListedSlide(each.path, each.mpp) for each in (*filter(_may_have_mpp, self.files(source)), *plain)]
            for each in with_given_mpp(listed, given, progress):
                settled[each.path] = each.mpp or open_slide(each.path, progress=QUIET).mpp
        for found in self.files(source):
            yield replace(found, mpp=settled.get(found.path, given)) if given else found


def _may_have_mpp(found: TissueFile) -> bool:
    return bool(found.mpp) or found.path.suffix.lower() not in (".png", ".jpg", ".jpeg")


def make_plan(data: Sequence[Path], recipe: PretrainRecipe, mpp: float | None) -> Plan:
    data = [path.expanduser().resolve() for path in data]
    if recipe.train and len(data) > 1:
        raise PlutoError("The recipe names its own sources, so give just the one DATA folder that holds them.")
    probe = plan_probe(recipe.probe, data[0]) if recipe.probe.train else None
    paths = [[data[0] / source.path] for source in recipe.train] or [data]
    weights = [source.weight for source in recipe.train] or [1.0]
    plan = Plan(recipe, paths, weights, [mpp or source.mpp for source in recipe.train] or [mpp], probe)
    for source, some in enumerate(paths):
        for path in some:
            next(find_tissue_files(path), None)  # It says if the path is missing.
        if not next(plan.files(source), None):
            besides = " besides those that the probe scores" if probe else ""
            raise PlutoError(f"{some[0]} holds no slides or images{besides}. Give a folder that does.")
    return plan


class _RunRecord(Record):
    format_version: int = FORMAT_VERSION
    key: str
    """Only this and the recipe's start are read back. The rest is for the user."""
    data: list[Any]
    recipe: dict[str, Any]


def _read_record(folder: Path) -> _RunRecord:
    return read_versioned(folder / RUN_FILE, _RunRecord, FORMAT_VERSION, "Give another folder.")


def claim_folder(folder: Path, plan: Plan, has_learnt: bool) -> None:
    """Record the plan in the run's folder. A folder with a checkpoint refuses a different plan."""
    start = plan.recipe.start
    settled = plan.recipe.model_dump(mode="json", exclude=_FREE_TO_CHANGE, exclude_defaults=True)
    facts = [{name: value for name, value in settled.items() if value != {}}, plan.paths, plan.mpps]
    key = hashlib.sha256(
        json.dumps([*facts, start == SCRATCH or backbone_identity(start)], default=str).encode()
    ).hexdigest()
    if has_learnt and _read_record(folder).key != key:
        raise PlutoError(f"{folder} holds a run with other data or settings. Give those again, or another folder.")
    data = [valid_unicode(str(each)) for some in plan.paths for each in some]
    write_versioned(folder / RUN_FILE, _RunRecord(key=key, data=data, recipe=plan.recipe.model_dump()))
