"""A search's figures: its history, its scores against each parameter, importances and Pareto fronts."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..ranking import Contest, contests_of, front
from ..results import Results
from ..statistics import Floats, Mask
from ..store import Goal, SearchState, StudyState
from ..tables.labels import label, study_names, value_of
from .canvas import COLOURS, LINES, PANELS, Chart, add_legend, fit, left_out, panels, spans_decades, use_log, words

_KINDS: dict[str, dict[str, Any]] = {
    "mean over the seeds": {"marker": "o", "color": COLOURS[0], "markersize": 4},
    "misses a requirement": {"marker": "o", "color": COLOURS[0], "markerfacecolor": "none", "markersize": 4},
    "pruned, at its rung": {"marker": "x", "color": "0.55", "markersize": 4},
    "on fresh seeds": {"marker": "D", "color": COLOURS[1], "markerfacecolor": "none", "markersize": 5},
}
_BEST: dict[str, Any] = {"color": COLOURS[2], "zorder": 1}


@dataclass(frozen=True)
class _Scores:
    """The scores of one study's configs.

    Each of `_KINDS` that occurs has a matrix of (configs, objectives), else NaN.
    """

    contest: Contest
    titles: list[str]
    maximize: list[bool]
    kinds: dict[str, Floats]

    @staticmethod
    def of(contest: Contest, goal: Goal) -> "_Scores":
        feasible, infeasible, pruned, fresh = np.full((4, len(contest.searched), len(goal.objectives)), np.nan)
        for i, standing in enumerate(contest.searched):
            if score := standing.score:
                (feasible if score.feasible else infeasible)[i] = score.means
            elif standing.status == "pruned" and standing.entry.pruning:
                pruned[i, 0] = standing.entry.pruning.score
            if (again := contest.confirmed.get(standing.entry.config_id)) and again.score:
                fresh[i] = again.score.means
        kinds = dict(zip(_KINDS, (feasible, infeasible, pruned, fresh), strict=True))
        titles = [f"{o.metric} {'↑' if o.maximize else '↓'}" for o in goal.objectives]
        found = {kind: means for kind, means in kinds.items() if np.isfinite(means).any()}
        return _Scores(contest, titles, [o.maximize for o in goal.objectives], found)

    def fit(self, axes: Axes, which: str, objective: int) -> None:
        values = np.concatenate([means[:, objective] for means in self.kinds.values()])
        values = values[np.isfinite(values)]
        fit(axes, which, values, not self.maximize[objective] and values.size > 0 and values.max() > 50 * values.min())
        (axes.set_xlabel if which == "x" else axes.set_ylabel)(words(self.titles[objective]))

    def plot(self, axes: Axes, x: Floats, objective: int) -> None:
        for kind, means in self.kinds.items():
            axes.plot(x, means[:, objective], linestyle="", **_KINDS[kind])
        self.fit(axes, "y", objective)

    def legend(self, figure: Figure, line: str = "") -> None:
        pens = [_KINDS[kind] | {"linestyle": ""} for kind in self.kinds]
        if line:
            add_legend(figure, [*self.kinds, line], [*pens, _BEST])
        else:
            add_legend(figure, list(self.kinds), pens)


def search_charts(results: Results, search: SearchState) -> Iterator[Chart]:
    studies = zip(search.studies, contests_of(results, search.goal), study_names(search), strict=True)
    for study, contest, own in itertools.islice(studies, LINES):
        scores = _Scores.of(contest, search.goal)
        name, start = (f"{own} ", f"{own}. ") if own else ("", "")
        if not scores.kinds:
            continue
        caption = "Search history: each trial's score. A config reused from the storage is drawn at the previous trial."
        yield Chart(f"{name}history", start + caption, partial(_draw_history, scores))
        if len(scores.titles) > 1:
            caption = (
                "Pareto front: no other config is as good in every objective and better in one. Numbers are trials."
            )
            yield Chart(f"{name}pareto", start + caption, partial(_draw_front, scores))
        parameters = [p for p in search.parameters if any(p not in s.entry.unsearched for s in scores.contest.searched)]
        for objective, wanted in enumerate(search.goal.objectives if parameters else ()):
            caption = f"{wanted.metric} against each parameter. The other parameters vary from dot to dot."
            caption += left_out(PANELS, len(parameters), "parameters")
            draw = partial(_draw_slices, scores, parameters[:PANELS], objective)
            yield Chart(f"{name}{wanted.metric} against parameters", start + caption, draw)
        if any(study.importances.values()):
            caption = (
                "Importances: how much each parameter distinguishes the best quarter of the configs from all configs."
            )
            yield Chart(f"{name}importances", start + caption, partial(_draw_importances, study))


def _draw_history(scores: _Scores, figure: Figure) -> None:
    x = np.maximum.accumulate([float(standing.entry.trial or 0) for standing in scores.contest.searched])
    feasible = scores.kinds.get(next(iter(_KINDS)))
    for objective, axes in enumerate(panels(figure, len(scores.titles), (4.2, 2.4))):
        scores.plot(axes, x, objective)
        if feasible is not None:
            best = (np.fmax if scores.maximize[objective] else np.fmin).accumulate(feasible[:, objective])
            axes.step(x, best, where="post", **_BEST)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set_xlabel("trial")
    scores.legend(figure, "" if feasible is None else "best so far")


def _draw_slices(scores: _Scores, parameters: list[str], objective: int, figure: Figure) -> None:
    entries = [standing.entry for standing in scores.contest.searched]
    for axes, name in zip(panels(figure, len(parameters), sharey=True), parameters, strict=True):
        searched: Mask = np.array([name not in entry.unsearched for entry in entries])
        values = [value_of(entry, name) for entry in itertools.compress(entries, searched)]
        x = np.full(len(entries), np.nan)
        if all(type(value) in (int, float) for value in values):
            x[searched] = values
            # Values drawn evenly on a linear scale also span a decade, but have their median far from the low end.
            if spans_decades(x[searched]) and np.median(x[searched]) < 0.25 * x[searched].max():
                use_log(axes, "x", x[searched])
        else:
            choices = sorted(set(map(label, values)))
            x[searched] = [choices.index(label(value)) for value in values]
            axes.set_xticks(
                range(len(choices)), [words(text, 14) for text in choices], rotation=45 if len(choices) > 3 else 0
            )
            axes.set_xlim(-0.5, len(choices) - 0.5)
        scores.plot(axes, x, objective)
        axes.set_xlabel(words(name))
        axes.set_ylabel(axes.get_ylabel() * axes.get_subplotspec().is_first_col())  # type: ignore[union-attr]
    scores.legend(figure)


def _draw_front(scores: _Scores, figure: Figure) -> None:
    searched, best = scores.contest.searched, front(scores.contest.scores())
    pairs = list(itertools.combinations(range(len(scores.titles)), 2))[:PANELS]
    for axes, (up, across) in zip(panels(figure, len(pairs), (4.2, 3.0)), pairs, strict=True):
        for kind, means in scores.kinds.items():
            axes.plot(means[:, across], means[:, up], linestyle="", **_KINDS[kind])
        points = sorted((s.means[across], s.means[up], i) for i in best if (s := searched[i].score))
        x, y = [point[0] for point in points], [point[1] for point in points]
        axes.plot(x, y, "o", markersize=8, markeredgewidth=0, alpha=0.35, **_BEST)
        if len(pairs) == 1:  # with more objectives, the front is no line in any two of them
            axes.step(x, y, where="pre" if scores.maximize[across] else "post", **_BEST)
        for left, top, i in points if len(points) <= LINES else ():
            axes.annotate(str(searched[i].entry.trial or ""), (left, top), (3, 5), textcoords="offset points", size=6.5)
        scores.fit(axes, "x", across)
        scores.fit(axes, "y", up)
    scores.legend(figure, "the front" if best else "")


def _draw_importances(study: StudyState, figure: Figure) -> None:
    found = {metric: shares for metric, shares in study.importances.items() if shares}
    size = 3.6, 0.8 + 0.22 * max(map(len, found.values()))
    for axes, (metric, shares) in zip(panels(figure, len(found), size), found.items(), strict=True):
        names = sorted(shares, key=shares.__getitem__)
        bars = axes.barh(range(len(names)), [shares[name] for name in names], color=COLOURS[0])
        axes.bar_label(bars, fmt="%.2f", padding=2)
        axes.set_yticks(range(len(names)), [words(name, 28, 1) for name in names])
        axes.set(title=words(metric), xlabel="importance", xlim=(0, 1.12))
