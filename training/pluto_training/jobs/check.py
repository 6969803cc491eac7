"""Checking a job's data in a separate process, so that the viewer neither stalls nor grows."""

import json
import subprocess
import sys
from contextlib import redirect_stdout, suppress

from napari_pluto.errors import PlutoError
from napari_pluto.log import explain
from napari_pluto.progress import SILENT, Progress
from napari_pluto.wording import set_interface
from pluto_training.common.reporter import library_warnings
from pluto_training.jobs.kind import JobKind, JobSettings
from pluto_training.jobs.kinds import find_kind

_POLL_SECONDS = 0.05


def check_in_process(kind: JobKind, settings: JobSettings, progress: Progress = SILENT) -> list[str]:
    """Return the check's warnings. Raises a `PlutoError` if the job would fail."""
    command = [sys.executable, "-P", "-m", __name__, kind.name, json.dumps(settings.model_dump(mode="json"))]
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, creationflags=flags) as process:
        try:
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    printed, _ = process.communicate(timeout=_POLL_SECONDS)
                progress.check()
        finally:
            process.kill()
    if process.returncode:
        raise PlutoError("The check of the data ended unexpectedly, perhaps for lack of memory.")
    fault, warnings = json.loads(printed)
    if fault:
        raise PlutoError(fault)
    return warnings


class _Warnings(Progress):
    def __init__(self) -> None:
        self.texts: dict[str, None] = {}

    def warn(self, text: str) -> None:
        self.texts[text] = None


def _check(kind: JobKind, settings: str) -> tuple[str, list[str]]:
    found = _Warnings()
    with library_warnings(found.warn, print), redirect_stdout(sys.stderr):
        try:
            kind.check(kind.settings.model_validate(json.loads(settings)), found)
        except Exception as error:
            return explain(error), []
    return "", [*found.texts]


if __name__ == "__main__":
    set_interface("viewer")
    json.dump(_check(find_kind(sys.argv[1]), sys.argv[2]), sys.stdout)
