"""Finds the trainable that a sweep file names, and the schema that the file is checked against."""

import functools
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, redirect_stdout
from pathlib import Path

from ...search_spaces.reference import CommandLine
from ...search_spaces.schema import Schema
from ...trainables.config import Seed, fingerprints, marked, neutral_marks, neutral_values
from ...trainables.mentions import likely_typos, reads_any
from ...trainables.registry import as_trainable, find_trainable
from ...trainables.settings import needed_fields, unread_choices
from ...trainables.trainable import Trainable
from ...trainables.user_code.definition import Definition
from ...trainables.user_code.source import Source
from ..runner.tune_scripts import without_its_own_sweep
from .commands import find_command


def find(
    reference: str,
    folder: Path,
    given: Mapping[str, Definition] = {},
    before_import: Callable[[Source], None] = lambda source: None,
) -> tuple[Trainable, Schema]:
    """`given` has the functions and classes that a sweep holds as objects, by the text that stands for each."""

    def importing(source: Source) -> AbstractContextManager[None]:
        before_import(source)
        return without_its_own_sweep(source)

    if isinstance(reference, CommandLine):
        return find_command(str(reference), folder)
    with redirect_stdout(sys.stderr):  # what a user's module prints on import is no part of the tables
        if reference in given:
            trainable, config = as_trainable(given[reference])
        else:
            trainable, config = find_trainable(reference, folder, importing)
    if config is None:
        source = trainable.source or Source()
        doubts, reads = functools.partial(likely_typos, source), functools.partial(reads_any, source)
        return trainable, Schema(
            trainable.name, trainable.version, reports_epochs=trainable.reports_epochs, doubts=doubts, reads=reads
        )
    metrics = {"train_loss": "lower", **config.metrics} if config.metrics else {}
    neutral, is_users = neutral_values(config), trainable.source is not None
    return trainable, Schema(
        trainable.name,
        trainable.version,
        config,
        neutral,
        metrics,
        fingerprints(config),
        config.metric_needs,
        seed_fields=marked(config, Seed),
        doubts=functools.partial(unread_choices, methods=trainable.methods, read=trainable.reads),
        not_null=needed_fields(trainable.methods) if is_users else {},
        logs_terms=is_users,
        once_counted=frozenset(name for name, value in neutral_marks(config).items() if value != neutral[name]),
    )
