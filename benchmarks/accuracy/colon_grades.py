"""How well a MIL head tells GlaS's malignant images from its benign ones. Each is classified as a slide.

PLUTO_DATA=... .venv/bin/python benchmarks/accuracy/colon_grades.py train|test [HEAD]
"""

import csv
import os
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import napari_pluto as pluto

GLAS = Path(os.environ["PLUTO_DATA"]) / "glands" / "glas"


def main(split: str, head: str = "colon-mil") -> None:
    warnings.simplefilter("ignore", UserWarning)
    rows = csv.reader((GLAS / "Grade.csv").read_text().splitlines(), skipinitialspace=True)
    is_malignant = {row[0]: row[2] == "malignant" for row in rows}
    paths = sorted(GLAS.glob(f"{split}*/images/*"))
    with tempfile.TemporaryDirectory() as out:
        results = {path.stem: pluto.classify(pluto.open_slide(path, 0.62), head, out=out) for path in paths}
    answers = {name: each.probabilities[1] for name, each in results.items() if each.probabilities is not None}
    truth, found = np.array([is_malignant[name] for name in answers]), np.array(list(answers.values()))
    print(f"An answer for {len(answers)} of {len(paths)} images, of which {truth.sum()} are malignant.")
    print(f"AUROC {roc_auc_score(truth, found):.3f}", end=", ")
    print(f"sensitivity {np.mean(found[truth] > 0.5):.2f}, specificity {np.mean(found[~truth] <= 0.5):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
