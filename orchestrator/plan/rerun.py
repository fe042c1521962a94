"""Decides which stored runs `--rerun` trains again. The manifest keeps the decision, so that a rerun can resume."""

from collections.abc import Mapping

from ...analysis.store import Manifest, Record


def with_rerun(
    manifest: Manifest, before: Manifest | None, records: Mapping[str, Record], asked: bool, confirmations: set[str]
) -> Manifest:
    """The manifest, with the rerun that the launch `before` left half done, or else with a new one if `asked`.

    `confirmations` are those that any config of a search could have. A rerun may put other configs up for them.
    """
    stored = sorted((manifest.run_ids() - confirmations) & records.keys())
    if before:
        manifest = manifest.model_copy(update={"stale": before.stale})
        wanted = {run: before.rerun[run] for run in stored if run in before.rerun}
        resumed = manifest.model_copy(update={"rerun": wanted})
        awaited = before.run_ids() & confirmations if wanted and not resumed.outdated(records) else ()
        if resumed.half_rerun(records) or any(run not in records or resumed.is_stale(records[run]) for run in awaited):
            return resumed
    if not asked:
        return manifest
    wanted = {run: records[run].generation + 1 for run in stored}
    stale = {run: records[run].generation + 1 for run in sorted(confirmations & records.keys())}
    return manifest.model_copy(update={"rerun": wanted, "stale": manifest.stale | stale})


def to_train_again(manifest: Manifest, records: Mapping[str, Record], asked: bool) -> set[str]:
    """The runs whose records don't count in this launch. A half-done rerun goes on only if `asked`."""
    stale = {run for run in manifest.stale if run in records and manifest.is_stale(records[run])}
    return stale | manifest.outdated(records) if asked else stale
