"""Finding the weights of SAM 2.1 tiny, which are downloaded once. Free of torch."""

import threading
from concurrent.futures import Future, wait
from importlib.util import find_spec
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from napari_pluto.errors import ModelError
from napari_pluto.models.backbone.starting_weights import download_bar
from napari_pluto.progress import SILENT, Progress

REPOSITORY = "facebook/sam2.1-hiera-tiny"
REVISION = "de431c4043854a71d8101e17995dfe596bf101a5"
SIDE = 1024
"""Of the picture that it reads."""
DOWNLOADING_OUTLINER = "Downloading the smart outline's model (once, 156 MB)"
_FILES = "config.json", "model.safetensors"


def missing_extra() -> str:
    """Why the smart outline cannot run here, or "". It imports nothing."""
    advice = "The smart outline is an extra. Install it with: pip install 'napari-pluto[outline]'"
    return "" if find_spec("transformers") else advice


def find_weights(progress: Progress = SILENT) -> Path:
    """The folder of the cached copy, which is downloaded if there is none."""
    cached = [try_to_load_from_cache(REPOSITORY, name, revision=REVISION) for name in _FILES]
    if all(isinstance(path, str) for path in cached):
        return Path(str(cached[0])).parent
    progress.stage(DOWNLOADING_OUTLINER)
    outcome, bar = Future[Path](), download_bar(progress, DOWNLOADING_OUTLINER)

    def download() -> None:
        try:
            paths = [hf_hub_download(REPOSITORY, name, revision=REVISION, tqdm_class=bar) for name in _FILES]
            outcome.set_result(Path(paths[0]).parent)
        except Exception as error:  # The hub's errors share no base class with its HTTP library's.
            outcome.set_exception(error)

    # In a thread, so that a cancel need not wait for a connection that has stalled.
    threading.Thread(target=download, daemon=True).start()
    while not wait([outcome], 0.1).done:
        progress.check()
    progress.check()
    if error := outcome.exception():
        raise ModelError(
            f"The smart outline's model, {REPOSITORY}, could not be downloaded ({type(error).__name__}). "
            "It needs the internet once, and 156 MB of disk. Check both, and try again."
        ) from error
    return outcome.result()
