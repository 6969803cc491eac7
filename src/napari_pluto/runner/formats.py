"""The formats that a command or a method is asked to export."""

from collections.abc import Sequence

from napari_pluto.errors import PlutoError
from napari_pluto.wording import option


def export_formats(given: str | Sequence[str], known: Sequence[str], name: str = "export") -> tuple[str, ...]:
    """`given` is a list, or words between commas. `name` is the option's."""
    words = (given if isinstance(given, str) else " ".join(given)).lower().replace(",", " ").split()
    formats = dict.fromkeys(word for word in words if word != "none")
    if unknown := formats.keys() - known:
        raise PlutoError(f"{option(name)} does not know '{min(unknown)}'. Give {', '.join(known)} or none.")
    return tuple(formats)
