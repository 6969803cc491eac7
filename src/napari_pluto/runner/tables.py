"""The tables that hold all of a project's slides, once each: scores.csv, hotspots.csv and predictions.csv."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from pathlib import Path

from napari_pluto.errors import PlutoError
from napari_pluto.progress import Progress
from napari_pluto.project.edits import edits_digest
from napari_pluto.project.project import Project
from napari_pluto.project.receipts import Table, read_folder_record, read_receipts
from napari_pluto.runner.own_files import OutputFolder, output_folder
from napari_pluto.tables import write_table
from napari_pluto.wording import option

_OWNER = "tables"


def require_room(project: Project, names: Iterable[str]) -> None:
    """A table that we never wrote may be the user's list of slides, so it is not even moved."""
    for name in names:
        if (path := project.folder / name).exists() and name not in read_folder_record(project.data).files:
            with path.open("rb") as file:
                if not file.read(64).removeprefix(b"\xef\xbb\xbf").startswith((b"slide,r", b"slide,prediction,")):
                    raise PlutoError(
                        f"{path} is not a table that napari-pluto wrote. Move it, or give another {option('out')}."
                    )


def project_tables(project: Project) -> list[Table]:
    """Each slide's part of each table, under the name that the slide has now."""
    parts = []
    for entry in project.slides.entries():
        label = entry.table_name(project.folder)
        tables = (table for receipt in read_receipts(project.data, entry).receipts.values() for table in receipt.tables)
        for table in latest_of(tables):
            parts.append(table.model_copy(update={"rows": [row | {"slide": label} for row in table.rows]}))
    return parts


def latest_of(tables: Iterable[Table]) -> list[Table]:
    """Of one slide's parts, the latest for each table, so that the slide is there once."""
    return list({(each.name, each.variant): each for each in tables}.values())


def joined(parts: Sequence[Table]) -> Table:
    """Rows of version 1 lack some columns, so the widest part gives the order."""
    widest_first = sorted(parts, key=lambda part: -len(part.columns))
    columns = tuple(dict.fromkeys(column for part in widest_first for column in part.columns))
    return parts[0].model_copy(update={"columns": columns, "rows": [row for part in parts for row in part.rows]})


def slides_edited_since(project: Project, names: Collection[str]) -> list[str]:
    """Those whose rows in these tables are older than their edits."""
    behind = []
    for store in project.stores() if names else ():
        receipts = read_receipts(project.data, store.entry).receipts.values()
        digests = {each.edits for each in receipts if each.edits and any(part.name in names for part in each.tables)}
        if digests and digests != {edits_digest(store.folder)}:
            behind.append(store.name)
    return behind


def update_tables(project: Project, latest: Sequence[Table], progress: Progress, is_chosen: bool = False) -> None:
    """`latest` are parts from this run. If they were chosen, their variants get the plain names."""
    with output_folder(project.folder, project.data, progress) as output:
        if is_chosen:
            output.record.latest |= {table.name: (table.variant, table.version) for table in latest}
        write_tables(output, project_tables(project), {table.name for table in latest})


def write_tables(output: OutputFolder, parts: Sequence[Table], asked_for: Collection[str]) -> None:
    record = output.record
    groups: dict[tuple[str, str, str], list[Table]] = defaultdict(list)
    for part in parts:
        groups[part.name, part.variant, part.version].append(part)

    # A new version of a head may have replaced all the rows of the one that had the plain name.
    record.latest = {name: latest for name, latest in record.latest.items() if (name, *latest) in groups}
    files: dict[str, Table] = {}
    for (name, variant, version), group in groups.items():
        if record.latest.setdefault(name, (variant, version)) != (variant, version):
            names = [f"{Path(name).stem}-{Path(variant).name}{end}.csv" for end in ("", f"-{version[:6]}")]
            is_shared = sum(key[:2] == (name, variant) for key in groups) > 1
            name = names[is_shared]
            if name not in record.files:
                output.progress.warn(f"The rows of {'another version of ' * is_shared}{variant} are now in {name}.")
        files[name] = joined(group)
    record.columns |= {name: table.columns for name, table in files.items() if name == table.name}
    files = {name: Table(name=name, columns=columns, rows=[]) for name, columns in record.columns.items()} | files

    for name in [name for name, file in record.files.items() if file.owner == _OWNER and name not in files]:
        output.remove(name)
    for name, table in files.items():
        rows = [table.columns, *([row.get(column) for column in table.columns] for row in table.rows)]
        output.write(name, partial(write_table, rows=rows), _OWNER, is_asked_for=name in asked_for)
