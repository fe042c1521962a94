"""The examples of the reference and the papers' pages, with everything real but Ray, and every page's links."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from manual import PAGES, ROOT, blocks, prose

from catsweep.orchestrator import launch
from catsweep.search_spaces import layers

#: test_guide.py runs the first two. The others' examples need a real Tuner, or train the papers' models.
ELSEWHERE = ("README.md", "docs/guide/", "docs/reference/python.md", "docs/reproduction.md")
WITH_EXAMPLES = [
    name
    for name, text in PAGES.items()
    if re.search(r"```(yaml|python|sh\ncatsweep)", text) and not name.startswith(ELSEWHERE)
]
TINY = {"train_examples": 32, "eval_examples": 16, "width": 8, "eval_every": 15, "trials": 3}


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """The shipped sweeps shrink."""
    shipped = shutil.copytree(layers.SHIPPED, tmp_path / "shipped")
    for path in shipped.glob("catlpn/*.yaml"):
        text = path.read_text(encoding="utf-8")
        path.write_text(
            re.sub(rf"\b({'|'.join(TINY)}): \d+", lambda m: f"{m[1]}: {TINY[m[1]]}", text), encoding="utf-8"
        )
    monkeypatch.setattr(layers, "SHIPPED", shipped)


@pytest.mark.slow
@pytest.mark.usefixtures("cluster", "tiny")
@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_a_pages_examples_run(page, write, cli, clevr):
    """Its YAML is planned, and not trained."""
    Path("CLEVR_v1.0").symlink_to(clevr)
    if page.endswith("tables.md"):
        for sweep in ("catlpn/ablation", "catlpn/kl_schedules"):
            launch(sweep, storage="results")
        for copy in ("laptop", "cluster"):
            shutil.copytree("results", copy)
    for language, _, text in blocks(PAGES[page]):
        if language == "yaml":
            assert launch(write("example.yaml", text), dry_run=True, storage="planned").wanted > 1
        elif language == "python":
            exec(text, {})
        for command in re.findall(r"^catsweep (.*)", text, re.MULTILINE):
            result = cli(*shlex.split(command, comments=True))
            assert result.exit_code == 0 and result.output, f"{command}\n{result.output}"


@pytest.mark.parametrize("page", PAGES)
def test_each_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = ((ROOT / page).parent / target if target else ROOT / page).resolve()
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(path.read_text(encoding="utf-8")), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], anchor


def test_the_readme_links_to_every_page():
    assert [page for page in PAGES if page != "README.md" and f"]({page}" not in PAGES["README.md"]] == []


def test_each_page_that_the_code_names_exists():
    folders = ["analysis", "benchmarks", "examples", "orchestrator", "scripts", "search_spaces", "trainables"]
    found = subprocess.run(["grep", "-rohIE", r"docs/[a-z/-]+\.md", *folders], cwd=ROOT, capture_output=True, text=True)
    named = set(found.stdout.split())
    assert named and named <= PAGES.keys()
