"""The storage that the repository keeps of our runs at the papers' sizes."""

import re
from pathlib import Path

from commands import catsweep

ROOT = Path(__file__).parents[2]
INTERVAL = re.compile(r"-?[\d.]*\d ± [\d.]*\d")


def test_the_docs_tables_at_the_papers_sizes_are_those_of_the_stored_runs():
    result = catsweep("report", str(ROOT / "reproduction"))
    assert (result.returncode, result.stderr) == (0, "")
    page = (ROOT / "docs" / "reproduction.md").read_text(encoding="utf-8")
    for heading in ("## CatLPN", "### At the `paper` sizes", "### At the paper's size, for 40 epochs"):
        level = heading.count("#")
        section = re.split(rf"\n#{{1,{level}}} ", page.partition(f"\n{heading}\n")[2])[0]
        cells = set(INTERVAL.findall("".join(re.findall(r"^\|.*", section, re.MULTILINE))))
        assert cells and cells <= set(INTERVAL.findall(result.stdout)), heading
