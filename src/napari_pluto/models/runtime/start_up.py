"""What is done before torch is imported. Most of a small slide's time goes on imports."""

import atexit
import gc
import os
import sys
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from inspect import isfunction
from types import ModuleType
from typing import Any

_COMPILER_UTILITIES = "torch._dynamo.utils"
_is_own_process = False


def own_the_process() -> None:
    """For our commands and the model process. In a user's own program, imports and the collector are left alone."""
    global _is_own_process
    _is_own_process = True
    atexit.register(_exit_quickly)


def _exit_quickly() -> None:
    """Spare Python the search of all torch's objects for cycles. triton, which training imports, would report leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def use_huge_pages() -> None:
    """Without them, a fifth of a network's time on Linux goes on page faults. torch reads the variable as it loads."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def prepare_for_models() -> None:
    use_huge_pages()
    if not _is_own_process or "timm" in sys.modules:
        return
    gc.disable()
    try:
        _import_timm()
    finally:
        # This moves all that was made to the oldest generation, without searching it.
        gc.freeze()
        gc.unfreeze()
        gc.enable()


def _import_timm() -> None:
    """Without torch's compiler and sympy, which are as slow to import as torch. They come when something uses them.

    torchvision takes one function from the compiler, and timm has it decorate a few. Both are put off until a call.
    """
    compiler: Any = import_module("torch.compiler")
    disable, stand_in = compiler.disable, _LateUtilities(_COMPILER_UTILITIES)

    def disable_late(*arguments: Any, **options: Any) -> Any:
        decorate = partial(disable, *arguments, **options)
        return wraps(arguments[0])(_late(decorate)) if arguments and isfunction(arguments[0]) else decorate()

    compiler.disable = disable_late
    sys.modules.setdefault(_COMPILER_UTILITIES, stand_in)
    try:
        import_module("timm")
    finally:
        compiler.disable = disable
        stand_in.withdraw()


def _late(make: Callable[[], Any]) -> Callable[..., Any]:
    return lambda *arguments, **options: make()(*arguments, **options)


class _LateUtilities(ModuleType):
    """Asked for any name but torchvision's, it gives way to the real module at once."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _late(partial(self._real, name)) if name == "is_compile_supported" else self._real(name)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]

    def _real(self, name: str) -> Any:
        self.withdraw()
        return getattr(import_module(self.__name__), name)
