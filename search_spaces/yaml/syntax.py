"""Parses YAML into a tree of what was typed, within the limits on its size.

Only the parser is PyYAML's, in C. Its loader would drop line numbers, turn the name `1.10` into 1.1 and `[0,001]` into
`[0, 1]`, and expand aliases without bound. ruamel.yaml keeps line numbers, but takes seconds to parse 256 KB.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from ..errors import InputError, Place, suggest

MAX_DEPTH = 32
#: With the aliases expanded. A file without any can't reach these.
MAX_VALUES, MAX_CHARACTERS = 150_000, 4_000_000

TOO_DEEP = f"nested past the limit of {MAX_DEPTH} levels"
NO_BREAK = "\N{NO-BREAK SPACE}"
NO_BREAK_ADVICE = "the line has a no-break space, as pasted text often does. Type a plain space, or quote the text."


@dataclass(slots=True)
class Typed:
    """A scalar's text, or the items of a list, or a mapping's keys and values in turn. An alias is its anchor's."""

    event: Any
    items: list["Typed"]
    values: int = 1
    characters: int = 0
    depth: int = 0

    @property
    def text(self) -> str | None:
        return getattr(self.event, "value", None)

    @property
    def is_bare(self) -> bool:
        """Whether it is a scalar with no quotes."""
        return isinstance(self.event, yaml.ScalarEvent) and not self.event.style

    @property
    def line(self) -> int:
        return self.event.start_mark.line + 1

    def gap_to(self, other: "Typed") -> int:
        return other.event.start_mark.index - self.event.end_mark.index


def parse(text: str, place: Place) -> Typed | None:
    """Returns the document, or None if nothing is written. A `---` may come before it, and after it."""
    text = re.sub(r"(?m)^\t[ \t]*(?=#|$)", "", text)  # such a line indents nothing
    try:
        documents = [root for root in _documents(text, place) if root.text != "" or not root.is_bare]
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, place) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise place.at(line).error(f"{error.reason}. Save the file as plain UTF-8 text.") from None
    except UnicodeEncodeError:
        raise place.error("this is not UTF-8 text") from None
    if len(documents) > 1:
        second = place.at(documents[1].line)
        raise second.error("another document starts here, after `---`. Give each sweep a file of its own.")
    return documents[0] if documents else None


def _documents(text: str, place: Place) -> Iterator[Typed]:
    anchors: dict[str, Typed | None] = {}
    within: list[Typed] = []
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.ScalarEvent):
            done = Typed(event, [], characters=len(event.value))
        elif isinstance(event, yaml.CollectionStartEvent):
            within.append(Typed(event, []))
            anchors[event.anchor or ""] = None
            _keep_within_limits(within[-1], len(within) - 1, place.at(within[-1].line))
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            done = within.pop()
        elif isinstance(event, yaml.AliasEvent):
            here = place.at(event.start_mark.line + 1)
            done = _anchored(event.anchor or "", anchors, here)
        else:
            continue
        if not isinstance(event, yaml.AliasEvent) and done.event.anchor:
            anchors[done.event.anchor] = done
        if not within:
            yield done
            continue
        outer = within[-1]
        outer.items.append(done)
        outer.values, outer.characters = outer.values + done.values, outer.characters + done.characters
        outer.depth = max(outer.depth, done.depth + 1)
        if not isinstance(event, yaml.ScalarEvent) or len(within) > MAX_DEPTH:
            _keep_within_limits(outer, len(within) - 1, place.at(event.start_mark.line + 1))


def _anchored(name: str, anchors: dict[str, Typed | None], place: Place) -> Typed:
    if name not in anchors:
        raise place.error(f"*{name} has no anchor &{name} above it. {suggest(name, filter(None, anchors))}")
    if (typed := anchors[name]) is None:
        raise place.error(f"*{name} is inside its own anchor, and so {TOO_DEEP}")
    return typed


def _keep_within_limits(typed: Typed, level: int, place: Place) -> None:
    if level + typed.depth > MAX_DEPTH:
        raise place.error(TOO_DEEP)
    if typed.values > MAX_VALUES or typed.characters > MAX_CHARACTERS:
        limit = f"{MAX_VALUES:,} values" if typed.values > MAX_VALUES else f"{MAX_CHARACTERS:,} characters"
        raise place.error(f"the aliases expand past the limit of {limit}")


def _syntax_error(error: Any, text: str, place: Place) -> InputError:
    lines = text.split("\n")
    line = min((error.problem_mark or error.context_mark).line, len(lines) - 1)
    before = [i for i in range(line) if lines[i].strip() and not lines[i].lstrip().startswith("#")][-1:]
    if "nesting depth" in (error.problem or ""):  # the parser looks ahead, and may get to its own limit first
        problem = TOO_DEEP
    elif re.match(r" *\t", lines[line]):
        problem = "the line is indented with a tab. YAML needs spaces."
    elif "\t" in lines[line].partition("#")[0].rstrip():
        problem = "the line has a tab. YAML needs spaces."
    elif lines[line].startswith("```"):
        problem = "this line is a Markdown fence, which isn't YAML. Remove it."
    elif spaces := [i for i in (line, *before) if NO_BREAK in lines[i]]:
        line, problem = spaces[0], NO_BREAK_ADVICE
    else:
        start = f" from line {error.context_mark.line + 1}" if error.context_mark and place.line else ""
        problem = f"not valid YAML: {error.problem}" + (f" ({error.context}{start})" if error.context else "")
        problem += next((f". {advice}" for sign, advice in _ADVICE.items() if re.search(sign, problem)), "")
    return place.at(line + 1).error(problem)


_ADVICE = {
    "scanning an (anchor|alias)": "Name an anchor with A to Z, digits, - and _. Quote text that starts with & or *.",
    "unexpected ':'": "Put a space after the colon.",
    "mapping values are not allowed": "Check the indentation here and above, and quote text that holds a colon.",
    "expected key|expected '-'": "Check the indentation, and that nothing follows a closing bracket or quote.",
    "escape": "In double quotes, a backslash starts an escape sequence. Use single quotes, or none.",
}
