"""What the user of `stored/` did. Like make.py, it runs only at release 0.1.0."""

import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import h5py
import numpy as np
import shapely
import tifffile
from copies import MADE_IN, write_big_slide
from made_types import write_typed_set
from PIL import Image
from skimage.data import immunohistochemistry

import napari_pluto as pluto
from napari_pluto.cli.main import app
from napari_pluto.inference.dataset_tiles import Tiling
from napari_pluto.inference.embed_import import ImportHints, import_embeddings, read_for_slide
from napari_pluto.inference.explore_features import Features
from napari_pluto.inference.teach import teach
from napari_pluto.inference.teach_head import save_taught_head
from napari_pluto.inference.teach_lesson import Drawing, Lesson, TaughtClass, lesson_path, write_lesson
from napari_pluto.inference.teach_types import first_lesson, hold_nuclei, teach_types
from napari_pluto.inference.teach_types_files import keep_taught, save_taught_types, types_lesson_path
from napari_pluto.inference.tissue import find_tissue, save_correction
from napari_pluto.inference.types_heads import typing_of
from napari_pluto.models.backbone_file import REPOSITORY
from napari_pluto.models.cards import find_head
from napari_pluto.models.types_head import load_types_head
from napari_pluto.plugin.classify_heads import remember_head
from napari_pluto.results.score_settings import write_settings
from napari_pluto.results.stored_types import keep_typing
from pluto_training.job_folder import new_job
from pluto_training.job_heads import adopt_head
from pluto_training.job_kinds import find_kind
from pluto_training.job_process import delete_job, run_here
from pluto_training.job_report import Reporter
from pluto_training.job_settings import make_settings

LAB = Path(MADE_IN)
VIEWER = LAB / "home" / "results"
PHOTO_MPP = 0.55
SMALL_TILES = pluto.EmbeddingSettings(tile_size=96, depth=2)
RECIPES = {
    "nuclei": "crop = 96\n[network]\nblocks = [1]\nwidths = [4, 4, 4, 4]\n"
    "[schedule]\nsteps = 150\nbatch_size = 4\nlearning_rate = 0.02\nvalidations = 1\n",
    "glands": 'kind = "glands"\ncrop = 96\n[network]\nblocks = [1]\nwidths = [4, 4, 4, 4]\nwindow = 96\ncontext = 0\n'
    "orientations = 1\n[watershed]\npeak = 0.2\nmin_area_um2 = 100\n"
    "[schedule]\nsteps = 80\nbatch_size = 2\nlearning_rate = 0.02\nvalidations = 1\n",
    "cell-types": "steps = 20\npenalties = [0.1]\n[tokens]\nblocks = [2]\ncontext_um = []\n[[train]]\ncopies = 3\n",
    "pretrain": 'start = "scratch"\n[schedule]\nsteps = 4\nbatch_size = 4\nat_once = 4\nprecision = "float32"\n'
    "[tiles]\nsize = 48\n[views]\nglobal_size = 32\nlocal_size = 16\nlocal_count = 2\npatch_sizes = [8, 16]\n"
    "[network]\nwidth = 16\ndepth = 1\nattention_heads = 2\nhead_layers = 2\nhead_width = 16\nbottleneck = 8\n"
    "prototypes = 32\ndecoder_depth = 1\ndecoder_width = 32\n",
}


def command(line):
    assert not app(line.split(), standalone_mode=False), line


def opened(name):
    return pluto.open_slide(f"slides/{name}", PHOTO_MPP if name == "photo.png" else None)


def write_slides():
    def write(name, piece, width, height, left, top):
        pixels = np.full((height, width, 3), 244, np.uint8)
        pixels[top : top + piece.shape[0], left : left + piece.shape[1]] = piece
        options = {"tile": (128, 128), "photometric": "rgb", "compression": "jpeg", "metadata": None}
        tifffile.imwrite(f"slides/{name}", pixels, resolution=(20_000, 20_000), resolutionunit=3, **options)

    tissue = immunohistochemistry()
    Path("slides/other").mkdir(parents=True)
    write("edited.tif", tissue, 1280, 640, 640, 64)  # The seam between two stored tiles is at x = 960.
    write("former.tif", tissue[:288, :288, :][::-1], 384, 384, 32, 32)
    write("twice.tif", tissue[352:, 352:], 256, 256, 32, 32)
    write("plain.tif", tissue[352:, 192:352], 256, 256, 32, 32)
    write("other/plain.tif", tissue[192:320, 384:], 256, 256, 32, 32)
    Image.fromarray((tissue[256:384, 256:384] * 0.75).astype(np.uint8)).save("slides/photo.png")
    Image.fromarray(tissue[96:288, 128:320]).save("slides/probe.png")
    write_big_slide("slides/big.tif")


def disc(x, y, radius=6):
    return shapely.set_precision(shapely.Point(x, y).buffer(radius, 4), 0.01)


def some(found, box, start, stop):
    objects = found.touching(box).within(box)
    assert len(objects) >= stop
    return objects.rows(np.isin(np.arange(len(objects)), range(start, stop)))


def correct(slide, found, box, label, patient, root=None):
    """An edit of each sort on the objects in a box."""
    edits, (left, top, _, _) = pluto.open_corrections(slide, root=root), box.bounds
    edits.delete(some(found, box, 0, 2))
    edits.reclassify(some(found, box, 0, 2), "mitosis")
    edits.add([disc(left + 12, top + 12), disc(left + 32, top + 12)], ["nucleus", "mitosis"])
    edits.set_label(label, patient)
    return edits


def erase_tissue(slide, root, erased, painted=None):
    mask = find_tissue(slide, root).mask.copy()
    rows, columns = np.indices(mask.shape) + 0.5
    x, y = columns * slide.width / mask.shape[1], rows * slide.height / mask.shape[0]
    save_correction(slide, root, mask & ~shapely.contains_xy(erased, x, y) | shapely.contains_xy(painted, x, y))


def teach_cell_types(slide, root, found):
    """As the Segment tab does after each click."""
    path = find_head("cell-types")
    head, centres = typing_of(load_types_head(path), path.stem), shapely.centroid(found.polygons())
    points = sorted(shapely.get_coordinates(centres).round(1).tolist())
    clicks = [(0, point) for point in points[:6]] + [(3, point) for point in points[-6:]]
    lesson = first_lesson(head).with_new_class(["#aa00ff"]).renamed(3, "endothelial")
    lesson = lesson.with_drawings(*(Drawing(owner=owner, kind="stroke", points=(at,)) for owner, at in clicks))
    write_lesson(types_lesson_path(root, slide.fingerprint, path), lesson)
    taught = teach_types(hold_nuclei(found.source, head), head, lesson)
    assert not taught.idle
    keep_taught(found.source, head, lesson, taught.typing)
    keep_typing(found.source, taught.typing)
    return taught


def classify_in_viewer(slide, head):
    pluto.classify(slide, head)
    remember_head(SimpleNamespace(root=VIEWER, slide=slide), find_head(head))


def work_on_edited():
    slide = opened("edited.tif")
    erase_tissue(slide, VIEWER, shapely.box(600, 400, 1280, 640), shapely.box(500, 100, 660, 200))
    found = pluto.segment(slide)
    edits = correct(slide, found, shapely.box(900, 100, 1020, 220), "high", "patient-1")
    old = some(found, shapely.box(1040, 240, 1140, 340), 0, 1)
    edits.replace(old, np.array([disc(*old.centres[0], 9)]), ["nucleus"])
    edits.add([disc(1100, 100)], ["doubtful"])
    edits.undo()  # The next edit passes over this one, which leaves it abandoned.
    edits.reclassify(some(found, shapely.box(700, 260, 800, 360), 0, 3), "immune")
    edits.rename_class("immune", "lymphoid")
    edits.set_colour("lymphoid", (10, 20, 250))
    for area in (shapely.box(900, 100, 1020, 220), shapely.box(690, 250, 810, 370)):
        edits.mark_reviewed(area, found.touching(area))
    edits.mark_unsure(shapely.box(990, 190, 1040, 240))
    edits.change_regions(
        [
            pluto.NamedRegion(shapely.box(660, 100, 790, 370), "Left", "Tumour", (200, 0, 0)),
            pluto.NamedRegion(shapely.box(890, 90, 1090, 230), "Über the seam", "Stroma"),
            pluto.NamedRegion(shapely.box(660, 100, 700, 140), "Fold", "Ignore*"),
        ]
    )
    glands, gland_edits = pluto.segment(slide, "glands"), pluto.open_corrections(slide, "glands")
    gland_edits.delete(some(glands, shapely.box(0, 0, 1280, 640), 0, 1))
    gland_edits.add([disc(730, 150, 45), disc(850, 290, 40)])
    gland_edits.mark_reviewed(area := shapely.box(660, 80, 920, 340), glands.touching(area))
    edits.delete(some(found, shapely.box(1030, 100, 1130, 200), 0, 2))
    edits.undo()  # This one can still be redone.
    stains = pluto.Stains(white=(244, 244, 244), dab=(0.3, 0.55, 0.78))
    settings = {"thresholds": (0.3, 0.45, 0.7), "hotspot_diameter_um": 60, "hotspot_min_cells": 5}
    write_settings(VIEWER, slide.fingerprint, pluto.ScoreSettings(has_dab=True, stains=stains, **settings))
    pluto.score(slide, found.region)
    taught = teach_cell_types(slide, VIEWER, found)
    save_taught_types("taught-types", "colon IHC", find_head("cell-types"), slide.path, taught, is_ihc=True)

    features = Features(pluto.embed(slide, SMALL_TILES))
    lesson = Lesson(
        classes=(TaughtClass(name="gland", colour="#ff0000"), TaughtClass(name="stroma", colour="#0000ff")),
        drawings=(
            Drawing(owner=0, kind="region", points=((660, 80), (860, 80), (860, 280), (660, 280))),
            Drawing(owner=1, kind="stroke", points=((1000, 330), (1100, 340), (1110, 240))),
        ),
    )
    write_lesson(lesson_path(VIEWER, slide.fingerprint), lesson)
    save_taught_head("taught-tiles", "colon IHC", slide.path, features, lesson, teach(features, lesson))
    classify_in_viewer(slide, "taught-tiles")
    Path("features").mkdir()
    with h5py.File("features/edited.h5", "w") as file:
        file["coords"] = np.mgrid[640:1152:128, 64:448:128].reshape(2, -1).T
        file["features"] = np.random.default_rng(0).normal(size=(12, 8)).astype(np.float32)
    import_embeddings(slide, read_for_slide(slide, LAB / "features/edited.h5", ImportHints("resnet50", 128)), VIEWER)


def work_on_former():
    slide = opened("former.tif")
    found = pluto.segment(slide, "nuclei-v1")
    edits = correct(slide, found, area := shapely.box(180, 60, 300, 180), "low", "patient-2")
    edits.mark_reviewed(area, found.touching(area))
    pluto.segment(slide, "glands-v1")
    write_settings(VIEWER, slide.fingerprint, pluto.ScoreSettings(has_dab=True, thresholds=(0.25, 0.5, 0.75)))
    pluto.score(slide, head="nuclei-v1")
    teach_cell_types(slide, VIEWER, found)
    classify_in_viewer(slide, "colon-tissue-v1")


def work_on_twice():
    """First under `view --results out-own`, and then otherwise in the viewer's own results."""
    slide, root = opened("twice.tif"), LAB / "out-own" / "pluto-results"
    erase_tissue(slide, root, shapely.box(0, 160, 256, 256))
    found = pluto.segment(slide, out="out-own")
    correct(slide, found, shapely.box(40, 40, 190, 150), "high", "patient-3", root)
    write_settings(root, slide.fingerprint, pluto.ScoreSettings(has_dab=True, thresholds=(0.1, 0.2, 0.3)))
    pluto.score(slide, out="out-own")
    teach_cell_types(slide, root, found)
    command("score slides/twice.tif --out out-own --export csv")

    erase_tissue(slide, VIEWER, shapely.box(0, 0, 70, 256))
    pluto.segment(slide, "nuclei-v1")
    edits = pluto.open_corrections(slide)
    edits.delete(some(pluto.segment(slide), shapely.box(80, 40, 190, 190), 3, 8))
    edits.set_label("low", "patient-3")
    write_settings(VIEWER, slide.fingerprint, pluto.ScoreSettings(has_dab=True, thresholds=(0.15, 0.5, 0.9)))
    classify_in_viewer(slide, "lymph-node-mil")


def work_on_photo_and_big():
    photo, big = opened("photo.png"), opened("big.tif")
    correct(photo, pluto.segment(photo, tissue_only=False), shapely.box(0, 0, 128, 128), "low", "patient-4")
    edits = correct(big, pluto.segment(big), shapely.box(1030, 770, 1270, 1020), "high", "patient-5")
    edits.change_regions([pluto.NamedRegion(shapely.box(900, 768, 1280, 1024), "Fragment")])
    pluto.score(big)


def train(kind, name, keeps_job=True, **values):
    """As the Train tab's Start training, then Use this head."""
    job = new_job(find_kind(kind), make_settings(find_kind(kind), values))
    ending = run_here(job)
    assert ending.state == "finished", ending.cause
    adopt_head(job, ending.outcome, name)
    if not keeps_job:
        delete_job(job)


def train_heads():
    Path("recipes").mkdir()
    for kind, text in RECIPES.items():
        Path(f"recipes/{kind}.toml").write_text(text)
    for kind in ("nuclei", "glands", "mil"):
        pluto.export_dataset(kind, f"home/datasets/{kind}")
    pluto.export_dataset("tiles", "home/datasets/tiles", ["slides/edited.tif"], tiling=Tiling(48, most=4))
    nuclei = {"data": "home/datasets/nuclei", "recipe": "recipes/nuclei.toml"}
    tiles = {"data": "home/datasets/tiles", "recipe.penalties": [0.1]}
    train("nuclei", "my-nuclei", False, **nuclei)
    train("glands", "my-glands", False, data="home/datasets/glands", recipe="recipes/glands.toml", hold_out=0)
    # The exported data set has too few typed nuclei: the head's first layer would overflow float16.
    train(
        "cell-types", "my-types", False, data=write_typed_set(LAB / "typed"), mpp=0.5, recipe="recipes/cell-types.toml"
    )
    load_types_head(find_head("my-types"))
    shutil.rmtree("typed")
    train("tiles", "my-tiles", **tiles)
    train("tiles", "old-tiles", False, backbone=REPOSITORY, **tiles)
    train("tiles", "tuned-tiles", False, start_from="colon-tissue", mpp=1.5, **tiles)
    train("pretrain", "my-backbone", False, data="home/datasets/tiles", recipe="recipes/pretrain.toml", mpp=0.5)
    train("tiles", "own-backbone-tiles", False, backbone="my-backbone", **tiles)
    mil = {"recipe.folds": 0, "recipe.hidden": 4, "recipe.schedule.steps": 20, "tile_size": 224}
    train("mil", "my-mil", data="home/datasets/mil/slides.csv", **mil)
    command(
        f"train nuclei home/datasets/nuclei --recipe recipes/nuclei.toml --backbone {REPOSITORY} "
        "--hold-out 0 --out trained/old-nuclei.safetensors"
    )

    def step(reporter, number, *more, report=Reporter.step):
        if number == 2:
            reporter.stopping.set()
        report(reporter, number, *more)

    with patch.object(Reporter, "step", step):
        job = new_job(find_kind("nuclei"), make_settings(find_kind("nuclei"), nuclei | {"steps": 4}))
        assert run_here(job).state == "stopped"
    pluto.segment(opened("photo.png"), "my-nuclei", tissue_only=False)


def run_commands():
    both = "slides/edited.tif slides/plain.tif --out out"
    command(f"segment {both} --export csv")
    command("segment slides/edited.tif --out out --head glands")
    command(f"embed {both}")
    command("embed slides/edited.tif --out out --import-h5 features --backbone resnet50 --tile-size 128")
    command(f"classify {both} --head taught-tiles")
    command(f"classify {both} --head my-mil")
    command("score slides/plain.tif --out out")
    command("score slides/edited.tif --out out --report")
    former = "slides/former.tif --out out-v1"
    command(f"segment {former} --head glands-v1")
    command(f"score {former} --head nuclei-v1")
    for head in ("colon-tissue-v1", "lymph-node-v1", "lymph-node-mil-v1"):
        command(f"classify {former} --head {head}")
    command("segment slides/plain.tif slides/other/plain.tif --out out-namesakes --export csv")


STEPS = (write_slides, work_on_edited, work_on_former, work_on_twice, work_on_photo_and_big, train_heads, run_commands)
