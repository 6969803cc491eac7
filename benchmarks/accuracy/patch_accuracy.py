"""The same linear probe at patch sizes 8, 16 and 32. Uses no test split, and keeps its embeddings in the cache.

PLUTO_DATA=... .venv/bin/python benchmarks/accuracy/patch_accuracy.py [PATCH...]
"""

import os
import sys
from pathlib import Path

from napari_pluto.cli.describe import describe_scores
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from pluto_training.common.recipe_files import read_recipe_as
from pluto_training.tiles.head import fit_tiles
from pluto_training.tiles.plan import plan_tiles
from pluto_training.tiles.recipe import TileRecipe

DATA = Path(os.environ["PLUTO_DATA"])
RECIPES = Path(__file__).parents[2] / "training" / "recipes"


def plain_recipe(name: str) -> TileRecipe:
    """A shipped recipe's main data, with nothing else that it tunes."""
    recipe = read_recipe_as(TileRecipe, RECIPES / f"{name}.toml")
    return TileRecipe(**{key: getattr(recipe, key) for key in ("embedding", "aliases", "train", "validation")})


def main() -> None:
    # Every patch size divides 128 px, which is the most that does so within Kather's 150.
    kather = plain_recipe("colon-tissue").model_copy(update={"embedding": EmbeddingSettings(tile_size=128)})
    for patch_size in map(int, sys.argv[1:] or (8, 16, 32)):
        for recipe in (plain_recipe("lymph-node"), kather):
            head, _ = fit_tiles(plan_tiles(DATA, recipe, None, {"patch_size": patch_size}), "auto")
            for split, scores in head.card.scores.items():
                print(f"patch {patch_size:2}, {split}: {describe_scores(scores)}", flush=True)


if __name__ == "__main__":
    main()
