"""Keeping a model loaded between runs. Free of torch."""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Generic, TypeVar

from napari_pluto.models.runtime.start_up import prepare_for_models
from napari_pluto.progress import LOADING, Progress

if TYPE_CHECKING:
    from napari_pluto.models.runtime.fallback import DeviceModel

Model = TypeVar("Model", bound="DeviceModel")


class LastModel(Generic[Model]):
    """The model of one kind that was used last."""

    def __init__(self) -> None:
        self._loaded: dict[Hashable, Model] = {}

    def get(self, key: Hashable, load: Callable[[], Model], progress: Progress) -> Model:
        """`load` is the place to import torch, which must not come before `prepare_for_models`."""
        if (model := self._loaded.get(key)) is None:
            progress.stage(LOADING)
            prepare_for_models()
            self.forget()
            model = self._loaded[key] = load()
        else:
            model.report_to(progress)
        return model

    def forget(self) -> None:
        self._loaded.clear()
