"""What MAE and the Fourier loss add: two short runs of pretrain-open that differ in nothing else.

PLUTO_DATA=... .venv/bin/python benchmarks/accuracy/pretraining_ablation.py FOLDER [STEPS]

The runs resume from FOLDER. They are compared on PatchCamelyon's validation split and on Kather's tiles.
"""

import sys
from pathlib import Path

from pretraining_gain import DATA, compare, cross_validated, patch_camelyon

from pluto_training.common.recipe_files import laid_over
from pluto_training.jobs.folder_reporter import FolderReporter
from pluto_training.jobs.log import Log
from pluto_training.pretraining.plan import Changes, find_recipe, make_plan, settled_recipe
from pluto_training.pretraining.pretrain import pretrain
from pluto_training.pretraining.recipe import PretrainRecipe

SHORT = {"schedule": {"teacher_momentum": (0.9, 0.95)}, "probe": {"train": "", "validation": "", "times": 1}}


def train(folder, steps, changes):
    whole = settled_recipe(find_recipe(Path("pretrain-open"), on_cpu=True), Changes(steps=steps))
    recipe = PretrainRecipe.model_validate(laid_over(whole.model_dump(), SHORT, changes))
    reporter = FolderReporter(folder, Log(folder / "log.txt", print).narrate)
    return str(folder / pretrain(make_plan([DATA], recipe, None), folder, "auto", reporter.stopping, reporter).made)


def main():
    folder, steps = Path(sys.argv[1]).absolute(), int(sys.argv[2]) if len(sys.argv) > 2 else 150
    without = train(folder / "without", steps, {"losses": {"mae": 0, "fourier": 0}})
    whole = train(folder / "with", steps, {})
    print("| Data | Balanced accuracy without | With | Gain (95%) | AUROC without | With |")
    print(f"| PatchCamelyon validation | {compare(patch_camelyon('valid'), without, whole, 16)} |")
    print(f"| Kather | {compare(cross_validated('tiles/kather-2016/all', 0.495, 128), without, whole, 16)} |")


if __name__ == "__main__":
    main()
