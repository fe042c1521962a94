"""The reference names all that the code offers, and nothing that it lacks."""

import importlib
import inspect
import io
import json
import re
import runpy
import shutil

import pandas as pd
import pytest
from manual import PAGES, ROOT, code_names, sections, tables

from catsweep.orchestrator import launch
from catsweep.search_spaces.editor_schema import editor_schema
from catsweep.search_spaces.layers import shipped_names
from catsweep.trainables import Config, Packable
from catsweep.trainables.registry import BUILT_IN


def page(name):
    return PAGES[f"docs/reference/{name}.md"]


def first_columns(text, heading):
    """The names in the first column of every table that has this heading over it."""
    own = [rows for header, *rows in tables(text) if header[0] == heading]
    return {name for rows in own for row in rows for name in code_names(row[0])}


def test_the_page_on_commands_is_their_help():
    written = runpy.run_path(ROOT / "scripts/document-commands")["page"]()
    assert page("commands") == written, "run scripts/document-commands"


def keys_in(schema):
    if isinstance(schema, dict):
        yield from schema.get("properties", ())
        yield from (key for part in schema.values() for key in keys_in(part))
    elif isinstance(schema, list):
        yield from (key for part in schema for key in keys_in(part))


def test_every_key_of_the_files_is_documented_and_every_documented_key_exists():
    keys = set(keys_in(editor_schema({}, {})))
    text = "".join(map(page, ("sweep-files", "search", "tables", "clusters", "extending")))
    assert len(keys) > 70
    assert keys - set(re.findall(r"\w+", " ".join(code_names(text)))) == set()
    assert first_columns(text, "key") - keys == set()


def test_the_public_names_are_listed_with_their_arguments():
    listed = dict(name.removesuffix(")").partition("(")[::2] for name in first_columns(page("python"), "name"))
    public = {}
    for package in ("analysis", "orchestrator", "search_spaces", "trainables"):
        module = importlib.import_module(f"catsweep.{package}")
        public |= {f"{package}.{name}": getattr(module, name) for name in module.__all__}
    assert listed.keys() == public.keys()
    for name, function in public.items():
        if inspect.isfunction(function):
            assert re.findall(r"\w+", listed[name]) == list(inspect.signature(function).parameters), name


def test_the_parts_of_a_model_and_its_config_are_listed():
    own = {name for name in vars(Packable) if name == "__init__" or not name.startswith("_")}
    assert {name.partition("(")[0] for name in first_columns(page("models"), "member")} == own
    [(_, *rows)] = [table for table in tables(page("models")) if table[0][0] == "field"]
    defaults = {}
    for names, values, _ in rows:
        defaults |= zip(code_names(names), values.replace("`", "").split(", "), strict=True)
    typed = {name: text if text.isalpha() and text != "null" else json.loads(text) for name, text in defaults.items()}
    assert typed == Config().model_dump()


def test_every_shipped_sweep_is_in_the_papers_pages_and_no_page_names_another():
    def named(text):
        return set(re.findall(r"(?<![\w/])(?:catlpn|renderer)/\w+", re.sub("<!--.*-->", "", text)))

    assert named(PAGES["docs/reproduction.md"]) == named("".join(PAGES.values())) == set(shipped_names())


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_list_describes_each_parameter_of_a_shipped_model(name, cli):
    printed = "".join(cli("list", name).stdout.split())
    for field, info in BUILT_IN[name][3].model_fields.items():
        assert field in Config.model_fields or "".join(info.description.split()) in printed


def assert_documented(columns, text):
    """Capitals in a documented name, as in params_NAME, stand for any text."""
    patterns = [re.sub(r"_[A-Z]+$", "_.+", name) for name in code_names(text) if re.fullmatch(r"\w+", name)]
    assert [column for column in columns if not any(re.fullmatch(own, column) for own in patterns)] == []


def test_every_column_of_the_exports_and_the_csv_is_documented(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/data/format1", tmp_path / "project"))
    shutil.rmtree("storage/search")
    launch("search.yaml", storage="storage")
    documented = sections(page("results"))
    for file in ("runs", "history", "search", "importances"):
        text = documented["`runs.parquet`" if file in ("runs", "history") else "`search.parquet`"]
        assert_documented(pd.read_parquet(f"storage/search/default/{file}.parquet"), text)
    for arguments in (
        "--sweep search",
        "--sweep plain/grid --baseline two --per-seed",
        "--sweep line --columns lr --rank",
    ):
        printed = cli("report", "storage", "--format", "csv", *arguments.split()).stdout
        assert_documented(pd.read_csv(io.StringIO(printed)), page("tables").partition("### CSV")[2])
