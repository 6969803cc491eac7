"""Every kind of job: our own, and those that other packages offer under the entry point `napari_pluto.jobs`."""

import warnings
from functools import cache
from importlib.metadata import entry_points
from itertools import chain
from pkgutil import resolve_name

from napari_pluto.errors import PlutoError, one_line
from pluto_training.jobs.kind import JobKind

_OWN: tuple[str, ...] = (
    # In the order that the panel lists them.
    "pluto_training.instances.job:NUCLEI",
    "pluto_training.instances.job:GLANDS",
    "pluto_training.cell_types.job:CELL_TYPES",
    "pluto_training.maps.job:REGIONS",
    "pluto_training.tiles.settings:TILES",
    "pluto_training.mil.settings:MIL",
    "pluto_training.pretraining.job:PRETRAIN",
)


@cache
def offered_kinds() -> dict[str, JobKind]:
    """The kinds that other packages add."""
    kinds: list[JobKind] = []
    for entry in entry_points(group="napari_pluto.jobs"):
        try:
            kinds.append(entry.load())
        except Exception as error:  # Another package's fault must not take our own kinds away.
            warnings.warn(f"The kind of job '{entry.name}' cannot be loaded ({one_line(error)}).", stacklevel=2)
    return {kind.name: kind for kind in kinds}


def job_kinds() -> dict[str, JobKind]:
    return {kind.name: kind for kind in map(resolve_name, _OWN)} | offered_kinds()


def find_kind(name: str) -> JobKind:
    """Kinds are imported only until it is found, so that a job's process starts sooner."""
    for kind in chain(offered_kinds().values(), map(resolve_name, _OWN)):
        if kind.name == name:
            return kind
    raise PlutoError(f"There is no kind of job called '{name}'. Give one of: {', '.join(job_kinds())}.")
