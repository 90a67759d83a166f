"""The rows of a parquet file, in bounded memory however it was written."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

DOCUMENT_COLUMN = "document_content"

_BUFFER_BYTES = 1 << 20
_SMALL_GROUP_BYTES = 64 << 20


def parquet_rows(path: Path) -> Iterator[tuple[None, dict[str, Any]]]:
    with path.open("rb") as handle:
        file = pq.ParquetFile(handle, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        for group in range(file.num_row_groups):
            if _has_small_dictionary(file.metadata.row_group(group)):
                packed = pq.ParquetFile(handle, metadata=file.metadata, read_dictionary=[DOCUMENT_COLUMN])
                rows = _rows_sharing_documents(packed.read_row_group(group, use_threads=False))
            else:
                batches = file.iter_batches(batch_size=1, row_groups=[group], use_threads=False)
                rows = (row for batch in batches for row in batch.to_pylist())
            yield from ((None, row) for row in rows)


def _has_small_dictionary(group: pq.RowGroupMetaData) -> bool:
    return group.total_byte_size <= _SMALL_GROUP_BYTES and any(
        column.path_in_schema == DOCUMENT_COLUMN and column.physical_type == "BYTE_ARRAY" and column.has_dictionary_page
        for column in map(group.column, range(group.num_columns))
    )


def _rows_sharing_documents(table: pa.Table) -> Iterator[dict[str, Any]]:
    """Yield the rows, decoding a document once for each run of questions on it."""
    for batch in table.to_batches():
        documents, columns = batch.column(DOCUMENT_COLUMN), list(zip(batch.schema.names, batch.columns, strict=True))
        current = text = None
        for position, index in enumerate(documents.indices.to_pylist()):
            if index != current:
                current, text = index, documents[position].as_py()
            yield {name: text if name == DOCUMENT_COLUMN else column[position].as_py() for name, column in columns}
