"""The pages of the manual, and their parts."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
}


def blocks(text):
    """Each fenced block as (language, name, text). One that starts with a file's name in a comment is that file."""
    for language, body in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        named = re.match(r"# (\S+\.(?:py|yaml))\n", body)
        yield language, named and named[1], body


def prose(text):
    return re.sub(r"```.*?```", "", text, flags=re.DOTALL)


def sections(text):
    """The text under each heading of the second level."""
    return dict(part.split("\n", 1) for part in text.split("\n## ")[1:])


def cells(line):
    return [cell.strip() for cell in re.split(r"(?<!\\)\|", line.strip())[1:-1]]


def tables(text):
    """Each table as a list of rows, of which the first is its header."""
    for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        header, _, *rows = map(cells, table.splitlines())
        yield [header, *rows]


def code_names(text):
    return re.findall(r"`([^`]+)`", prose(text))
