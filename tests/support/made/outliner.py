"""A stand-in for the smart outline's network."""

import numpy as np

from napari_pluto.analysis.outline import smart


class DarkOutliner:
    """It finds whatever is dark. A click adds or takes away a small disc."""

    def __init__(self):
        self.encodings = 0

    def encode(self, pixels):
        self.encodings += 1
        return (120 - pixels[..., 1].reshape(256, 4, 256, 4).mean(axis=(1, 3))) / 2

    def logits(self, encoded, box, points, is_inside):
        logits, (y, x) = encoded.copy(), 4 * np.indices(encoded.shape) + 2
        for point, is_in in zip(points, is_inside, strict=True):
            logits[np.hypot(x - point[0], y - point[1]) < 25] = 40 if is_in else -40
        return logits


def use_dark_outliner(monkeypatch):
    outliner = DarkOutliner()
    monkeypatch.setattr(smart, "_warm_outliner", lambda *_: outliner)
    monkeypatch.setattr(smart, "_encoded", {})
    return outliner
