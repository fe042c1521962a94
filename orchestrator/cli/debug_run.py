"""Trains one run in this process and thread, with the terminal left to the user's code.

It works in a temporary folder, and gives the numbers that a launch with `speed_ups: false` would.
"""

import io
import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, chdir
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from ...analysis.exports import all_keys, canonical
from ...analysis.store import Storage
from ...analysis.tables.labels import VARIANT, label
from ...analysis.tables.query import QueryError, matching, require_known
from ...analysis.text import printable, some
from ...search_spaces import InputError
from ...search_spaces.cluster import Request
from ...search_spaces.errors import Place
from ...search_spaces.expansion import Point
from ...search_spaces.sweep import Sweep
from ...search_spaces.yaml.reading import read_text
from ...trainables.command.command import Command
from ...trainables.events import Advanced, Evaluation, Event, Failed, Finished, Member, Notice
from ...trainables.function.functions import FunctionRun
from ...trainables.limits import Limits
from ...trainables.scorer import CALLED
from ...trainables.trainable import Trainable
from ..lookup.scores import find_scorers
from ..plan.devices import Needs
from ..plan.jobs import limits_of
from ..plan.manifests import make_entry, run_name
from ..prepare.stages import NotYet
from ..prepare.stored_stages import local_params, with_stored_weights
from ..runner.performer import Performer
from ..runner.tasks import CallTask, PackTask, Unusable
from .own_device import usable_devices

METRICS_SHOWN = 6


def debug_run(request: Request[Trainable], where: Mapping[str, Any], seed: int | None) -> bool:
    """Trains the first run that matches, and calls the sweep's scores on it. Returns whether nothing failed."""
    storage, sweep = Storage(request.storage, histories=False), _one_sweep(request)
    seed = sweep.seeds[0] if seed is None else seed
    try:
        sweep = with_stored_weights(sweep, request, storage)
    except NotYet as reason:
        raise InputError(
            f"{sweep.name} has no weights to start from: {reason}. Launch the earlier sweep first."
        ) from None
    point, scorers = _point(sweep, where), find_scorers(sweep, {})
    _, needs = usable_devices(sweep, request.cluster)
    for warning in sweep.warnings:
        _say(f"warning: {warning}")
    _say(f"training {run_name(sweep, point, seed, label)} in this process; nothing is stored")
    with tempfile.TemporaryDirectory(prefix="catsweep-") as name, chdir(scratch := Path(name)):
        member = Member(point.run_id(seed), local_params(point, seed, storage, scratch), seed)
        limits = replace(limits_of(sweep), speed_ups=False, keeps_weights=bool(scorers), keeps_state=False)
        if not (ended := _train(sweep.trainable, member, limits, needs, scratch / "run")):
            return False
        _print_metrics(f"{ended.status}, with the metrics of epoch {ended.epoch}:", _at(ended))
        for number, scorer in enumerate(scorers if ended.status == "done" else ()):
            (own := scratch / f"score {number}").mkdir()
            weights = _weights(sweep.trainable, ended, scratch / "run", own / "weights")
            params = {"params": local_params(point, seed, storage, own), "weights": str(weights), "epoch": ended.epoch}
            if not (scored := _train(scorer, replace(member, params=params), Limits(), needs, own / "run")):
                return False
            _print_metrics(f"the score {scorer.name} gives:", _at(scored))
    return True


def _one_sweep(request: Request[Trainable]) -> Sweep[Trainable]:
    sweeps = [sweep for sweep in request.sweeps if sweep.name not in request.implied]
    if len(sweeps) > 1:
        raise InputError(f"the file has several sweeps. Name one with --only: {', '.join(s.name for s in sweeps)}.")
    return sweeps[0]


def _point(sweep: Sweep[Trainable], where: Mapping[str, Any]) -> Point:
    """A search has no list of configs, so there `where` sets the searched parameters."""
    searched = {name: value for name, value in where.items() if sweep.search and name in sweep.search.parameters}
    entries = [make_entry(point, sweep.seeds) for point in sweep.points]
    fixed = {name: value for name, value in where.items() if name not in searched}
    try:
        require_known(fixed, [VARIANT, *all_keys(entry.config for entry in entries)], "parameter", "where")
        place = matching(range(len(entries)), entries, fixed.items())[0]
    except QueryError as misfit:
        raise InputError(f"--where: {misfit.reason} To try another value, use --set.") from None
    if not sweep.search:
        return sweep.points[place]
    nodes = {
        name: read_text(canonical(value), Place("--where", Path.cwd(), key=name)) for name, value in searched.items()
    }
    return sweep.search.regions[place].near_example(nodes)


def _train(trainable: Trainable, member: Member, limits: Limits, needs: Needs, folder: Path) -> Finished | None:
    folder.mkdir()
    performer = Performer(folder, owns_process=False)
    with ExitStack() as undo:
        undo.callback(performer.unload)
        if unusable := performer.load(trainable.interactive() if isinstance(trainable, Command) else trainable):
            return _follow([unusable])
        return _follow((_pack if trainable.packable else _call)(performer, member, limits, needs))


def _pack(performer: Performer, member: Member, limits: Limits, needs: Needs) -> Iterable[Event | Unusable]:
    from ...trainables.engine.rehearsal import rehearse

    habits = rehearse(performer.target, member, needs.gpus > 0)
    if habits and habits.read_prevents_hashing:
        _say(
            "note: the step reads a tensor's value, as .item() does, so it gets other dropout and noise than it would "
            "without that. If you added the read to debug a stored run, print the tensor itself instead."
        )
    return performer.train_pack(PackTask((member,), limits, None, needs.gpus, 1, math.inf, frozenset()))


def _call(performer: Performer, member: Member, limits: Limits, needs: Needs) -> Iterable[Event]:
    def reported(history: list[Evaluation], checkpoint: object) -> None:
        if history and CALLED not in history[-1].metrics:
            _print_evaluation(history[-1])

    folder = str(performer.scratch)
    run = FunctionRun(member, "gpu" if needs.gpus else "cpu", limits, reported, folder)
    return run.end(
        performer.call(CallTask(member.run_id, run.config(), folder, None, needs.cpus, needs.gpus, None), run)
    )


def _follow(events: Iterable[Event | Unusable]) -> Finished | None:
    ended = None
    for event in events:
        match event:
            case Advanced(news=news):
                for evaluation in (evaluation for own in news.values() for evaluation in own):
                    _print_evaluation(evaluation)
            case Notice(text):
                _say(f"note: {text}")
            case Failed(error=error) if error.startswith("BdbQuit"):
                _say("left the debugger")
            case Failed() | Unusable():
                click.echo(event.traceback or event.error, err=True)
            case Finished():
                ended = event
    return ended


def _weights(trainable: Trainable, ended: Finished, folder: Path, copy: Path) -> Path:
    """Gives a score its `copy` of a model's weights, of a function's checkpoint, or else of its working `folder`."""
    if not ended.weights:
        shutil.copytree(folder, copy)
    elif trainable.packable:
        copy.write_bytes(ended.weights)
    else:
        zipfile.ZipFile(io.BytesIO(ended.weights)).extractall(copy)
    return copy


def _at(ended: Finished) -> dict[str, float]:
    return next(evaluation.metrics for evaluation in ended.history if evaluation.epoch == ended.epoch)


def _print_evaluation(evaluation: Evaluation) -> None:
    shown = [f"{name} {value:.6g}" for name, value in evaluation.metrics.items() if name != "epoch"]
    _say(f"epoch {evaluation.epoch}: {some(shown, METRICS_SHOWN, ', ')}")


def _print_metrics(heading: str, metrics: Mapping[str, float]) -> None:
    lines = [heading, *(f"  {name}: {value!r}" for name, value in metrics.items() if name != CALLED)]
    click.echo("\n".join(map(printable, lines)))


def _say(text: str) -> None:
    click.echo(printable(text), err=True)
