"""A stream as a table with the default columns."""

import pyarrow as pa


def log_table(stream):
    return pa.table(
        {"id": [f"i{row}" for row in range(len(stream))]}
        | {f"score_{name}": stream.scores[:, c] for c, name in enumerate(stream.classes)}
        | {f"feature_{d}": column for d, column in enumerate(stream.features.T)}
    )
