"""A pretraining run that takes a second, and a script that runs one as a process of its own."""

import hashlib
import os
import signal
import sys
from pathlib import Path

from PIL import Image
from skimage import data

RECIPE = """
start = "scratch"
[schedule]
steps = 8
batch_size = 8
at_once = 4
base_rate = 0.02
precision = "float32"
checkpoint_seconds = 0
[tiles]
size = 48
[views]
global_size = 32
local_size = 16
local_count = 2
patch_sizes = [8, 16]
[network]
width = 32
depth = 2
attention_heads = 2
head_layers = 2
head_width = 16
bottleneck = 8
prototypes = 32
decoder_depth = 1
decoder_width = 32
[probe]
times = 2
"""


def write_recipe(path, *changes):
    text = RECIPE
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    path.write_text(text)
    return path


def write_classes(folder, count=10):
    """Pieces of real tissue, as they are and in other colours."""
    tissue = data.immunohistochemistry()
    for name, channels in {"brown": [0, 1, 2], "blue": [2, 1, 0]}.items():
        (folder / name).mkdir(parents=True)
        for number in range(count):
            piece = tissue[number * 40 :, (number * 97) % 400 :][:48, :48, channels]
            Image.fromarray(piece).save(folder / name / f"{number}.png")
    return folder


def _main():
    """KILL_AT STATE_FOLDER ARGUMENTS...: after each step, notes a hash of this process's whole state."""
    from napari_pluto.cli.main import main
    from pluto_training.pretraining.networks.learner import Learner

    kill_at, notes, learn = int(sys.argv.pop(1)), Path(sys.argv.pop(1)), Learner.learn

    def noted(self, step, *arguments):
        found = learn(self, step, *arguments)
        if step == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)
        tensors = (*self.student.state_dict().values(), *self.teacher.state_dict().values())
        with (notes / f"rank{self.fabric.global_rank}.txt").open("a") as file:
            print(hashlib.sha256(b"".join(each.numpy().tobytes() for each in tensors)).hexdigest(), file=file)
        return found

    Learner.learn = noted
    main()


if __name__ == "__main__":
    _main()
