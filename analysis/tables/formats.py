"""The formats that tables are printed in."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from .latex import latex
from .markdown import markdown
from .table import Table
from .tidy import tidy_csv


class Format(NamedTuple):
    write: Callable[[Sequence[Table]], str]
    ending: str


FORMATS = {"markdown": Format(markdown, "md"), "latex": Format(latex, "tex"), "csv": Format(tidy_csv, "csv")}
