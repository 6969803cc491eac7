"""How version 0.1 misread a slide, so that what it stored for that slide is not taken for current."""

from dataclasses import dataclass

from napari_pluto.arrays import Floats

COLOURS = "its colours were wrong"
HOLES = "a reduced level had holes"
SCALE = "a reduced level had the wrong scale"
ORIENTATION = "its orientation was ignored"
SCENES = "only one of its scenes was read"
RESOLUTION = "its resolution came from the wrong source"

STEPS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
"""By EXIF or TIFF orientation: whether stored pixels are transposed, then mirrored in x, then mirrored in y."""


@dataclass(frozen=True)
class Misread:
    causes: tuple[str, ...] = ()
    """What was wrong with the pixels. It is empty for most slides."""
    mpp: float | None = None
    """The one that was taken from the file, if that was wrong."""
    size: tuple[int, int] | None = None
    """The width and height that the slide had, if it is now turned or has more scenes."""
    orientation: int = 1

    def moved(self, points: Floats) -> Floats:
        """(N, 2) points of version 0.1, on the same tissue as the slide is read now."""
        if self.size is None or self.orientation not in STEPS:
            return points
        transposes, *mirrors = STEPS[self.orientation]
        points, size = (points[:, ::-1].copy(), self.size[::-1]) if transposes else (points.copy(), self.size)
        for axis in (axis for axis in (0, 1) if mirrors[axis]):
            points[:, axis] = size[axis] - points[:, axis]
        return points


def causes_of(found: dict[str, bool]) -> tuple[str, ...]:
    return tuple(cause for cause, holds in found.items() if holds)
