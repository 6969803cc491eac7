"""Mask R-CNN (He et al., 2017), of torchvision's parts.

Its `MaskRCNN.forward` cannot leave out pixels that nobody reviewed, so the parts are called here. Boxes and masks are
shared by all classes: an object's class may be unknown, and no two objects lie on each other.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision import ops
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork, RPNHead

from napari_pluto.models.instances.card import MaskRcnnSettings
from napari_pluto.models.instances.detector import (
    NO_OBJECT,
    Classifier,
    Detections,
    Detector,
    Truth,
    class_losses,
    mask_loss,
    scores_and_classes,
)
from napari_pluto.models.instances.feature_pyramid import STRIDES

_NAMES = [str(stride) for stride in STRIDES]
_ASPECTS = (0.5, 1.0, 2.0)
_BOX_SIDE = 7
_SAME_BOX_IOU = 0.5
_LEAST_REVIEWED = 0.75
"""A box of which less was reviewed may hold an object that has no label, so it is no example of background."""
_IGNORED = -1
Targets = list[dict[str, Tensor]]


class _Proposer(RegionProposalNetwork):
    def assign_targets_to_anchors(self, anchors: list[Tensor], targets: Targets) -> tuple[list[Tensor], list[Tensor]]:
        labels, boxes = super().assign_targets_to_anchors(anchors, targets)
        return list(map(_ignore_unreviewed, labels, anchors, targets)), boxes

    def compute_loss(self, objectness: Tensor, deltas: Tensor, labels: list[Tensor], wanted: Any) -> Any:
        if all((each == _IGNORED).all() for each in labels):  # torchvision would divide by zero.
            return 0 * objectness.sum(), 0 * deltas.sum()
        return super().compute_loss(objectness, deltas, labels, wanted)


class _Float32RpnHead(RPNHead):
    def forward(self, x: list[Tensor]) -> Any:
        """Boxes take the precision of these, and bfloat16 would round them to whole pixels."""
        return tuple([each.float() for each in outputs] for outputs in super().forward(x))


class MaskRcnnHead(Detector):
    settings: MaskRcnnSettings

    def __init__(self, settings: MaskRcnnSettings, patch_size: int, token_width: int, class_count: int) -> None:
        super().__init__(settings, patch_size, token_width, class_count)
        width = settings.width
        self.neck = ops.FeaturePyramidNetwork([width] * len(STRIDES), width)
        self.proposer = _Proposer(
            AnchorGenerator([(side,) for side in settings.anchors], [_ASPECTS] * len(STRIDES)),
            _Float32RpnHead(width, len(_ASPECTS)),
            fg_iou_thresh=0.6,
            bg_iou_thresh=0.3,
            batch_size_per_image=4 * settings.sampled_boxes,
            positive_fraction=0.5,
            pre_nms_top_n=dict.fromkeys(("training", "testing"), 2 * settings.proposals),
            post_nms_top_n=dict.fromkeys(("training", "testing"), settings.proposals),
            nms_thresh=0.7,
        )
        self.regions = RoIHeads(
            ops.MultiScaleRoIAlign(_NAMES, _BOX_SIDE, sampling_ratio=2),
            TwoMLPHead(width * _BOX_SIDE**2, 2 * width),
            nn.Linear(2 * width, 4),
            fg_iou_thresh=0.5,
            bg_iou_thresh=0.5,
            batch_size_per_image=settings.sampled_boxes,
            positive_fraction=0.4,
            bbox_reg_weights=None,
            score_thresh=settings.min_score,
            nms_thresh=_SAME_BOX_IOU,
            detections_per_img=settings.proposals,
            mask_roi_pool=ops.MultiScaleRoIAlign(_NAMES, settings.mask_side, sampling_ratio=1),
            mask_head=MaskRCNNHeads(width, [width] * settings.mask_layers, dilation=1),
            mask_predictor=MaskRCNNPredictor(width, width // 2, num_classes=1),
        )
        self.classify = Classifier(2 * width, class_count)
        # torchvision's start suits many classes. With one, its first logits would be far too large.
        nn.init.normal_(self.regions.mask_predictor.mask_fcn_logits.weight, std=0.01)

    def losses_from_maps(self, maps: list[Tensor], truths: list[Truth]) -> dict[str, Tensor]:
        features, images = self._features(maps)
        targets = [{"boxes": _boxes_of(truth.masks), "reviewed": truth.reviewed} for truth in truths]
        proposals, losses = self.proposer(images, features, targets)
        boxes, matches = zip(*map(self._sample, proposals, targets), strict=True)
        shifts, logits = self._judge(features, list(boxes), images)
        # A match of -1 is background, which the padding puts last.
        wanted = [
            functional.pad(truth.classes, (0, 1), value=NO_OBJECT)[match]
            for truth, match in zip(truths, matches, strict=True)
        ]
        hits = [(box[match >= 0], match[match >= 0]) for box, match in zip(boxes, matches, strict=True)]
        hit_boxes = [box for box, _ in hits]
        true_boxes = [target["boxes"][match] for target, (_, match) in zip(targets, hits, strict=True)]
        true_shifts = torch.cat(self.regions.box_coder.encode(true_boxes, hit_boxes))
        box_errors = functional.smooth_l1_loss(
            shifts[torch.cat(matches) >= 0], true_shifts, beta=1 / 9, reduction="sum"
        )
        side = 2 * self.settings.mask_side
        cut = torch.cat([_cut_out(truth, *hit, side) for truth, hit in zip(truths, hits, strict=True)])
        inside, reviewed = cut.unbind(dim=1)
        masks = self._masks(features, hit_boxes, images)
        return losses | {
            "class": class_losses(logits, torch.cat(wanted)).sum() / max(1, len(logits)),
            "box": box_errors / max(1, len(logits)),
            "mask": 2 * mask_loss(masks, inside / reviewed.clamp(min=1e-6), reviewed),
        }

    def detect_in_maps(self, maps: list[Tensor]) -> list[Detections]:
        features, images = self._features(maps)
        size = images.image_sizes[0]
        proposals, _ = self.proposer(images, features)
        outputs = (each.split([len(some) for some in proposals]) for each in self._judge(features, proposals, images))
        chosen = []
        for proposed, shifts, logits in zip(proposals, *outputs, strict=True):
            boxes = ops.clip_boxes_to_image(self.regions.box_coder.decode_single(shifts, proposed), size)
            scores, classes = scores_and_classes(logits)
            sure = ((scores >= self.settings.min_score) & (boxes[:, 2:] - boxes[:, :2] >= 1).all(dim=1)).nonzero()[:, 0]
            kept = sure[ops.nms(boxes[sure], scores[sure], _SAME_BOX_IOU)]
            chosen.append((boxes[kept], scores[kept], classes[kept]))
        masks = self._masks(features, [boxes for boxes, _, _ in chosen], images).sigmoid()
        return [
            Detections(paste(some, boxes, size), scores, classes)
            for some, (boxes, scores, classes) in zip(
                masks.split([len(each[0]) for each in chosen]), chosen, strict=True
            )
        ]

    def _features(self, maps: list[Tensor]) -> tuple[dict[str, Tensor], ImageList]:
        """torchvision asks for the images too, but reads only their size."""
        height, width = (side * STRIDES[0] for side in maps[0].shape[2:])
        features = self.neck(dict(zip(_NAMES, maps, strict=True)))
        images = ImageList(torch.empty(0, height, width), [(height, width)] * len(maps[0]))
        return {name: each.float() for name, each in features.items()}, images

    def _sample(self, proposals: Tensor, target: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Boxes of one crop to learn from, and the index of the object that each holds, or -1."""
        true_boxes = target["boxes"]
        boxes = torch.cat([proposals, true_boxes])
        ones = torch.ones(len(true_boxes), device=boxes.device)
        (matches,), (labels,) = self.regions.assign_targets_to_proposals([boxes], [true_boxes], [ones])
        (chosen,) = self.regions.subsample([_ignore_unreviewed(labels, boxes, target)])
        return boxes[chosen], torch.where(labels > 0, matches, -1)[chosen]

    def _judge(self, features: dict[str, Tensor], boxes: list[Tensor], images: ImageList) -> tuple[Tensor, Tensor]:
        """How each box should move, and its class logits."""
        pooled = self.regions.box_roi_pool(features, boxes, images.image_sizes)
        described = self.regions.box_head(pooled)
        return self.regions.box_predictor(described).float(), self.classify(described)

    def _masks(self, features: dict[str, Tensor], boxes: list[Tensor], images: ImageList) -> Tensor:
        pooled = self.regions.mask_roi_pool(features, boxes, images.image_sizes)
        return self.regions.mask_predictor(self.regions.mask_head(pooled))[:, 0].float()


def paste(masks: Tensor, boxes: Tensor, size: tuple[int, int]) -> Tensor:
    """(N, side, side) masks in their boxes, to (N, H, W). torchvision's rounds boxes out, which swells a nucleus."""
    side = masks.shape[-1]

    def spread(start: Tensor, stop: Tensor, length: int) -> Tensor:
        """(N, length, side): each pixel's share of each of the mask's cells."""
        edges = torch.arange(length, device=masks.device)
        start, stop = start[:, None], stop[:, None]
        covered = (torch.minimum(edges + 1, stop) - torch.maximum(edges, start)).clamp(min=0)
        places = ((edges + 0.5 - start) / (stop - start) * side - 0.5).clamp(0, side - 1)
        distances = (places[..., None] - torch.arange(side, device=masks.device)).abs()
        return covered[..., None] * (1 - distances).clamp(min=0)

    left, top, right, bottom = boxes.unbind(dim=1)
    return spread(top, bottom, size[0]) @ masks @ spread(left, right, size[1]).mT


def _boxes_of(masks: Tensor) -> Tensor:
    """Around the pixels' outer edges, where torchvision's end at the last pixel's index."""
    return ops.masks_to_boxes(masks) + torch.tensor([0, 0, 1, 1], device=masks.device)


def _cut_out(truth: Truth, boxes: Tensor, matches: Tensor, side: int) -> Tensor:
    """(N, 2, side, side): within each box, its object's mask and the reviewed pixels."""
    both = torch.stack([truth.masks, truth.reviewed.expand_as(truth.masks)], dim=1).float()
    return ops.roi_align(both, torch.cat([matches[:, None], boxes], dim=1), side, sampling_ratio=2, aligned=True)


def _ignore_unreviewed(labels: Tensor, boxes: Tensor, target: dict[str, Tensor]) -> Tensor:
    reviewed = target["reviewed"]
    if reviewed.all():
        return labels
    inside = ops.clip_boxes_to_image(boxes, reviewed.shape)
    shares = ops.roi_align(reviewed[None, None].float(), [inside], 1, sampling_ratio=4, aligned=True).flatten()
    return labels.masked_fill((labels == 0) & (shares < _LEAST_REVIEWED), _IGNORED)
