"""The tables of stored sweeps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .formats import FORMATS
from .results import Results, damage_warnings, find_manifests, nothing_found, open_storage
from .search_tables import search_tables
from .store import StorageError
from .tables import Table, make_table


@dataclass(frozen=True)
class Report:
    tables: list[Table]
    warnings: list[str]

    def text(self, form: str) -> str:
        return FORMATS[form][0](self.tables)

    def write(self, folder: Path) -> list[Path]:
        """Writes tables.md, tables.tex and tables.csv."""
        files = {folder / f"tables.{ending}": writer(self.tables) for writer, ending in FORMATS.values()}
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for path, text in files.items():
                path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise StorageError(f"can't write {error.filename or folder}: {error.strerror}") from error
        return list(files)


def make_tables(results: Results) -> list[Table]:
    if search := results.manifest.search:
        return search_tables(results, search)
    return [make_table(results, layout) for layout in results.manifest.tables]


def make_report(locations: Sequence[str], sweep: str | None = None, profile: str | None = None) -> Report:
    """The latest launch of each sweep and profile, storage by storage."""
    storages = list({storage.root: storage for storage in map(open_storage, locations)}.values())
    tables = []
    for storage in storages:
        for manifest in sorted(find_manifests(storage, sweep, profile), key=lambda m: (m.sweep, m.profile)):
            made = make_tables(Results.read(storage, manifest))
            tables += [replace(table, storage=storage.root if len(storages) > 1 else "") for table in made]
    if not tables:
        raise nothing_found(storages, sweep, profile)
    return Report(tables, [warning for storage in storages for warning in damage_warnings(storage)])
