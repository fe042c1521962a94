"""The storage's format. Nothing outside this package knows the layout on disk; docs/results.md describes it."""

from .files import StorageError, unique_name
from .manifest import Entry, Goal, Manifest, Objective, Pruning, Requirement, SearchState, StudyState, TableLayout
from .metrics import NO_METRICS, History, MetricColumns, all_names
from .records import PROVENANCE, Record
from .search_log import Decisions, Promotion, Proposal
from .storage import Attempt, Storage

__all__ = [
    "NO_METRICS",
    "PROVENANCE",
    "Attempt",
    "Decisions",
    "Entry",
    "Goal",
    "History",
    "Manifest",
    "MetricColumns",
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
    "all_names",
    "unique_name",
]
