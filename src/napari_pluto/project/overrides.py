"""A project's settings, and the ways in which one slide differs from them."""

from contextlib import suppress
from functools import partial

from napari_pluto.errors import PlutoError
from napari_pluto.kinds import CLASSIFIER, GLANDS, NUCLEI
from napari_pluto.models.cards import head_kind
from napari_pluto.models.maps.card import DEFAULT_HEAD
from napari_pluto.models.runtime.quality import BALANCED
from napari_pluto.project.entry import Options, Settings, SlideEntry
from napari_pluto.project.project import Project
from napari_pluto.project.store import SlideStore, changed_fields, score_settings_of
from napari_pluto.storage.nuclei.score_settings import read_settings, settings_path

_SHIPPED = {"nuclei": "nuclei", "glands": "glands", "cell-types": "cell-types", "regions": DEFAULT_HEAD}
_OTHER_HEADS = {"types": "cell-types", "map": "regions"}
"""The kind of head that each of these options names, unless it is "none"."""
_WORDS = {"has_dab": "stain", "stains": "stain colours"}


def heads_of(settings: Settings) -> dict[str, str]:
    """The reference of each head that is in force."""
    return _SHIPPED | settings.heads


def slide_settings(project: Project, shared: Settings, entry: SlideEntry) -> Settings:
    """All that is in force for a slide, with the options of its last runs. `shared` are the project's settings."""
    settings, scoring = shared.overridden_by(entry.settings), Options()
    if entry.is_worked_on:
        scoring = changed_fields(read_settings(project.slide_folder(entry)))
    settings = settings.overridden_by(Settings(scoring=scoring))
    for key, options in entry.last_options.items():
        settings = settings.overridden_by(_as_settings(project, key, options))
    return settings


def segmenting_heads(project: Project, shared: Settings, own: Settings, entry: SlideEntry) -> dict[str, str | None]:
    """The `head` option that finds each kind of object on a slide. None means its own nuclei head.

    `own` are its `slide_settings`.
    """
    heads = heads_of(own)
    nuclei, chosen = heads[NUCLEI.name], heads_of(shared.overridden_by(entry.settings))[NUCLEI.name]
    # A run that was given the head has its result under that name, so it is given the head again.
    was_given = nuclei != NUCLEI.name and f"segment {project.heads.file(nuclei).stem}" in entry.last_options
    return {NUCLEI.name: nuclei if was_given or nuclei != chosen else None, GLANDS.name: heads[GLANDS.name]}


def overrides(shared: Settings, own: Settings, entry: SlideEntry) -> list[str]:
    """The names of the settings in which a slide differs from its project. `own` are its `slide_settings`."""
    heads = heads_of(shared)
    names = [f"{kind} head" for kind, head in own.heads.items() if head != heads.get(kind, head)]
    names += ["quality"] if (own.quality or BALANCED.name) != (shared.quality or BALANCED.name) else []
    if own.scoring != shared.scoring:
        ours, theirs = score_settings_of(own.scoring), score_settings_of(shared.scoring)
        names += [
            _WORDS.get(name, name.removesuffix("_um").replace("_", " "))
            for name, value in ours
            if value != getattr(theirs, name)
        ]
    score = entry.last_options.get("score", {})
    names += [_WORDS["stains"]] if score.get("stains") else []
    names += [f"choice of no {name}" for name in _OTHER_HEADS if score.get(name) == "none"]
    return list(dict.fromkeys(names))


def choose_for_project(project: Project, settings: Settings) -> None:
    """Replace the project's settings, and drop the options of its last runs that would override them."""
    score_settings_of(settings.scoring)
    project.replace_settings(settings, partial(_following, project, settings))


def follow_project(project: Project, entry: SlideEntry) -> None:
    """Drop a slide's overrides. Its mpp, regions and edits stay."""
    shared = project.settings

    def fields_for(now: SlideEntry) -> dict[str, object]:
        heads = {kind: head for kind, head in now.settings.heads.items() if kind not in heads_of(shared)}
        options = _following(project, shared, now.last_options)
        return {"settings": Settings(mpp=now.settings.mpp, heads=heads), "last_options": options}

    entry = project.slides.change(entry, fields_for)
    if entry.is_worked_on:
        settings_path(SlideStore(project, entry).folder).unlink(missing_ok=True)


def _as_settings(project: Project, key: str, options: Options) -> Settings:
    heads = {}
    if isinstance(head := options.get("head"), str):
        heads[_setting_for(project, head)] = head
    for name, kind in _OTHER_HEADS.items():
        if isinstance(head := options.get(name), str) and head != "none":
            heads[kind] = head
    scoring = options.get("settings") if key == "score" else None
    quality = options.get("quality")
    return Settings(
        heads={kind: head for kind, head in heads.items() if kind},
        quality=quality if isinstance(quality, str) else None,
        scoring=scoring if isinstance(scoring, dict) else {},
    )


def _following(project: Project, shared: Settings, runs: dict[str, Options]) -> dict[str, Options]:
    """The last runs, less what overrides the project's settings."""
    in_force, kept = heads_of(shared), {}
    for key, options in runs.items():
        heads = _as_settings(project, key, options).heads
        # A run with another head is forgotten, since the head is part of its key. A score's key has no head.
        if key == "score" or all(head == in_force.get(kind, head) for kind, head in heads.items()):
            dropped = ("quality", "head", *_OTHER_HEADS, "settings", "stains") if key == "score" else ("quality",)
            kept[key] = {name: value for name, value in options.items() if name not in dropped}
    return kept


def _setting_for(project: Project, reference: str) -> str:
    """The key of `Settings.heads` that a head belongs under, or an empty string if the head is gone."""
    with suppress(PlutoError, OSError):
        kind = head_kind(project.heads.file(reference))
        return CLASSIFIER if kind in ("tiles", "mil") else kind
    return ""
