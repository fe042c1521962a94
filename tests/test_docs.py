import re
from pathlib import Path

import pytest

from catsweep.orchestrator import launch
from catsweep.trainables.registry import BUILT_IN

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}


@pytest.mark.parametrize("text", re.findall(r"```yaml\n(.*?)```", "".join(PAGES.values()), re.DOTALL))
def test_each_yaml_example_plans_runs(text, write):
    assert launch(write("example.yaml", text), dry_run=True, storage="results").wanted > 1


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_parameter_of_a_shipped_model_is_documented(name):
    text = PAGES[f"{name}.md"] + PAGES["your-own-model.md"]
    assert [field for field in BUILT_IN[name][3].model_fields if f"`{field}`" not in text] == []
