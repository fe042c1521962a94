"""Parquet files that carry the format's version."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from .files import FORMAT, check_format

_KEY, _DIGEST_KEY = b"catsweep.format", b"catsweep.digest"


class Damaged(Exception):
    """A file whose content can't be read."""


def write_tables(file: pa.NativeFile, tables: Iterable[pa.Table], digest: str | None = None) -> None:
    """Writes one or more tables with one schema as one file.

    The `digest` is no part of the schema, so a program that edits the table and saves it again drops it.
    """
    remaining = iter(tables)
    first = next(remaining)
    schema = first.schema.with_metadata((first.schema.metadata or {}) | {_KEY: str(FORMAT)})
    # Measurements seldom repeat and are in no order, and their dictionaries and ranges would take most of the time.
    keys = [field.name for field in schema if field.type not in (pa.float64(), pa.large_binary())]
    with pq.ParquetWriter(
        file, schema, compression="zstd", use_dictionary=keys, write_statistics=keys, write_page_checksum=True
    ) as writer:
        writer.write_table(first)
        for table in remaining:
            writer.write_table(table)
        if digest:
            writer.add_key_value_metadata({_DIGEST_KEY: digest})


def digest_of(file: pa.NativeFile) -> str:
    return (pq.read_metadata(file).metadata or {}).get(_DIGEST_KEY, b"").decode()


def open_table(file: pa.NativeFile, what: str) -> pq.ParquetFile:
    opened = pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
    check_format(int((opened.metadata.metadata or {})[_KEY]), what)
    return opened


@contextmanager
def damage_as_error() -> Iterator[None]:
    """Turns whatever a reader raises on bad content into `Damaged`.

    An error of the system's has a number, and stays.
    """
    try:
        yield
    except (pa.ArrowException, OSError, LookupError, ValueError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise Damaged from error
