"""The winning config of a sweep, as a sweep file that can be launched."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import yaml

from .exports import all_keys, canonical
from .ranking import Contest, Standing, contests_of, overall_winners
from .results import Results, damage_warnings, find_manifests, nothing_found, open_storage
from .statistics import estimate
from .store import Goal, Manifest, Objective, SearchState, Storage, StorageError, StoredFile, is_stage_weights
from .tables.cells import interval
from .tables.labels import VARIANT, point_of, study_example
from .tables.query import matching, require_known
from .tables.search import describe
from .text import count, printable


class NoWinner(Exception):
    """Raised when the sweep is there, but none of its configs qualifies."""


@dataclass(frozen=True)
class Best:
    text: str
    warnings: list[str]
    #: The metrics that the sweep's runs reported.
    reported: list[str]


def find_best(
    location: str, sweep: str | None, profile: str | None, objectives: tuple[Objective, ...], where: Mapping[str, Any]
) -> Best:
    """Finds the winners among a sweep's configs with these values.

    `objectives` replace a search's own, whose requirements still hold.
    """
    storage = open_storage(location)
    manifest = _one_manifest(storage, sweep, profile)
    results, search = Results.read(storage, manifest), manifest.search
    reported = results.reported()
    if not objectives and not search:
        raise StorageError(
            f"{manifest.sweep} is a grid. Name the metric to rank by, with --maximize METRIC or --minimize METRIC."
        )
    for objective in objectives if reported else ():
        if objective.metric not in reported:
            raise StorageError(f"no run reported {objective.metric}. Reported: {', '.join(reported)}.")

    own = search.goal if search else Goal(objectives=())
    goal = Goal(objectives=objectives or own.objectives, require=own.require)
    contests = _contests(results, goal, where)
    best = overall_winners(contests)
    unfinished = any(contest.is_pending() for contest in contests) or bool(results.awaiting_scores())
    unfinished |= manifest.is_undecided()
    if not best:
        reasons = list(dict.fromkeys(map(Contest.why_none, contests)))
        if goal.require:
            reasons.append(f"Required: {'; '.join(map(describe, goal.require))}.")
        if unfinished:
            reasons.append("It has not finished.")
        raise NoWinner(" ".join([f"{manifest.sweep}:", *reasons, *damage_warnings(storage)]))
    warnings = [f"{manifest.sweep} has not finished, so this is the best so far."] if unfinished else []
    warnings += [*manifest.warnings, *damage_warnings(storage)]
    if manifest.command:
        warnings += _command_warnings(storage, manifest)
    elif manifest.trainable.startswith("main_") and not manifest.source:
        warnings.append(
            "the trainable was defined in a script or a notebook, so launch this config from there, as a dict."
        )
    elif manifest.source and not (path := storage.absolute(manifest.source)).is_file():
        warnings.append(f"{path.name} was not found at its recorded location, so `trainable` needs its path.")
    return Best(_sweep_file(storage, results, goal, best), warnings, reported)


def _contests(results: Results, goal: Goal, where: Mapping[str, Any]) -> list[Contest]:
    manifest = results.manifest
    if not where:
        return contests_of(results, goal)
    # A study that has proposed nothing yet can be named too. It has no winner so far.
    examples = [study_example(manifest, study) for study in (manifest.search.studies if manifest.search else ())]
    known = [*manifest.entries, *(entry for entry in examples if not entry.run_ids)]
    require_known(where, [VARIANT, *all_keys(entry.config for entry in known)], "axis", "where")
    entries = [known[i] for i in matching(range(len(known)), known, where.items())]
    narrowed = replace(results, manifest=manifest.model_copy(update={"entries": entries, "search": None}))
    return contests_of(narrowed, goal)


def _one_manifest(storage: Storage, sweep: str | None, profile: str | None) -> Manifest:
    manifests = find_manifests(storage, sweep, profile)
    if not manifests:
        raise nothing_found([storage], sweep, profile)
    if len(names := sorted({manifest.sweep for manifest in manifests})) > 1:
        raise StorageError(f"{storage.root} has several sweeps. Name one with --sweep: {', '.join(names)}.")
    return manifests[-1]


def _sweep_file(storage: Storage, results: Results, goal: Goal, best: list[Standing]) -> str:
    manifest = results.manifest
    what = "The best config" if len(goal.objectives) == 1 else "The Pareto front"
    if len(goal.objectives) > 1 and best[0].entry.phase == "confirm":
        what += " among the confirmed configs"
    comments = [f"{what} of {manifest.sweep} (profile {manifest.profile})."]
    names = [_name(standing, manifest.search) for standing in best]
    for name, standing in zip(names, best, strict=True):
        runs = [results.records[run_id].metrics for run_id in standing.entry.run_ids]
        scores = [f"{o.metric} {interval(estimate([run[o.metric] for run in runs]))}" for o in goal.objectives]
        kind = "fresh seed" if standing.entry.phase == "confirm" else "seed"
        comments.append(f"{name}: {', '.join(scores)} over {count(len(runs), kind)}")

    document: dict[str, Any] = (
        {"command": _command(storage, manifest)} if manifest.command else {"trainable": _trainable(storage, manifest)}
    )
    if manifest.version != manifest.code:
        document["version"] = manifest.version
    seeds = next(entry.seeds for entry in manifest.entries if entry.phase != "confirm")
    document["seeds"] = len(seeds) if seeds == tuple(range(len(seeds))) else list(seeds)
    configs = [standing.entry.config for standing in best]
    shared = {
        name: value
        for name, value in configs[0].items()
        if all(name in config and canonical(config[name]) == canonical(value) for config in configs)
    }
    document |= manifest.rules | {"params": shared}
    if len(best) > 1:
        own = [{name: value for name, value in config.items() if name not in shared} for config in configs]
        document["variants"] = dict(zip(names, own, strict=True))
    return "".join(f"# {printable(comment)}\n" for comment in comments) + _dump(document, storage, manifest)


def _name(standing: Standing, search: SearchState | None) -> str:
    entry = standing.entry
    parts = [] if entry.variant == "default" else [entry.variant]
    for study in search.studies if search else ():
        if (study.variant, study.point) == (entry.variant, entry.point):
            parts += point_of(study)
    return ", ".join([*parts, f"trial {entry.trial}" if entry.trial else f"config {entry.config_id}"])


def _trainable(storage: Storage, manifest: Manifest) -> str:
    """Returns the trainable's name, with a user's file by its full path, so that it works from anywhere."""
    if manifest.source is None:
        return manifest.trainable
    path = storage.absolute(manifest.source)
    return f"{path if path.is_file() else path.name}:{manifest.trainable.rpartition(':')[2]}"


def _command(storage: Storage, manifest: Manifest) -> str:
    """Returns the command, with its program and its files by their full paths, so that it works from anywhere."""
    folder, words = storage.absolute(manifest.source or ""), _words(manifest)
    for i, word in enumerate(words):
        key, equals, name = word.rpartition("=")
        is_file = os.path.basename(name) in manifest.inputs.modules or (i == 0 and "/" in name)
        if is_file and words[i - 1] not in ("--config-name", "-cn") and os.path.isfile(folder / name):
            words[i] = key + equals + re.sub("[{}]", r"\g<0>\g<0>", os.path.abspath(folder / name))
    return " ".join(word if re.fullmatch(r"[\w{}=./:,+@-]+", word) else shlex.quote(word) for word in words)


def _words(manifest: Manifest) -> list[str]:
    return shlex.split(manifest.command or "")


def _command_warnings(storage: Storage, manifest: Manifest) -> list[str]:
    folder = storage.absolute(manifest.source or "")
    if not folder.is_dir():
        return ["the command's paths may be relative, so save this file beside the original sweep file."]
    if {word.partition("=")[0] for word in _words(manifest)} & {"-m", "-c", "--config-dir", "-cd"}:
        return [f"the command looks for modules and configs in the sweep file's folder, so save this file in {folder}."]
    return []


def _stage_file(storage: Storage, manifest: Manifest, weights: Mapping[str, str]) -> str:
    """Returns the earlier sweep's file by its full path. A sweep that is shipped or had no file has just a name."""
    name = manifest.stage_files.get(weights["config_id"], weights["weights_of"])
    return str(path) if (path := storage.absolute(name)).is_file() else name


class _Dumper(yaml.SafeDumper):  # type: ignore[misc]
    def text(self, text: str) -> yaml.ScalarNode:
        """Quotes all but plain words, as a sweep file reads more as numbers, and refuses more, than YAML does."""
        is_word = re.fullmatch(r"[A-Za-z_/][\w/.:-]*( [\w]+)*", text, re.ASCII) and text != "None"
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if is_word else '"')


_Dumper.add_representer(str, _Dumper.text)


def _dump(document: dict[str, Any], storage: Storage, manifest: Manifest) -> str:
    def written(value: Any) -> Any:
        if is_stage_weights(value):
            return value | {"weights_of": _stage_file(storage, manifest, value)}
        if file := StoredFile.of(value):
            return file.path or {"file": file.place(storage)}
        if isinstance(value, dict):
            return {key: written(item) for key, item in value.items()}
        return list(map(written, value)) if isinstance(value, list) else value

    return yaml.dump(written(document), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**20)
