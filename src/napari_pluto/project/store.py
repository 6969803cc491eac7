"""One slide within a project: its settings, and the folder of its edits and results."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from napari_pluto.errors import PlutoError, one_line
from napari_pluto.geometry import CROPPED_SUFFIXES, Glass
from napari_pluto.models.cards import SHIPPED_DIR, SUFFIX
from napari_pluto.project.entry import Options, Settings, SlideEntry
from napari_pluto.slide.glass import glass_of
from napari_pluto.slide.opening import open_slide
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.corrections.corrections import Corrections, corrections_in
from napari_pluto.storage.corrections.database import SlideRecord
from napari_pluto.storage.nuclei.score_settings import ScoreSettings, read_settings, write_settings
from napari_pluto.wording import valid_unicode

if TYPE_CHECKING:
    from napari_pluto.project.project import Project


def options_named(by_key: dict[str, Options], name: str) -> list[Options]:
    return [options for key, options in by_key.items() if key.split()[0] == name]


def score_settings_of(fields: Options) -> ScoreSettings:
    try:
        return ScoreSettings.model_validate(fields)
    except ValidationError as error:
        raise PlutoError(f"These settings for scoring cannot be used ({one_line(error)}). Change them.") from error


def changed_fields(settings: ScoreSettings) -> Options:
    """Those that are not at their defaults."""
    defaults = ScoreSettings().model_dump(mode="json")
    return {name: value for name, value in settings.model_dump(mode="json").items() if value != defaults[name]}


class SlideStore:
    """Only `slide` needs the slide's file, so stored results open while that is away."""

    def __init__(
        self, project: "Project", entry: SlideEntry, slide: Slide | None = None, mpp: float | None = None
    ) -> None:
        self.project, self.entry = project, entry
        self.folder = project.slide_folder(entry)
        self.identity = entry.identity or entry.released_fingerprint
        self.path = slide.path if slide else entry.located(project.folder)
        self.width, self.height, self.mpp = entry.width, entry.height, mpp or entry.mpp
        if slide:
            self.__dict__["slide"] = slide.with_mpp(self.mpp) if self.mpp and self.mpp != slide.mpp else slide

    @cached_property
    def slide(self) -> Slide:
        slide = open_slide(self.path, self.mpp)
        if self.entry.identity and slide.stamp() == self.entry.stamp:
            return slide.with_identity(self.identity)
        if not (slide.identity() if self.entry.identity else slide.released_fingerprint()).startswith(self.identity):
            raise PlutoError(f"{self.path} has other pixels than when it was analysed. Analyse it again.")
        return slide

    @cached_property
    def glass(self) -> Glass | None:
        """None for a cropped scan whose file is away."""
        if "slide" not in self.__dict__ and self.path.suffix.lower() not in CROPPED_SUFFIXES:
            return Glass(0, 0, self.width, self.height)
        try:
            return glass_of(self.slide)
        except PlutoError:
            return None

    @property
    def name(self) -> str:
        """The file's, as valid Unicode."""
        return valid_unicode(self.path.name)

    def require_mpp(self) -> float:
        return self.mpp or self.slide.require_mpp()

    @property
    def label(self) -> str:
        """One that was typed in the viewer comes before that of the user's list."""
        return self.corrections().notes().label or self.entry.label

    @property
    def patient(self) -> str:
        return self.corrections().notes().group or self.entry.patient

    def corrections(self, kind: str = "nuclei") -> Corrections:
        """No file is made before the first edit."""
        uri = self.path.absolute().as_uri()
        slide = SlideRecord(uri=uri, fingerprint=self.identity, width=self.width, height=self.height, mpp=self.mpp)
        return corrections_in(self.folder, slide, kind)

    def refresh(self) -> None:
        """Take up the settings and options that another process has changed."""
        self.entry = self.project.slides.update(self.entry)

    @property
    def settings(self) -> Settings:
        return self.project.settings.overridden_by(self.entry.settings)

    def score_settings(self, with_own: bool = True) -> ScoreSettings:
        """The project's, with the slide's own on top."""
        if not with_own:
            return score_settings_of(self.project.settings.scoring)
        return score_settings_of(self.settings.scoring | changed_fields(read_settings(self.folder)))

    def choose_score_settings(self, settings: ScoreSettings) -> None:
        """Only the fields that differ from the project's become the slide's own, so that the rest still follow it."""
        shared, wanted = self.score_settings(with_own=False).model_dump(mode="json"), settings.model_dump(mode="json")
        differing = {name: value for name, value in wanted.items() if value != shared[name]}
        write_settings(self.folder, own := score_settings_of(differing))
        held = {name: differing[name] for name in differing.keys() - changed_fields(own).keys()}
        self.entry = self.project.slides.change(
            self.entry, lambda entry: {"settings": entry.settings.model_copy(update={"scoring": held})}
        )

    def head(self, kind: str) -> Path | None:
        """The one that was chosen for the slide or the project, or else the shipped one of that name."""
        if reference := self.settings.heads.get(kind):
            return self.project.heads.file(reference)
        return shipped if (shipped := SHIPPED_DIR / f"{kind}{SUFFIX}").exists() else None

    def choose_head(self, kind: str, head: Path) -> None:
        self._choose(Settings(heads={kind: self.project.heads.keep(head)}))

    def choose(self, *, quality: str | None = None, mpp: float | None = None) -> None:
        self._choose(Settings(quality=quality, mpp=mpp))
        if mpp:
            self.entry, self.mpp = self.project.slides.update(self.entry, mpp=mpp), mpp
            if "slide" in self.__dict__:
                self.__dict__["slide"] = self.slide.with_mpp(mpp)

    def last_options(self, name: str) -> list[Options]:
        """Those of each result that the analysis of that name has for the slide, the latest last."""
        return options_named(self.entry.last_options, name)

    def remember_options(self, key: str, options: Options) -> None:
        """The mpp is remembered with them, so that merely opening the slide at another changes nothing."""

        def fields_for(entry: SlideEntry) -> dict[str, object]:
            others = {each: given for each, given in entry.last_options.items() if each != key}
            return {"last_options": others | {key: options}, "mpp": self.mpp}

        self.entry = self.project.slides.change(self.entry, fields_for)

    def forget_options(self, name: str, *fields: str) -> None:
        """The slide's settings then apply in their place. `name` is an analysis's name, or one of its keys."""

        def without(key: str, options: Options) -> Options:
            is_meant = name in (key, key.split()[0])
            return {field: value for field, value in options.items() if not (is_meant and field in fields)}

        self.amend_options(lambda by_key: {key: without(key, options) for key, options in by_key.items()})

    def amend_options(self, change: Callable[[dict[str, Options]], dict[str, Options]]) -> None:
        """Change the remembered options without a new result. The remembered mpp stays as it is."""
        self.entry = self.project.slides.change(self.entry, lambda entry: {"last_options": change(entry.last_options)})

    def _choose(self, chosen: Settings) -> None:
        self.entry = self.project.slides.change(
            self.entry, lambda entry: {"settings": entry.settings.overridden_by(chosen)}
        )
        self.folder.mkdir(parents=True, exist_ok=True)  # Other projects look for a slide's choices only if it has one.
