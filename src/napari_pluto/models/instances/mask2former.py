"""Mask2Former (Cheng et al., 2021): the pixel decoder and masked-attention decoder of transformers, on our maps.

Its own criterion cannot leave out pixels that nobody reviewed, nor take an object of unknown class. So the same terms
are put together here, on points that are drawn evenly from the reviewed pixels.
"""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn
from torch.nn import functional
from transformers.models.mask2former import modeling_mask2former as parts
from transformers.models.mask2former.configuration_mask2former import Mask2FormerConfig

from napari_pluto.models.instances.card import Mask2FormerSettings
from napari_pluto.models.instances.detector import (
    NO_OBJECT,
    UNKNOWN_CLASS,
    Classifier,
    Detections,
    Detector,
    Truth,
    class_losses,
    scores_and_classes,
)
from napari_pluto.models.instances.feature_pyramid import STRIDES, resized

_CLASS_WEIGHT = 0.4
"""Against 1 for each of the two mask terms, in the original's proportion."""
_NO_OBJECT_WEIGHT = 0.1


class _Decoders(parts.Mask2FormerPreTrainedModel):
    """`Mask2FormerModel` without a backbone. Its base class gives the weights their start."""

    def __init__(self, config: Mask2FormerConfig) -> None:
        super().__init__(config)
        self.pixels = parts.Mask2FormerPixelDecoder(config, [config.feature_size] * len(STRIDES))
        self.queries = parts.Mask2FormerTransformerModule(config.feature_size, config)
        self.post_init()


class Mask2FormerHead(Detector):
    settings: Mask2FormerSettings

    def __init__(self, settings: Mask2FormerSettings, patch_size: int, token_width: int, class_count: int) -> None:
        super().__init__(settings, patch_size, token_width, class_count)
        width = settings.width
        config = Mask2FormerConfig(
            feature_size=width,
            mask_feature_size=width,
            hidden_dim=width,
            encoder_feedforward_dim=2 * width,
            dim_feedforward=4 * width,
            encoder_layers=settings.encoder_layers,
            decoder_layers=settings.decoder_layers + 1,  # It counts the prediction from the queries alone.
            num_attention_heads=max(4, width // 32),
            num_queries=settings.queries,
        )
        self.decoders = _Decoders(config)
        self.positions = parts.Mask2FormerSinePositionEmbedding(width // 2, temperature=20, normalize=True)
        self.from_positions = nn.Conv2d(width, width, 1)
        self.classify = Classifier(width, class_count)

    def losses_from_maps(self, maps: list[Tensor], truths: list[Truth]) -> dict[str, Tensor]:
        logits, masks = self._predict(maps)
        with torch.autocast(masks.device.type, enabled=False):
            terms = [self._crop_terms(*each) for each in zip(logits, masks, truths, strict=True)]
        classes, class_weights, pixels, dice = torch.stack(terms).sum(dim=0)
        matches = max(1, sum(min(len(truth.masks), self.settings.queries) for truth in truths)) * masks.shape[1]
        return {
            "class": _CLASS_WEIGHT * classes / class_weights.clamp(min=1),
            "mask": pixels / matches,
            "dice": dice / matches,
        }

    def detect_in_maps(self, maps: list[Tensor]) -> list[Detections]:
        logits, masks = self._predict(maps)
        size = [side * STRIDES[0] for side in masks.shape[-2:]]
        found = []
        for scores, classes, coarse in zip(*scores_and_classes(logits[:, -1]), masks[:, -1], strict=True):
            kept = scores >= self.settings.min_score
            chances = resized(coarse[kept, None], size)[:, 0].sigmoid()
            # As in the original, a blurred mask lowers the score.
            inside = chances > 0.5
            sharpness = (chances * inside).sum(dim=(1, 2)) / inside.sum(dim=(1, 2)).clamp(min=1)
            found.append(Detections(chances, scores[kept] * sharpness, classes[kept]))
        return found

    def _predict(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Each layer's logits, of classes (B, layers, queries, classes + 1) and masks (B, layers, queries, h, w)."""
        decoded = self.decoders.pixels([each.float() for each in maps])
        features = decoded.mask_features
        # Objects here look alike, so a mask needs to know where it is to tell them apart.
        places = self.from_positions(self.positions((1, *features.shape[1:]), features.device, torch.float32))
        output = self.decoders.queries([each.float() for each in decoded.multi_scale_features], features + places)
        logits = self.classify(torch.stack(output.intermediate_hidden_states).permute(2, 0, 1, 3))
        return logits, torch.stack(output.masks_queries_logits, dim=1).float()

    def _crop_terms(self, logits: Tensor, masks: Tensor, truth: Truth) -> Tensor:
        """Sums over one crop's layers: of class losses, their weights, and matched masks' cross entropy and Dice."""
        reviewed = truth.reviewed.nonzero()
        if not len(reviewed):
            return (0 * (logits.sum() + masks.sum())).expand(4)
        points = reviewed[torch.randint(len(reviewed), (self.settings.points,), device=masks.device)]
        places = ((points + 0.5) / points.new_tensor(truth.reviewed.shape)).flip(1)
        predicted = parts.sample_point(
            masks.flatten(0, 1)[None], places[None], add_dim=True, align_corners=False, padding_mode="border"
        )
        predicted = predicted[0].unflatten(0, masks.shape[:2])
        wanted = truth.masks[:, points[:, 0], points[:, 1]].float()
        layers, queries, objects = _match(logits, predicted, wanted, truth.classes)

        classes = torch.full(logits.shape[:2], NO_OBJECT, device=masks.device)
        classes[layers, queries] = truth.classes[objects]
        # A spare query is wrong only in so far as its mask lies on reviewed pixels.
        chances = masks.detach().sigmoid()
        seen = functional.avg_pool2d(truth.reviewed[None].float(), STRIDES[0])
        weights = _NO_OBJECT_WEIGHT * ((chances * seen).sum(dim=(2, 3)) + 1e-6) / (chances.sum(dim=(2, 3)) + 1e-6)
        weights[layers, queries] = 1
        matched = predicted[layers, queries], wanted[objects]
        return torch.stack(
            [
                (class_losses(logits.flatten(0, 1), classes.flatten()) * weights.flatten()).sum(),
                weights.sum(),
                parts.sigmoid_cross_entropy_loss(*matched, 1),
                parts.dice_loss(*matched, 1),
            ]
        )


@torch.no_grad()
def _match(logits: Tensor, predicted: Tensor, wanted: Tensor, classes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The layer, query and object of each pair, with the least cost in each layer."""
    chances, flat = logits[..., 1:].softmax(dim=2), predicted.flatten(0, 1)
    right = logits[..., :1].sigmoid() * torch.where(classes == UNKNOWN_CLASS, 1, chances[..., classes])
    costs = parts.pair_wise_sigmoid_cross_entropy_loss(flat, wanted) + parts.pair_wise_dice_loss(flat, wanted)
    # A run that has diverged is reported by its loss, not here.
    costs = (costs.view(right.shape) - _CLASS_WEIGHT * right).nan_to_num().cpu()
    pairs = [
        (layer, *pair) for layer, cost in enumerate(costs) for pair in zip(*linear_sum_assignment(cost), strict=True)
    ]
    layers, queries, objects = torch.tensor(pairs, dtype=torch.int64, device=logits.device).view(-1, 3).T
    return layers, queries, objects
