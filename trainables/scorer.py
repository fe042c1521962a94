"""A sweep's `score`, as a function that is called once for each stored run. So it runs wherever a function does."""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from .outputs import not_a_dict
from .trainable import Trainable

#: A metric that every call gives, so that a score may return arrays alone. It isn't stored.
CALLED = "<called>"


@dataclass(frozen=True)
class Scorer(Trainable):
    """`source` has the code of both the score and the `model`, which is None if a function trained the runs."""

    model: Trainable | None = None

    def load(self) -> Callable[[dict[str, Any]], dict[str, Any]]:
        function = super().load()
        if self.model is None:
            return partial(_call, partial(_score_files, function))
        from .engine.rescoring import score_weights

        # The snapshot that is being served holds the model's modules too.
        module = self.source.import_module(self.model.module) if self.source and self.model.source else None
        module = module or importlib.import_module(self.model.module, __package__)
        return partial(_call, partial(score_weights, function, getattr(module, self.model.attribute)))


def _call(score: Callable[..., object], config: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(
        result := score(Path(config["weights"]), config["params"], config["seed"], config["epoch"]), Mapping
    ):
        raise not_a_dict(type(result).__name__)
    return {**result, CALLED: 1}


def _score_files(
    function: Callable[..., object], folder: Path, params: dict[str, Any], seed: int, epoch: float
) -> object:
    return function(folder, None, params | {"seed": seed})


def evaluate(model: Any, data: Any, config: Any) -> Mapping[str, Any]:
    """The shipped score `evaluate`: the model's own method, as its code now is."""
    import torch

    with torch.no_grad():
        return model.evaluate(data, config)
