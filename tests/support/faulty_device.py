"""A device's faults, imposed on a sound one."""

from contextlib import contextmanager

import torch
from torch.nn.modules.module import register_module_forward_hook

from napari_pluto.progress import Progress


class Heard(Progress):
    def __init__(self):
        self.warnings = []

    def warn(self, text):
        self.warnings.append(text)


@contextmanager
def spoiling(is_spoilt, error=None):
    """Every layer norm whose output `is_spoilt` gives NaN instead, or raises `error`."""

    def spoil(layer, inputs, output):
        if isinstance(layer, torch.nn.LayerNorm) and is_spoilt(output):
            if error:
                raise error
            return output * torch.nan

    with register_module_forward_hook(spoil):
        yield
