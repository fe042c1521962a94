"""Calls a plain function under Ray Tune's contract: it returns its metrics, yields them, or reports them.

This is all that runs beside the function. What its reports mean is up to a `FunctionRun`, often in another process.
"""

import os
import sys
import traceback
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from numbers import Number
from typing import Any, NamedTuple

from ..outputs import Outputs, sort_outputs, summary
from .exits import ExitError, check_exit


class Enough(BaseException):
    """Leaves a function that is stopped or paused. As with KeyboardInterrupt, `except Exception` lets it pass."""


class Raised(NamedTuple):
    error: str
    traceback: str
    #: Whether it found no file by a relative path.
    missed_file: bool = False


class ExplainedFailure(Exception):
    """Fails a run with these words. `details` take the place of a traceback, which would show only catsweep's code."""

    def __init__(self, error: str, details: str = "", missed_file: bool = False) -> None:
        super().__init__(error)
        self.raised = Raised(error, details or error, missed_file)


class Ending(NamedTuple):
    """How a call ended. One that was `left` by `Enough` has nothing more to say."""

    left: bool = False
    #: Whether it called `sys.exit`.
    exited: bool = False
    raised: Raised | None = None
    returned: Outputs | None = None
    #: The type of what it returned, if that could only add to an earlier report, as a list could.
    unfit_type: str = ""
    torch_version: str = ""


def outputs_of(values: object) -> Outputs:
    """Sorts a report. A bare number is the metric `value`."""
    return sort_outputs({"value": values} if _is_scalar(values) else values)


def call(
    function: Callable[[dict[str, Any]], Any], config: dict[str, Any], report: Callable[[Outputs], None]
) -> Ending:
    """Calls the function, and passes what it yields to `report`."""
    try:
        result = function(config)
        if isinstance(result, Generator):
            with closing(result):
                result = _follow(result, report)
        ending = Ending() if result is None else _returned(result)
    except Enough:
        ending = Ending(left=True)
    except SystemExit as leaving:
        try:
            check_exit(leaving)
            ending = Ending(exited=True)
        except ExitError as error:
            ending = Ending(exited=True, raised=raised(error))
    except Exception as error:
        ending = Ending(raised=raised(error))
    torch = sys.modules.get("torch")
    return ending._replace(torch_version=str(torch.__version__)) if torch else ending


def raised(error: BaseException) -> Raised:
    if isinstance(error, ExplainedFailure):
        return error.raised
    missed_file = isinstance(error, FileNotFoundError) and not os.path.isabs(str(error.filename))
    return Raised(summary(error), "".join(traceback.format_exception(error)), missed_file)


def _returned(result: object) -> Ending:
    if isinstance(result, Mapping):
        return Ending(returned=sort_outputs(result))
    unfit_type = "" if _is_scalar(result) else type(result).__name__
    return Ending(returned=sort_outputs({"value": result}), unfit_type=unfit_type)


def _is_scalar(value: object) -> bool:
    return isinstance(value, Number) or getattr(value, "shape", None) in ((), (1,))


def _follow(generator: Generator[object, Any, object], report: Callable[[Outputs], None]) -> object:
    """Reports all that a generator yields, and gives what it returns."""
    while True:
        try:
            values = next(generator)
        except StopIteration as end:
            return end.value
        report(outputs_of(values))
