"""The storage's format. Nothing outside this package knows the layout on disk.

docs/reference/storage.md lists the files, and these modules have the details:

- `storage` names every path, and is what other packages use.
- `files` is the contract that `folder` and `bucket` both keep. `s3_client` and `outages` retry S3's requests.
- `records`, `metrics`, `segments` and `scores` hold results, and `parquet` writes their files.
- `manifest`, `launches` and `search_log` define the JSON files.
- `checkpoints`, `run_folders`, `run_logs` and `training_curves` hold what runs write as they train.
- `names` orders files without relying on clocks, and `sharing` sets group permissions.
- `items`, `inventory` and `removal` serve `catsweep clean`.

Every later catsweep must open format 1, and tests/data/format1 is a storage that checks this. The version is in the key
`format` of each JSON file, and in the metadata key `catsweep.format` of each Parquet file. Records and manifests name
files relative to the storage, so that it can be moved. Weights and arrays are written before the record that cites
them.
"""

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
