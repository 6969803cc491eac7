"""Running a job: here, or in a process of its own that outlives whoever started it."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from napari_pluto.errors import PlutoError
from napari_pluto.log import explain
from napari_pluto.wording import set_interface
from pluto_training.common.reporter import Stopped, library_warnings
from pluto_training.jobs.folder import (
    ENDING_FILE,
    LOCK_FILE,
    LOG_FILE,
    SETTINGS_FILE,
    STARTING_FILE,
    STOP_FILE,
    Ending,
    TrainingJob,
    read_job,
)
from pluto_training.jobs.folder_reporter import FolderReporter
from pluto_training.jobs.log import Log

_LOCK_SECONDS = 10
_GRACE_SECONDS, _GRACE_BEFORE_TRAINING_SECONDS = 15, 2
_POLL_SECONDS = 0.05


def launch(job: TrainingJob) -> "subprocess.Popen[bytes]":
    """Start or resume the job, and return at once."""
    _require_idle(job)
    (job.folder / STARTING_FILE).touch()
    for name in (STOP_FILE, ENDING_FILE):
        (job.folder / name).unlink(missing_ok=True)
    # On Windows the job gets a hidden console. Without one, Python's launcher would open a visible window.
    flags = 0
    if sys.platform == "win32":
        flags = (
            subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.BELOW_NORMAL_PRIORITY_CLASS
        )
    try:
        with (job.folder / LOG_FILE).open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", __name__, job.folder],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # Threads that spin while they wait would take the viewer's share of the cores.
                env={"OMP_WAIT_POLICY": "PASSIVE"} | dict(os.environ) | {"PYTHONIOENCODING": "utf-8"},
                start_new_session=True,
                creationflags=flags,
            )
    except OSError:
        (job.folder / STARTING_FILE).unlink()
        raise
    threading.Thread(target=_reap, args=(job, process), daemon=True).start()
    return process


def stop(job: TrainingJob) -> None:
    """Ask with a file, which works on every system, and from another machine that shares the folder."""
    (job.folder / STOP_FILE).touch()


def run_here(job: TrainingJob, echo: Callable[[str], None] = lambda text: None) -> Ending:
    """Run or resume the job in this process."""
    _require_idle(job)
    (job.folder / STOP_FILE).unlink(missing_ok=True)
    return _run(job, echo)


def delete_job(job: TrainingJob) -> None:
    _require_idle(job)
    (job.folder / SETTINGS_FILE).unlink()  # This goes first, so that a half-deleted folder is not taken for a job.
    shutil.rmtree(job.folder)


def _require_idle(job: TrainingJob) -> None:
    if job.status().is_active:
        raise PlutoError(f"{job.name} is running already.")


def _reap(job: TrainingJob, process: "subprocess.Popen[bytes]") -> None:
    if process.wait() and (job.folder / STARTING_FILE).exists():
        with suppress(OSError):
            job.end(Ending(state="failed", cause="Its process could not start. The log may say why."))
            (job.folder / STARTING_FILE).unlink()


def _run(job: TrainingJob, echo: Callable[[str], None]) -> Ending:
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(job.folder / LOCK_FILE, timeout=_LOCK_SECONDS))
        except Timeout as error:
            raise PlutoError(f"{job.name} is running already.") from error
        for path in (job.folder / ENDING_FILE, job.folder / STARTING_FILE, *job.folder.rglob(".*.part")):
            path.unlink(missing_ok=True)
        log = Log(job.folder / LOG_FILE, echo)
        reporter = FolderReporter(job.folder, log.narrate)
        stack.enter_context(_stoppable(job, reporter))
        ending = _work(job, reporter, log)
        job.end(ending)
        log.write(f"{ending.state.capitalize()}. {ending.outcome.verdict if ending.outcome else ending.cause}")
        return ending


def _work(job: TrainingJob, reporter: FolderReporter, log: Log) -> Ending:
    try:
        with library_warnings(reporter.warn, log.write):
            reporter.stage("Checking the data")
            reporter.note(job.kind.check(job.settings, reporter, reporter.head))
            reporter.stage("Getting ready")
            return Ending(state="finished", outcome=job.kind.run(job.settings, reporter))
    except Stopped:
        return Ending(state="stopped")
    except Exception as error:
        if reporter.stopping.is_set():  # A scheduler's signal also ends the processes that load the data.
            return Ending(state="stopped")
        if not isinstance(error, PlutoError):  # The run folder may be all that comes back from a cluster.
            log.write(traceback.format_exc())
        return Ending(state="failed", cause=explain(error))


@contextmanager
def _stoppable(job: TrainingJob, reporter: FolderReporter) -> Iterator[None]:
    """Stop, Ctrl-C and a scheduler's SIGTERM all ask the work to stop, and then end the process if it does not."""
    done = threading.Event()

    def watch() -> None:
        while not (reporter.stopping.is_set() or (job.folder / STOP_FILE).exists()):
            if done.wait(_POLL_SECONDS):
                return
        reporter.stopping.set()
        if not done.wait(_GRACE_SECONDS if reporter.has_stepped else _GRACE_BEFORE_TRAINING_SECONDS):
            with suppress(OSError):
                if not (job.folder / ENDING_FILE).exists():
                    job.end(Ending(state="stopped"))
            os._exit(1)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    usual = {number: signal.signal(number, lambda *_: reporter.stopping.set()) for number in numbers}
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
        for number, handler in usual.items():
            signal.signal(number, handler)


if __name__ == "__main__":
    if sys.platform != "win32":
        os.nice(10)  # The viewer comes first, and its model's process has the same share.
    set_interface("viewer")
    _run(read_job(Path(sys.argv[1])), lambda text: None)
