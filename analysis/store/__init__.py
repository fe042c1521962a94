"""The storage's format. Nothing outside this package knows the layout on disk; docs/storage.md describes it."""

from . import outages
from .checkpoints import Attempt, Saved, resume_points
from .files import StorageError
from .launches import Code, Failure, Heartbeat, Pace
from .manifest import (
    Bounds,
    Entry,
    Figure,
    Goal,
    Inputs,
    Manifest,
    Objective,
    Pruning,
    Published,
    Requirement,
    SearchState,
    StudyState,
    TableLayout,
    Tuning,
)
from .metrics import NO_METRICS, History, MetricColumns, Metrics, Names, all_names, matrix_of, shared_names
from .names import unique_name
from .outages import Unavailable
from .records import PROVENANCE, Record
from .run_folders import RunFolder
from .scores import SCORE, score_id
from .search_log import Decisions, Promotion, Proposal
from .storage import Storage, is_candidate, output_name
from .stored_files import StoredFile, is_stage_weights

__all__ = [
    "NO_METRICS",
    "PROVENANCE",
    "SCORE",
    "Attempt",
    "Bounds",
    "Code",
    "Decisions",
    "Entry",
    "Failure",
    "Figure",
    "Goal",
    "Heartbeat",
    "History",
    "Inputs",
    "Manifest",
    "MetricColumns",
    "Metrics",
    "Names",
    "Objective",
    "Pace",
    "Promotion",
    "Proposal",
    "Pruning",
    "Published",
    "Record",
    "Requirement",
    "RunFolder",
    "Saved",
    "SearchState",
    "Storage",
    "StorageError",
    "StoredFile",
    "StudyState",
    "TableLayout",
    "Tuning",
    "Unavailable",
    "all_names",
    "is_candidate",
    "is_stage_weights",
    "matrix_of",
    "outages",
    "output_name",
    "resume_points",
    "score_id",
    "shared_names",
    "unique_name",
]
