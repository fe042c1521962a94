"""Parquet files that carry the format's version."""

import pyarrow as pa
import pyarrow.parquet as pq

from .files import FORMAT, check_format

_KEY = b"catsweep.format"


def dump_table(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(
        table.replace_schema_metadata({_KEY: str(FORMAT)}), sink, compression="zstd", write_page_checksum=True
    )
    return sink.getvalue().to_pybytes()


def load_table(content: bytes, what: str) -> pa.Table:
    """Raises ValueError for a damaged file."""
    try:
        # One of Arrow's threads could be the last to hold `content`, and would abort a Python that is exiting.
        file = pq.ParquetFile(pa.BufferReader(content), pre_buffer=False, page_checksum_verification=True)
        table = file.read(use_threads=False)
        version = int((table.schema.metadata or {})[_KEY])
    except (pa.ArrowException, OSError, KeyError) as error:
        raise ValueError(str(error)) from error
    check_format(version, what)
    return table
