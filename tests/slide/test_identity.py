import hashlib
import os
import shutil
import struct
import tracemalloc

import numpy as np
import pydicom
import pytest
import tifffile
import zarr
from PIL import Image, PngImagePlugin

from made import slides as made
from made import tissue
from napari_pluto import PlutoError, open_slide
from napari_pluto.atomic import copy_whole
from napari_pluto.progress import IDENTIFYING, Progress
from napari_pluto.slide import identity
from napari_pluto.slide.formats.stored_pixels import czi_parts
from napari_pluto.slide.opening import array_slide

PIXELS = tissue(256)
CHANGED = PIXELS.copy()
CHANGED[70:78, 70:78] //= 2


def write_picture(path, pixels, **options):
    Image.fromarray(pixels).save(path, **options)
    return path


def write_strips(path, pixels, **options):
    tifffile.imwrite(path, pixels, metadata=None, **options)
    return path


WRITERS = {
    "a.svs": made.write_svs,
    "a.mrxs": made.write_mrxs,
    "a.ndpi": made.write_ndpi,
    "a.vms": made.write_vms,
    "a.scn": made.write_scn,
    "a.tiff": made.write_philips,
    "a.bif": made.write_bif,
    "a.qptiff": made.write_qptiff,
    "a.ome.tif": made.write_ome_tiff,
    "a.tif": write_strips,
    "dicom": made.write_dicom,
    "a.zarr": made.write_ome_zarr,
    "sharded.zarr": lambda path, pixels: made.write_ome_zarr(path, pixels, version="0.5"),
    "a.png": write_picture,
    "a.jpg": write_picture,
}


class Stages(Progress):
    def __init__(self, stop_at=None):
        self.seen, self.stop_at = [], stop_at

    def stage(self, title, done=0, total=0):
        self.seen.append((title, done, total))
        if done == self.stop_at:
            raise KeyboardInterrupt


def identity_of(path):
    return open_slide(path).identity()


def replace_bytes(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


def overwrite_page(path, index):
    with tifffile.TiffFile(path) as file:
        offset = file.pages[index].dataoffsets[0]
    with path.open("rb+") as file:
        file.seek(offset)
        file.write(bytes(range(30)))


@pytest.mark.parametrize("name", WRITERS)
def test_the_identity_follows_the_pixels_and_not_the_place(tmp_path, name):
    for folder, pixels in (("one", PIXELS), ("two", CHANGED)):
        (tmp_path / folder).mkdir()
        WRITERS[name](tmp_path / folder / name, pixels)
    for file in open_slide(tmp_path / "one" / name).files():
        copy_whole(file, tmp_path / "moved" / file.relative_to(tmp_path / "one"))
    one, moved, two = (identity_of(tmp_path / folder / name) for folder in ("one", "moved", "two"))
    assert one == moved != two


def test_large_uncompressed_slides_that_differ_in_one_fragment_differ(tmp_path):
    pixels = np.full((4000, 4000, 3), 240, np.uint8)
    first = open_slide(write_strips(tmp_path / "a.tif", pixels))
    pixels[10:20, 100:356] = 90
    second, stages = open_slide(write_strips(tmp_path / "b.tif", pixels)), Stages()
    assert first.released_fingerprint() == second.released_fingerprint()
    with pytest.raises(KeyboardInterrupt):
        second.identity(Stages(stop_at=1))
    assert second.known_identity() is None
    tracemalloc.start()
    found = second.identity(stages)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found != first.identity()
    assert peak < 8_000_000
    assert stages.seen == [(IDENTIFYING, done, 3) for done in range(4)]


def test_every_chunk_of_a_one_level_zarr_counts(tmp_path):
    group = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2)
    array = group.create_array("0", data=PIXELS.transpose(2, 0, 1), chunks=(3, 16, 16))
    group.attrs["multiscales"] = [{"axes": list("cyx"), "datasets": [{"path": "0"}]}]
    slide = open_slide(tmp_path / "a.zarr")
    before = slide.identity(), slide.stamp(), slide.released_fingerprint()
    array[0, 0, 16] = 255 - PIXELS[0, 16, 0]
    assert slide.known_identity() is None
    assert slide.identity() != before[0]
    assert slide.stamp() != before[1]
    assert slide.released_fingerprint() == before[2]


def test_a_coarse_level_counts(tmp_path):
    path = made.write_qptiff(tmp_path / "a.qptiff", PIXELS)
    before = identity_of(path)
    overwrite_page(path, 2)
    assert identity_of(path) != before


def test_the_same_bytes_in_another_shape_or_colour_space_differ(tmp_path):
    grey = PIXELS[..., 0] // 2
    paths = [
        write_strips(tmp_path / "a.tif", grey),
        write_strips(tmp_path / "b.tif", grey.reshape(128, 512)),
        write_strips(tmp_path / "c.tif", grey, photometric="miniswhite"),
    ]
    assert len(set(map(identity_of, paths))) == 3
    assert array_slide(PIXELS, 1, "a").stamp() != array_slide(PIXELS.reshape(128, 512, 3), 1, "a").stamp()


@pytest.mark.parametrize("name", ["a.scn", "a.mrxs", "a.zarr"])
def test_the_same_tiles_in_other_places_differ(tmp_path, name):
    path = WRITERS[name](tmp_path / name, PIXELS)
    before = identity_of(path)
    if name == "a.scn":
        before = identity_of(
            made.write_scn(path, PIXELS, corners=((0, 0), (300, 100), (600, 300)), objectives=[40] * 3)
        )
        made.write_scn(path, PIXELS, corners=((0, 0), (300, 200), (600, 300)), objectives=[40] * 3)
    elif name == "a.mrxs":
        made.write_mrxs(path := tmp_path / "b.mrxs", PIXELS, top=256)
    else:
        zarr.open_group(path).attrs["omero"] = {"channels": [{"label": label} for label in "bgr"]}
    assert identity_of(path) != before


@pytest.mark.parametrize(
    ("name", "part", "old", "new"),
    [
        ("a.svs", "a.svs", b"MPP = 0.25", b"MPP = 0.50"),
        ("a.ndpi", "a.ndpi", b"Hamamatsu", b"Anonymous"),
        ("a.scn", "a.scn", b"2020-01-01", b"1900-01-01"),
        ("a.tiff", "a.tiff", b"DP v1.0", b"DP v0.0"),
        ("a.bif", "a.bif", b"quality=95", b"quality=00"),
        ("a.vms", "a.vms", b"SourceLens=40", b"SourceLens=40\nReference=none"),
        ("a.mrxs", "a/Slidedat.ini", b"[GENERAL]", b"[GENERAL]\nSLIDE_NAME=100% anonymous"),
        ("a.zarr", "a.zarr/.zattrs", b'"omero"', b'"name": "none", "omero"'),
    ],
)
def test_a_changed_tag_keeps_the_identity(tmp_path, name, part, old, new):
    slide = open_slide(WRITERS[name](tmp_path / name, PIXELS))
    before = slide.identity(), slide.stamp()
    replace_bytes(tmp_path / part, old, new)
    slide = open_slide(slide.path)
    assert slide.identity() == before[0]
    assert slide.stamp() != before[1]


def test_a_slide_that_is_written_again_without_its_label_keeps_the_identity(tmp_path):
    named = made.write_svs(tmp_path / "named.svs", PIXELS, b"|MPP = 0.25|Patient = Ann Example", bigtiff=True)
    tifffile.imwrite(named, PIXELS[:40, :60], description="Aperio\nlabel 60x40", subfiletype=1, append="force")
    assert identity_of(named) == identity_of(made.write_svs(tmp_path / "plain.svs", PIXELS))
    with_label, without = (made.write_bif(tmp_path / f"{label}.bif", PIXELS, label) for label in (True, False))
    assert identity_of(with_label) == identity_of(without)


@pytest.mark.parametrize(("name", "page"), [("a.scn", 0), ("a.bif", 0), ("a.qptiff", 1)])
def test_a_blanked_macro_picture_keeps_the_identity(tmp_path, name, page):
    before = identity_of(path := WRITERS[name](tmp_path / name, PIXELS))
    overwrite_page(path, page)
    assert identity_of(path) == before


def test_an_mrxs_keeps_its_identity_when_other_data_is_added(tmp_path):
    before = identity_of(path := made.write_mrxs(tmp_path / "a.mrxs", PIXELS))
    with (tmp_path / "a" / "Data0000.dat").open("ab") as file:
        file.write(b"a label")
    assert identity_of(path) == before


def test_a_deidentified_dicom_series_keeps_the_identity(tmp_path):
    named = made.write_dicom(tmp_path / "named", PIXELS)
    label = pydicom.dcmread(named / "level2.dcm")
    label.ImageType[2], label.SOPInstanceUID = "LABEL", "1.2.3.9"
    label.save_as(named / "label.dcm", enforce_file_format=True)
    for file in named.iterdir():
        data = pydicom.dcmread(file)
        data.PatientName = "Example^Ann"
        data.save_as(file)
    assert identity_of(named) == identity_of(made.write_dicom(tmp_path / "plain", PIXELS, series="1.9.8.7", prefix="x"))


def test_a_picture_without_its_metadata_keeps_the_identity(tmp_path):
    text, exif = PngImagePlugin.PngInfo(), Image.Exif()
    text.add_text("Patient", "Ann Example")
    exif[270] = "Ann Example"
    for suffix, options in (("png", {"pnginfo": text, "compress_level": 1}), ("jpg", {"exif": exif, "comment": "Ann"})):
        named = write_picture(tmp_path / f"named.{suffix}", PIXELS, **options)
        named.write_bytes(named.read_bytes() + b"a trailer")
        assert identity_of(named) == identity_of(write_picture(tmp_path / f"plain.{suffix}", PIXELS))


def test_only_the_subblocks_of_a_czi_count(tmp_path):
    def segment(kind, body):
        return struct.pack("<16sQQ", kind, len(body), len(body)) + body

    entry = struct.pack("<IIQ2siqii6xI", 4, 0, 6, b"DV", 3, 99, 0, 0, 1) + b"X".ljust(20, b"\0")
    subblock = segment(b"ZISRAWSUBBLOCK", entry.ljust(256, b"\0") + b"note" + b"pixels")
    (path := tmp_path / "a.czi").write_bytes(
        segment(b"ZISRAWFILE", b"") + subblock + segment(b"ZISRAWATTACH", b"label")
    )
    layout, data = czi_parts(path)
    assert layout.startswith(b"(3, 0)X")
    assert path.read_bytes()[data.offsets[0] :][: data.counts[0]] == b"pixels"


def test_tiles_that_share_an_offset_are_read_once(tmp_path, monkeypatch):
    path = made.write_svs(tmp_path / "a.svs", np.tile(PIXELS[:64, :64], (4, 4, 1)))
    before, counts = identity_of(path), []
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages.first.tags["TileOffsets"].overwrite(file.pages.first.dataoffsets[:1] * 16)
    monkeypatch.setattr(identity._Meter, "add", lambda self, count: counts.append(count))
    assert identity_of(path) == before
    assert counts.count(64 * 64 * 3) == 1


def test_a_slide_is_hashed_once_and_never_on_opening(tmp_path):
    slide, stages = open_slide(made.write_svs(tmp_path / "a.svs", PIXELS)), Stages()
    assert slide.known_identity() is None
    found = slide.with_mpp(1).identity()
    assert slide.known_identity() == open_slide(slide.path).identity(stages) == found
    assert not stages.seen


def test_a_file_that_is_rewritten_at_once_is_hashed_again(tmp_path):
    path, found = tmp_path / "a.tif", set()
    for shade in range(20):
        os.utime(write_strips(path, np.full((8, 8, 3), shade, np.uint8)), ns=(10**18 + 1,) * 2)
        found.add((open_slide(path).stamp(), identity_of(path)))
    assert [len(set(column)) for column in zip(*found, strict=True)] == [20, 20]


def test_a_file_that_changes_under_an_open_slide_is_refused(tmp_path):
    slide = open_slide(write_strips(tmp_path / "a.tif", PIXELS))
    slide.identity()
    identity_of(write_strips(slide.path, CHANGED))
    assert slide.known_identity() is None
    with pytest.raises(PlutoError, match="changed since it was opened"):
        slide.identity()


def test_a_home_that_cannot_be_written_or_a_spoilt_cache_does_not_matter(tmp_path, pluto_home):
    found = identity_of(path := write_strips(tmp_path / "a.tif", PIXELS))
    next(pluto_home.rglob("*.json")).write_text("{")
    assert identity_of(path) == found
    shutil.rmtree(pluto_home)
    pluto_home.write_text("")
    slide = open_slide(path)
    assert slide.identity() == slide.with_mpp(1).known_identity() == found


def test_a_remembered_identity_is_taken_on_trust(tmp_path):
    slide = open_slide(write_strips(tmp_path / "a.tif", PIXELS))
    assert slide.with_identity("a" * 64).with_mpp(1).identity(Stages(stop_at=0)) == "a" * 64
    assert slide.known_identity() is None


def test_the_recorded_and_the_given_resolution_are_kept_apart(tmp_path):
    slide = open_slide(made.write_svs(tmp_path / "a.svs", PIXELS))
    assert (slide.recorded_mpp, slide.given_mpp, slide.mpp) == (0.25, None, 0.25)
    for given in (slide.with_mpp(0.5), open_slide(slide.path, 0.5)):
        assert (given.recorded_mpp, given.given_mpp, given.mpp) == (0.25, 0.5, 0.5)


def test_stored_hashes_do_not_change(tmp_path):
    path = write_strips(tmp_path / "a.tif", np.arange(192, dtype=np.uint8).reshape(8, 8, 3))
    released = hashlib.sha256(str(path.stat().st_size).encode() + path.read_bytes()).hexdigest()
    assert open_slide(path).released_fingerprint() == released
    assert identity_of(path) == "ff477b28907196ee6a59bd47de38f646e4e12a7bef6ec03a89f08f948eccdc25"
