"""Finds the stored runs that started from other weights than those which their earlier sweep has now.

Their ids don't show that, if the earlier run was trained twice: in two storages that were merged, or after `clean`.
"""

import functools
import json
from collections.abc import Iterable

from ...analysis.store import Record, Storage
from ...search_spaces.sweep import Sweep
from ...trainables.trainable import Trainable


def with_other_starts(sweep: Sweep[Trainable], records: Iterable[Record], storage: Storage) -> list[Record]:
    origins = {weights.sha256: weights.origins for _, weights in sweep.namer.binder.wanted.values()}
    are_same = functools.cache(storage.are_same_outputs)

    def is_other(config: str, seed: int, then: str) -> bool:
        now = origin.stored if (origin := origins.get(config, {}).get(seed)) else None
        return now is not None and now != then and not are_same(now, then)

    starts = ((record, json.loads(record.provenance.get("weights_of", "{}"))) for record in records if origins)
    return [
        record for record, own in starts if any(is_other(config, record.seed, name) for config, name in own.items())
    ]
