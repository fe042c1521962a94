"""Names the stored runs of a function whose reports an earlier catsweep read otherwise."""

from collections.abc import Iterable, Iterator

from ...analysis.store import Record
from ...analysis.text import count, some
from ...trainables.outputs import Outputs

RUNS_NAMED = 8


def may_be_misread(records: Iterable[Record]) -> bool:
    """Whether `misread` needs the histories of these records."""
    return any("epoch" in record.metrics.names.places for record in records)


def misread(records: Iterable[Record]) -> Iterator[str]:
    """Yields a warning for each way in which a rerun would give other results."""
    functions = [record for record in records if record.provenance.get("mode") == "function"]
    if counted := [record.run_id for record in functions if record.stated_epochs()]:
        yield (
            f"warning: an earlier catsweep counted each report of {_named(counted)} as an epoch, and ignored the "
            "reported `epoch`. Their stored `epoch` is that count, `stop` and `select` used it, and their metrics come "
            "from a single report."
        )
    diverged = [record for record in functions if record.status == "diverged"]
    if healthy := [record.run_id for record in diverged if not Outputs(dict(record.metrics)).diverged()]:
        yield f"warning: an earlier catsweep marked {_named(healthy)} as diverged for a metric that is not a loss."


def _named(run_ids: list[str]) -> str:
    return f"{count(len(run_ids), 'stored run')} ({some(run_ids, RUNS_NAMED)})"
