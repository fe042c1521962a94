"""The forms that a value in a file can take. A form both reads a node and describes it to an editor."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import InputError
from .nodes import Node

Json = dict[str, Any]


@dataclass(frozen=True)
class ValueForm:
    """How a value is written. `read` checks a node and returns its value, and `schema` is its JSON Schema."""

    read: Callable[[Node], Any]
    schema: Json
    #: The value of a key that is left out. A required key has `missing`, the error's message, instead.
    default: Any = None
    missing: str = ""

    def about(self, description: str, *, default: Any = None, missing: str = "") -> "ValueForm":
        """Returns the form of one key, with the description that an editor shows for it."""
        return ValueForm(
            self.read,
            {"description": description, **self.schema},
            self.default if default is None else default,
            missing,
        )

    def as_node(self) -> "ValueForm":
        """Returns a form that gives the node itself, for a check that needs the trainable or another file."""
        return ValueForm(lambda node: node, self.schema)


@dataclass(frozen=True)
class Section:
    """A mapping with fixed keys. `section[key]` checks that key's node, and returns its value or its default."""

    node: Node
    forms: Mapping[str, ValueForm]
    #: The nodes of the keys that are set.
    given: dict[str, Node]
    #: Says how to write it.
    advice: str

    def __contains__(self, key: str) -> bool:
        return key in self.given

    def __getitem__(self, key: str) -> Any:
        form = self.forms[key]
        if key in self.given:
            return form.read(self.given[key])
        if form.missing:
            raise self.error(form.missing)
        return form.default

    def read_all(self) -> dict[str, Any]:
        """Returns the values of the keys that are set."""
        return {key: self[key] for key in self.given}

    def error(self, message: str, key: str | None = None) -> InputError:
        """Returns an error at one of its keys, or else at the whole section."""
        return (self.given[key] if key else self.node).place.error(message)


def of_type(*types: str, **keywords: Any) -> Json:
    """Returns a schema that also accepts `null`, with which a later layer removes an inherited value."""
    return {"type": [*types, "null"], **keywords}


def section(
    forms: Mapping[str, ValueForm], *, advice: str = "", hints: Mapping[str, str] = {}, keeps_null: Collection[str] = ()
) -> ValueForm:
    """The form of a `Section`. A key that is `null` counts as left out, unless it is in `keeps_null`.

    `advice` is the error for a value that is no mapping, and `hints` has the errors for some keys that don't belong.
    """

    def read(node: Node) -> Section:
        if advice and not isinstance(node.value, dict):
            raise node.place.error(advice)
        if misplaced := [key for key in node.mapping() if key in hints]:
            raise node.value[misplaced[0]].place.error(hints[misplaced[0]])
        given = {key: own for key, own in node.mapping(forms).items() if own.value is not None or key in keeps_null}
        return Section(node, forms, given, advice)

    properties = {key: form.schema for key, form in forms.items()}
    return ValueForm(read, of_type("object", properties=properties, additionalProperties=False))


def mapping_of(form: ValueForm, *, drops_null: bool = False, advice: str = "") -> ValueForm:
    """The form of a mapping whose keys are the user's own names. With `advice`, it must have a key."""

    def read(node: Node) -> dict[str, Any]:
        if advice and not (node.value and isinstance(node.value, dict)):
            raise node.place.error(advice)
        return {key: form.read(own) for key, own in (node.given() if drops_null else node.mapping()).items()}

    return ValueForm(read, of_type("object", additionalProperties=form.schema), default={})


def one_or_more(form: ValueForm) -> ValueForm:
    """The form of a list, which may be written without brackets if it has one item."""
    schema = {"anyOf": [form.schema, {"type": "array", "items": form.schema, "minItems": 1}]}
    return ValueForm(lambda node: [form.read(item) for item in node.items()], schema, default=[])


def whole(least: int, most: int) -> ValueForm:
    def read(node: Node) -> int:
        if type(node.value) is not int or not least <= node.value <= most:
            raise node.expected(f"a whole number from {least} to {most:,}")
        return node.value

    return ValueForm(read, of_type("integer", minimum=least, maximum=most))


def choice(what: str, *choices: str) -> ValueForm:
    return ValueForm(lambda node: node.choice(choices, what), {"enum": [*choices, None]})


def _scalar(types: Collection[type], json_type: str, wanted: str) -> ValueForm:
    def read(node: Node) -> Any:
        if type(node.value) not in types:
            raise node.expected(wanted)
        return node.value

    return ValueForm(read, of_type(json_type))


NUMBER = _scalar((int, float), "number", "a number")
FLAG = _scalar((bool,), "boolean", "true or false")
#: A name stays as typed, so to an editor it may look like a number.
NAME = ValueForm(Node.text, of_type("string", "number", "boolean"))
TEXT = ValueForm(Node.text, of_type("string"))
ANY_NODE = ValueForm(lambda node: node, {})
