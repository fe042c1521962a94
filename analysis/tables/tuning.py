"""Puts each cell at its own best config: by a table's `tune` on a grid, or as a search has chosen."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..ranking import contests_of, winners
from ..results import Results
from ..statistics import Indices, comparable, estimate_rows
from ..store import Entry, Goal, SearchState, TableLayout, Tuning
from ..text import count, some
from .groups import Groups, Partition, without_runs
from .labels import VARIANT, labels_of, study_example, study_names, value_of
from .table import BLANK, DONE, PENDING, ROWS_NAMED, STATUSES, ChosenConfig

EDGE = "An edge is the lowest or highest value that was tried, so a better one may lie beyond it."


@dataclass
class Chosen:
    """What has been chosen for a table. `edges` are by the index of an entry among the table's runs."""

    axes: list[str] = field(default_factory=list)
    edges: dict[int, set[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def of(self, groups: Groups) -> list[ChosenConfig]:
        """Returns each group's choice. A mean over searches has a value from each of them."""
        choices = []
        for members in groups.members if self.axes else ():
            labels = labels_of([groups.runs.entries[member] for member in members], self.axes)
            values = {axis: list(dict.fromkeys(filter(None, labels[axis]))) for axis in self.axes}
            edges = [axis for axis in self.axes if any(axis in self.edges.get(member, ()) for member in members)]
            choices.append(ChosenConfig(values, edges))
        return choices


def search_winners(results: Results, search: SearchState, layout: TableLayout, chosen: Chosen) -> list[Entry]:
    """Returns the winner of each of the table's searches, on its fresh seeds if it has been confirmed."""
    goal = Goal(objectives=(layout.tune.by,), require=search.goal.require) if layout.tune else search.goal
    contests, names = contests_of(results, goal), study_names(search)
    entries, lacking = list[Entry](), []
    for i in layout.entries:
        if best := winners(contests[i].eligible()):
            tried = [standing.entry for standing in contests[i].searched]
            chosen.edges[len(entries)] = at_edge(best[0].entry, tried, search.parameters)
            entries.append(best[0].entry)
        else:
            entries.append(without_runs(study_example(results.manifest, search.studies[i]), search.parameters))
            lacking.append(f"{names[i]}: {contests[i].why_none()}".removeprefix(": "))
    chosen.axes += search.parameters
    chosen.notes.append(f"Each cell is the winner of a search of its own, by the {goal.objectives[0].in_words()}.")
    if search.confirm_top:
        chosen.notes.append("Once a search has been confirmed, its winner is the best of its finalists on fresh seeds.")
    if not all(search.studies[i].decided and not contests[i].is_pending() for i in layout.entries):
        chosen.notes.append("The search has not finished, so these are the best so far.")
    elif lacking:
        chosen.notes.append(f"Some searches have no winner. {some(lacking, ROWS_NAMED, ' ')}")
    return entries


def tuned(groups: Groups, cells: Indices, tuning: Tuning, axes: Sequence[str], chosen: Chosen) -> Groups:
    """Keeps the group with the best mean in each cell. `axes` are those on which a cell's groups differ."""
    samples, parts = groups.samples(tuning.by.metric), Partition(cells)
    seeds, sizes = (groups.outcomes != BLANK).sum(1), np.array(list(map(len, groups.members)))
    is_scored = (seeds > 0) & (np.count_nonzero((groups.outcomes == DONE) & np.isfinite(samples), axis=1) == seeds)
    # A mean over fewer folds than its rivals' may have left out the hard ones.
    is_scored &= sizes == np.maximum.reduceat(sizes[parts.order], parts.starts)[cells]
    means = comparable(estimate_rows(samples).mean)
    losses = np.where(is_scored, -means if tuning.by.maximize else means, np.inf)
    firsts = np.lexsort((losses, cells))[parts.starts]
    best = np.where(is_scored[firsts], firsts, BLANK)

    for winner, rivals in zip(best.tolist(), parts.lists(), strict=True):
        if winner != BLANK:
            edges = at_edge(groups.entries[winner], [groups.entries[i] for i in rivals], axes)
            for member in groups.members[winner]:
                chosen.edges.setdefault(member, set()).update(edges)
    chosen.axes += axes
    chosen.notes.append(f"Each cell uses its own best {', '.join(axes)}, by the {tuning.by.in_words()}.")
    is_pending = (groups.outcomes == PENDING).any(1)
    if is_pending.any():
        chosen.notes.append(f"With {count(int(is_pending.sum()), 'config')} unfinished, these are the best so far.")
    if (barred := ~is_scored & ~is_pending).any():
        ends = [status for status in ("failed", "diverged") if STATUSES.index(status) in groups.outcomes[barred]]
        reason = " or ".join(ends) or f"is missing or gave no {tuning.by.metric}"
        chosen.notes.append(f"{count(int(barred.sum()), 'config')} couldn't be chosen, because a run {reason}.")
    return groups.chosen(cells, best, axes)


def at_edge(winner: Entry, tried: Sequence[Entry], axes: Iterable[str]) -> set[str]:
    """Returns the axes on which the winner has the lowest or the highest of several numbers that were tried."""
    edges = set()
    for axis in (axis for axis in axes if axis != VARIANT and axis not in winner.unsearched):
        values = (value_of(entry, axis) for entry in tried if axis not in entry.unsearched)
        numbers = {value for value in values if type(value) in (int, float)}
        if len(numbers) > 1 and value_of(winner, axis) in (min(numbers), max(numbers)):
            edges.add(axis)
    return edges
