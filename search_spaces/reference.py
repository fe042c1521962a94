"""Reads what a sweep trains: its `trainable`, or its `command`."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

from .yaml.forms import Section
from .yaml.nodes import Node

QUOTE_PLACEHOLDERS = 'YAML reads a brace at the start of a word as a mapping. Put such a word in quotes, as in "{lr}".'


class CommandLine(str):
    """The text of a `command`, where a trainable's name is otherwise expected."""


def read_reference(settings: Section) -> Node:
    """Returns the node whose `text` names what to train."""
    if "command" not in settings:
        return settings["trainable"]
    if "trainable" in settings and settings["trainable"].value is not None:
        raise settings.error("a sweep has a `trainable` or a `command`, and not both", "command")
    node = settings["command"]
    text = shlex.join(map(_word, node.items())) if isinstance(node.value, list) else _word(node)
    if not text.strip():
        raise node.expected("a program and its arguments, such as python train.py --lr {lr}")
    return replace(node, value=text, raw=CommandLine(text))


def _word(node: Node) -> str:
    if isinstance(node.value, dict | list):
        raise node.place.error(f"expected text, but found {node.describe()}. {QUOTE_PLACEHOLDERS}")
    return node.raw


def seed_warnings(settings: Section, reference: Node) -> Iterator[str]:
    """Warns of several seeds that a command isn't told, since tables may then count one result several times."""
    if not isinstance(text := reference.raw, CommandLine):
        return
    has_several = len(settings["seeds"]) > 1 or ("search" in settings and "confirm" in settings["search"])
    if has_several and not re.search(r"\{-{0,2}seed\}", text.replace("{{", "")):
        yield (
            "the sweep has several seeds, but the command has no {seed}, so its runs are either all the same or can't "
            "be repeated. Add it, as in --seed {seed}."
        )
