"""Stores each sweep's manifest and failures as it trains, and its exports and tables as it ends."""

import time
from collections.abc import Sequence, Set

from ...analysis.exports import export_digest, history_parts, runs_table
from ...analysis.keeping import drop_unwanted_weights
from ...analysis.report import make_tables
from ...analysis.results import Results
from ...analysis.search_exports import importances_table, search_table
from .ledger import Ledger
from .progress import Display
from .work import Work

#: The most of the driver's time that rewriting manifests may take. A search resumes from its log, not from them.
MANIFEST_SHARE = 0.05


class Publisher:
    def __init__(
        self, ledger: Ledger, works: Sequence[Work], display: Display, sources: Set[str] = frozenset()
    ) -> None:
        """The sweeps named in `sources` lose no weights here, as a later stage has yet to say which it takes."""
        self.sources = sources
        self.ledger, self.storage, self.display = ledger, ledger.storage, display
        self.works, self.unpublished = works, [own for work in works for own in (*work.scorings, work)]
        self.failures_stored, self.manifests_due = 0, 0.0

    def save(self) -> None:
        self.ledger.save()
        if (start := time.monotonic()) >= self.manifests_due:
            for work in self.unpublished:
                work.store()
                if len(self.ledger.failed) > self.failures_stored:
                    self._store_failures(work)
            self.failures_stored = len(self.ledger.failed)
            self.manifests_due = start + (time.monotonic() - start) / MANIFEST_SHARE

    def publish_ended(self, waits: bool = True) -> None:
        """Publishes the sweeps that have ended. During an outage it `waits`, or else leaves them for later."""
        for work in [work for work in self.unpublished if work.error or work.is_complete()]:
            self.ledger.save()
            if waits or not self.storage.outages.is_away:
                self.publish(work)

    def publish(self, work: Work) -> None:
        results = self.export(work)
        self.unpublished.remove(work)
        for remark in work.remarks():
            self.display.warn(f"{work.sweep.name}: {remark}")
        if results is None:
            return
        if work.sweep.name not in self.sources:
            self.drop_weights(results)
        if not work.error:
            self.display.tables(make_tables(results))
        elif self.unpublished:
            self.display.warn(f"{work.sweep.name} was stopped, and the other sweeps continue: {work.error}")

    def drop_weights(self, results: Results) -> None:
        for remark in drop_unwanted_weights(self.storage, results):
            self.display.warn(f"{results.manifest.sweep}: {remark}")

    def export(self, work: Work) -> Results | None:
        """A score has no exports of its own. Its results are in those of the sweep that it scores."""
        if work.is_scoring:
            return None
        self.ledger.save()
        work.store(closing=True)
        self._store_failures(work)
        results = Results.read(self.storage, work.manifest)
        if work.is_exported:
            return results
        exports = {"runs": [runs_table(results)], "history": history_parts(results)}
        if search := work.manifest.search:
            exports |= {"search": [search_table(results, search)], "importances": [importances_table(search)]}
        self.storage.export(work.manifest, exports, export_digest(results))
        return results

    def _store_failures(self, work: Work) -> None:
        if self.ledger.failed and not work.is_scoring and (failures := work.failures()):
            self.storage.set_failures(work.manifest, failures)
