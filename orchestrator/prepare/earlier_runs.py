"""Names the stored runs that the first engine may have trained wrongly. Their records have no `engine`."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from ...analysis.exports import canonical
from ...analysis.store import NO_METRICS, History, Manifest, Record, Storage, unique_name
from ...analysis.text import count, some
from ...search_spaces.identity import digest, map_leaves
from ...search_spaces.sweep import Sweep
from ...trainables.audit.cases import SECONDS, Case, Verdict, audit
from ...trainables.config import LOOP_FIELDS, SelectsData, Varies, marked
from ...trainables.outputs import summary
from ...trainables.trainable import Trainable
from ..driver.ledger import Ledger
from ..plan.packing import config_of
from ..runner.tune_scripts import without_its_own_sweep
from ..trained_models import stored_params, stored_source
from .earlier_launches import manifests_of

RUNS_NAMED, CONFIGS_TRIED = 8, 4
#: With more shapes than this, those that differ only in the size of a number are tried once.
MOST_SHAPES = 16
_TOO_SLOW = Verdict(error=f"building it and taking a few steps took over {SECONDS:.0f} s")


@dataclass(frozen=True)
class Findings:
    """`verdicts` go into the sweep's manifest, so that each case is tried once."""

    warnings: list[str]
    verdicts: dict[str, dict[str, str]]
    #: Whether a warning names a run that has ended.
    needs_rerun: bool = False
    #: The unfinished runs whose checkpoints may be wrong.
    restarts: tuple[str, ...] = ()


def examine(sweep: Sweep[Trainable], manifest: Manifest, ledger: Ledger) -> Findings:
    """Tries the model for the first engine's faults. Whatever goes wrong in the user's code is only a warning."""
    storage = ledger.storage
    if not sweep.trainable.packable or sweep.trainable.source is None:
        return Findings([], {})
    before = storage.manifest(sweep.name, sweep.profile)
    names = dict.fromkeys(name for entry in manifest.entries for name in entry.run_ids)
    ended = [record for record in map(ledger.result, names) if record and "engine" not in record.provenance]
    unfinished = _checkpointed(sweep, manifest, ledger) if before and before.audited is None else []
    if not (ended or unfinished):
        return Findings([], {})
    try:
        found, verdicts = _judge(sweep, manifest, storage, ended + unfinished, (before and before.audited) or {})
    except Exception as error:
        found, verdicts = {record.run_id: Verdict(error=summary(error)) for record in ended + unfinished}, {}
    runs: dict[Verdict, list[str]] = {}
    for record in ended:
        runs.setdefault(found[record.run_id], []).append(record.run_id)
    named = [_warning(sweep.schema.name, verdict, own) for verdict, own in runs.items() if verdict != Verdict()]
    restarts = tuple(record.run_id for record in unfinished if found[record.run_id].fault)
    notes = [
        f"{count(len(restarts), 'unfinished run')} will start again, since an earlier catsweep may have trained "
        f"{sweep.schema.name} wrongly. {found[name].fault}."
        for name in restarts[:1]
    ]
    return Findings(notes + named, verdicts, bool(named), restarts)


def _checkpointed(sweep: Sweep[Trainable], manifest: Manifest, ledger: Ledger) -> list[Record]:
    """Stand-ins for the records of the runs that have only a checkpoint. A pack is taken to have been replayed."""
    sizes, now, records = Counter(ledger.checkpoints.values()), unique_name(), {}
    for entry in manifest.entries:
        for seed, name in zip(entry.seeds, entry.run_ids, strict=True):
            if not ledger.result(name) and (saved := ledger.checkpoints.get(ledger.attempt(name))):
                run = name, 0, now, entry.config_id, sweep.schema.name, sweep.version, canonical(entry.config), seed
                provenance = {"mode": "packed eager+replay" if sizes[saved] > 1 else "single eager"}
                records[name] = Record(*run, "pending", saved[0], 0, 0, NO_METRICS, History(), provenance)
    return list(records.values())


def _judge(
    sweep: Sweep[Trainable],
    manifest: Manifest,
    storage: Storage,
    records: Sequence[Record],
    earlier: Mapping[str, dict[str, str]],
) -> tuple[dict[str, Verdict], dict[str, dict[str, str]]]:
    """The verdict on each run, and those on cases that are worth keeping. `earlier` are the last launch's."""
    found = {name: Verdict(fault=fault) for name, fault in _mixed_loops(sweep, storage, records)}
    groups = {_key(group): group for group in _groups(sweep, [r for r in records if r.run_id not in found])}
    known = {key: Verdict(**verdict) for key, verdict in earlier.items() if key in groups}
    if untried := [key for key in groups if key not in known]:
        new = audit([_case(sweep.trainable, manifest, storage, groups[key]) for key in untried], without_its_own_sweep)
        known |= zip(untried, new or [_TOO_SLOW] * len(untried), strict=False)
    later = Verdict(error="there was no time left for it, so the next launch will check it")
    found |= {record.run_id: known.get(key, later) for key, group in groups.items() for record in group}
    # An error may pass, so its case is tried again. A model that is too slow would hold up every launch.
    return found, {key: asdict(verdict) for key, verdict in known.items() if not verdict.error or verdict == _TOO_SLOW}


def _case(trainable: Trainable, manifest: Manifest, storage: Storage, group: Sequence[Record]) -> Case:
    tried = _tried(group)
    if tried[0].provenance.get("code", trainable.version) != trainable.version:  # edited under a pinned version
        trainable = replace(trainable, source=stored_source(storage, tried[0], trainable.source))
        configs = [record.config for record in tried]
    else:  # a folder of data may have moved since
        today = {entry.config_id: entry.config for entry in manifest.entries}
        configs = [canonical(today[record.config_id]) for record in tried]
    params = tuple(stored_params(storage, config) for config in configs)
    return Case(trainable, params, tried[0].provenance.get("mode", ""), tried[0].seed, storage.weights(tried[0]))


def _warning(model: str, verdict: Verdict, run_ids: list[str]) -> str:
    runs = f"{count(len(run_ids), 'stored run')} of {model} ({some(run_ids, RUNS_NAMED, ', ')})"
    if verdict.fault:
        return f"warning: an earlier catsweep may have trained {runs} wrongly. {verdict.fault}."
    return (
        f"warning: an earlier catsweep trained {runs}. That version trained some models wrongly, and this one "
        f"couldn't be checked: {verdict.error.rstrip('.')}."
    )


def _groups(sweep: Sweep[Trainable], records: Sequence[Record]) -> list[list[Record]]:
    """The runs of a group have the same code, mode and shape."""
    varying = marked(config_of(sweep.schema), Varies)

    def grouped(simplify: Callable[[Any], Any]) -> list[list[Record]]:
        groups: dict[tuple[str | None, ...], list[Record]] = {}
        for record in records:
            shape = canonical(map_leaves(_without(json.loads(record.config), varying), simplify))
            groups.setdefault((record.provenance.get("code"), record.provenance.get("mode"), shape), []).append(record)
        return list(groups.values())

    exact = grouped(lambda leaf: leaf)
    return exact if len(exact) <= MOST_SHAPES else grouped(lambda v: bool(v) if isinstance(v, int | float) else v)


def _tried(group: Sequence[Record]) -> list[Record]:
    """A run for each of a few configs, from the first to the last."""
    runs = list({record.config_id: record for record in group}.values())
    places = {round(i * (len(runs) - 1) / (CONFIGS_TRIED - 1)) for i in range(CONFIGS_TRIED)}
    return [runs[place] for place in sorted(places, reverse=True)]


def _key(group: Sequence[Record]) -> str:
    return digest(" ".join(record.attempt for record in _tried(group)))


def _mixed_loops(sweep: Sweep[Trainable], storage: Storage, records: Sequence[Record]) -> Iterator[tuple[str, str]]:
    """The runs that may have shared a pack with another value of a marked field of the loop, and the fault."""
    config = config_of(sweep.schema)
    free = [*marked(config, Varies), *marked(config, SelectsData)]
    fields = sorted(LOOP_FIELDS.intersection(free))
    packed = {record.run_id: record for record in records if "packed" in record.provenance.get("mode", "")}
    for manifest in manifests_of(sweep, storage) if fields and packed else ():
        for field in fields:
            for run_id in _beside_other_values(manifest, field, free):
                if run_id in packed and manifest.launch < packed[run_id].attempt:
                    yield run_id, f"It trained all the runs of a pack with the first one's {field}"


def _beside_other_values(manifest: Manifest, field: str, free: Sequence[str]) -> list[str]:
    """The runs that could share a pack with one whose `field` differs, as long as all `free` fields could differ."""
    shapes: dict[str, dict[str, list[str]]] = {}
    for entry in manifest.entries:
        by_value = shapes.setdefault(canonical(_without(entry.config, free)), {})
        by_value.setdefault(canonical(entry.config.get(field)), []).extend(entry.run_ids)
    return [run_id for shape in shapes.values() if len(shape) > 1 for runs in shape.values() for run_id in runs]


def _without(params: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: value for name, value in params.items() if name not in names}
