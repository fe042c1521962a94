"""Reads what a script declares to argparse and to Hydra.

It takes only literal declarations. Unlike the guesses in `mentions`, those are certain enough to refuse a value.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from typing import Literal

#: A "switch" takes no value. One that is "on" unless it is negated stays on when it is left out. An option of
#: `type=bool` is "truthy": it reads any text as true, and only empty text as false.
OptionKind = Literal["switch", "on", "truthy"]
_SWITCHES = ("store_true", "store_false", "store_const", "BooleanOptionalAction")


def declared_options(trees: Iterable[ast.AST]) -> dict[str, OptionKind]:
    """Returns the kind of each option that would misread true or false, unless it is declared in several ways."""
    kinds: dict[str, set[OptionKind | None]] = {}
    for node in (node for tree in trees for node in ast.walk(tree)):
        match node:
            case ast.Call(func=ast.Attribute(attr="add_argument"), args=names, keywords=keywords):
                kind = _kind({keyword.arg: _last_name(keyword.value) for keyword in keywords})
                for name in (name.value for name in names if isinstance(name, ast.Constant)):
                    kinds.setdefault(str(name), set()).add(kind)
    return {name: kind for name, (kind, *others) in kinds.items() if kind and not others}


def config_paths(tree: ast.AST) -> Iterator[str | None]:
    """Yields each folder of configs that a module gives Hydra, as it is written, or None where it is computed."""
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        function, keywords = ast.unparse(call.func), {keyword.arg: keyword.value for keyword in call.keywords}
        stated = keywords.get("config_path") or keywords.get("config_dir")
        if function in ("hydra.main", "hydra.initialize", "initialize"):
            is_old = _last_name(keywords.get("version_base", ast.Constant("1.1"))) == "1.1"
            stated = stated or next(iter(call.args), ast.Constant("." if is_old else None))
        if not re.search("hydra|^main$|^initialize(_config_dir)?$", function) or stated is None:
            continue
        if not isinstance(stated, ast.Constant):
            yield None
        elif isinstance(stated.value, str):
            yield stated.value


def _kind(settings: dict[str | None, object]) -> OptionKind | None:
    if settings.get("action") in _SWITCHES:
        return "on" if settings.get("default") is True and settings["action"] != "store_false" else "switch"
    return "truthy" if settings.get("type") == "bool" else None


def _last_name(node: ast.expr) -> object:
    match node:
        case ast.Constant(value=value):
            return value
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
    return None
