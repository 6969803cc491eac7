"""The kinds of head, and of the objects that heads outline. A new kind starts as a row here. Free of torch."""

from dataclasses import dataclass

from napari_pluto.wording import count_of


@dataclass(frozen=True)
class ObjectKind:
    name: str
    """The plural, which also names the kind of head that outlines them."""
    singular: str
    """It is also the class of an object that has no other."""
    is_large: bool
    """Large objects span tiles and are joined across them. They hold nuclei, and are too few for a density map."""
    label_mpp: float
    """The resolution at which they are corrected, and exported for training: twice as fine as their head works."""
    context_um: int
    """The margin that is exported around a reviewed region."""
    likely_widths_um: tuple[float, float]
    """A median width outside this range suggests a wrong mpp."""
    own_outlines_iou: float
    """Labels that match a head's outlines this well were mostly drawn by it. Fresh ones stay about 0.04 lower."""

    def counted(self, count: int) -> str:
        return count_of(count, self.singular, self.name)


@dataclass(frozen=True)
class HeadKind:
    name: str
    """As cards spell it. The job and the `train` command that make such a head have the same name."""
    does: str
    """It completes "This head ..."."""
    card: str
    """The `module:class` of its card."""
    command: str
    """The command that runs it."""
    tab: str
    """The viewer's tab in which it is chosen."""
    how_to_label: str
    """How to make a data set for it in the viewer. It completes "To make one, ..."."""


NUCLEI = ObjectKind(
    "nuclei",
    "nucleus",
    is_large=False,
    label_mpp=0.25,
    context_um=24,
    likely_widths_um=(2.5, 18),
    own_outlines_iou=0.89,
)
GLANDS = ObjectKind(
    "glands", "gland", is_large=True, label_mpp=1.0, context_um=192, likely_widths_um=(15, 2000), own_outlines_iou=0.96
)
OBJECT_KINDS = {kind.name: kind for kind in (NUCLEI, GLANDS)}

CLASSIFIER = "classifier"
"""The name under which a slide's or a project's choice of tile head or MIL head is kept."""
_CLASSIFIER_CARD = "napari_pluto.models.heads.classifier:ClassifierCard"
_HEAD_KINDS = (
    *(
        HeadKind(
            name,
            does=f"outlines {name}",
            card="napari_pluto.models.instances.card:HeadCard",
            command="segment",
            tab="Segment",
            how_to_label="review some areas in the Correct tab, and export them",
        )
        for name in OBJECT_KINDS
    ),
    HeadKind(
        "cell-types",
        does="types nuclei",
        card="napari_pluto.models.cell_types.head:TypesCard",
        command="segment",
        tab="Score",
        how_to_label="give nuclei their classes in the Correct tab, review those areas, and export them",
    ),
    HeadKind(
        "regions",
        does="maps regions",
        card="napari_pluto.models.maps.card:MapCard",
        command="classify",
        tab="Map",
        how_to_label="correct the map in the Map tab, mark those areas as reviewed, and export them",
    ),
    HeadKind(
        "tiles",
        does="classifies tiles",
        card=_CLASSIFIER_CARD,
        command="classify",
        tab="Classify",
        how_to_label="name some regions in the Correct tab, and export them under More…",
    ),
    HeadKind(
        "mil",
        does="classifies whole slides",
        card=_CLASSIFIER_CARD,
        command="classify",
        tab="Classify",
        how_to_label="label the slides in the Cases tab, and click 'Train on the labels'",
    ),
)
HEAD_KINDS = {kind.name: kind for kind in _HEAD_KINDS}
