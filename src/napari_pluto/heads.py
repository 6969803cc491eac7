"""The public functions `list_heads` and `train`."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_pluto.errors import PlutoError
from napari_pluto.kinds import HEAD_KINDS
from napari_pluto.models import cards
from napari_pluto.progress import OnProgress, progress_for
from napari_pluto.wording import option
from pluto_training.common.reporter import Reporter

if TYPE_CHECKING:
    from pandas import DataFrame

_COLUMNS = ("name", "kind", "classes", "description", "licence", "limits", "scores", "path")


def list_heads(kind: str | None = None) -> "DataFrame":
    """The shipped heads and your own, one a row. A damaged file is named in a warning."""
    import pandas as pd

    if kind not in (None, *HEAD_KINDS):
        raise PlutoError(f"There is no kind of head called '{kind}'. Give one of: {', '.join(HEAD_KINDS)}.")
    rows = []
    for path in cards.list_heads(kind):
        try:
            rows.append({**dict(cards.read_any_card(path)), "name": path.stem, "path": str(path)})
        except PlutoError as error:
            warnings.warn(str(error), stacklevel=2)
    return pd.DataFrame(rows, columns=_COLUMNS)


@dataclass(frozen=True)
class TrainedHead:
    """What `train` gives. It serves wherever a head's file does."""

    path: Path
    verdict: str
    before: Mapping[str, float]
    after: Mapping[str, float]
    """Scores on the held-out part: of the head that it started from, if any, and of this one."""
    is_worse: bool
    report: Path | None = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.path)


class _CallbackReporter(Reporter):
    def __init__(self, folder: Path, on_progress: OnProgress | None) -> None:
        super().__init__(folder)
        self._progress = progress_for(on_progress)

    def stage(self, title: str, done: int = 0, total: int = 0) -> None:
        self._progress.stage(title, done, total)

    def step(self, number: int, total: int, losses: Mapping[str, float], title: str = "Training") -> None:
        self.stage(title, number, total)


def train(
    kind: str,
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    on_progress: OnProgress | None = None,
    **options: Any,
) -> TrainedHead:
    """Train a head of a kind: nuclei, glands, cell-types, regions, tiles or mil. `out` is its .safetensors file.

    The options are those of `napari-pluto train KIND`, such as `start_from`, `steps`, `mpp` and `recipe`.
    The same call resumes a run that was stopped.
    """
    from pluto_training.jobs.command import train_head
    from pluto_training.jobs.kinds import find_kind

    if (job := find_kind(kind)).head_kind not in HEAD_KINDS:
        raise PlutoError(f"A {kind} job makes no head. Give {option('kind')} one of: {', '.join(HEAD_KINDS)}.")
    out = Path(out)
    paths = {name: os.fspath(value) for name, value in options.items() if isinstance(value, os.PathLike)}
    reporter = _CallbackReporter(out.parent / f"{out.stem}.runs", on_progress)
    outcome = train_head(job, options | paths | {"data": Path(data)}, out, reporter)
    report = out.parent / outcome.report if outcome.report else None
    return TrainedHead(out, outcome.verdict, outcome.before, outcome.after, outcome.is_worse, report)
