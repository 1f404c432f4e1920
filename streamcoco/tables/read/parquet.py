"""Parquet, read in small batches whatever the size of its row groups."""

from collections.abc import Callable, Iterator, Mapping
from io import BufferedIOBase
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from streamcoco.tables.block import BLOCK_BYTES, BLOCK_ROWS, Block, Origin

_FIRST_BATCH_ROWS = 256


def read_parquet(
    source: Path | BufferedIOBase,
    origin: Origin,
    partition: Mapping[str, str],
    report: Callable[[float], None],
) -> Iterator[Block]:
    """`partition` holds the values that the file's folders give to all of its rows."""
    with parquet.ParquetFile(source, buffer_size=1 << 16, pre_buffer=False) as file:
        # The sizes in the metadata are of encoded values, so measure decoded ones.
        sample = next(file.iter_batches(_FIRST_BATCH_ROWS, use_threads=False), None)
        if sample is None:
            batches = [pa.RecordBatch.from_pylist([], schema=file.schema_arrow)]
        else:
            fitting = 2 * BLOCK_BYTES * len(sample) // max(sample.nbytes, 1)
            batches = file.iter_batches(min(max(fitting, 1), BLOCK_ROWS), use_threads=False)
        count = 0
        for batch in batches:
            table = pa.Table.from_batches([batch])
            for name, value in partition.items():
                if name not in table.column_names:
                    table = table.append_column(name, pa.repeat(value, len(table)))
            lines = np.arange(count + 1, count + len(table) + 1)
            count += len(table)
            report(count / max(file.metadata.num_rows, 1))
            yield Block(origin=origin, table=table, lines=lines)
