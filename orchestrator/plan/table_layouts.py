"""Lays out the tables that a sweep file asks for, and blames the line of any that its runs can't fill."""

from collections.abc import Sequence

from ...analysis.store import Manifest, Published, TableLayout
from ...analysis.tables.query import QueryError, TableSubject, resolve
from ...search_spaces.layers import Layers
from ...search_spaces.tables import TableSpec, read_directions, read_published, read_tables


def lay_out_tables(specs: Sequence[TableSpec], subject: TableSubject) -> tuple[TableLayout, ...]:
    layouts = []
    for spec in specs:
        try:
            layouts.append(resolve(spec.query, subject))
        except QueryError as misfit:
            raise spec.error(misfit.path, misfit.reason) from None
    return tuple(layouts)


def with_tables_of(layers: Layers, manifest: Manifest, subject: TableSubject) -> Manifest:
    """With the file's `tables`, `better` and `published` at the manifest's profile. Its trainable isn't looked for."""
    settings = layers.settings(manifest.profile)
    known = {metric: manifest.better.get(metric, "") for metric in subject.metrics}
    better = {metric: way for metric, way in read_directions(settings, known).items() if way}
    changes = {
        "tables": lay_out_tables(read_tables(settings), subject),
        "better": manifest.better | better,
    }
    if "published" in settings.node.mapping():  # where it is null, it drops the stored figures
        variants = [*(entry.variant for entry in subject.entries), *layers.variants()]
        published = read_published(settings, variants, subject.metrics)
        changes["published"] = tuple(map(Published.model_validate, published))
    return manifest.model_copy(update=changes)
