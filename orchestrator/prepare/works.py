"""Turns a launch's sweeps into its work, and says what the user should know before it starts."""

import shlex
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...analysis.exports import exported_records, records_digest
from ...analysis.store import Manifest, Storage
from ...analysis.text import count
from ...search_spaces.sweep import Sweep
from ...trainables.scorer import Scorer
from ...trainables.trainable import Trainable
from ..driver.ledger import Ledger
from ..driver.other_starts import with_other_starts
from ..driver.progress import Display
from ..driver.scoring import ScoreWork
from ..driver.work import GridWork, Work
from ..plan.manifests import make_manifest
from ..plan.rerun import to_train_again, with_rerun
from .earlier_launches import with_stored_ids
from .earlier_reports import may_be_misread, misread
from .earlier_runs import examine
from .edits import compared, with_inputs
from .evaluate_edits import score_advice, shared_file_warning
from .stages import NotYet, with_weights

if TYPE_CHECKING:
    from ..search.study import Study


@dataclass(frozen=True)
class _Draft:
    sweep: Sweep[Trainable]
    manifest: Manifest
    studies: Sequence["Study"] = ()
    #: The digest of the records in its stored exports, for as long as those may be up to date.
    exported: str | None = None


@dataclass(frozen=True)
class Preparation:
    """`arguments` are the launch's file, and the options that pick its storage and its profile."""

    ledger: Ledger
    display: Display
    arguments: Sequence[str]
    rerun: bool
    dry_run: bool
    #: By the sweep's name.
    scorers: Mapping[str, Sequence[Scorer]]
    #: The sweeps that a rerun leaves alone, as they are only there for their weights.
    implied: Set[str]

    def _is_rerun(self, sweep: Sweep[Trainable]) -> bool:
        return self.rerun and sweep.name not in self.implied

    def works(self, stage: Sequence[Sweep[Trainable]], earlier: Sequence[Work]) -> list[Work]:
        """Returns the work of those sweeps that can start, after the stages that were `earlier`.

        Each step sees all sweeps before the next begins, as one sweep's rerun outdates runs that others share.
        """
        manifests = {work.sweep.name: work.manifest for work in earlier if not work.error}
        sweeps = [own for sweep in stage if (own := self._with_weights(sweep, manifests))]
        launch, drafts = self.ledger.storage.new_launch(), list[_Draft]()
        for sweep in sweeps:
            drafts.append(self._draft(with_stored_ids(sweep, self.ledger.storage), launch, drafts))
        if _need_histories(drafts):  # known this early, it saves reading the records twice
            self._read_histories()
        self.ledger.look_up({run_id for draft in drafts for run_id in draft.manifest.run_ids()})
        if self.rerun:  # it must outrank every record of its runs
            self.ledger.storage.require_all_records()
        drafts = [replace(draft, manifest=self._after_last_launch(draft)) for draft in drafts]
        drafts = [draft if self._is_exported(draft) else replace(draft, exported=None) for draft in drafts]
        if _need_histories(drafts) or may_be_misread(self.ledger.records.values()):
            self._read_histories()
        drafts = [replace(draft, manifest=self._audited(draft.sweep, draft.manifest)) for draft in drafts]
        return [self._work(draft) for draft in drafts]

    def _is_exported(self, draft: _Draft) -> bool:
        """Whether it has nothing to train, and its exports are up to date."""
        if draft.exported is None or any(map(self.ledger.is_outdated, draft.manifest.run_ids())):
            return False
        return draft.exported == records_digest(draft.manifest, self.ledger.records)

    def _read_histories(self) -> None:
        if not self.dry_run:
            self.ledger.want_histories()

    def _stays_unseen(self, sweep: Sweep[Trainable], manifest: Manifest) -> bool:
        """Whether a sweep that is only there for its stored weights would displace a launch of it with --set."""
        if sweep.name not in self.implied or not manifest.run_ids() <= self.ledger.records.keys():
            return False
        before = self.ledger.storage.manifest(sweep.name, sweep.profile)
        return before is not None and bool(before.overrides)

    def to_carry_out(self, works: Sequence[Work]) -> list[Work]:
        return [work for work in works if not (self._stays_unseen(work.sweep, work.manifest) and work.is_complete())]

    def _with_weights(self, sweep: Sweep[Trainable], earlier: Mapping[str, Manifest]) -> Sweep[Trainable] | None:
        try:
            sweep, remarks = with_weights(sweep, earlier, self.ledger.storage, is_plan=self.dry_run)
        except NotYet as reason:
            self._warn(sweep, f"it can't start yet: {reason}")
            return None
        for remark in remarks:
            self.display.say(f"{sweep.name}: {remark}")
        return sweep

    def _draft(self, sweep: Sweep[Trainable], launch: str, earlier: Sequence[_Draft]) -> _Draft:
        manifest = with_inputs(make_manifest(sweep, launch), sweep, self.ledger.storage)
        scores = {scorer.name: scorer.version for scorer in self.scorers[sweep.name]}
        manifest = manifest.model_copy(update={"scores": scores, **_starts(sweep, self.ledger.storage)})
        if not sweep.search:
            may_keep_exports = not (self.dry_run or self.rerun)
            exported = exported_records(self.ledger.storage, manifest) if may_keep_exports else None
            return _Draft(sweep, manifest, exported=exported)
        from ..search.work import open_studies, with_studies  # Optuna takes a while to import

        studies = open_studies(sweep, sweep.search, self.ledger, [d.manifest for d in earlier if not d.studies])
        return _Draft(sweep, with_studies(manifest, studies), studies)

    def _after_last_launch(self, draft: _Draft) -> Manifest:
        """The manifest, with what outlasts a launch: what its stored runs were trained with, and a rerun."""
        sweep, storage, records = draft.sweep, self.ledger.storage, self.ledger.records
        before, rerun = storage.manifest_to_follow(sweep.name, sweep.profile), self._is_rerun(sweep)
        for warning in (*sweep.warnings, *(sweep.search.cautions if sweep.search else ())):
            self._warn(sweep, f"warning: {warning}")
        manifest, remarks = compared(draft.manifest, before, storage, rerun)
        if self._stays_unseen(sweep, manifest):
            remarks = [remark for remark in remarks if remark.startswith("warning")]
        for remark in (*remarks, *(() if rerun else score_advice(sweep, before, storage))):
            self._warn(sweep, remark)
        confirmations = {run for study in draft.studies for run in study.confirmations()}
        manifest = with_rerun(manifest, before, records, rerun, confirmations)
        stored = (records[run] for run in manifest.run_ids() & records.keys() if not manifest.is_stale(records[run]))
        if others := with_other_starts(sweep, stored, storage) if sweep.weights_of else []:
            self._warn(sweep, f"{count(len(others), 'stored run')} started from different weights and will train again")
            stale = manifest.stale | {record.run_id: record.generation + 1 for record in others}
            manifest = manifest.model_copy(update={"stale": stale})
        if manifest.half_rerun(records):
            advice = "resuming it" if rerun else "add --rerun to resume it"
            self._warn(sweep, f"a rerun has {count(len(manifest.outdated(records)), 'run')} left; {advice}")
        self.ledger.outdate(to_train_again(manifest, records, rerun))
        return manifest

    def _audited(self, sweep: Sweep[Trainable], manifest: Manifest) -> Manifest:
        """The manifest, with the verdicts on its runs that the first engine stored."""
        findings = examine(sweep, manifest, self.ledger)
        misreadings = list(misread(filter(None, map(self.ledger.result, sorted(manifest.run_ids())))))
        for warning in (*findings.warnings, *misreadings):
            self._warn(sweep, warning)
        if findings.needs_rerun or misreadings:
            overrides = (word for override in sweep.overrides for word in ("--set", override))
            command = shlex.join(["catsweep", "launch", *self.arguments, *overrides, "--only", sweep.name, "--rerun"])
            self._warn(sweep, f"to train its runs again: {command}")
        if findings.restarts and not self.dry_run:
            self.ledger.drop_checkpoints(findings.restarts)
        return manifest.model_copy(update={"audited": findings.verdicts})

    def _work(self, draft: _Draft) -> Work:
        sweep, ledger = draft.sweep, self.ledger
        if sweep.search:
            from ..search.work import SearchWork

            work: Work = SearchWork(sweep, draft.manifest, ledger, draft.studies, self._is_rerun(sweep))
        else:
            work = GridWork(sweep, draft.manifest, ledger, self._is_rerun(sweep))
        work.is_exported = draft.exported is not None and work.has_ended()
        if sweep.running.keep == "all" and sweep.trainable.packable:
            done = [r for r in map(ledger.result, work.manifest.run_ids()) if r and r.status == "done"]
            if done and (lacking := len(done) - len(ledger.storage.with_weights(done))):
                self._warn(sweep, f"{count(lacking, 'stored run')} kept no weights; --rerun retrains the whole sweep")
        for scorer in self.scorers[sweep.name]:
            work.scorings.append(ScoreWork(work, scorer))
            for warning in shared_file_warning(sweep, scorer):
                self._warn(sweep, warning)
        return work

    def _warn(self, sweep: Sweep[Trainable], text: str) -> None:
        self.display.warn(f"{sweep.name}: {text}")


def _need_histories(drafts: Sequence[_Draft]) -> bool:
    """Histories are most of a storage, and a sweep that only prints its tables again seldom needs them."""
    layouts = (layout for draft in drafts for layout in draft.manifest.tables)
    return any(draft.exported is None for draft in drafts) or any(layout.needs_histories() for layout in layouts)


def _starts(sweep: Sweep[Trainable], storage: Storage) -> dict[str, Any]:
    """Returns the manifest's fields on the weights that the sweep's runs start from."""
    answers = sweep.namer.binder.wanted.values()
    names = {origin.stored for _, weights in answers for origin in weights.origins.values() if origin.stored}
    files = {
        weights.sha256: storage.relative(wanted.reference) if isinstance(wanted.reference, Path) else wanted.reference
        for wanted, weights in answers
        if wanted.reference
    }
    return {"starts_from": tuple(sorted(names)), "stage_files": files}
