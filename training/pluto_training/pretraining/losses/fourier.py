"""The Fourier loss: the reconstruction's error, with a weight for low frequencies and another for high ones."""

import torch
from torch import Tensor


def fourier_loss(painted: Tensor, truth: Tensor, hidden: Tensor, low: float, high: float, cutoff: float) -> Tensor:
    """With both weights at 1 it is `mae_loss`, by Parseval's theorem. `cutoff` is a share of Nyquist's frequency."""
    spectrum = torch.fft.fft2((painted.float() - truth) * hidden, norm="ortho")
    down, across = (torch.fft.fftfreq(side, device=truth.device) for side in truth.shape[-2:])
    weights = torch.where(torch.hypot(down[:, None], across) <= cutoff / 2, low, high)
    return (weights * torch.view_as_real(spectrum).square().sum(dim=-1)).mean() / hidden.mean()
