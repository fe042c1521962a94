"""The storage's format. Nothing outside this package knows the layout on disk; docs/results.md describes it."""

from .files import StorageError
from .manifest import Entry, Goal, Manifest, Objective, Pruning, Requirement, SearchState, StudyState, TableLayout
from .records import PROVENANCE, Record
from .search_log import Decisions, Promotion, Proposal
from .storage import Attempt, Storage, unique_name

__all__ = [
    "PROVENANCE",
    "Attempt",
    "Decisions",
    "Entry",
    "Goal",
    "Manifest",
    "Objective",
    "Promotion",
    "Proposal",
    "Pruning",
    "Record",
    "Requirement",
    "SearchState",
    "Storage",
    "StorageError",
    "StudyState",
    "TableLayout",
    "unique_name",
]
