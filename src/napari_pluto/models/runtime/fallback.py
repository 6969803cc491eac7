"""Keeping a model's results right when its device is not: smaller batches, then float32, then the CPU."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from napari_pluto.errors import ModelError, is_out_of_memory
from napari_pluto.models.runtime.device import (
    CPU,
    Lanes,
    device_fault,
    device_label,
    fastest_dtype,
    find_device,
    first_line,
    gains_from_int8,
    lanes_for,
    on_driver,
    out_of_memory,
)
from napari_pluto.progress import SILENT, Progress

Model = TypeVar("Model", bound="DeviceModel")
Result = TypeVar("Result")
_latest: dict[str, "_Fallback[Any]"] = {}


class NotFiniteError(ModelError):
    """A network gave NaN or infinity, as some cards do in float16. Unnoticed, it would pass for an empty tile."""


def require_finite(values: Tensor) -> Tensor:
    """Give the values back. Call it on a network's output, before a threshold or an argmax can hide a NaN."""
    if not values.sum(dtype=torch.float32).isfinite():
        raise NotFiniteError("The model gives no numbers (NaN), so its weights are damaged. Use another.")
    return values


@dataclass(frozen=True)
class Placement:
    """Where a model runs, and in what precision."""

    device: torch.device
    dtype: torch.dtype = torch.float32
    is_int8: bool = False
    """The layers that gain from it are in eight bits, and the rest in float32."""

    @property
    def precision(self) -> str:
        return "int8" if self.is_int8 else str(self.dtype).removeprefix("torch.")

    def __str__(self) -> str:
        return f"{device_label(self.device)} in {self.precision}"


def placements(device: torch.device, allows_int8: bool = False) -> list[Placement]:
    """From the fastest to the safest."""
    found = []
    for each in (device, CPU):
        found += [Placement(each, fastest_dtype(each), allows_int8 and gains_from_int8(each)), Placement(each)]
    return list(dict.fromkeys(found))


class DeviceModel:
    """The base of every model that runs on tiles. A subclass passes each use of its network through `run`.

    One that `load_on_device` made is rebuilt in a safer placement if its own fails. One that is made directly is not.
    """

    def __init__(self, device: torch.device, batch: int = 1) -> None:
        self.device = device
        self.batch = self._full_batch = batch
        """How much goes through the network at once, in the subclass's own unit. It halves if memory runs out."""
        self._one_at_a_time = threading.Lock()
        self._fallback: _Fallback[Any] | None = None

    @property
    def placement(self) -> Placement:
        return self._fallback.current if self._fallback else Placement(self.device)

    def lanes(self, most: int) -> AbstractContextManager[Lanes]:
        return lanes_for(self.device, most)

    def report_to(self, progress: Progress) -> None:
        """Tell a new job of the fallbacks so far, and of those to come. A model that stays loaded serves many jobs."""
        if self._fallback:
            self._fallback.report_to(progress)

    def run(self, work: Callable[[], Result]) -> Result:
        """Call `work` until it succeeds. It must read the networks, `device` and `batch` from the model each time.

        Its result must be on the CPU, since a GPU reports a fault only when it is waited for.
        """
        return on_driver(lambda: self._until_done(work))

    def _until_done(self, work: Callable[[], Result]) -> Result:
        while True:
            placement, batch = self.placement, self.batch
            try:
                # Once memory has run out, the lanes also take turns.
                with nullcontext() if batch == self._full_batch else self._one_at_a_time:
                    result = work()
            except Exception as error:
                if self.placement == placement:
                    self._recover(error, placement, batch)
            else:
                # If another lane rebuilt the model meanwhile, the work may have used parts of both.
                if self.placement == placement:
                    return result

    def _recover(self, error: Exception, placement: Placement, batch: int) -> None:
        if is_out_of_memory(error):
            if batch == 1:
                raise out_of_memory(placement.device) from error
            self.batch = min(self.batch, batch // 2)  # Lanes that fail together halve it once.
            return
        is_not_finite = isinstance(error, NotFiniteError)
        is_gpu_fault = isinstance(error, RuntimeError) and placement.device.type != "cpu"
        fault = "gave values that are not numbers" if is_not_finite else f"failed ({first_line(error)})"
        if not (self._fallback and (is_not_finite or is_gpu_fault) and self._fallback.rebuild(self, placement, fault)):
            raise error


def load_on_device(
    build: Callable[[Placement], Model], device: str = "auto", progress: Progress = SILENT, allows_int8: bool = False
) -> Model:
    """Build a model in the fastest placement that works. `build` reads its weights afresh each time that it is called.

    With `allows_int8`, it may be given a placement that `is_int8`.
    """
    choice = find_device(device)
    fallback = _Fallback(build, device, placements(choice.device, allows_int8), choice.warnings)
    model = fallback.first_that_builds()
    model.report_to(progress)
    return model


def latest_placement(device: str) -> tuple[Placement, list[str]] | None:
    """Where the last model that was asked for on this device runs, and the warnings of its fallbacks."""
    return (fallback.current, fallback.warnings) if (fallback := _latest.get(device)) else None


class _Fallback(Generic[Model]):
    def __init__(
        self, build: Callable[[Placement], Model], device: str, to_try: list[Placement], warnings: list[str]
    ) -> None:
        self._build, self._device, self._to_try, self.warnings = build, device, to_try, warnings
        self._current = to_try[0]
        self._progress, self._rebuilding = SILENT, threading.RLock()

    @property
    def current(self) -> Placement:
        """It waits for a rebuild, so a lane that finds it unchanged knows that the model is unchanged too."""
        with self._rebuilding:
            return self._current

    def report_to(self, progress: Progress) -> None:
        self._progress, _latest[self._device] = progress, self
        for text in self.warnings:
            progress.warn(text)

    def first_that_builds(self) -> Model:
        model, self._current = self._build_from(self._to_try, "")
        return model

    def rebuild(self, model: DeviceModel, failed: Placement, fault: str) -> bool:
        """Move the model on from a placement that failed. False if there is none safer."""
        with self._rebuilding:
            if failed != self.current:  # Another lane has done it.
                return True
            if not (safer := self._to_try[self._to_try.index(failed) + 1 :]):
                return False
            rebuilt, placement = self._build_from(safer, f"{failed} {fault}.")
            # In place, because the lanes and the caches of loaded models all hold this one object.
            vars(model).update(vars(rebuilt))
            self._current = placement
            self._progress.warn(self.warnings[-1])
            return True

    def _build_from(self, to_try: list[Placement], reason: str) -> tuple[Model, Placement]:
        """`reason` says why the placement before these failed, if one did."""
        for placement in to_try:
            is_gpu = placement.device.type != "cpu"
            try:
                if fault := device_fault(placement.device, placement.dtype) if is_gpu else "":
                    reason = reason or f"{placement} {fault}."
                    continue
                model = self._build(placement)
                if placement.device.type == "cuda":
                    torch.cuda.synchronize(placement.device)  # The other lanes' streams will read these weights.
            except RuntimeError as error:
                if is_out_of_memory(error) and not reason:
                    raise out_of_memory(placement.device) from error
                if placement == to_try[-1]:
                    raise
                reason = reason or f"{placement} failed ({first_line(error)})."
            else:
                break
        if reason:
            self.warnings.append(f"{reason} {placement} is used instead, which is slower.")
        model._fallback = self
        return model, placement
