"""Shows a launch in the output of a Jupyter cell."""

import html
import importlib
import math
import sys
import time
from collections.abc import Sequence
from typing import Any

from ...analysis.tables.markdown import markdown
from ...analysis.tables.table import Table
from ...analysis.text import printable

#: The least time between two updates of the bars.
UPDATE_SECONDS = 0.5


def in_kernel() -> bool:
    """Whether this is a kernel, and nobody has redirected what it prints."""
    ipython = sys.modules.get("IPython")
    has_kernel = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
    return has_kernel and type(sys.stdout).__name__ == "OutStream"


class Notebook:
    def __init__(self) -> None:
        self.display = importlib.import_module("IPython.display").display
        # Standard output is redirected while a run trains in this process.
        self.stdout, self.stderr = sys.stdout, sys.stderr
        #: The output that holds the bars, which each update replaces.
        self.bars: Any = None
        self.updated_at = -math.inf

    def say(self, text: str, is_warning: bool) -> None:
        """Jupyter shows standard error in red, so only warnings go there."""
        print(text, file=self.stderr if is_warning else self.stdout, flush=True)

    def tables(self, tables: Sequence[Table]) -> None:
        from ...analysis.report.page import render_tables

        if tables:
            self.display({"text/html": render_tables(tables), "text/plain": "".join(markdown(tables))}, raw=True)

    def show(self, sweeps: Sequence[tuple[str, float, str]]) -> None:
        """Takes each sweep's name, the share of it that is done, and its line of text."""
        if time.monotonic() - self.updated_at < UPDATE_SECONDS:
            return
        self.updated_at = time.monotonic()
        lines = [(share, printable(f"{name}: {text}")) for name, share, text in sweeps]
        bars = (f'<div><progress value="{share:.3f}"></progress> {html.escape(line)}</div>' for share, line in lines)
        content = {"text/html": "".join(bars), "text/plain": "\n".join(line for _, line in lines)}
        if self.bars is None:
            self.bars = self.display(content, raw=True, display_id=True)
        else:
            self.bars.update(content, raw=True)

    def clear(self) -> None:
        """Empties the bars' output, since Jupyter can't remove it. Later bars come below what is shown meanwhile."""
        if self.bars is not None:
            self.bars.update({"text/html": "", "text/plain": ""}, raw=True)
        self.bars, self.updated_at = None, -math.inf
