"""Which final weights `keep: best` keeps. Only those written as candidates are ever removed."""

from .ranking import contests_of, winners
from .results import Results, find_manifests
from .store import Goal, Storage


def wanted_weights(results: Results) -> set[str] | None:
    """Returns the runs of the configs that win or may yet, and those that await a `score`.

    It returns None if no config has a value to win by.
    """
    manifest, search = results.manifest, results.manifest.search
    if manifest.keep != "best":
        return manifest.run_ids() if manifest.keep == "all" else results.awaiting_scores()
    if results.awaiting_scores():  # which may change the winner
        return manifest.run_ids()
    goal = search.goal if search else Goal(objectives=(manifest.keep_by,) if manifest.keep_by else ())
    contests = contests_of(results, goal)
    standings = [s for contest in contests for s in (*contest.searched, *contest.confirmed.values())]
    if any(c.is_pending() for c in contests) or manifest.is_undecided():
        return manifest.run_ids()
    # A search has a winner in each study, and a grid one among them all.
    fields = [c.eligible() for c in contests] if search else [[s for c in contests for s in c.eligible()]]
    if not (best := [standing for field in fields for standing in winners(field)]):
        return None
    configs = {standing.entry.config_id for standing in (*best, *(s for s in standings if s.status == "failed"))}
    return {run_id for entry in manifest.entries if entry.config_id in configs for run_id in entry.run_ids}


def drop_unwanted_weights(storage: Storage, results: Results) -> list[str]:
    """Removes the weights that no sweep's latest launch wants of these runs, and returns what to tell the user."""
    manifest = results.manifest
    if manifest.keep == "all" or (manifest.keep == "best" and results.awaiting_scores()):
        return []
    if (wanted := wanted_weights(results)) is None:
        by = f" in {manifest.keep_by.metric}" if manifest.keep_by else ""
        return [f"no config has a score{by} to pick the best by, so all weights are kept"]
    winning = [r for run, r in results.records.items() if run in wanted and r.status == "done" and r.weights]
    if len(storage.with_weights(winning)) < len(winning):
        return [
            "the best config's weights were removed earlier, when another config was best or by `catsweep clean`, so "
            "no weights are removed now. --rerun trains them again"
        ]
    unwanted = (storage.candidates() & manifest.run_ids()) - wanted
    for other in find_manifests(storage, None, None) if unwanted else ():
        if (other.sweep, other.profile) != (manifest.sweep, manifest.profile) and unwanted & other.run_ids():
            theirs = wanted_weights(Results.read(storage, other))
            unwanted -= other.run_ids() if theirs is None else theirs
    if unwanted and storage.unreadable:
        return [
            f"no weights are removed, since you don't have permission to read {min(storage.unreadable)}, "
            "which may refer to them"
        ]
    if unwanted:
        storage.drop_candidates(unwanted)
    return []
