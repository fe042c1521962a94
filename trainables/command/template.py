"""A command's words, and the arguments that they become once a run's values are filled in."""

import difflib
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .declarations import OptionKind
from .values import hydra_text, plain_text

#: The variable, and the placeholder, that names the file for a run's metrics.
METRICS = "CATSWEEP_METRICS"

_NAME = r"\w[\w./@-]*"
_BRACES = re.compile(rf"\{{\{{|\}}\}}|\{{({_NAME})\}}|[{{}}]")
_OPTION = re.compile(rf"\{{(--?{_NAME})\}}")
#: A word that is just one value, or one value after NAME=.
_WHOLE_VALUE = re.compile(rf"(?:([^{{}}=]+)=)?\{{({_NAME})\}}")

Keys = tuple[str, ...]


def literal(word: str) -> str | None:
    """Returns the text of a word, or None if it has a placeholder. A ValueError names a stray brace."""
    if _OPTION.fullmatch(word):
        return None
    found = list(_BRACES.finditer(word))
    if any(len(brace[0]) == 1 for brace in found):
        raise ValueError(
            f"{word!r} has a brace that isn't part of a placeholder. Write {{NAME}} for a value, {{--NAME}} as a "
            "word of its own for an option, and {{ or }} for a brace."
        )
    return None if any(brace[1] for brace in found) else _BRACES.sub(lambda brace: brace[0][0], word)


def wildcards(word: str) -> str:
    """Returns the text of a word, with * for each placeholder."""
    return "*" if _OPTION.fullmatch(word) else _BRACES.sub(lambda brace: "*" if brace[1] else brace[0][0], word)


def joined(words: Sequence[str]) -> str:
    """Returns the text that splits into these words."""
    return " ".join(word if re.fullmatch(r"[\w{}=./:,+@-]+", word) else shlex.quote(word) for word in words)


def with_value(word: str, name: str, text: str) -> str | None:
    """Returns the word with this text filled in, or None unless `name` is its one placeholder."""
    if option := _OPTION.fullmatch(word):
        return text if name in _spellings(option[1]) else None
    if {brace[1] for brace in _BRACES.finditer(word) if brace[1]} != {name}:
        return None
    return _BRACES.sub(lambda brace: text if brace[1] else brace[0][0], word)


@dataclass(frozen=True)
class Template:
    """`options` are what the script has declared to argparse. With `for_hydra`, KEY={name} is an override."""

    words: tuple[str, ...]
    options: Mapping[str, OptionKind] = field(default_factory=dict)
    for_hydra: bool = False

    def is_override(self, key: str) -> bool:
        """Whether KEY=VALUE is for Hydra, and not an option or a variable."""
        return self.for_hydra and not key.startswith("-") and not key.isupper()

    def text(self) -> str:
        """Returns the command on one line, with quotes where a word needs them."""
        return joined(self.words)

    def filled(self, values: Mapping[str, Any]) -> list[list[str]]:
        """Returns the arguments that each word becomes."""
        return _Filling(self, values).arguments()

    def require_fit(self, params: Mapping[str, Any]) -> None:
        """Raises a ValueError unless each placeholder has a parameter, and each parameter reaches the program."""
        filling = _Filling(self, {**params, "seed": 0, METRICS: ""})
        filling.arguments()
        if unused := list(_unused(params, (), filling.used)):
            name = ".".join(unused[0])
            example = f"{name}={{{name}}}" if self.for_hydra else f"--{name} {{{name}}}"
            raise ValueError(
                f"the parameter {name} never reaches the program. Add it to the command, as in {example}, or remove "
                "it. To remove an inherited parameter, set it to null."
            )


class _Filling:
    """Fills in one run's values, and notes which of them it has used."""

    def __init__(self, template: Template, values: Mapping[str, Any]) -> None:
        self.template, self.values = template, values
        self.used: set[Keys] = set()

    def arguments(self) -> list[list[str]]:
        words = self.template.words
        return [self._word(word, before) for before, word in zip(("", *words), words, strict=False)]

    def _word(self, word: str, before: str) -> list[str]:
        if option := _OPTION.fullmatch(word):
            return self._option(option[1])
        if whole := _WHOLE_VALUE.fullmatch(word):
            key, name = whole.groups()
            if key and self.template.is_override(key):
                return [f"{key}={hydra_text(self._value(name))}"]
            text = self._text_after(key or before, name, self._value(name))
            return [f"{key}={text}" if key else text]
        word = re.sub(r"^([^=]*=)?~(?=/)", lambda home: (home[1] or "") + os.path.expanduser("~"), word)
        key, equals, rest = word.partition("=")
        if equals and self.template.is_override(key) and re.fullmatch(r"[+~]*[\w./@{}-]+", key):
            return [f"{self._text(key, plain_text)}={self._override(rest)}"]
        return [self._text(word, plain_text)]

    def _text(self, word: str, written: Callable[[Any], str]) -> str:
        return _BRACES.sub(lambda brace: written(self._value(brace[1])) if brace[1] else brace[0][0], word)

    def _override(self, word: str) -> str:
        """Returns what follows KEY= for Hydra, such as run_{tag} or [{a},{b}], so that its values stay whole."""
        if word.startswith(("[", "{{")):
            return self._text(word, hydra_text)
        if re.fullmatch(r"(['\"]).*\1", word) and literal(word) is None:
            return hydra_text(self._text(word[1:-1], plain_text))
        values = [self._value(brace[1]) for brace in _BRACES.finditer(word) if brace[1]]
        text = self._text(word, plain_text)
        is_number = "_" not in text and all(isinstance(value, int | float) for value in values)  # Hydra reads 1_2 as 12
        return text if is_number or not values else hydra_text(text)

    def _text_after(self, option: str, name: str, value: Any) -> str:
        """Returns a value as the option in front of it will read it."""
        kind = self.template.options.get(option)
        if kind == "truthy":
            if value not in (True, False, None, ""):
                raise ValueError(
                    f"the script's {option} has type=bool, which would read {value!r} as true. Write true or false."
                )
            return "true" if value else ""
        if kind and isinstance(value, bool):
            raise ValueError(
                f"the script's {option} takes no value. In place of {option} {{{name}}}, write {{{option}}}, which "
                "is left out when the value is false."
            )
        return plain_text(value)

    def _option(self, option: str) -> list[str]:
        """Returns the option with its value. --no-NAME stands for the opposite of NAME, unless it has a parameter."""
        positive = re.sub(r"^--no[-_]", "--", option)
        known = [name for name in (*_spellings(option), *_spellings(positive)) if _keys_of(name, self.values)]
        name = known[0] if known else _spellings(option)[-1]
        value, kind = self._value(name), self.template.options.get(option)
        if name not in _spellings(option):
            return [option] if value is False else []
        if value is False and kind == "on" and f"{{--no-{option[2:]}}}" not in self.template.words:
            raise ValueError(
                f"the script's {option} is on by default, so leaving it out doesn't make it false. "
                f"Add {{--no-{option[2:]}}} to the command."
            )
        if value is None or (isinstance(value, bool) and kind != "truthy"):
            return [option] if value else []
        if isinstance(value, list):
            return [option, *map(plain_text, value)]
        text = self._text_after(option, name, value)
        return [f"{option}={text}"] if text.startswith("-") and option.startswith("--") else [option, text]

    def _value(self, name: str) -> Any:
        if not (keys := _keys_of(name, self.values)):
            raise ValueError(f"{{{name}}} has no parameter. {self._advice(name)}")
        self.used.add(keys)
        value: Any = self.values
        for key in keys:
            value = value[key]
        return value

    def _advice(self, name: str) -> str:
        if f"${{{name}}}" in self.template.words:
            return (
                f"${{{name}}} is W&B's or a shell's syntax. Write out the command, as in python train.py --lr {{lr}}."
            )
        known = [".".join(keys) for keys in _unused(self.values, (), set())]
        close = "".join(f"Did you mean {{{other}}}? " for other in difflib.get_close_matches(name, known, 1))
        return f"{close}Every run needs a value for it, so add it under `params`. For a brace itself, write it twice."


def _spellings(option: str) -> list[str]:
    """Returns the names that an option's parameter may have."""
    return [option.lstrip("-"), option.lstrip("-").replace("-", "_")]


def _keys_of(name: str, values: Mapping[str, Any]) -> Keys:
    """Returns the keys that lead to a name's value, or none. A dot may be part of a key, or lead into a mapping."""
    if name in values:
        return (name,)
    for key, inner in values.items():
        if name.startswith(f"{key}.") and isinstance(inner, dict) and (rest := _keys_of(name[len(key) + 1 :], inner)):
            return (key, *rest)
    return ()


def _unused(values: Mapping[str, Any], outer: Sequence[str], used: set[Keys]) -> Iterator[Keys]:
    """Yields the keys of each value that isn't used, and isn't null."""
    for key, value in values.items():
        if (keys := (*outer, key)) not in used and value is not None:
            yield from _unused(value, keys, used) if isinstance(value, dict) else [keys]
