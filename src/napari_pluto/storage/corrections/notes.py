"""The corrections that are not shapes: a slide's object classes, its label and its patient."""

from collections.abc import Iterable

from pydantic import BaseModel, ConfigDict

from napari_pluto.colours import Colour, class_colour, free_colour
from napari_pluto.errors import PlutoError
from napari_pluto.kinds import OBJECT_KINDS
from napari_pluto.wording import valid_unicode

MAX_CLASSES = 255
MAX_NAME_LENGTH = 200


class ObjectClass(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    colour: Colour
    numbers: tuple[int, ...]
    """The numbers that its objects are stored with: its own, then those of classes that were merged into it."""
    former_names: tuple[str, ...] = ()
    """A model's objects with these class names are shown in this class."""


class Notes(BaseModel):
    label: str = ""
    group: str = ""
    classes: dict[str, list[ObjectClass]] = {}
    """By kind of object."""


def checked_name(name: str) -> str:
    if len(name := valid_unicode(name.strip())) > MAX_NAME_LENGTH:
        raise PlutoError(f"'{name[:30]}…' is longer than {MAX_NAME_LENGTH} characters. Use a shorter name.")
    return name


class Classes:
    """One kind's classes within some notes, which are changed in place."""

    def __init__(self, notes: Notes, kind: str) -> None:
        plain = OBJECT_KINDS[kind].singular if kind in OBJECT_KINDS else kind
        self.all = notes.classes.setdefault(kind, [ObjectClass(name=plain, colour=class_colour(plain), numbers=(1,))])

    def names_by_number(self) -> dict[int, str]:
        return {number: each.name for each in self.all for number in each.numbers}

    def renamed(self) -> dict[str, str]:
        names = {each.name for each in self.all}
        return {former: each.name for each in self.all for former in each.former_names if former not in names}

    def find(self, name: str) -> ObjectClass | None:
        return next((each for each in self.all if each.name == name), None)

    def ensure(self, name: str, colour: Colour | None = None) -> ObjectClass:
        """The class of that name, which is made if there is none. No name stands for the first class."""
        if found := self.find(name) if (name := checked_name(name)) else self.all[0]:
            return found
        if len(self.all) >= MAX_CLASSES:
            raise PlutoError(f"A slide can have {MAX_CLASSES} classes at most. Merge or remove some.")
        colour = colour or free_colour(name, [each.colour for each in self.all])
        self.all.append(ObjectClass(name=name, colour=colour, numbers=(max(self.names_by_number()) + 1,)))
        return self.all[-1]

    def require_new(self, name: str) -> str:
        if not (name := checked_name(name)):
            raise PlutoError("A class needs a name. Type one.")
        if self.find(name):
            raise PlutoError(f"There is a class named '{name}' already. Choose another name.")
        return name

    def update(self, old: ObjectClass, **fields: object) -> None:
        self.all[self.all.index(old)] = ObjectClass.model_validate({**old.model_dump(), **fields})

    def merge(self, name: str, into: str | None) -> None:
        self.all.remove(gone := self.ensure(name))
        if not self.all or into == name:
            raise PlutoError(f"The objects of '{name}' need another class to go to. Add one first.")
        target = self.ensure(into or "")
        former_names = (*target.former_names, *gone.former_names, gone.name)
        self.update(target, numbers=target.numbers + gone.numbers, former_names=former_names)

    def numbers(self, names: Iterable[str]) -> dict[str, int]:
        return {name: self.ensure(name).numbers[0] for name in dict.fromkeys(names)}
