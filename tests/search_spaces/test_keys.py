import pytest

from catsweep.search_spaces.keys import CLUSTER_FILE, SWEEP_FILE, WEIGHTS_OF


def keys_in(schema):
    """Yields each key's name and schema, at any depth."""
    if isinstance(schema, dict):
        yield from schema.get("properties", {}).items()
        schema = list(schema.values())
    for part in schema if isinstance(schema, list) else ():
        yield from keys_in(part)


@pytest.mark.parametrize("form", [SWEEP_FILE, CLUSTER_FILE, WEIGHTS_OF])
def test_every_key_has_a_description_for_editors(form):
    keys = list(keys_in(form.schema))
    assert keys and not [name for name, schema in keys if not schema.get("description", "").endswith(".")]
