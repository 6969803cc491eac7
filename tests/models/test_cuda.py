"""Every CUDA path against the CPU in plain float32. It needs neither napari nor the slide libraries."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from faulty_device import Heard, spoiling
from made import tissue, write_data_set
from napari_pluto.errors import ModelError
from napari_pluto.models.backbone.checkpoint import read_checkpoint
from napari_pluto.models.backbone.embedding_settings import DEFAULT_BACKBONE, EmbeddingSettings
from napari_pluto.models.backbone.encoder.encoder import Encoder, load_encoder
from napari_pluto.models.backbone.encoder.network import build_network
from napari_pluto.models.backbone.for_heads import backbone_of, open_backbone
from napari_pluto.models.cards import find_head
from napari_pluto.models.cell_types.head import TokenSettings
from napari_pluto.models.cell_types.nucleus_tokens import TokenReader, load_token_reader
from napari_pluto.models.instances.card import WatershedSettings, read_card
from napari_pluto.models.instances.head_file import load_head
from napari_pluto.models.instances.segmenter import Segmenter, load_segmenter
from napari_pluto.models.instances.watershed import find_instances
from napari_pluto.models.runtime.device import choose_device, device_fault
from napari_pluto.models.runtime.nvidia import nvidia_cards
from napari_pluto.models.runtime.quality import BALANCED, QUALITIES
from pluto_training.common.datasets import read_samples, resample
from pluto_training.common.reporter import Reporter, Stopped
from pluto_training.instances.recipe import InstanceRecipe
from pluto_training.instances.run import train_instances
from pluto_training.instances.scoring.metrics import instance_scores
from pluto_training.mil.bags import ArrayBag, LabelledBags
from pluto_training.mil.cross_validation import train_mil
from pluto_training.mil.recipe import MilRecipe, MilSchedule
from pluto_training.pretraining.loop import Run
from pluto_training.pretraining.networks.learner import Learner
from pluto_training.pretraining.probe_tiles import ProbeTiles
from pluto_training.pretraining.processes import join_processes
from pluto_training.pretraining.recipe import PretrainRecipe
from pluto_training.pretraining.run_files import BACKBONE_FILE

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device"),
    # Or a path that fell back to the CPU would agree with it.
    pytest.mark.filterwarnings("error:.*is used instead"),
]
CUDA = "cuda"
TISSUE = tissue(512)
DETECTOR = {"blocks": [1], "width": 32, "window": 64, "margin": 16, "min_area_um2": 0, "min_score": 0.2}
NETWORKS = {
    "hover": {"blocks": [1], "widths": [8, 8, 16, 16]},
    "mask-rcnn": DETECTOR | {"proposals": 48, "sampled_boxes": 32, "mask_side": 8, "mask_layers": 1},
    "mask2former": DETECTOR | {"queries": 32, "decoder_layers": 1, "points": 512},
}


def plain_segmenter(path, quality=BALANCED):
    backbone = backbone_of(read_card(path).backbone)
    return Segmenter(backbone, *load_head(path, backbone), quality)


def agreement(first, second):
    assert len(np.unique(first)) > 5
    return instance_scores(first, second)["pq"]


def least_cosine(first, second):
    return torch.cosine_similarity(torch.from_numpy(first), torch.from_numpy(second)).min()


def tiles(side, count):
    return np.stack([TISSUE[top : top + side, left : left + side] for top, left in corners(512 - side, count)])


def corners(limit, count):
    return np.random.default_rng(0).integers(limit, size=(count, 2))


def tokens(reader, points):
    return reader.read(lambda left, top, right, bottom: TISSUE[top:bottom, left:right], (512, 512), points * 1.0)


def test_auto_takes_the_gpu():
    assert choose_device("auto") == choose_device(CUDA) == torch.device("cuda:0")


def test_the_card_passes_the_small_kernels_and_the_driver_names_it():
    assert not any(device_fault(torch.device(CUDA, 0), dtype) for dtype in (torch.float16, torch.float32))
    assert torch.cuda.get_device_name(0) in [card.name for card in nvidia_cards()]


@pytest.mark.parametrize("quality", QUALITIES, ids=lambda quality: quality.name)
def test_nuclei_agree_with_the_cpu(quality):
    head = find_head("nuclei")
    fast = load_segmenter(head, CUDA, quality=quality)
    assert agreement(plain_segmenter(head, quality).instances(TISSUE), fast.instances(TISSUE)) >= 0.95
    assert fast.placement.precision == "float16"


@pytest.mark.parametrize("quality", QUALITIES, ids=lambda quality: quality.name)
def test_glands_agree_with_the_cpu(quality, data):
    head = find_head("glands")
    plain, fast = plain_segmenter(head, quality), load_segmenter(head, CUDA, quality=quality)
    samples = read_samples(data / "glands/glas/train", 0.62)[:4]
    pixels = np.vstack([resample(each, plain.card.mpp * quality.coarsening).pixels[:, :180] for each in samples])
    assert agreement(plain.instances(pixels), fast.instances(pixels)) >= 0.95


def test_the_watershed_gives_the_same_ids_on_both_devices():
    for maps in (plain_segmenter(find_head("nuclei")).maps(TISSUE), torch.ones(4, 30, 20), torch.zeros(4, 30, 20)):
        here, there = (find_instances(each, WatershedSettings(), 0.5) for each in (maps, maps.to(CUDA)))
        assert np.mean(here == there) > 0.9999


def test_lanes_on_their_own_streams_give_what_one_does():
    segmenter, pictures = load_segmenter(find_head("nuclei"), CUDA), tiles(300, 24)
    with segmenter.lanes(len(pictures)) as lanes:
        together = list(lanes.pool.map(segmenter.instances, pictures))
    assert lanes.count > 1
    assert all(np.array_equal(each, segmenter.instances(one)) for each, one in zip(together, pictures, strict=True))


FAULTS = {
    "NaN in float16": (lambda output: output.dtype == torch.float16, None, "cuda"),
    "NaN on the card": (lambda output: output.is_cuda, None, "cpu"),
    "a missing kernel": (lambda output: output.is_cuda, RuntimeError("CUDA error: no kernel image"), "cpu"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_lanes_that_meet_a_fault_halfway_still_find_the_nuclei(fault):
    is_spoilt, error, ends_on = FAULTS[fault]
    segmenter, pictures = load_segmenter(find_head("nuclei"), CUDA, heard := Heard()), tiles(192, 8)
    with segmenter.lanes(len(pictures)) as lanes:
        sound = list(lanes.pool.map(segmenter.instances, pictures))
        with spoiling(is_spoilt, error):
            found = list(lanes.pool.map(segmenter.instances, pictures))
    assert (segmenter.device.type, len(heard.warnings)) == (ends_on, 1 if ends_on == CUDA else 2)
    assert np.mean([instance_scores(*pair)["pq"] for pair in zip(sound, found, strict=True)]) > 0.9


@pytest.mark.parametrize("fault", FAULTS)
def test_embeddings_and_tokens_outlive_a_fault(fault):
    is_spoilt, error, ends_on = FAULTS[fault]
    encoder = load_encoder(EmbeddingSettings(patch_size=32), CUDA, Heard())
    reader = load_token_reader(TokenSettings(), DEFAULT_BACKBONE, CUDA, Heard())
    for use in (lambda: encoder.embed(tiles(224, 3)), lambda: tokens(reader, corners(200, 10))):
        sound = use()
        with spoiling(is_spoilt, error):
            assert least_cosine(sound, use()) > 0.98
    assert encoder.device.type == reader.device.type == ends_on


def test_a_card_that_is_full_is_named():
    segmenter, pixels = load_segmenter(find_head("nuclei"), CUDA), np.tile(TISSUE, (4, 4, 1))
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.0)
    try:
        with pytest.raises(ModelError, match="run out of memory"):
            segmenter.instances(pixels)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize(("patch", "side"), [(8, 96), (16, 224), (32, 224)])
def test_embeddings_agree_with_the_cpu(patch, side):
    settings, pixels = EmbeddingSettings(patch_size=patch, tile_size=side), tiles(side, 6)
    pixels[0], pixels[1] = 0, 255
    plain = Encoder(build_network(read_checkpoint(settings.backbone), settings), settings)
    assert least_cosine(plain.embed(pixels), load_encoder(settings, CUDA).embed(pixels)) > 0.999


def test_tokens_at_nuclei_agree_with_the_cpu():
    settings, points = TokenSettings(), corners(512, 100)
    plain = TokenReader(open_backbone(DEFAULT_BACKBONE), settings, torch.device("cpu"))
    fast = load_token_reader(settings, DEFAULT_BACKBONE, CUDA)
    assert least_cosine(tokens(plain, points), tokens(fast, points)) > 0.999


@pytest.mark.parametrize("architecture", NETWORKS)
def test_each_architecture_learns_across_a_stop_and_its_head_serves_the_cpu(architecture, tmp_path):
    folder, out, steps = write_data_set(tmp_path / "data"), tmp_path / "head.safetensors", []
    recipe = InstanceRecipe(
        architecture=architecture,
        network=NETWORKS[architecture],
        schedule={"steps": 150, "batch_size": 4, "validations": 1, "learning_rate": 0.01},
        augmentation={"stain": 0, "dab": 0, "zoom": 1},
        train=[{"mpp": 0.5, "validation": ["2"]}],
    )

    def stop_once(step):
        steps.append(step)
        if step.number == 30:
            raise Stopped

    with pytest.raises(Stopped):
        train_instances(folder, out, recipe, device=CUDA, on_step=stop_once)
    train_instances(folder, out, recipe, device=CUDA, on_step=stop_once)
    assert [step.number for step in steps] == list(range(1, 151))
    assert np.mean([step.loss for step in steps[-10:]]) < 0.8 * np.mean([step.loss for step in steps[:10]])
    pixels = read_samples(folder, 0.5)[2].pixels
    here, there = plain_segmenter(out).instances(pixels), load_segmenter(out, CUDA).instances(pixels)
    # Mask2Former's queries take hundreds of steps to share the objects out, so only its pixels are compared.
    assert np.mean((here > 0) == (there > 0)) > 0.98
    assert architecture == "mask2former" or agreement(here, there) > 0.9


def test_mil_learns_which_bags_hold_the_marked_tiles(tmp_path):
    features, labels = np.random.default_rng(0).normal(size=(24 * 20, 16)).astype(np.float32), np.arange(24) % 2
    rows = np.arange(len(features)).reshape(24, 20)
    features[rows[labels == 1, :5]] += 3
    names, bags = list(map(str, range(24))), [ArrayBag(features, some) for some in rows]
    train = LabelledBags("made", ("plain", "marked"), names, bags, labels, np.arange(24))
    recipe = MilRecipe(schedule=MilSchedule(steps=100, learning_rate=0.003))
    held_out = train_mil(train, np.arange(24) // 12, None, recipe, tmp_path, device=CUDA).out_of_fold
    assert np.array_equal(held_out.probabilities.argmax(axis=1), labels)


def test_pretraining_that_is_stopped_ends_near_an_unbroken_run(tmp_path):
    recipe = PretrainRecipe(
        start=DEFAULT_BACKBONE,
        schedule={"steps": 6, "batch_size": 8, "at_once": 4},
        views={"global_size": 96, "local_size": 64, "local_count": 2, "teacher": "plain"},
        network={"prototypes": 64, "bottleneck": 16, "decoder_depth": 1},
        probe={"times": 1},
    )
    pictures, labels = tiles(64, 40), np.arange(40) % 2
    pictures[labels == 1] = pictures[labels == 1][..., ::-1]
    probe = ProbeTiles(pictures, labels, np.arange(40) >= 20)

    def piece(visit, random, faults):
        top, left = random.integers(380, size=2)
        return TISSUE[top : top + 128, left : left + 128]

    def pretrain(name, stop_at=None):
        reporter = Reporter(tmp_path / name)
        reporter.step = lambda number, *_: reporter.stopping.set() if number == stop_at else None
        learner = Learner(recipe, join_processes(choose_device(CUDA), recipe.schedule.precision))
        return Run(learner, piece, reporter.folder, reporter.stopping, reporter, probe).fit()

    def change(name):
        start, end = read_checkpoint(DEFAULT_BACKBONE).weights, load_file(tmp_path / name / BACKBONE_FILE)
        return torch.cat([(end[key] - start[key]).flatten() for key in start if key.endswith("fc1.weight")])

    assert pretrain("whole").best["auroc"] > 0.9
    with pytest.raises(Stopped):
        pretrain("broken", stop_at=3)
    assert pretrain("broken").step == 6
    # A GPU adds up in no fixed order, so the two are not the same to the last bit.
    assert torch.cosine_similarity(change("whole"), change("broken"), dim=0) > 0.95
