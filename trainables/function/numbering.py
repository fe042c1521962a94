"""Gives each report of a function its epoch. Reports in a row that state one `epoch` are one evaluation."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

from ..events import Evaluation

#: From here on, a float can't tell whole numbers apart.
_LARGEST = 2**53


def stated_epoch(metrics: Mapping[str, float]) -> float | None:
    epoch = metrics.get("epoch", -1.0)
    return epoch if 0 <= epoch < _LARGEST else None


def continues(history: Sequence[Evaluation], metrics: Mapping[str, float]) -> bool:
    """Whether a report belongs to the last evaluation."""
    stated = stated_epoch(metrics)
    return bool(history) and stated is not None and stated == stated_epoch(history[-1].metrics)


def next_epoch(history: Sequence[Evaluation], metrics: Mapping[str, float]) -> float:
    """Returns the epoch of a new evaluation: the one that it states, unless that would go back.

    Then the count goes on, as it does for a report that states none. A whole epoch is an int.
    """
    stated = stated_epoch(metrics)
    if not history:
        epoch = 1 if stated is None else stated
    elif stated is not None and stated > history[-1].epoch:
        epoch = stated
    else:
        before = stated_epoch(history[-1].metrics)
        step = stated - before if stated is not None and before is not None and stated > before else 1
        epoch = round(history[-1].epoch + max(step, 1e-6), 9)
    return int(epoch) if epoch % 1 == 0 else epoch


def is_displaced(history: Sequence[Evaluation]) -> bool:
    """Whether reports that state no epoch have taken the place of an epoch that was stated later."""
    return any(
        stated_epoch(before.metrics) is None and stated_epoch(own.metrics) not in (None, own.epoch)
        for before, own in itertools.pairwise(history)
    )


def is_cut_short(history: Sequence[Evaluation], names: Iterable[str]) -> bool:
    """Whether the last evaluation states its epoch, and lacks one of these metrics that all before it have."""
    if not history or stated_epoch(history[-1].metrics) is None:
        return False
    return any(name not in history[-1].metrics and all(name in e.metrics for e in history[:-1]) for name in names)


def recounted(history: Iterable[Evaluation]) -> tuple[Evaluation, ...]:
    """Numbers a stored history by these rules. An earlier catsweep counted each of its reports as a whole epoch."""
    counted: list[Evaluation] = []
    for evaluation in history:
        if continues(counted, evaluation.metrics):
            counted[-1] = Evaluation(counted[-1].epoch, counted[-1].metrics | evaluation.metrics)
        else:
            counted.append(Evaluation(next_epoch(counted, evaluation.metrics), evaluation.metrics))
    return tuple(counted)


def kept_before(history: Sequence[Evaluation], stated: float) -> Sequence[Evaluation]:
    """Returns what stays of a history, when the function is called again and first states this epoch.

    If its epochs have started again, as with folds, it is taken to be in the latest round. At the very first epoch it
    has begun anew. The last evaluation stays if that is the one that it goes on with.
    """
    if continues(history, {"epoch": stated}) and (len(history) == 1 or stated > history[0].epoch):
        return history
    if not history or stated <= history[0].epoch:
        return ()
    end, later = len(history), float("inf")
    while end and stated <= (own := _own_epoch(history[end - 1])) <= later:
        end, later = end - 1, own
    return history[:end]


def _own_epoch(evaluation: Evaluation) -> float:
    stated = stated_epoch(evaluation.metrics)
    return evaluation.epoch if stated is None else stated
