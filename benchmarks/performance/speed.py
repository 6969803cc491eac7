"""Seconds for each mm² of tissue: our whole job at each quality, beside the forward pass alone of each peer.

PLUTO_DATA=... PYTHONPATH=peers .venv/bin/python benchmarks/performance/speed.py [DEVICE] [--brief]

peer_networks.py says how to install the peers.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

# Our own job turns huge pages on, and peers get them too.
os.environ["THP_MEM_ALLOC_ENABLE"] = "1"

import torch
from large_slides import build_slide
from peer_networks import PEERS, Peer, at_precision
from torch.utils.flop_counter import FlopCounterMode

import napari_pluto as pluto
from napari_pluto.analysis.lanes import in_lanes
from napari_pluto.analysis.segment.plan import grid_for
from napari_pluto.analysis.segment.tiles import warm_segmenter
from napari_pluto.models.backbone.for_heads import backbone_of
from napari_pluto.models.cards import find_head
from napari_pluto.models.instances.card import read_card
from napari_pluto.models.instances.head_file import load_head
from napari_pluto.models.instances.hover import predict_maps
from napari_pluto.models.runtime.device import choose_device, fastest_dtype, gains_from_int8
from napari_pluto.models.runtime.int8 import Coding, Int8Linear
from napari_pluto.models.runtime.quality import BALANCED, QUALITIES, Quality

TISSUE_MM2 = 6.0
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("device", nargs="?", default="auto")
parser.add_argument("--brief", action="store_true", help="only the balanced quality, beside InstanSeg")
GIVEN = parser.parse_args()
DEVICE = choose_device(GIVEN.device)
PRECISION = "int8" if gains_from_int8(DEVICE) else str(fastest_dtype(DEVICE)).removeprefix("torch.")


def best_seconds(work: Callable[[], object], repeats: int = 4) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        getattr(torch, DEVICE.type).synchronize()
        times.append(time.perf_counter() - began)
    return min(times)


def our_job(slide: Path, quality: Quality) -> float:
    """From the file to stored polygons, with tissue detection, and with the model loaded."""
    warm_segmenter(find_head("nuclei"), str(DEVICE), quality=quality)
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        nuclei = pluto.segment(slide, out=out, device=str(DEVICE), quality=quality.name)
        seconds = (time.perf_counter() - began) / TISSUE_MM2
        print(f"PLUTO {quality.name}, slide to stored polygons: {seconds:.2f} s/mm², {len(nuclei):,} nuclei")
    return seconds


def our_instance_maps(slide: pluto.Slide, tiles: int = 8) -> float:
    segmenter = warm_segmenter(find_head("nuclei"), str(DEVICE))
    grid = grid_for(slide, segmenter.card)
    field = grid.field((grid.columns // 2, grid.rows // 2))
    pixels = slide.read(field.scaled(grid.scale, grid.scale), segmenter.card.mpp)

    def work() -> None:
        with segmenter.lanes(tiles) as lanes:
            done = in_lanes(lambda _, __: segmenter.instances(pixels), range(tiles), lanes.pool, lanes.count, int)
            list(done)

    return best_seconds(work, 2) / tiles / (grid.side * segmenter.card.mpp / 1000) ** 2


def peer_forward(peer: Peer, precision: str | None) -> float:
    """With no reading, no overlap of tiles and no post-processing."""
    network, image = peer.build().eval(), torch.rand(1, 3, peer.side, peer.side)
    if precision:
        network = at_precision(network, precision)
        image = image.to(fastest_dtype(DEVICE), memory_format=torch.channels_last)
    network, image = network.to(DEVICE), image.to(DEVICE)
    return best_seconds(lambda: network(image), 3) / (peer.side * peer.mpp / 1000) ** 2


def operations_per_mm2() -> float:
    """Those of the network's matrix products and convolutions, with no margins."""
    backbone = backbone_of(read_card(find_head("nuclei")).backbone)
    head, card = load_head(find_head("nuclei"), backbone)
    with FlopCounterMode(display=False) as counter:
        predict_maps(backbone, head.requires_grad_(False), torch.zeros(480, 480, 3, dtype=torch.uint8))
    return counter.get_total_flops() / (480 * card.mpp / 1000) ** 2


def peak(precision: str, side: int = 2048) -> float:
    """Operations a second in one large matrix product, by the fastest kernel that we know."""
    layer, values = torch.nn.Linear(side, side), torch.rand(side, side)
    if precision == "int8":
        layer, values = Int8Linear(layer, Coding(torch.ones(side), 0)), values.to(torch.uint8)
    else:
        layer, values = layer.to(DEVICE, getattr(torch, precision)), values.to(DEVICE, getattr(torch, precision))
    return 2 * side**3 / best_seconds(lambda: layer(values), 20)


@torch.no_grad()
def main() -> None:
    print(f"{DEVICE}, {torch.get_num_threads()} threads, {PRECISION}")
    qualities, peers = ([BALANCED], PEERS[:1]) if GIVEN.brief else (QUALITIES, PEERS)
    with tempfile.TemporaryDirectory() as folder:
        slide = build_slide(Path(folder) / "slide.tif", 16_000, tissue_mm2=TISSUE_MM2)
        ours = {quality.name: our_job(slide, quality) for quality in qualities}["balanced"]
        if not GIVEN.brief:
            seconds = our_instance_maps(pluto.open_slide(slide))
            print(f"PLUTO balanced, pixel arrays to instance maps: {seconds:.2f} s/mm²")
    for peer in peers:
        for precision in (None, PRECISION):
            seconds = peer_forward(peer, precision)
            name = f"{peer.name} at {peer.mpp} mpp, {precision or 'as it ships'}"
            print(f"{name}, forward pass alone: {seconds:.1f} s/mm², {seconds / ours:.1f}× our whole balanced job")
    if GIVEN.brief:
        return
    rate = operations_per_mm2() / ours
    for precision in dict.fromkeys((PRECISION, "float32")):
        most = peak(precision)
        print(f"Our {rate / 1e9:.0f} G operations/s are {rate / most:.0%} of the {precision} peak, {most / 1e9:.0f}")


if __name__ == "__main__":
    main()
