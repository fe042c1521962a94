"""Reads what a sweep trains: its `trainable`, or its `command`."""

import shlex
from dataclasses import replace

from .yaml.forms import Section
from .yaml.nodes import Node


class CommandLine(str):
    """The text of a `command`, where a trainable's name is otherwise expected."""


def read_reference(settings: Section) -> Node:
    """Returns the node whose `text` names what to train."""
    if "command" not in settings:
        return settings["trainable"]
    if "trainable" in settings:
        raise settings.error("a sweep has a `trainable` or a `command`, and not both", "command")
    node = settings["command"]
    text = shlex.join(word.text() for word in node.items()) if isinstance(node.value, list) else node.text()
    return replace(node, value=text, raw=CommandLine(text))
