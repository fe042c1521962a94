"""Numbers as the text of a table's cells, a whole column at a time."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ..statistics import Estimate, Estimates, Floats
from .table import BLANK, STATUSES, Measure

MISSING, NEVER = "–", "never"
SEEDS_NAMED = 5
#: After a mean whose seeds fall into two groups.
FLAG = " †"
#: A half-width below this share of its mean is the arithmetic's, and shows as 0.
ROUNDING = 1e-11
Texts = NDArray[np.object_]


def interval(estimate: Estimate, sign: str = "") -> str:
    return intervals(np.array([estimate.mean]), np.array([estimate.half_width]), sign)[0]


def intervals(mean: Floats, half: Floats, sign: str = "") -> Texts:
    """The half-width has two significant digits, and the mean as many decimals. With no spread, the mean has four."""
    texts = np.empty(len(mean), object)
    half = np.where(half < ROUNDING * np.abs(mean), 0.0, half)
    spread = np.isfinite(half) & (half > 0)
    for chosen, ending in ((half == 0, " ± 0"), (~spread & (half != 0), "")):
        texts[chosen] = _lone(mean[chosen], sign) + ending

    places, mean, half = np.flatnonzero(spread), mean[spread], half[spread]
    magnitude = np.floor(np.log10(np.maximum(np.abs(mean), half))).astype(int)
    exponents = np.where((magnitude >= -5) & (magnitude <= 6), 0, magnitude)
    for exponent in np.unique(exponents).tolist():
        own = exponents == exponent
        means, halves = mean[own] / 10.0**exponent, half[own] / 10.0**exponent
        decimals = np.minimum(np.maximum(0, 1 - _rounded_magnitude(halves)), 7 - magnitude[own] + exponent)
        for digits in np.unique(decimals).tolist():
            chosen = decimals == digits
            opening, closing = ("(", f")e{exponent}") if exponent else ("", "")
            first = _fixed(f"{opening}%{sign}.{digits}f ± ", means[chosen], digits)
            texts[places[own][chosen]] = first + _fixed(f"%.{digits}f{closing}", halves[chosen], digits)
    return texts


def _lone(values: Floats, sign: str) -> Texts:
    """Four digits would round a count, and could make a score look perfect."""
    texts, size = _formatted(f"%{sign}.4g", values), np.abs(values)
    for chosen, form in (((size >= 9999.5) & (size < 1e12), ".0f"), ((size >= 0.99995) & (size < 1), ".7g")):
        texts[chosen] = _formatted(f"%{sign}{form}", values[chosen])
    return texts


def _rounded_magnitude(values: Floats) -> NDArray[np.intp]:
    """The power of ten of each, once it is rounded to two significant digits: 0.0996 counts as 0.10."""
    logs = np.log10(values)
    magnitudes = np.floor(logs).astype(int)
    close = logs - magnitudes > math.log10(9.9)
    magnitudes[close] = [int(f"{value:.1e}".partition("e")[2]) for value in values[close].tolist()]
    return magnitudes


def _fixed(template: str, values: Floats, digits: int) -> Texts:
    """Rounded to so many decimals, few values differ, and only those are formatted."""
    scaled = values * 10.0**digits
    halfway = np.abs(scaled - np.rint(scaled)) > 0.4999  # where the product's own rounding could tip it
    scaled[halfway] = [round(value, digits) * 10.0**digits for value in values[halfway].tolist()]
    distinct, index = np.unique(np.rint(scaled), return_inverse=True)
    return _formatted(template, distinct / 10.0**digits + 0.0)[index]  # −0.0 + 0.0 has no sign


def _formatted(template: str, values: Floats) -> Texts:
    return np.array(list(map(template.__mod__, values.tolist())), object)


def counts(n: NDArray[np.intp], statuses: Mapping[str, NDArray[np.intp]]) -> Texts:
    """Each n, and the runs beside it that aren't done."""
    texts = np.array(list(map(str, n.tolist())), object)
    for i, others in not_done(statuses).items():
        texts[i] += f" ({others})"
    return texts


def not_done(statuses: Mapping[str, NDArray[np.intp]]) -> dict[int, str]:
    """Such as "1 diverged, 2 pending", for each group that has any."""
    others = {status: runs for status, runs in statuses.items() if status != "done" and runs.any()}
    return {
        i: ", ".join(f"{runs[i]} {status}" for status, runs in others.items() if runs[i])
        for i in np.flatnonzero(sum(others.values())).tolist()
    }


def means(measure: Measure, n: NDArray[np.intp], others: Mapping[int, str], seeds: Sequence[int]) -> Texts:
    """A cell says its own n where that is below its row's. `others` are the runs not done, if no column says."""
    estimates = measure.estimates
    texts = _passes(measure) if measure.is_check else intervals(estimates.mean, estimates.half_widths())
    texts[estimates.n == 0] = MISSING
    own = (estimates.n < n) & (estimates.n > 0)
    missed = {}
    for i, theirs in never(measure, seeds).items():
        which = f"{len(theirs)} seeds"
        if len(theirs) <= SEEDS_NAMED:
            which = f"seed{'s' * (len(theirs) > 1)} {', '.join(map(str, theirs))}"
        texts[i], missed[i] = (texts[i], f"{NEVER}: {which}") if estimates.n[i] else (NEVER, which)
    for i in {*np.flatnonzero(own).tolist(), *others, *missed}:
        texts[i] += (
            f" ({', '.join(filter(None, [f'n={estimates.n[i]}' * bool(own[i]), others.get(i), missed.get(i)]))})"
        )
    texts[measure.lower > 0] += FLAG
    return texts


def never(measure: Measure, seeds: Sequence[int]) -> dict[int, list[int]]:
    """The seeds that never reached a goal, for each group that has any."""
    found: dict[int, list[int]] = {}
    for group, seed in np.argwhere(measure.never).tolist() if measure.never is not None else ():
        found.setdefault(group, []).append(seeds[seed])
    return found


def _passes(check: Measure) -> Texts:
    counted = zip(np.nansum(check.samples, 1).astype(int).tolist(), check.estimates.n.tolist(), strict=True)
    return np.array(["no" if not k else "yes" if k == n else f"{k} of {n}" for k, n in counted], object)


def seeds(measure: Measure, outcomes: NDArray[np.int8]) -> Texts:
    """As (groups, seeds). A value has three significant digits, or more to reach its mean's last one."""
    texts = np.array([*(MISSING if status == "done" else status for status in STATUSES), ""], object)[outcomes]
    half = measure.estimates.half_widths()
    for group, seed in np.argwhere(~np.isnan(measure.samples) & (outcomes != BLANK)).tolist():
        value, digits = measure.samples[group, seed], 3
        if value and math.isfinite(value) and 0 < half[group] < math.inf:
            digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(half[group])) + 2
        plain = f"{value:#.{min(max(digits, 3), 8)}g}".removesuffix(".") if value else "0"
        plain = f"{value:.15g}" if measure.unit else plain
        texts[group, seed] = ("yes" if value else "no") if measure.is_check else plain
    if measure.never is not None:
        texts[measure.never] = NEVER
    return texts


def published(measure: Measure) -> Texts:
    texts, holds = np.full(len(measure.bold), "", object), measure.holds()
    for group, figure in measure.published.items():
        verdict = {True: " (inside)", False: " (outside)", None: ""}[holds.get(group)]
        texts[group] = " ± ".join(filter(None, [figure.value, figure.spread])) + verdict
    return texts


def rounded(estimates: Estimates) -> tuple[Texts, Texts]:
    """The means and half-widths apart, each as a plain number with the digits that `intervals` gives it."""
    pairs = np.full((len(estimates.n), 2), "", object)
    known = np.flatnonzero(estimates.n)
    for i, text in zip(known.tolist(), intervals(estimates.mean[known], estimates.half_widths()[known]), strict=True):
        both, _, exponent = text.removeprefix("(").partition(")")
        mean, _, half = both.partition(" ± ")
        pairs[i] = mean + exponent, half and half + exponent
    return pairs[:, 0], pairs[:, 1]


def shades(measure: Measure) -> Floats:
    """Each mean's place from the worst, 0, to the best, 1. With no direction, the highest is 1."""
    values = measure.estimates.mean
    if np.isnan(values).all():
        return values
    ends = np.array(shaded_range(measure))
    if is_logarithmic(measure):
        values, ends = np.log(values), np.log(ends)
    with np.errstate(all="ignore"):
        places = np.clip((values - ends[0]) / np.ptp(ends), 0, 1) if np.ptp(ends) else values * 0 + 0.5
    return 1 - places if measure.direction == "lower" else places


def shaded_range(measure: Measure) -> tuple[float, float]:
    """Of the means, without a few that are worse by far, which would leave all the others one colour."""
    known = measure.estimates.mean[~np.isnan(measure.estimates.mean)]
    worse = {"higher": -1, "lower": 1, "": 0}[measure.direction]
    near = known[worse * known <= 20 * np.percentile(np.abs(known), 80, method="lower")]
    shown = known if is_logarithmic(measure) or near.min() == near.max() else near
    return float(shown.min()), float(shown.max())


def is_logarithmic(measure: Measure) -> bool:
    """Whether it is an error or a loss whose values span decades."""
    known = measure.samples[np.isfinite(measure.samples)]
    return measure.direction == "lower" and known.size > 0 and 0 < known.min() < known.max() / 50


def differences(estimates: Estimates, ps: Floats, n: NDArray[np.intp]) -> Texts:
    texts = intervals(estimates.mean, estimates.half_widths(), "+")
    details = np.full(len(n), "", object)
    details[ps < 0.001] = " (p<0.001)"
    details[ps >= 0.001] = _fixed(" (p=%.3f)", ps[ps >= 0.001], 3)
    for i in np.flatnonzero((estimates.n != n) & (estimates.n > 0)).tolist():
        details[i] = f" (n={estimates.n[i]}{details[i].replace(' (', ', ') or ')'}"
    texts += details
    texts[estimates.n == 0] = MISSING
    return texts


def shares(importances: Estimates) -> Texts:
    return np.where(importances.n > 0, _formatted("%.2f", importances.mean), MISSING)
