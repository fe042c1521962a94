"""Runs a command for one config, as a generator of what its program reports."""

import hashlib
import os
import re
import shlex
import sys
import tempfile
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..function.calling import ExplainedFailure
from ..outputs import sort_outputs
from .journal import CUT_OFF, Journal, can_be_joined, epoch_of, kept, needs_more
from .metrics_file import LINE_ADVICE, BadMetrics, MetricsFile, Report
from .program import Program
from .script_files import ScriptCopy, ScriptFiles
from .template import METRICS, Template, literal
from .values import hydra_text

#: As a command's first word, these mean the Python that catsweep runs in.
OWN_PYTHON = ("python", "python3")
LOOK_SECONDS = 0.02
#: How long the processes that a program has left may go on.
LINGER_SECONDS = 2.0


@dataclass(frozen=True)
class Invocation:
    """What all runs of a command share. The fields are those of `Command`, whose `module` is the `title`."""

    title: str
    version: str
    template: Template
    paths: Mapping[int, tuple[str, Path]]
    script: ScriptFiles
    has_terminal: bool


def search_path() -> str:
    """Returns the PATH as it would be with catsweep's environment activated."""
    folders, own = os.get_exec_path(), os.path.dirname(sys.executable)
    return os.pathsep.join([own, *folders] if sys.prefix != sys.base_prefix or own not in folders else folders)


def run(invocation: Invocation, config: dict[str, Any]) -> Generator[Report, None, Report | None]:
    """Yields the program's reports. If they state epochs, the last ones that state none are what a function returns."""
    with tempfile.TemporaryDirectory(prefix="catsweep-run-", ignore_cleanup_errors=True) as temporary:
        scratch, folder = Path(temporary).resolve(), Path.cwd()
        copy = ScriptCopy(invocation.script, None if invocation.has_terminal else scratch / "copy")
        journal = Journal(folder, [path.name for path in invocation.script.linked])
        with copy.made(folder), closing(_Calls(invocation, config, scratch, copy, journal).reports()) as reports:
            held: list[Report] = []
            states_epochs = False
            for report in reports:
                is_numbered = epoch_of(report) is not None
                if is_numbered or any(report.keys() & other.keys() for other in held):
                    yield from held
                    held = []
                if states_epochs and not is_numbered:
                    held.append(report)
                else:
                    states_epochs |= is_numbered
                    yield report
            return {name: value for report in held for name, value in report.items()} or None


class _Calls:
    """Starts the program, and once more in an empty folder if it can't go on where an earlier call was ended."""

    def __init__(
        self, invocation: Invocation, config: dict[str, Any], scratch: Path, copy: ScriptCopy, journal: Journal
    ) -> None:
        self.invocation, self.scratch, self.copy, self.journal = invocation, scratch, copy, journal
        self.metrics_path = scratch / "metrics.jsonl"
        self.words = self._words(config | {METRICS: str(self.metrics_path)})
        #: The journal's `ending` once this very code has run this config to its end.
        self.finished = hashlib.sha256(
            ascii([invocation.version, invocation.template.words, config]).encode()
        ).hexdigest()
        self.has_metrics = False

    def _words(self, values: Mapping[str, Any]) -> list[str]:
        template = self.invocation.template
        filled, plain = template.filled(values), replace(template, for_hydra=False).filled(values)
        for index, (prefix, path) in self.invocation.paths.items():
            if literal(template.words[index]) is None:
                path = (path / plain[index][0].removeprefix(prefix)).resolve()
                if path not in self.invocation.script.files:
                    continue
            place = str(self.copy.place_of(path))
            is_override = prefix and template.is_override(prefix)
            filled[index] = [prefix + (hydra_text(place) if is_override else place)]
        first, *rest = (argument for arguments in filled for argument in arguments)
        return [sys.executable if first in OWN_PYTHON else first, *rest]

    def reports(self) -> Generator[Report, None, None]:
        """Yields the run's whole history, from its first epoch."""
        journal = self.journal
        if journal.ending == self.finished:
            yield from journal.earlier
            return
        if (has_files := bool(journal.own_files())) and can_be_joined(journal.earlier):
            with self._call() as fresh:
                if history := self._joined(fresh):
                    journal.begin(history)
                    yield from history
                    yield from fresh
                    return
        if has_files:
            aside = journal.set_files_aside()
            print(f"{self.invocation.title} can't resume from its last report, so it starts over. See {aside}.")
        journal.begin([])
        with self._call() as fresh:
            yield from fresh

    def _joined(self, fresh: Iterator[Report]) -> list[Report] | None:
        """Returns the history up to a new call's first reports, or None if that would have a gap."""
        earlier, first = self.journal.earlier, list[Report]()
        self.has_metrics = True  # if it says nothing, it starts over
        try:
            while needs_more(earlier, first) and (report := next(fresh, None)):
                first.append(report)
        except ExplainedFailure:
            if self.journal.ending != CUT_OFF:
                raise
            return None  # it may have been ended while it wrote its checkpoint
        before = kept(earlier, first)
        self.has_metrics = before is not None and any(map(_has_metrics, before + first))
        return None if before is None else before + first

    @contextmanager
    def _call(self) -> Iterator[Iterator[Report]]:
        """Starts the program, and gives its reports. On leaving, the program is ended."""
        self.copy.require_unchanged()
        metrics, hidden = MetricsFile(self.metrics_path), str(self.scratch / "copy")
        program = Program(self.words, self._environment(), self.scratch, hidden, self.invocation.has_terminal)
        try:
            yield self._follow(program, metrics)
        except GeneratorExit:
            self._note_rest(program, metrics)
            raise
        finally:
            program.end()

    def _environment(self) -> dict[str, str]:
        own = {METRICS: str(self.metrics_path), "PATH": search_path(), "PWD": os.getcwd(), "PYTHONUNBUFFERED": "1"}
        if folders := [str(self.copy.place_of(folder)) for folder in self.invocation.script.python_path]:
            own["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")]))
        # Without this, Hydra ends its output with advice to set it, and not with the error.
        return {"HYDRA_FULL_ERROR": "1"} | dict(os.environ) | own

    def _follow(self, program: Program, metrics: MetricsFile) -> Iterator[Report]:
        title = self.invocation.title
        try:
            while program.status is None:
                program.attend(LOOK_SECONDS)
                yield from self._news(metrics)
            read_at_exit, deadline = len(metrics.read), time.monotonic() + LINGER_SECONDS
            while program.status == 0 and not program.is_over and time.monotonic() < deadline:
                program.attend(LOOK_SECONDS)
                yield from self._news(metrics)
            if program.status:
                program.end()
                raise self._failure(program, f"{title} {program.how_it_failed()}")
            if not program.is_over and len(metrics.read) > read_at_exit:
                problem = "ended while a process that it had started was still writing metrics. Wait for that process."
                raise self._failure(program, f"{title} {problem}")
            yield from self._news(metrics, is_final=True)
        except BadMetrics as error:
            raise self._failure(program, str(error)) from None
        if not self.has_metrics:
            advice = f"It must append lines with numbers to the file named in ${METRICS}. {LINE_ADVICE}"
            raise self._failure(program, f"{title} wrote no metrics. {advice}")

    def _news(self, metrics: MetricsFile, is_final: bool = False) -> Iterator[Report]:
        metrics.look(is_final)
        self.copy.require_unchanged()
        self.journal.add()
        for report in metrics.take():
            self.has_metrics = self.has_metrics or _has_metrics(report)
            self.journal.add(report)
            yield report

    def _note_rest(self, program: Program, metrics: MetricsFile) -> None:
        """Notes what the run hasn't taken. What the program writes once it is told to end may be of half an epoch."""
        with suppress(BadMetrics, ExplainedFailure):
            is_finished = program.status == 0 and program.is_over
            for _ in self._news(metrics, is_final=is_finished):
                pass
            self.journal.add(self.finished if is_finished else CUT_OFF)

    def _failure(self, program: Program, error: str) -> ExplainedFailure:
        program.end()
        words = [word.replace(program.hidden, "") for word in self.words]
        output = program.last_output()
        details = "\n".join([f"$ {shlex.join(words)}", *filter(None, [output]), error])
        return ExplainedFailure(error, details, self._missed_file(output))

    def _missed_file(self, output: str) -> bool:
        """Whether the program looked in its working folder for a file, or for one of the user's modules."""
        own = {re.split("[/.]", file.label)[0] for file in self.invocation.script.files.values() if file.is_python}
        missing = r"No such file or directory: '[^/]|(^|\s)[^/\s]\S*: No such file|can't open file '[^/]"
        is_missing = re.search(missing, output.replace(f"{os.getcwd()}/", "")) is not None
        return is_missing or not own.isdisjoint(re.findall(r"No module named '(\w+)", output))


def _has_metrics(report: Report) -> bool:
    return any(name != "epoch" for name in sort_outputs(report).metrics)
