"""Joins the results of a sweep's `score` functions to the runs that they scored."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from .store import History, Metrics, Names, Record, Storage, score_id, shared_names


@dataclass(frozen=True)
class Scored:
    """Runs' records, whose metrics include their scores'. The other fields are by the score's name."""

    records: dict[str, Record]
    #: The done runs that it has no result for.
    lacking: dict[str, set[str]] = field(default_factory=dict)
    #: The metrics in which it has taken the place of an earlier value.
    replaced: dict[str, list[str]] = field(default_factory=dict)


def score_records(storage: Storage, key: str, records: Sequence[Record]) -> dict[str, Record]:
    """Returns one score's own records, by the id of the run that each is for."""
    run_of = {score_id(key, record): record.run_id for record in records}
    return {run_of[name]: score for name, score in storage.records(run_of).items()}


def with_scores(storage: Storage, scores: Mapping[str, str], records: Mapping[str, Record]) -> Scored:
    """`scores` has the key of each by its name. Of two values for one metric, the later score's stands.

    A run that lacks a score's result has no value for the metrics that the score replaces in others.
    """
    scored = Scored(dict(records))
    done = [record for record in records.values() if record.status == "done"] if scores else []
    for name, key in scores.items():
        found, pairs = score_records(storage, key, done), dict[tuple[Names, Names], None]()
        for run_id, score in found.items():
            record = scored.records[run_id]
            pairs[record.metrics.names, score.metrics.names] = None
            scored.records[run_id] = record._replace(metrics=_merged(record.metrics, score.metrics))
        if len(found) < len(done):
            scored.lacking[name] = {record.run_id for record in done} - found.keys()
        if both := dict.fromkeys(metric for own, new in pairs for metric in new.places if metric in own.places):
            scored.replaced[name] = list(both)
            for run_id in scored.lacking.get(name, ()):  # or a mean would mix the metric's two meanings
                record = scored.records[run_id]
                rest = {metric: value for metric, value in record.metrics.items() if metric not in both}
                scored.records[run_id] = record._replace(metrics=History.of([(0, rest)]).evaluation(0))
    return scored


def _merged(own: Metrics, new: Metrics) -> Metrics:
    names, places = _merging(own.names, new.names)
    return Metrics(names, np.frombuffer(own.numbers + new.numbers, "<f8")[places].tobytes())


@functools.cache
def _merging(own: Names, new: Names) -> tuple[Names, NDArray[np.intp]]:
    """Returns the names of both, and the place of each among the numbers of the first and then the second."""
    places = own.places | {name: len(own.places) + place for name, place in new.places.items()}
    return shared_names(tuple(places)), np.array(list(places.values()), np.intp)
