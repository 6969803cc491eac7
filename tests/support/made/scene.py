"""Embeddings that the tests write: stripes of tissue, each of its own kind."""

import numpy as np

from napari_pluto.analysis.embed.plan import plan_embedding
from napari_pluto.analysis.tissue.finding import save_correction
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings

SETTINGS = EmbeddingSettings(tile_size=32)
STRIPE_PX = 320


def kinds_at(centres):
    """0, 1, 2, 0… from left to right."""
    return (centres[:, 0] // STRIPE_PX).astype(int) % 3


def striped_features(centres, seed=0, width=24):
    means = np.random.default_rng(0).normal(size=(3, width)) + 3
    noise = np.random.default_rng(seed + 1).normal(scale=0.15, size=(len(centres), width))
    return (means[kinds_at(centres)] + noise).astype(np.float32)


def store_stripes(store, settings=SETTINGS, seed=0, share=1.0):
    """All is tissue but the bottom eighth."""
    save_correction(store, np.arange(8)[:, None].repeat(8, 1) < 7)
    job = plan_embedding(store, settings)
    places = np.argwhere(job.wanted)[:, ::-1]
    corners = job.grid.corners(places[: round(share * len(places))])
    job.store.appended([(corners, striped_features(corners + job.grid.side / 2, seed))])
    return job.result()
