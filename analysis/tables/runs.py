"""The runs of a table's entries, as a matrix of groups by seeds, and the statistics of each measure on them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..ranking import reach
from ..results import Results
from ..statistics import Estimates, Floats, Mask, as_good_as_best, estimate_rows, holm, lower_group
from ..store import Bounds, Entry, MetricColumns, Record, all_names
from .table import BLANK, STATUSES, Measure

#: The phase of a search's confirmation.
FRESH = "confirm"
#: The metric that tells how far a run had come, more finely than its epoch.
STEP = "step"


class Runs:
    """The runs of some entries, by group and seed.

    `pairs` gives the index of the baseline of each entry that has one.
    """

    def __init__(self, results: Results, entries: Sequence[Entry], pairs: Mapping[int, int]) -> None:
        run_ids = [run_id for entry in entries for run_id in entry.run_ids]
        codes = {status: code for code, status in enumerate(STATUSES)}
        status = np.array([codes[results.status(run_id)] for run_id in run_ids], np.int8)
        group = np.repeat(np.arange(len(entries)), [len(entry.run_ids) for entry in entries])
        seeds, seed = np.unique([seed for entry in entries for seed in entry.seeds], return_inverse=True)
        self.seeds: list[int] = seeds.tolist()
        self.outcomes = np.full((len(entries), len(seeds)), BLANK, np.int8)
        self.outcomes[group, seed] = status
        is_done = status == codes["done"]
        self.done: list[Record] = [results.records[run_ids[i]] for i in np.flatnonzero(is_done).tolist()]
        self.reported = all_names(record.metrics.names for record in self.done)
        self._metrics = MetricColumns.of([record.metrics for record in self.done])
        self._places = group[is_done], seed[is_done]

        firsts: dict[tuple[str, ...], int] = {}
        #: For each group, the first one with the same runs. Two variants with one config count once in any test.
        self.twin = np.array([firsts.setdefault(e.run_ids, i) for i, e in enumerate(entries)], np.intp)
        fresh = np.array([entry.phase == FRESH for entry in entries], bool)
        distinct = self.twin == np.arange(len(entries))
        self._rivals = [np.flatnonzero(distinct & own) for own in (fresh, ~fresh)]
        self._base = np.full(len(entries), BLANK)
        self._base[list(pairs)] = list(pairs.values())
        self.compared: Mask = self._base != BLANK

    def samples(self, metric: str) -> Floats:
        by_seed = np.full(self.outcomes.shape, np.nan)
        by_seed[self._places] = self._metrics.column(metric)[0]
        return by_seed

    def measure(self, name: str, heading: str, direction: str, samples: Floats, ranked: bool | Mask = True) -> Measure:
        """Computes the statistics of some samples. `ranked` says whether groups may be bold, or which."""
        # A score such as an accuracy is read on a scale of 1, so 0.000 and 0.003 are not far apart.
        is_score = direction == "higher" and not (np.nan_to_num(samples, posinf=0) > 1).any()
        estimates, lower, bold = estimate_rows(samples), lower_group(samples, is_score), np.zeros(len(samples), bool)
        # A search's scores don't compete with fresh ones.
        contests = [rivals[np.broadcast_to(ranked, len(samples))[rivals]] for rivals in self._rivals]
        for rivals in contests if direction else ():
            own = Estimates(estimates.n[rivals], estimates.mean[rivals], estimates.error[rivals])
            bold[rivals] = as_good_as_best(samples[rivals], own, direction == "higher", lower[rivals] > 0)
        found = Measure(name, heading, direction, samples, estimates, bold[self.twin], lower)
        return self._with_differences(found) if self.compared.any() else found

    def _with_differences(self, measure: Measure) -> Measure:
        with np.errstate(all="ignore"):
            by_seed = np.where(self.compared[:, None], measure.samples - measure.samples[self._base], np.nan)
        differences, base = estimate_rows(by_seed), self.twin[self._base]
        ps = np.where(self.twin == base, np.nan, differences.p_values())
        comparisons = np.where(self.compared, self.twin * len(ps) + base, BLANK)
        _, first, same = np.unique(comparisons, return_index=True, return_inverse=True)
        return replace(measure, differences=differences, p=holm(ps[first])[same])

    def check(self, name: str, bounds: Mapping[str, Bounds]) -> Measure:
        passes = _within(bounds, self.samples)
        passes[self.outcomes == STATUSES.index("diverged")] = 0
        shares, none = estimate_rows(passes), np.zeros(len(passes), np.intp)
        estimates = replace(shares, error=np.full(len(passes), np.nan))
        return Measure(name, name, "", passes, estimates, none > 0, none, is_check=True)

    def reached(self, name: str, bounds: Mapping[str, Bounds]) -> Measure:
        """Measures when each seed first met the bounds.

        A mean over just the seeds that got there flatters, so only a group in which all did may be bold.
        """
        unit, spacing, firsts = _firsts(self.done, bounds)
        by_seed = np.full(self.outcomes.shape, np.nan)
        by_seed[self._places] = firsts
        never = np.isinf(by_seed)
        whole = ~(never | (self.outcomes == STATUSES.index("diverged"))).any(1)
        measure = self.measure(name, name, "lower", np.where(never, np.nan, by_seed), whole)
        # Seeds that got there one evaluation apart are no two groups.
        spread = np.fmax.reduce(measure.samples, 1) - np.fmin.reduce(measure.samples, 1)
        return replace(measure, never=never, unit=unit, lower=np.where(spread > spacing, measure.lower, 0))


def _within(bounds: Mapping[str, Bounds], values_of: Callable[[str], Floats]) -> Floats:
    """Returns 1 where every metric keeps to its bounds, and 0 where one doesn't. NaN where one is missing."""
    passes: Floats = np.ones(())
    for metric, bound in bounds.items():
        values = values_of(metric)
        low, high = reach(bound)
        passes = passes * np.where(np.isnan(values), np.nan, (low <= values) & (values <= high))
    return passes


def _firsts(records: Sequence[Record], bounds: Mapping[str, Bounds]) -> tuple[str, float, Floats]:
    """Returns the unit of time, the most between two evaluations, and when each run first kept to the bounds.

    That is infinite if it never did, and NaN if it never had the metrics.
    """
    histories = [record.history for record in records]
    columns = MetricColumns([names for h in histories for names in h.names], (h.numbers for h in histories))
    passes = _within(bounds, lambda metric: columns.column(metric)[0])
    judged, times, unit = ~np.isnan(passes), columns.column(STEP)[0], STEP
    if not np.isfinite(times[judged]).all():
        times = np.array([epoch for r in records for epoch in r.stated_epochs() or r.history.epochs], float)
        unit = "epoch"
    run = np.repeat(np.arange(len(histories)), [len(history.epochs) for history in histories])
    firsts = np.full(len(histories), np.nan)
    np.fmin.at(firsts, run[judged], np.where(passes == 1, times, np.inf)[judged])
    return unit, np.diff(np.unique(times[judged])).max(initial=0), firsts
