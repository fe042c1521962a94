"""The tables of a search: its best configs with their confirmations, and the importance of each parameter."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from ..ranking import Contest, Standing, front, ranked, winners
from ..results import Results
from ..statistics import Estimates
from ..store import Entry, Goal, Requirement, SearchState, StudyState, TableLayout
from .grid import directions
from .labels import VARIANT, labels_of
from .notes import bounds_text, notes_on
from .runs import Runs
from .table import Measure, Table

#: The rows of a variant, unless more were confirmed.
SHOWN = 5
#: With fewer, importances come with a warning.
CONFIGS_PER_PARAMETER = 10


def search_tables(results: Results, search: SearchState) -> list[Table]:
    contests = [Contest.of(results, study.variant, search.goal) for study in search.studies]
    tables = [_best_configs(results, search, layout, contests) for layout in results.manifest.tables]
    return tables + _importances(results, search, contests)


def _best_configs(results: Results, search: SearchState, layout: TableLayout, contests: list[Contest]) -> Table:
    manifest, goal = results.manifest, search.goal
    judged = list(dict.fromkeys([*(o.metric for o in goal.objectives), *(r.metric for r in goal.require)]))
    metrics = list(dict.fromkeys([*judged, *layout.metrics]))
    several = len(search.studies) > 1
    variant = [VARIANT] if several else []
    axes = tuple(dict.fromkeys([*variant, *layout.rows, *search.parameters]))

    shown: list[Standing] = []
    tags: dict[str, list[str]] = {"phase": [], "trial": [], "verdict": []}
    notes: list[str] = []
    leaders: dict[str, int] = {}
    for study, contest in ((search.studies[i], contests[i]) for i in layout.entries):
        best = [s.entry.config_id for s in winners(contest.eligible())]
        winning = set(best)
        for searched in _rows(contest, goal, best):
            config = searched.entry.config_id
            phases = [searched, *filter(None, [contest.confirmed.get(config)])]
            verdict = "best" if config in winning else _objection(phases, goal)
            if len(goal.objectives) > 1 and contest.is_confirmed() and not verdict:
                verdict = "beaten on fresh seeds" if config in contest.confirmed else "no fresh seeds"
            shown += phases
            tags["phase"] += [s.entry.phase for s in phases]
            tags["trial"] += [str(searched.entry.trial or "stored")] * len(phases)
            tags["verdict"] += [verdict] * len(phases)
            if config in best[:1]:
                leaders[study.variant] = len(shown) - 1
        notes += [f"{study.variant}: {note}" if several else note for note in _notes(study, contest, search)]

    entries = [s.entry for s in shown]
    # Each variant's best is compared with the baseline's, on the seeds that the two share.
    base = leaders.get(layout.baseline or "")
    pairs = {i: base for i in leaders.values() if base is not None and i != base}
    runs, better = Runs(results, entries, pairs), directions(manifest)
    if len(goal.objectives) > 1:
        notes.insert(
            0, "The rows are the Pareto front: no other config is as good in every objective and better in one."
        )
    if goal.require:
        notes.insert(0, f"Required: {'; '.join(map(describe, goal.require))}.")
    return Table(
        manifest,
        layout.model_copy(update={"rows": axes}),
        entries,
        labels_of(entries, axes),
        runs.seeds,
        runs.outcomes,
        # Nothing is bold, as the verdicts say which is best.
        [runs.measure(m, layout.headings.get(m, m), better.get(m, ""), runs.samples(m), ranked=False) for m in metrics],
        runs.compared,
        (*notes, *notes_on(results, entries, runs, metrics)),
        kind="search",
        tags=tags,
        judged=tuple(judged),
    )


def _rows(contest: Contest, goal: Goal, best: list[str]) -> list[Standing]:
    """Returns the front, or else the best by the search's score. Where nothing is feasible, those that come closest."""
    scores = contest.scores()
    if not any(scores):  # a variant keeps its rows
        return sorted(contest.searched, key=lambda standing: standing.status == "pruned")[:SHOWN]
    chosen = set(front(scores) if len(goal.objectives) > 1 else [])
    chosen = chosen or set(ranked(scores)[: max(SHOWN, len(contest.confirmed))])
    wanted = {*best, *contest.confirmed}
    return [contest.searched[i] for i in ranked(scores) if i in chosen or contest.searched[i].entry.config_id in wanted]


def _objection(phases: list[Standing], goal: Goal) -> str:
    for standing in phases:
        again = " on fresh seeds" if standing.entry.phase == "confirm" else ""
        if standing.score is None:
            return standing.status + again
        if missed := [(r.metric, by) for r, by in zip(goal.require, standing.score.shortfalls, strict=True) if by > 0]:
            return f"misses {', '.join(f'{metric} by {by:.2g}' for metric, by in missed)}{again}"
    return ""


def describe(requirement: Requirement) -> str:
    over = "in the mean" if requirement.over == "mean" else "on every seed"
    return f"{bounds_text(requirement.metric, requirement)} {over}"


def _notes(study: StudyState, contest: Contest, search: SearchState) -> Iterator[str]:
    proposed = sum(s.entry.trial is not None for s in contest.searched)
    others = len(contest.searched) - proposed
    stored = f", and {others:,} from other sweeps" if others else ""
    statuses = Counter(s.status for s in contest.searched)
    counts = ", ".join(f"{n:,} {status}" for status, n in sorted(statuses.items()))
    is_fixed = study.exhausted and all(set(s.entry.unsearched) >= set(search.parameters) for s in contest.searched)
    if not is_fixed:
        made = f"{proposed:,} of {search.trials:,} trials by {search.sampler}{stored}"
        yield f"{made}: {counts}." if counts else f"{made}."
    scores = [score for score in contest.scores() if score]
    if len(scores) > 1 and len({score.means for score in scores}) == 1:
        tie = "Every config that wasn't pruned has the same score."
        yield tie if statuses["pruned"] else "Every config has the same score, so the space may have no effect."
    if len(search.goal.objectives) == 1 and len(scores) > max(SHOWN, len(contest.confirmed)):
        yield "The best are shown; search.parquet has all."
    if study.exhausted and not is_fixed:
        yield "The space has no more configs."
    if not study.decided or (contest.confirmed and not contest.is_confirmed()):
        yield "The search has not finished."
    elif not contest.eligible():
        yield why_none(contest)


def why_none(contest: Contest) -> str:
    """Returns why a contest has no winner."""
    if any(standing.status == "failed" for standing in contest.confirmed.values()):
        return "Runs on the fresh seeds failed. The next launch tries them again."
    if contest.is_confirmed():
        return "No confirmed config held up on fresh seeds. Raise confirm.top to try the next ones."
    if any(contest.scores()):
        return "No config meets the requirements."
    return "No config has a score on every seed: each has one that diverged, failed, gave no objective or is pending."


def _importances(results: Results, search: SearchState, contests: list[Contest]) -> list[Table]:
    manifest = results.manifest
    rows = [
        (study, len(contest.searched), name)
        for study, contest in zip(search.studies, contests, strict=True)
        for name in dict.fromkeys(name for shares in study.importances.values() for name in shares)
    ]
    if not rows:
        return []
    measures, sizes, none = [], np.array([size for _, size, _ in rows]), np.zeros(len(rows), np.intp)
    for metric in (objective.metric for objective in search.goal.objectives):
        shares = np.array([study.importances.get(metric, {}).get(name, np.nan) for study, _, name in rows])
        estimates = Estimates(np.where(np.isnan(shares), 0, sizes), shares, np.full(len(rows), np.nan))
        measures.append(Measure(metric, metric, "", np.empty((len(rows), 0)), estimates, none > 0, none))
    entries = [Entry(variant=study.variant, config_id="", config={}, seeds=(), run_ids=()) for study, _, _ in rows]
    notes = ["Each parameter's share in telling the best quarter of the configs from all of them (PED-ANOVA)."]
    configs, wanted = int(sizes.min()), CONFIGS_PER_PARAMETER * len(search.parameters)
    if configs < wanted:
        notes.append(f"With {configs} configs for {len(search.parameters)} parameters, much of this may be chance.")
    table = Table(
        manifest,
        TableLayout(name="importances", entries=(), rows=(VARIANT,) if len(search.studies) > 1 else ()),
        entries,
        labels_of(entries, ()),
        [],
        np.empty((len(rows), 0), np.int8),
        measures,
        none > 0,
        tuple(notes),
        kind="importances",
        tags={"parameter": [name for _, _, name in rows]},
    )
    return [table]
