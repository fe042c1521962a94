"""Numbers as the text of a table's cells, a whole column at a time.

A cell's numbers are rounded here alone, so that their digits agree in every format and heat map.
"""

import decimal
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..statistics import Estimate, Estimates, Floats, Indices
from .table import BLANK, STATUSES, Measure

MISSING, NEVER = "–", "never"
SEEDS_NAMED = 5
#: After a mean whose seeds fall into two groups.
FLAG = " †"
#: A half-width below this share of its mean is the arithmetic's, and shows as 0.
ROUNDING = 1e-11
Texts = NDArray[np.object_]
#: Ten to the power of each number of decimals.
_POWERS = 10.0 ** np.arange(16)
#: A float has fewer decimal exponents than this.
_EXPONENTS = 1024
_TWO_DIGITS = decimal.Context(prec=2)


def as_column(texts: Sequence[str] | NDArray[Any]) -> pa.Array:
    """Returns texts as Arrow holds them. As Python's strings, a large table's would take far more memory."""
    return pa.array(texts, pa.string())


def joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def interval(estimate: Estimate, sign: str = "") -> str:
    return intervals(np.array([estimate.mean]), np.array([estimate.half_width]), sign)[0].as_py()


def intervals(mean: Floats, half: Floats, sign: str = "") -> pa.Array:
    """Returns each mean with its half-width, as in 0.846 ± 0.011 or (1.30 ± 0.25)e-7."""
    digits = _Digits(mean, half)
    return joined(digits.means(sign, "(", ""), digits.halves(" ± ", ")e%d"))


def rounded(estimates: Estimates) -> tuple[Texts, Texts]:
    """Returns the means and the half-widths as plain numbers, with the digits that `intervals` gives them."""
    digits = _Digits(estimates.mean, estimates.half_widths)
    means, halves = (np.asarray(texts) for texts in (digits.means("", "", "e%d"), digits.halves("", "e%d")))
    return np.where(estimates.n > 0, means, ""), halves


class _Digits:
    """Rounds means and their half-widths.

    A half-width has two significant digits, and its mean as many decimals. With no spread, the mean has four digits. A
    pair that is very large or very small shares a power of ten, which `power` formats.
    """

    def __init__(self, mean: Floats, half: Floats) -> None:
        self.spread = np.isfinite(half) & (half > 0) & (half >= ROUNDING * np.abs(mean))
        self.lone, self.is_zero = mean[~self.spread], np.isfinite(half[~self.spread])
        mean, half = mean[self.spread], half[self.spread]
        magnitude = np.floor(np.log10(np.maximum(np.abs(mean), half))).astype(int)
        self.exponents = np.where((magnitude >= -5) & (magnitude <= 6), 0, magnitude)
        self.mean, self.half = (own / 10.0**self.exponents if self.exponents.any() else own for own in (mean, half))
        self.decimals = np.minimum(np.maximum(0, 1 - _rounded_magnitude(self.half)), 7 - magnitude + self.exponents)

    def means(self, sign: str, opening: str, power: str) -> pa.Array:
        distinct, index = np.unique(self.lone, return_inverse=True)
        return self._texts(self.mean, f"%{sign}.*f", opening, power, _lone(distinct, sign).tolist(), index)

    def halves(self, joint: str, power: str) -> pa.Array:
        return self._texts(self.half, f"{joint}%.*f", "", power, ["", f"{joint}0"], self.is_zero)

    def _texts(self, values: Floats, form: str, opening: str, power: str, rest: list[str], rest_at: Any) -> pa.Array:
        """Formats the values that have a spread. Few differ once they are rounded, and only those are formatted."""
        # Digits, decimals and exponent go into one integer, which is equal exactly where the texts are.
        numbers = _whole(values, self.decimals) * len(_POWERS) + self.decimals
        keys, index = _distinct(numbers * _EXPONENTS + self.exponents + _EXPONENTS // 2)
        numbers, exponents = np.divmod(keys, _EXPONENTS)
        whole, decimals = np.divmod(numbers, len(_POWERS))
        texts = list(map(form.__mod__, zip(decimals.tolist(), (whole / _POWERS[decimals]).tolist(), strict=True)))
        for i in np.flatnonzero(exponents != _EXPONENTS // 2).tolist():
            texts[i] = opening + texts[i] + (power and power % (exponents[i] - _EXPONENTS // 2))
        places = np.empty(len(self.spread), np.intp)
        places[self.spread], places[~self.spread] = index, len(texts) + rest_at
        return as_column(texts + rest).take(places)


def _distinct(keys: Indices) -> tuple[Indices, Indices]:
    """Does what `np.unique` does with `return_inverse`, several times as fast, as it doesn't sort."""
    encoded = pa.array(keys).dictionary_encode()
    return encoded.dictionary.to_numpy(), encoded.indices.to_numpy()


def _whole(values: Floats, decimals: Indices) -> Indices:
    """Rounds values to so many decimals, and returns them in units of the last one."""
    scaled = values * _POWERS[decimals]
    whole = np.rint(scaled)
    for i in np.flatnonzero(np.abs(scaled - whole) > 0.4999).tolist():  # where the product's rounding could tip it
        whole[i] = round(round(float(values[i]), int(decimals[i])) * _POWERS[decimals[i]])
    return whole.astype(np.intp)


def _lone(values: Floats, sign: str) -> Texts:
    """Formats values with four digits, or more where that would round a count or make a score look perfect."""
    texts, size = _formatted(f"%{sign}.4g", values), np.abs(values)
    for chosen, form in (((size >= 9999.5) & (size < 1e12), ".0f"), ((size >= 0.99995) & (size < 1), ".7g")):
        texts[chosen] = _formatted(f"%{sign}{form}", values[chosen])
    return texts


def _rounded_magnitude(values: Floats) -> Indices:
    """Returns the power of ten of each, once it is rounded to two significant digits: 0.0996 counts as 0.10."""
    logs = np.log10(values)
    magnitudes = np.floor(logs).astype(int)
    close = logs - magnitudes > math.log10(9.9)
    magnitudes[close] = [_TWO_DIGITS.create_decimal(value).adjusted() for value in values[close].tolist()]
    return magnitudes


def _formatted(template: str, values: Floats | Indices) -> Texts:
    return np.array(list(map(template.__mod__, values.tolist())), object)


def counts(n: Indices, statuses: Mapping[str, Indices]) -> Texts:
    """Returns each n, and the runs beside it that aren't done."""
    texts = np.array(list(map(str, n.tolist())), object)
    for i, others in not_done(statuses).items():
        texts[i] += f" ({others})"
    return texts


def not_done(statuses: Mapping[str, Indices]) -> dict[int, str]:
    """Returns words such as "1 diverged, 2 pending", for each group that has runs that aren't done."""
    others = {status: runs for status, runs in statuses.items() if status != "done" and runs.any()}
    return {
        i: ", ".join(f"{runs[i]} {status}" for status, runs in others.items() if runs[i])
        for i in np.flatnonzero(sum(others.values())).tolist()
    }


def means(measure: Measure, n: Indices, others: Mapping[int, str], seeds: Sequence[int]) -> pa.Array:
    """Returns the cells of a measure.

    A cell says its own n where that is below its row's. `others` are the runs not done, if no column says.
    """
    estimates = measure.estimates
    texts = as_column(_passes(measure)) if measure.is_check else intervals(estimates.mean, estimates.half_widths)
    missed = never(measure, seeds)
    if not estimates.n.all():
        is_never = np.isin(np.arange(len(n)), list(missed))
        texts = pc.if_else(estimates.n > 0, texts, pc.if_else(is_never, NEVER, MISSING))
    own = (estimates.n < n) & (estimates.n > 0)
    endings, places = ["", FLAG], (measure.lower > 0).astype(np.intp)
    for i in {*np.flatnonzero(own).tolist(), *others, *missed}:
        which = _seeds_named(missed[i], bool(estimates.n[i])) if i in missed else None
        details = filter(None, [f"n={estimates.n[i]}" if own[i] else None, others.get(i), which])
        endings.append(f" ({', '.join(details)}){endings[places[i]]}")
        places[i] = len(endings) - 1
    return joined(texts, as_column(endings).take(places)) if places.any() else texts


def _seeds_named(missed: list[int], beside_a_mean: bool) -> str:
    which = f"{len(missed)} seeds"
    if len(missed) <= SEEDS_NAMED:
        which = f"{'seeds' if len(missed) > 1 else 'seed'} {', '.join(map(str, missed))}"
    return f"{NEVER}: {which}" if beside_a_mean else which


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
    half = measure.estimates.half_widths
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
    texts, holds = np.full(len(measure.marks), "", object), measure.holds()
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


def differences(estimates: Estimates, ps: Floats, n: Indices) -> pa.Array:
    details = _p_values(" (%s)", ps)
    fewer = (estimates.n != n) & (estimates.n > 0)
    details[fewer] = _formatted(" (n=%d", estimates.n[fewer]) + _p_values(", %s", ps[fewer]) + ")"
    texts = joined(intervals(estimates.mean, estimates.half_widths, "+"), as_column(details))
    return pc.if_else(estimates.n > 0, texts, MISSING)


def _p_values(template: str, ps: Floats) -> Texts:
    """Puts each p-value into the template. One that is NaN gives no text."""
    texts = np.full(len(ps), "", object)
    texts[ps < 0.001] = template % "p<0.001"
    shown = ps[ps >= 0.001]
    distinct, index = _distinct(_whole(shown, np.full(len(shown), 3)))
    texts[ps >= 0.001] = _formatted(template % "p=%.3f", distinct / 1000)[index]
    return texts


def ranks(values: Floats) -> Texts:
    return np.where(np.isnan(values), MISSING, _formatted("%.2f", values))


def shares(importances: Estimates) -> Texts:
    return np.where(importances.n > 0, _formatted("%.2f", importances.mean), MISSING)
