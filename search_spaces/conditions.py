"""The `when` of a grid's axis or a search's parameter, which says where that applies.

It applies where all of the named values match. Elsewhere the parameter keeps its value from the variant or `params`, or
its default, and its cell in a table is blank.
"""

from collections.abc import Collection, Mapping, Sequence

from .errors import suggest
from .identity import same_value
from .keys import VARIANT
from .schema import Binder
from .yaml.nodes import Node

#: For each of some parameters, or for `variant`, the values of which it must have one.
When = Mapping[str, Sequence[Node]]


def holds(name: str, wanted: Sequence[Node], variant: str, nodes: Mapping[str, Node], binder: Binder) -> bool:
    """Whether a parameter has a wanted value: as `nodes` set it, or else by the model's default."""
    if name in nodes:
        return is_among(binder.value(nodes[name]), wanted, binder)
    if name == VARIANT:
        return any(node.text() == variant for node in wanted)
    field = binder.schema.model.model_fields.get(name) if binder.schema.model else None
    is_plain = field is not None and isinstance(field.default, int | float | str | None)
    return field is not None and is_plain and is_among(field.default, wanted, binder)


def is_among(value: object, wanted: Sequence[Node], binder: Binder) -> bool:
    return any(same_value(value, binder.value(node)) for node in wanted)


def check_names(when: When, parameters: Collection[str], variants: Collection[str]) -> None:
    for name, wanted in when.items():
        if name == VARIANT and name not in parameters:
            for node in wanted:
                node.choice(variants, "variant")
        elif name not in parameters:
            raise wanted[0].place.error(f"there is no such parameter. {suggest(name, [*parameters, VARIANT])}")


def parents_first(whens: Mapping[str, When]) -> list[str]:
    """Orders names so that each follows those that its `when` names. Otherwise they keep their order."""
    left, ordered = dict(whens), []
    while left:
        ready = [name for name, when in left.items() if left.keys().isdisjoint(when)]
        if not ready:
            wanted = next(iter(next(iter(left.values())).values()))
            raise wanted[0].place.error(f"the conditions of {', '.join(left)} form a cycle. Remove a `when`.")
        ordered += ready
        left = {name: when for name, when in left.items() if name not in ready}
    return ordered
