"""Joining what two windows have taught on one slide."""

from napari_pluto.analysis.teach.examples import MAX_CLASSES, Drawing, TrainingExamples


def merged(ours: TrainingExamples, base: TrainingExamples, theirs: TrainingExamples) -> TrainingExamples:
    """A three-way merge: apply their additions and deletions since `base` to ours. Classes are matched by name."""
    mine, old, new = map(_drawings, (ours, base, theirs))
    kept = [each for each in mine if each in new or each not in old]
    kept += [each for each in new if each not in old and each not in mine]
    used, old_classes, new_classes = {name for name, _ in kept}, _names(base), _names(theirs)
    classes = {
        name: each
        for name, each in zip(_names(ours), ours.classes, strict=True)
        if name in used or name in new_classes or name not in old_classes
    }
    for name, each in zip(new_classes, theirs.classes, strict=True):
        if name in used or name not in old_classes:
            classes.setdefault(name, each)
    owners = {name: number for number, name in enumerate([*classes][:MAX_CLASSES])}
    drawings = (drawing.model_copy(update={"owner": owners[name]}) for name, drawing in kept if name in owners)
    return TrainingExamples(classes=tuple(classes[name] for name in owners), drawings=tuple(drawings))


def _names(examples: TrainingExamples) -> list[str]:
    return [each.name.casefold() for each in examples.classes]


def _drawings(examples: TrainingExamples) -> dict[tuple[str, Drawing], None]:
    """The drawings as an ordered set, each with its class's name in place of its number."""
    names = _names(examples)
    return dict.fromkeys((names[each.owner], each.model_copy(update={"owner": 0})) for each in examples.drawings)
