"""A sweep's runs that are in training, and the metrics to watch them by."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .exports import all_keys
from .results import Results
from .run_names import runs_of
from .store import Entry, Manifest, Record, all_names

#: These say how far a run has come, and not how well it does.
_COUNTERS = ("epoch", "step")


class RunInTraining(NamedTuple):
    entry: Entry
    #: Its evaluations so far, which may be none.
    record: Record


def own_runs(results: Results, training: Mapping[str, Record]) -> list[RunInTraining]:
    """Picks the sweep's own from the runs in `training`, but for those that have ended since that was written."""

    def has_ended(record: Record) -> bool:
        stored = results.records.get(record.run_id)
        failed_here = record.run_id in results.errors and record.attempt == results.manifest.launch
        return failed_here or (stored is not None and stored.generation >= record.generation)

    runs = runs_of(results.manifest) if training else ()
    found = (RunInTraining(entry, training[run_id]) for run_id, entry, _ in runs if run_id in training)
    return [run for run in found if not has_ended(run.record)]


def watched_metrics(manifest: Manifest, runs: Sequence[RunInTraining]) -> tuple[list[str], list[str]]:
    """Returns the runs' metrics that the sweep chooses by or names in a table, with the loss, and then their others."""
    reported = all_names(names for _, record in runs for names in (record.metrics.names, *record.history.names))
    objectives = [objective.metric for objective in manifest.search.goal.objectives] if manifest.search else []
    ruling = [rule[way] for rule in manifest.rules.values() for way in ("maximize", "minimize") if way in rule]
    named = all_keys([objectives, ruling, ["train_loss"], *(layout.named_metrics() for layout in manifest.tables)])
    chief = [metric for metric in named if metric in reported]
    return chief, [metric for metric in reported if metric not in chief and metric not in _COUNTERS]
