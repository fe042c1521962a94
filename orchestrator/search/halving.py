"""Successive halving, as a pure function of a rung's means.

Optuna's pruners judge a trial against those that came before it, and so prune none of a pack that moves in lockstep.
"""

import math
from collections.abc import Collection, Sequence

from ...analysis.ranking import Score, ranked


def survivors(scores: Sequence[Score | None], promoted: Collection[int], factor: int, closed: bool) -> list[int]:
    """Returns which configs of a rung go on, best first, besides those already `promoted`.

    A config with no score counts towards the rung's size and never goes on. Until the rung is `closed` to arrivals, no
    more than one in `factor` does, so deciding early costs no more epochs than waiting would.
    """
    places = (math.ceil if closed else math.floor)(len(scores) / factor) - len(promoted)
    order, promoted = ranked(scores), set(promoted)
    if closed and order and order[0] not in promoted:  # it came late to a search that has been made longer
        places = max(places, 1)
    return [i for i in order if i not in promoted][: max(places, 0)]
