"""Eight-bit linear and convolution layers, which double the speed of an x86 CPU that has no bfloat16.

Their ranges are fixed beforehand, not taken from each input, so a nucleus's result never depends on its tile. The
kernels are the oneDNN ones that torch's own compiler emits.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

_WEIGHT_LEVELS = 63
"""Without VNNI, pairs of products are added in 16 bits, which full-size weights would overflow."""
_ROW_PLACES, _PIECE_VALUES = 16, 2**17


@dataclass(frozen=True)
class Range:
    """The least and the greatest value of each channel."""

    low: Tensor
    high: Tensor


@dataclass(frozen=True)
class Coding:
    """A value is `(byte - zero) * step`, with a step for each channel."""

    step: Tensor
    zero: int

    def encode(self, values: Tensor) -> Tensor:
        """The channels are the last axis."""
        if values.dtype == torch.uint8:
            return values
        # torch is quickest on long rows, in pieces that stay in the cache.
        repeats = math.gcd(values.numel() // len(self.step), _ROW_PLACES)
        gain = (1 / self.step).repeat(repeats)
        rows, half_up = values.reshape(-1, len(gain)), torch.full_like(gain, self.zero + 0.5)
        coded, at_once = torch.empty(rows.shape, dtype=torch.uint8), max(1, _PIECE_VALUES // len(gain))
        for piece, target in zip(rows.split(at_once), coded.split(at_once), strict=True):
            target.numpy()[:] = torch.addcmul(half_up, piece, gain).clamp_(0, 255).numpy()
        return coded.view(values.shape)


def to_bytes(values: Tensor) -> Tensor:
    return torch.from_numpy(values.numpy().astype("uint8"))  # Twice as fast as torch's own cast.


def coding_for(seen: Range, weight: Tensor | None = None) -> Coding:
    """Without `weight`, all channels share one step. With it, part of each channel's range moves into the weight."""
    reach = torch.maximum(seen.high, -seen.low).clamp(min=1e-3)
    scales = torch.ones_like(reach)
    if weight is not None:
        scales = (reach / weight.abs().transpose(0, 1).flatten(1).amax(dim=1).clamp(min=1e-6)).sqrt()
    low, high = min(0.0, float((seen.low / scales).min())), max(1e-3, float((seen.high / scales).max()))
    step = (high - low) / 255
    return Coding(scales * step, round(-low / step))


def _quantised(weight: Tensor, coding: Coding) -> tuple[Tensor, Tensor]:
    """Quantise (outputs, inputs, ...) weights for inputs in this coding. Also gives each output's scale."""
    weight = weight * coding.step.view(-1, *[1] * (weight.ndim - 2))
    scales = weight.flatten(1).abs().amax(dim=1).clamp(min=1e-12) / _WEIGHT_LEVELS
    return (weight / scales.view(-1, *[1] * (weight.ndim - 1))).round().to(torch.int8), scales


class _Layer(nn.Module):
    def __init__(self, coding: Coding, scales: Tensor, bias: Tensor, output: Coding | None) -> None:
        super().__init__()
        self._coding = coding
        self._weighing = scales, torch.zeros(len(scales), dtype=torch.long), bias
        self._output = (float(output.step[0]), output.zero, None) if output else (1.0, 0, torch.float32)


class Int8Linear(_Layer):
    """Takes floats, or bytes in its coding. Gives floats, or bytes in `output`, which has one step."""

    def __init__(self, layer: nn.Linear, coding: Coding, output: Coding | None = None, gelu: bool = False) -> None:
        weight, scales = _quantised(layer.weight, coding)
        super().__init__(coding, scales, layer.bias - coding.zero * scales * weight.sum(dim=1), output)
        self._weight = torch.ops.onednn.qlinear_prepack(weight, None)
        self._activation: tuple[str, list[float], str] = ("gelu", [], "none") if gelu else ("none", [], "")

    def forward(self, values: Tensor) -> Tensor:
        return torch.ops.onednn.qlinear_pointwise(
            self._coding.encode(values), 1.0, 0, self._weight, *self._weighing, *self._output, *self._activation
        )


class Int8Convolution(_Layer):
    """A convolution and its ReLU, on channels-last maps. It takes and gives what `Int8Linear` does."""

    def __init__(self, layer: nn.Conv2d, coding: Coding, output: Coding | None = None) -> None:
        weight, scales = _quantised(layer.weight, coding)
        assert layer.bias is not None
        super().__init__(coding, scales, layer.bias.detach(), output)
        self._shape = list(layer.stride), list(layer.padding), list(layer.dilation), 1
        self._weight = torch.ops.onednn.qconv_prepack(weight, scales, 1.0, coding.zero, *self._shape, None)

    def forward(self, maps: Tensor) -> Tensor:
        coded = self._coding.encode(maps.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return torch.ops.onednn.qconv_pointwise(
            coded, 1.0, self._coding.zero, self._weight, *self._weighing, *self._shape, *self._output, "relu", [], ""
        )
