"""Numbers as the text of a table's cells, a whole column at a time."""

import decimal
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
_TWO_DIGITS = decimal.Context(prec=2)


def interval(estimate: Estimate, sign: str = "") -> str:
    return intervals(np.array([estimate.mean]), np.array([estimate.half_width]), sign)[0]


def intervals(mean: Floats, half: Floats, sign: str = "") -> Texts:
    """Returns each mean with its half-width, as in 0.846 ± 0.011 or (1.30 ± 0.25)e-7."""
    means, halves, exponents = _digits(mean, half, sign, " ± ")
    texts, scaled = means + halves, exponents != 0
    texts[scaled] = "(" + texts[scaled] + _formatted(")e%d", exponents[scaled])
    return texts


def rounded(estimates: Estimates) -> tuple[Texts, Texts]:
    """Returns the means and the half-widths as plain numbers, with the digits that `intervals` gives them."""
    means, halves, exponents = _digits(estimates.mean, estimates.half_widths(), "", "")
    for texts in (means, halves):
        texts[exponents != 0] += _formatted("e%d", exponents[exponents != 0])
    return np.where(estimates.n > 0, means, ""), halves


def _digits(mean: Floats, half: Floats, sign: str, joint: str) -> tuple[Texts, Texts, NDArray[np.intp]]:
    """Returns the rounded means, the half-widths with `joint` before them, and the power of ten that each pair shares.

    A half-width has two significant digits, and its mean as many decimals. With no spread, the mean has four digits.
    """
    mean_texts, half_texts = np.full((2, len(mean)), "", object)
    powers = np.zeros(len(mean), np.intp)
    half = np.where(half < ROUNDING * np.abs(mean), 0.0, half)
    spread = np.isfinite(half) & (half > 0)
    mean_texts[~spread] = _lone(mean[~spread], sign)
    half_texts[half == 0] = f"{joint}0"

    places, mean, half = np.flatnonzero(spread), mean[spread], half[spread]
    magnitude = np.floor(np.log10(np.maximum(np.abs(mean), half))).astype(int)
    exponents = np.where((magnitude >= -5) & (magnitude <= 6), 0, magnitude)
    powers[places] = exponents
    for exponent in np.unique(exponents).tolist():
        own = exponents == exponent
        means, halves = mean[own] / 10.0**exponent, half[own] / 10.0**exponent
        decimals = np.minimum(np.maximum(0, 1 - _rounded_magnitude(halves)), 7 - magnitude[own] + exponent)
        for digits in np.unique(decimals).tolist():
            chosen = decimals == digits
            mean_texts[places[own][chosen]] = _fixed(f"%{sign}.{digits}f", means[chosen], digits)
            half_texts[places[own][chosen]] = _fixed(f"{joint}%.{digits}f", halves[chosen], digits)
    return mean_texts, half_texts, powers


def _lone(values: Floats, sign: str) -> Texts:
    """Formats values with four digits, or more where that would round a count or make a score look perfect."""
    texts, size = _formatted(f"%{sign}.4g", values), np.abs(values)
    for chosen, form in (((size >= 9999.5) & (size < 1e12), ".0f"), ((size >= 0.99995) & (size < 1), ".7g")):
        texts[chosen] = _formatted(f"%{sign}{form}", values[chosen])
    return texts


def _rounded_magnitude(values: Floats) -> NDArray[np.intp]:
    """Returns the power of ten of each, once it is rounded to two significant digits: 0.0996 counts as 0.10."""
    logs = np.log10(values)
    magnitudes = np.floor(logs).astype(int)
    close = logs - magnitudes > math.log10(9.9)
    magnitudes[close] = [_TWO_DIGITS.create_decimal(value).adjusted() for value in values[close].tolist()]
    return magnitudes


def _fixed(template: str, values: Floats, digits: int) -> Texts:
    """Formats values with so many decimals. Few of them then differ, and only those are formatted."""
    scaled = values * 10.0**digits
    halfway = np.abs(scaled - np.rint(scaled)) > 0.4999  # where the product's own rounding could tip it
    scaled[halfway] = [round(value, digits) * 10.0**digits for value in values[halfway].tolist()]
    distinct, index = np.unique(np.rint(scaled), return_inverse=True)
    return _formatted(template, distinct / 10.0**digits + 0.0)[index]  # −0.0 + 0.0 has no sign


def _formatted(template: str, values: Floats | NDArray[np.intp]) -> Texts:
    return np.array(list(map(template.__mod__, values.tolist())), object)


def counts(n: NDArray[np.intp], statuses: Mapping[str, NDArray[np.intp]]) -> Texts:
    """Returns each n, and the runs beside it that aren't done."""
    texts = np.array(list(map(str, n.tolist())), object)
    for i, others in not_done(statuses).items():
        texts[i] += f" ({others})"
    return texts


def not_done(statuses: Mapping[str, NDArray[np.intp]]) -> dict[int, str]:
    """Returns words such as "1 diverged, 2 pending", for each group that has runs that aren't done."""
    others = {status: runs for status, runs in statuses.items() if status != "done" and runs.any()}
    return {
        i: ", ".join(f"{runs[i]} {status}" for status, runs in others.items() if runs[i])
        for i in np.flatnonzero(sum(others.values())).tolist()
    }


def means(measure: Measure, n: NDArray[np.intp], others: Mapping[int, str], seeds: Sequence[int]) -> Texts:
    """Returns the cells of a measure.

    A cell says its own n where that is below its row's. `others` are the runs not done, if no column says.
    """
    estimates = measure.estimates
    texts = _passes(measure) if measure.is_check else intervals(estimates.mean, estimates.half_widths())
    texts[estimates.n == 0] = MISSING
    own = (estimates.n < n) & (estimates.n > 0)
    missed = {}
    for i, theirs in never(measure, seeds).items():
        which = f"{len(theirs)} seeds"
        if len(theirs) <= SEEDS_NAMED:
            which = f"{'seeds' if len(theirs) > 1 else 'seed'} {', '.join(map(str, theirs))}"
        texts[i], missed[i] = (texts[i], f"{NEVER}: {which}") if estimates.n[i] else (NEVER, which)
    for i in {*np.flatnonzero(own).tolist(), *others, *missed}:
        details = [f"n={estimates.n[i]}" if own[i] else None, others.get(i), missed.get(i)]
        texts[i] += f" ({', '.join(filter(None, details))})"
    texts[measure.lower > 0] += FLAG
    return texts


def never(measure: Measure, seeds: Sequence[int]) -> dict[int, list[int]]:
    """Returns the seeds that never reached a goal, for each group that has any."""
    found: dict[int, list[int]] = {}
    for group, seed in np.argwhere(measure.never).tolist() if measure.never is not None else ():
        found.setdefault(group, []).append(seeds[seed])
    return found


def _passes(check: Measure) -> Texts:
    counted = zip(np.nansum(check.samples, 1).astype(int).tolist(), check.estimates.n.tolist(), strict=True)
    return np.array(["no" if not k else "yes" if k == n else f"{k} of {n}" for k, n in counted], object)


def seeds(measure: Measure, outcomes: NDArray[np.int8]) -> Texts:
    """Returns each seed's value, as (groups, seeds).

    It has three significant digits, or more to reach its mean's last one.
    """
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


def shades(measure: Measure) -> Floats:
    """Returns each mean's place from the worst, 0, to the best, 1. With no direction, the highest is 1."""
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
    """Returns the range of the means, without a few that are far worse and would leave the rest one colour."""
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
    details = _p_values(" (%s)", ps)
    fewer = (estimates.n != n) & (estimates.n > 0)
    details[fewer] = _formatted(" (n=%d", estimates.n[fewer]) + _p_values(", %s", ps[fewer]) + ")"
    texts += details
    texts[estimates.n == 0] = MISSING
    return texts


def _p_values(template: str, ps: Floats) -> Texts:
    """Puts each p-value into the template. One that is NaN gives no text."""
    texts = np.full(len(ps), "", object)
    texts[ps < 0.001] = template % "p<0.001"
    texts[ps >= 0.001] = _fixed(template % "p=%.3f", ps[ps >= 0.001], 3)
    return texts


def shares(importances: Estimates) -> Texts:
    return np.where(importances.n > 0, _formatted("%.2f", importances.mean), MISSING)
