"""The tables of a search: its best configs with their confirmations, and the importance of each parameter."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..exports import all_keys
from ..ranking import Contest, Standing, contests_of, front, ranked, winners
from ..results import Results
from ..statistics import Estimates
from ..store import Entry, Goal, Requirement, SearchState, StudyState, TableLayout
from . import caveats
from .directions import directions
from .grid import baselines, make_table
from .groups import Groups, without_runs
from .labels import labels_of, study_axes, study_example, study_names
from .measures import Measurer
from .notes import bounds_text
from .runs import Runs
from .table import FRESH, Measure, Table

#: The rows of a study, unless more were confirmed.
SHOWN = 5
#: With fewer, importances come with a warning.
CONFIGS_PER_PARAMETER = 10


def search_tables(results: Results, search: SearchState) -> list[Table]:
    contests = contests_of(results, search.goal)
    tables = [
        make_table(results, layout)
        if layout.shows_winners() or layout.scatter
        else _best_configs(results, search, layout, contests)
        for layout in results.manifest.tables
    ]
    return tables + _importances(results, search, contests)


def _best_configs(results: Results, search: SearchState, layout: TableLayout, contests: list[Contest]) -> Table:
    manifest, goal, names = results.manifest, search.goal, study_names(search)
    judged = list(dict.fromkeys([*(o.metric for o in goal.objectives), *(r.metric for r in goal.require)]))
    metrics = list(dict.fromkeys([*judged, *layout.metrics]))
    axes = tuple(all_keys([study_axes(search), layout.rows, search.parameters]))

    shown: list[Standing] = []
    tags: dict[str, list[str]] = {"phase": [], "trial": [], "verdict": []}
    notes: list[str] = []
    leaders: dict[int, Entry] = {}
    for study, contest, name in ((search.studies[i], contests[i], names[i]) for i in layout.entries):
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
                leaders[len(shown) - 1] = searched.entry
        notes += [f"{name}: {note}" if name else note for note in _notes(study, contest, search)]

    entries, better = [s.entry for s in shown], directions(manifest)
    groups = Groups.of(Runs(results, entries))
    seedless = caveats.seedless_entries(groups.runs, metrics, layout)
    pairs = _pairs(results, leaders, study_axes(search), layout.baseline)
    # Nothing is bold, as the verdicts say which is best.
    measurer = Measurer(groups, pairs, None, layout.two_groups, seedless)
    table = Table(
        manifest,
        layout.model_copy(update={"rows": axes}),
        entries,
        labels_of(entries, axes),
        groups.runs.seeds,
        groups.outcomes,
        [measurer.measure(m, layout.headings.get(m, m), better.get(m, ""), groups.samples(m)) for m in metrics],
        measurer.compared,
        kind="search",
        tags=tags,
        judged=tuple(judged),
    )
    notes = [*_method(goal, FRESH in tags["phase"]), *notes, *caveats.notes_on(results, table, groups, metrics)]
    return replace(table, notes=tuple(notes), warnings=tuple(caveats.ignored_seed(table, groups, seedless)))


def _pairs(results: Results, leaders: dict[int, Entry], axes: list[str], baseline: str | None) -> dict[int, int]:
    """Pairs each study's best with the baseline's. `leaders` are by their places in the table."""
    places, labels = list(leaders), labels_of(list(leaders.values()), axes)
    return {places[i]: places[base] for i, base in baselines(results, labels, baseline).items()}


def _method(goal: Goal, is_confirmed: bool) -> Iterator[str]:
    fresh = "; the confirmed ones are from fresh seeds." if is_confirmed else ", and none is confirmed on fresh seeds."
    yield f"The search's scores are optimistic for the configs that it chose{fresh}"
    if goal.require:
        yield f"Required: {'; '.join(map(describe, goal.require))}."
    if len(goal.objectives) > 1:
        yield "The rows are the Pareto front: no other config is as good in every objective and better in one."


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
        yield "Only the best configs are shown; search.parquet has them all."
    if study.exhausted and not is_fixed:
        yield "The space has no more configs to try."
    if not study.decided or (contest.confirmed and not contest.is_confirmed()):
        yield "The search has not finished."
    elif not contest.eligible():
        yield contest.why_none()


def _importances(results: Results, search: SearchState, contests: list[Contest]) -> list[Table]:
    manifest = results.manifest
    rows = [
        (study, len(contest.searched), name)
        for study, contest in zip(search.studies, contests, strict=True)
        for name in dict.fromkeys(name for shares in study.importances.values() for name in shares)
    ]
    if not rows:
        return []
    measures, sizes = [], np.array([size for _, size, _ in rows])
    for metric in (objective.metric for objective in search.goal.objectives):
        shares = np.array([study.importances.get(metric, {}).get(name, np.nan) for study, _, name in rows])
        estimates = Estimates(np.where(np.isnan(shares), 0, sizes), shares, np.full(len(rows), np.nan))
        measures.append(Measure.unmarked(metric, np.empty((len(rows), 0)), estimates))
    entries, axes = [without_runs(study_example(manifest, study), ()) for study, _, _ in rows], study_axes(search)
    notes = ["How much each parameter distinguishes the best quarter of the configs from all configs (PED-ANOVA)."]
    configs, wanted = int(sizes.min()), CONFIGS_PER_PARAMETER * len(search.parameters)
    if configs < wanted:
        notes.append(f"With {configs} configs for {len(search.parameters)} parameters, much of this may be chance.")
    table = Table(
        manifest,
        TableLayout(name="importances", entries=(), rows=tuple(axes)),
        entries,
        labels_of(entries, axes),
        [],
        np.empty((len(rows), 0), np.int8),
        measures,
        np.zeros(len(rows), bool),
        tuple(notes),
        kind="importances",
        tags={"parameter": [name for _, _, name in rows]},
    )
    return [table]
