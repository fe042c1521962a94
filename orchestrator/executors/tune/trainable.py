"""A packable model as a trainable for a stock `tune.Tuner`, and the trained model back from its checkpoint.

Each trial gives the numbers that a launch would give for that run alone. A model whose state can't be saved starts
again when its trial resumes, and reports only the evaluations that are new. That includes a model which keeps an enum
member, or an object that it has made, whose class is defined in the user's script, because a worker can't import that
class.
"""

import gc
import json
import logging
import math
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_jsonable_python
from ray import tune

from ....search_spaces.errors import InputError, suggest
from ....trainables.config import Seed, Varies, fingerprints, marked, typed
from ....trainables.engine import claim_device, restore_model, train_pack
from ....trainables.events import Advanced, Checkpointed, Evaluated, Evaluation, Event, Failed, Finished, Member, Notice
from ....trainables.limits import Limits
from ....trainables.packable import Packable, defines
from ....trainables.registry import BUILT_IN, config_class_of, find_trainable

_RUN, _WEIGHTS, _STATE, _ARTIFACTS = "run.json", "weights.pt", "state.ckpt", "artifacts.npz"

logger = logging.getLogger("catsweep")


@dataclass(frozen=True)
class _TrialState:
    """What a Tune checkpoint holds: the run, the result that was reported with it, and its other files by name."""

    model: str
    params: dict[str, Any]
    seed: int
    result: dict[str, Any] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    #: That of a shipped model. The checkpoints that lack it are from when each had its first.
    version: str | None = "1"

    @staticmethod
    def read(checkpoint: Any, model: type[Packable]) -> "_TrialState":
        with checkpoint.as_directory() as folder:
            paths = (Path(folder, name) for name in (_RUN, _WEIGHTS, _STATE, _ARTIFACTS))
            files = {path.name: path.read_bytes() for path in paths if path.is_file()}
        if _RUN not in files or _WEIGHTS not in files:
            raise InputError(
                f"{checkpoint.path} is not a checkpoint of tune_trainable, which has {_RUN} and {_WEIGHTS}"
            )
        saved = _TrialState(**json.loads(files.pop(_RUN)), files=files)
        if saved.model != model.__name__:
            raise InputError(f"{checkpoint.path} is a checkpoint of {saved.model}, not of {model.__name__}")
        if (own := _shipped_version(model)) not in (None, saved.version):
            raise InputError(
                f"{checkpoint.path} is from version {saved.version} of {saved.model}, and this catsweep has version "
                f"{own}. Use the catsweep that trained it, or train it again."
            )
        return saved

    def report(self) -> None:
        """Gives Tune the result, with a checkpoint if there are any files."""
        if not self.files:
            tune.report(self.result)
            return
        run = {"model": self.model, "params": self.params, "seed": self.seed, "result": self.result}
        run["version"] = self.version
        with tempfile.TemporaryDirectory() as folder:
            for name, content in {_RUN: json.dumps(run).encode(), **self.files}.items():
                Path(folder, name).write_bytes(content)
            tune.report(self.result, checkpoint=tune.Checkpoint.from_directory(folder))


def tune_trainable(model: str | type[Packable]) -> Callable[[dict[str, Any]], None]:
    """Returns a function for `tune.Tuner` that trains one run of a shipped model, given by name, or of a `Packable`.

    The Tuner's config holds the model's parameters, and may hold `seed`. Each evaluation is reported with `epoch` and
    a checkpoint, from which the trial resumes and `load_tune_model` rebuilds the model. Tune keeps all checkpoints
    unless its `CheckpointConfig` has `num_to_keep`.

    A `Folder` parameter is relative to the working folder of this call. Give any other path in full, because Tune runs
    each trial in a folder of its own.
    """
    model_class, folder = _model_class(model), Path.cwd()

    def train(config: dict[str, Any]) -> None:
        _train(model_class, config, folder)

    train.__name__ = model if isinstance(model, str) else model.__name__  # Tune names the trials after it
    return train


def load_tune_model(model: str | type[Packable], checkpoint: tune.Checkpoint | str | os.PathLike[str] | None) -> Any:
    """Returns the plain module in a checkpoint of `tune_trainable(model)`, on the CPU and in eval mode.

    The checkpoint is a result's, or its folder. It is partly a pickle, so load only those that you trust.
    """
    if checkpoint is None:
        raise InputError("the checkpoint is None: its trial failed or diverged before its first evaluation ended")
    if not isinstance(checkpoint, tune.Checkpoint):
        checkpoint = tune.Checkpoint.from_directory(os.path.abspath(checkpoint))
    model_class = _model_class(model)
    saved = _TrialState.read(checkpoint, model_class)
    return restore_model(model_class, saved.params, saved.seed, saved.files[_WEIGHTS])


def _model_class(model: object) -> type[Packable]:
    if isinstance(model, str):
        if model not in BUILT_IN:
            advice = suggest(model, BUILT_IN)
            raise InputError(f"{model!r} is not a shipped model. {advice} For a model of your own, pass its class.")
        return find_trainable(model, Path())[0].load()
    if not (isinstance(model, type) and issubclass(model, Packable)):
        found = getattr(model, "__name__", f"an instance of {type(model).__name__}")
        raise InputError(f"the model must be the name of a shipped model or a subclass of Packable, but found {found}")
    config_class_of(model, model.__name__)  # raises if the class lacks a part
    return model


def _shipped_version(model: type[Packable]) -> str | None:
    """Returns the VERSION of a shipped model, or None for any other."""
    for module, name, version, _ in BUILT_IN.values():
        if (model.__module__, model.__name__) == (f"catsweep.trainables{module}", name):
            return version
    return None


def _train(model: type[Packable], config: Mapping[str, Any], folder: Path) -> None:
    """Runs one trial. Tune ends a trial early by raising SystemExit from `tune.report`."""
    run = _run_of(model, config, folder)
    if checkpoint := tune.get_checkpoint():
        saved = _TrialState.read(checkpoint, model)
        _require_resumable(model, saved, run)
        if saved.result["done"]:
            return saved.report()
        run = replace(run, result=saved.result, files=saved.files)

    resources = tune.get_context().get_trial_resources().bundles[0]
    gpus, cores = resources.get("GPU", 0), max(1, int(resources.get("CPU", 1)))
    device = claim_device(gpus > 0)
    member = Member(tune.get_context().get_trial_id(), run.params, run.seed, run.files.get(_STATE))
    limits = Limits(keeps_weights=True, tells_evaluations=True)
    events = train_pack(model, [member], device, limits=limits, cores=cores, gpu_share=gpus if 0 < gpus < 1 else 1.0)
    try:
        with closing(events):  # type: ignore[type-var]
            for saved in _reports(model, run, events):
                saved.report()
    finally:
        gc.collect()  # Tune may reuse this process, and the next trial needs this one's memory


def _reports(model: type[Packable], run: _TrialState, events: Iterable[Event]) -> Iterator[_TrialState]:
    """Yields what to report for each evaluation, once its checkpoint has come."""
    reported, waiting = run.result.get("epoch", 0), None
    for event in events:
        match event:
            case Evaluated() if event.evaluation.epoch > reported:  # a run with no saved state starts again
                waiting = replace(run, result=_result(event.evaluation), files={_WEIGHTS: event.weights})
            case Checkpointed() if waiting:
                waiting.files[_STATE] = event.dump()
            case Advanced() if waiting:
                yield waiting
                reported, waiting = waiting.result["epoch"], None
            case Finished(status="done"):
                files = {_WEIGHTS: event.weights, _ARTIFACTS: event.artifacts}
                present = {name: content for name, content in files.items() if content}
                yield replace(run, result=_result(event.history[-1], done=True), files=present)
            case Finished():
                yield replace(run, result=_diverged_result(model, event.history), files={})
            case Failed():
                raise RuntimeError(f"{event.error}\n\n{event.traceback}")
            case Notice():
                logger.warning(event.text)


def _result(evaluation: Evaluation, done: bool = False) -> dict[str, Any]:
    return evaluation.metrics | {"epoch": evaluation.epoch, "diverged": False, "done": done}


def _diverged_result(model: type[Packable], history: tuple[Evaluation, ...]) -> dict[str, Any]:
    """Returns NaN for every metric, so that the trial is never the best. If their names aren't known, it raises.

    A result that lacks the Tuner's metric would end the whole experiment, where an error ends only this trial.
    """
    *earlier, last = history
    names = earlier[-1].metrics if earlier else model.config_class.metrics
    if not names:
        raise FloatingPointError(f"the run diverged by epoch {last.epoch}, before it had reported any metric")
    return dict.fromkeys([*last.metrics, *names], math.nan) | {"epoch": last.epoch, "diverged": True, "done": True}


def _run_of(model: type[Packable], config: Mapping[str, Any], folder: Path) -> _TrialState:
    """Checks a trial's config, and gives it its defaults. Folders of data are relative to `folder`."""
    name, config_class = model.__name__, model.config_class
    given = {key: _plain(key, value) for key, value in config.items()}
    seed = given.pop("seed", 0)
    if type(seed) not in (int, float) or seed < 0 or seed % 1 != 0:
        raise InputError(f"seed must be a whole number from 0, but found {seed!r}")
    seed_fields = set(marked(config_class, Seed))
    _require_known(name, given, dict.fromkeys(["seed", *(config_class.model_fields.keys() - seed_fields)]))
    try:
        params = typed(config_class, given, int(seed)).model_dump(mode="json", exclude=seed_fields)
    except ValidationError as error:
        raise InputError(f"the config is not valid for {name}. {_first_mistake(error)}") from None
    _require_known(name, given, params)  # a model nested in a config drops the keys that it doesn't know
    for key in fingerprints(config_class):
        if params[key] is not None:
            params[key] = str(folder / os.path.expanduser(params[key]))
    return _TrialState(name, params, int(seed), version=_shipped_version(model))


def _require_known(owner: str, given: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    """Raises for a key that `known` lacks, at any depth."""
    for key, value in given.items():
        if key not in known:
            raise InputError(f"{owner} has no parameter {key!r}. {suggest(str(key), sorted(known))}")
        if isinstance(value, dict) and isinstance(known[key], dict):
            _require_known(f"{owner}.{key}", value, known[key])


def _plain(key: str, value: object) -> Any:
    """Returns a value in the form that JSON gives it. Searchers give NumPy's scalars."""

    def from_array(other: Any) -> Any:
        if not hasattr(other, "tolist"):
            raise InputError(f"{key} must be made of numbers, text, lists and dicts, but found {other!r}")
        return other.tolist()

    return to_jsonable_python(value, fallback=from_array)


def _first_mistake(error: ValidationError) -> str:
    mistake = error.errors()[0]
    key, message = ".".join(map(str, mistake["loc"])), mistake["msg"].removeprefix("Value error, ")
    if mistake["type"] == "missing":
        return f"It needs the parameter {key}."
    return f"{key}: {message}, but found {mistake['input']!r}." if key else message


def _require_resumable(model: type[Packable], saved: _TrialState, run: _TrialState) -> None:
    """Raises if the trial's config differs from its checkpoint's in a way that training on would ignore.

    Population-based training hands a trial another's checkpoint, with changed numbers. Those take effect if the engine
    reads them at every step.
    """
    goes_on = _STATE in saved.files and not defines(model, "build_optimizers")
    changeable = marked(model.config_class, Varies) if goes_on else ()
    before, now = (dict(typed(model.config_class, own.params)) | {"seed": own.seed} for own in (saved, run))
    for key, value in now.items():
        if value != before[key] and key not in changeable:
            raise InputError(
                f"{key} is {value!r}, but the checkpoint that this trial resumes from has {before[key]!r}. Only fields "
                "marked Varies may change, and only if the run hasn't ended and the model has no build_optimizers."
            )
