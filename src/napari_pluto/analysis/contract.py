"""What every analysis is: its options, as a typed record, and the few methods that each interface calls."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, ClassVar, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from napari_pluto.analysis.options import TRANSIENT
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.entry import Options
from napari_pluto.project.project import Project
from napari_pluto.project.receipts import Table, read_receipts
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.plottable import Plottable, SlideFile

__all__ = ["Analysis", "Export", "Table", "as_exported", "run_analysis"]

Result = TypeVar("Result")


@dataclass(frozen=True)
class Export:
    suffix: str
    """The file is `<the slide's stem>.<suffix>`."""
    write: Callable[[Path], None]
    rank: int = 0
    """When two results of a slide want one name, the fuller one has the higher rank, and keeps it."""
    alternative: str = ""
    """The suffix that the other then takes."""
    check: Callable[[Path], None] = lambda path: None
    """Raises if a file that is there already must not even be set aside."""


class Analysis(BaseModel, Generic[Result]):
    """Its fields are its options. One that is left at None means the slide's own setting."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: ClassVar[str]
    """One word, which is also its command."""
    all_formats: ClassVar[tuple[str, ...]] = ()

    device: Annotated[str, TRANSIENT] = "auto"
    formats: tuple[str, ...] = ()
    """Which of its exports are wanted."""

    @property
    def subject(self) -> str:
        """What its result is of. It begins with `name`, as in "segment glands"."""
        return self.name

    @property
    def area(self) -> str:
        """A word for the area, if that is not the tissue and its result is kept beside the tissue's."""
        return ""

    @property
    def key(self) -> str:
        """A slide has one result for each key."""
        return f"{self.subject} #{self.area}" if self.area else self.subject

    @property
    def columns(self) -> tuple[str, ...]:
        """The names in `summary`."""
        return ()

    @property
    def table_names(self) -> tuple[str, ...]:
        """The names in `tables`."""
        return ()

    @property
    def is_remembered(self) -> bool:
        """False for a step that only completes the slide's result, whose options then stay as they are."""
        return True

    @classmethod
    def found_in(cls, store: SlideStore) -> list[Self]:
        """Analyses whose `stored` gives the results for which no options were remembered."""
        return []

    def for_slide(self, slide: Slide) -> Self:
        """With the files that its options name read in, so that a project can repeat it anywhere."""
        return self

    def check(self, slide: Slide) -> None:
        """Raise if the slide is unfit, without reading its pixels."""

    def prepare(self) -> None:
        """Download what every worker would otherwise download for itself."""

    def warm_up(self) -> None:
        """Load its model before the user's click."""

    def inputs(self, store: SlideStore) -> Mapping[str, str]:
        """What the result is made from, and the version of each: the one test of whether it is up to date.

        Versions go by content, so that a copy of the project is up to date too. Options belong in the names, since
        two results that give one name different versions contradict each other, and the older is withdrawn.
        """
        options = self.model_dump_json(exclude={"formats", *self._transient_fields()})
        return {f"{self.name} {options}": ""}

    @abstractmethod
    def run(self, store: SlideStore, progress: Progress) -> Result:
        """Do whatever is not stored yet."""

    def stored(self, store: SlideStore, progress: Progress) -> Result | None:
        """The result as it is stored, with the user's corrections. This runs no model and needs no head."""
        return None

    def summary(self, result: Result) -> Mapping[str, int | float]:
        return {}

    def answer(self, result: Result) -> Mapping[str, int | float | str]:
        """What the model process tells the viewer. One that stores nothing gives its result here."""
        return self.summary(result)

    def exports(self, result: Result, progress: Progress) -> Mapping[str, Export]:
        """By format."""
        return {}

    def tables(self, result: Result, label: str) -> Sequence[Table]:
        """The slide's rows of the project's tables, in which its name is `label`."""
        return ()

    def given(self) -> dict[str, object]:
        """The options that were given, as against those left at their defaults."""
        return {name: getattr(self, name) for name in self.model_fields_set}

    def remembered(self, project: Project) -> Options:
        """The given options as a project stores them. The project gets a copy of each head of the user's."""
        fields = self.model_fields_set - self._transient_fields()
        return self.model_dump(mode="json", include=fields, context=project.heads)

    def for_other_slides(self) -> Self:
        """Without its regions, which were drawn on these slides alone. A folder has a file of regions for each."""
        given = self.given()
        for name in given.keys() & {"region", "regions"}:
            if not (isinstance(regions := given[name], Path) and regions.is_dir()):
                del given[name]
        return type(self)(**given)

    @classmethod
    def from_remembered(cls, options: Options, project: Project) -> Self:
        try:
            return cls.model_validate(options, context=project.heads)
        except ValidationError as error:
            raise PlutoError(
                f"The options of the last '{cls.name}' cannot be read ({one_line(error)}). Name the slides, and run it."
            ) from error

    def over(self, earlier: Self) -> Self:
        """These options, and those of `earlier` where none was given. Mappings of options are merged."""
        old, new = earlier.given(), self.given()
        for name, value in new.items():
            if isinstance(value, dict) and isinstance(before := old.get(name), dict):
                new[name] = before | value
        return type(self)(**old | new)

    @classmethod
    def _transient_fields(cls) -> set[str]:
        return {name for name, field in cls.model_fields.items() if TRANSIENT in field.metadata}


_Analysis = TypeVar("_Analysis", bound=Analysis)  # type: ignore[type-arg]


def run_analysis(analysis: Analysis[Result], store: SlideStore, progress: Progress = SILENT) -> Result:
    """Run it on one slide and write no exports, as Python and the viewer do.

    Its options and mpp are remembered, unless that would part them from the slide's exports.
    """
    analysis = analysis.for_slide(store.slide)
    analysis.check(store.slide)
    result = analysis.run(store, progress)
    exported = read_receipts(store.project.data, store.entry).receipts
    if analysis.is_remembered and analysis.key not in exported and (not exported or store.mpp == store.entry.mpp):
        store.remember_options(analysis.key, analysis.remembered(store.project))
    if isinstance(result, Plottable):
        return replace(result, slide_file=SlideFile(store.path.absolute(), store.mpp))
    return result


def as_exported(analysis: _Analysis, store: SlideStore) -> _Analysis:
    """With the options of the slide's exported result where none is given, so that the numbers agree with it."""
    options = store.entry.last_options.get(analysis.key)
    if options is None or analysis.key not in read_receipts(store.project.data, store.entry).receipts:
        return analysis
    return analysis.over(analysis.from_remembered(options, store.project))
