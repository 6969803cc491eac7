import os

from PIL import Image

from napari_pluto.plugin.tabs.train.pictures import PictureRow


def test_a_picture_that_is_replaced_within_a_second_is_shown_anew(qtbot, tmp_path):
    qtbot.addWidget(views := PictureRow())
    for grey in (9, 12):
        Image.new("L", (4, 4), grey).save(path := tmp_path / "view.png", compress_level=0)
        os.utime(path, (10**9, 10**9))
        views.show_views({"After": path})
        assert views.views["After"].toImage().pixelColor(0, 0).red() == grey
