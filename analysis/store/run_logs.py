"""What runs have printed, in parts of plain text: `_logs/LAUNCH.runs.UNIQUE.txt`.

A part is a row of passages. Each has a line that names its runs and its length, then the text, and then a newline.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from .files import Files, Unreadable

#: The last part is rewritten until it has this size. So a bucket, which can't append, needs no file for each write.
PART_BYTES = 2**18

_PART = re.compile(r"_logs/(?P<launch>[^/]+)\.runs\.[^/.]+\.txt")
_LAUNCH_LOG = re.compile(r"_logs/(?P<launch>[^/]+)(\.log$|/)")
_HEADING = re.compile(rb"== runs (?P<runs>[^\n]*): (?P<size>\d+) bytes\n")


class Passage(NamedTuple):
    """Text from a process that was working on these runs."""

    run_ids: tuple[str, ...]
    text: str


class RunLogWriter:
    """Its first part is written even if it is empty. That tells its launch from one that kept no logs of runs."""

    def __init__(self, files: Files, launch: str) -> None:
        self.files, self.launch = files, launch
        self.name, self.content, self.is_written = self._new_name(), bytearray(), False

    def _new_name(self) -> str:
        return f"_logs/{self.launch}.runs.{self.files.sequence.new()}.txt"

    def add(self, passage: Passage) -> None:
        text = passage.text.encode()
        self.content += b"== runs %b: %d bytes\n%b\n" % (" ".join(passage.run_ids).encode(), len(text), text)
        self.is_written = False

    def write(self) -> None:
        """Stores what has been added. After an error, the next call tries again."""
        if not self.is_written:
            self.files.write(self.name, bytes(self.content))
            self.is_written = True
            if len(self.content) >= PART_BYTES:
                self.name, self.content = self._new_name(), bytearray()


class RunLogs:
    """The logs that a storage has now. It adds the path of each damaged part to `damaged`."""

    def __init__(self, files: Files, damaged: set[str]) -> None:
        self.files, self.damaged, names = files, damaged, files.names("_logs")
        #: The launch of each part, oldest first.
        self.parts = {name: part["launch"] for name in names if (part := _PART.fullmatch(name))}
        #: The launches that have a log of their own.
        self.with_launch_log = {log["launch"] for name in names if (log := _LAUNCH_LOG.match(name))}

    def search(self, start: str) -> Iterator[tuple[str, Passage]]:
        """Yields each passage of the runs whose ids have this start, with its launch, in the order of printing."""

        def matching(name: str) -> list[Passage]:
            return [own for own in self._read(name) if any(run.startswith(start) for run in own.run_ids)]

        for launch, passages in zip(self.parts.values(), self.files.each(matching, self.parts), strict=True):
            yield from ((launch, passage) for passage in passages)

    def _read(self, name: str) -> list[Passage]:
        """A part that a bucket replaces during the reading comes cut short, so it is damaged only if it stays so."""
        passages: list[Passage] = []
        before = None
        with suppress(Unreadable):
            while (content := self.files.read(name) or b"") != before:
                passages, is_whole = _parse(content)
                if is_whole:
                    return passages
                before = content
            self.damaged.add(self.files.where(name))
        return passages


def _parse(content: bytes) -> tuple[list[Passage], bool]:
    passages, place = [], 0
    while heading := _HEADING.match(content, place):
        end = heading.end() + int(heading["size"])
        run_ids = tuple(heading["runs"].decode(errors="replace").split())
        passages.append(Passage(run_ids, content[heading.end() : end].decode(errors="replace")))
        place = min(end, len(content)) + 1
    return passages, place == len(content)
