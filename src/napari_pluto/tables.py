"""CSV files as people save them: any usual separator or letter case, empty rows, a title above the header."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from napari_pluto.atomic import replacing
from napari_pluto.errors import PlutoError

MAX_TABLE_BYTES = 50_000_000
_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Row:
    place: str
    cells: dict[str, str]
    """By lower-case column name."""

    def number(self, column: str) -> float | None:
        """None where the cell is empty or missing."""
        text = self.cells.get(column, "")
        if text.lower() in ("", "na", "n/a", "nan"):
            return None
        try:
            if math.isfinite(value := float(text.replace(",", "."))):
                return value
        except ValueError:
            pass
        raise PlutoError(f"{self.place}: {column} is '{text}'. Write a plain number, such as 0.25.")


def read_table(path: Path, required: tuple[str, ...], aliases: Mapping[str, str] | None = None) -> list[Row]:
    """The rows below the first line that names all the `required` columns. An alias stands in for a missing one."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise PlutoError(f"{path.name} is larger than {MAX_TABLE_BYTES // 10**6} MB. Split it.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        # A one-column header fits every separator, so the one that splits the header furthest wins.
        found = {mark: _find_header(text, mark, required, aliases or {}) for mark in _SEPARATORS}
        headers = [(header, mark) for mark, header in found.items() if header]
        if not headers:
            raise PlutoError(f"{path.name} has no header row that names the columns: {', '.join(required)}.")
        (start, names), separator = max(headers, key=lambda each: len(each[0][1]))
        if twice := [name for name in names if name and names.count(name) > 1]:
            raise PlutoError(f"{path.name} has two columns named '{twice[0]}'. Rename one.")
        rows = []
        for line, cells in _lines(text, separator):
            if line <= start or not any(cells) or cells == ["```"]:  # A table that is copied from Markdown ends so.
                continue
            if any(cells[len(names) :]):
                raise PlutoError(
                    f"{path.name}, line {line} has more cells than the header. Quote any that holds '{separator}'."
                )
            rows.append(Row(f"{path.name}, line {line}", dict(zip(names, cells, strict=False))))
        return rows
    except (UnicodeDecodeError, csv.Error) as error:
        raise PlutoError(f"{path.name} is not a UTF-8 table. Save it as 'CSV UTF-8'.") from error


def write_table(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Write a CSV file atomically, with formulas escaped."""
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows(map(inert, row) for row in rows)


def inert(cell: object) -> object:
    """Escape text that a spreadsheet would run as a formula. Numbers such as -1 stay, so that labels still match."""
    is_formula = isinstance(cell, str) and re.match(r"(?![+-][0-9]+(\.[0-9]+)?\Z)\s*[=+@-]", cell)
    return f"'{cell}" if is_formula else cell


def column_names(texts: Iterable[str]) -> list[str]:
    """Distinct names of word characters alone, since a user's text goes to terminals and spreadsheets in them."""
    names = [re.sub(r"\W+", "_", text) for text in texts]
    return names if len(set(names)) == len(names) else [f"{name}_{n}" for n, name in enumerate(names, start=1)]


def _find_header(
    text: str, separator: str, required: tuple[str, ...], aliases: Mapping[str, str]
) -> tuple[int, list[str]] | None:
    for line, cells in _lines(text, separator):
        names = [cell.lower() for cell in cells]
        for alias, name in aliases.items():
            if alias in names and name not in names:
                names[names.index(alias)] = name
        if set(required) <= set(names):
            return line, names
    return None


def _lines(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, [cell.strip() for cell in cells]
