"""`catsweep schema`: prints the JSON Schema of sweep and cluster files."""

import json

import click


@click.command()
def schema() -> None:
    """Print the JSON Schema of sweep and cluster files, for editors."""
    click.echo(schema_text(), nl=False)


def schema_text() -> str:
    """Returns the schema as JSON, with the parameters of the shipped models."""
    from ...search_spaces.editor_schema import editor_schema
    from ...trainables.registry import BUILT_IN
    from .catalogue import shipped_trainables

    models = {name: config for name, (*_, config) in BUILT_IN.items()}
    return json.dumps(editor_schema(models, shipped_trainables()), indent=1) + "\n"
