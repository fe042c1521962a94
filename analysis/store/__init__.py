"""The storage's format. Nothing outside this package knows the layout on disk; docs/results.md describes it."""

from .files import StorageError
from .manifest import Entry, Manifest, TableLayout
from .records import PROVENANCE, Record
from .storage import Attempt, Storage, unique_name

__all__ = [
    "PROVENANCE",
    "Attempt",
    "Entry",
    "Manifest",
    "Record",
    "Storage",
    "StorageError",
    "TableLayout",
    "unique_name",
]
