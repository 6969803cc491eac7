"""How often each head gives an answer, on its own organ and on others. Each picture is classified as a slide.

PLUTO_DATA=... .venv/bin/python benchmarks/accuracy/unfamiliar_tiles.py [HEAD...] [--pictures N] [--only SET]

No head and no setting was fitted to these pictures, though some sets' other splits were.
See docs/reference/classifiers.md.
"""

import argparse
import os
import tempfile
import warnings
from pathlib import Path

import numpy as np

import napari_pluto as pluto

DATA = Path(os.environ["PLUTO_DATA"])
PICTURES = {
    "colon (GlaS)": ("glands/glas/test?/images/*", 0.62),
    "colon (NCT-CRC)": ("tiles/nct-crc/test/*/*", 0.5),
    "colon (EBHI)": ("regions/ebhi/test/images/*", 1.2),
    "colon (CoNSeP)": ("nuclei/consep/test/images/*", 0.25),
    "lymph node (PatchCamelyon)": ("tiles/pcam/test/*/*", 0.97),
    "breast (BCSS)": ("regions/bcss/images/*", 0.25),
    "breast (BRCA-M2C)": ("cell-types/brca-m2c/test/images/*", 0.5),
    "lung (WSSS4LUAD)": ("regions/wsss4luad/test/images/*", 1.0),
    "Ki-67 (BCData)": ("ihc/bcdata/test/images/*", 0.25),
    "skin (CMU)": ("slides/CMU-1-Small-Region.svs", None),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heads", nargs="*", default=["colon-tissue", "colon-mil", "lymph-node", "lymph-node-mil"])
    parser.add_argument("--pictures", type=int, default=30, help="The most of each set.")
    parser.add_argument("--only", action="append", help="A word in a set's name. May be repeated.")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    for name, (pattern, mpp) in PICTURES.items():
        if not any(word in name for word in arguments.only or [""]):
            continue
        paths = sorted(DATA.glob(pattern))
        paths = [paths[number] for number in np.random.default_rng(0).permutation(len(paths))[: arguments.pictures]]
        with tempfile.TemporaryDirectory() as out:
            for head in arguments.heads:
                results = [pluto.classify(pluto.open_slide(path, mpp), head, out=out) for path in paths]
                results = [each for each in results if len(each.scores.tiles)]
                answered = sum(each.probabilities is not None or each.areas_mm2 is not None for each in results)
                unknown = np.mean([each.unknown_share or 0 for each in results])
                print(f"{head}, {name}: {answered} of {len(results)} answered, {unknown:.0%} unknown", flush=True)


if __name__ == "__main__":
    main()
