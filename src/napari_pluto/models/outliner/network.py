"""SAM 2.1 tiny (Ravi et al., 2024): a picture is encoded once, and each prompt on it is decoded to a mask."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import Sam2Config, Sam2Model
from transformers.utils import logging

from napari_pluto.arrays import Floats, Pixels
from napari_pluto.models.runtime.fallback import DeviceModel, Placement, load_on_device, require_finite
from napari_pluto.progress import Progress

_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Outliner(DeviceModel):
    def __init__(self, folder: Path, placement: Placement) -> None:
        super().__init__(placement.device)
        logging.disable_progress_bar()
        # The checkpoint is the video model's, of which this is the part for pictures.
        config = Sam2Config.from_json_file(folder / "config.json")
        self._network: Any = Sam2Model.from_pretrained(folder, config=config, use_safetensors=True, dtype=torch.float32)
        self._network.eval().to(self.device)
        self._dtype = placement.dtype

    @torch.no_grad()
    def encode(self, pixels: Pixels) -> list[Tensor]:
        """`pixels` is `SIDE` a side."""
        picture = (torch.tensor(pixels) / 255 - torch.tensor(_MEAN)) / torch.tensor(_DEVIATION)

        def work() -> list[Tensor]:
            with torch.autocast(self.device.type, self._dtype, enabled=self._dtype != torch.float32):
                maps = self._network.get_image_embeddings(picture.permute(2, 0, 1)[None].to(self.device))
            return [require_finite(each.float()).cpu() for each in maps]

        return self.run(work)

    @torch.no_grad()
    def logits(self, encoded: list[Tensor], box: Floats, points: Floats, is_inside: Sequence[bool]) -> Floats:
        """(256, 256), and positive in the object. The box's corners and the points are (N, 2) in the picture's pixels.

        This runs in float32, since half precision would move a prompt by several pixels.
        """
        prompt = {"input_boxes": torch.tensor(box - 0.5).float().view(1, 1, 4)}  # It counts from a pixel's centre.
        if len(points):
            prompt["input_points"] = torch.tensor(points - 0.5).float()[None, None]
            prompt["input_labels"] = torch.tensor(is_inside).int()[None, None]

        def work() -> Floats:
            maps, given = [each.to(self.device) for each in encoded], {k: v.to(self.device) for k, v in prompt.items()}
            masks = self._network(image_embeddings=maps, multimask_output=False, **given).pred_masks
            return require_finite(masks[0, 0, 0]).cpu().numpy()

        return self.run(work)


def load_outliner(folder: Path, device: str, progress: Progress) -> Outliner:
    return load_on_device(lambda placement: Outliner(folder, placement), device, progress)
