"""What tissue a head knows. It gives no answer for any other.

Distance from the training data cannot settle that, since another laboratory's stain moves an embedding as far as
another organ does. So a tile is unknown if it reads as an organ that the training tiles did not, or if it lies
several times further from them than they do from each other.
"""

import numpy as np
from scipy.special import logsumexp, softmax

from napari_pluto.arrays import Floats, Labels
from napari_pluto.models.heads.novelty import fit_novelty, relative_distances
from napari_pluto.models.heads.organs import ANY_ORGAN, OrganReader
from napari_pluto.models.weights_file import Weights

_FAR = 5.0
"""As a multiple of the distance from which a tile is unfamiliar. Other laboratories' H&E mostly stays under it."""
_DISTANCE_WEIGHT = 4.0
"""Puts the log of the distance on about the scale of the organs' log odds."""
_LEAST_LOG_ODDS = 0.5
_OWN_SHARE = 0.5
"""An organ is a head's own if it has this much of the commonest organ's share of the training tiles."""
_PASSING_SHARE = 0.7
"""Of training tiles taken one by one. On a slide, their neighbours carry most of the others."""
_FEWEST_TILES = 32
_FEWEST_IN_GROUP = 12
_MOST_TILES = 6000


def fit_known_tissue(
    features: Floats, reader: OrganReader | None, groups: Labels | None = None, tolerance: float = 0
) -> Weights:
    """Arrays to keep among a head's weights, from its (N, D) training embeddings.

    `groups` numbers the tiles' slides or classes, so that one which is rare and unlike the rest is known too.
    `tolerance` is taken from every tile's `strangeness`.
    """
    novelty = fit_novelty(features)
    if len(features) < _FEWEST_TILES:
        return novelty
    rows = np.random.default_rng(0).permutation(len(features))[:_MOST_TILES]
    features = np.asarray(features[rows], np.float32)
    groups = np.zeros(len(rows), int) if groups is None else groups[rows]
    far = max(_FAR, _passing_level(relative_distances(novelty, features), groups))
    far *= np.exp(tolerance / _DISTANCE_WEIGHT)
    organs = {} if reader is None else _fit_organs(features, reader, groups, tolerance)
    return novelty | {"known.far": np.array([far], np.float32)} | organs


def can_refuse(weights: Weights) -> bool:
    """The heads of version 0.1, and those of very few tiles, answer for anything."""
    return "known.far" in weights


def knows_its_organ(weights: Weights) -> bool:
    """Whether the organ reader found one organ in the training tiles. Otherwise it refuses few others."""
    return "known.organ_count" in weights and bool(weights["known.organ_count"][0] == 1)


def strangeness(weights: Weights, features: Floats) -> Floats:
    """(N,), above zero for a tile that the head does not know. The head must be one that `can_refuse`."""
    distance = np.log(relative_distances(weights, features).clip(min=1e-6) / weights["known.far"])
    if "known.weight" not in weights:
        return _DISTANCE_WEIGHT * distance
    return np.maximum(_DISTANCE_WEIGHT * distance, _foreign_log_odds(weights, features) - weights["known.log_odds"])


def known_tissue_shapes(weights: Weights, width: int) -> dict[str, tuple[int, ...]]:
    """What the shapes should be, if these weights have any of ours."""
    names = {name for name in weights if name.startswith("known.")}
    shapes: dict[str, tuple[int, ...]] = {"known.far": (1,), "novelty.limit": (1,)} if names else {}
    if names - {"known.far"}:
        rows = len(weights["known.is_own"])
        shapes |= {"known.weight": (rows, width), "known.bias": (rows,), "known.is_own": (rows,)}
        shapes |= {"known.log_odds": (1,), "known.organ_count": (1,)}
    return shapes


def _fit_organs(features: Floats, reader: OrganReader, groups: Labels, tolerance: float) -> Weights:
    row_shares, organs = softmax(features @ reader.weight.T + reader.bias, axis=1).mean(axis=0), np.array(reader.organs)
    shares = {organ: row_shares[organs == organ].sum() for organ in set(reader.organs) - {ANY_ORGAN}}
    own = [organ for organ, share in shares.items() if share >= _OWN_SHARE * max(shares.values())]
    if len(own) == len(shares):
        return {}
    weights = {
        "known.weight": reader.weight,
        "known.bias": reader.bias,
        "known.is_own": np.isin(organs, [*own, ANY_ORGAN]).astype(np.float32),
        "known.organ_count": np.array([len(own)], np.float32),
    }
    log_odds = max(_LEAST_LOG_ODDS, _passing_level(_foreign_log_odds(weights, features), groups))
    return weights | {"known.log_odds": np.array([log_odds + tolerance], np.float32)}


def _foreign_log_odds(weights: Weights, features: Floats) -> Floats:
    logits, is_own = features @ weights["known.weight"].T + weights["known.bias"], weights["known.is_own"] > 0
    return logsumexp(logits[:, ~is_own], axis=1) - logsumexp(logits[:, is_own], axis=1)


def _passing_level(values: Floats, groups: Labels) -> float:
    """The limit under which most training tiles lie, in nearly every group too."""
    numbers, sizes = np.unique(groups, return_counts=True)
    by_group = [np.quantile(values[groups == group], _PASSING_SHARE) for group in numbers[sizes >= _FEWEST_IN_GROUP]]
    return float(max(np.quantile(values, _PASSING_SHARE), np.quantile(by_group or [-np.inf], 0.98, method="higher")))
