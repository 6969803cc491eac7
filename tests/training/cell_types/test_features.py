"""The features that a cell-types head keeps of each nucleus."""

import numpy as np

from pluto_training.cell_types.features import fit_reduction, head_weights
from pluto_training.common.probe import Examples, Probe


def test_a_head_from_fewer_nuclei_than_features_has_finite_weights_and_types_them():
    labels, rows = np.arange(12) % 2, np.arange(12)
    tokens = (np.random.default_rng(0).normal(size=(12, 384)) + labels[:, None]).astype(np.float32) / 10
    reduction = fit_reduction(tokens, 1)
    examples = Examples(reduction(tokens), rows, np.zeros(12, bool), labels)
    weights = head_weights(reduction, Probe(2, 20).fit(examples, np.ones(12, bool), 0.1), examples)
    assert all(np.isfinite(array).all() for array in weights.values())
    features = np.rint(tokens @ weights["project"].astype(np.float32).T + weights["shift"]).clip(-127, 127)
    assert (features @ weights["weight"].T + weights["bias"]).argmax(axis=1).tolist() == labels.tolist()
