"""Reads text that another tool would evaluate, such as `range(1, 5)` or `${lr}`. It is parsed, and never run."""

import ast
import math
import operator
import re
import warnings
from collections.abc import Callable
from typing import Any

from .meanings import (
    LIST_OR_RANGE,
    Advice,
    Fixed,
    Foreign,
    Meaning,
    Range,
    Values,
    exponentials,
    integers,
    listed,
    reals,
)

MOST_CHARACTERS, MOST_VALUES = 2000, 10_000
CALL = re.compile(r"((?:\w+\.)*)(\w+)\(")
#: What a wrong argument raises.
UNREADABLE = (ArithmeticError, AttributeError, LookupError, RecursionError, SyntaxError, TypeError, ValueError)
_WRITE_OUT = Advice(
    "A sweep file doesn't evaluate expressions. Write out the number, or the values, as in grid: {NAME: [1, 2]}."
)


def _steps(start: float, stop: float | None = None, step: float = 1) -> Values:
    start, stop = (0, start) if stop is None else (start, stop)
    return listed([_rounded(start + i * step, 12) for i in _count(math.ceil(round((stop - start) / step, 9)))])


def _spaced(start: float, stop: float, num: int, endpoint: bool, scale: Callable[[float], float]) -> Values:
    step = (stop - start) / max(num - bool(endpoint), 1)
    return listed([_rounded(float(scale(round(start + i * step, 14))), 6) for i in _count(num)])


def _count(values: int) -> range:
    if values > MOST_VALUES:
        raise ValueError("too many values")
    return range(values)


def _rounded(number: float, digits: int) -> float:
    return number if isinstance(number, int) else float(f"{number:.{digits}g}")


def _next_multiple(number: float, step: float) -> float:
    return _rounded(math.ceil(round(number / step, 9)) * step, 12)


def _cast(kind: type, inner: Meaning) -> Meaning:
    if isinstance(inner, Range):
        return (integers if kind is int else reals)(**inner.keys)
    return listed([kind(value) for value in inner.values]) if isinstance(inner, Values) else LIST_OR_RANGE


def _tag(*arguments: Any) -> Meaning:
    *tags, inner = arguments
    return Range(inner.keys | {"log": True}) if isinstance(inner, Range) and "log" in tags else inner


def _sorted(*arguments: Any, reverse: bool = False) -> Meaning:
    return arguments[0] if isinstance(arguments[0], Values) else listed(arguments)


_Calls = dict[str, Callable[..., Any]]
_HYDRA: _Calls = {
    "range": _steps,
    "choice": lambda *values: listed(values[0] if len(values) == 1 else values),
    "interval": lambda start, end: reals(start, end),
    "glob": lambda *_, **__: LIST_OR_RANGE,
    "tag": _tag,
    "sort": _sorted,
    "shuffle": _sorted,
    "int": lambda inner: _cast(int, inner),
    "float": lambda inner: _cast(float, inner),
}
_TUNE: _Calls = {
    "grid_search": lambda values: listed(values),
    "choice": lambda categories: listed(categories),
    "uniform": lambda lower, upper: reals(lower, upper),
    "quniform": lambda lower, upper, q: reals(_next_multiple(lower, q), upper, q),
    "loguniform": lambda lower, upper, base=10: reals(lower, upper, log=True),
    "qloguniform": lambda lower, upper, q, base=10: reals(lower, upper, log=True),
    "randint": lambda lower, upper: integers(lower, upper - 1),
    "qrandint": lambda lower, upper, q=1: integers(_next_multiple(lower, q), upper - (q == 1), q),
    "lograndint": lambda lower, upper, base=10: integers(lower, upper - 1, log=True),
    "qlograndint": lambda lower, upper, q, base=10: integers(_next_multiple(lower, q), upper - (q == 1), log=True),
}
_OPTUNA: _Calls = {
    "suggest_categorical": lambda name, choices: listed(choices),
    "suggest_float": lambda name, low, high, step=None, log=False: reals(low, high, step, log),
    "suggest_int": lambda name, low, high, step=1, log=False: integers(low, high, step, log),
    "suggest_uniform": lambda name, low, high: reals(low, high),
    "suggest_loguniform": lambda name, low, high: reals(low, high, log=True),
    "suggest_discrete_uniform": lambda name, low, high, q: reals(low, high, q),
    "CategoricalDistribution": lambda choices: listed(choices),
    "FloatDistribution": lambda low, high, log=False, step=None: reals(low, high, step, log),
    "IntDistribution": lambda low, high, log=False, step=1: integers(low, high, step, log),
}
_HYPEROPT: _Calls = {
    "choice": lambda label, options: listed(options),
    "uniform": lambda label, low, high: reals(low, high),
    "quniform": lambda label, low, high, q: reals(low, high, q),
    "uniformint": lambda label, low, high: integers(low, high),
    "loguniform": lambda label, low, high: exponentials(low, high),
}
_NUMPY: _Calls = {
    "arange": _steps,
    "array": lambda values: listed(values),
    "linspace": lambda start, stop, num=50, endpoint=True: _spaced(start, stop, num, endpoint, float),
    "logspace": lambda start, stop, num=50, endpoint=True, base=10: _spaced(
        start, stop, num, endpoint, lambda power: math.pow(base, power)
    ),
    "geomspace": lambda start, stop, num=50, endpoint=True: _spaced(
        math.log(start), math.log(stop), num, endpoint, math.exp
    ),
}
_MATH: _Calls = {
    name: lambda number, name=name: Fixed(getattr(math, name)(number))
    for name in ("exp", "log", "log2", "log10", "sqrt")
}
_RANDOM: _Calls = {"choice": listed, "uniform": reals}
#: The tool, its calls, the prefixes that they may have, and the advice on other calls with a prefix.
_TOOLS: list[tuple[str, _Calls, str, Advice | None]] = [
    ("Hydra", _HYDRA, "", None),
    ("Ray Tune", _TUNE, r"((ray\.)?tune\.)?", LIST_OR_RANGE),
    ("Optuna", _OPTUNA, r"(trial\.|optuna\.(\w+\.)*)?", LIST_OR_RANGE),
    ("Hyperopt", _HYPEROPT, r"(hyperopt\.)?hp\.", LIST_OR_RANGE),
    ("NumPy", _NUMPY, r"((np|numpy|jnp)\.)?", None),
    ("NumPy", _MATH, r"(np|numpy|jnp)\.", _WRITE_OUT),
    ("NumPy", _RANDOM, r"(np|numpy)\.random\.", LIST_OR_RANGE),
    ("PyTorch", _NUMPY, r"torch\.", None),
    ("SciPy", {"loguniform": lambda a, b: reals(a, b, log=True)}, r"(scipy\.)?stats\.", LIST_OR_RANGE),
    ("Python", _MATH, r"math\.", _WRITE_OUT),
    ("Python", _RANDOM, r"random\.", LIST_OR_RANGE),
    ("Python", {"list": _sorted, "tuple": _sorted}, "", None),
]
#: These are ordinary words, unless they wrap another call.
_WRAPPERS = ("tag", "int", "float", "list", "tuple")
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: lambda base, power: base**power if abs(base) < 1e6 and abs(power) < 100 else math.pow(base, power),
}
_WORDS = {"true": True, "false": False, "null": None}


def read_expression(text: str) -> Foreign | None:
    if reference := re.search(r"\$\{([^}]*)\}", text[:MOST_CHARACTERS]):
        return Foreign("Hydra", _interpolation(reference[1]))
    if text == "???":
        return Foreign("Hydra", Advice("Write a value, or leave the key out and give it with --set params.NAME=VALUE."))
    if loop := read_loop(text):
        return loop
    if not (call := CALL.match(text[:MOST_CHARACTERS])) or not (known := _look_up(call[1], call[2])):
        return None
    if not call[1] and call[2] in _WRAPPERS and "(" not in text[call.end() :]:
        return None
    tool, _, advice = known
    try:
        with warnings.catch_warnings(action="ignore"):
            meaning = _evaluate(ast.parse(text[:MOST_CHARACTERS], mode="eval").body, text)
    except UNREADABLE:
        meaning = advice
    return Foreign(tool, meaning if isinstance(meaning, Meaning) else advice)


def read_loop(text: str) -> Foreign | None:
    """Recognises a list comprehension, which YAML reads as a list of texts. A sentence goes on with no call."""
    is_loop = re.fullmatch(r"\[.+ for \w+ in [\w.]*[(\[].+\]", text[:MOST_CHARACTERS])
    return Foreign("Python", LIST_OR_RANGE) if is_loop else None


def _interpolation(reference: str) -> Advice:
    if variable := re.fullmatch(r"(?:(?:oc\.)?env:(\w+).*|([A-Z][A-Z_0-9]*))", reference):
        given = f"params.NAME=${variable[1] or variable[2]}"
        return Advice(f'Variables are not expanded in a file. In the shell, give --set "{given}".')
    anchor = name[1] if (name := re.fullmatch(r"(?:[\w.]*\.)?(\w+)", reference)) else "value"
    return Advice(
        f"To repeat a whole value, write `{anchor}: &{anchor} VALUE` and then `NAME: *{anchor}`. If the value "
        "depends on an axis of the grid, compute it in your code."
    )


def _look_up(prefix: str, name: str) -> tuple[str, Callable[..., Any], Advice] | None:
    for tool, calls, prefixes, advice in _TOOLS:
        if re.fullmatch(prefixes, prefix) and (name in calls or (prefix and advice)):
            return tool, calls.get(name, lambda *_, own=advice, **__: own), advice or LIST_OR_RANGE
    return None


def _evaluate(tree: ast.expr, text: str) -> Any:
    """Returns a literal's value or a call's meaning. Anything else is a word, as Hydra's choices have no quotes."""
    match tree:
        case ast.Constant(value=value):
            return value
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_argument(item, text) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {_argument(k, text): _argument(v, text) for k, v in zip(keys, values, strict=True) if k}
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_argument(operand, text)
        case ast.BinOp(left=left, op=op, right=right):
            sides = _argument(left, text), _argument(right, text)
            if all(isinstance(side, int | float) for side in sides):
                return _OPERATORS[type(op)](*sides)
            if not any(isinstance(side, str) for side in sides):
                raise ValueError("no arithmetic of numbers")
        case ast.Call(func=function, args=arguments, keywords=keywords):
            prefix, dot, name = ast.unparse(function).rpartition(".")
            if not (known := _look_up(prefix + dot, name)):
                raise ValueError("an unknown call")
            named = {str(keyword.arg): _argument(keyword.value, text) for keyword in keywords}
            return known[1](*(_argument(argument, text) for argument in arguments), **named)
        case ast.ListComp() | ast.GeneratorExp():
            raise ValueError("a loop")
    word = ast.get_source_segment(text, tree) or ""
    return _WORDS.get(word, word)


def _argument(tree: ast.expr, text: str) -> Any:
    value = _evaluate(tree, text)
    return value.value if isinstance(value, Fixed) else value


def expressions_in(line: str) -> list[tuple[int, str]]:
    """Returns where each call, loop or `${...}` outside quotes starts, with its text. In brackets, YAML cuts them."""
    found = [(match.start(), match[0]) for match in re.finditer(r"\$\{[^}]*\}|\[[^][]+ for \w+ in .+\]", line)]
    for call in CALL.finditer(line):
        depth = 0
        for end in range(call.end() - 1, len(line)):
            depth += (line[end] == "(") - (line[end] == ")")
            if not depth:
                found.append((call.start(), line[call.start() : end + 1]))
                break
    return sorted((start, text) for start, text in found if not any(line.count(q, 0, start) % 2 for q in "'\""))
