import numpy as np
import shapely
from PIL import Image

import napari_pluto as pluto
from made import write_pyramid
from made.maps import mottled, write_small_head


def test_a_reviewed_area_outside_the_mapped_region_is_left_out(tmp_path):
    write_pyramid(slide := tmp_path / "a.tif", mottled((200, 300)), mpp=1.0)
    pluto.classify(slide, write_small_head(tmp_path / "small.safetensors"), region=shapely.box(200, 0, 300, 200))
    pluto.open_strokes(slide).paint(shapely.box(200, 20, 240, 60), "stroma")
    pluto.open_strokes(slide, "reviewed").paint(shapely.box(100, 0, 190, 120))
    exported = pluto.export_dataset("regions", tmp_path / "data")
    (image,) = exported.manifest.images.values()
    mask, reviewed = (np.asarray(Image.open(tmp_path / "data" / name)) for name in image.files[1:])
    assert (exported.manifest.classes, np.count_nonzero(reviewed), np.count_nonzero(mask)) == (["stroma"], 1600, 1600)
