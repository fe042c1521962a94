"""Answers a sweep's `{weights_of: ...}` parameters: which config of the earlier sweep, and each seed's run of it.

Such a sweep is built twice: first with placeholders, to find mistakes before anything trains, and again once the
earlier stage has ended. Each stage is stored as a launch of its own, because the config that wins one stage decides the
run ids of the next.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ...analysis.exports import all_keys
from ...analysis.ranking import contests_of, overall_winners
from ...analysis.results import Results
from ...analysis.store import Entry, Goal, Manifest, Objective, Storage
from ...analysis.tables.labels import label
from ...analysis.tables.query import QueryError, matching, require_known
from ...analysis.text import count, nearest, some
from ...search_spaces.identity import Origin, StageWeights
from ...search_spaces.keys import DIRECTIONS, VARIANT
from ...search_spaces.stages import WeightsOf
from ...search_spaces.sweep import Sweep
from ...trainables.trainable import Trainable
from ..plan.manifests import make_entry

SEEDS_NAMED = 8

Stages = list[list[Sweep[Trainable]]]


class NotYet(Exception):
    """The earlier sweep's results don't say which weights are meant."""


def in_stages(sweeps: Sequence[Sweep[Trainable]]) -> Stages:
    """Groups the sweeps so that each takes weights only from earlier groups, and checks what it asks of those."""
    by_name, depths = {sweep.name: sweep for sweep in sweeps}, dict[str, int]()
    for sweep in sweeps:
        for wanted in sweep.weights_of:
            _check(wanted, sweep, by_name[wanted.sweep])
        depths[sweep.name] = max((depths[wanted.sweep] + 1 for wanted in sweep.weights_of), default=0)
    return [[sweep for sweep in sweeps if depths[sweep.name] == depth] for depth in range(max(depths.values()) + 1)]


def _check(wanted: WeightsOf, sweep: Sweep[Trainable], earlier: Sweep[Trainable]) -> None:
    """Raises for a mistake that shows before anything has trained."""
    error = wanted.place.error
    if earlier.running.keep == "none":
        raise error(f"{earlier.name} has `keep: none`, so it stores no weights to start from")
    if sweep.search and sweep.search.confirm_top:
        raise error(f"{earlier.name} has no weights for the fresh seeds that confirm a search. Write `confirm: null`.")
    if lacking := [str(seed) for seed in sweep.seeds if seed not in earlier.seeds]:
        raise error(
            f"each seed starts from the same seed of {earlier.name}, which lacks {some(lacking, SEEDS_NAMED, ', ')}. "
            "Add them to its `seeds`."
        )
    if earlier.search or earlier.weights_of:  # their configs aren't known yet
        if VARIANT in wanted.where:
            _candidates(replace(wanted, where={VARIANT: wanted.where[VARIANT]}, config_id=None), _entries(earlier))
        return
    configs = {entry.config_id for entry in _candidates(wanted, _entries(earlier))}
    if len(configs) > 1 and not (wanted.best_by or _own_objective(earlier.rules, earlier.running.keep_by)):
        raise error(_ambiguity(wanted, len(configs)))


def _entries(sweep: Sweep[Trainable]) -> list[Entry]:
    return [make_entry(point, sweep.seeds) for point in sweep.points]


def _ambiguity(wanted: WeightsOf, configs: int) -> str:
    return (
        f"{wanted.sweep} has {count(configs, 'config')} to choose from. Next to `weights_of`, choose one with "
        "`variant: NAME` or `where: {lr: 0.01}`, or take the best with `maximize: METRIC` or `minimize: METRIC`."
    )


def _own_objective(rules: Mapping[str, Mapping[str, str]], keep_by: tuple[str, bool] | None) -> tuple[str, bool] | None:
    """Returns what a grid itself takes for best, by its `keep`, `select` or `stop`."""
    ruled = (
        (rules[key][way], way == "maximize")
        for key in ("select", "stop")
        for way in DIRECTIONS
        if way in rules.get(key, {})
    )
    return keep_by or next(ruled, None)


def _candidates(wanted: WeightsOf, entries: Sequence[Entry]) -> list[Entry]:
    try:
        require_known(wanted.where, [VARIANT, *all_keys(entry.config for entry in entries)], "parameter", "where")
        found = [entries[i] for i in matching(range(len(entries)), entries, wanted.where.items())]
    except QueryError as misfit:
        raise wanted.place.error(f"in {wanted.sweep}, {misfit.reason}") from None
    if not (found := [entry for entry in found if wanted.config_id in (None, entry.config_id)]):
        raise wanted.place.error(f"{wanted.sweep} has no matching config with the id {wanted.config_id}")
    return found


def with_weights(
    sweep: Sweep[Trainable], earlier: Mapping[str, Manifest], storage: Storage, is_plan: bool = False
) -> tuple[Sweep[Trainable], list[str]]:
    """Returns the sweep with real weights for its placeholders, and remarks on the configs that were chosen.

    `earlier` has the manifests of the sweeps that it takes them from. If it `is_plan`, those needn't have ended.
    """
    chosen, remarks = {}, []
    for wanted in sweep.weights_of:
        if wanted.sweep not in earlier:
            raise NotYet(f"{wanted.sweep} has yet to be trained")
        results = Results.read(storage, earlier[wanted.sweep])
        entry, is_chosen = _config(wanted, results)
        origins = _origins(results, entry, sweep.seeds, storage)
        if not is_plan and any(not (origin.stored or origin.lack) for origin in origins.values()):
            raise NotYet(f"runs of {wanted.sweep} have yet to be trained")
        if sweep.search and (lacks := [origin.lack for origin in origins.values() if origin.lack]):
            raise NotYet(lacks[0])
        chosen[wanted.key] = StageWeights.of(wanted.label(), entry.config_id, origins)
        if is_chosen:
            remarks.append(f"it starts from the best config of {wanted.sweep}: {_described(entry, results.manifest)}")
    return sweep.with_weights(chosen) if chosen else sweep, remarks


def _config(wanted: WeightsOf, results: Results) -> tuple[Entry, bool]:
    """Returns the entry whose runs have the weights, and whether it has won over others."""
    manifest, search = results.manifest, results.manifest.search
    if manifest.is_undecided():
        raise NotYet(f"the search {wanted.sweep} hasn't ended")
    entries = _candidates(wanted, manifest.entries)
    by_config = {entry.config_id: entry for entry in entries if entry.phase != "confirm"}
    if len(by_config) == 1:
        return next(iter(by_config.values())), False
    keep_by = (manifest.keep_by.metric, manifest.keep_by.maximize) if manifest.keep_by else None
    best_by = wanted.best_by or (None if search else _own_objective(manifest.rules, keep_by))
    own = search.goal if search else Goal(objectives=())
    objectives = (Objective(metric=best_by[0], maximize=best_by[1]),) if best_by else own.objectives
    if len(objectives) != 1:
        raise wanted.place.error(_ambiguity(wanted, len(by_config)))
    narrowed = replace(results, manifest=manifest.model_copy(update={"entries": entries, "search": None}))
    contests = contests_of(narrowed, Goal(objectives=objectives, require=own.require))
    if any(contest.is_pending() for contest in contests):
        raise NotYet(f"the best config of {wanted.sweep} isn't known before its runs have ended")
    if not results.awaiting_scores().isdisjoint(run_id for entry in entries for run_id in entry.run_ids):
        raise NotYet(f"the best config of {wanted.sweep} isn't known before its runs have been scored")
    if (reported := results.reported()) and objectives[0].metric not in reported:
        raise wanted.place.error(
            f"{wanted.sweep} doesn't report {objectives[0].metric}. {nearest(objectives[0].metric, reported)}"
        )
    if not (best := overall_winners(contests)):
        raise NotYet(f"{wanted.sweep} has no best config. {contests[0].why_none()}")
    return by_config[best[0].entry.config_id], True


def _described(entry: Entry, manifest: Manifest) -> str:
    axes = all_keys([manifest.axes or (), manifest.search.parameters if manifest.search else ()])
    values = [
        entry.variant if axis == VARIANT else f"{axis}={label(entry.config[axis])}"
        for axis in axes
        if axis == VARIANT or axis in entry.config
    ]
    return ", ".join(values)


def _origins(results: Results, entry: Entry, seeds: Iterable[int], storage: Storage) -> dict[int, Origin]:
    """A run that has yet to end has the generation that it will get, so that ids are the same before and after."""
    manifest, runs = results.manifest, dict(zip(entry.seeds, entry.run_ids, strict=True))
    records = {seed: results.record(runs[seed]) if seed in runs else None for seed in seeds}
    outputs = storage.outputs([record for record in records.values() if record and record.status == "done"])
    origins = {}
    for seed, record in records.items():
        name = runs.get(seed, "")
        generation = max(record.generation if record else 0, manifest.rerun.get(name, 0))
        status = results.status(name) if not record or record.generation == generation else "pending"
        stored = outputs.get(name) if status == "done" else None
        lack = "" if stored or status == "pending" else f"seed {seed} of {manifest.sweep} {_LACKS[status]}"
        origins[seed] = Origin(name, generation, stored, lack)
    return origins


_LACKS = {
    "done": "has no stored weights or files to start from. Launch it with `keep: all` and --rerun",
    "diverged": "diverged, and so has no weights to start from",
    "failed": "failed, and so has no weights to start from",
    "pruned": "was pruned, and so has no weights to start from",
}
