"""Turns what a trainable returns or raises into metrics, artifacts and failures.

NumPy is imported only for a value that needs it, so that the process of a plain function starts quickly.
"""

import io
import math
import re
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from typing import Any

from .events import Failed, Notice

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
#: One letter before it makes another word, such as gloss.
_LOSS = re.compile(r"([a-z]{2,})?loss(es)?")


@dataclass(frozen=True)
class Outputs:
    metrics: dict[str, float] = field(default_factory=dict)
    arrays: dict[str, Any] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)

    def __or__(self, other: "Outputs") -> "Outputs":
        ignored = list(dict.fromkeys(self.ignored + other.ignored))
        return Outputs(self.metrics | other.metrics, self.arrays | other.arrays, ignored)

    @staticmethod
    def of_artifacts(artifacts: bytes | None) -> "Outputs":
        if not artifacts:
            return Outputs()
        import numpy as np

        return Outputs(arrays=dict(np.load(io.BytesIO(artifacts))))

    def artifacts(self) -> bytes | None:
        if not self.arrays:
            return None
        import zipfile

        import numpy as np

        buffer = io.BytesIO()
        # Not np.savez, whose own arguments would take the names "file" and "allow_pickle".
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, array in self.arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.save(file, array, allow_pickle=False)
        return buffer.getvalue()

    def notices(self) -> Iterator[Notice]:
        for name in self.ignored:
            yield Notice(f"{name!r} is neither a number nor an array of numbers, so it is not stored")

    def diverged(self) -> bool:
        """A loss isn't finite, or no metric is. Another NaN, such as a threshold never reached, is a missing value."""
        bad = [name for name, value in self.metrics.items() if not math.isfinite(value)]
        return any(map(is_loss, bad)) or 0 < len(bad) == len(self.metrics)


def is_loss(name: str) -> bool:
    """Whether a word of the name is "loss", as in val/loss, trainLoss and loss2, or a compound such as logloss."""
    return any(_LOSS.fullmatch(word.lower()) for word in _WORD.findall(name))


def sort_outputs(values: object) -> Outputs:
    """Python, NumPy and torch scalars are metrics, and their arrays artifacts. Nested names are joined with a dot."""
    if not isinstance(values, Mapping):
        raise not_a_dict(type(values).__name__)
    outputs = Outputs()
    for name, value in _flatten(values, ""):
        if isinstance(value, int | float | Fraction | Decimal):
            outputs.metrics[name] = float(value)
        elif isinstance(value, str) or (array := _numeric(value)) is None:
            outputs.ignored.append(name)
        elif array.ndim == 0 or getattr(value, "shape", None) == (1,):
            outputs.metrics[name] = float(array.item())
        else:
            outputs.arrays[name] = array
    return outputs


def not_a_dict(type_name: str) -> TypeError:
    return TypeError(f"expected a dict of metrics, such as {{'loss': 0.1}}, but got {type_name}")


def _flatten(values: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value


def _numeric(value: Any) -> Any:
    """Returns the value as an array of numbers, or None."""
    import numpy as np

    if hasattr(value, "detach"):  # a tensor, told without importing torch
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
        value = value.numpy()
    try:
        array = np.array(value)
    except (ValueError, RuntimeError):  # a ragged list, or one of tensors that need gradients
        return None
    return array if array.dtype.kind in "biuf" else None


def summary(error: BaseException) -> str:
    """The error's type and first line."""
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])


def failure(run_id: str, error: BaseException) -> Failed:
    return Failed(run_id, summary(error), "".join(traceback.format_exception(error)))
