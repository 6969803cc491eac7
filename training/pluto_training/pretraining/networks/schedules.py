"""AdamW's groups, and what changes in the course of a run. All of it is a function of the step."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass

from torch.optim import AdamW

from pluto_training.pretraining.networks.student import Student
from pluto_training.pretraining.recipe import SCRATCH, PretrainRecipe

_BASE_BATCH = 1024
_FINAL_RATE = 0.02
"""The last learning rate, as a share of its peak."""
_PATCH_KERNEL_RATE = 0.2
"""The patch kernel learns at this share of the rate, as in DINOv2, to avoid spikes of the loss."""
_TEMPERATURE_RAMP = 0.3


@dataclass(frozen=True)
class ScheduledValues:
    encoder_rate: float
    new_rate: float
    weight_decay: float
    momentum: float
    temperature: float


def moment_at(step: int, recipe: PretrainRecipe) -> ScheduledValues:
    schedule, is_continuing = recipe.schedule, recipe.start != SCRATCH
    done = (step - 0.5) / schedule.steps
    peak = schedule.base_rate * math.sqrt(schedule.batch_size / _BASE_BATCH)
    warm_up, wait = schedule.warmup_epochs / schedule.epochs, is_continuing * schedule.head_epochs / schedule.epochs
    cold, warm = recipe.losses.teacher_temperature
    return ScheduledValues(
        encoder_rate=peak * _rate(done, wait, warm_up),
        new_rate=peak * _rate(done, 0, wait or warm_up),
        weight_decay=_cosine(*schedule.weight_decay, done),
        momentum=_cosine(*schedule.teacher_momentum, done),
        temperature=cold + (warm - cold) * min(1, done / _TEMPERATURE_RAMP),
    )


def _rate(done: float, wait: float, warm_up: float) -> float:
    if done < wait + warm_up:
        return (done - wait) / warm_up if done > wait else 0.0
    return _cosine(1, _FINAL_RATE, (done - wait - warm_up) / (1 - wait - warm_up))


def _cosine(first: float, last: float, done: float) -> float:
    return last + (first - last) * (1 + math.cos(math.pi * done)) / 2


def new_optimizer(student: Student) -> AdamW:
    recipe, schedule = student.recipe, student.recipe.schedule
    depth, groups = len(student.encoder.vit.blocks), defaultdict(list)
    for name, parameter in student.named_parameters():
        is_encoder, factor = name.startswith("encoder."), 1.0
        if is_encoder and not name.startswith("encoder.vit.norm."):
            block = re.search(r"\.blocks\.(\d+)\.", name)
            factor = schedule.layer_decay ** (depth - int(block[1]) if block else depth + 1)
            factor *= _PATCH_KERNEL_RATE if ".patch_embed." in name else 1
        elif not is_encoder and recipe.start != SCRATCH:
            factor = schedule.head_rate_factor if name.startswith("heads.") else schedule.decoder_rate_factor
        decays = parameter.ndim > 1 and name.endswith((".weight", ".kernel"))
        groups[is_encoder, factor, decays].append(parameter)
    keys = ("is_encoder", "factor", "decays")
    return AdamW([dict(zip(keys, key, strict=True), params=some) for key, some in groups.items()], fused=True)


def tune(optimizer: AdamW, moment: ScheduledValues) -> None:
    for group in optimizer.param_groups:
        group["lr"] = group["factor"] * (moment.encoder_rate if group["is_encoder"] else moment.new_rate)
        group["weight_decay"] = moment.weight_decay * group["decays"]
