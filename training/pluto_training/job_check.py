"""Checking a job's data in a process of its own, which spares a viewer the memory and the stalls."""

import json
import subprocess
import sys
import warnings
from contextlib import redirect_stdout, suppress

from napari_pluto.errors import Check, PlutoError, one_line
from pluto_training.job_kind import JobKind, JobSettings
from pluto_training.job_kinds import find_kind

_POLL_SECONDS = 0.05


def doubts_about(kind: JobKind, settings: JobSettings, check: Check = lambda: None) -> list[str]:
    """The warnings of the kind's check. What would make the job fail is a `PlutoError`. `check` raises to cancel."""
    command = [sys.executable, "-P", "-m", __name__, kind.name, json.dumps(settings.model_dump(mode="json"))]
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, creationflags=flags) as process:
        try:
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    printed, _ = process.communicate(timeout=_POLL_SECONDS)
                check()
        finally:
            process.kill()
    if process.returncode:
        raise PlutoError("The check of the data ended unexpectedly, perhaps for lack of memory.")
    fault, doubts = json.loads(printed)
    if fault:
        raise PlutoError(fault)
    return doubts


def _answer(kind: JobKind, settings: str) -> tuple[str, list[str]]:
    with warnings.catch_warnings(record=True, action="always") as caught, redirect_stdout(sys.stderr):
        try:
            kind.check(kind.settings.model_validate(json.loads(settings)))
        except Exception as error:
            return one_line(error), []
    return "", [*dict.fromkeys(str(each.message) for each in caught if each.category is UserWarning)]


if __name__ == "__main__":
    json.dump(_answer(find_kind(sys.argv[1]), sys.argv[2]), sys.stdout)
