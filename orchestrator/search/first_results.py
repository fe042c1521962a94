"""Finds the mistakes in a search that only a trainable's first results can show."""

from collections.abc import Sequence

from ...analysis.store import Record, all_names
from ...search_spaces import InputError
from ...search_spaces.search.spec import Search
from ...trainables.command.command import Command
from ...trainables.trainable import Trainable


class FirstResults:
    def __init__(self, search: Search, trainable: Trainable) -> None:
        self.search, self.trainable = search, trainable
        self.name = trainable.module if isinstance(trainable, Command) else trainable.name
        self.reported: set[str] = set()
        self.reports_epochs = trainable.packable

    def missing_metric(self, records: Sequence[Record]) -> InputError | None:
        """Returns an error if no run has yet given a metric. Once one has, a config that lacks it is merely bad."""
        healthy = [record for record in records if record.status != "diverged"]
        self.reported.update(all_names(record.metrics.names for record in healthy))
        missing = [metric for metric in self.search.metrics() if metric not in self.reported]
        if not (healthy and missing):
            return None
        record, metric = healthy[0], missing[0]
        earlier = any(metric in metrics for _, metrics in record.history)
        when = f" at epoch {record.epoch}, which the run's metrics are taken from" if earlier else ""
        return self.search.places[metric].error(
            f"{self.name} doesn't report {metric}{when}. It reports: {', '.join(record.metrics)}."
        )

    def too_late_to_prune(self, record: Record) -> InputError | None:
        """Returns an error if the search has a pruner, and this run gave its objective only at its end."""
        search, needed = self.search, set(self.search.metrics())
        if not search.pruner or record.status == "diverged":
            return None
        earlier = record.history.names[:-1]
        self.reports_epochs |= record.status == "pruned" or any(needed <= names.places.keys() for names in earlier)
        passed_rung = record.history.epochs[-1] > search.pruner.min_epochs
        is_command = isinstance(self.trainable, Command)
        may_only_return = is_command or self.trainable.imports("ray") or not self.trainable.reports_epochs
        only_returns = not earlier and may_only_return and "epochs" not in search.parameters
        if self.reports_epochs or not (passed_rung or only_returns):
            return None
        way = "write a line with" if is_command else "yield or report"
        return search.pruner.place.error(
            f"{self.name} can't be pruned, because it reported {', '.join(search.metrics())} only at its end. "
            f"Make it {way} the same metrics after each epoch, or write `pruner: null`."
        )
